"""What the solvers for networks share."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from flowsim.definitions.flows.law import Law
from flowsim.networks.objective.loss import Halt, Objective
from flowsim.networks.solvers.fields import measured
from flowsim.results.container import Tree
from flowsim.results.run import Status

_MOST_GROWTH = 60.0  # e-folds; a direction that has not shown by then is zero, as by symmetry


class Reading(NamedTuple):
    """Of the last state at which a solver evaluated the gradient."""

    loss: float
    gradient_size: float
    drive_size: float  # ‖r‖
    dissipation: float  # r·law(r)

    @property
    def gain(self) -> float:
        """The law's, as a mean over r."""
        return self.dissipation / (self.drive_size**2 + 1e-300)


class Limits(NamedTuple):
    """What a look at the curvature tells a careful solve."""

    growth: float  # the e-folds that a step may span
    bend: float  # the most negative curvature, as a size; or 0
    gain: float  # the flow's speed over its drive
    top_gain: float  # the greatest of any single weight that grows
    curvature: float  # the greatest
    age: float  # the time of the look, or at the start the first time to report
    steps_left: int  # until the next look


def longest_step(limits: Limits | None, t: float, gain: float | None = None) -> float:
    """``gain`` is the flow's now, if the stepper knows it."""
    if limits is None:
        return math.inf
    rate = min((gain or limits.gain) * limits.bend, _MOST_GROWTH / t if t else math.inf)
    return limits.growth / max(rate, 1 / max(t, limits.age))


class WeightStepper(Protocol):
    t: float
    reading: Reading
    _limits: Limits | None = None

    def step(self, limit: float) -> None:
        """Move on, or raise `Halt`. A stepper that can interpolate may pass ``limit``."""

    def lending_memory(self) -> AbstractContextManager[None]:
        """Do without what can be learnt again, during a look at the curvature."""
        return nullcontext()

    def heed(self, limits: Limits) -> None:
        """Keep to these from now on."""
        self._limits = limits

    def state_at(self, t: float) -> Tensor:
        """For a time within the last step."""

    def snapshot(self) -> Tree:
        """All that `restore` needs to go on to the same result."""

    def restore(self, tree: Tree) -> None: ...


def first_span(
    objective: Objective,
    law: Law,
    loss: Tensor,
    g: Tensor,
    z: Tensor,
    velocity: Tensor,
    longest: float,
) -> tuple[Reading, float]:
    """At the start; and the time to lose all the loss, or to move by the size of the weights."""
    sizes = torch.stack([velocity.norm(), z.norm()])
    *numbers, speed, size = objective.agreed(
        torch.cat([measured(law, loss, g, z[len(g) :]), sizes])
    )
    if not math.isfinite(sum(numbers) + speed):
        raise Halt(Status.NON_FINITE)
    reading = Reading(*numbers)
    spans = abs(reading.loss) / (reading.dissipation + 1e-300), (size or 1.0) / (speed + 1e-300)
    return reading, min(span for span in (*spans, longest) if span > 0)


def keep_trying(attempt: Callable[[], bool], has_room: Callable[[], bool]) -> None:
    """Until an attempt at a step succeeds. One that fails, or overflows, shortens the next."""
    failure = Status.STALLED
    while has_room():
        try:
            if attempt():
                return
        except FloatingPointError:
            failure = Status.NON_FINITE
    raise Halt(failure)


def loss_floor(initial_loss: float, dtype: torch.dtype) -> float:
    """A loss below this is mostly rounding error, so errors are relative to at least this."""
    return torch.finfo(dtype).eps ** 0.75 * abs(initial_loss) + 1e-300
