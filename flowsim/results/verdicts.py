"""What a check can find."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from flowsim.core.arguments import Array
from flowsim.results.base import Label
from flowsim.results.summary import Summary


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
    REGION = "a region"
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

    def _conclusion(self, scope: str) -> Summary:
        names: dict[tuple[str, str], list[str]] = {}  # a reason that checks share is given once
        for name, found in self.findings.items():
            names.setdefault((found.verdict, found.message), []).append(name)
        checks = [
            {"check": "\n".join(sharing), "verdict": verdict, "why": why}
            for (verdict, why), sharing in names.items()
        ]
        verdict = f"Verdict: {self.verdict} (for {scope})"
        return [checks, verdict]
