"""Whether a run that ended where the Hessian is singular has really come to rest.

Its time takes the flat directions as exactly flat, which float64 cannot show.
"""

import functools

import numpy as np

from flowsim.compiled.symbolic import ExactTape
from flowsim.core.arguments import MAX_DENSE, Array
from flowsim.definitions.problems.base import Problem
from flowsim.results.run import Endpoint, Run
from flowsim.simulation.endings import flatness
from flowsim.simulation.endings.inversion import Inverse, invert
from flowsim.verification.many_digits import mp, values

_VANISHED = mp.mpf("1e-330")  # in the units of x
_CUTOFF = 1e-13  # as in a run


def _inverse_if_flat(problem: Problem, x: Array) -> Inverse | None:
    hessian = problem.hessian(x) * problem.signs(len(x))[:, None]
    if not np.isfinite(hessian).all():
        return None
    inverse = invert(hessian, None, _CUTOFF)
    rank = len(x) if inverse.basis is None else inverse.basis.shape[1]
    # A run does see the slope in a variable that has no curvature at all.
    return inverse if rank < np.count_nonzero(hessian.any(axis=0)) else None


def _has_zero_near(gradient: ExactTape, x: Array, inverse: Inverse) -> bool:
    """By Newton's method with many digits, which never moves along a flat direction."""
    point, last = np.array([mp.mpf(part) for part in x.tolist()]), mp.inf
    while True:
        slopes = np.array(values(gradient, point.tolist()))
        size = np.abs(slopes * inverse.row_weights).sum()
        if size < _VANISHED or not size < 0.1 * last:
            return bool(size < _VANISHED)
        point, last = point - (inverse.matrix @ (slopes / size).astype(float)) * size, size


class RestCheck:
    """A formula is evaluated with many digits, and a matrix is asked for its facts."""

    def __init__(self, problem: Problem, n: int) -> None:
        self._problem, self._n = problem, n

    @functools.cached_property
    def _quadratic_doubt(self) -> str:
        facts, why = self._problem.facts, flatness.objection(self._problem, self._n)
        if not why and facts.doubt is None and (facts.mu is not None or facts.solution is not None):
            return ""
        if _inverse_if_flat(self._problem, np.zeros(self._n)) is None:
            return ""
        return why or facts.doubt or "the null space of the matrix could not be found exactly"

    def doubt(self, run: Run) -> str:
        """Why the flat directions at its end may not be exactly flat; or nothing."""
        problem, x = self._problem, run.final_x
        if self._n > MAX_DENSE:
            return ""
        if problem.derive_provisos is None:
            has_facts = flatness.has_facts(problem, self._n) and run.endpoint == Endpoint.MINIMUM
            return self._quadratic_doubt if has_facts else ""
        inverse = _inverse_if_flat(problem, x)
        if inverse is None or _has_zero_near(problem.provisos.gradient, x, inverse):
            return ""
        return "with more digits than float64 has, a slope remains along them"
