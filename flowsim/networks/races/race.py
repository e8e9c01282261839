"""`race`: several optimisers on one ready-made network, by mini-batches, over seeds."""

import contextlib
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from flowsim.core.arguments import InputError, array, call_checked, count, number
from flowsim.definitions.flows.methods import Method, as_method, method
from flowsim.networks.races.epochs import train_epochs
from flowsim.networks.races.optimisers import optimiser_for
from flowsim.networks.training.named_run import checked_device
from flowsim.networks.zoo import models
from flowsim.networks.zoo.datasets import MissingData, dataset
from flowsim.networks.zoo.tasks import (
    Classification,
    Contest,
    Data,
    Generation,
    score,
)
from flowsim.results.race import Race
from flowsim.results.setup import Setup
from flowsim.simulation.calls import recorded
from flowsim.sweeps.progress import ProgressBar

_TUNING_SEED = 10**6  # apart from those that are reported
_SHOWN = 20  # generated images


class _Track:
    """The model and the data, from which each run gets a fresh contest."""

    def __init__(self, model: Any, data: Any, batch_size: int, decay: float, device: str) -> None:
        self.model = {"name": model} if isinstance(model, str) else dict(model)
        self.source = {"name": "digits"} | ({"name": data} if isinstance(data, str) else data)
        self._device = checked_device(device, False)
        self._batch_size, self._decay = batch_size, decay
        self.data, self.test = self._read(), None
        with contextlib.suppress(MissingData):
            self.test = self._read(samples=None, test=True)
        self.is_game = isinstance(self.network(0), models.ConditionalGAN)

    def _read(self, **changes: Any) -> Data:
        images, labels = call_checked("data", dataset, self.source | changes)[0]
        return images.to(self._device), labels.to(self._device)

    def network(self, seed: int) -> torch.nn.Module:
        shape = self.data[0].shape[1:]
        return models.model(shape=shape, **{**self.model, "seed": seed}).to(self._device)

    @functools.cached_property
    def judge(self) -> torch.nn.Module:
        """A classifier of real images, trained on all that there are."""
        data = self._read(samples=None)
        network = models.model("cifar-cnn", data[0].shape[1:]).to(self._device)
        adam = method("adam", 3e-3, schedule="cosine")
        train_epochs(Classification(network, data, None, 0), adam, len(data[1]), 128, 2, 0, 0)
        return network

    def run(self, chosen: Method, pace: float, epochs: int, seed: int) -> tuple[Any, list[Any]]:
        network = self.network(seed)
        contest: Contest
        if isinstance(network, models.ConditionalGAN):
            contest = Generation(network, self.data, self.judge, pace)
        else:
            contest = Classification(network, self.data, self.test, self._decay)
        # The one sample of "sgd" is a default for test functions, not a choice.
        batch_size = (chosen.recipe or {}).get("batch_size") or self._batch_size
        size = len(self.data[1])
        return contest, train_epochs(contest, chosen, size, batch_size, epochs, seed, self._decay)

    def tuned(self, chosen: Method, pace: float, factors: list[float], epochs: int) -> Method:
        def merit(trial: Method) -> float:
            contest, history = self.run(trial, pace, epochs, _TUNING_SEED)
            return contest.merit(history[-1]) if len(history) > epochs else -math.inf

        trials = [dataclasses.replace(chosen, step=factor * chosen.step) for factor in factors]
        return trials[0] if len(trials) == 1 else max(trials, key=merit)


@recorded()
def race(
    methods: Sequence[Method | Mapping[str, Any]],
    model: str | Mapping[str, Any] = "mlp",
    data: str | Mapping[str, Any] = "digits",
    *,
    epochs: int = 10,
    seeds: int = 3,
    batch_size: int = 128,
    weight_decay: float = 0.0,
    tune: ArrayLike = (1,),
    tune_epochs: int = 1,
    discriminator_pace: ArrayLike = (1,),
    device: str = "cpu",
    progress: bool = False,
) -> Race:
    """Train with each method from the same weights, on the same batches.

    Args:
        model: A name, or a table of the arguments of `model`; as ``data`` is for `dataset`.
        weight_decay: The ℓ2 term of the loss, for every method.
        tune: Factors on each method's step. Each is tried for ``tune_epochs``, on a seed of its
            own, and the best is kept: by the training loss, or for a GAN by its accuracy.
        discriminator_pace: For a GAN, that player's step over the generator's; one for all
            methods, or one for each.
    """
    if not isinstance(methods, list | tuple) or not methods:
        raise InputError(f"methods must be a list, such as [method('adam', 1e-3)], not {methods!r}")
    entrants, factors = list(map(as_method, methods)), array("tune", tune, 1).tolist()
    epochs, seeds = count("epochs", epochs, 1, 10**5), count("seeds", seeds, 1, 1000)
    paces = array("discriminator_pace", discriminator_pace, 1).tolist()
    trial_epochs = count("tune_epochs", tune_epochs)
    if len(paces) not in (1, len(entrants)) or min(*paces, *factors) <= 0:
        raise InputError(
            "tune and discriminator_pace must be positive, the latter once or for each method"
        )
    decay = number("weight_decay", weight_decay, 0) if weight_decay else 0.0
    track = _Track(model, data, count("batch_size", batch_size), decay, device)
    for entrant in entrants:  # a mistake must not show after hours
        optimiser_for(entrant, [torch.zeros(1, requires_grad=True)])
    tables: dict[str, Any] = defaultdict(
        lambda: np.full((len(entrants), seeds, epochs + 1), np.nan)
    )
    steps, samples = [], []
    with (
        torch.enable_grad(),
        ProgressBar(total=len(entrants) * seeds, unit="run", disable=not progress) as bar,
    ):
        for k, entrant in enumerate(entrants):
            chosen = track.tuned(entrant, pace := paces[k % len(paces)], factors, trial_epochs)
            steps.append(chosen.step)
            for seed in range(seeds):
                contest, history = track.run(chosen, pace, epochs, seed)
                for name in history[0]:
                    tables[name][k, seed, : len(history)] = [row[name] for row in history]
                if track.is_game and seed == 0:
                    images = contest.generated()[0][:_SHOWN, 0].nan_to_num()
                    samples.append((255 * images).round().byte().numpy(force=True))
                bar.update()
    title = f"{track.model['name']} with {track.source['name']} ({len(track.data[1]):,} samples)"
    names = [entrant.name for entrant in entrants]
    return Race(
        setup=Setup("", title, (), None, None, {}),
        labels=[
            e.name if names.count(e.name) == 1 and not (e.recipe or {}).get("label") else e.label
            for e in entrants
        ],
        names=names,
        steps=np.array(steps),
        passes=np.array([3.0 if name == "svrg" else 1.0 for name in names]),
        metrics=dict(tables),
        samples=np.array(samples) if samples else None,
        judge_accuracy=score(track.judge, track.test)[1] if samples and track.test else None,
    )
