"""V(t) under the envelope that its inequality allows."""

import math

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import InputError, checks_keywords
from flowsim.core.bounds import Inequality
from flowsim.plots.style import INK, axes_or_new, label, legend, required, style_of
from flowsim.results.report import Case, Report
from flowsim.results.verdicts import worst

_MAX_CURVES = 8


def _draw_case(ax: Axes, report: Report, case: Case, floor: float) -> None:
    style, settled = style_of(report.setup), case.run.settling_time
    t, v = case.t[case.v > 0], case.v[case.v > 0]
    if settled is not None and settled < math.inf:
        if v.size and v[-1] > floor:  # the time left at the end of the path is negligible
            t, v = np.append(t, settled), np.append(v, floor)
        ax.plot(
            settled, floor, ls="", **style._asdict(), label="settling time", clip_on=False, zorder=4
        )
    ax.plot(t, v, color=style.color, label=f"V(t), {report.setup.flow_name}")
    if case.envelope is not None:
        ax.plot(case.t, case.envelope, "--", color=INK, linewidth=1, label="envelope")
    if (
        isinstance(report.inequality, Inequality)
        and "sharp" in case.bounds
        and floor < case.v[0] < math.inf
    ):
        levels = np.geomspace(case.v[0], floor, 400)
        clock = report.inequality.clock(levels)
        ax.plot(clock[0] - clock, levels, "--", color=INK, linewidth=1, label="envelope")
        if (sharp := case.bounds["sharp"]) < math.inf:
            ax.plot(
                sharp,
                floor,
                "^",
                color=INK,
                mfc="white",
                label="sharp bound",
                clip_on=False,
                zorder=3,
            )


@checks_keywords()
def plot_envelope(report: Report, ax: Axes | None = None) -> Axes:
    """V(t) under its envelope, with the bounds marked. Of many starts, eight span the times."""
    required(report, Report, "envelope", "verify")
    if not any(case.v.any() for case in report.cases) and report.setup.flow_name == "system":
        raise InputError("the envelope plot needs the system's Lyapunov function")
    ax = axes_or_new(ax)
    ranked = sorted(report.cases, key=lambda case: -case.run.stop_time)
    cases = [
        ranked[k]
        for k in np.unique(np.linspace(0, len(ranked) - 1, _MAX_CURVES).round().astype(int))
    ]
    start = () if report.counterexample is None else report.counterexample
    broken = [case for case in report.cases if case.run.x0.tolist() == np.ravel(start).tolist()]
    cases += broken[:1]
    values = np.concatenate([case.v[case.t <= case.run.stop_time] for case in cases])
    values = values[(values > 0) & (values < math.inf)] if (values > 0).any() else np.ones(1)
    floor = max(
        min(1e-6 * report.setup.options["gtol"] ** 2, 1e-6 * values.max(initial=0)),
        0.01 * values.min(initial=1),
        1e-300,
    )
    top = min(100 * values.max(initial=floor), 1e250)  # beyond that, log ticks overflow
    if ax.has_data():
        floor, top = min(floor, ax.get_ylim()[0]), max(top, ax.get_ylim()[1])
    ax.set(yscale="log", ylim=(floor, top))
    for case in cases:
        _draw_case(ax, report, case, floor)
    for case in broken[:1]:
        if (t := worst(case.findings.values()).t) is not None:
            v = max(np.interp(t, case.t, case.v), floor)
            ax.plot(
                t, v, "X", color="#D55E00", ms=9, label="the claim fails", clip_on=False, zorder=5
            )
    reach = ax.dataLim.x1 if ax.dataLim.x1 > 0 else 1.0
    if (bound := report.lemma1_bound) is not None and bound < 3 * reach:
        ax.axvline(bound, color=INK, linestyle=":", label=f"Lemma 1: {bound:.4g}")
        reach = max(reach, bound)
    elif bound is not None:
        ax.plot([], [], ":", color=INK, label=f"Lemma 1: {bound:.4g}, off scale")
    ax.set_xlim(0, 1.05 * reach)
    label(ax, report.setup, "time t", "Lyapunov function V")
    legend(ax, title=f"verdict: {report.verdict}", title_fontsize="small")
    return ax
