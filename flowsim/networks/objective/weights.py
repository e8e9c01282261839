"""A model's trainable parameters as one flat vector."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from flowsim.core.arguments import InputError


class Weights:
    """Tied parameters count once, and frozen ones not at all."""

    def __init__(self, model: nn.Module, maximize: nn.Module | Iterable[Tensor] | None) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        self.named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.parameters = list(self.named.values())
        if any(nn.parameter.is_lazy(parameter) for parameter in self.parameters):
            raise InputError("the model has lazy parameters; call it once before training")
        kinds = {(parameter.dtype, parameter.device) for parameter in self.parameters}
        if len(kinds) != 1 or self.parameters[0].dtype not in (torch.float32, torch.float64):
            found = ", ".join(sorted(f"{dtype} on {device}" for dtype, device in kinds)) or "none"
            raise InputError(
                "the model's trainable parameters must all be float32, or all float64, on one "
                f"device; it has {found}"
            )
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self.size = sum(self._sizes)
        self._has_changed = self.parameters[0].new_zeros(self.size, dtype=torch.bool)
        chosen = maximize.parameters() if isinstance(maximize, nn.Module) else maximize
        ids = set(map(id, [chosen] if isinstance(chosen, Tensor) else chosen or ()))
        if maximize is not None and not (ids and ids <= set(map(id, model.parameters()))):
            raise InputError("maximize must be a part of the model, or some of its parameters")
        self.maximized = [name for name, parameter in self.named.items() if id(parameter) in ids]
        signs = (torch.full_like(p, -1 if id(p) in ids else 1) for p in self.parameters)
        self.signs = self.joined(signs) if ids else None

    @staticmethod
    def joined(tensors: Iterable[Tensor]) -> Tensor:
        return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])

    def read(self) -> Tensor:
        return self.joined(self.parameters)

    def write(self, x: Tensor) -> None:
        """In place, so that ties, hooks and compiled models stay as they are."""
        for parameter, part in zip(self.parameters, x.split(self._sizes), strict=True):
            parameter.copy_(part.view_as(parameter))

    def watch(self, x: Tensor) -> None:
        """Note any that no longer hold the x that was written, without waiting for the device."""
        self._has_changed = self._has_changed | (self.read().sub_(x).abs_() > 0)

    def changed(self) -> list[str]:
        """The names of those."""
        if not self._has_changed.any():
            return []
        parts = zip(self.named, self._has_changed.split(self._sizes), strict=True)
        return [name for name, part in parts if part.any()]
