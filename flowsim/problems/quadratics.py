"""Objectives given by a matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from flowsim.arguments import Array, InputError, array
from flowsim.compiled.tape import affine_tape
from flowsim.problems.base import Problem, Terms, check_dimension, maximized_indices, player_signs
from flowsim.problems.curvature import least_squares_facts, polynomial_facts
from flowsim.problems.taped import TapedProblem


def numbered_variables(n: int) -> list[str]:
    check_dimension(n)
    return [f"x{i + 1}" for i in range(n)]


def one_for_each_row(name: str, values: ArrayLike | None, matrix: Array) -> Array:
    vector = np.zeros(len(matrix)) if values is None else array(name, values, 1)
    if len(vector) != len(matrix):
        raise InputError(
            f"{name} must have one value for each of the {len(matrix)} rows, not {len(vector)}"
        )
    return vector


def quadratic(
    A: ArrayLike,
    b: ArrayLike | None = None,
    *,
    maximize: Sequence[int] | None = None,
    mu: float | None = None,
) -> Problem:
    """f = xᵀAx/2 − bᵀx, for a symmetric A. Its solution and exact μ are derived.

    Args:
        maximize: The indices of the variables to maximise over, which makes this a game.
        mu: A PL constant to use instead of the derived one.
    """
    matrix = array("A", A, 2)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"A must be square, not of shape {matrix.shape}")
    variables = numbered_variables(len(matrix))
    roots = np.sqrt(np.abs(matrix.diagonal()))
    if (np.abs(matrix - matrix.T) > 1e-6 * (np.abs(matrix) + np.outer(roots, roots))).any():
        raise InputError("A must be symmetric; (A + A.T)/2 gives the same objective")
    matrix = matrix / 2 + matrix.T / 2
    vector = one_for_each_row("b", b, matrix)
    maximized = maximized_indices(maximize)
    signs = player_signs(len(matrix), maximized)
    problem = TapedProblem(
        f"quadratic (n={len(matrix)})",
        variables,
        maximized,
        mu,
        lambda: polynomial_facts(matrix, vector, 0.0, signs, matrix.tolist),
        lambda x: float(x @ (matrix @ x / 2 - vector)),
        affine_tape(signs[:, None] * matrix, -signs * vector),
    )
    problem.recipe = {"A": matrix, "b": vector, "maximize": maximized, "mu": problem.stated_mu}
    return problem


def least_squares(A: ArrayLike, b: ArrayLike) -> Problem:
    """f = ‖Ax − b‖²/2, for A of any rank. μ is its least non-zero singular value, squared."""
    matrix = array("A", A, 2)
    vector = one_for_each_row("b", b, matrix)
    problem = TapedProblem(
        "least-squares ({}x{})".format(*matrix.shape),
        numbered_variables(matrix.shape[1]),
        (),
        None,
        lambda: least_squares_facts(matrix, vector),
        lambda x: np.sum((matrix @ x - vector) ** 2) / 2,
        affine_tape(matrix.T @ matrix, -matrix.T @ vector),
    )
    problem.terms = Terms(
        len(matrix),
        lambda x, rows: (
            (matrix[rows] @ x - vector[rows]) @ matrix[rows] * (len(matrix) / len(rows))
        ),
    )
    return problem
