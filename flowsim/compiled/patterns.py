"""Where a matrix is not zero, row by row. Kernels keep its values beside that, in one array."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import fill, load, store
from flowsim.core.arguments import Array

Indices = NDArray[np.uint32]
T = TypeVar("T")


def indices(rows: object, *width: int) -> Indices:
    return np.array(rows, dtype=np.uint32).reshape((-1, *width))


class Pattern(NamedTuple):
    """Row i has its entries in the slots from ``starts[i]`` up to ``starts[i + 1]``."""

    starts: Indices
    columns: Indices
    dense_rows: int = 0  # so many lead, whose columns are all those up to one and the same


def pattern_of(matrix: sparse.csr_array) -> Pattern:
    matrix.sum_duplicates()
    starts, columns = matrix.indptr, np.append(matrix.indices, -1)
    is_dense = (np.diff(starts) == starts[1]) & (columns[starts[1:] - 1] == starts[1] - 1)
    return Pattern(indices(starts), indices(matrix.indices), int(np.cumprod(is_dense).sum()))


@functools.lru_cache(maxsize=8)
def full_pattern(height: int, width: int) -> Pattern:
    return Pattern(
        indices(np.arange(height + 1) * width), np.tile(indices(range(width)), height), height
    )


def rows_of(pattern: Pattern) -> NDArray[np.intp]:
    """The row of each slot."""
    return np.arange(len(pattern.starts) - 1).repeat(np.diff(pattern.starts))


def as_sparse(pattern: Pattern, width: int, values: Array | None = None) -> sparse.csr_array:
    """Without values, it is true in every slot."""
    data = np.ones(len(pattern.columns), bool) if values is None else values
    structure = pattern.columns.astype(np.int32), pattern.starts.astype(np.int32)
    return sparse.csr_array((data, *structure), shape=(len(pattern.starts) - 1, width))


def cached_by_pattern(function: Callable[..., T]) -> Callable[..., T]:
    """For a function of patterns and numbers. Problems of one shape then share its result."""

    @functools.lru_cache(maxsize=16)
    def from_keys(*keys: Any) -> T:
        thawed = (
            Pattern(np.frombuffer(key[0], np.uint32), np.frombuffer(key[1], np.uint32))
            if type(key) is tuple
            else key
            for key in keys
        )
        return function(*thawed)

    @functools.wraps(function)
    def cached(*arguments: Any) -> T:
        return from_keys(
            *[(a[0].tobytes(), a[1].tobytes()) if type(a) is Pattern else a for a in arguments]
        )

    return cached


@inlined
def slots(pattern: Pattern, i: int) -> range:
    return range(np.intp(pattern.starts[i]), np.intp(pattern.starts[i + 1]))


@inlined
def _weight(values: Array, k: Any, in_size: bool) -> float:
    return abs(values[k]) if in_size else values[k]


@kernel
def _multiply_dense(values: Array, x: Array, product: Array, in_size: bool) -> None:
    """Eight rows at a time, so that x is read less often and no addition waits for the last."""
    width = np.uint64(len(x))
    for i in range(0, len(product), 8):
        a = b = c = d = e = f = g = h = fill(0.0)
        rows = values[i * len(x) :]
        for j in range(width):
            entry = load(x, j)
            a += _weight(rows, j, in_size) * entry
            b += _weight(rows, j + width, in_size) * entry
            c += _weight(rows, j + np.uint64(2) * width, in_size) * entry
            d += _weight(rows, j + np.uint64(3) * width, in_size) * entry
            e += _weight(rows, j + np.uint64(4) * width, in_size) * entry
            f += _weight(rows, j + np.uint64(5) * width, in_size) * entry
            g += _weight(rows, j + np.uint64(6) * width, in_size) * entry
            h += _weight(rows, j + np.uint64(7) * width, in_size) * entry
        for k, total in enumerate((a, b, c, d, e, f, g, h)):
            store(product, i + k, total)


@inlined
def multiply(pattern: Pattern, values: Array, x: Array, product: Array, in_size: bool) -> None:
    """The matrix, or ``in_size`` its absolute value, times the vector in each lane."""
    starts, columns, dense = pattern.starts, pattern.columns, pattern.dense_rows // 8 * 8
    if dense:
        _multiply_dense(values, x[: starts[1]], product[:dense], in_size)
    for i in range(dense, len(starts) - 1):
        total = fill(0.0)
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += _weight(values, k, in_size) * load(x, columns[k])
        store(product, i, total)
