"""The result of checking a guarantee."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowsim.arguments import Array
from flowsim.bounds import Inequality
from flowsim.results.run import Label, Run, json_ready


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
    """One check's verdict, its reason, and when and where it failed."""

    verdict: Verdict
    message: str
    t: float | None = None
    point: Array | None = None


def worst(findings: Iterable[Finding]) -> Finding:
    return min(findings, key=lambda finding: list(Verdict).index(finding.verdict))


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


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `verify` found.

    Times and bounds are numbers, or None if unknown, for one start. For many starts they are
    arrays, with NaN for unknown.

    Attributes:
        source: Whose claim was checked.
        inequality: That claim, with its constants. None without a usable μ.
        mu_source: "proved", "stated" or "estimated"; None without a μ.
        scope: What the verdict covers.
    """

    cases: tuple[Case, ...]
    many: bool
    source: str
    inequality: Inequality | None
    mu: float | None
    mu_source: MuSource | None
    scope: Scope

    @property
    def findings(self) -> dict[str, Finding]:
        """For the assumptions, the inequality and the time: the worst finding over the starts."""
        names = self.cases[0].findings
        return {name: worst(case.findings[name] for case in self.cases) for name in names}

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

    def plot(self, ax: Any = None) -> Any:
        """Draw V(t) under its envelope, with the bounds marked. Returns the axes."""
        from flowsim.plots.envelope import plot_envelope

        return plot_envelope(self, ax)

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON data."""
        names = ["verdict", "checks", "scope", "message", "source", "mu", "mu_source"]
        names += ["time_to_tol", "settling_time", "time_error"]
        names += ["lemma1_bound", "sharp_bound", "bounds"]
        summary = {name: getattr(self, name) for name in names}
        summary["inequality"] = self.inequality and vars(self.inequality)
        summary["findings"] = {name: found._asdict() for name, found in self.findings.items()}
        summary["runs"] = [{**case.run.to_dict(), "verdict": case.verdict} for case in self.cases]
        return json_ready({"flow": self.runs[0].flow, "problem": self.runs[0].problem, **summary})

    def __repr__(self) -> str:
        names = ["verdict", "scope", "settling_time", "sharp_bound", "lemma1_bound", "message"]
        return f"Report({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
