"""Checks that the loss is a function of the model's weights alone, as a flow needs."""

import contextlib
import logging
import math
import pickle
import random

import numpy as np
import torch
from torch import Tensor, nn

from flowsim.core.arguments import InputError
from flowsim.networks.objective.chunks import check_chunks, choose_chunks
from flowsim.networks.objective.graph import leaves, nodes_behind
from flowsim.networks.objective.loss import Objective, modules_of, nearby
from flowsim.networks.objective.modes import Modes, keeps_statistics


def _random_state(device: torch.device) -> bytes:
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    others = random.getstate(), np.random.get_state()  # noqa: NPY002
    return pickle.dumps(([state.tolist() for state in states], others))


def _digest(tensor: Tensor) -> list[float]:
    """It stands in for a copy, which would double the memory of a large frozen model."""
    return torch.stack([tensor.sum(), tensor.abs().sum()]).abs().nan_to_num().tolist()


class Purity:
    """
    Attributes:
        initial_loss: It is finite, and the same each time.
    """

    def __init__(
        self,
        objective: Objective,
        modes: Modes,
        x0: Tensor,
        chunk_size: int | None,
        batch_size: int | None,
    ) -> None:
        """Also chooses the objective's chunks."""
        self._objective, self._x0, self._batch_size = objective, x0, batch_size
        self._modules = modules_of(objective.model, objective.loss_fn)
        self._buffers = {name: buffer.clone() for name, buffer in self._state(False).items()}
        self._frozen = {name: _digest(tensor) for name, tensor in self._state(True).items()}
        self._chunk_size, device = chunk_size, x0.device
        with torch.random.fork_rng(
            [] if device.type == "cpu" else [device], device_type=device.type
        ):
            if not (self._is_steady() or self._is_steady_without_dropout()):
                self._stop_own_randomness(modes.own_modules_in_training())
        self._check_graph()

    def _state(self, frozen: bool) -> dict[str, Tensor]:
        """The frozen parameters, or else the buffers that may play a part in the loss."""
        return {
            name: tensor.detach()
            for whole, owner in zip(self._modules, ("", "loss_fn"), strict=False)
            for path, module in whole.named_modules(prefix=owner)
            for name, tensor in (module.named_parameters if frozen else module.named_buffers)(
                path, recurse=False
            )
            if tensor.layout == torch.strided
            and not (tensor.requires_grad if frozen else keeps_statistics(module))
        }

    def _check_state(self) -> None:
        """A buffer that is new, or has a new shape, is taken for a cache that has been filled."""
        changed = [n for n, now in self._state(True).items() if self._frozen.get(n) != _digest(now)]
        for name, now in self._state(False).items():
            old = self._buffers.get(name)
            if old is None or (old.shape, old.dtype) != (now.shape, now.dtype):
                self._buffers[name] = now.clone()
            elif not ((old == now) | (old.isnan() & now.isnan())).all():
                changed.append(name)
                now.copy_(old)
        if self._objective.anyone(bool(changed)):
            raise InputError(
                f"calling the model or loss changes its state ({', '.join(changed)}), as "
                "spectral_norm or a running average does, so the loss defines no flow; compute it "
                "from the weights in each call, or put that module in eval mode to hold it fixed"
            )

    def _repeats(self) -> bool:
        gap = abs(self._objective.value(self._x0) - self.initial_loss)
        return gap <= 100 * torch.finfo(self._x0.dtype).eps * abs(self.initial_loss)

    def _is_steady_without_dropout(self) -> bool:
        objective, x0 = self._objective, self._x0
        objective.stops_dropout = True
        if self._is_steady():
            # A model that recomputes its activations for the gradient would drop units only then.
            with contextlib.suppress(RuntimeError):
                first = objective.gradient(x0)[1]
                torch.rand(100, device=x0.device)
                gap = (objective.gradient(x0)[1] - first).norm()
                if objective.agreed(gap <= 1e-5 * first.norm()):
                    return True
        objective.stops_dropout = False
        return False

    def _stop_own_randomness(self, modules: list[nn.Module]) -> None:
        """By evaluation mode, for as few kinds of module as will do."""
        kinds = dict.fromkeys(map(type, modules), False)

        def is_steady(may_draw: bool) -> bool:
            for module in modules:
                module.training = kinds[type(module)]
            return self._is_steady(may_draw)

        if not is_steady(may_draw=True):
            raise InputError(
                "the loss differs between two evaluations at the same weights, so it defines no "
                "flow; make any randomness in the model or loss a fixed input, and keep no state "
                "between calls"
            )
        for kind in kinds:
            kinds[kind] = True
            kinds[kind] = is_steady(may_draw=False)
        is_steady(may_draw=True)
        if names := [kind.__name__ for kind, trains in kinds.items() if not trains]:
            logging.getLogger("flowsim").warning(
                "These modules run in evaluation mode, to stop random numbers: %s", ", ".join(names)
            )

    def _is_steady(self, may_draw: bool = False) -> bool:
        """Whether the loss comes back after a visit to other weights, and draws no numbers."""
        objective, x0, before = self._objective, self._x0, _random_state(self._x0.device)

        def has_drawn() -> bool:
            return objective.anyone(not may_draw and before != _random_state(x0.device))

        objective.chunk_size = objective.samples.size
        try:
            choose_chunks(objective, x0, self._chunk_size, self._batch_size)
        except InputError:  # state and randomness also make chunks differ, and are the cause
            self._check_state()
            if has_drawn():
                return False
            raise
        objective.value(x0)  # a loss may take up what the trials of chunks left behind
        self.initial_loss = objective.value(x0)
        self._check_state()
        if not math.isfinite(self.initial_loss):
            raise InputError(f"the loss at the model's initial weights is {self.initial_loss}")
        self._check_response()
        self._check_state()
        return self._repeats() and not has_drawn()

    def _check_response(self) -> None:
        objective, other = self._objective, nearby(self._x0)
        loss = math.nan
        with contextlib.suppress(ValueError, RuntimeError):  # they may lie outside its domain
            loss = objective.value(other)
        if loss != self.initial_loss:
            return
        expected = objective.agreed(objective.gradient(self._x0)[1] @ other.sub_(self._x0))
        if abs(expected) > torch.finfo(other.dtype).eps ** 0.5 * abs(loss):
            raise InputError(
                "the loss has a gradient, but stays the same when the weights change; "
                "does the model keep a copy of its weights?"
            )

    def _check_graph(self) -> None:
        objective = self._objective
        first, second = (
            nodes_behind([objective.data_loss(self._x0, objective.samples).grad_fn])
            for _ in range(2)
        )
        own = {id(tensor): name for name, tensor in objective.weights.named.items()}
        known = {id(p): f"loss_fn.{name}" for name, p in self._modules[-1].named_parameters()}
        if foreign := sorted(
            known.get(id(leaf), f"one of shape {tuple(leaf.shape)}")
            for leaf in leaves(first)
            if isinstance(leaf, nn.Parameter) and id(leaf) not in own
        ):
            raise InputError(
                f"the loss depends on parameters that are not the model's ({', '.join(foreign)}); "
                "make them part of the model to train them, or freeze them with "
                "requires_grad_(False)"
            )
        kept = nodes_behind(node for node in first & second if not leaves([node]))
        if stale := sorted(own[id(leaf)] for leaf in leaves(kept) if id(leaf) in own):
            raise InputError(
                f"the model or loss keeps a tensor that it computed from {', '.join(stale)}, "
                "which would not follow the weights; compute it in each call, or detach it"
            )

    def check_again(self, x: Tensor) -> None:
        """At the end of a solve, whose last weights are x."""
        repeats = self._repeats()
        self._check_state()
        if not repeats:
            raise InputError(
                "the loss at the initial weights has changed during the run, so it defines no "
                "flow; the model, loss, metrics and callback must not change it from call to call"
            )
        check_chunks(self._objective, x, self._batch_size)
