"""A box around the part of {f ≤ level} that holds a minimiser. A descent never leaves that part."""

import itertools
import math

import numpy as np

from flowsim.core.arguments import Array
from flowsim.definitions.problems.base import Problem
from flowsim.results.region import Region
from flowsim.verification.constants.branch_and_bound import lower_bound
from flowsim.verification.constants.domain import may_have_gap
from flowsim.verification.constants.enclosures import Enclosures
from flowsim.verification.constants.estimates import where_defined

_GAP_BOXES = 20  # for one short move of a face


def _face(corners: Array, side: int, k: int) -> Array:
    face = corners.copy()
    face[:, k] = corners[side, k]
    return face


def enclosing(problem: Problem, level: float, centre: Array, inside: Array) -> Region:
    """Each face moves out while f dips to the level on it, but not past a pole or a gap."""
    n, rng = len(centre), np.random.default_rng(0)
    too_near = np.maximum([centre - inside.min(axis=0), inside.max(axis=0) - centre], 0)
    reach = 1.02 * too_near + 1e-3 * too_near.max() + 1e-6 * (1 + np.abs(centre))
    too_far, outwards = np.full((2, n), math.inf), np.array([[-1], [1]])
    value, shares = where_defined(problem.value, math.nan), rng.random((10 * min(n - 1, 3) ** 2, n))
    is_clear = np.zeros((2, n), dtype=bool)  # of gaps, on the axis as far as the face
    for _ in range(100 if n <= 20 else 0):
        before = reach.copy()
        for side, k in itertools.product(range(2), range(n)):
            low, high = _face(centre + outwards * reach, side, k)
            nearest = np.clip(centre, low, high)
            others = np.vstack(
                [low + shares * (high - low), nearest + (shares - 0.5) * reach.min(0)]
            )
            behind = np.clip(centre, *_face(centre + outwards * too_near, side, k))
            is_clear[side, k] = not math.isnan(middle := value(nearest)) and (
                is_clear[side, k] or not may_have_gap(problem, behind, nearest, centre, _GAP_BOXES)
            )
            if not is_clear[side, k]:
                too_far[side, k] = reach[side, k]
            elif any(f <= level for f in [middle, *map(value, np.clip(others, low, high))]):
                too_near[side, k] = reach[side, k]
            else:
                continue
            reach[side, k] = min(1.5 * reach[side, k], (too_near + too_far)[side, k] / 2)
            is_clear[side, k] = False
        if (reach == before).all():
            break
    reach = np.where(reach < too_far, reach, too_near)
    low, high = centre + outwards * reach
    return Region(np.minimum(low, inside.min(axis=0)), np.maximum(high, inside.max(axis=0)), level)


def is_closed(problem: Problem, region: Region, centre: Array, budget: int) -> bool:
    """Whether f is proved to exceed the level on every face."""
    corners, n = np.array(region[:2]), len(centre)
    value, aim = Enclosures(problem, n).value, math.nextafter(region.level, math.inf)
    faces = (_face(corners, side, k) for side in range(2) for k in range(n))
    return all(
        lower_bound(value, (low, high), centre, lambda _: aim, budget // (2 * n)) >= aim
        for low, high in faces
    )
