"""Points at which a Lyapunov inequality fails. They need no run, so thousands can be tried."""

import math

import numpy as np

from flowsim.core.arguments import Array
from flowsim.core.bounds import Inequality
from flowsim.definitions.problems.base import Problem
from flowsim.verification.constants.estimates import where_defined
from flowsim.verification.tracer import Tracer
from flowsim.verification.worst_case.ascent import climb, unit

_SAMPLES = 3000
_BANDS = 3  # of distance, each with its own suspect, lest rounding in one hide the others


def _offsets(n: int, distances: tuple[float, float], rng: np.random.Generator, size: int) -> Array:
    """With components that are random, equal in size, or of very different sizes."""
    normal = rng.standard_normal((3, size, n))
    graded = normal[2] * 10 ** rng.uniform(-6, 0, (size, n))
    directions = unit(np.vstack([normal[0], np.sign(normal[1]), graded]))
    return directions * np.exp(
        rng.uniform(math.log(distances[0]), math.log(distances[1]), (3 * size, 1))
    )


def suspects(
    tracer: Tracer,
    problem: Problem,
    inequality: Inequality,
    centre: Array,
    distances: tuple[float, float],
    seed: int,
) -> list[Array]:
    """Starts at which V seems to fall too slowly, or to be negative. A run must confirm each."""
    rng, n = np.random.default_rng(seed), len(centre)
    found: list[Array] = []
    value = where_defined(problem.value, math.nan)
    f_star = value(centre) if problem.f_star is None else problem.f_star

    def shortfalls(offsets: Array) -> Array:
        points = centre + offsets
        gaps = (
            np.array([value(x) for x in points]) - f_star if tracer.reads_gap else 0 * points[:, 0]
        )
        is_clear = (gaps > 1e-7 * abs(f_star)) | (not tracer.reads_gap)
        shortfall = np.full(len(points), -math.inf)
        if is_clear.any():
            v, descent = tracer.at_starts(points[is_clear], gaps[is_clear])
            rate = inequality.rate(v)
            ratios = np.where((rate > 1e-280) & (rate < 1e280), descent / rate, math.inf)
            shortfall[is_clear] = np.where(
                v < 0, 1.0, np.where(np.isfinite(ratios), 1 - ratios, -1e9)
            )
        return shortfall

    near, far = distances
    edges = np.clip([near, 1e-2, 1e3, far], near, far)
    for band in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        offsets = _offsets(n, band, rng, max(20, _SAMPLES // (3 * _BANDS * (1 + n // 20))))
        best = offsets[np.argmax(shortfalls(offsets))]
        shortfall, offset = climb(lambda x: float(shortfalls(x[None])[0]), best, 80, rng, band)
        if shortfall > 1e-8:
            found.append(centre + offset)
    return found
