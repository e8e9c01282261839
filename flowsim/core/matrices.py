"""Large square matrices: factored densely, factored sparsely or iterated on, as suits each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from flowsim.core.arguments import Array

Matrix = Any  # a NumPy array, or a sparse array by rows
Solve = Callable[[Array], Array]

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


def _shifted_solver(matrix: sparse.csr_array, shift: float) -> tuple[Solve, float]:
    """For the matrix plus at least so much on its diagonal; and how much that is."""
    from scipy.sparse.linalg import gcrotmk

    if is_dense(matrix):
        factors = lapack.dgetrf(shifted(matrix.toarray(), shift))[:2]
        return lambda vector: lapack.dgetrs(*factors, vector)[0], shift
    if (direct := _sparse_factors(shifted(matrix, shift))) is not None:
        return direct.solve, shift
    regular = shifted(matrix, shift := max(shift, 1e-6))  # an iteration needs more of a margin

    def iterate(vector: Array) -> Array:
        scale = np.abs(vector).max() or 1.0  # its squares may underflow
        return scale * gcrotmk(regular, vector / scale, rtol=1e-7, maxiter=100)[0]

    return iterate, shift


def pseudo_inverse(matrix: sparse.csr_array, cutoff: float) -> tuple[Solve, bool]:
    """And whether it may be singular. On a diagonal of about 1, ``cutoff`` counts as zero."""
    solve, shift = _shifted_solver(matrix, cutoff)
    growth = np.abs(solve(np.random.default_rng(0).standard_normal(matrix.shape[0]))).max()
    if is_singular := not growth * shift < 1e-4:
        solve = solve if shift > 1e-11 else _shifted_solver(matrix, 1e-11)[0]

    def seen(vector: Array) -> Array:
        """One solve alone would blow up whatever error lies in a null space."""
        return solve(matrix @ solve(vector)) if is_singular else solve(vector)

    return lambda vector: (first := seen(vector)) + seen(vector - matrix @ first), is_singular
