"""Whether a step follows all that grows, by the feedback K in ṙ = −K·u.

On too long a step an implicit method has a root that sticks to a saddle, unseen by error control.
"""

from typing import NamedTuple

import numpy as np

from flowsim.arguments import Array
from flowsim.compiled.callback import Hook
from flowsim.compiled.jit import call_address, inlined, kernel
from flowsim.compiled.patterns import Pattern, as_sparse, slots
from flowsim.matrices import is_positive_definite

_MOST_ELIMINATED = 128  # rows; SciPy takes more


class GrowthTest(NamedTuple):
    pattern: Pattern  # of K, with its diagonal
    tested: Array  # a matrix of that pattern
    square: Array  # room for it in full; or one number, for the answer of
    hook: int  # a Python function


class Growth:
    """Owns a `GrowthTest`, and must outlive it."""

    def __init__(self, pattern: Pattern) -> None:
        m, tested, self._hook = len(pattern.starts) - 1, np.empty(len(pattern.columns)), None
        square = np.zeros((m, m) if m <= _MOST_ELIMINATED else (1, 1))

        def decide(*_: int) -> None:
            matrix = as_sparse(pattern, m, tested)
            square[0, 0] = is_positive_definite(matrix + matrix.T)

        if len(square) < m:
            self._hook = Hook(decide, lambda: square.fill(1.0))
        self.test = GrowthTest(pattern, tested, square, self._hook.address if self._hook else 0)

    def reraise(self) -> None:
        """Raise what interrupted SciPy's part, if anything did."""
        if self._hook and self._hook.errors:
            raise self._hook.errors[0]


@inlined
def _has_positive_pivots(square: Array) -> bool:
    """Elimination without exchanges: Cholesky's test, where the matrix is symmetric."""
    for k in range(len(square)):
        if not square[k, k] > 0:
            return False
        for j in range(k + 1, len(square)):
            if square[j, k] != 0:
                multiplier, source, target = (
                    square[j, k] / square[k, k],
                    square[k, k:],
                    square[j, k:],
                )
                for i in range(len(target)):
                    target[i] -= multiplier * source[i]
    return True


@kernel
def resolves_growth(
    test: GrowthTest, feedback: Array, inertia: Array, span: float, margin: float
) -> bool:
    """Whether no mode grows by more than one e-fold in the time ``span``.

    ``inertia`` is r/u for each component, or negative where r is zero and may stay so.
    """
    pattern, tested, square, is_dominant = test.pattern, test.tested, test.square, True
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
        return square[0, 0] != 0
    for i in range(len(inertia)):
        for j in range(len(inertia)):
            square[i, j] = 0.0
        for k in slots(pattern, i):
            square[i, pattern.columns[k]] = tested[k]
    return _has_positive_pivots(square)
