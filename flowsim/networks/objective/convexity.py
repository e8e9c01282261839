"""Recognises the trainings whose PL constant is known."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

_CONVEX_LOSSES = {
    functional.mse_loss: nn.MSELoss,
    functional.huber_loss: nn.HuberLoss,
    functional.soft_margin_loss: nn.SoftMarginLoss,
    functional.cross_entropy: nn.CrossEntropyLoss,
    functional.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
}


def _is_linear(model: nn.Module) -> bool:
    """By exact types and without hooks, since a subclass or a hook may compute anything."""
    kinds = [type(module) for _, module in model.named_modules(remove_duplicate=False)]
    has_hooks = any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    allowed = {nn.Linear, nn.Sequential, nn.Flatten, nn.Identity}
    return kinds.count(nn.Linear) == 1 and set(kinds) <= allowed and not has_hooks


def _is_convex(loss_fn: Any, targets: Tensor) -> bool:
    for function, kind in _CONVEX_LOSSES.items():
        if loss_fn is function or type(loss_fn) is kind:
            weights = list(loss_fn.buffers()) if isinstance(loss_fn, nn.Module) else []
            if kind in (nn.CrossEntropyLoss, nn.BCEWithLogitsLoss) and targets.is_floating_point():
                weights += [targets, 1 - targets]
            return all(bool((weight >= 0).all()) for weight in weights)
    return False


def known_mu(model: nn.Module, loss_fn: Any, targets: Tensor, weight_decay: float) -> float | None:
    """A convex loss of a linear model is strongly convex by its weight decay."""
    return (
        weight_decay
        if weight_decay and _is_linear(model) and _is_convex(loss_fn, targets)
        else None
    )
