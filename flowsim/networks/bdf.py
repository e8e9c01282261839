"""For smooth fields: third-order BDF, with a quasi-Newton iteration that remembers curvature.

A step solves x = ψ − γ·(j·v + u), with u = law(g(x)) and v = ψᵥ + γ·(j·g − law(v)). Each
iteration costs one gradient, and waits for the device once. As in the compiled integrator, an
element-wise law is linearised on its graph, so a coordinate may slide.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from flowsim.flows.law import Law
from flowsim.networks.curvature import Curvature, blocks
from flowsim.networks.dynamics import coupled_velocity, measured, on_graph, secant
from flowsim.networks.history import History, lagrange
from flowsim.networks.objective import Objective
from flowsim.networks.stepping import Reading, first_span, keep_trying, loss_floor
from flowsim.results.container import Tree
from flowsim.solvers.control import growth_per_step

_MAX_ITERATIONS = 6
_EASY_ITERATIONS = 3  # a step that needs more is not lengthened
_RANKS = (14, 9)  # without and with momentum, to stay within 32 copies of the weights
_SCALARS = ("t", "_h", "_path_length", "_floor")


class _Formula(NamedTuple):
    """One step's coefficients. Weights multiply the differences of earlier states from the last."""

    gamma: float
    past: Tensor  # gives ψ
    guess: Tensor
    error_share: float  # of the distance from the guess
    order: int


class _Iterate(NamedTuple):
    reading: Reading
    correction: float
    error: float
    move: float
    size: float  # ‖x‖
    growth: float  # the rate of an unstable mode, if one showed


class BdfStepper:
    """A `Stepper`."""

    def __init__(
        self, objective: Objective, law: Law, coupling: float, z: Tensor, tolerance: float
    ) -> None:
        self._objective, self._law, self._coupling, self._tolerance = (
            objective,
            law,
            coupling,
            tolerance,
        )
        self._n = n = objective.weights.size
        self._has_momentum, self._epsilon = len(z) > n, torch.finfo(z.dtype).eps
        self._history = History(z)
        self._z, self._combined = self._history.z, self._history.combined
        self._curvature = Curvature(z[:n], _RANKS[self._has_momentum])
        self._last_x, self._last_g = z.new_zeros(n), z.new_zeros(n)
        self.t = self._h = self._path_length = self._floor = 0.0
        self.reading = Reading(*[math.nan] * 4)

    def _begin(self, limit: float) -> None:
        x = self._z[: self._n]
        loss, g = self._objective.gradient(x)
        velocity = coupled_velocity(self._law, self._coupling, g, self._z[self._n :])
        self.reading, span = first_span(self._law, loss, g, self._z, velocity, 10 * limit)
        self._floor = loss_floor(self.reading.loss, x.dtype)
        self._h = 0.1 * self._tolerance**0.5 * span
        self._history.begin(velocity, self._h)
        self._last_x, self._last_g = x.clone(), g

    def _formula(self, h: float) -> _Formula:
        nodes = [t - self.t for t in self._history.times]
        order = len(nodes) - 1
        gaps = h - np.array(nodes[:order])
        gamma = float(1 / np.sum(1 / gaps))
        past = self._history.weights(lagrange(nodes[:order], h) * gamma / gaps)
        guess = self._history.weights(lagrange(nodes, h))
        return _Formula(gamma, past, guess, h / (h - nodes[-1]), order)

    def _momentum(self, formula: _Formula, g: Tensor, block: slice) -> tuple[Tensor, Tensor]:
        """v on a block of coordinates, given the gradient there; and dv/dψᵥ."""
        own = slice(self._n + block.start, self._n + block.stop)
        w = (self._z[own] + self._combined(formula.past, own)).add_(
            g, alpha=formula.gamma * self._coupling
        )
        u, share, _ = on_graph(self._law, w, formula.gamma, self._refinements)
        return w.sub_(u, alpha=formula.gamma), share

    @property
    def _refinements(self) -> int:
        return 2 if self._tolerance > 1e-3 else 4

    def _linearise(
        self, formula: _Formula, move: Tensor, g: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Newton's correction under the curvature σ·I; what σ leaves of an error; and v."""
        gamma, n = formula.gamma, self._n
        c = max(self._curvature.shift * gamma, 1e-30)
        if self._law.by_norm:
            slope = secant(self._law, vector_norm(g))
            damping = 1 / (1 + c * slope)
            self._curvature.factor(gamma * slope * damping)
            residual = self._combined(formula.past).sub_(move).addcmul_(g, slope, value=-gamma)
            return residual.mul_(damping), damping, g[:0]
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

    def _iterate(self, formula: _Formula, move: Tensor) -> _Iterate:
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
        errors.append(
            vector_norm(defect if self._law.jump else curvature.solve(defect.mul_(damping)))
        )
        sizes += [
            formula.error_share * vector_norm(torch.stack(errors)),
            vector_norm(move),
            vector_norm(x),
        ]
        numbers = np.array(torch.cat([reading, torch.stack(sizes), learnt]).tolist())
        if not np.isfinite(numbers).all():
            raise FloatingPointError
        found, (distance, change, product) = Reading(*numbers[:4].tolist()), numbers[8:11]
        gain = found.dissipation / (found.drive_size**2 + 1e-300)
        curvature.compress(numbers[8:], formula.gamma * gain)
        corrected, error, moved, size = numbers[4:8].tolist()
        is_unstable = product < -0.3 * distance * change and distance > 30 * self._epsilon * size
        growth = float(-gain * product / distance**2) if is_unstable else 0.0
        return _Iterate(found, corrected, error, moved, size, growth)

    def _allowed(self, found: _Iterate) -> float:
        """An error in x: a share of the step, or one too small to change the loss."""
        harmless = (
            0.005 * (abs(found.reading.loss) + self._floor) / (found.reading.drive_size + 1e-300)
        )
        scale = found.move + min(harmless, 0.1 * self._path_length + 1e-3 * found.size)
        return self._tolerance * scale + 2 * self._epsilon * found.size + 1e-300

    def _attempt(self, h: float) -> bool:
        """Try a step, and set the size of the next."""
        formula = self._formula(h)
        move, self._h, iterations, growth = self._combined(formula.guess), 0.5 * h, 0, 0.0
        while True:
            found, iterations = self._iterate(formula, move), iterations + 1
            allowed, growth = self._allowed(found), max(growth, found.growth)
            if found.correction <= 0.7 * allowed:
                break
            if iterations == _MAX_ITERATIONS:
                return False
        factor = 0.9 * max(found.error / allowed, 1e-3) ** (-1 / (formula.order + 1))
        if found.error > 2 * allowed:
            self._h = h * (max(0.3, factor) if self.t else max(0.05, factor**2))
            return False
        self.t, self.reading = self.t + h, found.reading
        self._history.advance(self.t, move)
        self._path_length += found.move
        factor = min(
            factor,
            1.6,
            0.8 ** (iterations - _EASY_ITERATIONS - 1)
            if iterations > _EASY_ITERATIONS
            else math.inf,
        )
        # An implicit step that outruns a growing mode would stay on a plateau for ever.
        safe = growth_per_step(1e-3 * self._tolerance) / (growth + 1e-300)
        self._h = min(h * factor, max(0.5 * h, safe), max(h, 2 * self._tolerance**0.25 * self.t))
        return True

    def _guarded_attempt(self) -> bool:
        try:
            return self._attempt(self._h)
        except FloatingPointError:
            self._h *= 0.2
            self._last_g.nan_to_num_(0.0, 0.0, 0.0)
            self._last_x.nan_to_num_(0.0, 0.0, 0.0)
            raise

    def step(self, limit: float) -> None:
        if not self._history.times:
            self._begin(limit)
        keep_trying(self._guarded_attempt, lambda: self._h > 1e-14 * self.t + 1e-200)

    def state_at(self, t: float) -> Tensor:
        return self._history.state_at(t)

    def _tensors(self) -> dict[str, Tensor]:
        return {"x": self._last_x, "g": self._last_g}

    def snapshot(self) -> Tree:
        tree = {name: tensor.numpy(force=True) for name, tensor in self._tensors().items()}
        scalars = {name.lstrip("_"): getattr(self, name) for name in _SCALARS}
        return self._history.snapshot() | tree | scalars | {"curvature": self._curvature.snapshot()}

    def restore(self, tree: Tree) -> None:
        self._history.restore(tree)
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(tree[name]))
        for name in _SCALARS:
            setattr(self, name, tree[name.lstrip("_")])
        self._curvature.restore(tree["curvature"])
