"""Critical points, and the time spent near a saddle."""

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import checks_keywords
from flowsim.plots.paths import draw_contours
from flowsim.plots.style import INK, axes_or_new, label, legend, named_style, required
from flowsim.results.critical import CriticalPoints
from flowsim.results.escape import Escape

_MARKERS = {
    "minimum": ("v", "#0072B2"),
    "saddle": ("X", "#D55E00"),
    "maximum": ("^", "#009E73"),
    "degenerate": ("o", INK),
}
_LINES = {"printed": ":", "appendix": "-.", "corrected": "--"}


@checks_keywords()
def plot_critical_points(found: CriticalPoints, ax: Axes | None = None) -> Axes:
    """In the first two variables, over contours if there are no more; against f for just one."""
    required(found, CriticalPoints, "points", "critical_points")
    ax, setup = axes_or_new(ax), found.setup
    if len(found) and (landscape := setup.landscape(found.points)) is not None:
        draw_contours(ax, landscape, swapped=False)
    places = np.column_stack([found.points, found.values])[:, :2]
    for kind, (marker, colour) in _MARKERS.items():
        if (chosen := places[np.isin(found.kinds, kind)]).size:
            ax.plot(*chosen.T, marker, color=colour, ms=8, label=kind)
    label(ax, setup, *(*setup.variables, "f")[:2])
    legend(ax)
    return ax


@checks_keywords()
def plot_escape(escape: Escape, ax: Axes | None = None, flows: bool = False) -> Axes:
    """The longest time in the ball and its bounds; or each of the ``flows`` from one start."""
    required(escape, Escape, "escape", "escape")
    ax, order = axes_or_new(ax), np.argsort(escape.radii)
    radii, name = escape.radii[order], escape.setup.flow_name
    if flows:
        for each, times in zip(escape.flows, escape.times, strict=True):
            ax.plot(radii, times[order], **named_style(each)._asdict(), ms=5, label=each)
    else:
        style = named_style(name)._asdict()
        ax.plot(radii, escape.longest[order], **style, ms=5, label=f"longest found, {name}")
        for bound, values in escape.bounds.items():
            text = f"{bound} bound: {escape.checks[bound]}"
            ax.plot(radii, values[order], _LINES[bound], color=INK, linewidth=1, label=text)
    ax.set(xscale="log", yscale="log")
    label(ax, escape.setup, "radius of the ball", "time in it" + ", from a shared start" * flows)
    legend(ax)
    return ax
