"""`escape`: how long a flow stays near a saddle."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.analyses.critical_points import classified, critical_points
from flowsim.analyses.saddle_bounds import BOUND_NAMES, escape_bounds, is_proved
from flowsim.core.arguments import Array, InputError, array, count, number
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.flows.registry import related_flow
from flowsim.definitions.problems.base import Problem, checked_problem
from flowsim.results.escape import Escape
from flowsim.results.run import Run, Status
from flowsim.results.summary import exact_text, snapped
from flowsim.results.verdicts import Finding, Verdict
from flowsim.simulation.calls import recorded
from flowsim.simulation.settings import RUN_OPTIONS, checked_setup
from flowsim.simulation.single import run_from, unless_interrupted
from flowsim.verification.constants.estimates import critical_point_near
from flowsim.verification.lyapunov import row_lengths
from flowsim.verification.worst_case.ascent import climb, random_directions, unit

_TIE = 1e-4
_BRIEF = 10_000  # evaluations


def time_in_ball(run: Run, centre: Array, radius: float) -> tuple[float, Array]:
    """The time over all visits, and where the last one ends. NaN if the run ends inside."""

    def is_inside(positions: Array) -> Any:
        offsets = run.path.states(positions)[:, : len(centre)] - centre
        return row_lengths(offsets) < radius

    positions = run.path.samples()
    inside = is_inside(positions)
    if inside[-1] or not inside.any():
        return math.nan if inside[-1] else 0.0, run.final_x
    changes = np.flatnonzero(inside[:-1] != inside[1:])
    crossings = positions[changes]
    for bit in (positions[1] - positions[0]) * 0.5 ** np.arange(1, 22):
        crossings = crossings + bit * (is_inside(crossings + bit) == inside[changes])
    time = run.path.times(crossings) @ np.where(inside[changes], 1.0, -1.0)
    return float(time), run.path.states(crossings[-1])[0, : len(centre)]


class _Ball:
    def __init__(self, problem: Problem, saddle: Array, radius: float, options: Any) -> None:
        self._problem, self._saddle, self._radius, self._options = problem, saddle, radius, options
        values, vectors = np.linalg.eigh(problem.hessian(saddle))
        self._unstable = vectors[:, 0]
        self._stable = vectors[:, np.argmax(values > 0)] * (values[-1] > 0)
        # The closest that a start can be to the saddle, and still differ from it.
        self._depth = max(1e-100 * radius, 1e-13 * np.abs(saddle).max())

    def _visit(self, flow: Flow, offset: Array) -> tuple[float, Array]:
        start = self._saddle + offset
        # What a run does once it is far away, such as diverging, needs no great budget.
        for options in ({"max_evaluations": _BRIEF, **self._options}, self._options):
            setup = checked_setup(flow, self._problem, start, **options)
            run = unless_interrupted(run_from(flow, self._problem, setup, start))
            if (
                run.status != Status.BUDGET
                or math.dist(run.final_x, self._saddle) > 10 * self._radius
            ):
                break
        time, end = time_in_ball(run, self._saddle, self._radius)
        is_trapped = run.status == Status.SETTLED and run.endpoint == "minimum"
        return math.inf if math.isnan(time) and is_trapped else time, end - self._saddle

    def time_from_shared_start(self, flow: Flow, tilt: float) -> float:
        return self._visit(flow, self._radius * (self._stable + tilt * self._unstable))[0]

    def _near_stable_manifold(self, flow: Flow) -> list[Array]:
        """A run there arrives at the saddle before it leaves. Bisect on the side that it takes."""
        low, high, offsets = -3.0, 2.9, []
        for _ in range(52 if self._stable.any() else 0):
            offsets.append(self._radius * unit(self._stable + (low + high) / 2 * self._unstable))
            is_ahead = self._visit(flow, offsets[-1])[1] @ self._unstable > 0
            low, high = (low, (low + high) / 2) if is_ahead else ((low + high) / 2, high)
        return [*offsets[-12::3], self._radius * self._stable + self._depth * self._unstable]

    def longest(self, flow: Flow, effort: int, rng: np.random.Generator) -> tuple[float, Array]:
        """From the ball's edge, and from its very middle. Runs into the saddle do not count."""

        def score(offset: Array) -> float:
            time = self._visit(flow, offset)[0]
            return -math.inf if math.isnan(time) else time

        n = len(self._saddle)
        ways = [self._unstable, -self._unstable, *random_directions(n, 6 * n * effort, rng)]
        groups = (
            [*self._near_stable_manifold(flow), *(self._radius * way for way in ways)],
            [self._depth * way for way in ways],
        )
        peaks = [climb(score, max(group, key=score), 15 * n * effort, rng) for group in groups]
        time, offset = max(peaks, key=lambda peak: peak[0])
        return time if time >= 0 else math.nan, self._saddle + offset


def _checked_saddle(problem: Problem, saddle: ArrayLike | None) -> Array:
    if problem.maximize:
        raise InputError("escape is about minimisation, not games")
    if saddle is None:
        found = problem.saddles or list(critical_points(problem).of_kind("saddle", "maximum"))
        if not found:
            raise InputError("no saddle was found within ±10; give a point near one as saddle")
        return min(found, key=np.linalg.norm)
    x = critical_point_near(problem, problem.point(array("saddle", saddle, 1), "saddle"))
    if x is None or (kind := classified(problem, x)[0]) not in ("saddle", "maximum"):
        seen = "none was found" if x is None else f"the one at {exact_text(x)} is {kind!r}"
        raise InputError(f"saddle must be near a non-degenerate saddle; of critical points, {seen}")
    return snapped(x)


def _finding(radii: Array, longest: Array, starts: Array, bound: Array, proved: bool) -> Finding:
    if np.isnan(ratios := longest / bound).all():
        return Finding(Verdict.INCONCLUSIVE, "No ball is small enough for the bound to apply.")
    k = np.nanargmax(ratios)
    seen = f"At radius {radii[k]:.4g} a run stays for {longest[k]:.6g}, against {bound[k]:.6g}."
    if ratios[k] > 1 + _TIE:
        message = f"{seen} It starts from {exact_text(starts[k])}"
        return Finding(Verdict.VIOLATED, message, longest[k], starts[k], 1 / ratios[k])
    if not proved:
        return Finding(Verdict.INCONCLUSIVE, f"{seen} But k1 and k2 are only estimates.")
    return Finding(Verdict.HOLDS, f"{seen} That is the closest.", margin=1 / ratios[k])


@recorded(*RUN_OPTIONS)
def escape(
    flow: Flow,
    problem: Problem,
    saddle: ArrayLike | None = None,
    *,
    radii: ArrayLike = (1e-6, 1e-4, 1e-2, 1e-1),
    beside: Sequence[Flow | str | Mapping[str, Any]] = ("genflow-m", "gradient"),
    tilt: float = 1e-6,
    effort: int = 1,
    seed: int = 0,
    **options: Any,
) -> Escape:
    """Search for the longest time in a ball around a saddle, and hold it against Theorem 3.

    Args:
        saddle: A point near it. By default, the saddle nearest the origin.
        beside: Other flows to time. One that is named takes this flow's p, q and gains.
        tilt: Their shared start is on the ball, this share of the radius off the stable direction.
        effort: Multiplies the number of runs.
        options: Those of `simulate`.
    """
    sizes, tilt = array("radii", radii, 1), number("tilt", tilt, 0, 1)
    effort, rng = count("effort", effort, 1, 1000), np.random.default_rng(count("seed", seed, 0))
    with np.errstate(all="ignore"):
        centre = _checked_saddle(checked_problem(problem), saddle)
        setup = checked_setup(flow, problem, centre, **options)
        if sizes.min() < (least := max(1e-100, 1e-9 * np.abs(centre).max())) or sizes.max() > 1e50:
            raise InputError(f"radii must lie between {least:.1g} and 1e50 at this saddle")
        flows = [flow, *(related_flow(other, flow) for other in beside)]
        balls = [_Ball(problem, centre, radius, options) for radius in sizes.tolist()]
        found = [ball.longest(flow, effort, rng) for ball in balls]
        longest, starts = map(np.array, zip(*found, strict=True))
        times = [[ball.time_from_shared_start(each, tilt) for ball in balls] for each in flows]
        bounds, proved = {}, is_proved(problem, len(centre))
        if flow.name == "genflow" and flow.recipe:
            columns = np.transpose([escape_bounds(flow, problem, centre, r) for r in sizes])
            bounds = dict(zip(BOUND_NAMES, columns, strict=True))
        findings = {name: _finding(sizes, longest, starts, b, proved) for name, b in bounds.items()}
    names = [each.name for each in flows]
    return Escape(
        setup=setup,
        saddle=centre,
        eigenvalues=np.linalg.eigvalsh(problem.hessian(centre)),
        radii=sizes,
        longest=longest,
        starts=starts,
        bounds=bounds,
        flows=[each.name if names.count(each.name) == 1 else repr(each) for each in flows],
        times=np.array(times),
        found=findings
        or {"bounds": Finding(Verdict.NOT_APPLICABLE, "Theorem 3 is about genflow.")},
    )
