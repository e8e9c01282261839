"""V(t) under the envelope that its inequality allows."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from flowsim.results.report import Case, Report

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = {
    "genflow": "#0072B2",
    "genflow-m": "#D55E00",
    "fxts-gf": "#009E73",
    "minimax": "#CC79A7",
    "gradient": "#56B4E9",
    "sign": "#E69F00",
}


def _draw_case(ax: Axes, report: Report, case: Case, colour: str, floor: float) -> None:
    shown = case.v > 0
    ax.plot(case.t[shown], case.v[shown], color=colour, label="V(t)")
    if report.inequality is not None and "sharp" in case.bounds and floor < case.v[0] < math.inf:
        levels = np.geomspace(case.v[0], floor, 400)
        clock = report.inequality.clock(levels)
        ax.plot(clock[0] - clock, levels, "--", color="0.25", linewidth=1, label="envelope")
    marks = [
        (case.run.settling_time, "o", colour, "settling time"),
        (case.bounds.get("sharp"), "^", "0.25", "sharp bound"),
    ]
    for time, marker, shade, label in marks:
        if time is not None and time < math.inf:
            ax.plot(time, floor, marker, color=shade, label=label, clip_on=False, zorder=3)


def plot_envelope(report: Report, ax: Any = None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    run = report.runs[0]
    at_tolerance = [case.v[(case.t <= case.run.stop_time) & (case.v > 0)] for case in report.cases]
    floor = max(run.gtol**2 * 1e-6, 0.01 * float(np.concatenate(at_tolerance).min(initial=1.0)))
    for case in report.cases:
        _draw_case(ax, report, case, _COLOURS.get(run.flow.partition("(")[0], "black"), floor)
    ax.set(xlabel="time t", ylabel="Lyapunov function V", yscale="log")
    reach, bound = ax.dataLim.x1, report.lemma1_bound
    if bound is not None:
        near = bound < 3 * reach
        label = f"Lemma 1: {bound:.4g}" + ("" if near else " (off scale)")
        ax.axvline(bound, color="0.25", linestyle=":", label=label)
        reach = max(reach, bound) if near else reach
    ax.set_xlim(0, 1.05 * reach if reach > 0 else 1)
    ax.set_ylim(
        floor,
        100
        * max(np.max(case.v, where=np.isfinite(case.v), initial=floor) for case in report.cases),
    )
    problem = run.problem if len(run.problem) <= 50 else run.problem[:47] + "..."
    ax.set_title(f"{run.flow}: {report.verdict}\n{problem}", fontsize="medium", parse_math=False)
    handles, labels = ax.get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    ax.legend(unique.values(), unique.keys(), fontsize="small")
    return ax
