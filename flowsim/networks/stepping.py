"""What the solvers for networks share."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from flowsim.results.container import Tree


class Reading(NamedTuple):
    """Of the last state at which a solver evaluated the gradient."""

    loss: float
    gradient_size: float
    drive_size: float  # ‖r‖
    dissipation: float  # r·law(r)


class Stepper(Protocol):
    t: float
    reading: Reading

    def step(self, limit: float) -> None:
        """Move on, or raise `Halt`. A stepper that can interpolate may pass ``limit``."""

    def state_at(self, t: float) -> Tensor:
        """For a time within the last step."""

    def snapshot(self) -> Tree:
        """All that `restore` needs to go on to the same result."""

    def restore(self, tree: Tree) -> None: ...


def loss_floor(initial_loss: float, dtype: torch.dtype) -> float:
    """A loss below this is mostly rounding error, so errors are relative to at least this."""
    return torch.finfo(dtype).eps ** 0.75 * abs(initial_loss) + 1e-300
