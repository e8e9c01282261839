"""Objectives given by a matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from flowsim.arguments import MAX_DENSE, Array, InputError, array, check_dense, checks_keywords
from flowsim.compiled.tape import affine_tape
from flowsim.matrices import Matrix, densified
from flowsim.problems.base import (
    Facts,
    Problem,
    Terms,
    check_dimension,
    maximized_indices,
    player_signs,
)
from flowsim.problems.curvature import Quadratic, least_squares_facts, polynomial_facts
from flowsim.problems.taped import TapedProblem


def numbered_variables(n: int) -> list[str]:
    check_dimension(n)
    return [f"x{i + 1}" for i in range(n)]


def checked_matrix(value: Any) -> Matrix:
    """A finite float copy of the argument A, which stays sparse if it is."""
    if not sparse.issparse(value):
        check_dense((matrix := array("A", value, 2)).shape[1], "an A that is not scipy.sparse")
        return matrix
    if value.ndim != 2 or 0 in value.shape:
        raise InputError(f"A must be a non-empty 2-D array, not of shape {value.shape}")
    check_dimension(value.shape[1])
    compressed = sparse.csr_array(value, copy=True)
    compressed.sum_duplicates()
    compressed.data = array("A", np.append(compressed.data, 0), 1)[:-1]
    return compressed


def _check_symmetry(matrix: Matrix) -> None:
    roots, gaps = np.sqrt(np.abs(matrix.diagonal())), abs(matrix - matrix.T)
    i, j = gaps.nonzero()
    if len(i) and (gaps[i, j] > 1e-6 * (np.abs(matrix[i, j]) + roots[i] * roots[j])).any():
        raise InputError("A must be symmetric; (A + A.T)/2 gives the same objective")


def one_for_each_row(name: str, values: ArrayLike | None, matrix: Matrix) -> Array:
    vector = np.zeros(matrix.shape[0]) if values is None else array(name, values, 1)
    if len(vector) != matrix.shape[0]:
        raise InputError(
            f"{name} must have one value for each of the {matrix.shape[0]} rows, not {len(vector)}"
        )
    return vector


@checks_keywords()
def quadratic(
    A: Matrix,
    b: ArrayLike | None = None,
    *,
    maximize: Sequence[int] | None = None,
    mu: float | None = None,
) -> Problem:
    """f = xᵀAx/2 − bᵀx, for a symmetric A, which may be a ``scipy.sparse`` matrix.

    Up to 2,000 variables, its solution and μ are derived.

    Args:
        maximize: The indices of the variables to maximise over, which makes this a game.
        mu: A PL constant to use instead of the derived one.
    """
    matrix = checked_matrix(A)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"A must be square, not of shape {matrix.shape}")
    variables = numbered_variables(matrix.shape[0])
    _check_symmetry(matrix)
    matrix = matrix / 2 + matrix.T / 2
    vector = one_for_each_row("b", b, matrix)
    maximized = maximized_indices(maximize)
    signs = player_signs(matrix.shape[0], maximized)

    def derive_facts() -> Facts:
        if len(vector) > MAX_DENSE:
            return Facts()
        full = densified(matrix)
        return polynomial_facts(Quadratic(full, vector, 0.0, full, vector), signs)

    problem = TapedProblem(
        f"quadratic (n={matrix.shape[0]})",
        variables,
        maximized,
        mu,
        derive_facts,
        lambda x: float(x @ (matrix @ x / 2 - vector)),
        affine_tape(matrix * signs[:, None], -signs * vector),
    )
    problem.recipe = {"A": matrix, "b": vector, "maximize": maximized, "mu": problem.stated_mu}
    return problem


def least_squares(A: Matrix, b: ArrayLike) -> Problem:
    """f = ‖Ax − b‖²/2, for A of any rank. μ is its least non-zero singular value, squared."""
    matrix = checked_matrix(A)
    vector = one_for_each_row("b", b, matrix)
    problem = TapedProblem(
        "least-squares ({}x{})".format(*matrix.shape),
        numbered_variables(matrix.shape[1]),
        (),
        None,
        lambda: (
            least_squares_facts(densified(matrix), vector)
            if matrix.shape[1] <= MAX_DENSE
            else Facts()
        ),
        lambda x: np.sum((matrix @ x - vector) ** 2) / 2,
        affine_tape(matrix.T @ matrix, -matrix.T @ vector),
    )
    problem.terms = Terms(
        matrix.shape[0],
        lambda x, rows: (
            (matrix[rows] @ x - vector[rows]) @ matrix[rows] * (matrix.shape[0] / len(rows))
        ),
    )
    return problem
