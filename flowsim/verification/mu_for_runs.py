"""A μ for runs whose problem has none: proved everywhere, proved around the runs, or estimated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowsim.definitions.problems.base import Problem
from flowsim.results.certificate import Constant
from flowsim.results.region import Region
from flowsim.results.run import Run
from flowsim.verification.constants import proofs as constants
from flowsim.verification.constants.estimates import PlSearch, Side, players, scatter
from flowsim.verification.constants.proofs import Effort
from flowsim.verification.constants.sublevels import enclosing, is_closed
from flowsim.verification.refute_mu import path_points

_EFFORT = Effort(tolerance=0.002, boxes=2000)


class Found(NamedTuple):
    constant: Constant
    region: Region
    traps: bool  # every descent from the region stays in it


def find_mu(problem: Problem, runs: Sequence[Run], height: float) -> Found:
    """``height`` is the most that V lets f rise above f*."""
    n, end = runs[0].dimension, min((run.final_x for run in runs), key=problem.value)
    sides = list(players(problem, n).values()) if problem.maximize else [Side.whole(n)]
    least = min(constants.global_curvature(problem, side, end) or 0.0 for side in sides)
    if least > 0:
        return Found(Constant(least, least, end), Region.everywhere(n), True)
    paths = np.vstack([end, *(run.x for run in runs)])
    if problem.maximize:
        spare = 0.05 * np.ptp(paths, axis=0) + 1e-6 * (1 + np.abs(end))
        region = Region(paths.min(axis=0) - spare, paths.max(axis=0) + spare)
        points = np.vstack([scatter(problem, region, [end]), path_points(runs)])
        moduli = [constants.curvature(problem, region, side, points, _EFFORT) for side in sides]
        weakest = min(moduli, key=lambda modulus: modulus.seen)
        proved = min(max(modulus.proved or 0.0, 0.0) for modulus in moduli)
        return Found(weakest._replace(proved=proved or None), region, False)
    level = max(problem.value(end) + height, *map(problem.value, path_points(runs)))
    level += 1e-3 * (level - problem.value(end)) + 1e-9 * (1 + abs(level))
    region = enclosing(problem, level, end, paths)
    points = np.vstack([scatter(problem, region, [end]), path_points(runs)])
    constant = constants.pl_constant(problem, region, PlSearch(problem, region, points), _EFFORT)
    traps = constant.proved is not None and is_closed(problem, region, end, _EFFORT.boxes)
    return Found(constant, region, traps)
