"""loss_fn(model(inputs), targets) + weight_decay·‖w‖²/2, as a function of the flat weights.

The model runs on chunks of the data, but the loss always sees all the outputs at once. So the
objective is the same for any chunk size and number of processes, whatever the loss is.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint

from flowsim.arguments import InputError
from flowsim.networks import processes
from flowsim.networks.modes import batch_norms, gathering_statistics
from flowsim.networks.samples import Samples
from flowsim.networks.weights import Weights
from flowsim.results.run import Status

Loss = Callable[[Any, Tensor], Tensor]

_CHUNK_BYTES = 2**28  # of activations
_PROBE = 4  # samples


class Halt(Exception):
    """Ends a solve from wherever it is."""

    def __init__(self, status: Status) -> None:
        self.status = status


def _differ(first: Tensor, second: Tensor) -> bool:
    scale = torch.finfo(first.dtype).eps ** 0.5 * first.abs().max()
    return first.shape != second.shape or bool(((first - second).abs() > scale).any())


def _probe(model: nn.Module, samples: Samples) -> tuple[bool, int]:
    """Whether an output depends on the other samples, and the bytes of activations a sample has."""
    outputs, saved = [], [0, 0]
    for k, size in enumerate((_PROBE, 2 * _PROBE)):

        def note(tensor: Tensor, k: int = k) -> Tensor:
            saved[k] += tensor.nbytes
            return tensor.detach()

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
            outputs.append(tree_leaves(model(*samples.part(slice(size)).inputs)))
    mixes = any(
        not isinstance(few, Tensor)
        or few.ndim == 0
        or len(more) != 2 * _PROBE
        or (few.is_floating_point() and _differ(few, more[:_PROBE]))
        for few, more in zip(*outputs, strict=True)
    )
    return mixes or bool(batch_norms(model)), max(1, (saved[1] - saved[0]) // _PROBE)


class Objective:
    """
    Attributes:
        batch: The samples that `gradient` uses.
        evaluations: The gradients so far. At ``budget``, the next one halts the solve.
    """

    def __init__(
        self,
        model: nn.Module,
        weights: Weights,
        loss_fn: Loss,
        samples: Samples,
        weight_decay: float,
        distributed: bool,
    ) -> None:
        self.model, self.weights, self.samples, self.batch = model, weights, samples, samples
        self._loss_fn, self._decay, self._distributed = loss_fn, weight_decay, distributed
        self.evaluations, self.budget, self._chunk_size = 0, math.inf, samples.size

    def choose_chunks(self, chunk_size: int | None, batch_size: int | None) -> None:
        whole = min(batch_size or math.inf, self.samples.size)
        mixes, footprint = (
            _probe(self.model, self.samples)
            if self.samples.size >= 2 * _PROBE
            else (bool(batch_norms(self.model)), 1)
        )
        if mixes and (self._distributed or (chunk_size or whole) < whole):
            raise InputError(
                "the model's outputs are not one for each sample alone, as with batch "
                "normalisation in training mode, so chunks or processes would change the "
                "objective; put such layers in eval mode, or use one process and no chunk_size"
            )
        self._chunk_size = int(whole) if mixes else chunk_size or max(1, _CHUNK_BYTES // footprint)

    def _outputs(self, samples: Samples) -> Any:
        pieces = math.ceil(samples.size / self._chunk_size)
        if pieces == 1:
            return self.model(*samples.inputs)
        # Each chunk's activations are computed again for its gradient, rather than kept.
        chunks = zip(*(tensor.tensor_split(pieces) for tensor in samples.inputs), strict=True)
        outputs = [checkpoint(self.model, *chunk, use_reentrant=False) for chunk in chunks]
        return tree_map(lambda *parts: torch.cat(parts), *outputs)

    def data_loss(self, x: Tensor, samples: Samples) -> Tensor:
        with torch.no_grad():
            self.weights.write(x)
        if self._distributed:
            own = self._outputs(samples.part(processes.own_rows(samples.size)))
            outputs = tree_map(lambda part: processes.all_outputs(part, samples.size), own)
        else:
            outputs = self._outputs(samples)
        loss = self._loss_fn(outputs, samples.targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = (
                f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            )
            raise InputError(f"loss_fn must return a tensor of one number, not {found}")
        return loss.reshape(())

    def _penalty(self, x: Tensor) -> Tensor:
        """In a game each player's decay is against them."""
        signs = self.weights.signs
        return self._decay / 2 * (x * (x if signs is None else signs * x)).sum()

    def value(self, x: Tensor) -> float:
        """On all the samples."""
        return float(self.data_loss(x, self.samples) + self._penalty(x))

    def gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the gradient, reversed on maximised weights. Both stay on the device."""
        if self.evaluations >= self.budget:
            raise Halt(Status.BUDGET)
        self.evaluations += 1
        with torch.enable_grad():
            loss = self.data_loss(x, self.batch)
            if not loss.requires_grad:
                raise InputError("the loss does not depend on the model's trainable parameters")
            slopes = torch.autograd.grad(loss, self.weights.parameters, materialize_grads=True)
        g = self.weights.joined(slope.to_dense() if slope.is_sparse else slope for slope in slopes)
        if self._distributed:
            processes.average(g)
        if self.weights.signs is not None:
            g *= self.weights.signs
        if not self._decay:
            return loss.detach(), g
        return loss.detach() + self._penalty(x), g.add_(x, alpha=self._decay)

    def install(self, x: Tensor) -> None:
        """Give the model these weights, and the running statistics of the data under them."""
        self.weights.write(x)
        if batch_norms(self.model):
            with gathering_statistics(self.model):
                self._outputs(self.samples)

    def fingerprint(self, x: Tensor) -> list[float]:
        """Values that change if the model, the loss or the data do, even if x is all zeros."""
        ripple = 0.01 * torch.arange(len(x), dtype=x.dtype, device=x.device).sin_()
        return [self.value(x), float(np.nan_to_num(self.value(ripple.add_(x))))]

    def checked_start(self, x: Tensor) -> float:
        """The value at the start, which must be finite, and the same each time and everywhere."""
        first, second = self.value(x), self.value(x)
        if not math.isfinite(first):
            raise InputError(f"the loss at the model's initial weights is {first}")
        if abs(first - second) > 100 * torch.finfo(x.dtype).eps * abs(first):
            raise InputError(
                "the loss differs between two evaluations at the same weights, so it defines no "
                "flow; make the randomness in the model or loss a fixed input"
            )
        return first
