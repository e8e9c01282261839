"""The modes of a model, and of torch, in which its loss is a function of its weights alone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.modules.dropout import _DropoutNd

from flowsim.networks.objective.precision import float32_precision


def _set_for_now(stack: ExitStack, owner: Any, name: str, value: Any) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    """Those that use the statistics of the batch."""
    norms = (module for module in model.modules() if isinstance(module, _BatchNorm))
    return [norm for norm in norms if norm.training or norm.running_mean is None]


def keeps_statistics(module: nn.Module) -> bool:
    """Whether it is a normalisation whose buffers play no part in the loss."""
    return isinstance(module, _NormBase) and module.training


class Modes(ExitStack):
    """Each module keeps its mode, but dropout is off and running statistics are left alone."""

    def __init__(self, modules: list[nn.Module], device: torch.device, tf32: bool) -> None:
        super().__init__()
        self._modules = [part for whole in modules for part in whole.modules()]
        self._device, self._tf32 = device.type, tf32

    def __enter__(self) -> "Modes":
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            stack.enter_context(float32_precision(self._tf32))
            # Not by a block of `torch.autocast`, inside which a model's own would keep old weights.
            was_on = torch.is_autocast_enabled(self._device)
            stack.callback(torch.set_autocast_enabled, self._device, was_on)
            torch.set_autocast_enabled(self._device, False)
            for module in self._modules:
                self._quieten(stack, module)
            self.push(stack.pop_all())
        return self

    @staticmethod
    def _quieten(stack: ExitStack, module: nn.Module) -> None:
        if isinstance(module, _DropoutNd | nn.RReLU):
            _set_for_now(stack, module, "training", False)
        if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
            _set_for_now(stack, module, "dropout", 0.0)
        if isinstance(module, nn.RNNBase):  # cuDNN differentiates it in training mode only
            _set_for_now(stack, module, "training", True)
        if isinstance(module, _NormBase) and module.training:
            _set_for_now(stack, module, "momentum", 0.0)
            if (count := module.num_batches_tracked) is not None:
                stack.callback(count.copy_, count.clone())

    def own_modules_in_training(self) -> list[nn.Module]:
        """Those that are not torch's. Their modes may be changed until the block ends."""
        own = [
            module
            for module in self._modules
            if module.training
            and not type(module).__module__.startswith("torch.nn.modules.")
            and not isinstance(module, _NormBase | nn.RNNBase)
        ]
        for module in own:
            _set_for_now(self, module, "training", True)
        return own


@contextmanager
def gathering_statistics(model: nn.Module) -> Iterator[None]:
    """The running statistics become the mean over the batches that pass in this block."""
    with ExitStack() as stack:
        for norm in batch_norms(model):
            norm.reset_running_stats()
            _set_for_now(stack, norm, "momentum", None)
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode for a user's metric or callback, which may change the mode itself."""
    with ExitStack() as stack:
        for module in model.modules():
            _set_for_now(stack, module, "training", False)
        yield
