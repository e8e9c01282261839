"""Bounds on a formula's value, curvature and PL ratio, that hold throughout a box."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from flowsim.core.arguments import Array
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.eigenvalues import floor_between
from flowsim.verification.constants.estimates import Side
from flowsim.verification.constants.intervals import (
    Interval,
    IntervalTape,
    OutsideDomain,
    ends,
    interval_box,
    iv,
)


class Minimiser(NamedTuple):
    """A box that holds a strict local minimiser, and an interval that holds its value."""

    low: Array
    high: Array
    value: Interval


def _dot(first: list[Interval], second: list[Interval]) -> Interval:
    return sum((a * b for a, b in zip(first, second, strict=True)), iv.zero)


def _squares(parts: list[Interval]) -> Interval:
    return sum((part**2 for part in parts), iv.zero)


class Enclosures:
    """Boxes that lie wholly above ``level`` do not count, and get a bound of inf.

    Any other raises `OutsideDomain` unless f and its gradient are defined throughout it, since
    every argument here integrates a derivative along a line.
    """

    def __init__(self, problem: Problem, n: int, level: float = math.inf) -> None:
        self._f, self._g, self._restrictions = map(IntervalTape, problem.provisos)
        self._n, self._signs, self._level = n, problem.signs(n), level

    def _derivatives(self, low: Array, high: Array) -> tuple[list[Interval], dict[Any, Interval]]:
        """A derivative can be finite across a pole or a gap of f, as that of atan(1/x) is."""
        self._restrictions.values(box := interval_box(low, high))
        return self._g.with_jacobian(box)

    def _values(self, low: Array, high: Array, g: list[Interval]) -> tuple[Interval, ...]:
        """f on the box, by the better of two forms; and at its middle."""
        box, middle = interval_box(low, high), interval_box(*2 * [low / 2 + high / 2])
        (natural,), (central,) = self._f.values(box), self._f.values(middle)
        mean_value = central + _dot(g, [x - c for x, c in zip(box, middle, strict=True)])
        return iv.mpf([max(natural.a, mean_value.a), min(natural.b, mean_value.b)]), central

    def value(self, low: Array, high: Array) -> float:
        """A lower bound on f, at the points where it is defined."""
        box = interval_box(low, high)
        try:
            self._restrictions.values(box)
            return ends(self._values(low, high, self._g.values(box))[0])[0]
        except OutsideDomain:
            return ends(self._f.values(box, between_poles=True)[0])[0]

    def _hessians(self, slopes: dict[Any, Interval]) -> Array:
        """Two matrices, between which each entry lies."""
        hessians = np.zeros((2, self._n, self._n))
        for (i, j), slope in slopes.items():
            hessians[:, i, j] = ends(slope)
        return self._signs[:, None] * hessians

    def hessian(self, low: Array, high: Array) -> Array:
        return self._hessians(self._derivatives(low, high)[1])

    def _curvature(self, slopes: dict[Any, Interval], player: Side) -> float:
        low, high = np.sort([player.own(part) for part in self._hessians(slopes)], axis=0)
        return floor_between(np.maximum(low, low.T), np.minimum(high, high.T))

    def curvature(self, player: Side, low: Array, high: Array) -> float:
        if self._level < math.inf and self.value(low, high) > self._level:
            return math.inf
        return self._curvature(self._derivatives(low, high)[1], player)

    def minimiser(self, x: Array) -> Minimiser | None:
        """With curvature m near x, the minimiser is within ‖g‖/m of it, and ‖g‖²/(2m) lower."""
        reach, point = 1e-9 * (1 + np.abs(x).max()), interval_box(x, x)
        try:
            slopes = self._derivatives(x - reach, x + reach)[1]
            m, squared = (
                self._curvature(slopes, Side.whole(self._n)),
                _squares(self._g.values(point)),
            )
        except OutsideDomain:
            return None
        if not 4 * ends(iv.sqrt(squared))[1] < m * reach:
            return None
        value = self._f.values(point)[0] - iv.mpf([0, 1]) * squared / (2 * m)
        return Minimiser(x - reach, x + reach, value)

    def pl_ratio(self, rest: Minimiser, mu: float, low: Array, high: Array) -> float:
        """A bound on ‖g‖²/(2(f − f*)), with f ≥ f*. It is sharpest where that is near ``mu``.

        Towards the minimiser the ratio is 0/0. But if the curvature is at least m between there
        and x, then so is the ratio at x.
        """
        box, whole = interval_box(low, high), Side.whole(self._n)
        try:
            g, slopes = self._derivatives(low, high)
        except OutsideDomain:
            if self.value(low, high) > self._level:
                return math.inf
            raise
        f, central = self._values(low, high, g)
        if f.a > self._level:
            return math.inf
        gap, least = f - rest.value, -math.inf
        if gap.a > 0:
            least = ends(_squares(g) / (2 * gap))[0]
        if gap.a > 0 and least < mu:  # the mean-value form of h = ‖g‖²/2 − μ·(f − f*)
            middle, slope = interval_box(*2 * [low / 2 + high / 2]), [iv.zero] * self._n
            for j in range(self._n):
                column = [slopes.get((i, j), iv.zero) - mu * (i == j) for i in range(self._n)]
                slope[j] = _dot(column, g)
            h = _squares(self._g.values(middle)) / 2 - mu * (central - rest.value)
            h += _dot(slope, [x - c for x, c in zip(box, middle, strict=True)])
            least = max(least, ends(mu + h.a / gap)[0])
        if least < mu and self._curvature(slopes, whole) > max(least, 0):
            hull = np.minimum(low, rest.low), np.maximum(high, rest.high)
            with contextlib.suppress(OutsideDomain):
                least = max(least, self._curvature(self._derivatives(*hull)[1], whole))
        return least
