"""The slowest start's time, over a sweep's grid of parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from flowsim.core.arguments import Array, InputError, checks_keywords, look_up
from flowsim.plots.columns import chosen_times, is_wide
from flowsim.plots.style import axes_or_new, label, legend, mark_untimed, plain_log_ticks, style_of
from flowsim.results.table import Sweep


def _cell_edges(values: Array, logarithmic: bool) -> Array:
    places = np.log(values) if logarithmic else values.astype(float)
    gaps = np.diff(places) if len(places) > 1 else np.ones(1)
    edges = np.concatenate(
        [places[:1] - gaps[0] / 2, places + np.append(gaps, gaps[-1])[: len(places)] / 2]
    )
    return np.exp(edges) if logarithmic else edges


def _is_geometric(values: Array) -> bool:
    """Whether the values are spaced more evenly on a logarithmic scale."""
    if len(values) < 3 or values.min() <= 0 or values.max() < 4 * values.min():
        return False
    plain, logs = np.diff(values), np.diff(np.log(values))
    return bool(logs.max() / logs.sum() < plain.max() / plain.sum())


def _slowest(sweep: Sweep, times: Array, names: Sequence[str]) -> tuple[list[Array], Array]:
    """The named axes in increasing order, and the greatest time at each of their points."""
    axes = [
        np.unique(look_up("grid parameter", name, sweep.grid), return_index=True) for name in names
    ]
    kept = [list(sweep.grid).index(name) for name in names]
    table = np.moveaxis(
        np.where(np.isfinite(times), times, np.nan).reshape(sweep.shape), kept, range(len(kept))
    )
    table = table.max(axis=tuple(range(len(kept), table.ndim)))
    return [values for values, _ in axes], table[np.ix_(*(order for _, order in axes))]


def _draw_mesh(ax: Axes, axes: list[Array], table: Array, title: str) -> None:
    edges = [_cell_edges(values, _is_geometric(values)) for values in axes]
    norm = "log" if is_wide(table) else "linear"
    mesh = ax.pcolormesh(
        *edges, np.ma.masked_invalid(table.T), cmap="cividis", norm=norm, rasterized=True
    )
    bar = ax.figure.colorbar(mesh, ax=ax, label=title)
    if norm == "log":
        plain_log_ticks(bar.ax.yaxis, table[np.isfinite(table)])
    if np.isnan(table).any():
        hatching: dict[str, Any] = {"facecolor": "white", "edgecolor": "0.6", "hatch": "///"}
        ax.patch.set(**hatching)
        ax.legend(handles=[Patch(**hatching, label="a run has no such time")], fontsize="small")


@checks_keywords()
def plot_map(
    sweep: Sweep, ax: Axes | None = None, over: Sequence[str] | None = None, time: str | None = None
) -> Axes:
    """The greatest time over the starts, as a map ``over`` two parameters or a curve over one.

    By default those are the grid's first; any others count like the starts.
    """
    if not isinstance(sweep, Sweep) or not sweep.grid:
        raise InputError(f"the map plot needs a sweep with a grid, not {sweep!r}")
    names = (
        list(sweep.grid)[:2] if over is None else [over] if isinstance(over, str) else list(over)
    )
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise InputError(f"over must be one or two distinct names, not {over!r}")
    times, title = chosen_times(sweep, time)
    axes, table = _slowest(sweep, times, names)
    title = (
        title
        if table.size == len(sweep)
        else f"greatest {title} of {len(sweep) // table.size:,} runs"
    )
    ax = axes_or_new(ax)
    for values, axis, set_scale in zip(
        axes, (ax.xaxis, ax.yaxis), (ax.set_xscale, ax.set_yscale), strict=False
    ):
        if _is_geometric(values):
            set_scale("log")
            plain_log_ticks(axis, values)
    if len(names) == 2:
        _draw_mesh(ax, axes, table, title)
    else:
        style = style_of(sweep.setup)
        ax.plot(axes[0], table, **style._asdict(), ms=4, label=sweep.setup.flow_name)
        mark_untimed(ax, axes[0][np.isnan(table)], style.color, "a run has no such time")
        ax.set_yscale("log" if is_wide(table) else "linear")
        legend(ax)
    label(ax, sweep.setup, *[*names, title][:2])
    return ax
