"""The least PL ratio or curvature that a search can find. No constant is larger; that is all."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.compiled.tape import Tape
from flowsim.core.arguments import Array
from flowsim.definitions.flows.registry import flow
from flowsim.definitions.problems.base import Problem
from flowsim.results.region import Region
from flowsim.simulation.single import simulate, unless_interrupted
from flowsim.solvers.control import NOISE
from flowsim.verification.constants.intervals import IntervalTape, OutsideDomain, interval_box, iv
from flowsim.verification.constants.intervals import ends as interval_ends

SAMPLES = 400
_REFINED = 6
_MANY_VARIABLES = 50  # beyond this, Hessians and whole runs are used sparingly


class Extreme(NamedTuple):
    value: float
    point: Array


class Side(NamedTuple):
    """Some of the variables, and whether f should curve up (1) or down (−1) in them."""

    variables: NDArray[np.intp]
    sign: int

    @classmethod
    def whole(cls, n: int, sign: int = 1) -> "Side":
        return cls(np.arange(n), sign)

    def own(self, hessian: Array) -> Array:
        return self.sign * hessian[np.ix_(self.variables, self.variables)]


def players(problem: Problem, n: int) -> dict[str, Side]:
    """Of a game, by the name of their modulus."""
    sides = {"mu1": 1, "mu2": -1}.items()
    found = {name: Side(np.flatnonzero(problem.signs(n) == sign), sign) for name, sign in sides}
    return {name: player for name, player in found.items() if len(player.variables)}


def where_defined(function: Callable[[Array], Any], otherwise: Any) -> Callable[[Array], Any]:
    """A search strays where the flow never goes, perhaps outside the objective's domain."""

    def guarded(x: Array) -> Any:
        try:
            result = function(x)
        except (ValueError, ArithmeticError):
            return otherwise
        parts = result if isinstance(result, tuple) else (result,)
        return result if all(np.isfinite(part).all() for part in parts) else otherwise

    return guarded


def _within(problem: Problem, region: Region, function: Callable[[Array], float]) -> Any:
    def confined(x: Array) -> float:
        is_inside = bool(((region.low <= x) & (x <= region.high)).all())
        is_inside = is_inside and (region.level == math.inf or problem.value(x) <= region.level)
        return function(x) if is_inside else math.inf

    return where_defined(confined, math.inf)


def scatter(problem: Problem, region: Region, ends: Sequence[Array], reach: float = 1.0) -> Array:
    """Points around the ``ends``, from near to far beyond the ``reach``; and the known ones."""
    rng, n = np.random.default_rng(0), len(ends[0])
    farthest = float(np.max(region.high - region.low)) if region.is_bounded else 1e6 * max(reach, 1)
    near, far = (0.01, 30), (min(1, farthest / 300), farthest)
    radii = np.append(np.geomspace(*near, SAMPLES // 2), np.geomspace(*far, SAMPLES // 2))
    directions = rng.standard_normal((SAMPLES, n)) * (rng.random((SAMPLES, n)) < 0.8)
    cloud = np.array(ends)[rng.integers(len(ends), size=SAMPLES)] + radii[:, None] * directions
    if region.is_bounded:
        cloud = np.vstack([cloud, rng.uniform(region.low, region.high, (SAMPLES, n))])
    known = [problem.facts.tight_at, problem.facts.solution, *problem.saddles]
    points = np.vstack([*ends, *(point for point in known if point is not None), cloud])
    return np.clip(points, region.low, region.high)


def _descents(problem: Problem, seeds: Array) -> list[Array]:
    """Points on gradient flows, which find the valleys where PL is tightest, and lower minima."""
    points = []
    for seed in seeds if seeds.shape[1] <= _MANY_VARIABLES else seeds[:1]:
        with contextlib.suppress(ValueError, ArithmeticError):  # outside the domain
            run = simulate(flow("gradient"), problem, seed, rtol=1e-3, max_evaluations=3000)
            points += [unless_interrupted(run).final_x, *run.x[:: -1 - len(run.x) // 30]]
    return points


class PlSearch:
    """Looks for the lowest point, ``solution``, and then for the least ‖g‖²/(2(f − f*))."""

    def __init__(self, problem: Problem, region: Region, points: Array) -> None:
        self._problem, self._region = problem, region
        value = _within(problem, region, problem.value)
        seeds = np.vstack([*sorted(points, key=value)[:_REFINED], points[::25]])
        descents = _descents(problem, seeds)
        self._points = np.vstack([points, *descents])
        # A box may leave the minimiser out, which is still where f* is.
        anywhere = where_defined(problem.value, math.inf)
        self.solution = min(self._points, key=value)
        self.solution = min([self.solution, *_descents(problem, self.solution[None])], key=anywhere)
        self._slopes = where_defined(problem.hessian, np.zeros(2 * seeds.shape[1:]))(self.solution)
        self._f_star = anywhere(self.solution) + self._rounding(self.solution, self._slopes)[0]
        self.ratio = _within(problem, region, self._ratio)

    def _rounding(self, x: Array, hessian: Array) -> tuple[float, float]:
        """Of f and of ‖g‖."""
        spread = np.abs(hessian) @ np.abs(x)
        value_noise = 8 * NOISE * (abs(self._problem.value(x)) + float(spread @ np.abs(x)))
        return value_noise, 8 * NOISE * math.hypot(*spread)

    def _ratio(self, x: Array) -> float:
        """Rounded up."""
        problem = self._problem
        hessian = problem.hessian(x) if len(x) <= _MANY_VARIABLES else self._slopes
        value_noise, gradient_noise = self._rounding(x, hessian)
        gap = problem.value(x) - value_noise - self._f_star
        slope = math.hypot(*problem.gradient(x)) + gradient_noise
        return slope**2 / (2 * gap) if gap > 0 else math.inf

    def _ceiling(self, x: Array) -> float:
        """On the ratio, by intervals: a formula's terms may cancel and leave only rounding."""
        if self._problem.value_tape is None or not np.isfinite([x, self.solution]).all():
            return 0.0
        f, g = map(IntervalTape, self._problem.provisos[:2])
        here, lowest = interval_box(x, x), interval_box(self.solution, self.solution)
        try:
            gap, slopes = f.values(here)[0] - f.values(lowest)[0], g.values(here)
        except OutsideDomain:
            return math.inf
        squared = sum((slope**2 for slope in slopes), iv.zero)
        return interval_ends(squared / (2 * gap))[1] if gap.a > 0 else math.inf

    def confirmed(self, x: Array) -> Extreme:
        """The ratio at x, as evidence against any larger μ."""
        return Extreme(max(self.ratio(x), self._ceiling(x)), x)

    def _log_ratio(self, x: Array) -> tuple[float, Array]:
        g, gap = self._problem.gradient(x), self._problem.value(x) - self._f_star
        return math.log(g @ g / gap), 2 * self._problem.hessian(x) @ g / (g @ g) - g / gap

    def least(self) -> Extreme:
        from scipy.optimize import minimize

        flattest = np.linalg.eigh(self._slopes)[1][:, 0]
        steps = np.outer([-1, 1], np.geomspace(1e-6, 1, 7)).reshape(-1, 1)
        points = np.vstack([self._points, self.solution + steps * flattest])
        candidates = sorted(points, key=self.ratio)[:_REFINED]
        objective = where_defined(self._log_ratio, (math.inf, 0 * self.solution))
        options = {
            "jac": True,
            "bounds": np.transpose(self._region[:2]),
            "options": {"maxiter": 60},
        }
        candidates += [minimize(objective, x, method="L-BFGS-B", **options).x for x in candidates]
        best = self.confirmed(min(candidates, key=self.ratio))
        if best.value <= 1.001 * self.ratio(best.point):
            return best
        return min(map(self.confirmed, [*candidates, *points[::40]]), key=lambda seen: seen.value)

    def is_above(self, x: Array) -> bool:
        """Whether f(x) > f*, by far more than rounding."""
        gap = self._problem.value(x) - self._f_star
        is_clear = gap > 1e6 * self._rounding(x, self._slopes)[0] + 1e-30
        return is_clear and self._ceiling(x) < math.inf

    def is_stationary_above(self, x: Array) -> bool:
        """Whether x is a critical point with f > f*, to within rounding. Then no μ exists."""
        if (x := critical_point_near(self._problem, x)) is None:
            return False
        return self.ratio(x) < math.inf and self.is_above(x)


def critical_point_near(problem: Problem, x: Array) -> Any:
    """By Powell's method and then Newton's; None if they find none."""
    from scipy.optimize import root

    try:
        x = root(problem.gradient, x, jac=problem.hessian).x
        for _ in range(200):  # at a degenerate point, Newton's method converges slowly
            g, hessian = problem.gradient(x), problem.hessian(x)
            if not np.isfinite(g.sum() + hessian.sum()):
                break
            step = np.linalg.lstsq(hessian, g)[0]
            x = x - step
            if np.abs(step).max() <= 1e-13 * (1 + np.abs(x).max()):
                allowed = 1e-10 * np.abs(hessian) @ (1 + np.abs(x))
                is_root = (np.abs(g) <= allowed).all() and np.isfinite(problem.value(x))
                return x if is_root else None
    except (ValueError, ArithmeticError):  # outside the domain
        pass
    return None


def curvature_at(problem: Problem, region: Region, player: Side) -> Callable[[Array], float]:
    """The player's least curvature as a function of x, rounded up."""
    tape = problem.compiled_gradient(len(region.low))
    error = (tape if isinstance(tape, Tape) else tape.tape).jacobian_error

    def curvature(x: Array) -> float:
        own = player.own(problem.hessian(x))
        return float(np.linalg.eigvalsh(own)[0] + 4 * error * np.abs(own).max())

    return _within(problem, region, curvature)


def least_of(function: Callable[[Array], float], points: Array, refine: bool = True) -> Extreme:
    from scipy.optimize import minimize

    is_large = points.shape[1] > _MANY_VARIABLES
    best = sorted(points[:: 1 + is_large * len(points) // 20], key=function)[:_REFINED]
    if refine and not is_large:
        best = [
            minimize(function, x, method="Nelder-Mead", options={"maxfev": 200}).x for x in best
        ]
    point = min(best, key=function)
    return Extreme(function(point), point)
