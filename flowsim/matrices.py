"""Large square matrices: factored densely, factored sparsely or iterated on, as suits each."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from flowsim.arguments import Array

Matrix = Any  # a NumPy array, or a sparse array by rows

_MOST_FILL = 60  # times the entries, for a sparse factorisation


def is_dense(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray) or matrix.nnz > 0.1 * matrix.shape[0] ** 2


def densified(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def shifted(matrix: Matrix, shift: Array | float) -> Matrix:
    """With that added to its diagonal."""
    if not isinstance(matrix, np.ndarray):
        return (matrix + sparse.diags_array(shift + np.zeros(matrix.shape[0]))).tocsr()
    result = matrix.copy()
    result.ravel()[:: len(matrix) + 1] += shift
    return result


def envelope(matrix: sparse.csr_array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """An order that keeps the entries near the diagonal, and how far back each row then reaches.

    Elimination in that order fills in nothing beyond this reach.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    links = matrix.astype(bool)
    links = (links + links.T + sparse.eye_array(matrix.shape[0], dtype=bool)).tocsr()
    order = reverse_cuthill_mckee(links, symmetric_mode=True)
    ranks = np.argsort(order)
    return order, (ranks - np.minimum.reduceat(ranks[links.indices], links.indptr[:-1]))[order]


def _sparse_factors(matrix: sparse.csr_array, **options: Any) -> Any:
    """None if they might take far more room than the matrix, as on a random graph."""
    from scipy.sparse.linalg import splu

    if envelope(matrix)[1].sum() > _MOST_FILL * matrix.nnz:
        return None
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", **options)


def is_positive_definite(symmetric: Matrix) -> bool:
    if is_dense(symmetric):
        factor, failure = lapack.dpotrf(densified(symmetric))
        return not failure and factor[-1, -1] < np.inf  # some builds let NaN through
    if not ((diagonal := symmetric.diagonal()) > 0).all():
        return False
    if (2 * diagonal > abs(symmetric).sum(axis=1)).all():
        return True
    symmetric = sparse.csr_array(symmetric * diagonal**-0.5 * diagonal[:, None] ** -0.5)
    try:
        factors = _sparse_factors(symmetric, diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # a pivot is zero
        return False
    if factors is not None:
        is_unswapped = np.array_equal(factors.perm_r, factors.perm_c)
        return is_unswapped and bool((factors.U.diagonal() > 0).all())
    return _has_only_positive_curvature(symmetric)


def _has_only_positive_curvature(symmetric: sparse.csr_array) -> bool:
    """Conjugate gradients from a random vector cannot converge before they meet any other kind."""
    direction = residual = np.random.default_rng(0).standard_normal(symmetric.shape[0])
    for _ in range(2 * len(residual)):
        image, square = symmetric @ direction, residual @ residual
        if square < 1e-10 or not (curvature := direction @ image) > 0:
            return bool(square < 1e-10)
        residual = residual - square / curvature * image
        direction = residual + (residual @ residual) / square * direction
    return True


def solver(matrix: sparse.csr_array) -> Callable[[Array], Array]:
    """For a regular matrix with a diagonal of about 1."""
    from scipy.sparse.linalg import gcrotmk

    if is_dense(matrix):
        solve = functools.partial(lapack.dgetrs, *lapack.dgetrf(matrix.toarray())[:2])
        return lambda vector: solve(vector)[0]
    if (factors := _sparse_factors(matrix)) is not None:
        return factors.solve

    def iterate(vector: Array) -> Array:
        scale = np.abs(vector).max() or 1.0  # its squares may underflow
        return scale * gcrotmk(matrix, vector / scale, rtol=1e-9, maxiter=100)[0]

    return iterate
