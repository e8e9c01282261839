"""What a quadratic knows of the directions in which its rounded Hessian is flat.

A run cannot see a slope or a curvature that lies under the rounding of the others, and the
speed of these flows falls so slowly with the slope that either would still move it far.
"""

import numpy as np

from flowsim.core.arguments import MAX_DENSE, Array
from flowsim.definitions.problems.base import Problem

# Each is a least curvature, as a share of the Hessian's diagonal.
_MAY_BE_DROPPED = 1e-10  # by a local model
_NEVER_DROPPED = 1e-6


def has_facts(problem: Problem, n: int) -> bool:
    return n <= MAX_DENSE and not problem.maximize and problem.is_quadratic(n)


def _diagonal(problem: Problem, n: int) -> Array:
    return problem.hessian(np.zeros(n)).diagonal()


def is_level(problem: Problem, n: int) -> bool:
    """Whether any slope along a flat direction is known to be rounding error."""
    if not has_facts(problem, n):
        return False
    facts, is_sum_of_squares = problem.facts, problem.terms is not None
    mu = facts.mu if is_sum_of_squares else facts.proved_mu
    return bool((mu or 0.0) > _NEVER_DROPPED * _diagonal(problem, n).max())


def objection(problem: Problem, n: int) -> str:
    """Why a run's end is no minimum, though H seems singular and semidefinite; or nothing.

    A matrix of floats that is singular but for its own rounding is taken to be meant so. A
    formula's numbers are exact.
    """
    if not has_facts(problem, n):
        return ""
    facts = problem.facts
    if facts.no_mu:
        return f"{facts.no_mu}, though rounding hides that from the run"
    is_hidden = facts.doubt is not None and problem.value_tape is not None
    if facts.mu and facts.tight_at is not None and facts.solution is not None:
        flattest = facts.tight_at - facts.solution
        is_hidden |= facts.mu < _MAY_BE_DROPPED * float(_diagonal(problem, n) @ flattest**2)
    return "the least curvature is too slight to follow beside the others" if is_hidden else ""
