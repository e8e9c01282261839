"""The facts of a quadratic: its solution and its exact μ.

Rank is decided after equilibration, so that diag(1e-8, 1e8) keeps both its eigenvalues.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from flowsim.arguments import Array
from flowsim.problems.base import Facts

_EPSILON = np.finfo(float).eps
_CLEAR = 1e-10  # an equilibrated eigenvalue above this is known to at least five digits
_MAX_EXACT_ORDER = 60
_AMBIGUOUS = "rounding leaves the rank of the matrix ambiguous"

ExactRows = Callable[[], Sequence[Sequence[Any]]]


def equilibrated(symmetric: Array) -> tuple[Array, Array]:
    """The matrix scaled to a diagonal of ±1 or 0, and the scales."""
    scales = np.sqrt(np.abs(symmetric.diagonal()))
    scales[scales == 0] = 1.0
    return symmetric / scales / scales[:, None], scales


def _exact_rank(rows: Sequence[Sequence[Any]]) -> int:
    from sympy import QQ
    from sympy.polys.matrices import DomainMatrix

    fractions = [[Fraction(entry) for entry in row] for row in rows]
    return DomainMatrix.from_list(
        [[(f.numerator, f.denominator) for f in row] for row in fractions], QQ
    ).rank()


def _flattest(basis: Array, roots: Array, scales: Array) -> tuple[float, Array, Array]:
    """For A = S·V·diag(roots²)·Vᵀ·S: its least non-zero eigenvalue, that eigenvector, and A⁺.

    They come from the largest singular value of a factor of A⁺, which is accurate however badly
    A is scaled.
    """
    factor = basis / roots / scales[:, None]
    if len(roots) < len(scales):
        span = np.linalg.qr(basis * scales[:, None])[0]
        factor = span @ (span.T @ factor)
    vectors, singular, _ = np.linalg.svd(factor, full_matrices=False)
    return float(singular[0] ** -2), vectors[:, 0], factor @ factor.T


def quadratic_facts(a: Array, b: Array, constant: float, exact: ExactRows) -> Facts:
    """Of xᵀAx/2 − bᵀx + constant. ``exact`` gives A without any rounding."""
    scaled, scales = equilibrated(a)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    floor = 4 * len(a) * _EPSILON * np.abs(eigenvalues).max()
    if eigenvalues[0] < -floor or a[a.diagonal() == 0].any():
        return Facts(no_mu="the quadratic is not convex, so it has no minimum")
    kept = eigenvalues > floor
    outside = vectors[:, ~kept].T @ (b / scales)
    certain = eigenvalues[kept].min(initial=1.0) > _CLEAR
    used = np.count_nonzero(a.diagonal())
    if kept.sum() < used:
        certain = certain and len(a) <= _MAX_EXACT_ORDER and _exact_rank(exact()) == kept.sum()
    if np.abs(outside).max(initial=0.0) > 1e3 * floor * np.abs(b / scales).max():
        return Facts(no_mu="the quadratic is unbounded below") if certain else Facts()
    if not kept.any():
        return Facts(solution=0 * b, f_star=constant)
    mu, direction, inverse = _flattest(vectors[:, kept], np.sqrt(eigenvalues[kept]), scales)
    solution = inverse @ b
    f_star = float(constant - b @ solution / 2)
    return Facts(solution, f_star, mu, None if certain else _AMBIGUOUS, None, solution + direction)


def least_squares_facts(a: Array, b: Array) -> Facts:
    """Of ‖Ax − b‖²/2, from A itself: forming AᵀA would lose half the digits."""
    scales = np.hypot.reduce(a, axis=0, initial=0.0)
    scales[scales == 0] = 1.0
    left, singular, right = np.linalg.svd(a / scales, full_matrices=False)
    kept = singular > max(a.shape) * _EPSILON * singular[0]
    if not kept.any():
        return Facts(solution=0 * scales, f_star=float(b @ b / 2))
    mu, direction, inverse = _flattest(right[kept].T, singular[kept], scales)
    solution = inverse @ (a.T @ b)
    residual = b - left[:, kept] @ (left[:, kept].T @ b)
    doubt = None if singular[kept][-1] > _CLEAR else _AMBIGUOUS
    return Facts(solution, float(residual @ residual / 2), mu, doubt, None, solution + direction)


def game_facts(a: Array, b: Array, constant: float, signs: Array) -> Facts:
    """Of the same quadratic, minimised where ``signs`` is 1 and maximised where it is −1."""
    own = a * (signs + signs[:, None]) / 2  # each player's curvature in their own variables
    scaled, scales = equilibrated(own)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    if eigenvalues[0] <= 4 * len(a) * _EPSILON:
        return Facts(no_mu="the game is not strongly convex-concave")
    mu = _flattest(vectors, np.sqrt(eigenvalues), scales)[0]
    solution = np.linalg.solve(a, b)
    doubt = None if eigenvalues[0] > _CLEAR else _AMBIGUOUS
    return Facts(solution, float(constant - b @ solution / 2), mu, doubt, None, solution)


def polynomial_facts(a: Array, b: Array, constant: float, signs: Array, exact: ExactRows) -> Facts:
    if (signs < 0).any():
        return game_facts(a, b, constant, signs)
    return quadratic_facts(a, b, constant, exact)
