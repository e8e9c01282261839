"""Drives any stepper to the end of a run, and decides what that end means.

Each time the stepper reaches gtol, or rounding starts to swamp r, a local model is fitted:

- If it fits and attracts, the run finishes on it, which gives the settling time.
- If it repels, or does not fit yet, the run goes on to a smaller r, or until it escapes.
- It does not fit while a part of r that is more than rounding lies along a flat direction of it.
- If it never fits, the run has settled, but its settling time is unknown.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowsim.core.arguments import Array
from flowsim.core.matrices import Matrix
from flowsim.definitions.flows.law import Law
from flowsim.results.path import Path
from flowsim.results.run import Status
from flowsim.simulation.endings.local_model import LocalModel
from flowsim.simulation.endings.sparse_model import fitted_model
from flowsim.simulation.endings.tail import SMALLEST_DRIVE, Tail
from flowsim.solvers.control import Goal, Stepper, Stop
from flowsim.solvers.system import System

_RUNAWAY = 1e100  # a run diverges when z has grown by this factor
_SEARCH_DEPTH = 1e-50  # how far below gtol to look for a Hessian that governs the end
_MOSTLY_ROUNDING = 0.01
_UNGOVERNED = "the Hessian at the end is singular, or does not govern the approach"
SLOPED = "a slope below gtol remains in a flat direction, and could not be followed to its end"

FAILURES = {
    Stop.ABOVE: Status.DIVERGENCE,
    Stop.RUNAWAY: Status.DIVERGENCE,
    Stop.HORIZON: Status.HORIZON,
    Stop.BUDGET: Status.BUDGET,
    Stop.NON_FINITE: Status.NON_FINITE,
    Stop.STALLED: Status.STALLED,
}


class Mark(NamedTuple):
    t: float
    position: float  # on the path


@dataclass
class Outcome:
    status: Status = Status.INTERRUPTED
    end: Mark = Mark(0.0, 0.0)  # noqa: RUF009  (it is immutable)
    time_to_tol: float | None = None
    settling_time: float | None = None
    time_error: float | None = None
    rest: Array | None = None  # the solution of the local model
    hessian: Matrix | None = None  # the Jacobian of the gradient at the end
    governed: bool = False  # whether that governs the approach to it
    is_flat: bool = False  # whether it is singular, as far as rounding can tell
    remark: str = ""  # why a settled run has no settling time


def _length(vector: Array) -> float:
    return math.hypot(*vector.tolist())


class Driver:
    """``is_level`` tells whether a slope along a flat direction is known to be mere rounding."""

    def __init__(
        self,
        system: System,
        law: Law,
        stepper: Stepper,
        gtol: float,
        rtol: float,
        horizon: float,
        is_level: Callable[[], bool],
    ) -> None:
        self._system, self._law, self._stepper = system, law, stepper
        self._gtol, self._rtol, self._horizon = gtol, rtol, horizon
        self._start = stepper.z.copy()
        radius = min(_RUNAWAY * max(1.0, _length(self._start)), 1e300)
        self._approach = Goal(gtol, 1e305, rtol, horizon, radius, mark=gtol)
        self._outcome = Outcome()
        self._arrival: Mark | None = None  # where ‖r‖ fell to gtol, if it has stayed there
        self._arrived_by_rounding = self._repelled = False
        self._last_misfit = math.inf
        self._is_level, self._is_sloped = is_level, False
        self._most_noise: Array | None = None  # in r, from when a slope was first seen above it

    def run(self) -> tuple[Outcome, Path]:
        outcome, stepper = self._outcome, self._stepper
        try:
            step: Goal | Status = self._approach
            while isinstance(step, Goal):
                step = self._pursue(step)
            outcome.status = step
        except KeyboardInterrupt:
            outcome.status = Status.INTERRUPTED
        path = Path(self._start, stepper.pieces)
        if outcome.status == Status.SETTLED and self._arrival is not None:
            outcome.end = self._arrival
        elif stepper.t > self._horizon:  # below gtol the horizon is ignored, in case the run stays
            outcome.end = Mark(self._horizon, float(path.locate(np.array([self._horizon]))[0]))
            outcome.status = (
                Status.HORIZON if outcome.status != Status.INTERRUPTED else outcome.status
            )
        else:
            outcome.end = Mark(stepper.t, path.steps)
        return outcome, path

    def _pursue(self, goal: Goal) -> Goal | Status:
        stepper = self._stepper
        stop = stepper.advance(goal)
        if stop in (Stop.BELOW, Stop.SWAMPED):
            if self._arrival is None and (stepper.size <= self._gtol or stepper.overshoot):
                self._arrive()
            return self._examine()
        if self._arrival is None or stop == Stop.RUNAWAY:
            return self._failure(stop)
        if stop == Stop.ABOVE:
            self._arrival, self._last_misfit = None, math.inf
            return self._approach
        if stop == Stop.HORIZON:
            return self._settle_untimed(
                f"the state still moves at t = {stepper.t:.6g}, with r below gtol"
            )
        if self._repelled or (self._last_misfit < math.inf and not self._is_sloped):
            return self._failure(stop)
        return self._settle_untimed(_UNGOVERNED)

    def _examine(self) -> Goal | Status:
        stepper, gtol = self._stepper, self._gtol
        model = fitted_model(self._system, stepper)
        self._outcome.hessian, self._outcome.is_flat = model.hessian, model.is_flat
        self._repelled = False
        if not model.at_rest and self._arrival is not None:
            # r may be passing through zero, or sliding on it while the state moves on.
            return self._watch()
        if stepper.size == 0:
            self._outcome.settling_time, self._outcome.governed = stepper.t, True
            return Status.SETTLED
        if model.at_rest and not self._finds_slope(model) and model.misfit < 0.01:
            slowest = model.slowest_rate(self._law, stepper)
            self._repelled = slowest.real < -1e-12 * abs(slowest)
            if slowest.real > 1e-12 * abs(slowest) and self._is_good_enough(model, slowest.real):
                return self._finish(model, slowest)
        if self._arrival is None:
            return self._approach._replace(level=0.1 * stepper.size, rounding=math.inf)
        if self._arrived_by_rounding and not self._repelled:
            self._outcome.time_to_tol = self._outcome.time_error = None
            return Status.ROUNDING
        exhausted = stepper.rounding > _MOSTLY_ROUNDING or stepper.size < _SEARCH_DEPTH * gtol
        if stepper.size < SMALLEST_DRIVE or (exhausted and not self._repelled):
            return self._settle_untimed(_UNGOVERNED)
        level = max(stepper.size * min(1e-2, stepper.size / gtol), 0.1 * SMALLEST_DRIVE)
        rounding = math.inf if self._repelled else max(self._rtol, 30 * stepper.rounding)
        return Goal(level, gtol, rounding, math.inf, self._approach.radius, mark=-1.0)

    def _finds_slope(self, model: LocalModel) -> bool:
        """A slope that was seen has not gone just because z, and so its rounding, has grown."""
        self._is_sloped = False
        if model.is_flat:
            noise = model.noise()
            if self._most_noise is not None:
                noise = np.minimum(noise, self._most_noise)
            self._is_sloped = model.has_slope(noise) and not self._is_level()
            if self._is_sloped and self._most_noise is None:
                self._most_noise = np.full(len(noise), 2 * noise.max())
        return self._is_sloped

    def _is_good_enough(self, model: LocalModel, rate: float) -> bool:
        """Whether the model costs too little time to matter, or is as good as it will get."""
        earlier, self._last_misfit = self._last_misfit, model.misfit
        harmless = model.misfit <= 0.3 * self._rtol * (1 + rate * self._stepper.t)
        return harmless or model.misfit <= self._stepper.rounding or model.misfit > 0.5 * earlier

    def _watch(self, margin: float = 1.0) -> Goal:
        """To see whether ‖r‖ stays below gtol, times the margin."""
        end = self._horizon if self._horizon < math.inf else 10 * self._stepper.t + 10
        return Goal(-1.0, margin * self._gtol, math.inf, end, self._approach.radius, mark=-1.0)

    def _crossing_time(self) -> float:
        """When ‖r‖ met the last goal's mark."""
        stepper = self._stepper
        if not stepper.overshoot:
            return stepper.t
        return stepper.t - stepper.overshoot * float(stepper.pieces[-1].times[-1, 1])

    def _arrive(self) -> None:
        stepper, t = self._stepper, self._crossing_time()
        self._arrival = Mark(
            t, sum(len(piece.times) for piece in stepper.pieces) - stepper.overshoot
        )
        self._arrived_by_rounding = stepper.rounding > _MOSTLY_ROUNDING and t > 0
        if self._outcome.time_to_tol is None:
            self._outcome.time_to_tol, self._outcome.time_error = t, stepper.crossing_error

    def _failure(self, stop: Stop) -> Status:
        stepper, stuck = self._stepper, stop in (Stop.BUDGET, Stop.STALLED, Stop.NON_FINITE)
        if (
            stuck
            and _length(stepper.velocity) > 1e280
            and _length(stepper.z) > 2 * _length(self._start)
        ):
            return Status.DIVERGENCE
        if stuck and stop != Stop.NON_FINITE and stepper.rounding > _MOSTLY_ROUNDING:
            return Status.ROUNDING
        return FAILURES[stop]

    def _settle_untimed(self, remark: str) -> Status:
        self._outcome.remark = SLOPED if self._is_sloped else remark
        if self._is_sloped:
            self._outcome.hessian = None  # this is no critical point
        return Status.SETTLED

    def _finish(self, model: LocalModel, slowest: complex) -> Status:
        stepper, outcome = self._stepper, self._outcome
        outcome.governed = True
        model_error = (model.misfit + (stepper.rounding if stepper.t > 0 else 0.0)) / slowest.real
        tail = Tail(stepper, model, self._law)
        if self._arrival is None:
            stop = tail.descend(self._gtol, self._horizon, mark=self._gtol)
            if stop != Stop.BELOW:
                return self._failure(stop)
            self._arrive()
            slowest = model.slowest_rate(self._law, stepper)
        error = outcome.time_error or 0.0
        if self._law.lowest_exponent >= 1:
            outcome.settling_time = math.inf
        elif not slowest.real > 0:
            return self._settle_untimed("rounding hides the rate of the slowest mode")
        else:
            ending = tail.settle(slowest, self._rtol)
            if ending.stop != Stop.BELOW and not ending.error < 10 * self._rtol * ending.time:
                return self._failure(ending.stop)
            if not ending.error < 0.01 * ending.time:
                return self._settle_untimed(
                    "r is not self-similar even at the end of float64's range"
                )
            carried = _length(model.drive_jacobian.dot(stepper.error)) / stepper.size / ending.rate
            outcome.settling_time, error = ending.time, max(error, carried + ending.error)
        outcome.time_error, outcome.rest = error + model_error, tail.origin
        return Status.SETTLED
