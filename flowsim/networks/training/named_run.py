"""A training run from names alone: a ready-made model on a known data set."""

import contextlib
import importlib
import inspect
import os
from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from flowsim.core.arguments import InputError, look_up
from flowsim.definitions.flows.declaration import Flow
from flowsim.networks.training.plan import Options, check_tolerance
from flowsim.networks.training.run import train
from flowsim.networks.zoo.datasets import MissingData, dataset
from flowsim.networks.zoo.models import ConditionalGAN, model
from flowsim.networks.zoo.tasks import score
from flowsim.results.container import Tree
from flowsim.results.training import Training

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def checked_device(name: str, distributed: bool) -> torch.device:
    try:
        device = torch.device(
            f"cuda:{os.environ['LOCAL_RANK']}" if distributed and name == "cuda" else name
        )
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name!r} cannot be used: {error}") from None
    return device


@contextlib.contextmanager
def _process_group(device: torch.device) -> Iterator[None]:
    # Imported later, it would hold on to the group, whose threads then abort the process at exit.
    importlib.import_module("torch.distributed.nn")
    # Without a backend, torch would offer only the GPU's on a machine that has one.
    backend = dist.get_default_backend_for_device(device)
    dist.init_process_group(backend, device_id=device if device.type == "cuda" else None)
    try:
        yield
    finally:
        dist.destroy_process_group()


class TrainingJob:
    """Like `studies.job.Job`. The recipe holds the tables "model" and "data", and "dtype"."""

    def __init__(
        self,
        flow: Flow,
        recipe: Tree,
        options: Tree,
        device: str = "cpu",
        distributed: bool = False,
    ) -> None:
        self._flow, self._recipe, self._options, self._distributed = (
            flow,
            recipe,
            options,
            distributed,
        )
        self._dtype = look_up("dtype", recipe["dtype"], _DTYPES)
        self._device = checked_device(device, distributed)
        self._data = dataset(**recipe["data"])
        self._model = model(shape=self._data[0].shape[1:], **recipe["model"])

    def inputs(self) -> Tree:
        """Those of the result's ``inputs`` that do not follow from the others."""
        defaults = {name: p.default for name, p in inspect.signature(train).parameters.items()}
        options = Options(*((defaults | self._options)[field.name] for field in fields(Options)))
        check_tolerance(options.rtol, self._dtype)
        return {
            "action": "train",
            "flow": self._flow.recipe,
            "problem": self._recipe,
            **vars(options),
        }

    def _metrics(self) -> dict[str, Callable[..., float]]:
        metrics = {"training accuracy": self._data}
        with contextlib.suppress(MissingData):
            metrics["test accuracy"] = dataset(
                **self._recipe["data"] | {"samples": None}, test=True
            )
        return {
            name: lambda network, data=data: score(network, data)[1]
            for name, data in metrics.items()
        }

    def perform(self, workers: Any = None, **options: Any) -> Training:
        network, (images, labels) = self._model.to(self._device, self._dtype), self._data
        if isinstance(network, ConditionalGAN):
            generator = torch.Generator().manual_seed(self._recipe["model"]["seed"])
            noise = torch.randn(len(labels), network.NOISE, generator=generator)
            arguments: tuple[Any, Any] = network.loss, ((images, labels, noise), labels)
            options["maximize"] = network.discriminator
        else:
            arguments, options["metrics"] = (
                (nn.functional.cross_entropy, self._data),
                self._metrics(),
            )
        label = f"{self._recipe['model']['name']} with {self._recipe['data']['name']}"
        options |= self._options | {
            "origin": (label, self._recipe),
            "distributed": self._distributed,
        }
        with _process_group(self._device) if self._distributed else contextlib.nullcontext():
            return train(self._flow, network, *arguments, **options)
