"""Attempts to refute a stated μ, on the paths and off them. Failing to do so proves nothing."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flowsim.arguments import Array
from flowsim.flows.registry import flow
from flowsim.problems.base import Problem
from flowsim.results.run import Status
from flowsim.simulation.single import simulate
from flowsim.solvers.control import NOISE
from flowsim.verification.lyapunov import Trace

_MARGIN = 1 - 1e-6
_SAMPLES = 400
_REFINED = 6


class Counterexample(NamedTuple):
    point: Array
    mu: float  # no larger constant holds there


def _where_defined(function: Callable[[Array], Any], otherwise: Any) -> Callable[[Array], Any]:
    """The search strays where the flow never goes, perhaps outside the objective's domain."""

    def guarded(x: Array) -> Any:
        try:
            result = function(x)
        except (ValueError, ArithmeticError):
            return otherwise
        return (
            result
            if np.isfinite(np.hstack([result] if np.isscalar(result) else result)).all()
            else otherwise
        )

    return guarded


def _scatter(problem: Problem, ends: Sequence[Array], starts: Sequence[Array]) -> Array:
    """Points around the runs' ends, from near to far beyond the starts, and the known ones."""
    rng, n = np.random.default_rng(0), len(ends[0])
    reach = max(1.0, *(math.dist(start, end) for start, end in zip(starts, ends, strict=True)))
    radii = np.append(
        np.geomspace(0.01, 30, _SAMPLES // 2), np.geomspace(1, 1e6 * reach, _SAMPLES // 2)
    )
    directions = rng.standard_normal((_SAMPLES, n)) * (rng.random((_SAMPLES, n)) < 0.8)
    cloud = np.array(ends)[rng.integers(len(ends), size=_SAMPLES)] + radii[:, None] * directions
    known = [problem.facts.tight_at, problem.facts.solution, *problem.saddles]
    return np.vstack([*ends, *(point for point in known if point is not None), cloud])


def pl_failure_on_path(trace: Trace, n: int, mu: float) -> Counterexample | None:
    gap = trace.gap - trace.gap_error
    ratios = np.where(
        gap > 1e-280, (trace.gradient_size * (1 + trace.noise)) ** 2 / (2 * gap), np.inf
    )
    failing = np.flatnonzero(ratios < _MARGIN * mu)
    if not failing.size:
        return None
    # The earliest clear failure, since a late point rounds to the solution itself.
    k = failing[np.argmax(ratios[failing] <= (mu + ratios[failing].min()) / 2)]
    return Counterexample(trace.z[k, :n], float(ratios[k]))


def _descents(problem: Problem, seeds: Array) -> list[Array]:
    """Points on gradient flows, which find the valleys where PL is tightest, and lower minima."""
    points = []
    for seed in seeds:
        with contextlib.suppress(ValueError, ArithmeticError):  # outside the domain
            run = simulate(flow("gradient"), problem, seed, rtol=1e-3, max_evaluations=3000)
            if run.status == Status.INTERRUPTED:
                raise KeyboardInterrupt
            points += list(run.x[:: -1 - len(run.x) // 30])
    return points


def pl_failure_off_path(
    problem: Problem, ends: Sequence[Array], starts: Sequence[Array], mu: float
) -> Counterexample | None:
    """Looks for a lower f* first, and then for the least ‖g‖²/(2(f − f*))."""
    from scipy.optimize import minimize

    def rounding(x: Array) -> tuple[float, float]:
        """Of f and of ‖g‖."""
        spread = np.abs(problem.hessian(x)) @ np.abs(x)
        value_noise = 8 * NOISE * (abs(problem.value(x)) + float(spread @ np.abs(x)))
        return value_noise, 8 * NOISE * math.hypot(*spread)

    points, value = _scatter(problem, ends, starts), _where_defined(problem.value, math.inf)
    seeds = np.vstack([*sorted(points, key=value)[:_REFINED], points[::25]])
    points = np.vstack([points, *_descents(problem, seeds)])
    best = min(points, key=value)
    f_star = value(best) + _where_defined(rounding, (math.inf,))(best)[0]

    def raw_ratio(x: Array) -> float:
        value_noise, gradient_noise = rounding(x)
        gap = problem.value(x) - value_noise - f_star
        slope = math.hypot(*problem.gradient(x)) + gradient_noise
        return slope**2 / (2 * gap) if gap > 0 else math.inf

    def log_ratio(x: Array) -> tuple[float, Array]:
        g, gap = problem.gradient(x), problem.value(x) - f_star
        return math.log(g @ g / gap), 2 * problem.hessian(x) @ g / (g @ g) - g / gap

    ratio = _where_defined(raw_ratio, math.inf)
    objective = _where_defined(log_ratio, (math.inf, 0 * best))
    candidates = sorted(points, key=ratio)[:_REFINED]
    candidates += [
        minimize(objective, x, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
        for x in candidates
    ]
    point = min(candidates, key=ratio)
    return Counterexample(point, ratio(point)) if ratio(point) < _MARGIN * mu else None


def _game_modulus(problem: Problem, x: Array) -> float:
    """The least curvature that a player has in their own variables, rounded up."""
    signs, hessian = problem.signs(len(x)), problem.hessian(x)
    own = hessian * (signs + signs[:, None]) / 2
    return float(np.linalg.eigvalsh(own)[0] + 1e-7 * np.abs(own).max())


def game_failure(
    problem: Problem, paths: Sequence[Array], mu: float, search: bool
) -> Counterexample | None:
    modulus = _where_defined(lambda x: _game_modulus(problem, x), math.inf)
    points = [x for path in paths for x in path[:: 1 + len(path) // _SAMPLES]]
    if search:
        from scipy.optimize import minimize

        points += list(_scatter(problem, [path[-1] for path in paths], [path[0] for path in paths]))
        seeds = sorted(points, key=modulus)[:_REFINED]
        points = [
            minimize(modulus, x, method="Nelder-Mead", options={"maxfev": 200}).x for x in seeds
        ]
    point = min(points, key=modulus)
    return Counterexample(point, modulus(point)) if modulus(point) < _MARGIN * mu else None
