"""Factor and solve for the stage matrix, whose entries are 3 × 3 blocks, one row for each stage.

``matrix[j]`` is block column j. Its rows 3i to 3i + 2 are the columns of block (i, j), each with
its entries in lanes 1 to 3. Elimination runs from the last signal to the first and skips zero
blocks, so momentum, which comes last and couples to one variable each, costs little.
"""

import numpy as np
from numpy.typing import NDArray

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import Lanes, all_of, lane, load, magnitude, store, total


@inlined
def _times(column: Array, i: int, x: Lanes) -> Lanes:
    """Block i of a column, times a vector."""
    return (
        load(column, 3 * i) * lane(x, 1)
        + load(column, 3 * i + 1) * lane(x, 2)
        + load(column, 3 * i + 2) * lane(x, 3)
    )


@inlined
def _spread(column: Array, i: int) -> Lanes:
    first, second, third = load(column, 3 * i), load(column, 3 * i + 1), load(column, 3 * i + 2)
    return magnitude(first) + magnitude(second) + magnitude(third)


@inlined
def _invert(block: Array) -> None:
    a, b, c = block[0, 1], block[0, 2], block[0, 3]
    d, e, f = block[1, 1], block[1, 2], block[1, 3]
    g, h, i = block[2, 1], block[2, 2], block[2, 3]
    s = 1 / (a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g))
    block[0, 1], block[0, 2], block[0, 3] = (
        s * (e * i - f * h),
        s * (c * h - b * i),
        s * (b * f - c * e),
    )
    block[1, 1], block[1, 2], block[1, 3] = (
        s * (f * g - d * i),
        s * (a * i - c * g),
        s * (c * d - a * f),
    )
    block[2, 1], block[2, 2], block[2, 3] = (
        s * (d * h - e * g),
        s * (b * g - a * h),
        s * (a * e - b * d),
    )


@inlined
def _swap(rows: Array, i: int, j: int) -> None:
    kept = load(rows, i)
    store(rows, i, load(rows, j))
    store(rows, j, kept)


@inlined
def _choose_pivot(column: Array, j: int) -> int:
    """The diagonal is near 1 by design, so rows are exchanged only where it fails."""
    best, size = j, 1e3 * total(_spread(column, j))
    for i in range(j if size < 100 else 0):
        if total(_spread(column, i)) > size:
            best, size = i, total(_spread(column, i))
    return best


@kernel
def factor(matrix: Array, pivots: NDArray[np.intp]) -> None:
    """In place: inverted diagonal blocks, the columns above them, and multipliers below."""
    size = len(matrix)
    for j in range(size - 1, -1, -1):
        column = matrix[j]
        for p in range(size - 1, j, -1):
            if all_of(_spread(column, p) <= 0.0):
                continue
            done = matrix[p]
            first = _times(done, p, load(column, 3 * p))
            second = _times(done, p, load(column, 3 * p + 1))
            third = _times(done, p, load(column, 3 * p + 2))
            store(column, 3 * p, first)
            store(column, 3 * p + 1, second)
            store(column, 3 * p + 2, third)
            for i in range(p):
                one, two, three = (
                    _times(done, i, first),
                    _times(done, i, second),
                    _times(done, i, third),
                )
                store(column, 3 * i, load(column, 3 * i) - one)
                store(column, 3 * i + 1, load(column, 3 * i + 1) - two)
                store(column, 3 * i + 2, load(column, 3 * i + 2) - three)
        pivots[j] = best = _choose_pivot(column, j)
        for other in range(size if best != j else 0):
            for k in range(3):
                _swap(matrix[other], 3 * j + k, 3 * best + k)
        _invert(column[3 * j :])


@inlined
def solve(matrix: Array, pivots: NDArray[np.intp], vector: Array) -> None:
    """Overwrite ``vector`` with the solution, given the result of `factor`."""
    size = len(matrix)
    for j in range(size - 1, -1, -1):
        if pivots[j] != j:
            _swap(vector, j, pivots[j])
    for j in range(size - 1, -1, -1):
        known = _times(matrix[j], j, load(vector, j))
        store(vector, j, known)
        for i in range(j):
            store(vector, i, load(vector, i) - _times(matrix[j], i, known))
    for j in range(size):
        known = load(vector, j)
        for i in range(j + 1, size):
            store(vector, i, load(vector, i) - _times(matrix[j], i, known))
