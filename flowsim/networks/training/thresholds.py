"""The first time within a step at which the loss or the drive falls to the user's level."""

import functools
from collections.abc import Callable

from scipy.optimize import brentq, minimize_scalar

from flowsim.definitions.flows.declaration import Flow
from flowsim.networks.objective.loss import Objective
from flowsim.networks.solvers.explicit import read
from flowsim.networks.solvers.stepper import Reading, WeightStepper
from flowsim.networks.training.plan import Options, descends
from flowsim.results.run import Status


def _may_dip(seen: list[float], level: float) -> bool:
    """Whether the values at the last steps' ends change enough to have touched a level between."""
    if len(seen) < 3:
        return True
    return min(seen[1:]) - level < 2 * max(abs(seen[1] - seen[0]), abs(seen[2] - seen[1]))


def _bottom(excess: Callable[[float], float], start: float, end: float, rtol: float) -> float:
    """The time of a minimum, if the parabola through three values has one nearby; else the end."""
    first, middle, last = (excess(t) for t in (start, (start + end) / 2, end))
    if abs(first - last) >= 3 * (first - 2 * middle + last):
        return end
    options = {"xatol": rtol * (end - start), "maxiter": 15}
    return float(minimize_scalar(excess, bounds=(start, end), options=options).x)


class Thresholds:
    def __init__(
        self, flow: Flow, objective: Objective, options: Options, stepper: WeightStepper
    ) -> None:
        self._flow, self._objective, self._stepper = flow, objective, stepper
        self._rtol, levels = options.rtol, (options.target_loss, options.gtol)
        pairs = zip((Status.TARGET, Status.SETTLED), levels, strict=True)
        self._levels = {status: level for status, level in pairs if level is not None}
        self._descends = descends(flow, objective)

    def _excess(self, status: Status, t: float) -> float:
        """By a fresh evaluation. The drive is squared, so that it is smooth where it passes 0."""
        z, level = self._stepper.state_at(t), self._levels[status]
        x = z[: self._objective.weights.size]
        if status == Status.TARGET:
            return self._objective.value(x) - level
        reading = read(self._objective, self._flow, t, z, *self._objective.gradient(x))
        return reading.drive_size**2 - level**2

    def _time_of(self, status: Status, start: float, end: float, seen: list[float]) -> float | None:
        level, excess = self._levels[status], functools.cache(lambda t: self._excess(status, t))
        # A reading is of a state near a step's end, so it only says when to look.
        if (seen and seen[-1] > level + 0.2 * abs(level)) or excess(end) > 0:
            is_monotonic = status == Status.TARGET and self._descends
            if is_monotonic or end == start or not _may_dip(seen, level):
                return None
            if excess(end := _bottom(excess, start, end, self._rtol)) > 0:
                return None
        if end == start or excess(start) <= 0:
            return start
        spacing = 1e-2 * self._rtol * (end - start)
        return min(float(brentq(excess, start, end, xtol=spacing)) + 2 * spacing, end)

    def first(
        self, start: float, end: float, readings: list[list[float]]
    ) -> tuple[float, Status] | None:
        """Between two times within the last step. ``readings`` are those of a `SolveLog`."""
        last, met = [Reading(*row[1:]) for row in readings[-3:]], []
        for status in self._levels:
            seen = [r.loss if status == Status.TARGET else r.drive_size for r in last]
            if (t := self._time_of(status, start, end, seen)) is not None:
                met.append((t, status))
        return min(met, default=None)
