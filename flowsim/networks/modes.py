"""The modes of a model, and of torch, in which its loss is a function of its weights alone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase


def _set_for_now(stack: ExitStack, owner: Any, name: str, value: Any) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    """Those that use the statistics of the batch."""
    norms = (module for module in model.modules() if isinstance(module, _BatchNorm))
    return [norm for norm in norms if norm.training or norm.running_mean is None]


@contextmanager
def as_function(model: nn.Module, device: torch.device, tf32: bool) -> Iterator[None]:
    """Dropout is off. Normalisation keeps its mode, but leaves its running statistics alone."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        backends: Any = torch.backends
        for backend in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
            _set_for_now(stack, backend, "fp32_precision", "tf32" if tf32 else "ieee")
        for module in model.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN differentiates it in training mode only
                _set_for_now(stack, module, "dropout", 0.0)
                _set_for_now(stack, module, "training", True)
            elif not isinstance(module, _NormBase):
                _set_for_now(stack, module, "training", False)
            elif module.training:
                _set_for_now(stack, module, "momentum", 0.0)
                if module.num_batches_tracked is not None:
                    stack.callback(
                        module.num_batches_tracked.copy_, module.num_batches_tracked.clone()
                    )
        yield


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
