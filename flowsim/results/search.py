"""What a worst-case search saw, beyond the starts that it kept."""

from typing import NamedTuple

from flowsim.core.arguments import Array
from flowsim.results.base import Label


class Growth(Label):
    LEVELS_OFF = "levels off"
    KEEPS_GROWING = "keeps growing"
    UNKNOWN = "unknown"


class Search(NamedTuple):
    """
    Attributes:
        distances: From the centre, all that were tried.
        times: The longest at each, or NaN where the distance was not resolved.
        resolved: The least and greatest distance at which runs could be timed and checked.
        obstacle: What ended that range, if it ends short of the last distance.
        growth: What the time does at the far end of that range.
        limit: Where it levels off, extrapolated.
        runs: How many were made, of which ``untimed`` did not settle.
    """

    centre: Array
    distances: Array
    times: Array
    resolved: tuple[float, float] | None
    obstacle: str
    growth: Growth
    limit: float | None
    runs: int
    untimed: int
    interrupted: bool

    def remarks(self) -> list[str]:
        made = f"Of {self.runs:,} runs, {self.untimed:,} did not settle. " if self.untimed else ""
        if self.interrupted:
            return [f"{made}The search was interrupted after {self.runs:,} runs."]
        if self.resolved is None:
            return [f"{made}No distance was resolved. {self.obstacle}"]
        near, far = self.resolved
        trend = {
            Growth.LEVELS_OFF: f"levels off with distance, at about {self.limit or 0:.6g}",
            Growth.KEEPS_GROWING: "keeps growing with distance, with no sign of a limit",
            Growth.UNKNOWN: "shows no clear trend with distance",
        }[self.growth]
        span = f"Distances from {near:.3g} to {far:.3g} were resolved, in {self.runs:,} runs."
        return [f"The time {trend}.", f"{span} {self.obstacle}".strip(), *filter(None, [made])]
