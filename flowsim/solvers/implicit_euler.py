"""One step of implicit Euler, z⁺ = z + h·F(t + h, z⁺), for any h and any distance.

As in the Radau integrator, the unknowns are the signals, with the drive on the graph of the law.
"""

import math
from typing import NamedTuple

import numpy as np

from flowsim.compiled.jit import entry
from flowsim.compiled.lanes import fill, lane
from flowsim.core.arguments import Array
from flowsim.definitions.flows.law import Law
from flowsim.solvers.control import NOISE
from flowsim.solvers.radau.graph import (
    POINT_ROWS,
    SIZE,
    STRENGTH,
    LawTable,
    project,
    tabulate,
    tangent,
)
from flowsim.solvers.system import System, field_at, field_jacobians, linearise


@entry
def _on_graph(law: LawTable, mix: Array, lengths: Array, points: Array, found: Array) -> None:
    """For each |w|: |r|, |u|, and their derivatives."""
    for k in range(len(lengths)):
        project(law, k, points[k], mix[k], fill(lengths[k]), 0.0)
        along_r, along_u = tangent(law, k, points[k], mix[k])
        found[0, k], found[1, k] = points[k, SIZE, 3], points[k, STRENGTH, 3]
        found[2, k], found[3, k] = lane(along_r, 3), lane(along_u, 3)


class _Trial(NamedTuple):
    z: Array
    y: Array
    u: Array
    residual: Array
    matrix: Array  # its derivative in the unknowns
    excess: float  # the residual beyond rounding


class ImplicitEuler:
    def __init__(self, system: System, law: Law) -> None:
        self._system, self._law, self._m = system, law, system.drive_length
        self._table, self.evaluations = tabulate(law, self._m), 0

    def _channels(self, w: Array, mix: Array) -> tuple[Array, Array, Array, Array]:
        """r and u, and their Jacobians in w."""
        lengths = self._law.magnitudes(w)
        found = np.empty((4, len(lengths)))
        _on_graph(self._table, mix, lengths, np.zeros((len(lengths), POINT_ROWS, 4)), found)
        direction = w / np.where(lengths > 0, lengths, 1.0)
        across = np.where(lengths > 0, found[:2] / lengths, found[2:])
        slopes = [
            side * np.eye(self._m) + (along - side) * np.outer(direction, direction)
            if self._law.by_norm
            else np.diag(along)
            for along, side in zip(found[2:], across, strict=True)
        ]
        return found[0] * direction, found[1] * direction, slopes[0], slopes[1]

    def _trial(self, t: float, z0: Array, h: float, unknowns: Array, mix: Array) -> _Trial:
        m, by_unknown = self._m, np.eye(len(unknowns))
        r, u, by_unknown[:m, :m], u_slopes = self._channels(unknowns[:m], mix)
        y = np.append(r, unknowns[m:])
        z = z0 + h * field_at(self._system, t + h, y, u)
        signals, jacobian, *_ = linearise(self._system, t + h, z)
        by_signal, by_push = field_jacobians(self._system, t + h, y, u)
        motion = by_signal @ by_unknown
        motion[:, :m] += by_push @ u_slopes
        noise = 20 * NOISE * (np.abs(jacobian) @ (np.abs(z0) + np.abs(z)) + np.abs(y))
        excess = math.hypot(*np.maximum(np.abs(y - signals) - noise, 0))
        self.evaluations += 1
        return _Trial(z, y, u, y - signals, by_unknown - h * jacobian @ motion, excess)

    def _newton(self, t: float, z0: Array, h: float, guess: _Trial) -> _Trial | None:
        m, jacobian = self._m, linearise(self._system, t + h, guess.z)[1]
        feedback = np.abs(jacobian[:m] @ field_jacobians(self._system, t + h, guess.y, guess.u)[1])
        strengths = np.maximum(feedback.diagonal(), 0.01 * feedback.max(axis=0))
        mix = h * (strengths.min(keepdims=True) if self._law.by_norm else strengths)
        mix = np.where(mix > 0, mix, 1e-8 * h)
        unknowns = guess.y.copy()
        # Where the law is steep, w hardly moves in a step, though r and u do.
        unknowns[:m] += 0 if guess.z is z0 else mix * guess.u
        trial = self._trial(t, z0, h, unknowns, mix)
        for _ in range(30):
            if trial.excess <= 1e-11 * math.hypot(*trial.y):
                return trial
            if not math.isfinite(trial.matrix.sum() + trial.excess):
                break
            try:
                step = np.linalg.solve(trial.matrix + 1e-14 * np.eye(len(unknowns)), trial.residual)
            except np.linalg.LinAlgError:
                break
            for share in 0.5 ** np.arange(8):
                next_trial = self._trial(t, z0, h, unknowns - share * step, mix)
                if next_trial.excess < trial.excess:
                    break
            unknowns, trial = unknowns - share * step, next_trial
        return None

    def _state(self, t: float, found: _Trial) -> Array:
        """A step that shrinks z by many digits loses it to cancellation; the signals keep it."""
        z, residual, size = found.z, found.residual, math.hypot(*found.y)
        for _ in range(20):
            if math.hypot(*residual) <= max(1e-6 * size, 1e-10):
                break
            signals, jacobian, *_ = linearise(self._system, t, z)
            z = z + np.linalg.lstsq(jacobian, residual := found.y - signals)[0]
        return z

    def step(self, t: float, z: Array, h: float) -> Array | None:
        """If Newton's method fails, the solutions for shorter steps lead up to it. Else None."""
        y = linearise(self._system, t, z)[0]
        guess = _Trial(z, y, self._law(y[: self._m]), y, y, math.inf)
        reached, attempt = 0.0, h
        for _ in range(200):
            if (found := self._newton(t, z, attempt, guess)) is None:
                attempt = math.sqrt(reached * attempt) if reached else 1e-3 * attempt
            elif attempt == h:
                return self._state(t + h, found)
            else:
                guess, reached, attempt = found, attempt, min(h, 100 * attempt)
        return None
