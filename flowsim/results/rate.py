"""Gradient descent, held against its linear rate."""

from dataclasses import dataclass

from flowsim.core.arguments import Array
from flowsim.results.record import JudgedRecord
from flowsim.results.summary import Summary
from flowsim.results.verdicts import MuSource, Scope


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RateReport(JudgedRecord):
    """``gap`` is f − f* after ``k`` steps, and ``envelope`` what the theorem allows."""

    kind = "rate-report"
    _DERIVED = ("verdict", "checks", "mu", "smoothness")

    mu: float
    mu_source: MuSource
    smoothness: float
    k: Array
    gap: Array
    envelope: Array

    def summary(self) -> Summary:
        claim = "Under PL and L-smoothness, a step multiplies f - f* by at most 1 - 2ημ(1 - Lη/2)."
        return [self.setup.heading, claim, *self._conclusion(Scope.THESE_STARTS)]
