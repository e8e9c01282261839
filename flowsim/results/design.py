"""A flow's parameters, chosen to meet a time budget."""

from dataclasses import dataclass

from flowsim.core.bounds import BOUND_TITLES
from flowsim.results.record import Record
from flowsim.results.report import Report
from flowsim.results.summary import Summary
from flowsim.results.verdicts import Finding, Judged


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design(Judged, Record):
    """``flowsim.flow(name, **design.parameters)`` is the tuned flow.

    Attributes:
        bound: The name of the bound that the gains bring down to the budget.
        confirmation: The worst-case search on the tuned flow.
    """

    kind = "design"
    _DERIVED = ("verdict", "parameters")

    time: float
    parameters: dict[str, float]
    bound: str
    confirmation: Report
    punctuality: Finding

    @property
    def findings(self) -> dict[str, Finding]:
        return self.confirmation.findings | {"budget": self.punctuality}

    @property
    def interrupted(self) -> bool:
        return self.confirmation.interrupted

    def summary(self) -> Summary:
        chosen = ", ".join(f"{name} = {value:g}" for name, value in self.parameters.items())
        title, report = BOUND_TITLES.get(self.bound, self.bound), self.confirmation
        return [
            self.setup.heading,
            f"To settle by t = {self.time:g}, by the {title}, take {chosen}.",
            *report.search_summary(),
            *self._conclusion(report.scope),
        ]
