"""Bounds on GenFlow's time in a ball around a saddle: the paper's Theorem 3, and a true one.

They need k1 and k2, with |f − f*| ≤ k1·δᵀ|H|δ and ‖g‖ ≥ k2·‖Hδ‖ on the ball. Both follow by
Taylor's theorem from η(s), the most that the Hessian differs from H within a distance s.
"""

import math

import numpy as np

from flowsim.core.arguments import Array
from flowsim.core.bounds import Lemma1
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.verification.constants.enclosures import Enclosures
from flowsim.verification.constants.estimates import where_defined
from flowsim.verification.worst_case.ascent import random_directions

_SHELLS = np.arange(1, 33) / 32

BOUND_NAMES = ("printed", "appendix", "corrected")


def is_proved(problem: Problem, n: int) -> bool:
    """Whether η is bounded rigorously, or only sampled."""
    return problem.value_tape is not None or problem.is_quadratic(n)


def _deviations(problem: Problem, saddle: Array, radius: float) -> Array:
    n, hessian = len(saddle), problem.hessian(saddle)
    if problem.is_quadratic(n):
        return 0 * _SHELLS
    directions = random_directions(n, 8, np.random.default_rng(0))
    enclosures = Enclosures(problem, n) if is_proved(problem, n) else None

    def deviation(reach: Array) -> float:
        if enclosures is None:
            others = np.array([problem.hessian(saddle + reach * way) for way in directions])
        else:
            others = enclosures.hessian(saddle - reach, saddle + reach)
        return float(np.linalg.norm(np.abs(others - hessian).max(axis=0), 2))

    return np.maximum.accumulate([where_defined(deviation, math.inf)(s) for s in radius * _SHELLS])


def escape_bounds(flow: Flow, problem: Problem, saddle: Array, radius: float) -> list[float]:
    """In the order of `BOUND_NAMES`; NaN if the ball is too large for a positive k2."""
    sizes, n = np.abs(np.linalg.eigvalsh(problem.hessian(saddle))), len(saddle)
    least, most = sizes.min(), sizes.max()
    shares = _deviations(problem, saddle, radius) / least
    k1, k2 = 0.5 + np.mean((1 - _SHELLS + _SHELLS[0] / 2) * shares), 1 - shares.mean()
    papers_k2 = 1 - math.sqrt(n) * shares.mean()  # its Lemma 4 is in the 1-norm
    branches = []
    for gain, e in flow.law.terms:  # e is 1/(p−1), and then 1/(q−1)
        common = n**e * 8 * k1 * (math.sqrt(most) * radius) ** (1 - e) / gain
        base = papers_k2 * math.sqrt(least) if papers_k2 > 0 else math.nan
        branches.append([common / base ** (1 - e), common / base ** (1 + e)])
    if k2 <= 0:
        return [math.nan] * len(BOUND_NAMES)
    # On the ball, u = f − f(saddle) obeys the PL inequality in |u|, and only falls.
    assert flow.guarantee is not None
    inequality = flow.guarantee.inequality(k2**2 * least / (2 * k1), n)
    assert isinstance(inequality, Lemma1)
    return [*np.min(branches, axis=0), 2 * float(inequality.clock(k1 * most * radius**2))]
