"""Runge-Kutta-Chebyshev, of order 2 (Sommeijer, Shampine, Verwer).

Its s explicit stages are stable up to h·ρ ≈ 0.65·s², where ρ is the fastest rate of decay.
"""

import functools
import math
from typing import NamedTuple

import torch
from numpy.polynomial import Chebyshev
from torch import Tensor

from flowsim.flows.law import Law
from flowsim.networks.objective import Objective
from flowsim.networks.pacing import COARSEST, MOST_STAGES, PacedStepper

_DAMPING = 2 / 13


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


class ChebyshevStepper(PacedStepper):
    def __init__(
        self, objective: Objective, law: Law, coupling: float, z: Tensor, fineness: float
    ) -> None:
        super().__init__(objective, law, coupling, z, fineness)
        # The rate of a sliding coordinate has no bound, so finer solves allow for faster ones.
        exponent = 1.0 if law.by_norm else min(max(law.lowest_exponent, 0.1), 1.0)
        self._margin = 1.5 / exponent * max(COARSEST / fineness, 1.0) ** (1 - 0.6 * exponent**2)

    def _reach(self, rate: float) -> float:
        # Momentum makes modes oscillate, and the stable region is a narrow strip.
        frequency = abs(self._coupling) * math.sqrt(self.curvature) + 1e-300
        return min(0.65 * (MOST_STAGES**2 - 1) / rate, 40 * self._fineness / frequency)

    def _try(self, h: float, rate: float) -> tuple[Tensor, Tensor, Tensor]:
        z, n = self._history.z, self._n
        first, rest = _stages(max(2, math.ceil(math.sqrt(1 + h * rate / 0.65))))
        start = self._velocity(z, self._g).mul_(min(h, 1e30))
        before, move = torch.zeros_like(z), first * start
        for a, b, c, e in rest:
            stage = z + move
            velocity = self._velocity(stage, self._objective.gradient(stage[:n])[1])
            before.mul_(b).add_(move, alpha=a).add_(velocity, alpha=c * min(h, 1e30))
            before, move = move, before.add_(start, alpha=e)
        return move, *self._objective.gradient(z[:n] + move[:n])
