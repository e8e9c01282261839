"""What a race trains: a classifier, or a GAN. Each player has its parameters and its loss."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowsim.networks.zoo.models import ConditionalGAN

Data = tuple[Tensor, Tensor]
Batch = tuple[Tensor, ...]

_CHUNK = 200  # samples at once, when measuring
_PROBE = 500  # images that a GAN is judged on; its losses take one chunk


class Player(NamedTuple):
    parameters: list[Tensor]
    loss: Callable[..., Tensor]  # of a batch
    pace: float = 1.0  # its step, over the method's


@torch.no_grad()
def score(network: nn.Module, data: Data) -> tuple[float, float]:
    """The cross-entropy and the accuracy."""
    like = next(network.parameters())
    logits = torch.cat([network(part.to(like)) for part in data[0].split(_CHUNK)])
    labels = data[1].to(logits.device)
    accuracy = (logits.argmax(dim=1) == labels).double().mean()
    return float(functional.cross_entropy(logits, labels)), float(accuracy)


class Classification:
    def __init__(self, network: nn.Module, data: Data, test: Data | None, decay: float) -> None:
        self._network, self._data, self._test, self._decay = network, data, test, decay
        self.players = [Player(list(network.parameters()), self._loss)]

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self._network(images), labels)

    def batch(self, rows: Tensor, _generator: torch.Generator) -> Batch:
        return self._data[0][rows], self._data[1][rows]

    def measure(self) -> dict[str, float]:
        loss, accuracy = score(self._network, self._data)
        squares = sum(float(part.detach().square().sum()) for part in self._network.parameters())
        found = {"training loss": loss + self._decay * squares / 2, "training accuracy": accuracy}
        return found | (
            {"test accuracy": score(self._network, self._test)[1]} if self._test else {}
        )

    @staticmethod
    def merit(metrics: dict[str, float]) -> float:
        return -metrics["training loss"]


class Generation:
    """The players alternate, and the generator has the usual non-saturating loss."""

    def __init__(self, gan: ConditionalGAN, data: Data, judge: nn.Module, pace: float) -> None:
        self._gan, self._data, self._judge = gan, data, judge
        self.players = [
            Player(list(gan.discriminator.parameters()), self._discriminator_loss, pace),
            Player(list(gan.generator.parameters()), self._generator_loss),
        ]
        rows = torch.arange(min(_PROBE, len(data[1])))
        self._probe = self.batch(rows, torch.Generator().manual_seed(0))
        self._first_sizes: Tensor | None = None

    def _discriminator_loss(self, images: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        with torch.no_grad():
            generated = self._gan.generate(labels, noise)
        logits = [self._gan.discriminate(x, labels) for x in (images, generated)]
        return -self._gan.loss(torch.cat(logits, dim=1), labels)

    def _generator_loss(self, _images: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        logits = self._gan.discriminate(self._gan.generate(labels, noise), labels)
        return -functional.logsigmoid(logits).mean()

    def batch(self, rows: Tensor, generator: torch.Generator) -> Batch:
        noise = torch.randn(len(rows), self._gan.NOISE, generator=generator)
        return self._data[0][rows], self._data[1][rows], noise.to(self._data[0].device)

    @torch.no_grad()
    def generated(self) -> Data:
        """The digits 0 to 9 in turn, from fixed noise."""
        noise = self._probe[2]
        labels = torch.arange(len(noise), device=noise.device) % 10
        return self._gan.generate(labels, noise), labels

    def measure(self) -> dict[str, float]:
        losses = [player.loss(*(part[:_CHUNK] for part in self._probe)) for player in self.players]
        slopes = (
            torch.autograd.grad(loss, p.parameters)
            for loss, p in zip(losses, self.players, strict=True)
        )
        sizes = torch.stack([torch.nn.utils.get_total_norm(parts) for parts in slopes])
        self._first_sizes = first = sizes if self._first_sizes is None else self._first_sizes
        return {
            "generator loss": losses[1].item(),
            "discriminator loss": losses[0].item(),
            "gradient ratio": float((sizes / first).sum()),
            "generated accuracy": score(self._judge, self.generated())[1],
        }

    @staticmethod
    def merit(metrics: dict[str, float]) -> float:
        return metrics["generated accuracy"]


Contest = Classification | Generation
