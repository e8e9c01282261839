"""The result of checking a guarantee."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowsim.arguments import Array
from flowsim.bounds import Inequality, inequality_from_constants
from flowsim.results.base import Label, Result, json_ready
from flowsim.results.container import Tree
from flowsim.results.group import RunGroup
from flowsim.results.run import Run, remarks, time_cells
from flowsim.results.setup import Setup
from flowsim.results.summary import MAX_ROWS, Summary, number_text


class Verdict(Label):
    """In order of precedence."""

    NOT_APPLICABLE = "not-applicable"
    VIOLATED = "violated"
    INCONCLUSIVE = "inconclusive"
    HOLDS = "holds"


class MuSource(Label):
    PROVED = "proved"
    STATED = "stated"
    ESTIMATED = "estimated"


class Scope(Label):
    THESE_STARTS = "these starts"
    ALL_STARTS = "all starts"


class Finding(NamedTuple):
    """One check's verdict, its reason, and when and where it failed.

    ``margin`` is what was achieved over what the claim asks, so a claim that is tight has 1.
    """

    verdict: Verdict
    message: str
    t: float | None = None
    point: Array | None = None
    margin: float = math.inf


def worst(findings: Iterable[Finding]) -> Finding:
    return min(findings, key=lambda finding: (list(Verdict).index(finding.verdict), finding.margin))


class Judged(ABC):
    """What follows from a report's findings."""

    scope: Scope

    @property
    @abstractmethod
    def findings(self) -> dict[str, Finding]: ...

    @property
    def checks(self) -> dict[str, Verdict]:
        return {name: finding.verdict for name, finding in self.findings.items()}

    @property
    def verdict(self) -> Verdict:
        return worst(self.findings.values()).verdict

    @property
    def message(self) -> str:
        """The reasons for the verdict."""
        reasons = (f.message for f in self.findings.values() if f.verdict == self.verdict)
        return " ".join(dict.fromkeys(reasons))

    def _conclusion(self) -> Summary:
        checks: dict[str, dict[str, str]] = {}  # a reason that several checks share is given once
        for name, found in self.findings.items():
            checks.setdefault(
                found.message, {"check": name, "verdict": found.verdict, "why": found.message}
            )
        verdict = f"Verdict: {self.verdict} (for {self.scope})"
        return [list(checks.values()), verdict]


@dataclass(frozen=True, eq=False)
class Case:
    """One start: its run, its Lyapunov function ``v`` at times ``t``, and what they showed."""

    run: Run
    t: Array
    v: Array
    bounds: dict[str, float]
    findings: dict[str, Finding]

    @property
    def verdict(self) -> Verdict:
        return worst(self.findings.values()).verdict

    def to_tree(self) -> Tree:
        findings = {name: found._asdict() for name, found in self.findings.items()}
        return {"t": self.t, "v": self.v, "bounds": self.bounds, "findings": findings}

    @classmethod
    def from_tree(cls, run: Run, tree: Tree) -> "Case":
        findings = {
            name: Finding(**found | {"verdict": Verdict(found["verdict"])})
            for name, found in tree["findings"].items()
        }
        return cls(run, tree["t"], tree["v"], tree["bounds"], findings)


@dataclass(frozen=True, eq=False, repr=False)
class Report(Judged, Result):
    """What `verify` found.

    Times and bounds are numbers, or None if unknown, for one start. For many starts they are
    arrays, with NaN for unknown.

    Attributes:
        source: Whose claim was checked.
        inequality: That claim, with its constants. None without a usable μ.
        claim: The user's own constants, if those were checked.
        mu_source: "proved", "stated" or "estimated"; None without a μ.
        scope: What the verdict covers.
    """

    kind = "report"

    setup: Setup
    cases: tuple[Case, ...]
    many: bool
    source: str
    inequality: Inequality | None
    claim: Inequality | None
    mu: float | None
    mu_source: MuSource | None
    scope: Scope

    @property
    def findings(self) -> dict[str, Finding]:
        """For the assumptions, the inequality and the time: the worst finding over the starts."""
        names = self.cases[0].findings
        return {name: worst(case.findings[name] for case in self.cases) for name in names}

    @property
    def runs(self) -> list[Run]:
        return [case.run for case in self.cases]

    def _per_start(self, values: list[float | None]) -> Any:
        return np.array(values, dtype=float) if self.many else values[0]

    @property
    def time_to_tol(self) -> Any:
        return self._per_start([run.time_to_tol for run in self.runs])

    @property
    def settling_time(self) -> Any:
        return self._per_start([run.settling_time for run in self.runs])

    @property
    def time_error(self) -> Any:
        return self._per_start([run.time_error for run in self.runs])

    @property
    def lemma1_bound(self) -> float | None:
        """The same for every start."""
        return getattr(self.inequality, "bound", None)

    @property
    def sharp_bound(self) -> Any:
        """T(V0), the settling time of the inequality taken as an equation."""
        return self._per_start([case.bounds.get("sharp") for case in self.cases])

    @property
    def bounds(self) -> dict[str, Any]:
        known = {"lemma1": self.lemma1_bound, "sharp": self.sharp_bound}
        return {
            name: bound for name, bound in known.items() if bound is not None and self.inequality
        }

    @property
    def _group(self) -> RunGroup:
        return RunGroup(self.setup, tuple(self.runs))

    @property
    def inputs(self) -> Tree:
        x0 = self._group.x0 if self.many else self.runs[0].x0
        return self.setup.inputs("verify", x0, claim=self.claim and vars(self.claim))

    @property
    def interrupted(self) -> bool:
        return self._group.interrupted

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON data."""
        names = ["verdict", "checks", "scope", "message", "source", "mu", "mu_source"]
        names += ["time_to_tol", "settling_time", "time_error"]
        names += ["lemma1_bound", "sharp_bound", "bounds"]
        summary = {name: getattr(self, name) for name in names}
        summary["inequality"] = self.inequality and vars(self.inequality)
        summary["findings"] = {name: found._asdict() for name, found in self.findings.items()}
        summary["runs"] = [{**case.run.to_dict(), "verdict": case.verdict} for case in self.cases]
        return json_ready({"flow": self.setup.flow, "problem": self.setup.problem, **summary})

    def to_tree(self) -> Tree:
        return self._group.to_tree() | {
            "cases": [case.to_tree() for case in self.cases],
            "inequality": self.inequality and vars(self.inequality),
            "claim": self.claim and vars(self.claim),
            **{
                name: getattr(self, name) for name in ("many", "source", "mu", "mu_source", "scope")
            },
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> "Report":
        group = RunGroup.from_tree(tree)
        return cls(
            setup=group.setup,
            cases=tuple(map(Case.from_tree, group.runs, tree["cases"])),
            many=tree["many"],
            source=tree["source"],
            inequality=inequality_from_constants(tree["inequality"]),
            claim=inequality_from_constants(tree["claim"]),
            mu=tree["mu"],
            mu_source=tree["mu_source"] and MuSource(tree["mu_source"]),
            scope=Scope(tree["scope"]),
        )

    def summary(self) -> Summary:
        heading, cases = [f"{self.setup.flow} on {self.setup.problem}"], list(self.cases)
        if self.inequality is not None:
            heading.append(f"{self.source[:1].upper()}{self.source[1:]}: {self.inequality}")
        if len(cases) > MAX_ROWS:
            heading.append(f"Of {len(cases)} starts, those with the worst verdicts and times:")
            cases.sort(key=lambda case: (case.verdict == Verdict.HOLDS, -case.run.stop_time))
        rows = [
            time_cells(case.run)
            | {
                "sharp bound": number_text(case.bounds.get("sharp")),
                "Lemma 1": number_text(self.lemma1_bound),
                "verdict": case.verdict,
            }
            for case in cases[:MAX_ROWS]
        ]
        return [*heading, rows, *remarks(self.runs), *self._conclusion()]

    def __repr__(self) -> str:
        return self._brief("verdict", "scope", "settling_time", "sharp_bound", "lemma1_bound")
