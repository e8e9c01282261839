"""A system made fit for a general solver: smoothed, on another clock, with its exact Jacobian.

The clock is dt = σ·dτ with σ = ‖r‖/φ(‖r‖). On it r decays exponentially instead of ending in a
singularity, and a norm flow becomes the plain flow dz/dτ = −r. The law's argument |r| becomes
√(r² + ε²), with ε a small share of the present size of r.
"""

import math

import numpy as np

from flowsim.compiled.callback import DIFFERENCE_STEP
from flowsim.core.arguments import Array
from flowsim.definitions.flows.law import Law
from flowsim.solvers.system import System, field_at, field_jacobians, linearise, signals_at


class SmoothedSystem:
    """Its state is (z, t) less their values at a base point, so tolerances follow the moves."""

    def __init__(
        self, system: System, law: Law, base: Array, epsilon: Array, least_size: float
    ) -> None:
        self._system, self._law, self._m = system, law, system.drive_length
        self.base, self._epsilon, self._least_size = base, epsilon, least_size

    def signals(self, state: Array) -> Array:
        point = self.base + state
        return signals_at(self._system, point[-1], point[:-1])

    def magnitudes(self, y: Array) -> Array:
        return np.hypot(self._law.magnitudes(y[: self._m]), self._epsilon)

    def push(self, y: Array) -> Array:
        magnitudes = self.magnitudes(y)
        return y[: self._m] / magnitudes * self._law.strength(magnitudes)

    def _size(self, y: Array) -> np.float64:
        return np.float64(math.hypot(*y[: self._m], self._least_size))

    def _rates(self, t: float, y: Array) -> Array:
        size = self._size(y)
        return np.append(field_at(self._system, t, y, self.push(y)), 1.0) * (
            size / self._law.strength(size)
        )

    def derivative(self, state: Array) -> Array:
        return self._rates(self.base[-1] + state[-1], self.signals(state))

    def jacobian(self, state: Array) -> Array:
        law, point = self._law, self.base + state
        y, slopes, *_ = linearise(self._system, point[-1], point[:-1])
        r, drive_slopes, magnitudes = y[: self._m], slopes[: self._m], self.magnitudes(y)
        direction = r / magnitudes
        radial = direction @ drive_slopes if law.by_norm else direction[:, None] * drive_slopes
        bend = ((law.elasticity(magnitudes) - 1) * direction)[:, None] * radial
        push_slopes = (law.strength(magnitudes) / magnitudes)[:, None] * (drive_slopes + bend)
        by_signal, by_push = field_jacobians(self._system, point[-1], y, self.push(y))
        size, rates = self._size(y), self._rates(point[-1], y)
        jacobian = np.zeros((len(point), len(point)))
        jacobian[:-1, :-1] = rates[-1] * (by_signal @ slopes + by_push @ push_slopes)
        jacobian[:, :-1] += np.outer(
            rates / size, (1 - law.elasticity(size)) * (r / size) @ drive_slopes
        )
        # The signals' tape has no slope in time, so this one column is a difference.
        later = state.copy()
        later[-1] += (step := DIFFERENCE_STEP * max(abs(point[-1]), 1.0))
        jacobian[:, -1] = (self.derivative(later) - rates) / step
        return jacobian
