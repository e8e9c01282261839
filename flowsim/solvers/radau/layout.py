"""Which blocks of the stage matrix are kept, and in which order they are eliminated.

A small or narrow matrix is factored completely. Any other gets incomplete factors, which
precondition GMRES, until that proves slower than complete ones would be.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flowsim.compiled.patterns import (
    Indices,
    Pattern,
    as_sparse,
    cached_by_pattern,
    full_pattern,
    indices,
    pattern_of,
    rows_of,
)
from flowsim.core.matrices import envelope, is_dense

_UNKNOWN = full_pattern(0, 0)
_SMALL = 24  # signals
_MOST_BLOCKS = 2**24  # of 96 bytes


class Elimination(NamedTuple):
    pattern: Pattern  # within a row, the columns are in the order of their elimination
    diagonal: Indices  # its slot in each row
    order: Indices
    sources: Pattern  # for each row, the slots of H that reach it
    is_complete: bool  # the factors are those of the whole matrix
    is_full: bool  # every block is there, so columns can be exchanged


class Layout(NamedTuple):
    """Costs are in products of blocks, which take a few nanoseconds each."""

    feedback: Pattern
    unknowns: Indices  # the signal whose w each slot of the field depends on; any, for time
    first: Elimination
    product_cost: float  # of one product with the matrix, and one solve with the first factors
    complete_cost: float  # of complete factors; inf if they would not fit
    complete: Callable[[], Elimination]


def _elimination(ranked: sparse.csr_array, order: NDArray[np.intp], complete: bool) -> Elimination:
    """From a pattern whose rows and columns are in the order of elimination."""
    by_signal = ranked[np.argsort(order)]
    starts, columns, _ = pattern_of(by_signal)
    pattern = Pattern(starts, indices(order[columns]))
    diagonal = np.flatnonzero(pattern.columns == rows_of(pattern))
    return Elimination(pattern, indices(diagonal), indices(order), _UNKNOWN, complete, False)


def _full(size: int) -> Elimination:
    rows = np.arange(size)
    return Elimination(
        full_pattern(size, size), indices(rows * (size + 1)), indices(rows), _UNKNOWN, True, True
    )


def _filled(links: sparse.csr_array) -> Elimination:
    """Last to first: momentum comes last and couples to one variable each, so it fills little."""
    ranked = links.toarray()[::-1, ::-1]
    for k in range(len(ranked)):
        ranked[k:, k:] |= np.outer(ranked[k:, k], ranked[k, k:])
    if ranked.all():
        return _full(len(ranked))
    return _elimination(sparse.csr_array(ranked), np.arange(len(ranked))[::-1], True)


def _enveloped(order: NDArray[np.intp], reach: NDArray[np.intp], complete: bool) -> Elimination:
    starts = np.append(0, np.cumsum(reach + 1))
    columns = np.arange(starts[-1]) + (np.arange(len(order)) - reach - starts[:-1]).repeat(
        reach + 1
    )
    lower = as_sparse(Pattern(indices(starts), indices(columns)), len(order))
    return _elimination((lower + lower.T).tocsr(), order, complete)


@cached_by_pattern
def plan_layout(jacobian: Pattern, field: Pattern, m: int, by_norm: bool) -> Layout:
    """A norm law couples all components, so only full factors are complete under it."""
    size, d = len(jacobian.starts) - 1, len(field.starts) - 1
    slopes, reads = as_sparse(jacobian, d), as_sparse(field, size + m + 1)
    by_push = slopes @ reads[:, size:-1]
    feedback = by_push[:m] + sparse.eye_array(m, dtype=bool)
    by_push.resize(size, size)
    links = slopes @ reads[:, :size] + by_push + sparse.eye_array(size, dtype=bool)
    rows, product_cost = np.arange(size), slopes.nnz / 10 + 5 * size
    complete_cost, complete = size**3 / 3, lambda: _full(size)
    if size <= _SMALL:
        # A sliding component that does not act on itself has no pivot of its own.
        first = _full(size) if by_norm or not by_push.diagonal()[:m].all() else _filled(links)
    elif is_dense(links):
        first = _elimination(sparse.eye_array(size, dtype=bool, format="csr"), rows, False)
    else:
        order, reach = envelope(links)
        complete_cost, complete = (
            np.sum((reach + 2.0) ** 2),
            lambda: _enveloped(order, reach, not by_norm),
        )
        is_narrow = reach.sum() <= 2 * links.nnz
        first = complete() if is_narrow else _elimination(links[order][:, order], order, False)
        product_cost += links.nnz / 2
        if is_narrow or 2 * reach.sum() > _MOST_BLOCKS:
            complete_cost = complete_cost if first.is_complete else np.inf
    unknowns = indices(field.columns % size)
    sources = every = Pattern(indices(jacobian.starts), indices(np.arange(slopes.nnz)))
    if len(first.pattern.columns) == size < links.nnz:
        moved_by = as_sparse(Pattern(field.starts, unknowns), size).toarray()
        kept = np.flatnonzero(moved_by[jacobian.columns, rows_of(jacobian)])
        sources = Pattern(indices(np.searchsorted(kept, jacobian.starts)), indices(kept))
    return Layout(
        pattern_of(feedback),
        unknowns,
        first._replace(sources=sources),
        product_cost,
        complete_cost,
        lambda: complete()._replace(sources=every),
    )
