"""Runs of one flow on one problem, held against its guarantee or a user's claim."""

from collections.abc import Sequence

import numpy as np

from flowsim.core.arguments import InputError
from flowsim.core.bounds import Claim, Envelope, Inequality, TimeBound
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.results.report import Case, Report
from flowsim.results.run import Run, Status
from flowsim.results.setup import Setup
from flowsim.results.verdicts import Finding, MuSource, Scope, Verdict
from flowsim.simulation.single import simulate, unless_interrupted
from flowsim.verification.assumptions import Premise, check_assumptions, check_claim_applies
from flowsim.verification.checks import check_bound, check_inequality, check_time
from flowsim.verification.envelopes import envelope_case
from flowsim.verification.lyapunov import Trace
from flowsim.verification.resting import RestCheck
from flowsim.verification.tracer import Tracer

DEFAULT_RTOL = 1e-8
_CHECKS = ("assumptions", "inequality", "time")


def check_claim(flow: Flow | None, claim: Claim | None) -> None:
    if claim is not None and not isinstance(claim, Claim):
        raise InputError(
            "claim must be a flowsim.Lemma1(a, b, gamma1, gamma2), a flowsim.PowerDecay(a, gamma) "
            f"or a flowsim.TimeBound(time), not {claim!r}"
        )
    if flow is not None and isinstance(claim, Inequality) and flow.lyapunov is None:
        raise InputError("this claim is about V; give the system its lyapunov function")


def _source(flow: Flow, claim: Claim | None) -> str:
    return "your claim" if claim or flow.guarantee is None else flow.guarantee.source


def unjudged(
    flow: Flow, setup: Setup, claim: Claim | None, runs: Sequence[Run], why: str, many: bool = True
) -> Report:
    """After Ctrl-C: the runs as they are. It calls none of the user's code, so it is quick."""
    findings = dict.fromkeys(_CHECKS, Finding(Verdict.INCONCLUSIVE, why))
    return Report(
        setup=setup,
        cases=tuple(Case(run, np.empty(0), np.empty(0), {}, findings) for run in runs),
        many=many,
        source=_source(flow, claim),
        inequality=None,
        claim=claim,
        mu=None,
        mu_source=None,
        scope=Scope.THESE_STARTS,
    )


class Judge:
    """Finds the premise and the claim from the first runs. Further runs can then be judged too."""

    def __init__(
        self, flow: Flow, problem: Problem, setup: Setup, claim: Claim | None, runs: Sequence[Run]
    ) -> None:
        self._flow, self._problem, self._setup, self._claim = flow, problem, setup, claim
        self._rtol, n = setup.options["rtol"], runs[0].dimension
        self._rest = RestCheck(problem, n)
        self.tracer = Tracer(flow, problem, n, setup.options["v0"])
        with np.errstate(all="ignore"):  # V may overflow far out, and underflows in the tail
            traces = [self.tracer(run) for run in runs]
            self.premise = premise = self._premise(runs, traces)
            self.claimed: Claim | Envelope | None = None
            self._further: dict[str, float] = {}
            if premise.finding.verdict != Verdict.NOT_APPLICABLE:
                self.claimed = claim or self._guaranteed(n)
            self.cases = list(map(self._case, runs, traces))

    def _premise(self, runs: Sequence[Run], traces: Sequence[Trace]) -> Premise:
        if self._claim is not None:
            return check_claim_applies(self._claim, traces)
        if self._flow.guarantee is None:
            message = "The flow declares no guarantee; pass a claim."
            return Premise(Finding(Verdict.NOT_APPLICABLE, message))
        return check_assumptions(self._flow.guarantee, self._problem, runs, traces)

    def _guaranteed(self, n: int) -> Inequality | Envelope | None:
        guarantee, mu = self._flow.guarantee, self.premise.mu
        if guarantee is None or (mu is None and guarantee.needs != "nothing"):
            return None
        mu = mu or 0.0
        try:
            inequality = guarantee.inequality(mu, n)
        except InputError:
            if self.premise.source == MuSource.ESTIMATED:  # it is nearly 0, as at a flat minimum
                return None
            raise
        if not isinstance(inequality, Envelope if guarantee.scale else Inequality):
            raise InputError(
                "a guarantee must give a flowsim.Lemma1 or flowsim.PowerDecay; or, with a scale, "
                "a flowsim.Envelope"
            )
        self._further = guarantee.further_bounds(mu, n) if guarantee.further_bounds else {}
        return inequality

    def add(self, run: Run) -> None:
        with np.errstate(all="ignore"):
            trace = self.tracer(run)
            own = check_claim_applies(self._claim, [trace]) if self._claim else self.premise
            case = self._case(run, trace)
        case.findings["assumptions"] = own.finding
        self.cases.append(case)

    def _time_finding(self, run: Run, trace: Trace | None, sharp: bool) -> Finding:
        if isinstance(claimed := self.claimed, TimeBound):
            finding = check_bound(run, "claimed", claimed.time, self._rtol)
            is_met = finding.verdict == Verdict.HOLDS and self._flow.problem is None
            if is_met and (doubt := self._rest.doubt(run)):
                message = (
                    f"The run takes {run.duration:.9g} if the flat directions are exactly flat, "
                    f"but {doubt}."
                )
                return Finding(Verdict.INCONCLUSIVE, message)
            return finding
        assert isinstance(claimed, Inequality)
        return check_time(run, trace or self.tracer(run), claimed, self._further, sharp, self._rtol)

    def _case(self, run: Run, trace: Trace) -> Case:
        claimed, premise = self.claimed, self.premise
        findings = dict.fromkeys(_CHECKS, premise.finding)
        if claimed is None:
            return Case(run, trace.t, trace.v, {}, findings)
        if isinstance(claimed, Envelope):
            return envelope_case(self._flow, self._problem, run, claimed, premise.finding)
        if isinstance(claimed, TimeBound):
            bounds, sharp = {"claimed": claimed.time}, False
            del findings["inequality"]
        else:
            trace = self.tracer.closer(run, trace, claimed)
            findings["inequality"] = check_inequality(run, trace, claimed)
            bounds = claimed.bounds(trace.v[0]) | self._further
            sharp = findings["inequality"].verdict != Verdict.VIOLATED
            if run.status != Status.SETTLED and self.tracer.needs_end:
                del bounds["sharp"]
        findings["time"] = self._time_finding(run, trace, sharp)
        if findings["time"].verdict == Verdict.VIOLATED:  # an error estimate alone convicts nobody
            tighter = {**self._setup.options, "rtol": max(self._rtol / 100, 1e-13)}
            again = unless_interrupted(simulate(self._flow, self._problem, run.x0, **tighter))
            if again.status in (Status.SETTLED, run.status):
                findings["time"] = self._time_finding(again, None, sharp)
        if premise.source == MuSource.ESTIMATED:
            findings = dict.fromkeys(findings, premise.finding)
        return Case(run, trace.t, trace.v, bounds, findings)

    def report(self, many: bool) -> Report:
        guarantee, premise = self._flow.guarantee, self.premise
        is_theorem = guarantee is not None and guarantee.proved
        agrees = all(case.verdict == Verdict.HOLDS for case in self.cases)
        return Report(
            setup=self._setup,
            cases=tuple(self.cases),
            many=many,
            source=_source(self._flow, self._claim),
            inequality=self.claimed,
            claim=self._claim,
            mu=premise.mu,
            mu_source=premise.source,
            scope=premise.scope if is_theorem and agrees else Scope.THESE_STARTS,
            region=premise.region,
        )
