"""The local model of a large system, with no inverse or spectrum written out."""

import numpy as np
from scipy import sparse

from flowsim.compiled.tape import sparse_jacobian
from flowsim.core.arguments import MAX_DENSE, Array, check_dense
from flowsim.core.matrices import Matrix, pseudo_inverse
from flowsim.definitions.flows.law import Law
from flowsim.simulation.endings.inversion import Inverse
from flowsim.simulation.endings.local_model import LocalModel
from flowsim.solvers.control import Stepper
from flowsim.solvers.system import System, linearise_sparse

_SMALL = 48  # components of the state


class SparseModel(LocalModel):
    """H stays sparse, and its inverse is an operator."""

    _linearise = staticmethod(linearise_sparse)

    @staticmethod
    def _field_jacobian(system: System, t: float, y: Array, u: Array) -> Matrix:
        return sparse_jacobian(system.field, np.concatenate([y, u, (t,)]))

    def _moving(self, velocity: Array) -> None:
        return None

    def _invert(self, matrix: Matrix) -> Inverse:
        from scipy.sparse.linalg import LinearOperator

        sizes = np.abs(matrix.diagonal())
        weights = np.where(sizes > 1e-300, sizes, 1.0) ** -0.5
        scaled = sparse.csr_array(matrix * weights * weights[:, None])
        solve, is_singular = pseudo_inverse(scaled, self._cutoff)

        def apply(r: Array) -> Array:
            return weights * solve(weights * r)

        return Inverse(
            LinearOperator(matrix.shape, apply, dtype=float), weights, weights, None, is_singular
        )

    def _bend(self, change: Matrix) -> float:
        """On a random vector that H can see, and twice more on what that leads to."""
        weights = self.inverse.column_weights
        probe = weights * np.random.default_rng(0).choice([-1.0, 1.0], len(weights))
        probe, worst = self.inverse.matrix @ (self.drive_jacobian @ probe), 0.0
        for _ in range(3):
            if size := np.abs(probe / weights).max():
                probe = self.inverse.matrix @ (change @ probe) / size
                worst = max(np.abs(probe / weights).max(), worst)
        return float(worst)

    def slowest_rate(self, law: Law, stepper: Stepper) -> complex:
        """‖δ̇‖/‖δ‖, in which a slow mode weighs far more than it does in r.

        The imaginary part is how fast δ turns. Only monotone feedback is taken to attract.
        """
        changes = stepper.signals[: self._m], self.drive_jacobian @ stepper.velocity
        offset, velocity = (self.inverse.matrix @ (change / stepper.size) for change in changes)
        length, speed = np.hypot.reduce(offset), np.hypot.reduce(velocity)
        turning = np.hypot.reduce(velocity / length + offset / length * (speed / length))
        return complex(speed / length * (1 if stepper.monotone else -1), turning)


def is_large(stepper: Stepper) -> bool:
    return len(stepper.z) > _SMALL


def fitted_model(system: System, stepper: Stepper) -> LocalModel:
    n, is_square = len(system.gradient.outputs), system.drive_length == len(stepper.z)
    if is_large(stepper) and is_square and (stepper.monotone or n > MAX_DENSE):
        return SparseModel(system, stepper)
    check_dense(n, "a flow whose drive is not as long as its state")
    return LocalModel(system, stepper)
