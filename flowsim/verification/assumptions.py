"""Whether a guarantee applies to a problem, and with which μ."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowsim.core.bounds import Claim, TimeBound
from flowsim.definitions.flows.declaration import Guarantee
from flowsim.definitions.problems.base import Problem
from flowsim.results.certificate import bound_text
from flowsim.results.region import Region
from flowsim.results.run import Endpoint, Run, Status
from flowsim.results.verdicts import Finding, MuSource, Scope, Verdict
from flowsim.verification import refute_mu as challenge
from flowsim.verification.constants.domain import lower_minimum_beyond
from flowsim.verification.constants.estimates import Extreme, Side
from flowsim.verification.constants.proofs import Effort, curvature
from flowsim.verification.lyapunov import Trace
from flowsim.verification.mu_for_runs import find_mu


class Premise(NamedTuple):
    finding: Finding
    mu: float | None = None
    source: MuSource | None = None
    region: Region | None = None  # where μ is proved, unless everywhere
    scope: Scope = Scope.THESE_STARTS  # the most that a verdict can cover


def _inapplicable(message: str, point: np.ndarray | None = None) -> Finding:
    return Finding(Verdict.NOT_APPLICABLE, message, point=point)


def _place(point: np.ndarray) -> str:
    return np.array2string(point, precision=6, separator=", ", threshold=8, max_line_width=200)


def _refute(
    problem: Problem, runs: Sequence[Run], traces: Sequence[Trace], mu: float
) -> Extreme | None:
    if problem.maximize:
        return challenge.game_failure(problem, runs, mu, search=True)
    for trace in traces:
        if failure := challenge.pl_failure_on_path(trace, runs[0].dimension, mu):
            return failure
    return challenge.pl_failure_off_path(problem, runs, mu)


def _evident_failure(problem: Problem, runs: Sequence[Run]) -> Finding | None:
    """A reason why no μ at all can exist."""
    if problem.facts.no_mu:
        return _inapplicable(
            f"No mu exists: {problem.facts.no_mu}.", next(iter(problem.saddles), None)
        )
    if problem.maximize:
        if failure := challenge.game_failure(problem, runs, 0.0, search=False):
            return _inapplicable(
                f"The game is not convex-concave at x = {_place(failure.point)}.", failure.point
            )
        return None
    for run in runs:
        if run.endpoint == Endpoint.SADDLE:
            return _inapplicable(
                f"No mu exists: f has a saddle at x = {_place(run.x[-1])}.", run.x[-1]
            )
    return None


def _hidden_minimum(problem: Problem, runs: Sequence[Run]) -> Finding | None:
    if problem.maximize or not problem.is_restricted:
        return None
    end = min((run.final_x for run in runs if run.status == Status.SETTLED), key=problem.value)
    x = lower_minimum_beyond(problem, end, challenge.points_around(problem, runs))
    if x is None:
        return None
    return _inapplicable(
        f"No mu exists: the run ends at x = {_place(end)}, but f has a lower minimum at "
        f"x = {_place(x)}, beyond a pole or a gap in its domain.",
        end,
    )


def _found(
    problem: Problem, runs: Sequence[Run], traces: Sequence[Trace], condition: str
) -> Premise:
    height = 0.0 if problem.maximize else float(np.nanmax([trace.v[0] for trace in traces]))
    (proved, seen, point), region, traps = find_mu(problem, runs, height)
    if region.is_bounded and (hidden := _hidden_minimum(problem, runs)):
        return Premise(hidden)
    if proved is not None:
        message = f"{condition} is proved with mu = {bound_text(proved)}, {region}."
        finding = Finding(Verdict.HOLDS, message)
        if not region.is_bounded:
            return Premise(finding, proved, MuSource.PROVED, scope=Scope.ALL_STARTS)
        covers = traps and not np.any(runs[0].setup.options["v0"])
        scope = Scope.REGION if covers else Scope.THESE_STARTS
        return Premise(finding, proved, MuSource.PROVED, region, scope)
    if seen <= 0:
        return Premise(_inapplicable(f"{condition} fails for any mu at {_place(point)}.", point))
    if not 1e-100 < seen < 1e100:
        return Premise(Finding(Verdict.INCONCLUSIVE, "No mu was found. State mu if you know it."))
    message = f"mu = {seen:.6g} is only an estimate, from a search. State mu if you know it."
    return Premise(Finding(Verdict.INCONCLUSIVE, message, point=point), seen, MuSource.ESTIMATED)


def _convexity(guarantee: Guarantee, problem: Problem, runs: Sequence[Run]) -> Premise:
    n, is_strong = runs[0].dimension, guarantee.needs == "strongly-convex"
    points = np.vstack([runs[0].x0, challenge.points_around(problem, runs)])
    proved, seen, point = curvature(
        problem, Region.everywhere(n), Side.whole(n), points, Effort(1e-3, 100)
    )
    need = (
        f"strongly convex with mu >= {guarantee.least_mu:g}"
        if guarantee.least_mu
        else guarantee.needs.replace("-", " ")
    )
    # Rounding may excuse what was seen, but adds nothing to what is proved.
    rounding = 1e-14 * n * float(np.abs(problem.hessian(runs[0].final_x)).max())
    wanted = guarantee.least_mu * (1 - 1e-9) if is_strong else 0.0
    is_proved = proved is not None and proved * (1 + problem.facts.mu_slack) >= wanted
    is_proved = is_proved and bool(proved or not is_strong)
    if not is_proved and seen < (max(wanted - rounding, rounding) if is_strong else -rounding):
        return Premise(
            _inapplicable(
                f"f is not {need}: its curvature is {seen:.6g} at x = {_place(point)}.", point
            )
        )
    if problem.facts.no_mu and problem.is_quadratic(n):
        return Premise(_inapplicable(f"The guarantee needs a minimum, but {problem.facts.no_mu}."))
    if not is_proved:
        message = f"f seems to be {need}, but that is not proved."
        return Premise(Finding(Verdict.INCONCLUSIVE, message), max(seen, 0.0), MuSource.ESTIMATED)
    finding = Finding(Verdict.HOLDS, f"f is proved to be {need}.")
    return Premise(finding, proved, MuSource.PROVED, scope=Scope.ALL_STARTS)


def check_assumptions(
    guarantee: Guarantee, problem: Problem, runs: Sequence[Run], traces: Sequence[Trace]
) -> Premise:
    facts, stated, is_game = problem.facts, problem.stated_mu, bool(problem.maximize)
    condition = "Strong convexity-concavity" if is_game else "The PL inequality"
    if guarantee.needs == "nothing":
        free = Finding(Verdict.HOLDS, "Nothing is assumed of the objective.")
        return Premise(free, scope=Scope.ALL_STARTS)
    if is_game != (guarantee.needs == "convex-concave"):
        kind = "minimisation, not games" if is_game else "games; name the variables to maximize"
        return Premise(
            _inapplicable(f"This flow's guarantee ({guarantee.source}) is about {kind}.")
        )
    if guarantee.needs in ("convex", "strongly-convex"):
        return _convexity(guarantee, problem, runs)
    if facts.proved_mu is not None and facts.bears_out(stated or 0.0):
        mu = min(stated or math.inf, facts.proved_mu)
        return Premise(
            Finding(Verdict.HOLDS, f"{condition} is proved with mu = {bound_text(mu)}."),
            mu,
            MuSource.PROVED,
            scope=Scope.ALL_STARTS,
        )
    if stated is not None and (failure := _refute(problem, runs, traces, stated)):
        message = (
            f"{condition} fails with the stated mu = {stated:.6g}: "
            f"at x = {_place(failure.point)} it needs mu <= {failure.value:.6g}."
        )
        return Premise(_inapplicable(message, failure.point), stated, MuSource.STATED)
    if finding := _evident_failure(problem, runs):
        return Premise(finding, stated, None if stated is None else MuSource.STATED)
    if stated is not None:
        message = f"{condition} with the stated mu = {stated:.6g} survived a search."
        return Premise(Finding(Verdict.HOLDS, message), stated, MuSource.STATED)
    if facts.mu is not None:
        message = (
            f"mu = {facts.mu:.6g} is only an estimate: {facts.doubt}. State mu if you know it."
        )
        return Premise(Finding(Verdict.INCONCLUSIVE, message), facts.mu, MuSource.ESTIMATED)
    if any(run.status == Status.SETTLED for run in runs):
        return _found(problem, runs, traces, condition)
    return Premise(Finding(Verdict.INCONCLUSIVE, "No run settled, so no mu was sought. State mu."))


def check_claim_applies(claim: Claim, traces: Sequence[Trace]) -> Premise:
    """A user's own claim about V assumes that V is not negative. One about time assumes nothing."""
    for trace in () if isinstance(claim, TimeBound) else traces:
        if (negative := np.flatnonzero(trace.v + trace.v_error < -1e-280)).size:
            point = trace.z[negative[0]]
            return Premise(_inapplicable(f"V is negative at {_place(point)}.", point))
    return Premise(Finding(Verdict.HOLDS, "The claim is checked as given, and needs no mu."))
