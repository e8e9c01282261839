"""Each constant: sought by search, and then proved from below as far as the budget goes."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowsim.core.arguments import Array
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.eigenvalues import eigenvalue_floor
from flowsim.results.certificate import Constant
from flowsim.results.region import Region
from flowsim.verification.constants.branch_and_bound import Bound, lower_bound
from flowsim.verification.constants.enclosures import Enclosures
from flowsim.verification.constants.estimates import (
    Extreme,
    PlSearch,
    Side,
    critical_point_near,
    curvature_at,
    least_of,
)

_UNBOUNDED_BOXES = 60  # far out, a formula's terms are either tame at once or never


class Effort(NamedTuple):
    tolerance: float  # a proof may fall this share short of what was seen
    boxes: int
    stated: float = -math.inf  # or must reach this, if that is not refuted


class _Aim:
    """What to prove, which falls if a box shows the search to have missed something."""

    def __init__(self, function: Callable[[Array], float], seen: Extreme, effort: Effort) -> None:
        self._function, self.seen, self._effort = function, seen, effort

    @property
    def value(self) -> float:
        seen, (tolerance, _, stated) = self.seen.value, self._effort
        return max(seen - tolerance * abs(seen), stated if stated <= seen else -math.inf)

    def __call__(self, x: Array) -> float:
        if (value := self._function(x)) < self.seen.value:
            self.seen = Extreme(value, x)
        return self.value


def _proved(bound: Bound, region: Region, centre: Array, aim: _Aim, effort: Effort) -> float:
    boxes = effort.boxes if region.is_bounded else min(effort.boxes, _UNBOUNDED_BOXES)
    return min(lower_bound(bound, region[:2], centre, aim, boxes), aim.seen.value)


def curvature(
    problem: Problem, region: Region, player: Side, points: Array, effort: Effort
) -> Constant:
    """The least curvature that the player has."""
    n, function = points.shape[1], curvature_at(problem, region, player)
    known = problem.facts.curvature
    proved = -math.inf if known is None else known[0] if player.sign > 0 else -known[1]
    if problem.is_quadratic(n):
        own = player.own(problem.hessian(points[0]))
        if known is None:
            proved = eigenvalue_floor(own, is_rounded=True)
        least = max(float(np.linalg.eigvalsh(own)[0]), proved)
        return Constant(proved if math.isfinite(proved) else None, least, points[0])
    aim = _Aim(function, least_of(function, points, effort.boxes > _UNBOUNDED_BOXES), effort)
    if problem.value_tape is not None:
        bound = functools.partial(Enclosures(problem, n, region.level).curvature, player)
        proved = max(proved, _proved(bound, region, points[0], aim, effort))
    return Constant(proved if math.isfinite(proved) else None, *aim.seen)


def smoothness(problem: Problem, region: Region, points: Array, effort: Effort) -> Constant:
    """L: the Hessian's eigenvalues lie within ±L."""
    n, effort = points.shape[1], effort._replace(stated=-abs(effort.stated))
    upper = curvature(problem, region, Side.whole(n, -1), points, effort)
    # The other end need not be proved any more closely than this.
    lower = curvature(problem, region, Side.whole(n), points, effort._replace(tolerance=0.1))
    if lower.value < upper.value:
        lower = curvature(problem, region, Side.whole(n), points, effort)
    proved = None if None in (lower.proved, upper.proved) else abs(min(lower.value, upper.value))
    _, seen, point = min(lower, upper, key=lambda end: end.seen)
    return Constant(proved, abs(seen), point)


def positive(constant: Constant) -> Constant:
    return constant if (constant.proved or 0) > 0 else constant._replace(proved=None)


def global_curvature(problem: Problem, player: Side, near: Array) -> float | None:
    """A quick proof of the player's least curvature over all space, if there is one."""
    region, effort = Region.everywhere(len(near)), Effort(1e-3, _UNBOUNDED_BOXES)
    return curvature(problem, region, player, near[None], effort).proved


def pl_constant(problem: Problem, region: Region, search: PlSearch, effort: Effort) -> Constant:
    """Zero is seen at a critical point above f*."""
    facts, aim = problem.facts, _Aim(search.ratio, first := search.least(), effort)
    if facts.proved_mu is None and search.is_stationary_above(aim.seen.point):
        return Constant(None, 0.0, critical_point_near(problem, aim.seen.point))
    n, x = len(region.low), critical_point_near(problem, search.solution)
    proofs = [facts.proved_mu]
    if x is not None:
        proofs.append(global_curvature(problem, Side.whole(n), x))
    is_open = max(filter(None, proofs), default=0) < aim.value < math.inf
    is_lowest = x is not None and not search.is_above(x)  # the proof takes f* from there
    if is_open and is_lowest and region.is_bounded and problem.value_tape is not None:
        enclosures = Enclosures(problem, n, region.level)
        if (rest := enclosures.minimiser(x)) is not None:
            bound = lambda *box: enclosures.pl_ratio(rest, aim.value * (1 + 1e-9), *box)  # noqa: E731
            proofs.append(_proved(bound, region, x, aim, effort))
    seen = min(first, search.confirmed(aim.seen.point), key=lambda extreme: extreme.value)
    return positive(Constant(max(filter(None, proofs), default=None), *seen))
