"""For rough fields: Runge-Kutta-Chebyshev, of order 2 (Sommeijer, Shampine, Verwer).

Its s explicit stages are stable up to h·ρ ≈ 0.65·s², where ρ is the fastest rate of decay. Kinks
and sliding coordinates make the gradient jump, so a local error estimate would see mostly noise
that hardly moves the loss. Steps follow the time and the loss instead, and the next solve judges
them. Each step waits for the device once.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Chebyshev
from torch import Tensor
from torch.linalg import vector_norm

from flowsim.flows.law import Law
from flowsim.networks.dynamics import coupled_velocity, measured
from flowsim.networks.history import History
from flowsim.networks.objective import Objective
from flowsim.networks.stepping import Reading, first_span, keep_trying, loss_floor
from flowsim.results.container import Tree

COARSEST = 0.045  # the fineness of a first solve, at rtol 1e-3
_DAMPING = 2 / 13
_MOST_STAGES = 200
_PROBE_EVERY = 25  # gradients
_SCALARS = ("t", "h", "floor", "curvature", "since_probe", "values")


class _Stages(NamedTuple):
    """Moves obey d₁ = first·h·F₀ and dⱼ = a·dⱼ₋₁ + b·dⱼ₋₂ + h·(c·Fⱼ₋₁ + e·F₀)."""

    first: float
    rest: list[tuple[float, float, float, float]]


@functools.cache
def _stages(count: int) -> _Stages:
    w0 = 1 + _DAMPING / count**2
    polynomials = [Chebyshev.basis(j) for j in range(count + 1)]
    value, slope, bend = ([float(T.deriv(k)(w0)) for T in polynomials] for k in range(3))
    w1, b = (
        slope[-1] / bend[-1],
        [bend[max(j, 2)] / slope[max(j, 2)] ** 2 for j in range(count + 1)],
    )
    rest = []
    for j in range(2, count + 1):
        ratio = 2 * b[j] / b[j - 1]
        lag = 1 - b[j - 1] * value[j - 1]
        rest.append((ratio * w0, -b[j] / b[j - 2], ratio * w1, -lag * ratio * w1))
    return _Stages(b[1] * w1, rest)


class ChebyshevStepper:
    """A `Stepper`. ``fineness`` is about a step's share of the time so far."""

    def __init__(
        self, objective: Objective, law: Law, coupling: float, z: Tensor, fineness: float
    ) -> None:
        self._objective, self._law, self._coupling = objective, law, coupling
        self._fineness, self._n, self._history = fineness, objective.weights.size, History(z)
        # The rate of a sliding coordinate has no bound, so finer solves allow for faster ones.
        exponent = 1.0 if law.by_norm else min(max(law.lowest_exponent, 0.1), 1.0)
        self._margin = 1.5 / exponent * max(COARSEST / fineness, 1.0) ** (1 - 0.6 * exponent**2)
        self._g, self._stiffest = z.new_zeros(self._n), z.new_zeros(self._n)
        self.t = self.h = self.floor = self.curvature = self.since_probe = 0.0
        self.values: list[float] = []  # of the loss with the momentum's energy, latest first
        self.reading = Reading(*[math.nan] * 4)

    def _velocity(self, z: Tensor, g: Tensor) -> Tensor:
        return coupled_velocity(self._law, self._coupling, g, z[self._n :])

    def _probe(self) -> Tensor:
        """One round of the power method on the Hessian. Returns the curvature found."""
        x, self.since_probe = self._history.z[: self._n], 0
        length = 1e-3 * vector_norm(x) + 1e-6
        change = self._objective.gradient(x.addcmul(self._stiffest, length))[1].sub_(self._g)
        size = vector_norm(change.nan_to_num_(0.0, 0.0, 0.0))
        self._stiffest = torch.where(size > 0, change.div_(size), self._stiffest)
        return size / length

    def _begin(self, limit: float) -> None:
        z = self._history.z
        loss, self._g = self._objective.gradient(z[: self._n])
        velocity = self._velocity(z, self._g)
        self.reading, span = first_span(self._law, loss, self._g, z, velocity, limit)
        self.floor, self.values = loss_floor(self.reading.loss, z.dtype), [self.reading.loss]
        self._stiffest = torch.nn.functional.normalize(self._g, dim=0, eps=1e-30)
        self._probe()
        self.curvature, self.h = float(self._probe()), 0.3 * self._fineness * span
        self._history.begin(velocity, self.h)

    def _fastest_rate(self) -> float:
        """ρ, from the law's mean gain. A gradient too small to change the loss cannot raise it."""
        reading, scale = self.reading, abs(self.reading.loss) + self.floor
        harmless = 0.01 * self._fineness * math.sqrt(self.curvature * scale) + 1e-30
        each = harmless if self._law.by_norm else harmless / math.sqrt(self._n)
        if reading.drive_size > harmless:
            gain = reading.dissipation / reading.drive_size**2
        else:
            gain = self._law.strength(each) / each
        has_momentum = len(self._history.z) > self._n
        return float(self._margin * gain * max(self.curvature, has_momentum)) + 1e-300

    def _move(self, h: float, count: int) -> Tensor:
        z, (first, rest) = self._history.z, _stages(count)
        start = self._velocity(z, self._g).mul_(min(h, 1e30))
        before, move = torch.zeros_like(z), first * start
        for a, b, c, e in rest:
            stage = z + move
            velocity = self._velocity(stage, self._objective.gradient(stage[: self._n])[1])
            before.mul_(b).add_(move, alpha=a).add_(velocity, alpha=c * min(h, 1e30))
            before, move = move, before.add_(start, alpha=e)
        return move

    def _longest(self, h: float, value: float, scale: float) -> float:
        """The step over which the loss bends by no more than the fineness allows."""
        times, values = self._history.times, self.values
        slope = (value - values[0]) / h
        if len(values) == 1:
            bend = abs(slope + self.reading.dissipation) * 2 / h
        else:
            earlier = (values[0] - values[1]) / (times[0] - times[1])
            bend = abs(slope - earlier) * 2 / (h + times[0] - times[1])
        rounding = 30 * torch.finfo(self._g.dtype).eps * scale / h**2
        return 2 * self._fineness * math.sqrt(scale / max(bend - rounding, 1e-300))

    def _attempt(self) -> bool:
        """Try a step, and set the size of the next."""
        rate, history, n = self._fastest_rate(), self._history, self._n
        # Momentum makes modes oscillate, and the stable region is a narrow strip.
        frequency = abs(self._coupling) * math.sqrt(self.curvature) + 1e-300
        h = min(self.h, 0.65 * (_MOST_STAGES**2 - 1) / rate, 40 * self._fineness / frequency)
        count = max(2, math.ceil(math.sqrt(1 + h * rate / 0.65)))
        move, self.h = self._move(h, count), 0.5 * h
        z = history.z + move
        loss, g = self._objective.gradient(z[:n])
        self.since_probe += count
        is_due = self.since_probe > _PROBE_EVERY or len(self.values) < 3
        probed = [self._probe()[None]] if is_due else []
        energy = (loss + z[n:].square().sum() / 2)[None]
        numbers = torch.cat([measured(self._law, loss, g, z[n:]), energy, *probed]).tolist()
        if not math.isfinite(sum(numbers)):
            raise FloatingPointError
        value, self.curvature = numbers[4], numbers[5] if is_due else self.curvature
        scale = min(abs(numbers[0]), abs(self.reading.loss)) + self.floor
        longest = self._longest(h, value, scale)
        # The flow never raises that value, so a rise beyond chatter is an instability.
        slack = 0.1 * self._fineness**2 + 30 * torch.finfo(g.dtype).eps
        if value > self.values[0] + slack * max(scale, abs(value)) or h > 3 * longest:
            self.since_probe = _PROBE_EVERY
            return False
        self.t, self._g, self.reading = self.t + h, g, Reading(*numbers[:4])
        history.advance(self.t, move)
        self.values = [value, *self.values[:2]]
        self.h = min(1.5 * h, max(0.5 * h, longest), max(h, 1.5 * self._fineness * self.t))
        return True

    def step(self, limit: float) -> None:
        if not self._history.times:
            self._begin(limit)
        keep_trying(self._attempt, lambda: self.h > 1e-14 * self.t + 1e-100)

    def state_at(self, t: float) -> Tensor:
        return self._history.state_at(t)

    def snapshot(self) -> Tree:
        vectors = {"g": self._g.numpy(force=True), "stiffest": self._stiffest.numpy(force=True)}
        scalars = {name: getattr(self, name) for name in _SCALARS}
        return self._history.snapshot() | vectors | scalars | {"reading": np.array(self.reading)}

    def restore(self, tree: Tree) -> None:
        self._history.restore(tree)
        self._g, self._stiffest = (torch.from_numpy(tree[k]).to(self._g) for k in ("g", "stiffest"))
        self.reading = Reading(*tree["reading"].tolist())
        for name in _SCALARS:
            setattr(self, name, tree[name])
