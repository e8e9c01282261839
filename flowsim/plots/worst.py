"""The slowest time at each distance, under the bounds."""

import math

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import InputError, checks_keywords
from flowsim.core.bounds import BOUND_TITLES
from flowsim.plots.style import INK, axes_or_new, label, legend, mark_untimed, style_of
from flowsim.results.design import Design
from flowsim.results.report import Report
from flowsim.results.search import Growth

_LINES = {"lemma1": ":", "supremum": "-.", "claimed": "-"}


@checks_keywords()
def plot_worst_case(result: Report | Design, ax: Axes | None = None) -> Axes:
    """Distances that were not resolved are marked along the top."""
    report = result.confirmation if isinstance(result, Design) else result
    if (search := getattr(report, "search", None)) is None:
        raise InputError(f"the worst-case plot needs the result of a search, not {result!r}")
    ax, style = axes_or_new(ax), style_of(report.setup)
    # Far distances are sampled sparsely, and would crowd the near ones on a plain log scale.
    ax.set_xscale("asinh", linear_width=8)
    decades = np.log10(search.distances)
    ax.plot(decades, search.times, **style._asdict(), ms=4, label="slowest start", zorder=3)
    mark_untimed(ax, decades[np.isnan(search.times)], style.color, "not resolved")
    cases = [case for case in report.cases if 0 < case.bounds.get("sharp", 0) < math.inf]
    places = [math.log10(math.dist(case.run.x0, search.centre)) for case in cases]
    if cases:
        sharp = [case.bounds["sharp"] for case in cases]
        ax.plot(places, sharp, "^", ms=5, color=INK, mfc="white", mew=0.7, label="sharp bound")
    for name, bound in report.bounds.items():
        if name != "sharp":
            text, line = f"{BOUND_TITLES.get(name, name)}: {bound:.4g}", _LINES.get(name, "--")
            ax.axhline(bound, color=INK, linestyle=line, linewidth=1, label=text)
    if isinstance(result, Design):
        ax.axhline(result.time, color="#E69F00", lw=3, zorder=1, label=f"budget: {result.time:g}")
    if search.growth == Growth.KEEPS_GROWING:
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.set_ylim(0, 1.08 * ax.dataLim.y1 if 0 < ax.dataLim.y1 < math.inf else 1)
    usual = (-100, -30, -12, -6, 0, 6, 12, 30, 60, 135, *(() if decades[-1] > 30 else (-3, 3)))
    ticks = [k for k in usual if decades[0] - 0.5 <= k <= decades[-1] + 0.5]
    ticks = ticks if len(ticks) > 2 else decades.round(1).tolist()
    ax.set_xticks(ticks, [f"$10^{{{k:g}}}$" for k in ticks])
    ax.set_xticks([], minor=True)
    is_finite = any(run.settling_time != math.inf for run in report.runs)
    label(
        ax, report.setup, "distance of the start", "settling time" if is_finite else "time to gtol"
    )
    legend(ax, title=f"{result.verdict}; growth: {search.growth}", title_fontsize="small")
    return ax
