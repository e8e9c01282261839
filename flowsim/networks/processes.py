"""Data parallelism: each process runs the model on its share of the samples.

All see the same loss and gradient, so they take the same steps without further talk.
"""

import math

import torch
import torch.distributed as dist
from torch import Tensor

from flowsim.arguments import InputError
from flowsim.networks.samples import Samples


def join(x: Tensor, samples: Samples, batch_size: int | None) -> None:
    """All take the first one's weights. Each must hold all the data, in the same order."""
    if not (dist.is_available() and dist.is_initialized()):
        raise InputError("distributed=True needs torch.distributed.init_process_group() first")
    batches = math.ceil(samples.size / (batch_size or samples.size))
    if samples.size // batches < dist.get_world_size():
        raise InputError("a batch must have a sample for each process")
    dist.broadcast(x, 0)
    own = samples.checksums()
    extremes = torch.stack([own, -own])
    dist.all_reduce(extremes, dist.ReduceOp.MAX)
    if not torch.allclose(extremes[0], -extremes[1], rtol=1e-10, atol=0):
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
