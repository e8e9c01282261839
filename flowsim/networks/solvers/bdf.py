"""For smooth fields: third-order BDF, with steps that follow its local error.

As in Klopfenstein's numerical differentiation formulas, a share of the guess is mixed in.
In a careful solve each step is solved in every direction, however little that has moved.
"""

import functools
import math
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from flowsim.definitions.flows.law import Law
from flowsim.networks.objective.loss import Objective
from flowsim.networks.solvers.corrector import Corrector, Formula, Iterate
from flowsim.networks.solvers.curvature import Curvature, UniformCurvature
from flowsim.networks.solvers.fields import coupled_velocity
from flowsim.networks.solvers.history import History, lagrange
from flowsim.networks.solvers.stepper import (
    Limits,
    Reading,
    WeightStepper,
    first_span,
    keep_trying,
    longest_step,
    loss_floor,
)
from flowsim.results.container import Tree
from flowsim.solvers.control import growth_per_step

_MAX_ITERATIONS = 6
_EASY_ITERATIONS = 3  # a step that needs more is not lengthened
_GUESS_SHARE = 0.12  # with even steps, it cancels the error of order 3
_RANKS = (14, 9)  # without and with momentum, to stay within 32 copies of the weights
_MARGIN = 1.3  # for the growth of the curvature before it is next measured
_DEAR_SWEEP, DEAREST_SWEEP = 400.0, 2500.0  # stiffnesses, which cost about 40 and 100 gradients
_SCALARS = ("t", "_h", "_path_length", "_floor")


class BdfStepper(WeightStepper):
    def __init__(
        self, objective: Objective, law: Law, coupling: float, z: Tensor, tolerance: float
    ) -> None:
        self._objective, self._law, self._coupling = objective, law, coupling
        self._n, self._tolerance = objective.weights.size, tolerance
        self._history, self._epsilon = History(z), torch.finfo(z.dtype).eps
        self._new_corrector = functools.partial(
            Corrector, objective, law, coupling, self._history, 2 if tolerance > 1e-3 else 4
        )
        self._learnt = Curvature(z[: self._n], _RANKS[len(z) > self._n])
        self._corrector = self._new_corrector(self._learnt)
        self._uniform = UniformCurvature()
        self.t = self._h = self._path_length = self._floor = self._pace_change = 0.0
        self.reading = Reading(*[math.nan] * 4)

    def _begin(self, limit: float) -> None:
        z = self._history.z
        loss, g = self._objective.gradient(z[: self._n])
        velocity = coupled_velocity(self._law, self._coupling, g, z[self._n :])
        self.reading, span = first_span(
            self._objective, self._law, loss, g, z, velocity, 10 * limit
        )
        self._floor = loss_floor(self.reading.loss, z.dtype)
        self._h = 0.05 * self._tolerance**0.5 * span
        self._history.begin(velocity, self._h)
        self._corrector.begin(g)

    def _formula(self, h: float) -> Formula:
        nodes = [t - self.t for t in self._history.times]
        gaps = h - np.array(nodes[:-1])
        gamma = float(1 / np.sum(1 / gaps))
        past, guess = np.append(lagrange(nodes[:-1], h) * gamma / gaps, 0), lagrange(nodes, h)
        past = (past + _GUESS_SHARE * guess) / (1 + _GUESS_SHARE)
        return Formula(gamma / (1 + _GUESS_SHARE), *map(self._history.weights, (past, guess)))

    def _allowed(self, found: Iterate) -> float:
        """An error in x: a share of the step, or one too small to change the loss."""
        harmless = (
            0.004 * (abs(found.reading.loss) + self._floor) / (found.reading.drive_size + 1e-300)
        )
        scale = found.move + min(harmless, 0.1 * self._path_length + 1e-3 * found.size)
        return self._tolerance * scale + 2 * self._epsilon * found.size + 1e-300

    def _longest(self) -> float:
        """A step of a careful solve follows the fastest growth, and the clock that ‖g‖ sets."""
        if (limits := self._limits) is None:
            return math.inf
        longest = longest_step(limits, self.t, self.reading.gain)
        if self._law.by_norm and self._law.lowest_exponent < 1 and self._pace_change:
            span = 1 / self._pace_change
            # What is left of a fall in ‖g‖ takes about this span, so a short one matters less.
            longest = min(longest, limits.growth * span * max(self.t / span, 1) ** 0.25)
        return longest

    def _correct(self, formula: Formula, move: Tensor) -> Corrector:
        """The iteration for this step. In a careful solve it has already swept ``move``."""
        if self._limits is None:
            return self._corrector
        reach = formula.gamma * self._uniform.shift
        stiffness, single = reach * self.reading.gain, reach * self._limits.top_gain
        if stiffness > _DEAR_SWEEP and not self._limits.bend:
            return self._corrector
        if self._law.lowest_exponent < 1:  # the gain has no bound once the flow has settled
            stiffness = min(stiffness, DEAREST_SWEEP)
        self._sweeper.sweep(formula, move, max(stiffness, single))
        return self._sweeper

    def _attempt(self, h: float) -> bool:
        """Try a step, and set the size of the next."""
        history, formula = self._history, self._formula(h)
        move, self._h, iterations, growth = history.combined(formula.guess), 0.5 * h, 0, 0.0
        corrector = self._correct(formula, move)
        while True:
            found, iterations = corrector.iterate(formula, move), iterations + 1
            allowed, growth = self._allowed(found), max(growth, found.growth)
            if found.correction <= 0.35 * allowed:
                break
            if iterations == _MAX_ITERATIONS:
                self._uniform.shift *= _MARGIN  # the curvature may have outgrown it
                return False
        error = found.surprise * h / (self.t + h - history.times[-1]) / allowed
        factor = 0.9 * max(error, 1e-3) ** (-1 / len(history.times))
        if error > 2:
            self._h = h * (max(0.3, factor) if self.t else max(0.05, factor**2))
            return False
        gain = self.reading.gain
        self.t, self.reading = self.t + h, found.reading
        self._pace_change = abs(math.log((self.reading.gain + 1e-300) / (gain + 1e-300))) / h
        self._history.advance(self.t, move)
        self._path_length += found.move
        factor = min(
            factor,
            2.0,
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
            return self._attempt(min(self._h, self._longest()))
        except FloatingPointError:
            self._h *= 0.2
            raise

    def step(self, limit: float) -> None:
        if not self._history.times:
            self._begin(limit)
        keep_trying(self._guarded_attempt, lambda: self._h > 1e-14 * self.t + 1e-200)

    def lending_memory(self) -> AbstractContextManager[None]:
        return self._learnt.set_aside()

    def heed(self, limits: Limits) -> None:
        if self._limits is None:
            self._sweeper = self._new_corrector(self._uniform)
        super().heed(limits)
        self._uniform.shift = _MARGIN * max(limits.curvature, 1e-30)

    def state_at(self, t: float) -> Tensor:
        return self._history.state_at(t)

    def snapshot(self) -> Tree:
        scalars = {name.lstrip("_"): getattr(self, name) for name in _SCALARS}
        scalars["care"] = np.array([self._uniform.shift, self._pace_change, *self.reading])
        return self._history.snapshot() | self._corrector.snapshot() | scalars

    def restore(self, tree: Tree) -> None:
        self._history.restore(tree)
        self._corrector.restore(tree)
        for name in _SCALARS:
            setattr(self, name, tree[name.lstrip("_")])
        if self._limits:
            self._uniform.shift, self._pace_change, *reading = tree["care"].tolist()
            self.reading = Reading(*reading)
