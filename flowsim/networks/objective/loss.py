"""loss_fn(model(inputs), targets) + weight_decay·‖w‖²/2, as a function of the flat weights.

The model may run on chunks of the data, but the loss always sees all the outputs at once. It always
runs with gradients enabled, since some layers compute another value without them.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map
from torch.utils.checkpoint import checkpoint

from flowsim.core.arguments import InputError
from flowsim.networks.objective import processes
from flowsim.networks.objective.dropout import WithoutDropout
from flowsim.networks.objective.float64 import Widening
from flowsim.networks.objective.modes import batch_norms, gathering_statistics
from flowsim.networks.objective.precision import with_older_flags
from flowsim.networks.objective.samples import Samples
from flowsim.networks.objective.weights import Weights
from flowsim.results.run import Status

Loss = Callable[[Any, Tensor], Tensor]

_WATCH_EVERY = 8  # gradients; whether the model has changed its weights


class Halt(Exception):
    """Ends a solve from wherever it is."""

    def __init__(self, status: Status) -> None:
        self.status = status


def modules_of(model: nn.Module, loss_fn: Loss) -> list[nn.Module]:
    owner = getattr(loss_fn, "__self__", loss_fn)
    return [model, owner] if isinstance(owner, nn.Module) and owner is not model else [model]


def nearby(x: Tensor) -> Tensor:
    """Weights at which no layer is exactly zero, and no two units are alike."""
    return torch.arange(len(x), dtype=x.dtype, device=x.device).sin_().mul_(0.01).add_(x)


def in_pieces(call: Callable[..., Any], samples: Samples, pieces: int) -> Any:
    chunks = zip(*(tensor.tensor_split(pieces) for tensor in samples.inputs), strict=True)
    return tree_map(lambda *parts: torch.cat(parts), *(call(*chunk) for chunk in chunks))


class Objective:
    """Given weights in float64, it runs a float32 model in float64.

    Attributes:
        batch: The samples that `gradient` uses.
        chunk_size: The most samples that the model sees at once.
        stops_dropout: Whether the model calls torch's functions for dropout, which are skipped.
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
        self.loss_fn, self._decay, self.distributed = loss_fn, weight_decay, distributed
        self.evaluations, self.budget, self.chunk_size = 0, math.inf, samples.size
        self.stops_dropout = False
        self._widening = Widening(modules_of(model, loss_fn))
        self._like = weights.parameters[0].new_zeros(0)

    def shared(self, tensor: Tensor) -> Tensor:
        """The first process's, since rounding may differ between processes."""
        return processes.from_first(tensor) if self.distributed else tensor

    def agreed(self, tensor: Tensor) -> Any:
        """Numbers to decide by. Every process must get the same, or their steps would part."""
        return self.shared(tensor).tolist()

    def anyone(self, wish: bool) -> bool:
        return processes.anyone(wish, self._like.device) if self.distributed else wish

    def put(self, x: Tensor, dtype: torch.dtype | None = None) -> None:
        """Give the model these weights, by default in its own type."""
        (self._widening.end if dtype in (None, self._like.dtype) else self._widening.begin)()
        with torch.no_grad():
            self.weights.write(x)
        torch.clear_autocast_cache()

    def call(self, *inputs: Tensor) -> Any:
        with WithoutDropout() if self.stops_dropout else contextlib.nullcontext():
            return self.model(*inputs)

    def _outputs(self, samples: Samples) -> Any:
        pieces = math.ceil(samples.size / self.chunk_size)
        if pieces == 1:
            return self.call(*samples.inputs)
        # Each chunk's activations are computed again for its gradient, rather than kept.
        return in_pieces(
            functools.partial(checkpoint, self.call, use_reentrant=False), samples, pieces
        )

    def loss_of(self, outputs: Any, targets: Tensor) -> Tensor:
        loss = with_older_flags(lambda: self.loss_fn(outputs, targets))
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = (
                f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            )
            raise InputError(f"loss_fn must return a tensor of one number, not {found}")
        return loss.reshape(())

    def _forward(self, samples: Samples) -> Tensor:
        if self.distributed:
            own = self._outputs(samples.part(processes.own_rows(samples.size)))
            outputs = tree_map(lambda part: processes.all_outputs(part, samples.size), own)
        else:
            outputs = self._outputs(samples)
        return self.loss_of(outputs, samples.targets)

    def data_loss(self, x: Tensor, samples: Samples) -> Tensor:
        """With its graph."""
        self.put(x, x.dtype)
        with torch.enable_grad():
            return with_older_flags(lambda: self._forward(self._widening.of(samples)))

    def _penalty(self, x: Tensor) -> Tensor:
        """In a game each player's decay is against them."""
        signs = self.weights.signs
        return self._decay / 2 * (x * (x if signs is None else signs * x)).sum()

    def value(self, x: Tensor) -> float:
        """On all the samples."""
        loss = self.data_loss(x, self.samples).detach()
        self.weights.watch(x)
        if self.anyone(bool(changed := self.weights.changed())):
            raise InputError(
                f"calling the model changes its weights ({', '.join(changed)}), as max_norm or "
                "clipping in forward does, so its loss defines no flow; compute the constrained "
                "weights from free ones instead, as with torch.nn.utils.parametrize"
            )
        return float(self.agreed(loss + self._penalty(x)))

    def _slopes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        loss = self.data_loss(x, self.batch)
        if not loss.requires_grad:
            raise InputError("the loss does not depend on the model's trainable parameters")
        if self.evaluations % _WATCH_EVERY == 0:
            self.weights.watch(x)
        slopes = torch.autograd.grad(loss, self.weights.parameters, materialize_grads=True)
        g = self.weights.joined(slope.to_dense() if slope.is_sparse else slope for slope in slopes)
        if self.distributed:
            processes.average(g)
        return loss.detach(), g

    def gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the gradient, reversed on maximised weights. Both stay on the device."""
        if self.evaluations >= self.budget:
            raise Halt(Status.BUDGET)
        self.evaluations += 1
        loss, g = self._slopes(x)
        if self.weights.signs is not None:
            g *= self.weights.signs
        if not self._decay:
            return loss, g
        return loss + self._penalty(x), g.add_(x, alpha=self._decay)

    @functools.cached_property
    def widest(self) -> torch.dtype:
        """float64, unless the device, model or loss fails in it, or computes something else."""
        self._widening.end()
        if self._like.dtype == torch.float64:
            return torch.float64
        x = nearby(self.weights.read())
        try:
            wide, narrow = self._slopes(x.double())[0], self._slopes(x)[0]
        except Exception:  # a user's code may fail in any way on a type that it never expected
            return self._like.dtype
        is_same = self.agreed((wide - narrow).abs() <= 1e-4 * narrow.abs())
        return torch.float64 if is_same else self._like.dtype

    def install(self, x: Tensor) -> None:
        """Give the model these weights, and the running statistics of the data under them."""
        self.put(x)
        if batch_norms(self.model):
            with gathering_statistics(self.model), torch.enable_grad():
                self._outputs(self.samples)

    def fingerprint(self, x: Tensor) -> list[float]:
        """Values that change if the model, the loss or the data do, even if x is all zeros."""
        return [self.value(x), float(np.nan_to_num(self.value(nearby(x))))]
