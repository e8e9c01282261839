"""The time from a small r to r = 0.

Near p = 2 most of the settling time is spent below any tolerance, and below the range of
float64. So the run is followed on the local model until it is self-similar, and the rest is
the time that this shape takes to shrink to nothing.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from flowsim.core.arguments import Array
from flowsim.definitions.flows.law import Law
from flowsim.simulation.endings.kernels import shape
from flowsim.simulation.endings.local_model import LocalModel
from flowsim.solvers.control import Goal, Stepper, Stop
from flowsim.solvers.system import System

SMALLEST_DRIVE = 1e-280


class Ending(NamedTuple):
    time: float
    error: float  # of closing the tail
    rate: float  # of decay, at the end
    stop: Stop


class _Forecast(NamedTuple):
    left: float  # time
    rate: float  # of decay, as assumed
    mismatch: float  # between that and the present rate
    doubt: float  # the share of the time left that may be wrong, by how far from self-similar r is


@functools.lru_cache(maxsize=64)
def _terms(law: Law) -> Array:
    return np.array([[*term, 0.0] for term in law.terms])


class Tail:
    """Drives a stepper on the local model."""

    def __init__(self, stepper: Stepper, model: LocalModel, law: Law) -> None:
        self._stepper, self._model, self._law = stepper, model, law
        self._system: System | None = None
        self.origin = model.origin

    @property
    def _drive(self) -> Array:
        return self._stepper.signals[: self._model.drive_jacobian.shape[0]]

    def _recentre(self) -> None:
        offset = self._model.inverse.matrix.dot(self._drive)
        if self._system is None:
            self._system = self._model.centred_system()
        else:
            self.origin = self.origin + (self._stepper.z - offset)
        if self._model.inverse.has_null_space:  # as for δ itself, keep only the part that H sees
            error = self._stepper.error
            error[:] = self._model.inverse.matrix @ (self._model.drive_jacobian @ error)
        self._stepper.recentre(self._system, self.origin, offset)

    def descend(
        self, level: float, horizon: float = math.inf, mark: float = -1.0, ceiling: float = math.inf
    ) -> Stop:
        stepper, goal = self._stepper, Goal(level, ceiling, math.inf, horizon, math.inf, mark)
        if self._system is None:
            self._recentre()
        if not self._model.inverse.has_null_space:
            return stepper.advance(goal)
        while True:
            # δ keeps a part that H ignores, whose rounding error would come to swamp r.
            stop = stepper.advance(goal._replace(level=max(level, 1e-3 * stepper.size)))
            self._recentre()
            if stop != Stop.BELOW or stepper.size <= level or stepper.overshoot:
                return stop

    def _heads_for_rest(self, rate: float) -> bool:
        """Whether δ is as straight as r. A nearly flat mode may be most of δ and nothing of r."""
        stepper, model = self._stepper, self._model
        drive = self._drive / stepper.size
        change = model.drive_jacobian @ (stepper.velocity / stepper.size)
        offset, velocity = model.inverse.matrix @ drive, model.inverse.matrix @ change
        return bool(np.abs(velocity / rate + offset).max() <= 1e-5 * np.abs(offset).max())

    def _forecast(self, slowest: complex) -> _Forecast:
        """Assumes the rate of the slowest mode, which wins in the end however small it is now."""
        stepper, model, law = self._stepper, self._model, self._law
        state = stepper.signals.copy(), stepper.velocity, stepper.size
        rate, turning, is_straight, constants = shape(
            model.system, model.slots, *state, _terms(law), bool(law.by_norm)
        )
        mismatch = abs(rate / slowest.real - 1)
        if rate > 1.000001 * slowest.real and is_straight and self._heads_for_rest(rate):
            # A symmetric start has no slower mode. Going on would grow one out of rounding.
            return _Forecast(constants / rate, rate, 0.0, 1e-9)
        impurity = abs(1 - constants * (1 - law.lowest_exponent))  # the law is no pure power yet
        doubt = 1e-3 + mismatch + turning / slowest.real + impurity
        return _Forecast(constants / slowest.real, slowest.real, mismatch, min(1.0, doubt))

    def settle(self, slowest: complex, rtol: float) -> Ending:
        """Go deeper until the time left is negligible, or successive forecasts agree."""
        stepper, theta = self._stepper, 1 - self._law.lowest_exponent
        now, decades, stop = self._forecast(slowest), 2.0, Stop.BELOW
        time, error = stepper.t + now.left, now.doubt * now.left
        while error > 0.3 * rtol * time and now.doubt > 1e-9 and stepper.size > SMALLEST_DRIVE:
            # The error falls at least as fast as the time left, which is ∝ ‖r‖^θ.
            enough = math.log10(error / (0.1 * rtol * time)) / theta
            level = max(stepper.size * 0.1 ** min(decades, enough), 0.1 * SMALLEST_DRIVE)
            stop, decades = self.descend(level), 2 * decades
            slowest = self._model.slowest_rate(self._law, stepper) if stop == Stop.BELOW else 0j
            if not slowest.real > 0:
                break
            before, earlier, now = now, time, self._forecast(slowest)
            time, fall = stepper.t + now.left, before.left - now.left
            error = now.left * min(
                now.doubt, abs(time - earlier) / fall if fall > 1e-9 * now.left else 1.0
            )
            if slowest.imag:  # the forecasts of a spiral oscillate, and may agree by chance
                error += now.mismatch / now.rate
        return Ending(time, error, now.rate, stop)
