"""The system near the end of a run, in coordinates δ centred on the solution: r = H·δ.

Nothing cancels there, so a stepper can follow r far below the rounding error of z.
"""

import math

import numpy as np
from numpy.typing import NDArray

from flowsim.compiled.tape import affine_map, affine_tape
from flowsim.core.arguments import Array
from flowsim.core.matrices import Matrix
from flowsim.definitions.flows.law import Law
from flowsim.simulation.endings.inversion import Inverse, invert, leftmost_eigenvalue
from flowsim.simulation.endings.kernels import frozen_decay, largest_entry, unexplained
from flowsim.solvers.control import NOISE, Stepper
from flowsim.solvers.radau.graph import tabulate
from flowsim.solvers.system import (
    System,
    field_at,
    field_jacobian,
    has_constant_jacobian,
    jacobian_error,
    linearise,
)

_NO_GRADIENT = affine_tape(np.zeros((0, 0)), np.zeros(0))
_MOST_REFINEMENTS = 20


class LocalModel:
    """Fitted by one step of Newton's method from the stepper's state.

    Attributes:
        misfit: The relative error of r = H·δ. It stays large where H does not govern the end.
        at_rest: Whether the state stops moving when r vanishes.
        hessian: The Jacobian of the gradient at the solution.
        is_flat: Whether H is singular, as far as rounding can tell.
    """

    _linearise = staticmethod(linearise)
    _field_jacobian = staticmethod(field_jacobian)

    def __init__(self, system: System, stepper: Stepper) -> None:
        t, z, y, m = stepper.t, stepper.z, stepper.signals.copy(), system.drive_length
        self.system, self._m, self._cutoff = system, m, 10 * jacobian_error(system)
        self.misfit, self.at_rest, self.is_flat = math.inf, True, False
        here, self._jacobian, self.hessian, self.slots, is_finite = self._linearise(system, t, z)
        self.drive_jacobian = earlier = self._jacobian[:m]
        self._field = self._field_jacobian(system, t, y, np.zeros(m))
        if not is_finite:
            return
        self._selected = self._moving(stepper.velocity)
        self.inverse = self._invert(earlier)
        step = self.inverse.matrix.dot(here[:m])
        self.origin = z - step
        # Evaluating at another time exposes a drive with a clock of its own, too.
        there = self._linearise(system, 2 * t + 1, self.origin)
        self._rest, self._jacobian, self.hessian, self.slots, is_finite = there
        self.drive_jacobian, bend = self._jacobian[:m], 0.0
        if not has_constant_jacobian(system):
            if not is_finite:
                return
            self.inverse = self._invert(self.drive_jacobian)
            bend = self._bend(earlier - self.drive_jacobian)
            if self.inverse.has_null_space:  # rounding may hide a flat direction, as of (x + y)⁴
                bend = max(bend, 10 * stepper.rounding)
        weights = self.inverse.row_weights, self.inverse.column_weights
        self.misfit = max(bend, unexplained(system, self.slots, self._rest, z, step, *weights))
        self.is_flat = self.inverse.has_null_space
        if self.is_flat:
            self._drive, self._step, self._left = here[:m], step, self._rest[:m].copy()
            self._reach = np.abs(z) + np.abs(self.origin)
        self._rest[:m] = 0.0
        self.at_rest = self._is_at_rest(t, y)

    def noise(self) -> Array:
        """The rounding error in each component of r, for a model that is flat."""
        return abs(self.drive_jacobian) @ (8 * NOISE * self._reach)

    def has_slope(self, noise: Array) -> bool:
        """Whether more of r than that noise lies along the flat directions, which δ leaves out.

        ``misfit`` cannot tell: however small such a part is, it outlasts the rest of r.
        """
        if self._stays_above(self._left, noise):
            return True
        if has_constant_jacobian(self.system):
            return False
        # Newton's step may have jumped to where a slope has died out.
        bend = 0.01 * (abs(self.drive_jacobian) @ np.abs(self._step))
        return self._stays_above(self._drive, noise + bend)

    def _unseen(self, r: Array) -> Array:
        return r - self.drive_jacobian @ (self.inverse.matrix @ r)

    def _stays_above(self, r: Array, noise: Array) -> bool:
        """Whether no δ brings r down to the noise."""
        weights = self.inverse.row_weights
        for _ in range(_MOST_REFINEMENTS):
            if (np.abs(r) <= noise).all():
                return False
            before, r = r, self._unseen(r)
            if not np.abs(r * weights).max() < 0.5 * np.abs(before * weights).max():
                break
        # Along a flat direction, each component shares in the noise of the others.
        probes = noise * np.random.default_rng(0).standard_normal((4, len(r)))
        shared = np.abs([self._unseen(probe) for probe in probes]).max(axis=0)
        return not (np.abs(r) <= noise + shared).all()

    def _invert(self, matrix: Matrix) -> Inverse:
        return invert(matrix, self._selected, self._cutoff)

    def _moving(self, velocity: Array) -> NDArray[np.bool_] | None:
        """The components that move now or will be pushed; None for all. An exact zero may stay."""
        if np.count_nonzero(velocity) in (0, len(velocity)):
            return None
        slopes = np.vstack([self._jacobian, self.drive_jacobian])
        coupling = np.abs(self._field[:, :-1]) @ np.abs(slopes)
        moving = velocity != 0
        while ((grown := moving | coupling[:, moving].any(axis=1)) != moving).any():
            moving = grown
        return None if moving.all() else moving

    def _bend(self, change: Matrix) -> float:
        """How much H changed on the way to the solution, relative to itself in each direction."""
        inverse = self.inverse
        if inverse.basis is not None:
            change = change @ inverse.matrix @ self.drive_jacobian
        return largest_entry(inverse.matrix, change, inverse.column_weights)

    def _is_at_rest(self, t: float, y: Array) -> bool:
        velocity = field_at(self.system, t, self._rest, np.zeros(self._m))
        if not np.count_nonzero(velocity):
            return True
        uncertainty = 1e-3 * np.abs(y - self._rest) + 8 * NOISE * np.abs(y)
        return bool((np.abs(velocity) <= abs(self._field[:, : len(y)]) @ uncertainty).all())

    def centred_system(self) -> System:
        signals = affine_map(self.system.pattern, self.slots, len(self.origin) + 1, self._rest)
        return self.system._replace(gradient=_NO_GRADIENT, signals=signals)

    def slowest_rate(self, law: Law, stepper: Stepper) -> complex:
        """The decay rate of the slowest mode, with the law frozen at its present gain u/r.

        Its real part is negative if r has an unstable component.
        """
        decay, table = np.zeros((len(self.origin),) * 2), tabulate(law, self._m)
        if not frozen_decay(
            table, stepper.signals.copy(), stepper.size, self._field, self._jacobian, decay
        ):
            return 0j
        if (basis := self.inverse.basis) is not None:
            weights = self.inverse.column_weights[:, None]
            coordinates = (basis / weights**2).T @ self.inverse.matrix @ self.drive_jacobian
            decay = coordinates @ decay @ basis
        return leftmost_eigenvalue(decay) if decay.size and np.isfinite(decay).all() else 0j
