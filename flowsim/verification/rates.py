"""`linear_rate`: gradient descent under the PL inequality and L-smoothness.

A step η < 2/L multiplies f − f* by at most 1 − 2ημ(1 − Lη/2).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError
from flowsim.definitions.flows.methods import Method, as_method
from flowsim.definitions.problems.base import Problem, checked_problem
from flowsim.discrete.iteration import iterate
from flowsim.results.certificate import Certificate
from flowsim.results.iterates import Iterates
from flowsim.results.rate import RateReport
from flowsim.results.run import Status
from flowsim.results.verdicts import Finding, MuSource, Verdict
from flowsim.simulation.calls import recorded
from flowsim.simulation.settings import DEFAULT_GTOL
from flowsim.solvers.control import NOISE
from flowsim.verification.constants.certificate import certify


def _premise(certificate: Certificate, mu: float, step: float, is_stated: bool) -> Finding:
    found, smoothness = certificate.findings["mu"], certificate.constants["L"]
    if found.verdict in (Verdict.VIOLATED, Verdict.NOT_APPLICABLE):
        return found._replace(verdict=Verdict.NOT_APPLICABLE)
    if step * smoothness.value >= 2:
        message = f"The rate needs a step below 2/L = {2 / smoothness.value:.6g}."
        return Finding(Verdict.NOT_APPLICABLE, message, point=smoothness.point)
    constants = f"mu = {mu:.6g} and L = {smoothness.value:.6g}"
    if smoothness.proved is None or not (is_stated or found.verdict == Verdict.HOLDS):
        return Finding(Verdict.INCONCLUSIVE, f"Of {constants}, one is only an estimate.")
    return Finding(Verdict.HOLDS, f"{constants}, {certificate.region}.")


def _check_rate(run: Iterates, gap: Array, rounding: Array, factors: Array) -> Finding:
    """From each iterate that was kept to the next."""
    allowed = (gap + rounding)[:-1] * factors
    if (late := np.flatnonzero((gap - rounding)[1:] > allowed * (1 + 1e-9))).size:
        k = late[0] + 1
        message = f"After {run.k[k]} steps f - f* is {gap[k]:.6g}, above {allowed[k - 1]:.6g}."
        return Finding(Verdict.VIOLATED, message, float(run.k[k]), run.x[k])
    if run.status not in (Status.SETTLED, Status.HORIZON):
        return Finding(Verdict.INCONCLUSIVE, f"The run failed: {run.status}.")
    return Finding(Verdict.HOLDS, f"f - f* shrinks that fast in all {run.k[-1]} steps.")


@recorded()
def linear_rate(
    method: Method | Mapping[str, Any],
    problem: Problem,
    x0: ArrayLike,
    *,
    steps: int = 2000,
    gtol: float = DEFAULT_GTOL,
) -> RateReport:
    """Run gradient descent, certify μ and L around its iterates, and check its linear rate."""
    method, problem = as_method(method), checked_problem(problem)
    is_noisy = method.batch_size or method.noise or method.temperature
    if (
        method.flow is None
        or method.flow.name != "gradient"
        or method.implicit
        or is_noisy
        or problem.maximize
    ):
        raise InputError("the linear rate is a guarantee of plain 'gd', in minimisation")
    run = iterate(method, problem, x0, steps=steps, gtol=gtol)
    sizes = method.flow.parameters["c"] * np.array(
        [method.step_at(k, steps) for k in range(run.k[-1])]
    )
    tame = run.x[:3] if run.status == Status.DIVERGENCE else run.x
    spare = 0.01 * np.ptp(tame, axis=0) + 1e-3
    box = np.column_stack([tame.min(axis=0) - spare, tame.max(axis=0) + spare])
    certificate, stated = certify(problem, box, centre=tame[-1], max_boxes=2000), problem.stated_mu
    mu, smoothness = stated or certificate.mu, certificate.smoothness
    premise = _premise(certificate, mu, sizes.max(initial=method.step), stated is not None)
    with np.errstate(all="ignore"):
        logs = np.log(np.maximum(1 - 2 * sizes * mu * (1 - smoothness * sizes / 2), 1e-300))
        shrinkage = np.append(0, np.cumsum(logs))[run.k]
        gap = run.value - (f_star := problem.value(certificate.solution))
        rounding = (
            100 * NOISE * (abs(f_star) + np.abs(run.value) + smoothness * np.sum(run.x**2, axis=1))
        )
        holds = premise.verdict == Verdict.HOLDS
        rate = (
            _check_rate(run, gap, rounding + 1e-25, np.exp(np.diff(shrinkage)))
            if holds
            else premise
        )
        applies = premise.verdict != Verdict.NOT_APPLICABLE
        envelope = gap[0] * np.exp(shrinkage) if applies else np.nan * gap
    is_proved = certificate.findings["mu"].verdict == Verdict.HOLDS
    return RateReport(
        setup=run.setup,
        mu=mu,
        mu_source=MuSource.STATED if stated and not is_proved else certificate.mu_source,
        smoothness=smoothness,
        k=run.k.astype(float),
        gap=gap,
        envelope=envelope,
        found={"assumptions": premise, "rate": rate},
    )
