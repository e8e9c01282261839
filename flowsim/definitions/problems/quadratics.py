"""Objectives given by a matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from flowsim.compiled.tape import affine_tape
from flowsim.core.arguments import MAX_DENSE, Array, InputError, array, check_dense, checks_keywords
from flowsim.core.matrices import Matrix, densified
from flowsim.definitions.problems.base import (
    Facts,
    Problem,
    Terms,
    check_dimension,
    maximized_indices,
    player_signs,
)
from flowsim.definitions.problems.curvature import Quadratic, least_squares_facts, polynomial_facts
from flowsim.definitions.problems.taped import TapedProblem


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


def is_rounded(given: Any, floats: Matrix) -> bool:
    """Whether making floats changed a number, as it does most integers beyond 2⁵³."""
    if given is None:
        return False
    if sparse.issparse(given):
        given = sparse.csr_array(given).data
        floats = given.astype(float)
    is_short = np.can_cast(np.asarray(given).dtype, float)  # NumPy counts int64 among these
    if not (doubtful := np.abs(floats) >= (2.0**53 if is_short else 0)).any():
        return False
    pairs = zip(np.array(given, object, ndmin=1)[doubtful], floats[doubtful].tolist(), strict=True)
    return any((int(old) if isinstance(old, np.integer) else old) != new for old, new in pairs)


def _as_given(given: Any, floats: Matrix) -> Matrix:
    """For the recipe, so that a problem built from it is the same one."""
    integers = None if sparse.issparse(given) or not is_rounded(given, floats) else np.array(given)
    return integers if integers is not None and integers.dtype.kind in "iu" else floats


@np.errstate(over="ignore")
def check_squares(matrix: Matrix, vector: Array) -> None:
    """Of the data of a regression, whose Hessian holds their products."""
    entries = matrix.data if sparse.issparse(matrix) else matrix
    for name, values in (("A", entries), ("b", vector)):
        if not np.square(values).sum() < 1e307:
            raise InputError(
                f"{name} has entries as large as {np.abs(values).max():.3g}, whose squares "
                "overflow; give the data in larger units"
            )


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
    vector = one_for_each_row("b", b, matrix)
    data = {"A": _as_given(A, matrix), "b": _as_given(b, vector)}
    exact_b, is_changed = None if is_rounded(b, vector) else vector, is_rounded(A, matrix)
    if (matrix != matrix.T).sum():
        matrix, is_changed = matrix / 2 + matrix.T / 2, True
    maximized = maximized_indices(maximize)
    signs = player_signs(matrix.shape[0], maximized)

    def derive_facts() -> Facts:
        if len(vector) > MAX_DENSE:
            return Facts()
        full = densified(matrix)
        exact_a = None if is_changed else full
        return polynomial_facts(Quadratic(full, vector, exact_a, exact_b, is_changed), signs)

    problem = TapedProblem(
        f"quadratic (n={matrix.shape[0]})",
        variables,
        maximized,
        mu,
        derive_facts,
        lambda x: float(x @ (matrix @ x / 2 - vector)),
        affine_tape(matrix * signs[:, None], -signs * vector),
    )
    problem.recipe = {**data, "maximize": maximized, "mu": problem.stated_mu}
    return problem


def least_squares(A: Matrix, b: ArrayLike) -> Problem:
    """f = ‖Ax − b‖²/2, for A of any rank. μ is its least non-zero singular value, squared."""
    matrix = checked_matrix(A)
    vector, is_changed = one_for_each_row("b", b, matrix), is_rounded(A, matrix)
    check_squares(matrix, vector)
    problem = TapedProblem(
        "least-squares ({}x{})".format(*matrix.shape),
        numbered_variables(matrix.shape[1]),
        (),
        None,
        lambda: (
            least_squares_facts(densified(matrix), vector, is_changed)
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
