"""Times against the distance of the start."""

import math

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import Array, checks_keywords
from flowsim.plots.columns import chosen_times, column, is_wide
from flowsim.plots.style import INK, axes_or_new, label, legend, mark_untimed, style_of
from flowsim.results.base import Result
from flowsim.results.report import Report

_MAX_POINTS = 2000


def _draw_band(ax: Axes, distances: Array, times: Array, colour: str, name: str) -> None:
    """Too many runs to mark: the range of their times, in bins that hold equally many."""
    bins = np.array_split(np.argsort(distances), 120)
    sorted_edges = distances[[part[0] for part in bins]]
    # Starts at one distance belong together, whatever rounding has done to them.
    edges = sorted_edges[np.append(True, np.diff(sorted_edges) > 1e-3 * sorted_edges[1:])] * (
        1 - 1e-4
    )
    which = np.searchsorted(edges, distances, side="right") - 1
    groups = [which == k for k in range(len(edges))]
    middles = [np.median(distances[group]) for group in groups]
    least, median, most = np.transpose([np.quantile(times[group], [0, 0.5, 1]) for group in groups])
    ax.fill_between(
        middles,
        least,
        most,
        color=colour,
        alpha=0.3,
        linewidth=0,
        label=f"{name}, range of {len(times):,} runs",
    )
    ax.plot(middles, median, ".-", ms=2, color=colour, label=f"{name}, median")


@checks_keywords()
def plot_distance(result: Result, ax: Axes | None = None, time: str | None = None) -> Axes:
    """The time against the distance from start to end; for a report, with its bounds.

    A run without that time is marked along the top, at its distance from where the others end.
    """
    (times, title), ends = chosen_times(result, time), column(result, "final_x").copy()
    timed, style, name = np.isfinite(times), style_of(result.setup), result.setup.flow_name
    ends[~timed] = np.median(ends[timed], axis=0) if timed.any() else 0.0
    distances = np.hypot.reduce(column(result, "x0") - ends, axis=1, initial=0.0)
    ax = axes_or_new(ax)
    if is_wide(distances[distances > 0]):
        ax.set_xscale("log", nonpositive="mask")
    if timed.sum() > _MAX_POINTS:
        _draw_band(ax, distances[timed], times[timed], style.color, name)
    else:
        ax.plot(
            distances[timed], times[timed], ls="", **style._asdict(), ms=4, label=name, zorder=3
        )
    untimed = distances[~timed]
    text = f"{len(untimed):,} without a {title}"
    mark_untimed(ax, untimed[:: 1 + len(untimed) // _MAX_POINTS], style.color, text)
    if isinstance(result, Report) and "sharp" in result.bounds and title == "settling time":
        ax.plot(
            distances,
            np.atleast_1d(np.array(result.sharp_bound, float)),
            "^",
            ms=5,
            color=INK,
            mfc="white",
            mew=0.7,
            label="sharp bound",
        )
        if result.lemma1_bound is not None:
            ax.axhline(
                result.lemma1_bound,
                color=INK,
                linestyle=":",
                label=f"Lemma 1: {result.lemma1_bound:.4g}",
            )
    ax.set_ylim(0, 1.06 * ax.dataLim.y1 if 0 < ax.dataLim.y1 < math.inf else 1)
    label(ax, result.setup, "distance of the start", title)
    legend(ax)
    return ax
