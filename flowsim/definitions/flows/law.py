"""The non-smooth part of a flow: u = law(r)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from flowsim.core.arguments import Array, InputError, number


@dataclass(frozen=True)
class Law:
    """u = Σ gain·|r|^exponent, in the direction of r.

    Args:
        terms: Pairs of (gain > 0, exponent ≥ 0). Exponent 0 is the set-valued sign.
        by_norm: Whether |r| is the Euclidean norm, or is taken element by element.
    """

    terms: Sequence[tuple[float, float]]
    by_norm: bool = False

    def __post_init__(self) -> None:
        try:
            pairs = [(gain, exponent) for gain, exponent in self.terms]
        except (TypeError, ValueError):
            pairs = []
        terms = tuple((number("gain", gain, 0), number("exponent", power)) for gain, power in pairs)
        if not terms or min(exponent for _, exponent in terms) < 0:
            raise InputError(
                f"terms must be pairs of (gain > 0, exponent >= 0), not {self.terms!r}"
            )
        object.__setattr__(self, "terms", terms)

    @cached_property
    def lowest_exponent(self) -> float:
        """It governs the end of a run: below 1, r reaches zero in a finite time."""
        return min(exponent for _, exponent in self.terms)

    @cached_property
    def jump(self) -> float:
        """The gain on the sign: |u| just off r = 0."""
        return math.fsum(gain for gain, exponent in self.terms if exponent == 0)

    def component_terms(self) -> list[Sequence[tuple[float, float]]]:
        """The terms of each component of r, or just once if all have the same."""
        return [self.terms]

    def magnitudes(self, r: Array) -> Array:
        """|r| along the last axis, in a shape that broadcasts against r."""
        return (
            np.hypot.reduce(r, axis=-1, keepdims=True, initial=0.0) if self.by_norm else np.abs(r)
        )

    def strength(self, magnitude: Any) -> Any:
        """|u| as a function of |r|."""
        first, *rest = [gain * magnitude**exponent for gain, exponent in self.terms]
        return sum(rest, first)

    def elasticity(self, magnitude: Any) -> Any:
        """d log|u| / d log|r|."""
        slope = sum(exponent * gain * magnitude**exponent for gain, exponent in self.terms)
        return slope / self.strength(magnitude)

    def __call__(self, r: Array) -> Array:
        magnitude = self.magnitudes(r)
        return r / np.where(magnitude > 0, magnitude, 1.0) * self.strength(magnitude)


@dataclass(frozen=True)
class MixedLaw(Law):
    """uᵢ = sign(rᵢ)·|rᵢ|^exponentsᵢ. For one magnitude alone, the extreme exponents stand in."""

    exponents: tuple[float, ...] = ()

    @classmethod
    def of(cls, exponents: Sequence[float]) -> "MixedLaw":
        return cls([(1, min(exponents)), (1, max(exponents))], exponents=tuple(exponents))

    def component_terms(self) -> list[Sequence[tuple[float, float]]]:
        return [[(1.0, exponent)] for exponent in self.exponents]

    def strength(self, magnitude: Any) -> Any:
        if np.ndim(magnitude):
            return magnitude ** np.array(self.exponents)
        return super().strength(magnitude)

    def elasticity(self, magnitude: Any) -> Any:
        return np.array(self.exponents) if np.ndim(magnitude) else super().elasticity(magnitude)
