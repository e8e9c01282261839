"""`worst_case`: a fixed-time claim is about every start, so look for the one that breaks it."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, count, number
from flowsim.core.bounds import Claim, Inequality
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.results.report import Case, Report
from flowsim.results.run import Status
from flowsim.results.search import Growth, Search
from flowsim.results.setup import Setup
from flowsim.results.summary import snapped
from flowsim.results.verdicts import Verdict
from flowsim.simulation.calls import recorded
from flowsim.simulation.interrupts import surely_interruptible
from flowsim.simulation.settings import DEFAULT_RTOL as SEARCH_RTOL
from flowsim.simulation.settings import RUN_OPTIONS, checked_setup, problem_and_start
from flowsim.simulation.single import run_from, unless_interrupted
from flowsim.verification.judge import DEFAULT_RTOL, Judge, check_claim, unjudged
from flowsim.verification.worst_case.slowest import Explorer, trend
from flowsim.verification.worst_case.tightest import suspects

_USUAL_FARTHEST = 1e12
_BEYOND = (1e18, 1e27, 1e40, 1e60, 1e90, 1e135)  # further out, V overflows
_INTERRUPTED = "The search was interrupted, so its starts were timed but not checked."


def find_centre(flow: Flow, problem: Problem, centre: ArrayLike | None, options: Any) -> Array:
    """The user's, or the known solution, or else where a run from near the origin ends."""
    if centre is None and problem.dimension is None:
        raise InputError("give a start or a centre, since a function does not say its dimension")
    near = problem.guess(centre, np.zeros(problem.dimension or 0))
    if centre is not None or problem.solution is not None:
        return near
    for start in (near + shift * np.linspace(1, 1.3, len(near)) for shift in (0.7, -0.7, 30)):
        with np.errstate(all="ignore"):
            if not math.isfinite(problem.value(start)):
                continue
        run = run_from(flow, problem, checked_setup(flow, problem, start, **options), start)
        if unless_interrupted(run).status == Status.SETTLED:
            return snapped(run.final_x)
    return near


def _explore(explorer: Explorer, distances: list[float], goes_beyond: bool) -> None:
    """Outwards, until two distances in a row cannot be resolved, or the time has levelled off."""
    missed = 0
    for distance in [*distances, *(_BEYOND if goes_beyond else ())]:
        times = [timed.time for timed in explorer.slowest.values()]
        is_level = len(times) > 3 and abs(times[-1] - times[-2]) <= 1e-6 * times[-1]
        if distance > distances[-1] and (is_level or missed):
            break
        explorer.survey(distance)
        missed = 0 if distance in explorer.slowest else missed + 1
        if missed >= 2 and explorer.slowest:
            break
    explorer.refine()


def _is_telling(case: Case) -> bool:
    """Not if rounding or the budget kept it from a verdict that the premise would allow."""
    if case.verdict == Verdict.VIOLATED:
        return True
    is_open = case.verdict == Verdict.INCONCLUSIVE == case.findings["assumptions"].verdict
    return case.run.status == Status.SETTLED and (is_open or case.verdict != Verdict.INCONCLUSIVE)


def _judged(
    explorer: Explorer, setup: Setup, claim: Claim | None
) -> tuple[Judge, dict[float, str]]:
    """The slowest runs again, more tightly; and why each other distance is not resolved."""
    flow, problem, centre = explorer.flow, explorer.problem, explorer.centre
    stuck = {d: timed for d, timed in explorer.stuck.items() if timed.time > -math.inf}
    kept = list((explorer.slowest or stuck).items())
    if not kept:
        reason = next(reversed(explorer.stuck.values())).failure
        raise InputError(f"no start around the centre could be run: {reason}")

    def run(offset: Array, is_stuck: bool = not explorer.slowest) -> Any:
        allowed = explorer.sparing(setup, 3) if is_stuck else setup
        return unless_interrupted(run_from(flow, problem, allowed, centre + offset))

    judge = Judge(flow, problem, setup, claim, [run(timed.offset) for _, timed in kept])
    obstacles = {d: t.failure for d, t in explorer.stuck.items() if d not in explorer.slowest}
    for (distance, _), case in zip(kept, judge.cases, strict=True):
        if not _is_telling(case):
            unclear = [f.message for f in case.findings.values() if f.verdict == case.verdict]
            obstacles[distance] = unclear[0] if case.run.status == "settled" else case.run.message
    if stuck and explorer.slowest and judge.claimed is not None:  # it may be late already
        for timed in (min(stuck.items())[1], max(stuck.values(), key=lambda timed: timed.time)):
            judge.add(run(timed.offset, is_stuck=True))
    return judge, obstacles


def _search(explorer: Explorer, obstacles: dict[float, str]) -> Search:
    """What the explorer saw, with no trend as yet."""
    tried = sorted({*explorer.slowest, *explorer.stuck})
    resolved = [distance for distance in explorer.slowest if distance not in obstacles]
    span = (min(resolved), max(resolved)) if resolved else None
    first_gap = min((d for d in obstacles if not span or d > span[0]), default=None)
    return Search(
        centre=explorer.centre,
        distances=np.array(tried),
        times=np.array([explorer.slowest[d].time if d in resolved else math.nan for d in tried]),
        resolved=span,
        obstacle="" if first_gap is None else f"Not {first_gap:.3g}: {obstacles[first_gap]}",
        growth=Growth.UNKNOWN,
        limit=None,
        runs=explorer.runs,
        untimed=explorer.untimed,
        interrupted=False,
    )


def _checked(explorer: Explorer, setup: Setup, claim: Claim | None, seed: int) -> Report:
    """The slowest starts and the suspect points, judged."""
    flow, problem, centre = explorer.flow, explorer.problem, explorer.centre
    ray = explorer.along_slowest() if explorer.slowest else (np.empty(0), np.empty(0))
    judge, obstacles = _judged(explorer, setup, claim)
    search = _search(explorer, obstacles)
    if search.resolved and isinstance(judge.claimed, Inequality):
        with np.errstate(all="ignore"):
            starts = suspects(judge.tracer, problem, judge.claimed, centre, search.resolved, seed)
        for start in starts:
            judge.add(unless_interrupted(run_from(flow, problem, setup, start)))
    judge.cases = [case for case in judge.cases if _is_telling(case)] or judge.cases
    is_resolved = np.isin(ray[0], search.distances[~np.isnan(search.times)])
    growth, limit = trend(*(part[is_resolved] for part in ray))
    search = search._replace(growth=growth, limit=limit)
    return dataclasses.replace(judge.report(many=True), search=search)


@recorded(*RUN_OPTIONS)
def worst_case(
    flow: Flow,
    problem: Problem | None = None,
    *,
    claim: Claim | None = None,
    nearest: float = 1e-6,
    farthest: float | None = None,
    centre: ArrayLike | None = None,
    effort: int = 1,
    seed: int = 0,
    **options: Any,
) -> Report:
    """Search directions and distances for the slowest start, and for one that breaks the claim.

    The report holds the slowest start at each distance, checked as by `verify`, and a ``search``.

    Args:
        claim: As for `verify`.
        nearest: The least distance from the centre.
        farthest: The greatest. By default 1e12, and on while the time grows and float64 allows.
        centre: By default the solution.
        effort: Multiplies the number of runs, which is a few hundred.
        options: Those of `simulate`.
    """
    problem, start = problem_and_start(flow, problem, None)
    if start is not None:
        raise InputError("worst_case takes no start; use verify")
    check_claim(flow, claim)
    near = number("nearest", nearest, 1e-100, 1e140)
    far = max(near, _USUAL_FARTHEST) if farthest is None else number("farthest", farthest, 0, 1e150)
    if far < near:
        raise InputError(f"farthest must be at least nearest, {near:g}, not {far:g}")
    effort, seed = count("effort", effort, 1, 1000), count("seed", seed, 0)
    middle = find_centre(flow, problem, centre, options)
    setup = checked_setup(flow, problem, middle, **{"rtol": DEFAULT_RTOL, **options})
    rough = checked_setup(flow, problem, middle, **{"rtol": SEARCH_RTOL, **options})
    explorer = Explorer(flow, problem, rough, middle, effort, seed)
    steps = min(max(round(math.log10(far / near) / 1.5), 5), 20) if far > near else 0
    try:
        with surely_interruptible():
            distances = np.geomspace(near, far, 1 + steps).tolist()
            _explore(explorer, distances, farthest is None and far == _USUAL_FARTHEST)
            return _checked(explorer, setup, claim, seed)
    except KeyboardInterrupt:
        if explorer.latest is None:
            raise
        runs = [timed.run for timed in explorer.slowest.values() if timed.run] or [explorer.latest]
        search = _search(explorer, {})._replace(interrupted=True)
        return dataclasses.replace(unjudged(flow, rough, claim, runs, _INTERRUPTED), search=search)
