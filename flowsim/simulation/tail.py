"""The time from a small r to r = 0.

Near p = 2 most of the settling time is spent below any tolerance, and below the range of
float64. So the run is followed on the local model until it is self-similar, and the rest is
the time that this shape takes to shrink to nothing.
"""

import math

import numpy as np

from flowsim.arguments import Array
from flowsim.flows.law import Law
from flowsim.simulation.local_model import LocalModel
from flowsim.solvers.control import Goal, Stepper, Stop

SMALLEST_DRIVE = 1e-280

# Tanh-sinh quadrature on (0, 1), which is untroubled by a fractional power at an end.
_GRID = np.arange(-27, 28) / 8
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_GRID)))
_WEIGHTS = np.pi / 8 * np.cosh(_GRID) * _NODES * _NODES[::-1]


def _time_constants_left(law: Law, r: Array, size: float) -> float:
    """∫₀¹ ds / Σₖ wₖ·s^eₖ, for a shape that shrinks by s, where wₖ is term k's share of r·u."""
    gains, exponents = np.array(law.terms).T
    excess = exponents - law.lowest_exponent
    shares = gains * size**excess
    if not law.by_norm:
        shares *= (np.abs(r / size) ** (1 + exponents[:, None])).sum(axis=1)
    theta = 1 - law.lowest_exponent
    return float(
        _WEIGHTS @ (1 / (shares @ _NODES ** (excess[:, None] / theta))) * shares.sum() / theta
    )


class Tail:
    """Drives a stepper on the local model."""

    def __init__(self, stepper: Stepper, model: LocalModel, law: Law) -> None:
        self._stepper, self._model, self._law = stepper, model, law
        self._system, self._origin = model.centred_system(), model.origin
        stepper.recentre(self._system, model.origin, model.offset)

    def descend(self, level: float, horizon: float = math.inf, exact: bool = False) -> Stop:
        stepper, inverse = self._stepper, self._model.inverse
        while inverse.has_null_space and level < 1e-4 * stepper.size:
            # δ keeps a part that H ignores, whose rounding error would come to swamp r.
            stop = stepper.advance(
                Goal(1e-3 * stepper.size, math.inf, math.inf, horizon, math.inf, False)
            )
            if stop != Stop.BELOW:
                return stop
            self._drop_null_part()
        stop = stepper.advance(Goal(level, math.inf, math.inf, horizon, math.inf, exact))
        if inverse.has_null_space:
            self._drop_null_part()
        return stop

    def _drop_null_part(self) -> None:
        offset = self._model.inverse(self._drive)
        self._origin = self._origin + (self._stepper.z - offset)
        self._stepper.recentre(self._system, self._origin, offset)

    @property
    def _drive(self) -> Array:
        return self._stepper.signals[: self._system.drive_length]

    def _present_rate(self) -> tuple[float, bool]:
        """The decay rate of ‖r‖, and whether every component has that rate to rounding."""
        direction = self._drive / self._stepper.size
        change = (
            self._model.jacobian[: len(direction)] @ self._stepper.velocity / self._stepper.size
        )
        rate = -float(direction @ change)
        return rate, bool((np.abs(change + rate * direction) <= 1e-9 * np.abs(change)).all())

    def settle(self, slowest: complex, rtol: float) -> tuple[float, float, float]:
        """The settling time, the error of closing the tail, and the last decay rate.

        Each forecast assumes the rate of the slowest mode, which must win in the end however
        small it is now. The run goes deeper until successive forecasts agree.
        """
        stepper, law = self._stepper, self._law
        theta = 1 - law.lowest_exponent
        constants = _time_constants_left(law, self._drive, stepper.size)
        rate, is_one_mode = self._present_rate()
        if is_one_mode and rate > 1.000001 * slowest.real:
            # A symmetric start has no slower mode. Going on would grow one out of rounding.
            return stepper.t + constants / rate, 1e-9 * constants / rate, rate
        left = error = constants / slowest.real
        forecast, decades = stepper.t + left, 1.0
        while error > 0.3 * rtol * forecast and stepper.size > SMALLEST_DRIVE:
            # The error falls at least as fast as the time left, which is ∝ ‖r‖^θ.
            enough = math.log10(error / (0.1 * rtol * forecast)) / theta
            level = max(stepper.size * 0.1 ** min(decades, enough), 0.1 * SMALLEST_DRIVE)
            stop, decades = self.descend(level), 2 * decades
            if (
                stop != Stop.BELOW
                or not (slower := self._model.slowest_rate(law, self._drive)).real > 0
            ):
                break
            earlier, earlier_left, slowest = forecast, left, slower
            left = _time_constants_left(law, self._drive, stepper.size) / slowest.real
            forecast = stepper.t + left
            fall = earlier_left - left
            error = left * min(1.0, abs(forecast - earlier) / fall) if fall > 1e-9 * left else left
            if slowest.imag:  # the forecasts of a spiral oscillate, and may agree by chance
                error += abs(self._present_rate()[0] / slowest.real - 1) / slowest.real
        return forecast, error, slowest.real
