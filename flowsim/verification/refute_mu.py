"""Attempts to refute a stated μ, on the paths and off them. Failing to do so proves nothing."""

import math
from collections.abc import Sequence

import numpy as np

from flowsim.core.arguments import Array
from flowsim.definitions.problems.base import Problem
from flowsim.results.region import Region
from flowsim.results.run import Run
from flowsim.verification.constants.domain import beside_gaps
from flowsim.verification.constants.estimates import (
    SAMPLES,
    Extreme,
    PlSearch,
    curvature_at,
    least_of,
    players,
    scatter,
)
from flowsim.verification.lyapunov import Trace

_MARGIN = 1 - 1e-6


def path_points(runs: Sequence[Run]) -> Array:
    points = np.vstack([run.x for run in runs])
    return np.vstack([*(run.x0 for run in runs), points[:: 1 + len(points) // SAMPLES]])


def points_around(problem: Problem, runs: Sequence[Run]) -> Array:
    reach = max(math.dist(run.x[0], run.x[-1]) for run in runs)
    space, ends = Region.everywhere(runs[0].dimension), [run.x[-1] for run in runs]
    return np.vstack([scatter(problem, space, ends, reach), beside_gaps(problem, space, ends[0])])


def pl_failure_on_path(trace: Trace, n: int, mu: float) -> Extreme | None:
    gap = trace.gap - trace.gap_error
    ratios = np.where(
        gap > 1e-280, (trace.gradient_size * (1 + trace.noise)) ** 2 / (2 * gap), np.inf
    )
    failing = np.flatnonzero(ratios < _MARGIN * mu)
    if not failing.size:
        return None
    # The earliest clear failure, since a late point rounds to the solution itself.
    k = failing[np.argmax(ratios[failing] <= (mu + ratios[failing].min()) / 2)]
    return Extreme(float(ratios[k]), trace.z[k, :n])


def pl_failure_off_path(problem: Problem, runs: Sequence[Run], mu: float) -> Extreme | None:
    least = PlSearch(
        problem, Region.everywhere(runs[0].dimension), points_around(problem, runs)
    ).least()
    return least if least.value < _MARGIN * mu else None


def game_failure(problem: Problem, runs: Sequence[Run], mu: float, search: bool) -> Extreme | None:
    n = runs[0].dimension
    points = np.vstack([path_points(runs), *([points_around(problem, runs)] if search else [])])
    moduli = (
        curvature_at(problem, Region.everywhere(n), side) for side in players(problem, n).values()
    )
    least = min((least_of(modulus, points, search) for modulus in moduli), key=lambda e: e.value)
    return least if least.value < _MARGIN * mu else None
