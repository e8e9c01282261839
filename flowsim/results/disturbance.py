"""A run under a disturbance, and the neighbourhood that it settles into."""

from dataclasses import dataclass

from flowsim.core.arguments import Array
from flowsim.results.record import Record
from flowsim.results.run import Status
from flowsim.results.summary import Summary, number_text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Disturbance(Record):
    """The neighbourhood is measured over the second half of the run; NaN if the run failed.

    Attributes:
        status: "horizon", or why the run ended early.
        size: The greatest ‖d‖ seen.
        rest: Where the flow would settle from the last state, were d to stop.
        radius: The greatest distance of x from there, as ``drive`` is the greatest ‖r‖.
        resolution: A radius below this is numerical error.
        entry_time: From when on the distance stays within 1.05 radii.
        is_steady: Whether the third and the last quarter reach about equally far.
        bound: The radius that the PL inequality guarantees in the long run, if one is known.
    """

    kind = "disturbance"
    _DERIVED = ("status", "radius", "bound")

    status: Status
    size: float
    rest: Array
    radius: float
    resolution: float
    drive: float
    entry_time: float
    is_steady: bool
    bound: float | None
    t: Array
    x: Array
    distance: Array

    def summary(self) -> Summary:
        if self.status != Status.HORIZON:
            return [self.setup.heading, f"The run failed at t = {self.t[-1]:.6g}: {self.status}."]
        numbers = {"size of d": self.size, "radius": self.radius, "bound on it": self.bound}
        numbers |= {"greatest drive": self.drive, "entered at": self.entry_time, "end": self.t[-1]}
        row = {heading: number_text(value, 5) for heading, value in numbers.items()}
        doubt = [] if self.is_steady else ["The distance is not steady yet; raise t_end."]
        if self.radius <= self.resolution:
            doubt.append(f"That radius is zero, to within the resolution of {self.resolution:.1g}.")
        return [self.setup.heading, [row], *doubt]
