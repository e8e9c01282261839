"""What rounding cannot decide about a matrix: its null space, and whether it is semidefinite.

An exact matrix holds floats, each taken as the fraction that it is, or else `Fraction` objects.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.core.arguments import Array

Exact = NDArray[Any]
NullVector = dict[int, Fraction]  # its non-zero entries

# Each is a few seconds of arithmetic on long integers.
_MOST_PRODUCTS = 3 * 10**7
_MOST_ELIMINATION = 2 * 10**9  # products, times their length in bits


def _whole(numbers: Iterable[Any]) -> tuple[list[int], int]:
    """The numerators over a common denominator, and that denominator."""
    ratios = [number.as_integer_ratio() for number in numbers]
    common = math.lcm(*{denominator for _, denominator in ratios})
    return [numerator * (common // denominator) for numerator, denominator in ratios], common


def _confirmed(matrix: Exact, vectors: Iterable[NullVector]) -> list[NullVector] | None:
    """The vectors, if the matrix maps each of them to exactly zero."""

    @functools.cache
    def column(j: int) -> tuple[Any, Exact, int]:
        rows = np.flatnonzero(matrix[:, j])
        numerators, denominator = _whole(matrix[rows, j].tolist())
        return rows, np.array(numerators, dtype=object), denominator

    found, products = [], 0
    for vector in vectors:
        image = np.zeros(len(matrix), dtype=object)
        weights = _whole(entry / column(j)[2] for j, entry in vector.items())[0]
        for (rows, numerators, _), weight in zip(map(column, vector), weights, strict=True):
            image[rows] += weight * numerators
            if (products := products + len(rows)) > _MOST_PRODUCTS:
                return None
        if image.any():
            return None
        found.append(vector)
    return found


def _guessed(triangle: Array, order: list[int], scales: Array) -> Iterator[NullVector]:
    """Columns that repeat or sum others do so with simple weights, which rounding only blurs."""
    rank = len(triangle)
    shares = np.linalg.solve(triangle[:, :rank], triangle[:, rank:])
    for free, column in zip(order[rank:], shares.T, strict=True):
        vector = {free: Fraction(1)}
        for k in np.flatnonzero(np.abs(column) > 1e-9):
            weight = Fraction(column[k]) * Fraction(scales[free]) / Fraction(scales[order[k]])
            vector[order[k]] = -weight.limit_denominator(1000)
        yield vector


def _eliminated(rows: Exact, order: list[int]) -> list[NullVector]:
    """The null space of a few rows; or nothing, if that would take long."""
    from sympy import ZZ
    from sympy.polys.matrices import DomainMatrix

    whole = [_whole(row)[0] for row in rows[:, order].tolist()]
    bits = max(entry.bit_length() for row in whole for entry in row)
    if len(whole) ** 3 * len(order) * bits > _MOST_ELIMINATION:
        return []
    vectors = []
    for row in DomainMatrix.from_list(whole, ZZ).nullspace().to_list():
        entries = {j: int(entry) for j, entry in zip(order, row, strict=True) if entry}
        *_, free = entries.values()
        vectors.append({j: Fraction(entry, free) for j, entry in entries.items()})
    return vectors


def null_space(matrix: Exact, scaled: Array, scales: Array, rank: int) -> list[NullVector] | None:
    """Exact null vectors that show the rank to be no more than this; None if none are found.

    Each has a 1 where the others have 0. ``scaled`` is the matrix in floats, with its columns
    divided by ``scales`` and its rows by anything.
    """
    from scipy.linalg import qr

    if rank == (n := len(scales)):
        return []
    if rank == 0:
        return None if matrix.any() else [{j: Fraction(1)} for j in range(n)]
    _, triangle, pivots = qr(scaled, mode="raw", pivoting=True)
    if not triangle.diagonal()[:rank].all():
        return None
    order = pivots.tolist()
    if found := _confirmed(matrix, _guessed(triangle[:rank], order, scales)):
        return found
    rows = qr(scaled[:, order[:rank]].T, mode="raw", pivoting=True)[2][:rank]
    vectors = _eliminated(matrix[rows], order) if rank**3 * n <= _MOST_ELIMINATION else []
    return _confirmed(matrix, vectors) if len(vectors) == n - rank else None


def share_along(vector: NullVector, b: Exact) -> Fraction:
    """|vector·b| over the size of its terms, which is 0 only if they cancel exactly."""
    terms = [entry * Fraction(b[j]) for j, entry in vector.items()]
    return abs(sum(terms, Fraction())) / (sum(map(abs, terms)) or 1)


def is_semidefinite(symmetric: Array) -> bool:
    """By elimination in fractions, for a small matrix."""
    rest = np.array([list(map(Fraction, row)) for row in symmetric.tolist()])
    while len(rest):
        pivot, row, rest = rest[0, 0], rest[0, 1:], rest[1:, 1:]
        if pivot < 0 or (pivot == 0 and row.any()):
            return False
        rest = rest - np.outer(row, row) / (pivot or 1)
    return True
