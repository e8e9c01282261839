"""The least and greatest curvature of an objective at a point, by Lanczos's method.

The start is random, so a direction is found however little of it the gradient shows. Products with
the Hessian are differences of gradients, since many models cannot be differentiated twice.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.linalg import eigh_tridiagonal
from torch import Tensor
from torch.linalg import vector_norm

from flowsim.networks.objective.loss import Objective

# A direction's share of a random start is k times below the mean with a chance of about 1/√k. Here
# is k for a curvature at the level asked for, and for one three times beyond, which matters more.
_ODDS = {1: 1e2, 3: 1e8}
_FINEST = 3e-7  # of the greatest curvature; the basis is kept in the weights' own type
_FEWEST = 6  # products, to find the greatest curvature


def _excludes(diagonal: list[float], below: list[float], level: float, odds: float) -> bool:
    """Whether no curvature can lie at or under a level that is under all those found.

    Its share of the start is at most 1/Σ pⱼ(level)², where pⱼ are Lanczos's polynomials. That
    must be under 1/``odds``.
    """
    before, now, total = 0.0, 1.0, 1.0
    for alpha, last, beta in zip(diagonal, [0.0, *below], below, strict=False):
        before, now = now, ((level - alpha) * now - last * before) / beta
        if (total := total + now * now) > odds:
            return True
    return False


class Spectrum:
    """In a game each player's own curvature counts, with the sign of their descent.

    Attributes:
        least: It is never negative by rounding alone.
        slope: The size of the gradient's part along the direction of least curvature.
    """

    def __init__(
        self, objective: Objective, x: Tensor, g: Tensor, resolution: float, most: int
    ) -> None:
        """Stop when any negative curvature that is left is under ``resolution``, or twice that
        found, or after ``most`` products. ``g`` is the gradient at x, in the type to work in.
        """
        self._objective, self._x, self._g = objective, x, g
        self.least = self.greatest = self.slope = 0.0
        rounding = self._choose_length()
        diagonal: list[float] = []
        below: list[float] = []
        slopes: list[float] = []
        for _, alpha, beta, slope in self._basis():
            if not math.isfinite(alpha + beta + slope):  # at the edge of the loss's domain
                return
            diagonal.append(alpha)
            slopes.append(slope)
            values = eigh_tridiagonal(diagonal, below, eigvals_only=True).tolist()
            below.append(beta)
            noise = 3 * rounding + _FINEST * abs(values[-1])
            level = -max(resolution, -2 * values[0], noise)
            if beta <= noise or len(below) >= most:
                break
            if len(below) >= _FEWEST and all(
                _excludes(diagonal, below, k * level, odds * len(x)) for k, odds in _ODDS.items()
            ):
                break
        self._shares = eigh_tridiagonal(diagonal, below[:-1])[1][:, 0].tolist()
        self.least = values[0] if values[0] < -noise else max(values[0], 0.0)
        self.greatest, self.slope = values[-1], abs(float(np.dot(self._shares, slopes)))

    def _start(self) -> Tensor:
        """Every single weight has the same share of it."""
        start = torch.randn(len(self._x), generator=torch.Generator().manual_seed(0), device="cpu")
        return start.to(self._x).sign_().div_(math.sqrt(len(start)))

    def _times(self, direction: Tensor) -> Tensor:
        """Only the difference needs the wider type."""
        point = direction.to(self._g.dtype, copy=True).mul_(self._length).add_(self._x)
        return self._objective.gradient(point)[1].sub_(self._g).div_(self._length).to(direction)

    def _choose_length(self) -> float:
        """Returns the error of a product. A model may round to float32 inside."""
        start, size = self._start(), self._objective.agreed(vector_norm(self._x)) + 0.1
        for epsilon in sorted({torch.finfo(self._g.dtype).eps, torch.finfo(torch.float32).eps}):
            self._length = 0.1 * epsilon**0.5 * size
            product = self._times(start)
            sizes = vector_norm(product), vector_norm(product.add_(self._times(-start)))
            scale, error = self._objective.agreed(torch.stack(sizes))
            if error < max(0.01 * scale, 1e-6):
                break
        return float(error)

    def _basis(self) -> Iterator[tuple[Tensor, float, float, float]]:
        """Each vector, its column of the tridiagonal matrix, and the gradient's part along it."""
        now, before, beta = self._start(), self._x.new_zeros(1), 0.0
        signs = self._objective.weights.signs
        while True:
            product = self._times(now)
            if signs is not None:  # the players' coupling is antisymmetric, and this cancels it
                product.addcmul_(self._times(signs * now), signs).div_(2)
            along = product @ now
            product.addcmul_(now, along, value=-1).sub_(before, alpha=beta)
            numbers = torch.stack([along, vector_norm(product), now @ self._g.to(now)])
            alpha, beta, slope = self._objective.agreed(numbers)
            yield now, alpha, beta, slope
            before, now = now, product.div_(beta)

    def direction(self) -> Tensor:
        """That of least curvature. The basis is computed again, since keeping it costs memory."""
        total = torch.zeros_like(self._g)
        for share, (vector, *_) in zip(self._shares, self._basis(), strict=False):
            total.add_(vector, alpha=share)
        return torch.nn.functional.normalize(total, dim=0)
