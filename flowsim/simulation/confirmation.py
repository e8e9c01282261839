"""When one run is not enough to trust its times."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowsim.results.path import Path
from flowsim.results.run import Status
from flowsim.simulation.driver import Outcome

_RUNS = 4


class Attempt(NamedTuple):
    outcome: Outcome
    path: Path
    evaluations: int


def time_gap(first: float | None, second: float | None) -> float:
    """How far two results for one time lie apart."""
    if first == second:
        return 0.0
    return math.inf if first is None or second is None else abs(first - second)


def _times(attempt: Attempt) -> list[float | None]:
    return [attempt.outcome.time_to_tol, attempt.outcome.settling_time]


def _agree(loose: Attempt, tight: Attempt, rtol: float) -> bool:
    for first, second in zip(_times(loose), _times(tight), strict=True):
        if time_gap(first, second) > 5 * rtol * (second or 0.0):
            return False
    ends = [attempt.path.states([0, attempt.outcome.end.position]) for attempt in (loose, tight)]
    gap = np.abs(ends[0][1] - ends[1][1]).max()
    close = tight.outcome.status == Status.SETTLED or gap <= 100 * rtol * np.abs(ends[1]).max()
    return loose.outcome.status == tight.outcome.status and bool(close)


def confirmed(solve: Callable[[float, int], Attempt], rtol: float, budget: int) -> Attempt:
    """Solve at ever tighter tolerances, within one budget, until two runs agree.

    A general solver cannot vouch for its own result on these flows.
    """
    spent, loose = 0, None
    for k in range(_RUNS):
        tight = solve(rtol / 10**k, budget - spent)
        spent += tight.evaluations
        if tight.outcome.status not in (Status.SETTLED, Status.HORIZON):
            break
        if loose is not None and _agree(loose, tight, rtol):
            if tight.outcome.time_error is not None:
                tight.outcome.time_error += max(map(time_gap, _times(loose), _times(tight)))
            return tight._replace(evaluations=spent)
        if spent >= budget:
            break
        loose = tight
    status = tight.outcome.status
    if status in (Status.SETTLED, Status.HORIZON):
        status = Status.BUDGET if spent >= budget else Status.UNCONFIRMED
    untimed = dataclasses.replace(
        tight.outcome, status=status, time_to_tol=None, settling_time=None, time_error=None
    )
    return Attempt(untimed, tight.path, spent)


def refined(solve: Callable[[float, int], Attempt], rtol: float, budget: int) -> Attempt:
    """Solve once, and again more tightly if the flow has amplified the errors, as near a saddle."""
    first = solve(rtol, budget)
    longest = max((time for time in _times(first) if time and time < math.inf), default=math.inf)
    amplification = (first.outcome.time_error or 0.0) / (rtol * longest)
    if first.outcome.status != Status.SETTLED or not amplification > 20 or rtol < 1e-9:
        return first
    second = solve(rtol / min(amplification, 1e3), budget - first.evaluations)
    better = second if second.outcome.status in (Status.SETTLED, Status.INTERRUPTED) else first
    return better._replace(evaluations=first.evaluations + second.evaluations)
