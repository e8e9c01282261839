"""The end of a run whose field need not be self-similar, as a user's own system.

Its components may settle at different rates, or some only exponentially. So the run is followed
down through levels of ‖r‖, and the times at which it meets them are extrapolated.
"""

import math

import numpy as np

from flowsim.results.run import Status
from flowsim.simulation.driver import SLOPED, Driver
from flowsim.simulation.endings.sparse_model import fitted_model, is_large
from flowsim.simulation.endings.tail import SMALLEST_DRIVE, Tail
from flowsim.solvers.control import Goal, Stop
from flowsim.solvers.system import field_at, has_constant_jacobian, linearise, linearise_sparse

_FALL = 1e-6  # from one level to the next
_LEVELS = 17
_MARGIN = 1.001  # on gtol, which the run has met only to its own accuracy


def _limit(times: list[float]) -> float:
    """Aitken's, from the last three."""
    before, last = np.diff(times[-3:])
    if last >= 0.99 * before:
        return math.inf if last > 0 else times[-1]
    return float(times[-1] + last * last / (before - last))


def _forecast(times: list[float]) -> tuple[float, float]:
    """The settling time, and its error."""
    if len(times) < 4 or math.inf in (limits := (_limit(times), _limit(times[:-1]))):
        return math.inf, math.inf
    return limits[0], 2 * abs(limits[0] - limits[1])


def _never_settles(times: list[float]) -> bool:
    gaps = np.diff(times)
    half = len(gaps) // 2
    return half >= 2 and gaps[-half:].sum() >= 0.97 * gaps[-2 * half : -half].sum()


class Watcher(Driver):
    """For a flow that creeps up on its solution for ever: r need only stay below gtol."""

    def _examine(self) -> Goal | Status:
        stepper, outcome = self._stepper, self._outcome
        if self._arrival is None:
            return self._approach._replace(rounding=math.inf)
        fit = linearise_sparse if is_large(stepper) else linearise
        outcome.hessian, outcome.governed = fit(self._system, stepper.t, stepper.z).hessian, True
        if (stop := stepper.advance(self._watch(_MARGIN))) == Stop.ABOVE:
            self._arrival = None
            return self._approach
        if stop in (Stop.RUNAWAY, Stop.NON_FINITE):
            return self._failure(stop)
        if self._law.lowest_exponent < 1:
            return self._settle_untimed("this flow is not followed below gtol")
        outcome.settling_time = math.inf
        return Status.SETTLED


class Follower(Driver):
    _tail: Tail | None = None

    def _centre(self) -> bool:
        """Go on around the solution, where nothing cancels, if r is linear enough there."""
        model = fitted_model(self._system, self._stepper)
        if model.misfit < max(1e-4, 10 * self._stepper.rounding) and not self._finds_slope(model):
            self._tail = Tail(self._stepper, model, self._law)
        return self._tail is not None

    def _descend(self, level: float, ceiling: float, horizon: float = math.inf) -> Stop:
        if self._tail is None:
            goal = Goal(level, ceiling, self._rtol, horizon, self._approach.radius, level)
            if (stop := self._stepper.advance(goal)) != Stop.SWAMPED or not self._centre():
                return stop
        assert self._tail is not None
        return self._tail.descend(level, horizon, level, ceiling)

    def _is_pushed_on(self, speed: float) -> bool:
        """Whether r may only be passing through zero, or sliding there for a while."""
        system, stepper, m = self._system, self._stepper, self._system.drive_length
        signals = np.append(np.zeros(m), stepper.signals[m:])
        reads_time = (system.field.pattern.columns == len(signals) + m).any()
        times = np.linspace(stepper.t, self._watch().horizon, 100 if reads_time else 1)
        drifts = [field_at(system, t, signals, np.zeros(m)) for t in times]
        return bool(np.abs(drifts).max() > 1e-3 * speed)

    def _examine(self) -> Goal | Status:
        while True:
            if self._arrival is None:
                stop = self._descend(self._gtol, self._approach.ceiling, self._horizon)
                if stop != Stop.BELOW:
                    return Status.ROUNDING if stop == Stop.SWAMPED else self._failure(stop)
                self._arrive()
            if (status := self._follow()) is not None:
                return status
            self._arrival = None

    def _follow(self) -> Status | None:
        """From gtol to the end. None if ‖r‖ rises above gtol again."""
        stepper, outcome, stop = self._stepper, self._outcome, Stop.BELOW
        times, level = [self._crossing_time()], min(stepper.size, self._gtol)
        speed, time, error = np.abs(stepper.velocity).max(), math.inf, math.inf
        while error > 0.3 * self._rtol * times[-1] and len(times) < _LEVELS and stepper.t < 1e200:
            if stepper.size == 0:
                time, error = stepper.t, 0.0
            elif (level := _FALL * level) < SMALLEST_DRIVE:
                break
            elif (stop := self._descend(level, _MARGIN * self._gtol)) == Stop.BELOW:
                times.append(self._crossing_time())
                time, error = _forecast(times)
            else:
                break
        if stop != Stop.ABOVE and self._is_pushed_on(speed):
            stop = stepper.advance(self._watch(_MARGIN))
            if stop not in (Stop.ABOVE, Stop.HORIZON) and stepper.t < 2 * times[-1]:
                return self._failure(stop)
        if stop == Stop.ABOVE:
            return None
        # The levels may have stopped short of a part of r that no state removes.
        is_affine = self._tail is None and stepper.size > 0 and has_constant_jacobian(self._system)
        if is_affine and self._finds_slope(fitted_model(self._system, stepper)):
            return self._settle_untimed(SLOPED)
        if error <= 1e-3 * time < math.inf:
            # Errors made at each switch of a sign are not carried along in full.
            error += (outcome.time_error or 0.0) + self._rtol * time
            outcome.settling_time, outcome.time_error = time, error
        elif _never_settles(times):
            outcome.settling_time = math.inf
        elif stop == Stop.BUDGET:
            return Status.BUDGET
        else:
            return self._settle_untimed("r could not be followed far enough below gtol")
        return Status.SETTLED
