"""`verify`: a flow's guarantee, held against its runs."""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import InputError, array, check_dense, check_keywords
from flowsim.core.bounds import Claim, Inequality, TimeBound
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.flows.methods import Method
from flowsim.definitions.problems.base import Problem
from flowsim.results.rate import RateReport
from flowsim.results.report import Report
from flowsim.results.training import Training
from flowsim.results.training_report import TrainingReport
from flowsim.simulation.settings import RUN_OPTIONS, checked_setup, problem_and_start
from flowsim.simulation.single import run_each
from flowsim.verification.judge import DEFAULT_RTOL, Judge, check_claim, unjudged
from flowsim.verification.networks import verify_training
from flowsim.verification.rates import linear_rate
from flowsim.verification.worst_case.search import worst_case


@overload
def verify(flow: Training, *, claim: Inequality | None = None) -> TrainingReport: ...


@overload
def verify(
    flow: Flow,
    problem: Problem | ArrayLike | None = None,
    x0: ArrayLike | None = None,
    *,
    claim: Claim | None = None,
    **options: Any,
) -> Report: ...


@overload
def verify(flow: Method, problem: Problem, x0: ArrayLike, **options: Any) -> RateReport: ...


def verify(
    flow: Any,
    problem: Any = None,
    x0: ArrayLike | None = None,
    *,
    claim: Claim | None = None,
    **options: Any,
) -> Report | TrainingReport | RateReport:
    """Simulate, and check the flow's guarantee: its assumptions, its inequality and its time.

    ``verify(system, x0)`` needs no problem, and ``verify(training)`` checks the result of `train`.
    With a `Method` for the flow, this is `linear_rate`.

    Args:
        x0: One start, or a 2-D array with a start in each row. Without one, this is `worst_case`.
        claim: To check instead of the guarantee: your own constants for the flow's Lyapunov
            function, or a `TimeBound`.
        options: Those of `simulate`, with a tighter ``rtol`` by default.
    """
    if isinstance(flow, Training):
        check_claim(None, claim)
        if problem is not None or x0 is not None or options or isinstance(claim, TimeBound):
            raise InputError("with a training result, verify takes only a claim about V")
        return verify_training(flow, claim)
    if isinstance(flow, Method):
        if claim is not None:
            raise InputError("a method has its linear rate checked, and takes no claim")
        return linear_rate(flow, problem, array("x0", x0, 1), **options)
    problem, x0 = problem_and_start(flow, problem, x0)
    if x0 is None:
        return worst_case(flow, problem, claim=claim, **options)
    check_keywords("verify", options, ["claim", *RUN_OPTIONS])
    check_claim(flow, claim)
    starts = np.atleast_2d(given := array("x0", x0, 1, 2))
    check_dense(starts.shape[1], "verify")
    setup = checked_setup(flow, problem, starts[0], **{"rtol": DEFAULT_RTOL, **options})
    runs = run_each(flow, problem, setup, starts).runs
    if runs[-1].interrupted:
        return unjudged(flow, setup, claim, runs, runs[-1].message, given.ndim == 2)
    return Judge(flow, problem, setup, claim, runs).report(many=given.ndim == 2)
