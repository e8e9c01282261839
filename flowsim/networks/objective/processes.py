"""Data parallelism: each process runs the model on its share of the samples.

All get the same gradient, and decide by the first one's numbers, so they take the same steps.
"""

import math

import torch
import torch.distributed as dist
from torch import Tensor, nn

from flowsim.core.arguments import InputError
from flowsim.networks.objective.samples import Samples


def from_first(tensor: Tensor) -> Tensor:
    dist.broadcast(shared := tensor.detach().clone(memory_format=torch.contiguous_format), 0)
    return shared


def anyone(wish: bool, device: torch.device) -> bool:
    dist.all_reduce(wishes := torch.tensor(int(wish), device=device))
    return bool(wishes)


def are_alike(own: Tensor, rtol: float) -> bool:
    dist.all_reduce(extremes := torch.stack([own, -own]), dist.ReduceOp.MAX)
    return torch.allclose(extremes[0], -extremes[1], rtol=rtol, atol=0)


def join(modules: list[nn.Module], samples: Samples, batch_size: int | None) -> None:
    """All take the first one's parameters and buffers. Each must hold all the data, in order."""
    if not (dist.is_available() and dist.is_initialized()):
        raise InputError("distributed=True needs torch.distributed.init_process_group() first")
    batches = math.ceil(samples.size / (batch_size or samples.size))
    if samples.size // batches < dist.get_world_size():
        raise InputError("a batch must have a sample for each process")
    state = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
    sizes = [
        len(state),
        sum(t.numel() for t in state),
        sum(t.numel() for t in state if t.requires_grad),
    ]
    if not are_alike(torch.tensor(sizes, device=samples.targets.device).double(), 0):
        raise InputError("each process must have the same model, with the same parts frozen")
    for tensor in state:
        if not torch.equal(tensor, first := from_first(tensor)):
            tensor.copy_(first)
    if not are_alike(samples.checksums(), 1e-10):
        raise InputError("each process must be given all the data, in the same order")


def own_rows(size: int) -> slice:
    return slice(*(size * (dist.get_rank() + k) // dist.get_world_size() for k in (0, 1)))


def all_outputs(own: Tensor, size: int) -> Tensor:
    """Every process's outputs. Its own carry the gradient, scaled up for `average`."""
    whole, rows = own.new_zeros(size, *own.shape[1:]), own_rows(size)
    whole[rows] = own.detach()
    dist.all_reduce(whole)
    if own.requires_grad:
        own.register_hook(lambda slope: slope * dist.get_world_size())
    return torch.cat([whole[: rows.start], own, whole[rows.stop :]])


def average(gradient: Tensor) -> None:
    dist.all_reduce(gradient)
    gradient /= dist.get_world_size()
