"""A model of the Hessian, learnt from the gradients that the solver has seen anyway.

B = σ·I + Uᵀ(S − σ·I)·U, where U has orthonormal rows. Each pair of gradients adds two rows and
updates S by BFGS. The two eigen-directions that matter least are then dropped, so the stiff ones
stay known from step to step, at one vector each.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from flowsim.core.arguments import Array
from flowsim.results.container import Tree

_SHIFT_OVER_SECANT = 1.05
_WORTH_FREEING = 2**17  # weights


def blocks(n: int) -> list[slice]:
    """Work on long vectors goes by blocks, so that its temporaries add little memory."""
    size = max(2**16, math.ceil(n / 24))
    return [slice(first, min(first + size, n)) for first in range(0, n, size)]


class UniformCurvature:
    """B = σ·I, for a σ that is above every curvature. It learns nothing."""

    def __init__(self) -> None:
        self.shift = 1.0

    def learn(self, move: Tensor, change: Tensor) -> Tensor:
        return move.new_zeros(3)

    def factor(self, weights: Tensor) -> None:
        pass

    def solve(self, vector: Tensor) -> Tensor:
        return vector

    def times(self, vector: Tensor) -> Tensor:
        return self.shift * vector

    def compress(self, numbers: Array, reach: float) -> None:
        pass


class Curvature:
    def __init__(self, like: Tensor, rank: int) -> None:
        self.shift = 1.0  # σ
        self._rows = like.new_zeros(rank + 2, len(like))
        self._eigenvalues = np.full(rank + 2, math.nan)  # NaN for a row that is free
        self._is_calibrated = False

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Lend the rows' memory for a while, if it is worth the cost of learning them again."""
        shape = self._rows.shape
        if shape[1] > _WORTH_FREEING:
            self._rows, self._eigenvalues = self._rows.new_zeros(0), self._eigenvalues * math.nan
        try:
            yield
        finally:
            if self._rows.shape != shape:
                self._rows = self._rows.new_zeros(shape)

    def _on_device(self, values: Array, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.from_numpy(values).to(self._rows.device, dtype, non_blocking=True)

    def _add_row(self, place: int, vector: Tensor, length: Tensor) -> None:
        known = self._rows[:place]
        rest = torch.addmv(vector, known.T, known @ vector, alpha=-1)
        rest.addmv_(known.T, known @ rest, alpha=-1)
        left = torch.linalg.vector_norm(rest)
        torch.mul(rest, torch.where(left > 1e-4 * length, 1 / left, 0.0), out=self._rows[place])

    def learn(self, move: Tensor, change: Tensor) -> Tensor:
        """Take in the gradient's change over a move. Returns numbers for `compress`."""
        lengths = torch.stack([torch.linalg.vector_norm(vector) for vector in (move, change)])
        self._add_row(len(self._rows) - 2, change, lengths[1])
        self._add_row(len(self._rows) - 1, move, lengths[0])
        s, y = (self._rows @ move).double(), (self._rows @ change).double()
        small = self._on_device(np.diag(np.nan_to_num(self._eigenvalues, nan=self.shift)))
        expected, product = small @ s, s @ y
        update = torch.outer(y, y / product) - torch.outer(expected, expected / (s @ expected))
        small = torch.where(product > 1e-4 * lengths.prod(), small + update, small)
        self._excess = small - self._on_device(self.shift * np.eye(len(small)))
        return torch.cat([lengths, product[None], small.flatten()])

    def factor(self, weights: Tensor) -> None:
        """Prepare `solve`, for a weight in each coordinate or one for all."""
        self._weights, gram = weights, weights.double()
        if weights.ndim:
            parts = (
                self._rows[:, block] * weights[block] @ self._rows[:, block].T
                for block in blocks(len(weights))
            )
            gram = self._excess @ torch.stack(list(parts)).sum(dim=0).double()
        else:
            gram = self._excess * gram
        gram.diagonal().add_(1)
        self._response = torch.linalg.solve_ex(gram, self._excess)[0].to(weights.dtype)

    def solve(self, vector: Tensor) -> Tensor:
        """(I + diag(weights)·(B − σ·I))⁻¹·vector, in place."""
        coefficients = self._response @ (self._rows @ vector)
        return vector.addcmul_(coefficients @ self._rows, self._weights, value=-1)

    def times(self, vector: Tensor) -> Tensor:
        coefficients = self._excess.to(vector.dtype) @ (self._rows @ vector)
        return torch.addmv(vector, self._rows.T, coefficients, beta=self.shift)

    def compress(self, numbers: Array, reach: float) -> None:
        """Keep the directions that most change (I + reach·B)⁻¹. ``numbers`` are from `learn`."""
        move, change, product = numbers[:3]
        rank = len(self._rows) - 2
        values, vectors = np.linalg.eigh(numbers[3:].reshape(rank + 2, rank + 2))
        values = np.maximum(values, 1e-9 * self.shift)
        effect = np.abs(np.log((1 + reach * values) / (1 + reach * self.shift)))
        kept = np.argsort(-effect)[:rank]
        is_real = np.abs(values[kept] / self.shift - 1) > 1e-6
        rotation = self._on_device(vectors[:, kept].T * is_real[:, None], self._rows.dtype)
        for block in blocks(self._rows.shape[1]):
            self._rows[:rank, block] = rotation @ self._rows[:, block]
        self._eigenvalues[:rank] = np.where(is_real, values[kept], math.nan)
        if product > 1e-4 * move * change > 0:
            memory = 0.7 if self._is_calibrated else 0.0
            self.shift = float(
                self.shift**memory * (_SHIFT_OVER_SECANT * change / move) ** (1 - memory)
            )
            self._is_calibrated = True

    def snapshot(self) -> Tree:
        rows = self._rows[:-2].numpy(force=True)
        return {
            "rows": rows,
            "eigenvalues": self._eigenvalues,
            "shift": self.shift,
            "calibrated": self._is_calibrated,
        }

    def restore(self, tree: Tree) -> None:
        self._rows[:-2] = torch.from_numpy(tree["rows"])
        self._eigenvalues, self.shift, self._is_calibrated = (
            tree["eigenvalues"],
            tree["shift"],
            tree["calibrated"],
        )
