"""The system near the end of a run, in coordinates δ centred on the solution: r = H·δ.

Nothing cancels there, so a stepper can follow r far below the rounding error of z.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowsim.arguments import Array
from flowsim.compiled.tape import affine_tape
from flowsim.flows.law import Law
from flowsim.solvers.control import Stepper
from flowsim.solvers.system import (
    EPSILON,
    System,
    field_at,
    field_jacobians,
    has_constant_jacobian,
    jacobian_error,
    linearise,
    signals_at,
)

_NO_GRADIENT = affine_tape(np.zeros((0, 0)), np.zeros(0))


@dataclass
class Inverse:
    """A generalised inverse of H, basis·coordinates, on the components of z that move."""

    basis: Array  # d × rank
    coordinates: Array  # rank × m
    row_scales: Array
    column_scales: Array
    has_null_space: bool

    def __call__(self, r: Array) -> Array:
        return self.basis @ (self.coordinates @ r)


def _invert(matrix: Array, moving: NDArray[np.bool_], cutoff: float) -> Inverse:
    """Rank is decided after equilibration, so that a badly scaled matrix keeps all of it."""
    matrix = matrix * moving
    rows = np.abs(matrix).max(axis=1)
    rows[rows == 0] = 1.0
    scaled = matrix / rows[:, None]
    columns = np.abs(scaled).max(axis=0)
    columns[columns == 0] = 1.0
    scaled /= columns
    left, singular, right = np.linalg.svd(scaled, full_matrices=False)
    rank = np.count_nonzero(singular > cutoff * singular[0])
    if rank == len(moving) == len(matrix):  # elimination, unlike the SVD, keeps exact zeros
        return Inverse(
            np.eye(rank), np.linalg.inv(scaled) / rows / columns[:, None], rows, columns, False
        )
    basis = right[:rank].T / columns[:, None] * moving[:, None]
    coordinates = left[:, :rank].T / singular[:rank, None] / rows
    return Inverse(basis, coordinates, rows, columns, rank < moving.sum())


def _moving(velocity: Array, coupling: Array) -> NDArray[np.bool_]:
    """The components that move now or will be pushed. An exact zero that nothing pushes stays."""
    moving = velocity != 0
    while (
        not moving.all() and ((grown := moving | coupling[:, moving].any(axis=1)) != moving).any()
    ):
        moving = grown
    return moving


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
        here, jacobian, self.hessian = linearise(system, t, z)
        self.jacobian, self.misfit, self.at_rest = jacobian, math.inf, True
        self._by_signal, self._by_push = field_jacobians(system, t, y, np.zeros(m))
        if not math.isfinite(jacobian.sum()):
            return
        coupling = np.abs(self._by_signal) @ np.abs(jacobian) + np.abs(self._by_push) @ np.abs(
            jacobian[:m]
        )
        moving = _moving(stepper.velocity, coupling)
        cutoff = 10 * jacobian_error(system)
        self.inverse = _invert(jacobian[:m], moving, cutoff)
        step = self.inverse(here[:m])
        if has_constant_jacobian(system):
            left_over, bend = here[:m] - jacobian[:m] @ step, 0.0
        else:
            there, self.jacobian, self.hessian = linearise(system, t, z - step)
            if not math.isfinite(self.jacobian.sum()):
                return
            self.inverse = _invert(self.jacobian[:m], moving, cutoff)
            left_over, bend = there[:m], self._bend(jacobian[:m])
        self.offset = self.inverse(y[:m])
        self.origin = z - self.offset
        self._rest = y - self.jacobian @ self.offset
        self._rest[:m] = 0.0
        self.at_rest = self._is_at_rest(t, y)
        if np.array_equal(here, signals_at(system, 2 * t + 1, z)):  # r has no clock of its own
            self.misfit = max(bend, self._unexplained(left_over, z))

    def _bend(self, earlier: Array) -> float:
        """How much H changed on the way to the solution, relative to itself in each direction."""
        drive, scales = self.jacobian[: self._m], self.inverse.column_scales
        change = self.inverse((earlier - drive) @ self.inverse(drive))
        return float(np.abs(change * scales[:, None] / scales).max())

    def _unexplained(self, left_over: Array, z: Array) -> float:
        """What Newton's step left of r, beyond rounding, relative to the step."""
        noise = 16 * EPSILON * (np.abs(self.jacobian[: self._m]) @ np.abs(z))
        excess = ((np.abs(left_over) - noise) / self.inverse.row_scales).max()
        return (
            float(excess / np.abs(self.offset * self.inverse.column_scales).max())
            if excess > 0
            else 0.0
        )

    def _is_at_rest(self, t: float, y: Array) -> bool:
        velocity = field_at(self._system, t, self._rest, np.zeros(self._m))
        if not velocity.any():
            return True
        uncertainty = 1e-3 * np.abs(y - self._rest) + 16 * EPSILON * np.abs(y)
        return bool((np.abs(velocity) <= np.abs(self._by_signal) @ uncertainty).all())

    def centred_system(self) -> System:
        with_time = np.hstack([self.jacobian, np.zeros((len(self.jacobian), 1))])
        return System(_NO_GRADIENT, affine_tape(with_time, self._rest), self._system.field, self._m)

    def slowest_rate(self, law: Law, r: Array) -> complex:
        """The decay rate of the slowest mode, with the law frozen at its present gain u/r.

        Its real part is negative if r has an unstable component.
        """
        magnitudes = law.magnitudes(r)
        largest = magnitudes.max()
        gains = law.strength(magnitudes) / magnitudes
        if not law.by_norm:  # a component that has arrived is instantaneous, to this accuracy
            gains = np.fmin(gains, 1e6 * max(law.strength(largest) / largest, 1.0))
        drive = self.jacobian[: self._m]
        decay = -(self._by_signal @ self.jacobian + self._by_push @ (gains[:, None] * drive))
        reduced = (
            self.inverse.coordinates @ drive @ decay @ self.inverse.basis
            if len(self.inverse.coordinates) < len(decay)
            else decay
        )
        if reduced.size == 0 or not math.isfinite(reduced.sum()):
            return 0j
        rates = np.linalg.eigvals(reduced)
        sizes = np.abs(rates)
        if sizes.min() < 1e-9 * sizes.max() and np.linalg.slogdet(reduced)[0] != 0:
            # Rounding swamps the small eigenvalues, but they are the large ones of the inverse.
            small = 1 / np.linalg.eigvals(np.linalg.inv(reduced))
            middle = np.sqrt(np.abs(small).min() * sizes.max())
            rates = np.concatenate([rates[sizes >= 0.5 * middle], small[np.abs(small) < middle]])
        return complex(rates[rates.real.argmin()])
