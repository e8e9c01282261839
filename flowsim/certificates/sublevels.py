"""A box around the part of {f ≤ level} that holds a minimiser. A descent never leaves that part."""

import itertools
import math

import numpy as np

from flowsim.arguments import Array
from flowsim.certificates.branching import lower_bound
from flowsim.certificates.enclosures import Enclosures
from flowsim.certificates.estimates import where_defined
from flowsim.problems.base import Problem
from flowsim.results.region import Region


def _face(corners: Array, side: int, k: int) -> Array:
    face = corners.copy()
    face[:, k] = corners[side, k]
    return face


def enclosing(problem: Problem, level: float, centre: Array, inside: Array) -> Region:
    """Each face moves out while f dips to the level on it, but not out of the domain."""
    n, rng = len(centre), np.random.default_rng(0)
    reach = np.maximum([centre - inside.min(axis=0), inside.max(axis=0) - centre], 0)
    reach = 1.02 * reach + 1e-3 * reach.max() + 1e-6 * (1 + np.abs(centre))
    too_near, too_far = reach / 1.02, np.full((2, n), math.inf)
    value, shares = where_defined(problem.value, math.nan), rng.random((10 * min(n - 1, 3) ** 2, n))
    for _ in range(100 if n <= 20 else 0):
        before = reach.copy()
        for side, k in itertools.product(range(2), range(n)):
            low, high = _face(centre + [[-1], [1]] * reach, side, k)
            nearest = np.clip(centre, low, high)
            others = np.vstack(
                [low + shares * (high - low), nearest + (shares - 0.5) * reach.min(0)]
            )
            if math.isnan(middle := value(nearest)):
                too_far[side, k] = reach[side, k]
            elif any(f <= level for f in [middle, *map(value, np.clip(others, low, high))]):
                too_near[side, k] = reach[side, k]
            else:
                continue
            reach[side, k] = min(1.5 * too_near[side, k], (too_near + too_far)[side, k] / 2)
        if (reach == before).all():
            break
    return Region(centre - reach[0], centre + reach[1], level)


def is_closed(problem: Problem, region: Region, centre: Array, budget: int) -> bool:
    """Whether f is proved to exceed the level on every face."""
    corners, n = np.array(region[:2]), len(centre)
    value, aim = Enclosures(problem, n).value, math.nextafter(region.level, math.inf)
    faces = (_face(corners, side, k) for side in range(2) for k in range(n))
    return all(
        lower_bound(value, (low, high), centre, lambda _: aim, budget // (2 * n)) >= aim
        for low, high in faces
    )
