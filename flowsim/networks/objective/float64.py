"""Running a float32 model in float64 for a while."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from flowsim.networks.objective.samples import Samples


def _wide(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.dtype == torch.float32 else tensor


class Widening:
    """Each tensor stays the same object, and gets its own memory back afterwards.

    So ties, hooks, optimisers and a loss that reads the parameters all go on working.
    """

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._modules = list(modules)
        self._narrow: list[tuple[Tensor, Tensor]] = []
        self._samples: tuple[Samples, Samples] | None = None

    def _tensors(self) -> Iterable[Tensor]:
        for module in (part for whole in self._modules for part in whole.modules()):
            yield from module.parameters(recurse=False)
            yield from module.buffers(recurse=False)
            yield from (v for v in vars(module).values() if isinstance(v, Tensor) and v.is_leaf)

    def begin(self) -> None:
        if self._narrow:
            return
        for tensor in self._tensors():
            if tensor.dtype == torch.float32:
                self._narrow.append((tensor, tensor.data))
                tensor.data = tensor.data.double()

    def end(self) -> None:
        for tensor, data in self._narrow:
            tensor.data = data
        self._narrow, self._samples = [], None

    def of(self, samples: Samples) -> Samples:
        """In the type that the model now has."""
        if not self._narrow:
            return samples
        if self._samples is None or self._samples[0] is not samples:
            wide = Samples(tuple(map(_wide, samples.inputs)), _wide(samples.targets))
            self._samples = samples, wide
        return self._samples[1]
