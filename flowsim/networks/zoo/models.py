"""Ready-made models. The classifiers give ten logits; the softmax is left to the loss."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowsim.core.arguments import InputError, call_checked, count, look_up

Shape = tuple[int, int, int]  # channels, height, width

_CLASSES = 10
_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "gelu": nn.GELU}


def mlp(shape: Shape, hidden: Sequence[int] | int = (32,), activation: str = "tanh") -> nn.Module:
    """Dense layers of the hidden widths; with none, a linear model."""
    listed = hidden if isinstance(hidden, Sequence) else [hidden]
    widths = [math.prod(shape), *(count("hidden", width, 1, 10**5) for width in listed)]
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), look_up("activation", activation, _ACTIVATIONS)()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], _CLASSES))


def mnist_cnn(shape: Shape) -> nn.Module:
    """The paper's network for MNIST: 32 filters of 3 x 3, and a dense layer of 128."""
    features = 32 * (shape[1] - 2) * (shape[2] - 2)
    return nn.Sequential(
        *(nn.Conv2d(shape[0], 32, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, _CLASSES)),
    )


def cifar_cnn(shape: Shape) -> nn.Module:
    """The paper's network for CIFAR-10: 6 and 16 filters, and dense layers of 120 and 84."""
    height, width = (((side - 4) // 2 - 4) // 2 for side in shape[1:])
    if min(height, width) < 1:
        raise InputError("cifar-cnn needs images of at least 16 x 16")
    return nn.Sequential(
        *(nn.Conv2d(shape[0], 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(16 * height * width, 120), nn.ReLU()),
        *(nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, _CLASSES)),
    )


class VisionTransformer(nn.Module):
    """A small vision transformer, on 4 x 4 patches to a side, pooled by their mean."""

    def __init__(self, shape: Shape, width: int = 32, depth: int = 2, heads: int = 4) -> None:
        super().__init__()
        width, heads = count("width", width, 1, 4096), count("heads", heads)
        if width % heads or shape[1] % 4 or shape[2] % 4:
            raise InputError("vit needs heads that divide its width, and sides that 4 divides")
        patch = (shape[1] // 4, shape[2] // 4)
        self.embedding = nn.Conv2d(shape[0], width, patch, stride=patch)
        self.positions = nn.Parameter(0.02 * torch.randn(16, width))
        options: dict[str, Any] = {"activation": "gelu", "batch_first": True, "norm_first": True}
        blocks = [
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0.0, **options)
            for _ in range(count("depth", depth, 1, 100))
        ]
        self.encoder = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.head = nn.Linear(width, _CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.embedding(images).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.encoder(tokens).mean(dim=1))


def _normalised(convolution: nn.Conv2d | nn.ConvTranspose2d, activation: nn.Module) -> nn.Module:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), activation)


class ConditionalGAN(nn.Module):
    """The paper's conditional GAN for 28 x 28 images. Maximise its loss over the discriminator.

    The discriminator's convolutions are ordinary ones: the paper says transposed, but only these
    take 28 pixels to 1.
    """

    NOISE = 64

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        if shape != (1, 28, 28):
            raise InputError("cgan needs MNIST's images, of 1 x 28 x 28")
        self.generator = nn.Sequential(
            _normalised(nn.ConvTranspose2d(self.NOISE + _CLASSES, 256, 3, 2), nn.ReLU()),
            _normalised(nn.ConvTranspose2d(256, 128, 4, 1), nn.ReLU()),
            _normalised(nn.ConvTranspose2d(128, 64, 3, 2), nn.ReLU()),
            *(nn.ConvTranspose2d(64, 1, 4, 2), nn.Tanh()),
        )
        self.discriminator = nn.Sequential(
            _normalised(nn.Conv2d(1 + _CLASSES, 64, 4, 2), nn.LeakyReLU(0.2)),
            _normalised(nn.Conv2d(64, 128, 4, 2), nn.LeakyReLU(0.2)),
            *(nn.Conv2d(128, 1, 4, 2), nn.Flatten()),
        )

    def generate(self, labels: Tensor, noise: Tensor) -> Tensor:
        """Images in [0, 1], from `NOISE` Gaussian values each."""
        codes = torch.cat([noise, functional.one_hot(labels, _CLASSES).to(noise)], dim=1)
        return (self.generator(codes[:, :, None, None]) + 1) / 2

    def discriminate(self, images: Tensor, labels: Tensor) -> Tensor:
        planes = functional.one_hot(labels, _CLASSES).to(images)[:, :, None, None]
        return self.discriminator(torch.cat([2 * images - 1, planes.expand(-1, -1, 28, 28)], 1))

    def forward(self, images: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        """The discriminator's logits, for the real image and for a generated one."""
        both = (images, self.generate(labels, noise))
        return torch.cat([self.discriminate(x, labels) for x in both], 1)

    @staticmethod
    def loss(logits: Tensor, _targets: Tensor) -> Tensor:
        """The value of the game: the mean of log D(real) + log(1 − D(generated))."""
        return (functional.logsigmoid(logits[:, 0]) + functional.logsigmoid(-logits[:, 1])).mean()


MODELS: dict[str, Callable[..., nn.Module]] = {
    "mlp": mlp,
    "mnist-cnn": mnist_cnn,
    "cifar-cnn": cifar_cnn,
    "vit": VisionTransformer,
    "cgan": ConditionalGAN,
}


def model(name: str, shape: Sequence[int], *, seed: int = 0, **parameters: Any) -> nn.Module:
    """The model ``name`` for images of ``shape``, such as ``model("mlp", images.shape[1:])``."""
    builder = look_up("model", name, MODELS)
    if len(shape) != 3:
        raise InputError(f"shape must be (channels, height, width), not {shape!r}")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(count("seed", seed, 0, 2**53))
        return call_checked(f"model {name!r}", builder, {"shape": tuple(shape), **parameters})[0]
