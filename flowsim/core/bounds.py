"""What a differential inequality on V implies. Closed forms, on numbers alone.

An inequality is V̇ ≤ −rate(V). Its ``clock`` is an antiderivative of 1/rate, so V falls from u to
v within clock(u) − clock(v). Of its ``bounds`` on the settling time, "sharp" is the least.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, number

BOUND_TITLES = {
    "sharp": "sharp bound",
    "log-n": "ln n bound",
    "supremum": "supremum",
    "lemma1": "Lemma 1",
    "claimed": "claimed time",
}


@dataclass(frozen=True)
class Lemma1:
    """V̇ ≤ −a·V^γ1 − b·V^γ2, with a, b > 0 and 0 < γ1 < 1 < γ2: settling in a fixed time."""

    a: float
    b: float
    gamma1: float
    gamma2: float

    def __post_init__(self) -> None:
        ranges = {"a": (0, math.inf), "b": (0, math.inf), "gamma1": (0, 1), "gamma2": (1, math.inf)}
        for name, (low, high) in ranges.items():
            object.__setattr__(self, name, number(name, getattr(self, name), low, high))

    def rate(self, v: Array) -> Array:
        return self.a * v**self.gamma1 + np.exp(math.log(self.b) + self.gamma2 * np.log(v))

    @property
    def bound(self) -> float:
        """Lemma 1's bound, for every start."""
        return 1 / (self.a * (1 - self.gamma1)) + 1 / (self.b * (self.gamma2 - 1))

    @property
    def supremum(self) -> float:
        """T(∞): the least bound for every start that the inequality allows."""
        spread = self.gamma2 - self.gamma1
        m = (1 - self.gamma1) / spread
        scale = math.exp((m - 1) * math.log(self.a) - m * math.log(self.b))
        return math.pi * scale / (spread * math.sin(math.pi * min(m, (self.gamma2 - 1) / spread)))

    def clock(self, v: ArrayLike) -> Array:
        """T(v), the exact settling time of V̇ = −rate(V) from v.

        Each branch keeps the argument of ₂F₁ within [−1, 0]. The equivalent incomplete beta
        function rounds badly when γ2 is close to 1.
        """
        from scipy.special import hyp2f1

        a, b, low, high = self.a, self.b, self.gamma1, self.gamma2
        spread = high - low
        m = (1 - low) / spread
        with np.errstate(all="ignore"):
            log_v = np.log(np.asarray(v, dtype=float))
            log_w = math.log(b) - math.log(a) + spread * log_v
            argument = -np.exp(-np.abs(log_w))
            near = np.exp((1 - low) * log_v) / (a * (1 - low)) * hyp2f1(1, m, 1 + m, argument)
            far = np.exp((1 - high) * log_v - math.log(b)) / (high - 1)
            return np.where(
                log_w <= 0, near, self.supremum - far * hyp2f1(1, 1 - m, 2 - m, argument)
            )

    def bounds(self, v0: float) -> dict[str, float]:
        return {"sharp": float(self.clock(v0)), "supremum": self.supremum, "lemma1": self.bound}

    def __str__(self) -> str:
        return f"dV/dt <= -{self.a:.6g} V^{self.gamma1:.6g} - {self.b:.6g} V^{self.gamma2:.6g}"


@dataclass(frozen=True)
class PowerDecay:
    """V̇ ≤ −a·V^γ: settling in a finite time for γ < 1, and exponential decay for γ = 1."""

    a: float
    gamma: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "a", number("a", self.a, 0))
        object.__setattr__(self, "gamma", number("gamma", self.gamma, 0))

    def rate(self, v: Array) -> Array:
        return self.a * v**self.gamma

    def clock(self, v: ArrayLike) -> Array:
        with np.errstate(all="ignore"):
            if self.gamma == 1:
                return np.log(v) / self.a
            return np.power(v, 1 - self.gamma) / (self.a * (1 - self.gamma))

    def bounds(self, v0: float) -> dict[str, float]:
        return {"sharp": float(self.clock(v0)) if self.gamma < 1 else math.inf}

    def __str__(self) -> str:
        return f"dV/dt <= -{self.a:.6g} V^{self.gamma:.6g}"


@dataclass(frozen=True)
class TimeBound:
    """Every run settles by this time. It needs no Lyapunov function."""

    time: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "time", number("time", self.time, 0))

    def __str__(self) -> str:
        return f"every run settles by t = {self.time:.9g}"


@dataclass(frozen=True)
class Envelope:
    """V(t) ≤ scale·exp(−rate·t)/t^power, where the scale depends on the start."""

    rate: float = 0.0
    power: float = 0.0

    def at(self, t: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.exp(-self.rate * t) / t**self.power

    def __str__(self) -> str:
        decay = f" exp(-{self.rate:.6g} t)" if self.rate else ""
        return f"V <= C{decay}" + (f" / t^{self.power:.6g}" if self.power else "")


Inequality = Lemma1 | PowerDecay
Claim = Inequality | TimeBound

_KINDS = {
    frozenset(kind.__annotations__): kind for kind in (Lemma1, PowerDecay, TimeBound, Envelope)
}


def claim_from_constants(constants: dict[str, float] | None) -> Any:
    if constants is None:
        return None
    if frozenset(constants) not in _KINDS:
        raise InputError("a claim has a, b, gamma1 and gamma2; or a and gamma; or a time")
    return _KINDS[frozenset(constants)](**constants)


def log_n_bound(single: Lemma1, mu: float, components: int) -> float:
    """For an element-wise flow whose inequality at μ = n = 1 is ``single``.

    With uᵢ = rᵢ², −V̇ = Σ uᵢ·ρ(uᵢ), where ρ(u) = c1·u^(γ1−1) + c2·u^(γ2−1) is least at u*. The
    components differ from one alone only while u* < Σ uᵢ < n·u*, and there ρ ≥ ρ(u*).
    """
    low, high = single.gamma1, single.gamma2
    c1, c2 = single.a / 2**low, single.b / 2**high
    turning = (c1 * (1 - low) / (c2 * (high - 1))) ** (1 / (high - low))
    least = c1 * turning ** (low - 1) + c2 * turning ** (high - 1)
    return (single.supremum + math.log(components) / (2 * least)) / mu
