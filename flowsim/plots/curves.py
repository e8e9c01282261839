"""Flows and methods side by side: their progress, and their paths."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import Array, InputError, checks_keywords, look_up
from flowsim.plots.paths import draw_contours
from flowsim.plots.style import INK, axes_or_new, label, legend, required, styles_apart
from flowsim.results.iterates import Curve, Curves
from flowsim.results.rate import RateReport

_AXES = {
    "time": ("t", "flow time, or the sum of the steps"),
    "evaluations": ("evaluations", "gradient evaluations"),
}


def _averaged(values: Array) -> Array:
    """Over ever longer blocks, so that one noisy run does not hide the others."""
    if len(values) <= 600:
        return values
    firsts = np.unique((len(values) * np.linspace(0, 1, 150, endpoint=False) ** 2).astype(int))
    return np.add.reduceat(values, firsts) / np.diff(firsts, append=len(values))


@checks_keywords()
def plot_progress(
    result: Curves, ax: Axes | None = None, against: str = "time", drive: bool = False
) -> Axes:
    """f − f* against "time" or "evaluations"; or ‖r‖, if that is asked for or f* is unknown."""
    required(result, Curves, "progress", "compare or iterate")
    ax, (column, title) = axes_or_new(ax), look_up("axis", against, _AXES)
    curves, drive, highest = result.curves, drive or result.f_star is None, 0.0
    for curve, style in zip(curves, styles_apart([curve.name for curve in curves]), strict=True):
        y = curve.drive if drive else curve.value - (result.f_star or 0)
        x = getattr(curve, column)
        y = np.minimum(y, 1e200)  # beyond that, a log axis overflows
        highest = max(highest, float(min(np.nanmax(y), 1e4 * y[0])))
        x, y = (x, y) if curve.k is None else (_averaged(x), _averaged(y))
        ax.plot(x, y, **style, markevery=[-1], ms=5, linewidth=1.2, label=curve.label)
    ax.set_yscale("log", nonpositive="mask")
    ends = [getattr(curve, column)[-1] for curve in curves if curve.status != "divergence"]
    if ends and max(ends) > 30 * min(ends) > 0:
        ax.set_xscale("log", nonpositive="mask")
        ax.set_xlim(left=min(ends) / 300 if against == "time" else None)
    lowest = 1e-40 if drive else 1e-16 * abs(result.f_star or 0) + 1e-40
    if 0 < highest < math.inf:
        ax.set_ylim(max(ax.dataLim.minposy / 10, lowest), 10 * highest)
    label(ax, result.setup, title, "‖r‖" if drive else "f − f*")
    legend(ax)
    return ax


def clock_of(curve: Curve) -> Any:
    return curve.t if curve.k is None else curve.k


def track_of(curve: Curve, until: float) -> Any:
    shown = clock_of(curve) <= until
    return (
        curve.x[shown, :2].T
        if curve.x.shape[1] > 1
        else (clock_of(curve)[shown], curve.x[shown, 0])
    )


@checks_keywords()
def plot_tracks(result: Curves, ax: Axes | None = None, until: float = math.inf) -> Axes:
    """The paths in the first two variables, ``until`` a step for a method or a time for a flow."""
    required(result, Curves, "tracks", "compare or iterate")
    if not until >= 0:
        raise InputError(f"until must not be negative, as {until} is")
    ax, setup = axes_or_new(ax), result.setup
    for curve, style in zip(
        result.curves, styles_apart([c.name for c in result.curves]), strict=True
    ):
        ax.plot(*track_of(curve, until), **style, markevery=[-1], ms=7, lw=1.2, label=curve.label)
    if (landscape := setup.landscape(result.extent)) is not None:
        draw_contours(ax, landscape, swapped=False)
        ax.set(xlim=landscape.x[[0, -1]], ylim=landscape.y[[0, -1]])
        ax.plot(*result.curves[0].x[0], "+", color=INK, ms=9, label="start")
    names = setup.variables[:2] if len(setup.variables) > 1 else ("step, or time", *setup.variables)
    label(ax, setup, *names)
    legend(ax, title=None if until == math.inf else f"up to {until:g}", title_fontsize="small")
    return ax


@checks_keywords()
def plot_rate(report: RateReport, ax: Axes | None = None) -> Axes:
    """f − f* under the linear rate."""
    required(report, RateReport, "rate", "linear_rate")
    ax = axes_or_new(ax)
    ax.plot(report.k, report.gap, **styles_apart(["gd"])[0], ms=3, markevery=0.05, label="f − f*")
    if np.isfinite(report.envelope).any():
        text = f"the rate, at μ = {report.mu:.4g} and L = {report.smoothness:.4g}"
        ax.plot(report.k, report.envelope, "--", color=INK, linewidth=1, label=text)
    ax.set_yscale("log", nonpositive="mask")
    label(ax, report.setup, "step", "f − f*")
    legend(ax, title=f"verdict: {report.verdict}", title_fontsize="small")
    return ax
