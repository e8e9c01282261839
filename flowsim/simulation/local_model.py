"""The system near the end of a run, in coordinates δ centred on the solution: r = H·δ.

Nothing cancels there, so a stepper can follow r far below the rounding error of z.
"""

import math

import numpy as np
from numpy.typing import NDArray

from flowsim.arguments import Array
from flowsim.compiled.tape import affine_tape
from flowsim.flows.law import Law
from flowsim.simulation.inversion import invert, leftmost_eigenvalue
from flowsim.solvers.control import NOISE, Stepper
from flowsim.solvers.system import (
    System,
    field_at,
    field_jacobians,
    has_constant_jacobian,
    jacobian_error,
    linearise,
)

_NO_GRADIENT = affine_tape(np.zeros((0, 0)), np.zeros(0))


class LocalModel:
    """Fitted by one step of Newton's method from the stepper's state.

    Attributes:
        misfit: The relative error of r = H·δ. It stays large where H does not govern the end.
        at_rest: Whether the state stops moving when r vanishes.
        hessian: The Jacobian of the gradient at the solution.
    """

    def __init__(self, system: System, stepper: Stepper) -> None:
        t, z, y, m = stepper.t, stepper.z, stepper.signals, system.drive_length
        self._system, self._m = system, m
        self.misfit, self.at_rest = math.inf, True
        here, self._jacobian, self.hessian = linearise(system, t, z)
        self.drive_jacobian = earlier = self._jacobian[:m]
        self._by_signal, self._by_push = field_jacobians(system, t, y, np.zeros(m))
        if not math.isfinite(self._jacobian.sum()):
            return
        moving, cutoff = self._moving(stepper.velocity), 10 * jacobian_error(system)
        self.inverse = invert(earlier, moving, cutoff)
        step = self.inverse.matrix @ here[:m]
        self.origin = z - step
        # Evaluating at another time exposes a drive with a clock of its own, too.
        there, self._jacobian, self.hessian = linearise(system, 2 * t + 1, self.origin)
        self.drive_jacobian, bend = self._jacobian[:m], 0.0
        if not has_constant_jacobian(system):
            if not math.isfinite(self._jacobian.sum()):
                return
            self.inverse = invert(self.drive_jacobian, moving, cutoff)
            bend = self._bend(earlier)
            if self.inverse.has_null_space:  # rounding may hide a flat direction, as of (x + y)⁴
                bend = max(bend, 10 * stepper.rounding)
        self._rest = there
        self.misfit = max(bend, self._unexplained(there[:m], z, step))
        self._rest[:m] = 0.0
        self.at_rest = self._is_at_rest(t, y)

    def _moving(self, velocity: Array) -> NDArray[np.bool_] | None:
        """The components that move now or will be pushed; None for all. An exact zero may stay."""
        if np.count_nonzero(velocity) == len(velocity):
            return None
        coupling = np.abs(self._by_signal) @ np.abs(self._jacobian)
        coupling += np.abs(self._by_push) @ np.abs(self.drive_jacobian)
        moving = velocity != 0
        while ((grown := moving | coupling[:, moving].any(axis=1)) != moving).any():
            moving = grown
        return None if moving.all() else moving

    def _bend(self, earlier: Array) -> float:
        """How much H changed on the way to the solution, relative to itself in each direction."""
        inverse, weights = self.inverse.matrix, self.inverse.column_weights
        change = inverse @ (earlier - self.drive_jacobian)
        if self.inverse.basis is not None:
            change = change @ inverse @ self.drive_jacobian
        return float(np.abs(change * weights / weights[:, None]).max())

    def _unexplained(self, left_over: Array, z: Array, step: Array) -> float:
        """What Newton's step left of r, beyond rounding, relative to the step."""
        noise = np.abs(self.drive_jacobian) @ np.abs(8 * NOISE * z)
        excess = ((np.abs(left_over) - noise) * self.inverse.row_weights).max()
        return (
            0.0 if excess <= 0 else float(excess / np.abs(step / self.inverse.column_weights).max())
        )

    def _is_at_rest(self, t: float, y: Array) -> bool:
        velocity = field_at(self._system, t, self._rest, np.zeros(self._m))
        if not np.count_nonzero(velocity):
            return True
        uncertainty = 1e-3 * np.abs(y - self._rest) + 8 * NOISE * np.abs(y)
        return bool((np.abs(velocity) <= np.abs(self._by_signal) @ uncertainty).all())

    def centred_system(self) -> System:
        with_time = np.zeros((len(self._jacobian), len(self.origin) + 1))
        with_time[:, :-1] = self._jacobian
        return System(_NO_GRADIENT, affine_tape(with_time, self._rest), self._system.field, self._m)

    def slowest_rate(self, law: Law, r: Array) -> complex:
        """The decay rate of the slowest mode, with the law frozen at its present gain u/r.

        Its real part is negative if r has an unstable component.
        """
        magnitudes = math.hypot(*r.tolist()) if law.by_norm else np.abs(r)
        gains = law.strength(magnitudes) / magnitudes
        if not law.by_norm:  # a component that has arrived is instantaneous, to this accuracy
            largest = float(np.max(magnitudes))
            gains = np.fmin(gains, 1e6 * max(law.strength(largest) / largest, 1.0))
        decay = -(self._by_signal @ self._jacobian + (self._by_push * gains) @ self.drive_jacobian)
        if (basis := self.inverse.basis) is not None:
            weights = self.inverse.column_weights[:, None]
            coordinates = (basis / weights**2).T @ self.inverse.matrix @ self.drive_jacobian
            decay = coordinates @ decay @ basis
        return leftmost_eigenvalue(decay) if decay.size and math.isfinite(decay.sum()) else 0j
