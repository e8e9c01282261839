"""Whether an objective's gradient jumps, as with ReLU."""

import re

import torch
from torch import Tensor

from flowsim.networks.objective import Objective

# Of autograd's nodes. Clamps and maxima are left out, since they often only guard a smooth formula.
_KINKED = re.compile(r"relu|threshold|hard|shrink|maxpool", re.IGNORECASE)


def _has_kinked_layer(loss: Tensor) -> bool:
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return any(_KINKED.search(node.name()) for node in seen)


def _jumps_nearby(objective: Objective, x: Tensor) -> bool:
    """A smooth gradient changes evenly along a short line."""
    direction = torch.arange(len(x), dtype=x.dtype, device=x.device).square_().sin_()
    direction *= 0.005 * x.norm() / direction.norm()
    left, middle, right = (objective.gradient(x.add(direction, alpha=k))[1] for k in (-1, 0, 1))
    return bool((left + right - 2 * middle).norm() > 0.05 * (right - left).norm())


def has_kinks(objective: Objective, x: Tensor) -> bool:
    """A small network may start far from its kinks, and a compiled one hides its layers."""
    with torch.enable_grad():
        is_kinked = _has_kinked_layer(objective.data_loss(x, objective.samples))
    return is_kinked or _jumps_nearby(objective, x)
