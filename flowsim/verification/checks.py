"""The inequality and the time, each held against one run.

"violated" needs a margin beyond the numerical error, so a bound that is attained holds. An
error too large to tell gives "inconclusive".
"""

import math

import numpy as np

from flowsim.core.arguments import Array
from flowsim.core.bounds import BOUND_TITLES, Inequality
from flowsim.results.run import Run, Status
from flowsim.results.verdicts import Finding, Verdict
from flowsim.verification.lyapunov import Trace

_RESOLUTION = 1e-3  # within this relative error, a tie counts as holding
_ROUNDING = 1e-7  # in a time, where the solution is far from 0
_SMALLEST_V = 1e-280


def descent_ratios(trace: Trace, inequality: Inequality) -> tuple[Array, Array]:
    """−V̇ over what the inequality demands, and its error. inf where V has underflowed."""
    demanded = inequality.rate(trace.v)
    ratios = trace.descent / demanded
    spread = inequality.rate(trace.v + trace.v_error) / demanded - 1
    errors = 1e-9 + 2 * (trace.descent_error / demanded + np.abs(ratios) * spread)
    errors[trace.v_error > 0.3 * np.abs(trace.v)] = np.inf  # V is mostly rounding
    vanished = (np.abs(trace.v) < _SMALLEST_V) | (demanded < 1e-300)
    vanished |= np.isnan(trace.descent) & (demanded < 1e250)  # exactly on a kink of V
    return np.where(vanished, np.inf, ratios), np.where(vanished, 0.0, errors)


def check_inequality(run: Run, trace: Trace, inequality: Inequality) -> Finding:
    ratios, errors = descent_ratios(trace, inequality)
    if (failing := np.flatnonzero(ratios + errors < 1)).size:
        k = failing[np.argmin((ratios + errors)[failing].round(6))]
        message = (
            f"At t = {trace.t[k]:.6g}, where V = {trace.v[k]:.6g}, V falls at only "
            f"{ratios[k]:.6g} of the claimed rate."
        )
        return Finding(Verdict.VIOLATED, message, float(trace.t[k]), trace.z[k], float(ratios[k]))
    clear = (ratios - errors >= 1) | (errors < _RESOLUTION) | (trace.positions > run.stop)
    if not clear.all():
        k = np.argmin(clear)
        message = f"At t = {trace.t[k]:.6g}, float64 cannot resolve V and its rate."
        return Finding(Verdict.INCONCLUSIVE, message, float(trace.t[k]), trace.z[k])
    if run.status != Status.SETTLED:
        return Finding(Verdict.INCONCLUSIVE, f"The path is incomplete. {run.message}")
    least = np.nanmin(np.where(errors < 1, ratios, np.inf))
    if least == math.inf:
        return Finding(Verdict.HOLDS, "V is zero along the whole path.")
    message = f"V falls at {least:.6g} times the claimed rate, or faster."
    return Finding(Verdict.HOLDS, message, margin=float(least))


def _doubt(run: Run, rtol: float) -> float:
    return 10 * (run.time_error or 100 * rtol * run.stop_time)


def _named(bound: str) -> str:
    return "Lemma 1's bound" if bound == "lemma1" else f"the {BOUND_TITLES.get(bound, bound)}"


def _lateness(run: Run, name: str, bound: float, rtol: float) -> Finding | None:
    time = run.stop_time if run.settling_time is None else run.settling_time
    if not time - _doubt(run, rtol) > bound * (1 + _ROUNDING):
        return None
    seen = "is still unsettled" if run.settling_time is None else "settles"
    seen = "never settles" if time == math.inf else f"{seen} at t = {time:.9g}"
    message = f"The run {seen}, beyond {_named(name)} of {bound:.9g}."
    return Finding(Verdict.VIOLATED, message, run.duration, run.z[-1], bound / time)


def _punctuality(run: Run, words: str, bound: float, rtol: float) -> Finding:
    if run.settling_time is None or math.isnan(bound):
        return Finding(Verdict.INCONCLUSIVE, f"There is no settling time to compare. {run.message}")
    time, doubt = run.duration, _doubt(run, rtol)
    if doubt > _RESOLUTION * time and time + doubt > bound:
        message = f"The time {time:.6g} ± {doubt:.2g} is too uncertain to hold against {bound:.6g}."
        return Finding(Verdict.INCONCLUSIVE, message)
    what = "time to tolerance" if run.settling_time == math.inf else "settling time"
    relation = "is within" if time <= bound else "ties, to within its error, with"
    message = f"The {what} {time:.9g} {relation} {words} of {bound:.9g}."
    return Finding(Verdict.HOLDS, message, margin=float(bound / time) if time else math.inf)


def check_bound(run: Run, name: str, bound: float, rtol: float) -> Finding:
    if run.status == Status.DIVERGENCE:
        return Finding(Verdict.VIOLATED, run.message, run.stop_time, run.z[-1], 0.0)
    return _lateness(run, name, bound, rtol) or _punctuality(run, _named(name), bound, rtol)


def check_time(
    run: Run,
    trace: Trace,
    inequality: Inequality,
    further: dict[str, float],
    sharp: bool,
    rtol: float,
) -> Finding:
    """The sharp bound follows from the inequality, so without ``sharp`` only the loosest counts."""
    bounds = inequality.bounds(trace.v[0] + trace.v_error[0])
    name = "sharp" if sharp else max(bounds, key=bounds.__getitem__)
    bound, doubt = bounds[name], _doubt(run, rtol)
    for other, limit in {name: bound, **further}.items():
        if late := _lateness(run, other, limit, rtol):
            return late
    # A time to a tolerance is held against T(V0) − T(V), or the check would pass too easily.
    k = np.searchsorted(trace.positions, run.stop)
    first, last = inequality.clock(
        [trace.v[0] + trace.v_error[0], max(trace.v[k] - trace.v_error[k], 0)]
    )
    if name == "sharp" and run.stop_time - doubt > first - last + _ROUNDING * abs(first):
        message = (
            f"V takes {run.stop_time:.9g} to fall to {trace.v[k]:.3g}, "
            f"but {first - last:.9g} is claimed."
        )
        return Finding(Verdict.VIOLATED, message, run.stop_time, run.z[-1])
    if bound == math.inf:
        return _punctuality(run, "the bound", max(first - last, 0) if run.stop_time else 0.0, rtol)
    return _punctuality(run, _named(name), bound, rtol)
