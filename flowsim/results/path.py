"""A continuous path, as one polynomial for each step.

A *position* along it is a step's index plus the share θ of that step. Positions stay distinct
where times do not: near the end, steps are shorter than the spacing of floats around t.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowsim.core.arguments import Array
from flowsim.results.container import Tree

SAMPLES_PER_STEP = 4


class Piece(NamedTuple):
    """Consecutive steps. Coefficients are of increasing powers of θ."""

    times: Array  # (steps, coefficients)
    states: Array  # (steps, coefficients, d), counted from the origin
    origin: Array | None  # the solution, once the run is centred on it; or one for each step


class _Joined(NamedTuple):
    times: Array
    states: Array
    origins: Array  # one for each step


def _horner(coefficients: Array, theta: Array) -> Array:
    total = coefficients[:, -1]
    for j in range(coefficients.shape[1] - 2, -1, -1):
        total = total * theta + coefficients[:, j]
    return total


class Path:
    def __init__(self, start: Array, pieces: list[Piece]) -> None:
        self.start = start
        self.steps = sum(len(piece.times) for piece in pieces)
        self._pieces = pieces or [Piece(np.zeros((1, 2)), start[None, None], None)]

    @property
    def centred_from(self) -> float:
        """The position from which the run followed its local model, or inf."""
        plain = sum(len(piece.times) for piece in self._pieces if piece.origin is None)
        return plain if plain < self.steps else math.inf

    @cached_property
    def _joined(self) -> _Joined:
        times, states, origins = zip(*self._pieces, strict=True)
        rows = [
            np.broadcast_to(0.0 if origin is None else origin, part[:, 0].shape)
            for part, origin in zip(states, origins, strict=True)
        ]
        return _Joined(np.concatenate(times), np.concatenate(states), np.concatenate(rows))

    def to_tree(self) -> Tree:
        times, states, origins = (part[: self.steps] for part in self._joined)
        centred = origins[int(min(self.centred_from, self.steps)) :]
        return {"start": self.start, "times": times, "states": states, "origins": centred}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Path":
        times, states, origins = tree["times"], tree["states"], tree["origins"]
        k = len(times) - len(origins)
        pieces = [Piece(times[:k], states[:k], None), Piece(times[k:], states[k:], origins)]
        return cls(tree["start"], [piece for piece in pieces if len(piece.times)])

    def samples(self, *extra: ArrayLike) -> Array:
        """Positions at and between all the steps, with the ``extra`` ones."""
        evenly = np.arange(SAMPLES_PER_STEP * self.steps + 1) / SAMPLES_PER_STEP
        return np.unique(np.hstack([evenly, *map(np.ravel, extra)]))

    def _split(self, positions: ArrayLike) -> tuple[NDArray[np.intp], Array]:
        positions = np.atleast_1d(np.asarray(positions, dtype=float))
        steps = np.minimum(positions.astype(int), max(self.steps - 1, 0))
        return steps, positions - steps

    def times(self, positions: ArrayLike) -> Array:
        steps, theta = self._split(positions)
        return _horner(self._joined.times[steps], theta)

    def centred_states(self, positions: ArrayLike) -> tuple[Array, Array]:
        """Origins and offsets, whose sum would lose the offsets to rounding."""
        steps, theta = self._split(positions)
        return self._joined.origins[steps], _horner(self._joined.states[steps], theta[:, None])

    def states(self, positions: ArrayLike) -> Array:
        return np.add(*self.centred_states(positions))

    def locate(self, times: Array) -> Array:
        """The position of each time."""
        steps = np.maximum(np.searchsorted(self._joined.times[:, 0], times, side="right") - 1, 0)
        clocks = self._joined.times[steps]
        theta = np.zeros(len(times))
        for bit in 0.5 ** np.arange(1, 53):
            theta += bit * (_horner(clocks, theta + bit) <= times)
        return np.where(clocks[:, 0] == times, steps, steps + theta)
