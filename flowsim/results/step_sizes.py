"""What the step size does to Euler's methods on a flow."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowsim.core.arguments import Array
from flowsim.results.record import Record
from flowsim.results.summary import Summary, number_text


class Euler(NamedTuple):
    """The first three have an entry for each step size, with NaN where there is none."""

    error: Array  # the greatest distance from the exact trajectory
    floor: Array  # the greatest ‖r‖ late in a run that chatters
    steps: Array  # to gtol
    steps_by_distance: Array  # to gtol, at the largest step size


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StepSizes(Record):
    """
    Attributes:
        safe_step: The largest at which explicit Euler draws in every start tried within ``radius``.
        predicted_floor: At the solution's greatest curvature, as ``predicted_safe_step`` is.
    """

    kind = "step-sizes"
    _DERIVED = ("safe_step", "radius")

    sizes: Array
    distances: Array
    explicit: Euler
    implicit: Euler
    predicted_floor: Array
    radius: float
    safe_step: float
    predicted_safe_step: float

    def summary(self) -> Summary:
        columns = {"step": self.sizes, "error": self.explicit.error, "floor": self.explicit.floor}
        columns |= {"predicted": self.predicted_floor, "steps": self.explicit.steps}
        columns |= {"implicit error": self.implicit.error, "implicit steps": self.implicit.steps}
        rows = [
            {name: number_text(column[k], 4) for name, column in columns.items()}
            for k in range(len(self.sizes))
        ]
        safe = f"Within {self.radius:.4g} of the solution, explicit Euler is safe up to a step of "
        safe += number_text(self.safe_step, 4)
        if not math.isnan(self.predicted_safe_step):
            safe += f"; {self.predicted_safe_step:.4g} is predicted"
        counts = zip(self.distances, self.implicit.steps_by_distance, strict=True)
        known = ", ".join(f"{steps:g} from {d:.0e}" for d, steps in counts if np.isfinite(steps))
        reach = f"At a step of {self.sizes.max():.4g}, implicit Euler needs these steps: {known}."
        return [self.setup.heading, rows, f"{safe}.", *([reach] if known else [])]
