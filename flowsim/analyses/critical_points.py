"""`critical_points`: found by Newton's method from many starts, and classified by the Hessian."""

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, count
from flowsim.definitions.problems.base import Problem, checked_problem
from flowsim.results.critical import CriticalPoints
from flowsim.results.summary import snapped
from flowsim.simulation.calls import recorded
from flowsim.simulation.settings import problem_setup
from flowsim.verification.constants.certificate import checked_box
from flowsim.verification.constants.estimates import critical_point_near


def classified(problem: Problem, x: Array) -> tuple[str, Array]:
    """The kind, and the eigenvalues. One that a tiny move changes wholly is taken to be zero."""
    nudge = 1e-7 * (1 + np.abs(x)) * np.linspace(1, 0.6, len(x))
    here, there = (np.linalg.eigvalsh(problem.hessian(point)) for point in (x, x + nudge))
    if (np.abs(here) <= 10 * np.abs(there - here) + 1e-13 * np.abs(here).max()).any():
        return "degenerate", here
    return "minimum" if here[0] > 0 else "maximum" if here[-1] < 0 else "saddle", here


@recorded()
def critical_points(
    problem: Problem, box: ArrayLike = (-10, 10), *, samples: int = 256, seed: int = 0
) -> CriticalPoints:
    """Find and classify the points of a box at which the gradient vanishes.

    Args:
        box: (low, high), or such a pair for each variable.
        samples: How many starts to search from. Half of them crowd towards the middle of the box.
    """
    from scipy.stats import qmc

    if not (region := checked_box(checked_problem(problem), box, None)).is_bounded:
        raise InputError("box is missing")
    n, (low, high, _) = len(region.low), region
    sampler = qmc.Halton(n, seed=count("seed", seed, 0))
    shares = 2 * sampler.random(count("samples", samples, 1, 10**6)) - 1
    shares[1::2] **= 3
    points = np.empty((0, n))
    with np.errstate(all="ignore"):  # a search may leave the domain
        for start in (low + high) / 2 + np.vstack([np.zeros(n), shares]) * (high - low) / 2:
            if (x := critical_point_near(problem, start)) is None:
                continue
            is_known = (np.abs(points - x) <= 1e-6 * (1 + np.abs(x))).all(axis=1).any()
            if not is_known and (low <= x).all() and (x <= high).all():
                points = np.vstack([points, snapped(x)])
        points = points[np.argsort([problem.value(x) for x in points], kind="stable")]
        found = [classified(problem, x) for x in points]
    return CriticalPoints(
        setup=problem_setup(problem, n),
        region=region,
        points=points,
        values=np.array([problem.value(x) for x in points]),
        eigenvalues=np.array([spectrum for _, spectrum in found]).reshape(-1, n),
        kinds=[kind for kind, _ in found],
    )
