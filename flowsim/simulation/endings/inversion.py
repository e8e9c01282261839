"""Inverses and spectra of small matrices that may be singular or very badly scaled.

LAPACK is called directly: on a 2 × 2 matrix NumPy's wrappers cost more than a dozen steps.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from flowsim.core.arguments import Array
from flowsim.simulation.endings.kernels import invert_regular


class Inverse(NamedTuple):
    """A generalised inverse of a matrix, on the columns that were selected."""

    matrix: Any  # an array, or an operator
    row_weights: Array  # with these the original's rows and columns are all of size 1
    column_weights: Array
    basis: Array | None = None  # of its range, unless that is everything
    has_null_space: bool = False


def invert(matrix: Array, selected: NDArray[np.bool_] | None, cutoff: float) -> Inverse:
    """Rank is decided after equilibration, so that a badly scaled matrix keeps all of it."""
    if selected is None and matrix.shape[0] == matrix.shape[1] <= 200:
        n = len(matrix)
        inverse, weights = np.empty((n, n)), np.empty((2, n))
        if 100 * cutoff * invert_regular(matrix, inverse, weights, np.empty((n, 2 * n))) < 1:
            return Inverse(inverse, weights[0], weights[1])
    chosen = np.ones(matrix.shape[1], bool) if selected is None else selected
    scaled = matrix * chosen
    rows = _reciprocal(np.abs(scaled).max(axis=1))
    scaled *= rows[:, None]
    columns = _reciprocal(np.abs(scaled).max(axis=0))
    left, singular, right = np.linalg.svd(scaled * columns, full_matrices=False)
    rank = np.count_nonzero(singular > cutoff * singular[0])
    basis = right[:rank].T * (columns * chosen)[:, None]
    inverse = basis @ (left[:, :rank].T / singular[:rank, None] * rows)
    return Inverse(inverse, rows, columns, basis, bool(rank < chosen.sum()))


def _reciprocal(sizes: Array) -> Array:
    return 1 / np.where(sizes > 1e-300, sizes, 1.0)


def _eigenvalues(matrix: Array) -> list[complex]:
    real, imaginary, *_ = lapack.dgeev(matrix, compute_vl=False, compute_vr=False)
    return list(map(complex, real.tolist(), imaginary.tolist()))


def leftmost_eigenvalue(matrix: Array) -> complex:
    """The one with the least real part, even if the others are larger by 1e20."""
    values = _eigenvalues(matrix)
    largest = max(map(abs, values))
    if min(map(abs, values)) < 1e-9 * largest and np.linalg.slogdet(matrix)[0] != 0:
        # Rounding swamps the small eigenvalues, but they are the large ones of the inverse.
        inverse = np.linalg.inv(matrix)
        small = (
            [1 / value for value in _eigenvalues(inverse) if value]
            if np.isfinite(inverse).all()
            else [0j]
        )
        middle = (min(map(abs, small)) * largest) ** 0.5
        values = [v for v in values if abs(v) >= 0.5 * middle] + [
            v for v in small if abs(v) <= middle
        ]
    return min(values, key=lambda value: value.real)
