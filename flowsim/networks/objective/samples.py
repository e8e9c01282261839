"""A user's data as one fixed set of tensors on the model's device."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from flowsim.core.arguments import InputError


class Samples(NamedTuple):
    inputs: tuple[Tensor, ...]
    targets: Tensor

    @property
    def size(self) -> int:
        return len(self.targets)

    def part(self, rows: slice | Tensor) -> "Samples":
        return Samples(tuple(tensor[rows] for tensor in self.inputs), self.targets[rows])

    def checksums(self) -> Tensor:
        """They depend on the samples and on their order."""
        ranks = torch.arange(1, self.size + 1, device=self.targets.device)
        rows = (tensor.reshape(self.size, -1) for tensor in (*self.inputs, self.targets))
        return torch.stack([(row.sum(1, dtype=torch.float64) * ranks).sum() for row in rows])


def _tensor(name: str, value: Any, like: Tensor) -> Tensor:
    if not isinstance(value, Tensor | np.ndarray) or value.ndim == 0 or len(value) == 0:
        raise InputError(
            f"the data's {name} must be a non-empty tensor or array, not {type(value).__name__}"
        )
    tensor = (
        value.detach() if isinstance(value, Tensor) else torch.tensor(np.ascontiguousarray(value))
    )
    if tensor.is_floating_point() and not tensor.isfinite().all():
        raise InputError(f"the data's {name} hold NaN or infinity")
    tensor = tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)
    return tensor.clone() if tensor.is_inference() else tensor


def _columns(pair: Any) -> list[Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError("data must be (inputs, targets), or a Dataset or DataLoader of such pairs")
    inputs, targets = pair
    is_several = isinstance(inputs, tuple | list) and all(hasattr(part, "ndim") for part in inputs)
    return [*(inputs if is_several else [inputs]), targets]


def as_samples(data: Any, like: Tensor) -> Samples:
    """A loader is read once, so its shuffling and augmentation are drawn once."""
    if isinstance(data, Dataset):
        data = DataLoader(data, batch_size=256)
    if isinstance(data, DataLoader):
        batches = [_columns(batch) for batch in data]
        try:
            columns = [torch.cat(column) for column in zip(*batches, strict=True)] or _columns(())
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"the loader's batches must be tensors of one shape ({error})"
            ) from None
    else:
        columns = _columns(data)
    inputs = tuple(_tensor("inputs", column, like) for column in columns[:-1])
    samples = Samples(inputs, _tensor("targets", columns[-1], like))
    if {len(tensor) for tensor in inputs} != {samples.size}:
        lengths = [len(tensor) for tensor in inputs]
        raise InputError(f"the data have {samples.size} targets, but inputs of length {lengths}")
    return samples
