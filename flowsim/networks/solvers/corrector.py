"""The quasi-Newton iteration of an implicit step, which remembers curvature.

It solves x = ψ − γ·(j·v + u), with u = law(g(x)) and v = ψᵥ + γ·(j·g − law(v)). Each iteration
costs one gradient, and waits for the device once. As in the compiled integrator, an element-wise
law is linearised on its graph, so a coordinate may slide.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from flowsim.definitions.flows.law import Law
from flowsim.networks.objective.loss import Objective
from flowsim.networks.solvers.curvature import Curvature, UniformCurvature, blocks
from flowsim.networks.solvers.fields import measured, on_graph, secant
from flowsim.networks.solvers.history import History
from flowsim.networks.solvers.stepper import Reading
from flowsim.results.container import Tree

# Of a guess's error. The next guess multiplies errors by up to 15, so this keeps the method stable.
_LEFT_BY_SWEEP = 0.03


class Formula(NamedTuple):
    """One step's coefficients. Weights are for `History.combined`."""

    gamma: float
    past: Tensor  # gives ψ
    guess: Tensor


class Iterate(NamedTuple):
    reading: Reading
    correction: float
    surprise: float  # the distance from the guess, less what dies out within the step
    move: float
    size: float  # ‖x‖
    growth: float  # the rate of an unstable mode, if one showed


class Corrector:
    def __init__(
        self,
        objective: Objective,
        law: Law,
        coupling: float,
        history: History,
        refinements: int,
        curvature: Curvature | UniformCurvature,
    ) -> None:
        """``refinements`` are those of `on_graph`."""
        self._objective, self._law, self._coupling = objective, law, coupling
        self._z, self._combined, self._refinements = history.z, history.combined, refinements
        self._n = n = objective.weights.size
        self._has_momentum, self._epsilon = len(self._z) > n, torch.finfo(self._z.dtype).eps
        self._curvature = curvature
        self._last_x, self._last_g = self._z[:n].clone(), self._z.new_zeros(n)

    def begin(self, g: Tensor) -> None:
        self._last_g = g

    def _momentum(self, formula: Formula, g: Tensor, block: slice) -> tuple[Tensor, Tensor]:
        """v on a block of coordinates, given the gradient there; and dv/dψᵥ."""
        own = slice(self._n + block.start, self._n + block.stop)
        w = (self._z[own] + self._combined(formula.past, own)).add_(
            g, alpha=formula.gamma * self._coupling
        )
        u, share, _ = on_graph(self._law, w, formula.gamma, self._refinements)
        return w.sub_(u, alpha=formula.gamma), share

    def _by_norm(
        self, formula: Formula, move: Tensor, g: Tensor, c: float
    ) -> tuple[Tensor, Tensor]:
        """The flow is gradient flow on a clock that ‖g‖ sets.

        An iterate's stiff error inflates its ‖g‖, so the clock is read at the corrected one.
        """
        gamma, implied = formula.gamma, self._combined(formula.past).sub_(move)

        def linearised(slope: Tensor) -> tuple[Tensor, Tensor]:
            damping = 1 / (1 + c * slope)
            self._curvature.factor(gamma * slope * damping)
            return implied.addcmul(g, slope, value=-gamma).mul_(damping), damping

        slope = secant(self._law, vector_norm(g))
        size = vector_norm(self._curvature.solve(linearised(slope)[0]).sub_(implied))
        return linearised(secant(self._law, size / (gamma * slope)))

    def _linearise(
        self, formula: Formula, move: Tensor, g: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Newton's correction under the curvature σ·I; what σ leaves of an error; and v."""
        gamma, n = formula.gamma, self._n
        c = max(self._curvature.shift * gamma, 1e-30)
        if self._law.by_norm:
            return *self._by_norm(formula, move, g, c), g[:0]
        correction, damping, weights = torch.empty_like(g), torch.empty_like(g), torch.empty_like(g)
        v = torch.empty_like(self._z[n:])
        for block in blocks(n):
            implied = (self._combined(formula.past, block) - move[block]) / gamma  # u, by the step
            if self._has_momentum:
                v[block], share = self._momentum(formula, g[block], block)
                implied.sub_(v[block], alpha=self._coupling)
            u, along_r, along_u = on_graph(
                self._law, g[block].add(implied, alpha=c), c, self._refinements
            )
            residual = implied.sub_(u)
            if self._has_momentum:
                through_v = along_r * share * (gamma * self._coupling**2)
                diagonal = 1 + c * through_v
                residual, along_r, along_u = (
                    residual / diagonal,
                    along_r / diagonal,
                    (along_u + through_v) / diagonal,
                )
            correction[block], damping[block], weights[block] = (
                gamma * residual,
                along_r,
                gamma * along_u,
            )
        self._curvature.factor(weights)
        return correction, damping, v

    def sweep(self, formula: Formula, move: Tensor, stiffness: float) -> None:
        """Under a uniform curvature, cut the error of ``move`` in every direction, in place.

        This is Chebyshev's iteration, whose length is fixed beforehand. So it serves a direction
        of any amplitude alike. ``stiffness`` is γ·σ times the law's gain.
        """
        if stiffness < _LEFT_BY_SWEEP:
            return
        # A plain correction removes between 1/(1 + stiffness) and all of an error.
        half_width = stiffness / (1 + stiffness) / 2
        centre, n = 1 - half_width, self._n
        ratio, change = half_width / centre, move[:0]
        for k in range(math.ceil(math.acosh(1 / _LEFT_BY_SWEEP) / math.acosh(1 + 2 / stiffness))):
            g = self._objective.gradient(self._z[:n] + move[:n])[1]
            correction = self._linearise(formula, move[:n], g)[0]
            if k:
                last, ratio = ratio, 1 / (2 * centre / half_width - ratio)
                change.mul_(ratio * last).add_(correction, alpha=2 * ratio / half_width)
            else:
                change = correction.div_(centre)
            move[:n] += change

    def iterate(self, formula: Formula, move: Tensor) -> Iterate:
        """Evaluate at the last state plus ``move``, and correct that in place."""
        n, curvature = self._n, self._curvature
        x = self._z[:n] + move[:n]
        loss, g = self._objective.gradient(x)
        learnt = curvature.learn(self._last_x.sub_(x), self._last_g.sub_(g))
        self._last_x, self._last_g = x, g
        correction, damping, v = self._linearise(formula, move[:n], g)
        reading = measured(self._law, loss, g, v)
        move[:n] += curvature.solve(correction)
        sizes, errors = [vector_norm(correction)], []
        if self._has_momentum:
            expected = curvature.times(correction).add_(g)
            for block in blocks(n):
                own = slice(n + block.start, n + block.stop)
                new, share = self._momentum(formula, expected[block], block)
                move[own] = new - self._z[own]
                errors.append(vector_norm(share * (move[own] - self._combined(formula.guess, own))))
        defect = torch.sub(move[:n], self._combined(formula.guess, slice(n)), out=correction)
        # Stiff errors die out within the step; but not that of the time at which a slide begins.
        is_filtered = not self._law.jump and isinstance(curvature, Curvature)
        errors.append(vector_norm(curvature.solve(defect.mul_(damping)) if is_filtered else defect))
        sizes += [
            vector_norm(torch.stack(errors)),
            vector_norm(move),
            vector_norm(x),
        ]
        numbers = np.array(self._objective.agreed(torch.cat([reading, torch.stack(sizes), learnt])))
        if not np.isfinite(numbers).all():
            self._last_x.nan_to_num_(0.0, 0.0, 0.0)
            self._last_g.nan_to_num_(0.0, 0.0, 0.0)
            raise FloatingPointError
        found, (distance, change, product) = Reading(*numbers[:4].tolist()), numbers[8:11]
        gain = found.gain
        curvature.compress(numbers[8:], formula.gamma * gain)
        corrected, surprise, moved, size = numbers[4:8].tolist()
        is_unstable = product < -0.3 * distance * change and distance > 30 * self._epsilon * size
        growth = float(-gain * product / distance**2) if is_unstable else 0.0
        return Iterate(found, corrected, surprise, moved, size, growth)

    def snapshot(self) -> Tree:
        assert isinstance(self._curvature, Curvature)
        x, g = self._last_x.numpy(force=True), self._last_g.numpy(force=True)
        return {"x": x, "g": g, "curvature": self._curvature.snapshot()}

    def restore(self, tree: Tree) -> None:
        assert isinstance(self._curvature, Curvature)
        self._last_x.copy_(torch.from_numpy(tree["x"]))
        self._last_g.copy_(torch.from_numpy(tree["g"]))
        self._curvature.restore(tree["curvature"])
