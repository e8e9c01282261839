"""`simulate`: one flow on one problem from one start."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, array, checks_keywords
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.hessians import PatternGrew
from flowsim.results.container import Tree
from flowsim.results.group import RunGroup
from flowsim.results.run import Endpoint, Run, Status
from flowsim.results.setup import Setup
from flowsim.simulation.assembly import Assembly, assembled, lasting_assembly
from flowsim.simulation.confirmation import Attempt, confirmed, refined
from flowsim.simulation.driver import Driver, Outcome
from flowsim.simulation.endings import flatness
from flowsim.simulation.endings.endpoint import classify
from flowsim.simulation.endings.extrapolated import Follower, Watcher
from flowsim.simulation.settings import DEFAULT_GTOL, DEFAULT_RTOL, checked_setup, problem_and_start
from flowsim.solvers.catalogue import SOLVERS, Solver

_MOST_QUESTIONED = 300  # variables; beyond that, exact facts would take far longer than a run
_objection = functools.lru_cache(maxsize=16)(flatness.objection)

_MESSAGES = {
    Status.HORIZON: "The run reached t_end before it settled.",
    Status.BUDGET: "The work budget ran out at t = {t:.6g}. If the flow orbits, set t_end; "
    "if it is still converging, raise max_evaluations.",
    Status.DIVERGENCE: "The run diverged by t = {t:.6g}. "
    "Is the objective bounded below, or the system stable?",
    Status.NON_FINITE: "The gradient, its Jacobian or the law is NaN or overflows at t = {t:.6g}. "
    "Check the objective's domain, or start nearer.",
    Status.ROUNDING: "At t = {t:.6g} rounding in x hides the gradient. "
    "Shift the variables so that the solution is near 0, or raise gtol.",
    Status.STALLED: "No step succeeded at t = {t:.6g}. Is the objective smooth there?",
    Status.UNCONFIRMED: "Runs at successively tighter tolerances did not agree.",
    Status.INTERRUPTED: "The run was interrupted at t = {t:.6g}.",
}


def _message(outcome: Outcome, endpoint: Endpoint, solver: Solver) -> str:
    if outcome.status != Status.SETTLED:
        numerical = (Status.BUDGET, Status.STALLED, Status.NON_FINITE, Status.UNCONFIRMED)
        advise = solver.general and outcome.status in numerical
        advice = " The default solver may succeed." if advise else ""
        return _MESSAGES[outcome.status].format(t=outcome.end.t) + advice
    message = "The run settled" + ("." if endpoint == Endpoint.UNKNOWN else f" at a {endpoint}.")
    if outcome.remark:
        message += f" Its settling time is unknown: {outcome.remark}."
    return message


def _solve(assembly: Assembly, flow: Flow, problem: Problem, z0: Array, options: Tree) -> Attempt:
    solver, gtol = SOLVERS[options["solver"]], options["gtol"]
    horizon = options["t_end"] or math.inf
    driver = Follower if flow.problem else Watcher if flow.horizon else Driver

    def is_level() -> bool:
        n = len(assembly.system.gradient.outputs)
        return assembly.drives_gradient and flatness.is_level(problem, n)

    def solve(tolerance: float, allowance: int) -> Attempt:
        stepper = solver.start(assembly.system, flow.law, z0, tolerance, allowance)
        outcome, path = driver(
            assembly.system, flow.law, stepper, gtol, tolerance, horizon, is_level
        ).run()
        stepper.close()
        if assembly.interrupted:
            outcome.status = Status.INTERRUPTED
        return Attempt(outcome, path, stepper.evaluations)

    strategy = confirmed if solver.general else refined
    return strategy(solve, options["rtol"], options["max_evaluations"])


def _assemble_and_solve(
    flow: Flow, problem: Problem, z0: Array, options: Tree
) -> tuple[Assembly, Attempt]:
    while True:
        try:
            if lasting := lasting_assembly(flow.form, problem, len(z0)):
                return lasting, _solve(lasting, flow, problem, z0, options)
            with assembled(flow.form, problem, z0, to_run=True) as assembly:
                return assembly, _solve(assembly, flow, problem, z0, options)
        except PatternGrew:
            pass


def run_from(flow: Flow, problem: Problem, setup: Setup, x0: Array) -> Run:
    """`simulate`, once its arguments have been checked."""
    z0, endpoint = flow.state_from(x0, setup.options["v0"]), Endpoint.UNKNOWN
    with np.errstate(all="ignore"):  # trial steps may leave the domain, and are then rejected
        problem.check_start(x0)
        assembly, (outcome, path, evaluations) = _assemble_and_solve(
            flow, problem, z0, setup.options
        )
        hessian = outcome.hessian
        if outcome.status == Status.SETTLED and assembly.drives_gradient and hessian is not None:
            unsigned = hessian * problem.signs(len(x0))[:, None] if problem.maximize else hessian
            endpoint = classify(assembly.system, unsigned, outcome.governed)
        is_questioned = outcome.is_flat and len(x0) <= _MOST_QUESTIONED
        if is_questioned and endpoint == Endpoint.MINIMUM and (why := _objection(problem, len(x0))):
            endpoint = Endpoint.UNKNOWN
            if outcome.settling_time != math.inf:
                outcome.settling_time, outcome.remark = None, why
    final = outcome.rest if outcome.status == Status.SETTLED else None
    if final is None:
        final = path.states(
            path.steps if outcome.status == Status.SETTLED else outcome.end.position
        )[0]
    return Run(
        setup=setup,
        status=outcome.status,
        message=_message(outcome, endpoint, SOLVERS[setup.options["solver"]]),
        endpoint=endpoint,
        time_to_tol=outcome.time_to_tol,
        settling_time=outcome.settling_time,
        time_error=outcome.time_error,
        evaluations=evaluations,
        final_x=final[: len(x0)],
        path=path,
        stop=outcome.end.position,
        stop_time=outcome.end.t,
    )


def unless_interrupted(run: Run) -> Run:
    """For work that is of no use without all its runs."""
    if run.interrupted:
        raise KeyboardInterrupt
    return run


def run_each(flow: Flow, problem: Problem, setup: Setup, starts: Array) -> RunGroup:
    """A run from each start, until Ctrl-C."""
    runs = []
    for start in starts:
        runs.append(run_from(flow, problem, setup, start))
        if runs[-1].interrupted:
            break
    return RunGroup(setup, tuple(runs))


@checks_keywords()
def simulate(
    flow: Flow,
    problem: Problem | ArrayLike | None = None,
    x0: ArrayLike | None = None,
    *,
    v0: ArrayLike | None = None,
    t_end: float | None = None,
    gtol: float = DEFAULT_GTOL,
    rtol: float = DEFAULT_RTOL,
    solver: str = "auto",
    max_evaluations: int | None = None,
) -> Run:
    """Integrate ``flow`` on ``problem`` from ``x0`` until it settles.

    A numerical failure, or Ctrl-C, gives a `Run` with a status and the path so far. A `system`
    needs no problem: ``simulate(system, x0)``.

    Args:
        v0: The initial momentum, for a flow that has one. Zero by default.
        t_end: Stop at this time unless the run has settled by then.
        gtol: The run has settled when the norm of the drive r falls to this and stays there.
        rtol: The relative accuracy to aim for in the times.
        solver: "auto" for the compiled integrator, or a method of SciPy's ``solve_ivp``.
        max_evaluations: The work budget, in evaluations of the gradient.
    """
    problem, x0 = problem_and_start(flow, problem, x0)
    start = array("x0", x0, 1)
    setup = checked_setup(
        flow,
        problem,
        start,
        v0=v0,
        t_end=t_end,
        gtol=gtol,
        rtol=rtol,
        solver=solver,
        max_evaluations=max_evaluations,
    )
    return run_from(flow, problem, setup, start)
