"""Whether the model may see the data in parts, and how large these should be."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from flowsim.core.arguments import InputError
from flowsim.networks.objective import processes
from flowsim.networks.objective.loss import Objective, in_pieces, nearby
from flowsim.networks.objective.modes import batch_norms
from flowsim.networks.objective.precision import with_older_flags
from flowsim.networks.objective.samples import Samples

_CHUNK_BYTES = 2**28  # of activations
_FEW = 4  # samples

_MIXES = (
    "the model's outputs are not one for each sample alone, as with batch normalisation in "
    "training mode"
)
_LEAKS = "the loss reads something that the model's last call left behind, such as a kept penalty"


def _outputs(objective: Objective, samples: Samples, pieces: int = 1) -> Any:
    """Of this process alone, and without their graph."""

    def call(*inputs: Tensor) -> Any:
        return tree_map(Tensor.detach, with_older_flags(lambda: objective.call(*inputs)))

    with torch.enable_grad():
        return in_pieces(call, samples, pieces)


def _fitting_size(objective: Objective) -> int:
    """The samples whose activations fit in a chunk; or all, if the model cannot take a few."""
    saved, samples = [0, 0], objective.samples
    for k in (0, 1):

        def note(tensor: Tensor, k: int = k) -> Tensor:
            saved[k] += tensor.nbytes
            return tensor.detach()

        try:
            with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
                _outputs(objective, samples.part(slice((k + 1) * _FEW)))
        except Exception:  # if it fails on all the samples too, that error is shown
            return samples.size
    return max(1, _CHUNK_BYTES // max(1, (saved[1] - saved[0]) // _FEW))


def _differ(first: Tensor, second: Tensor, power: float) -> bool:
    """By more than this power of the rounding error."""
    if not first.is_floating_point():
        return not torch.equal(first, second)
    scale = torch.finfo(first.dtype).eps ** power * first.nan_to_num(0, 0, 0).abs().max()
    return bool(((first - second).abs() > scale).any())


def _mixes(objective: Objective, outputs: Any, pieces: int) -> bool:
    """Whether the outputs change when each sample has other neighbours."""
    samples = objective.samples
    order = (torch.arange(samples.size, device=samples.targets.device) % pieces).argsort(
        stable=True
    )
    again = _outputs(objective, samples.part(order), min(pieces + 1, samples.size))
    return any(
        len(first) != samples.size or _differ(first[order], second, 0.65)
        for first, second in zip(tree_leaves(outputs), tree_leaves(again), strict=True)
    )


def _obstacle(objective: Objective, x: Tensor, size: int) -> str | None:
    """Why parts of this size would change the objective at these weights."""
    samples, pieces = objective.samples, max(2, math.ceil(objective.samples.size / size))
    if batch_norms(objective.model):
        return _MIXES
    objective.put(x)
    suspect = _MIXES
    try:
        with torch.enable_grad():
            if _mixes(objective, outputs := _outputs(objective, samples, pieces), pieces):
                return _MIXES
            suspect, losses = _LEAKS, []
            for rows in (slice(min(size, _FEW)), slice(-1, None), slice(-min(size, _FEW), None)):
                losses.append(objective.loss_of(outputs, samples.targets).detach())
                _outputs(objective, samples.part(rows))
            losses.append(objective.loss_of(outputs, samples.targets).detach())
    except InputError:
        raise
    except Exception as error:  # a user's code may fail in any way on a part of the data
        return f"{suspect} (on a part of the data: {error})"
    if any(_differ(losses[0], loss, 0.85) for loss in losses):
        return _LEAKS
    if objective.distributed and not processes.are_alike(losses[0].nan_to_num(), 1e-4):
        raise InputError("each process must have the same model and loss; their losses differ")
    return None


def _refusal(obstacle: str, samples: int) -> InputError:
    return InputError(
        f"{obstacle}, so chunks or processes would change the objective; "
        f"use one process and chunk_size={samples}, or put normalisation in eval mode"
    )


def choose_chunks(
    objective: Objective, x: Tensor, chunk_size: int | None, batch_size: int | None
) -> None:
    whole = objective.samples.size
    size = chunk_size or _fitting_size(objective)
    if size >= whole and not objective.distributed:
        return
    obstacle = _obstacle(objective, x, size) or _obstacle(objective, nearby(x), size)
    if not objective.anyone(obstacle is not None):
        objective.chunk_size = size
    elif objective.distributed or (chunk_size or whole) < min(batch_size or whole, whole):
        raise _refusal(obstacle or _MIXES, whole)
    elif batch_size and obstacle == _MIXES:  # too large to see at once, and never trained so
        objective.chunk_size = batch_size


def check_chunks(objective: Objective, x: Tensor, batch_size: int | None) -> None:
    """What was harmless at the start, such as a penalty that was zero, may matter by now."""
    size, whole = objective.chunk_size, objective.samples.size
    if size < whole or objective.distributed:
        obstacle = _obstacle(objective, x, size)
        if objective.anyone(obstacle is not None and (obstacle, size) != (_MIXES, batch_size)):
            raise _refusal(obstacle or _MIXES, whole)
