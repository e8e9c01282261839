"""A guarantee that V stays under an envelope in time, which needs no derivative of V."""

import math

import numpy as np

from flowsim.core.arguments import Array
from flowsim.core.bounds import Envelope
from flowsim.definitions.flows.declaration import Flow, Guarantee, State
from flowsim.definitions.flows.registry import flow as named_flow
from flowsim.definitions.problems.base import Problem
from flowsim.results.report import Case
from flowsim.results.run import Run, Status
from flowsim.results.verdicts import Finding, Verdict
from flowsim.simulation.single import simulate, unless_interrupted
from flowsim.solvers.control import NOISE

_SAMPLES = 3000


def _finding(run: Run, t: Array, z: Array, v: Array, error: Array, allowed: Array) -> Finding:
    ratios = np.where(v > error, (v - error) / allowed, 0.0)
    if ratios[k := np.argmax(ratios)] > 1 + 100 * run.setup.options["rtol"]:
        message = f"At t = {t[k]:.6g}, V = {v[k]:.6g} is above its envelope of {allowed[k]:.6g}."
        return Finding(Verdict.VIOLATED, message, float(t[k]), z[k], float(1 / ratios[k]))
    if run.status not in (Status.SETTLED, Status.HORIZON) or not np.isfinite(v).all():
        return Finding(Verdict.INCONCLUSIVE, f"The path is incomplete. {run.message}")
    message = f"V is at most {ratios[k]:.6g} of its envelope, up to t = {t[-1]:.6g}."
    return Finding(Verdict.HOLDS, message, margin=float(1 / ratios[k]))


def envelope_case(
    flow: Flow, problem: Problem, run: Run, envelope: Envelope, premise: Finding
) -> Case:
    guarantee: Guarantee | None = flow.guarantee
    assert guarantee is not None
    assert guarantee.scale is not None
    solution = run.final_x if guarantee.needs == "nothing" else problem.solution
    if solution is None:
        descent = unless_interrupted(simulate(named_flow("gradient"), problem, run.final_x))
        if descent.status != Status.SETTLED:
            premise = Finding(Verdict.INCONCLUSIVE, f"No minimiser was found. {descent.message}")
        solution = descent.final_x
    f_star, n = problem.value(solution), run.dimension
    _, t, z = run.sampled(_SAMPLES)

    def state(t: float, z: Array) -> State:
        s = flow.form.state(t, z, problem.gradient(z[:n]))
        s.gap, s.offset = problem.value(s.x) - f_star, s.x - solution
        return s

    v = np.array([guarantee.lyapunov(state(*sample)) for sample in zip(t, z, strict=True)])
    if guarantee.needs == "nothing":  # V is a distance
        error = 10 * run.setup.options["rtol"] * np.abs(z[:, :n]).max(axis=1)
    else:
        spread = np.abs(solution) @ np.abs(problem.hessian(solution)) @ np.abs(solution)
        error = np.full(len(t), 100 * NOISE * (abs(f_star) + spread) + 1e-30)
    allowed = guarantee.scale(state(0.0, z[0])) * envelope.at(t)
    allowed = np.where(np.isnan(allowed), math.inf, allowed)
    found = _finding(run, t, z, v, error, allowed) if premise.verdict == Verdict.HOLDS else premise
    return Case(run, t, v, {}, {"assumptions": premise, "envelope": found}, allowed)
