"""Whether a step follows all that grows, by the feedback K in ṙ = −K·u.

On too long a step an implicit method has a root that sticks to a saddle, unseen by error control.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.compiled.callback import Hook
from flowsim.compiled.jit import call_address, inlined, kernel
from flowsim.compiled.patterns import Pattern, as_sparse, slots
from flowsim.core.arguments import Array
from flowsim.core.matrices import envelope, is_dense, is_positive_definite

_MOST_ELIMINATED = 128  # rows of a full matrix, or a band of as much work; SciPy takes more


class GrowthTest(NamedTuple):
    pattern: Pattern  # of K, with its diagonal
    tested: Array  # a matrix of that pattern
    ranks: NDArray[np.intp]  # of its rows, in an order that makes it a band
    band: Array  # room for that, with the diagonal in the middle; or for the answer of
    hook: int  # a Python function


class GrowthGuard:
    """Owns a `GrowthTest`, and must outlive it."""

    def __init__(self, pattern: Pattern) -> None:
        m, tested, self._hook = len(pattern.starts) - 1, np.empty(len(pattern.columns)), None
        ranks, width = np.arange(m), m - 1
        if m > 24 and pattern.dense_rows < m:
            order, reach = envelope(as_sparse(pattern, m))
            ranks, width = np.argsort(order), int(reach.max())
        is_narrow = m * width**2 <= _MOST_ELIMINATED**3 or width < 30
        band = np.zeros((m, 2 * width + 1) if is_narrow else (1, 1))

        def decide(*_: int) -> None:
            matrix = as_sparse(pattern, m, tested)
            matrix = matrix.toarray() if is_dense(matrix) else matrix
            band[0, 0] = is_positive_definite(matrix + matrix.T)

        if not is_narrow:
            self._hook = Hook(decide, lambda: band.fill(1.0))
        self.test = GrowthTest(
            pattern, tested, ranks, band, self._hook.address if self._hook else 0
        )

    def reraise(self) -> None:
        """Raise what interrupted SciPy's part, if anything did."""
        if self._hook and self._hook.errors:
            raise self._hook.errors[0]


@inlined
def _has_positive_pivots(band: Array) -> bool:
    """Elimination without exchanges: Cholesky's test, where the matrix is symmetric."""
    width = band.shape[1] // 2
    for k in range(len(band)):
        if not band[k, width] > 0:
            return False
        reach = min(width, len(band) - 1 - k)
        for below in range(1, reach + 1):
            source, target = band[k, width:], band[k + below, width - below :]
            multiplier = target[0] / source[0]
            for i in range(reach + 1 if multiplier != 0 else 0):
                target[i] -= multiplier * source[i]
    return True


@kernel
def resolves_growth(
    test: GrowthTest, feedback: Array, inertia: Array, span: float, margin: float
) -> bool:
    """Whether no mode grows by more than one e-fold in the time ``span``.

    ``inertia`` is r/u for each component, or negative where r is zero and may stay so.
    """
    pattern, tested, band, is_dominant = test.pattern, test.tested, test.band, True
    for i in range(len(inertia)):
        own = others = 0.0
        for k in slots(pattern, i):
            j = pattern.columns[k]
            tested[k] = feedback[k] if inertia[i] >= 0 and inertia[j] >= 0 else 0.0
            if j != i:
                others += abs(tested[k])
            elif inertia[i] >= 0:
                own = tested[k] = tested[k] + inertia[i] / span + margin * abs(tested[k]) + 1e-300
            else:
                own = tested[k] = 1.0
        if not own > 0:
            return False
        is_dominant &= own > others
    if is_dominant:
        return True
    if test.hook != 0:
        call_address(test.hook, (0, 0))
        return band[0, 0] != 0
    for i in range(len(inertia)):
        row = band[test.ranks[i]]
        for j in range(len(row)):
            row[j] = 0.0
        for k in slots(pattern, i):
            row[len(row) // 2 + test.ranks[pattern.columns[k]] - test.ranks[i]] = tested[k]
    return _has_positive_pivots(band)
