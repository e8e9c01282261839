"""The last few states of a solve, and the polynomial through them."""

import math

import numpy as np
import torch
from torch import Tensor

from flowsim.core.arguments import Array
from flowsim.results.container import Tree

DEGREE = 3


def lagrange(nodes: list[float], t: float) -> Array:
    return np.array([math.prod((t - b) / (a - b) for b in nodes if b != a) for a in nodes])


class History:
    """Earlier states are kept as differences from the last, ``z``, so that little cancels.

    Attributes:
        times: Theirs, latest first. It is empty before `begin`.
    """

    def __init__(self, z: Tensor) -> None:
        self.z, self._differences = z.clone(), z.new_zeros(DEGREE, len(z))
        self.times: list[float] = []

    def begin(self, velocity: Tensor, h: float) -> None:
        """An imagined earlier state gives the polynomial this slope."""
        self.times = [0.0, -h]
        torch.mul(velocity, -min(h, 1e30), out=self._differences[0])

    def advance(self, t: float, move: Tensor) -> None:
        self.z += move
        for k in range(DEGREE - 1, 0, -1):
            torch.sub(self._differences[k - 1], move, out=self._differences[k])
        torch.neg(move, out=self._differences[0])
        self.times = [t, *(earlier for earlier in self.times[:DEGREE] if earlier >= 0)]

    def weights(self, coefficients: Array) -> Tensor:
        """For `combined`, from a coefficient for each state, which sum to 1."""
        padded = np.zeros(DEGREE)
        padded[: len(coefficients) - 1] = coefficients[1:]
        return torch.from_numpy(padded).to(self.z.device, self.z.dtype, non_blocking=True)

    def combined(self, weights: Tensor, block: slice = slice(None)) -> Tensor:
        """A combination of the states, less the last."""
        return weights @ self._differences[:, block]

    def state_at(self, t: float) -> Tensor:
        if not self.times or t == self.times[0]:
            return self.z.clone()
        return self.combined(self.weights(lagrange(self.times, t))).add_(self.z)

    def snapshot(self) -> Tree:
        z, differences = self.z.numpy(force=True), self._differences.numpy(force=True)
        return {"z": z, "differences": differences, "times": self.times}

    def restore(self, tree: Tree) -> None:
        self.z.copy_(torch.from_numpy(tree["z"]))
        self._differences.copy_(torch.from_numpy(tree["differences"]))
        self.times = tree["times"]
