"""Drives any stepper to the end of a run, and decides what that end means."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowsim.arguments import Array
from flowsim.flows.law import Law
from flowsim.results.path import Path
from flowsim.results.run import Status
from flowsim.simulation.local_model import LocalModel
from flowsim.simulation.tail import SMALLEST_DRIVE, Tail
from flowsim.solvers.control import Goal, Stepper, Stop
from flowsim.solvers.system import System

_RUNAWAY = 1e100  # a run diverges when z or r has grown by this factor
_SEARCH_DEPTH = 1e-50  # how far below gtol to look for a Hessian that governs the end

_FAILURES = {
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
    end: Mark = Mark(0.0, 0.0)
    time_to_tol: float | None = None
    settling_time: float | None = None
    time_error: float | None = None
    hessian: Array | None = None  # the Jacobian of the gradient at the end
    governed: bool = False  # whether that governs the approach to it
    remark: str = ""  # why a settled run has no settling time


def _length(vector: Array) -> float:
    return math.hypot(*vector.tolist())


class Driver:
    def __init__(
        self, system: System, law: Law, stepper: Stepper, gtol: float, rtol: float, horizon: float
    ) -> None:
        self._system, self._law, self._stepper = system, law, stepper
        self._gtol, self._rtol, self._horizon = gtol, rtol, horizon
        self._start = stepper.z.copy()
        self._outcome = Outcome()
        self._arrival: Mark | None = None  # where ‖r‖ fell to gtol, if it has stayed there
        self._misfit = math.inf

    def run(self) -> tuple[Outcome, Path]:
        outcome = self._outcome
        try:
            outcome.status = self._drive()
        except KeyboardInterrupt:
            outcome.status = Status.INTERRUPTED
        path = Path(self._start, self._stepper.pieces)
        if outcome.status == Status.SETTLED and self._arrival is not None:
            outcome.end = self._arrival
        elif self._stepper.t > self._horizon:
            outcome.end = Mark(self._horizon, float(path.locate(np.array([self._horizon]))[0]))
        else:
            outcome.end = Mark(self._stepper.t, path.steps)
        return outcome, path

    def _drive(self) -> Status:
        stepper, gtol = self._stepper, self._gtol
        radius = min(_RUNAWAY * max(1.0, _length(self._start)), 1e300)
        goal = approach = Goal(gtol, 1e305, self._rtol, self._horizon, radius, mark=gtol)
        repelled = False
        while True:
            stop = stepper.advance(goal)
            if self._arrival is None and (stepper.size <= gtol or stepper.overshoot) and stop == Stop.BELOW:
                self._arrive()
            if stop == Stop.ABOVE and self._arrival is not None:
                goal, self._arrival, self._misfit = approach, None, math.inf
                continue
            if stop not in (Stop.BELOW, Stop.SWAMPED):
                if self._arrival is None or repelled or stop == Stop.RUNAWAY:
                    return self._failure(stop)
                return self._settle_untimed(
                    f"|r| stayed below gtol up to t = {stepper.t:.6g}, where the run ended"
                )
            model = LocalModel(self._system, stepper)
            self._outcome.hessian = model.hessian
            if not model.at_rest and self._arrival is not None:
                # r may be passing through zero, or sliding on it while the state moves on.
                watch = self._horizon if self._horizon < math.inf else 10 * stepper.t + 10
                goal = Goal(-1.0, gtol, math.inf, watch, radius, mark=-1.0)
                continue
            if stepper.size == 0:
                self._outcome.settling_time, self._outcome.governed = stepper.t, True
                return Status.SETTLED
            repelled = False
            if model.misfit < 0.01 and model.at_rest:
                slowest = model.slowest_rate(
                    self._law, stepper.signals[: self._system.drive_length]
                )
                repelled = slowest.real < -1e-12 * abs(slowest)
                if slowest.real > 1e-12 * abs(slowest) and self._is_good_enough(
                    model, slowest.real
                ):
                    return self._finish(model, slowest)
            swamped = stepper.rounding > 0.01 and not repelled
            if self._arrival is None:  # rounding is in the way, but there is no model yet
                goal = approach._replace(level=0.1 * stepper.size, rounding=math.inf)
            elif swamped and self._arrival_is_noise:
                self._outcome.time_to_tol = self._outcome.time_error = None
                return Status.ROUNDING
            elif swamped or stepper.size < max(
                SMALLEST_DRIVE, 0.0 if repelled else _SEARCH_DEPTH * gtol
            ):
                return self._settle_untimed(
                    "the Hessian at the end is singular or does not govern it"
                )
            else:
                level = stepper.size * min(1e-2, stepper.size / gtol)
                rounding = math.inf if repelled else max(self._rtol, 30 * stepper.rounding)
                goal = Goal(
                    max(level, 0.1 * SMALLEST_DRIVE), gtol, rounding, math.inf, radius, mark=-1.0
                )

    def _is_good_enough(self, model: LocalModel, rate: float) -> bool:
        """Whether the model costs too little time to matter, or is as good as it will get."""
        earlier, self._misfit = self._misfit, model.misfit
        harmless = model.misfit <= 0.3 * self._rtol * (1 + rate * self._stepper.t)
        return harmless or model.misfit <= self._stepper.rounding or model.misfit > 0.5 * earlier

    def _arrive(self) -> None:
        stepper = self._stepper
        steps = sum(len(piece.times) for piece in stepper.pieces)
        t = (
            stepper.t - stepper.overshoot * stepper.pieces[-1].times[-1, 1]
            if stepper.overshoot
            else stepper.t
        )
        self._arrival = Mark(float(t), steps - stepper.overshoot)
        self._arrival_is_noise = stepper.rounding > 0.01 and t > 0
        if self._outcome.time_to_tol is None:
            self._outcome.time_to_tol = self._arrival.t
            self._outcome.time_error = stepper.crossing_error

    def _failure(self, stop: Stop) -> Status:
        stepper = self._stepper
        if (
            stop in (Stop.NON_FINITE, Stop.STALLED)
            and stepper.t > 0
            and _length(stepper.velocity) > 1e280
        ):
            return Status.DIVERGENCE
        if stop in (Stop.BUDGET, Stop.STALLED) and stepper.rounding > 0.01:
            return Status.ROUNDING
        return _FAILURES[stop]

    def _settle_untimed(self, remark: str) -> Status:
        self._outcome.remark = remark
        return Status.SETTLED

    def _finish(self, model: LocalModel, slowest: complex) -> Status:
        stepper, outcome, m = self._stepper, self._outcome, self._system.drive_length
        outcome.governed = True
        model_error = (
            (model.misfit + stepper.rounding) / slowest.real
            if stepper.t > 0
            else model.misfit / slowest.real
        )
        tail = Tail(stepper, model, self._law)
        if self._arrival is None:
            stop = tail.descend(self._gtol, self._horizon, mark=self._gtol)
            if stop != Stop.BELOW:
                return self._failure(stop)
            self._arrive()
            slowest = model.slowest_rate(self._law, stepper.signals[:m])
        error = outcome.time_error or 0.0
        if self._law.lowest_exponent >= 1:
            outcome.settling_time = math.inf
        else:
            time, closing_error, rate = tail.settle(slowest, self._rtol)
            if not closing_error < 0.01 * time:
                return self._settle_untimed("the run ended before its tail became self-similar")
            carried = _length(model.drive_jacobian @ stepper.error) / stepper.size / rate
            outcome.settling_time, error = time, max(error, carried + closing_error)
        outcome.time_error = error + model_error
        return Status.SETTLED
