"""Where a formula has poles, or gaps in its domain. No proof reaches across one."""

import math

import numpy as np

from flowsim.core.arguments import Array
from flowsim.definitions.problems.base import Problem
from flowsim.results.region import Region
from flowsim.verification.constants.branch_and_bound import MAX_BRANCHED, lower_bound
from flowsim.verification.constants.estimates import PlSearch, critical_point_near
from flowsim.verification.constants.intervals import IntervalTape, interval_box

_BOXES = 200


def _undefined_parts(
    problem: Problem, low: Array, high: Array, near: Array, boxes: int = _BOXES
) -> list[Array] | None:
    """The middles of ever smaller boxes that may hold a gap; None if there is proved to be none."""
    tape, middles = IntervalTape(problem.provisos.restrictions), []

    def bound(*box: Array) -> float:
        tape.values(interval_box(*box))  # which raises unless they are defined
        return 0.0

    def aim(middle: Array) -> float:
        middles.append(middle)
        return 0.0

    return middles if lower_bound(bound, (low, high), near, aim, boxes) < 0 else None


def may_have_gap(
    problem: Problem, corner: Array, opposite: Array, near: Array, boxes: int = _BOXES
) -> bool:
    """Or a pole, in this box. Only a formula can tell."""
    low, high = np.minimum(corner, opposite), np.maximum(corner, opposite)
    return problem.is_restricted and _undefined_parts(problem, low, high, near, boxes) is not None


def beside_gaps(problem: Problem, region: Region, near: Array) -> Array:
    """Points that crowd towards the poles on each axis through ``near``, which samples miss."""
    n, near, points = len(near), np.clip(near, region.low, region.high), []
    for axis in np.eye(n, dtype=bool) if problem.is_restricted and n <= MAX_BRANCHED else ():
        low, high = (np.where(axis, corner, near) for corner in region[:2])
        points += _undefined_parts(problem, low, high, near) or []
    found = np.reshape(points, (-1, n))
    return found[(np.abs(found) < 1e100).all(axis=1)]


def off_the_poles(problem: Problem, box: Region) -> Region:
    """A face that lies on a pole, as 0 does for log(x), moves in by a hair."""
    if not (problem.is_restricted and box.is_bounded):
        return box
    corners, middle = np.array(box[:2]), box.low / 2 + box.high / 2
    for side, k in np.ndindex(corners.shape):
        point, edge = middle.copy(), float(corners[side, k])
        point[k], hair = edge, max(1e-14 * abs(edge), 1e-300)
        if not math.isfinite(problem.value(point)) and hair < abs(middle[k] - edge):
            corners[side, k] += math.copysign(hair, middle[k] - edge)
    return Region(*corners)


def lower_minimum_beyond(problem: Problem, end: Array, points: Array) -> Array | None:
    """One that a pole or a gap hides from a descent to ``end``, sought from these points."""
    space = Region.everywhere(len(end))
    if not may_have_gap(problem, space.low, space.high, end):
        return None
    search = PlSearch(problem, space, points)
    x = critical_point_near(problem, search.solution)
    if x is None or search.is_above(x) or not search.is_above(end):
        return None
    return x if may_have_gap(problem, x, end, end) else None
