"""`verify`: a flow's guarantee, held against its runs."""

import functools
from collections.abc import Callable
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from flowsim.arguments import Array, InputError, array
from flowsim.bounds import Inequality
from flowsim.compiled.tape import Tape
from flowsim.flows.declaration import Flow, gap
from flowsim.problems.base import Problem
from flowsim.results.path import SAMPLES_PER_STEP
from flowsim.results.report import Case, Finding, MuSource, Report, Scope, Verdict
from flowsim.results.run import Run, Status
from flowsim.results.training import Training
from flowsim.results.training_report import TrainingReport
from flowsim.simulation.assembly import assembled
from flowsim.simulation.settings import checked_setup
from flowsim.simulation.single import run_each, simulate
from flowsim.solvers.control import NOISE
from flowsim.verification.assumptions import Premise, check_assumptions
from flowsim.verification.checks import check_inequality, check_time, descent_ratios
from flowsim.verification.lyapunov import Trace, lyapunov_tape, trace
from flowsim.verification.networks import verify_training

DEFAULT_RTOL = 1e-8


class _Tracer:
    """Samples V along runs of one flow on one problem."""

    def __init__(self, flow: Flow, problem: Problem, n: int) -> None:
        self._flow, self._problem = flow, problem
        self._lyapunov: Tape = lyapunov_tape(
            flow.guarantee.lyapunov if flow.guarantee else gap, flow.form, n
        )

        # Without f*, V is known only by integrating back from where a run settles.
        reads_gap = (self._lyapunov.entries[:, 1] == n * (2 + len(flow.blocks)) + 1).any()
        self.needs_end = bool(reads_gap) and problem.f_star is None

    def _final_gap(self, run: Run) -> float:
        """f − f* at the end of the path, if f* is known and that is more than rounding."""
        problem, x = self._problem, run.path.states(run.path.steps)[0, : run.dimension]
        if problem.f_star is None or problem.maximize:
            return 0.0
        if run.status == Status.SETTLED and problem.facts.mu is not None:
            return 0.0
        excess = problem.value(x) - problem.f_star
        scale = abs(problem.f_star) + np.abs(x) @ np.abs(problem.hessian(x)) @ np.abs(x)
        return excess if excess > 1e9 * NOISE * scale + run.setup.options["gtol"] else 0.0

    def __call__(self, run: Run, extra: ArrayLike = ()) -> Trace:
        positions = run.path.samples(extra, run.stop)
        with assembled(self._flow.form, self._problem, run.path.start) as assembly:
            return trace(assembly, self._flow, self._lyapunov, run, positions, self._final_gap(run))

    def closer(self, run: Run, coarse: Trace, inequality: Inequality) -> Trace:
        """The trace again, with more samples around the places where the margin is least."""
        tightest = coarse.positions[np.argsort(np.add(*descent_ratios(coarse, inequality)))[:4]]
        around = tightest[:, None] + np.linspace(-1, 1, 33) / SAMPLES_PER_STEP
        return self(run, np.clip(around, 0, run.path.steps))


def _case(
    run: Run,
    coarse: Trace,
    premise: Premise,
    inequality: Inequality | None,
    tracer: _Tracer,
    rerun: Callable[[Array], Run],
    rtol: float,
) -> Case:
    findings = dict.fromkeys(["assumptions", "inequality", "time"], premise.finding)
    if inequality is None:
        return Case(run, coarse.t, coarse.v, {}, findings)
    fine = tracer.closer(run, coarse, inequality)
    findings["inequality"] = check_inequality(run, fine, inequality)
    sharp = findings["inequality"].verdict != Verdict.VIOLATED
    findings["time"] = check_time(run, fine, inequality, sharp, rtol)
    if findings["time"].verdict == Verdict.VIOLATED:  # an error estimate alone convicts nobody
        again = rerun(run.x0)
        findings["time"] = check_time(again, tracer(again), inequality, sharp, rtol)
    if premise.source == MuSource.ESTIMATED:
        findings = {
            name: found._replace(verdict=Verdict.INCONCLUSIVE) for name, found in findings.items()
        }
    bounds = inequality.bounds(fine.v[0])
    if run.status != Status.SETTLED and tracer.needs_end:
        del bounds["sharp"]
    return Case(run, fine.t, fine.v, bounds, findings)


@overload
def verify(flow: Training, *, claim: Inequality | None = None) -> TrainingReport: ...


@overload
def verify(
    flow: Flow, problem: Problem, x0: ArrayLike, *, claim: Inequality | None = None, **options: Any
) -> Report: ...


def verify(
    flow: Any,
    problem: Any = None,
    x0: ArrayLike | None = None,
    *,
    claim: Inequality | None = None,
    **options: Any,
) -> Report | TrainingReport:
    """Simulate, and check the flow's guarantee: its assumptions, its inequality and its time.

    ``verify(training)`` checks the result of `train` instead.

    Args:
        x0: One start, or a 2-D array with a start in each row.
        claim: Your own constants for the flow's Lyapunov function, to check instead of those
            that follow from μ.
        options: Those of `simulate`, with a tighter ``rtol`` by default.
    """
    if claim is not None and not isinstance(claim, Inequality):
        raise InputError(f"claim must be a flowsim.Lemma1(a, b, gamma1, gamma2), not {claim!r}")
    if not isinstance(flow, Training):
        if x0 is None:
            raise InputError("verify needs a flow, a problem and x0; or else a training result")
        return _verify_starts(flow, problem, array("x0", x0, 1, 2), claim, **options)
    if problem is not None or x0 is not None or options:
        raise InputError("with a training result, verify takes only a claim")
    return verify_training(flow, claim)


def _verify_starts(
    flow: Flow,
    problem: Problem,
    starts: Array,
    claim: Inequality | None,
    rtol: float = DEFAULT_RTOL,
    **options: Any,
) -> Report:
    setup = checked_setup(flow, problem, np.atleast_2d(starts)[0], rtol=rtol, **options)
    runs, rtol = run_each(flow, problem, setup, np.atleast_2d(starts)).runs, setup.options["rtol"]
    guarantee, inequality, n = flow.guarantee, claim, starts.shape[-1]
    tighter = functools.partial(simulate, flow, problem, rtol=max(rtol / 100, 1e-13), **options)
    with np.errstate(all="ignore"):  # V may overflow far out, and underflows in the tail
        tracer = _Tracer(flow, problem, n)
        traces = [tracer(run) for run in runs]
        if runs[-1].interrupted:
            premise, inequality = Premise(Finding(Verdict.INCONCLUSIVE, runs[-1].message)), None
        elif claim is not None:
            premise = Premise(
                Finding(Verdict.HOLDS, "The claim is checked as given, and needs no mu.")
            )
        elif guarantee is None:
            premise = Premise(
                Finding(Verdict.NOT_APPLICABLE, "The flow declares no guarantee; pass a claim.")
            )
        else:
            premise = check_assumptions(guarantee, problem, runs, traces)
            if premise.mu is not None and premise.finding.verdict != Verdict.NOT_APPLICABLE:
                inequality = guarantee.inequality(premise.mu, n)
                if not isinstance(inequality, Inequality):
                    raise InputError("a guarantee must give a flowsim.Lemma1 or flowsim.PowerDecay")
        cases = tuple(
            _case(run, coarse, premise, inequality, tracer, tighter, rtol)
            for run, coarse in zip(runs, traces, strict=True)
        )
    proved = premise.source == MuSource.PROVED and guarantee is not None and guarantee.proved
    everywhere = proved and all(case.verdict == Verdict.HOLDS for case in cases)
    return Report(
        setup=setup,
        cases=cases,
        many=starts.ndim == 2,
        source=guarantee.source if guarantee and claim is None else "your claim",
        inequality=inequality,
        claim=claim,
        mu=premise.mu,
        mu_source=premise.source,
        scope=Scope.ALL_STARTS if everywhere else Scope.THESE_STARTS,
    )
