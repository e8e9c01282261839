"""`simulate`: one flow on one problem from one start."""

import math

import numpy as np
from numpy.typing import ArrayLike

from flowsim.arguments import Array, InputError, count, number, unknown_name
from flowsim.flows.declaration import Flow
from flowsim.problems.base import Problem
from flowsim.results.run import Endpoint, Run, Status
from flowsim.simulation.assembly import Assembly, assembled
from flowsim.simulation.confirmation import Attempt, confirmed, refined
from flowsim.simulation.driver import Driver, Outcome
from flowsim.simulation.endpoint import classify
from flowsim.solvers.catalogue import SOLVERS, Solver

DEFAULT_GTOL = 1e-7
DEFAULT_RTOL = 1e-6

_MESSAGES = {
    Status.HORIZON: "The run reached t_end before it settled.",
    Status.BUDGET: "The work budget ran out at t = {t:.6g}. If the flow orbits, set t_end; "
    "if it is still converging, raise max_evaluations.",
    Status.DIVERGENCE: "The run diverged by t = {t:.6g}. Is the objective bounded below?",
    Status.NON_FINITE: "The gradient, its Jacobian or the law is NaN or overflows at t = {t:.6g}. "
    "Check the objective's domain, or start nearer.",
    Status.ROUNDING: "At t = {t:.6g} rounding in x hides the gradient. "
    "Shift the variables so that the solution is near 0, or raise gtol.",
    Status.STALLED: "No step succeeded at t = {t:.6g}. Is the objective smooth there?",
    Status.UNCONFIRMED: "Runs at successively tighter tolerances did not agree.",
    Status.INTERRUPTED: "The run was interrupted at t = {t:.6g}.",
}


def _message(outcome: Outcome, endpoint: Endpoint, problem: Problem, solver: Solver) -> str:
    if outcome.status != Status.SETTLED:
        advice = (
            " The default solver may succeed."
            if solver.general
            and outcome.status
            in (Status.BUDGET, Status.STALLED, Status.NON_FINITE, Status.UNCONFIRMED)
            else ""
        )
        return _MESSAGES[outcome.status].format(t=outcome.end.t) + advice
    message = "The run settled" + ("." if endpoint == Endpoint.UNKNOWN else f" at a {endpoint}.")
    if outcome.remark:
        message += f" Its settling time is unknown: {outcome.remark}."
    return message


def _solve(
    assembly: Assembly,
    flow: Flow,
    z0: Array,
    solver: Solver,
    gtol: float,
    rtol: float,
    horizon: float,
    budget: int,
) -> Attempt:
    def solve(tolerance: float, allowance: int) -> Attempt:
        stepper = solver.start(assembly.system, flow.law, z0, tolerance, allowance)
        outcome, path = Driver(assembly.system, flow.law, stepper, gtol, tolerance, horizon).run()
        if any(callback.interrupted for callback in assembly.callbacks):
            outcome.status = Status.INTERRUPTED
        return Attempt(outcome, path, stepper.evaluations)

    return (confirmed if solver.general else refined)(solve, rtol, budget)


def simulate(
    flow: Flow,
    problem: Problem,
    x0: ArrayLike,
    *,
    v0: ArrayLike | None = None,
    t_end: float | None = None,
    gtol: float = DEFAULT_GTOL,
    rtol: float = DEFAULT_RTOL,
    solver: str = "auto",
    max_evaluations: int | None = None,
) -> Run:
    """Integrate ``flow`` on ``problem`` from ``x0`` until it settles.

    A numerical failure, or Ctrl-C, gives a `Run` with a status and the path so far.

    Args:
        v0: The initial momentum, for a flow that has one. Zero by default.
        t_end: Stop at this time unless the run has settled by then.
        gtol: The run has settled when the norm of the drive r falls to this and stays there.
        rtol: The relative accuracy to aim for in the times.
        solver: "auto" for the compiled integrator, or a method of SciPy's ``solve_ivp``.
        max_evaluations: The work budget, in evaluations of the gradient.
    """
    if not isinstance(flow, Flow):
        raise InputError(f"flow must be a Flow, such as flowsim.flow('genflow'), not {flow!r}")
    if not isinstance(problem, Problem):
        raise InputError(
            f"problem must be a Problem, such as flowsim.expression('x^2'), not {problem!r}"
        )
    if solver not in SOLVERS:
        raise unknown_name("solver", solver, SOLVERS)
    chosen = SOLVERS[solver]
    gtol, rtol = number("gtol", gtol, 1e-250), number("rtol", rtol, 1e-14, 0.5)
    horizon = math.inf if t_end is None or t_end == math.inf else number("t_end", t_end, 0)
    budget = (
        chosen.budget
        if max_evaluations is None
        else count("max_evaluations", max_evaluations, 1, 10**18)
    )
    z0 = flow.initial_state(x0, v0)
    n = len(z0) // (1 + len(flow.blocks))
    with np.errstate(all="ignore"):  # trial steps may leave the domain, and are then rejected
        problem.check_start(z0[:n])
        with assembled(flow.form, problem, z0) as assembly:
            outcome, path, evaluations = _solve(
                assembly, flow, z0, chosen, gtol, rtol, horizon, budget
            )
        endpoint = Endpoint.UNKNOWN
        if (
            outcome.status == Status.SETTLED
            and assembly.drives_gradient
            and outcome.hessian is not None
        ):
            hessian = (
                problem.signs(n)[:, None] * outcome.hessian if problem.maximize else outcome.hessian
            )
            endpoint = classify(assembly.system, hessian, outcome.governed)
    return Run(
        flow=repr(flow),
        problem=problem.name,
        solver=solver,
        gtol=gtol,
        status=outcome.status,
        message=_message(outcome, endpoint, problem, chosen),
        endpoint=endpoint,
        time_to_tol=outcome.time_to_tol,
        settling_time=outcome.settling_time,
        time_error=outcome.time_error,
        evaluations=evaluations,
        dimension=n,
        path=path,
        stop=outcome.end.position,
        stop_time=outcome.end.t,
    )
