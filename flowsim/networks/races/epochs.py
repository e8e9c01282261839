"""Training by mini-batches, with a discrete method."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from flowsim.definitions.flows.methods import Method
from flowsim.networks.races.optimisers import optimiser_for
from flowsim.networks.zoo.tasks import Batch, Contest, Player
from flowsim.optim import SVRG


def _differentiate(player: Player, batches: Sequence[Batch], decay: float) -> Any:
    """Set the gradient of the mean loss on these batches, with its ℓ2 term."""
    size = sum(len(batch[0]) for batch in batches)
    for parameter in player.parameters:
        parameter.grad = None
    for batch in batches:
        (player.loss(*batch) * (len(batch[0]) / size)).backward(inputs=player.parameters)
    for parameter in player.parameters if decay else ():
        assert parameter.grad is not None
        parameter.grad.add_(parameter.detach(), alpha=decay)


def train_epochs(
    contest: Contest,
    chosen: Method,
    size: int,
    batch_size: int,
    epochs: int,
    seed: int,
    decay: float,
) -> list[dict[str, float]]:
    """The metrics at the start and after each epoch, until they stop being finite."""
    optimisers = [optimiser_for(chosen, player.parameters) for player in contest.players]
    generator, per_epoch = torch.Generator().manual_seed(seed), math.ceil(size / batch_size)
    history = [contest.measure()]
    for epoch in range(epochs):
        parts = torch.randperm(size, generator=generator).tensor_split(per_epoch)
        batches = [contest.batch(rows, generator) for rows in parts]
        for player, optimiser in zip(contest.players, optimisers, strict=True):
            if isinstance(optimiser, SVRG):
                optimiser.snapshot(functools.partial(_differentiate, player, batches, decay))
        for k, batch in enumerate(batches, epoch * per_epoch):
            for player, optimiser in zip(contest.players, optimisers, strict=True):
                optimiser.param_groups[0]["lr"] = player.pace * chosen.step_at(
                    k, epochs * per_epoch
                )
                optimiser.step(functools.partial(_differentiate, player, [batch], decay))
        if not math.isfinite(sum((metrics := contest.measure()).values())):
            break
        history.append(metrics)
    return history
