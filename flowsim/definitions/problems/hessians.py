"""The Hessian of a Python function, at as few calls as its structure allows."""

import contextlib
import math
import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flowsim.compiled.callback import DIFFERENCE_STEP
from flowsim.compiled.patterns import as_sparse, pattern_of, rows_of
from flowsim.core.arguments import Array
from flowsim.core.matrices import Matrix

# From x, the gradient there and a short move: how the gradient changes.
Response = Callable[[Array, Array, Array], Array]

_MOST_ENTRIES = 10**7


class PatternGrew(Exception):
    """The Hessian has entries where it had none. The run must begin again, with room for them."""


def short_moves(x: Array, direction: Array | float = 1.0, size: float = DIFFERENCE_STEP) -> Array:
    """They are exact in floating point."""
    return (x + size * direction * np.maximum(np.abs(x), 1.0)) - x


def _along(j: int, moves: Array) -> Array:
    move = np.zeros(len(moves))
    move[j] = moves[j]
    return move


def full_hessian(response: Response, x: Array, g: Array) -> Array:
    moves = short_moves(x)
    return np.array([response(x, g, _along(j, moves)) for j in range(len(x))]).T / moves


def dependence(response: Response, x: Array, g: Array) -> sparse.csr_array | None:
    """Which entries of the gradient move with which variables; None if too many do."""
    n, moves, reached, entries = len(x), short_moves(x, size=1e-4), [], 0
    for j in range(n):
        reached.append(np.flatnonzero(response(x, g, _along(j, moves))))
        entries += len(reached[-1])
        if entries > min(0.1 * n * (j + 30), _MOST_ENTRIES):
            return None
    rows, starts = np.concatenate(reached), np.cumsum([0, *map(len, reached)])
    return sparse.csr_array((np.ones(entries, bool), rows, starts), shape=(n, n))


def _colours(links: sparse.csr_array) -> NDArray[np.intp]:
    """Columns of one colour share no row, so one move serves them all (Curtis, Powell, Reid)."""
    clashes, colours = links @ links, np.full(links.shape[0], -1)
    for j, others in enumerate(np.split(clashes.indices, clashes.indptr[1:-1])):
        taken = set(colours[others].tolist())
        colours[j] = next(colour for colour in range(len(colours)) if colour not in taken)
    return colours


class SparseHessian:
    """Its pattern is that of the points seen so far, and every use checks that it still fits."""

    def __init__(self, links: Matrix) -> None:
        self._links, self.growths = sparse.eye_array(links.shape[0], dtype=bool, format="csr"), -1
        self._colours: NDArray[np.intp] | None = None
        with contextlib.suppress(PatternGrew):
            self.pattern = pattern_of(self._links)
            self._rows = rows_of(self.pattern)
            self._admit(links)

    def _admit(self, links: Matrix) -> None:
        more = sparse.csr_array(links).astype(bool)
        if (grown := self._links + more + more.T).nnz > self._links.nnz:
            self._links, self._colours, self.growths = grown, None, self.growths + 1
            self.pattern = pattern_of(grown)
            self._rows = rows_of(self.pattern)
            raise PatternGrew

    def of_matrix(self, hessian: Matrix) -> Array:
        matrix = sparse.csr_array(hessian)
        values = matrix[self._rows, self.pattern.columns]
        if np.count_nonzero(values) < matrix.count_nonzero():
            self._admit(matrix)
        return values

    def by_moves(self, response: Response, x: Array, g: Array) -> Array:
        if self._colours is None:
            self._colours = _colours(self._links)
        colours, moves, columns = self._colours, short_moves(x), self.pattern.columns
        changes = np.array(
            [response(x, g, moves * (colours == c)) for c in range(colours.max() + 1)]
        )
        values = changes[colours[columns], self._rows] / moves[columns]
        probe = short_moves(x, 1.5 + np.sin(np.arange(len(x)) ** 2.0))
        expected, scale = (
            as_sparse(self.pattern, len(x), v) @ probe for v in (values, abs(values))
        )
        if (np.abs(response(x, g, probe) - expected) > 1e-3 * scale + 1e-13 * np.abs(g)).any():
            if (found := dependence(response, x, g)) is None:
                self.growths = sys.maxsize
                raise PatternGrew
            self._admit(found)
        return values


class KeptHessian:
    """A full Hessian, kept from point to point while probes show that it is still close.

    Its drift is taken relative to itself in the worst direction, by the power method, so a kept
    one has the signs of curvature of the true one.
    """

    def __init__(self, response: Response, n: int) -> None:
        self._response, self._rng = response, np.random.default_rng(0)
        self._worst, self._probes = np.zeros(n), 1 if n <= 30 else 2
        self._allowed = min(0.01 * math.sqrt(n), 0.25)  # the dearer it is, the longer it serves
        self._parts: tuple[Array, Array, Array] | None = None  # H, |H| and H⁻¹

    def _drift(self, x: Array, g: Array, hessian: Array, sizes: Array, inverse: Array) -> float:
        self._worst += self._rng.standard_normal(len(x)) * (0.5 / math.sqrt(len(x)))
        found = 0.0
        for _ in range(self._probes):
            move = short_moves(x, self._worst / np.abs(self._worst).max())
            defect = self._response(x, g, move) - hessian @ move
            shift = inverse @ defect / np.maximum(np.abs(x), 1.0)
            length = math.sqrt(shift @ shift)
            by_mode = length * np.abs(self._worst).max() / DIFFERENCE_STEP
            by_row = np.abs(defect / (sizes @ np.abs(move))).max()
            found = np.max([found, by_mode / math.sqrt(self._worst @ self._worst), by_row])
            self._worst = shift / length if 0 < length < math.inf else self._worst
        return float(found)

    def forget(self) -> None:
        self._parts = None

    def __call__(self, x: Array, g: Array, roughly: bool) -> Array | float:
        """As `callback.Slopes` specifies."""
        if self._parts and (drift := self._drift(x, g, *self._parts)) <= (
            self._allowed if roughly else 1e-6
        ):
            return drift + 1e-300
        hessian, self._parts = full_hessian(self._response, x, g), None
        with contextlib.suppress(np.linalg.LinAlgError):
            self._parts = hessian, np.abs(hessian), np.linalg.inv(hessian)
        return hessian
