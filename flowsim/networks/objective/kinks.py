"""Whether an objective's gradient jumps, as with ReLU."""

import re

import torch
from torch import Tensor

from flowsim.networks.objective.graph import nodes_behind
from flowsim.networks.objective.loss import Objective

# Of autograd's nodes. Clamps and maxima are left out, since they often only guard a smooth formula.
_KINKED = re.compile(r"relu|threshold|hard|shrink|maxpool", re.IGNORECASE)


def _jumps_nearby(objective: Objective, x: Tensor) -> bool:
    """A smooth gradient changes evenly along a short line."""
    direction = torch.arange(len(x), dtype=x.dtype, device=x.device).square_().sin_()
    direction *= 0.005 * x.norm() / direction.norm()
    left, middle, right = (objective.gradient(x.add(direction, alpha=k))[1] for k in (-1, 0, 1))
    return bool(objective.agreed((left + right - 2 * middle).norm() > 0.05 * (right - left).norm()))


def has_kinks(objective: Objective, x: Tensor) -> bool:
    """A small network may start far from its kinks, and a compiled one hides its layers."""
    nodes = nodes_behind([objective.data_loss(x, objective.samples).grad_fn])
    return any(_KINKED.search(node.name()) for node in nodes) or _jumps_nearby(objective, x)
