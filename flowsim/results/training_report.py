"""The result of checking a guarantee on a training run."""

from dataclasses import dataclass
from typing import Any

from flowsim.results.base import Readable, json_ready
from flowsim.results.setup import Setup
from flowsim.results.summary import Summary, number_text
from flowsim.results.verdicts import Finding, Judged, MuSource, Scope


@dataclass(frozen=True, eq=False, repr=False)
class TrainingReport(Judged, Readable):
    """Its verdict covers this run, up to its final time.

    Attributes:
        pl_ratio: The least ‖g‖²/(2(f − f*)) along the path, with the least loss seen for f*.
            No PL constant exceeds it, but it proves none.
    """

    scope = Scope.THESE_STARTS

    setup: Setup
    found: dict[str, Finding]
    mu: float | None
    mu_source: MuSource | None
    pl_ratio: float | None
    bounds: dict[str, float]

    @property
    def findings(self) -> dict[str, Finding]:
        return self.found

    @property
    def lemma1_bound(self) -> float | None:
        return self.bounds.get("lemma1")

    @property
    def sharp_bound(self) -> float | None:
        return self.bounds.get("sharp")

    def to_dict(self) -> dict[str, Any]:
        names = ["verdict", "checks", "scope", "message", "mu", "mu_source", "pl_ratio", "bounds"]
        return json_ready({name: getattr(self, name) for name in names})

    def summary(self) -> Summary:
        numbers = {"mu": self.mu, "PL ratio seen": self.pl_ratio}
        numbers |= {"sharp bound": self.sharp_bound, "Lemma 1": self.lemma1_bound}
        row = {heading: number_text(value) for heading, value in numbers.items()}
        return [self.setup.heading, [row], *self._conclusion(self.scope)]

    def __repr__(self) -> str:
        return self._brief("verdict", "mu", "pl_ratio")
