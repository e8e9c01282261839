"""Paths in the plane of two variables, over the objective's contours."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import Array, InputError, checks_keywords, unknown_name
from flowsim.plots.style import INK, axes_or_new, label, legend, runs_of, style_of
from flowsim.results.base import Result
from flowsim.results.run import Run
from flowsim.results.setup import Landscape

_CONTOURS = "flowsim-contours"


def _curve(run: Run, columns: list[int]) -> Array:
    """The two variables along the path, or time and the only one."""
    positions = run.path.samples(run.stop)
    positions = positions[positions <= run.stop]
    states = run.path.states(positions)[:, columns]
    return states if len(columns) == 2 else np.column_stack([run.path.times(positions), states])


def draw_contours(ax: Axes, landscape: Landscape, swapped: bool) -> None:
    for earlier in [artist for artist in ax.collections if artist.get_gid() == _CONTOURS]:
        covered = ax.dataLim.contains(landscape.x[0], landscape.y[0]) and ax.dataLim.contains(
            landscape.x[-1], landscape.y[-1]
        )
        if covered:  # an overlay keeps the wider of the two
            return
        earlier.remove()
    x, y, f = (landscape.y, landscape.x, landscape.f.T) if swapped else landscape
    finite = f[np.isfinite(f)]
    if not finite.size:
        return
    # Levels at quantiles are spread over the picture, however steep f is.
    levels = np.unique(np.quantile(finite, np.linspace(0.04, 0.98, 14) ** 1.5))
    if len(levels) > 1:
        contours = ax.contour(
            x, y, np.ma.masked_invalid(f), levels, colors="0.75", linewidths=0.7, linestyles="solid"
        )
        contours.set_gid(_CONTOURS)


@checks_keywords()
def plot_paths(
    result: Result, ax: Axes | None = None, variables: Sequence[str] | None = None
) -> Axes:
    """The paths in two ``variables``, by default the first two; x(t) if there is only one.

    The contours are drawn where those are all the problem's variables.
    """
    runs, setup = runs_of(result, "paths"), result.setup
    names = list(setup.variables[:2] if variables is None else variables)
    for name in names:
        if name not in setup.variables:
            raise unknown_name("variable", name, setup.variables)
    if len(names) not in (1, 2):
        raise InputError(f"variables must be one or two names, not {variables!r}")
    ax, style, columns = axes_or_new(ax), style_of(setup), list(map(setup.variables.index, names))
    landscape = setup.landscape(np.vstack([run.x for run in runs])) if len(names) == 2 else None
    if landscape is not None:
        draw_contours(ax, landscape, swapped=columns == [1, 0])
    for curve in (_curve(run, columns) for run in runs):
        ax.plot(*curve.T, **style._asdict(), markevery=[0], ms=5, label=setup.flow_name)
        ax.plot(*curve[-1], "*", color=INK, ms=9, label="end", zorder=3)
    if landscape is not None:
        ax.set_aspect("equal")
    label(ax, setup, *(names if len(names) == 2 else ["time t", *names]))
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
