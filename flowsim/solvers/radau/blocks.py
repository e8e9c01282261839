"""Factor and solve for the stage matrix, whose entries are 3 × 3 blocks, one row for each stage.

Rows 3k to 3k + 2 of ``values`` are the columns of the block in slot k, each with its entries in
lanes 1 to 3. Whatever falls outside the pattern is dropped, which gives incomplete factors.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import Lanes, all_of, lane, load, magnitude, store, total
from flowsim.compiled.patterns import slots
from flowsim.core.arguments import Array
from flowsim.solvers.radau.layout import Elimination


class Blocks(NamedTuple):
    plan: Elimination
    values: Array
    pivots: NDArray[np.intp]
    slot_of: NDArray[np.intp]  # for each column, one more than its slot in the open row; or 0


def new_blocks(plan: Elimination) -> Blocks:
    size, values = len(plan.order), np.zeros((3 * len(plan.pattern.columns), 4))
    return Blocks(plan, values, np.zeros(size, np.intp), np.zeros(size, np.intp))


@inlined
def open_row(blocks: Blocks, i: int, is_open: bool) -> None:
    for k in slots(blocks.plan.pattern, i):
        blocks.slot_of[blocks.plan.pattern.columns[k]] = k + 1 if is_open else 0


@inlined
def _times(values: Array, k: int | np.intp, x: Lanes) -> Lanes:
    """Block k, times a vector."""
    first, second, third = load(values, 3 * k), load(values, 3 * k + 1), load(values, 3 * k + 2)
    return first * lane(x, 1) + second * lane(x, 2) + third * lane(x, 3)


@inlined
def _spread(values: Array, k: int) -> Lanes:
    first, second, third = load(values, 3 * k), load(values, 3 * k + 1), load(values, 3 * k + 2)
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
def _exchange_columns(values: Array, i: int, size: int) -> int:
    """In a full matrix. The diagonal is near 1 by design, so this is done only where that fails."""
    best, largest = i, 1e3 * total(_spread(values, i * size + i))
    for j in range(i + 1, size if largest < 100 else 0):
        if total(_spread(values, i * size + j)) > largest:
            best, largest = j, total(_spread(values, i * size + j))
    for row in range(size if best != i else 0):
        for k in range(3):
            _swap(values, 3 * (row * size + i) + k, 3 * (row * size + best) + k)
    return best


@kernel
def factor(blocks: Blocks) -> None:
    """In place: multipliers before the diagonal, and on it the inverted pivots."""
    plan, values, slot_of = blocks.plan, blocks.values, blocks.slot_of
    starts, columns = plan.pattern.starts, plan.pattern.columns
    for rank in range(len(plan.order)):
        i = plan.order[rank]
        open_row(blocks, i, True)
        for k in range(np.intp(starts[i]), np.intp(plan.diagonal[i])):
            if all_of(_spread(values, k) <= 0.0):
                continue
            pivot = np.intp(plan.diagonal[columns[k]])
            first = _times(values, k, load(values, 3 * pivot))
            second = _times(values, k, load(values, 3 * pivot + 1))
            third = _times(values, k, load(values, 3 * pivot + 2))
            store(values, 3 * k, first)
            store(values, 3 * k + 1, second)
            store(values, 3 * k + 2, third)
            for above in range(pivot + 1, np.intp(starts[columns[k] + 1])):
                target = slot_of[columns[above]] - 1
                for s in range(3 if target >= 0 else 0):
                    x = load(values, 3 * above + s)
                    change = first * lane(x, 1) + second * lane(x, 2) + third * lane(x, 3)
                    store(values, 3 * target + s, load(values, 3 * target + s) - change)
        open_row(blocks, i, False)
        blocks.pivots[i] = _exchange_columns(values, rank, len(slot_of)) if plan.is_full else i
        _invert(values[3 * plan.diagonal[i] :])


@kernel
def solve(blocks: Blocks, vector: Array) -> None:
    """Overwrite ``vector`` with the solution, given the result of `factor`."""
    plan, values = blocks.plan, blocks.values
    starts, columns = plan.pattern.starts, plan.pattern.columns
    for rank in range(len(plan.order)):
        i = plan.order[rank]
        rest = load(vector, i)
        for k in range(np.intp(starts[i]), np.intp(plan.diagonal[i])):
            rest -= _times(values, k, load(vector, columns[k]))
        store(vector, i, rest)
    for rank in range(len(plan.order) - 1, -1, -1):
        i = plan.order[rank]
        rest, pivot = load(vector, i), np.intp(plan.diagonal[i])
        for k in range(starts[i + 1] - 1, pivot, -1):
            rest -= _times(values, k, load(vector, columns[k]))
        store(vector, i, _times(values, pivot, rest))
    for j in range(len(vector) - 1 if plan.is_full else -1, -1, -1):
        if blocks.pivots[j] != j:
            _swap(vector, j, blocks.pivots[j])
