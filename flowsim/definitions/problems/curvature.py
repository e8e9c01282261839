"""The facts of a quadratic: its solution, and a μ that is proved or else marked as an estimate.

Floating point suggests the rank, after equilibration, so that diag(1e-8, 1e8) keeps both its
eigenvalues. Exact null vectors must then show that the rank is no higher, and a positive lower
bound on the last eigenvalue that it is no lower. That bound is μ.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.core.arguments import Array
from flowsim.definitions.problems.base import Facts
from flowsim.definitions.problems.eigenvalues import EPSILON, eigenvalue_floor, lapack_error
from flowsim.definitions.problems.exact import Exact, NullVector, null_space, share_along

_CLEAR = 1e-10  # an equilibrated eigenvalue above this is known to several digits
TINY = 1e-300  # below it, floats lose digits
_AMBIGUOUS = "rounding leaves the rank of the matrix ambiguous"
_BARELY_OUTSIDE = "b lies outside the range of A, though by no more than rounding"
_ROUNDED = "the matrix is singular or nearly so, and floats do not hold the data exactly"
_NOT_CONVEX = "the quadratic is not convex, so it has no minimum"
_UNBOUNDED = "the quadratic is unbounded below"


class _Spectrum(NamedTuple):
    """A matrix as S·V·diag(values)·Vᵀ·S, with S = diag(scales) and V = vectors."""

    values: Array
    vectors: Array
    scales: Array
    error: float  # in each value; if those are known by their roots, in each root
    by_roots: bool = False

    @property
    def sizes(self) -> Array:
        """The numbers that were computed."""
        return np.sqrt(self.values) if self.by_roots else self.values

    def inverse_root(self, kept: NDArray[np.bool_] | slice = slice(None)) -> Array:
        """An F for which F·Fᵀ is the pseudo-inverse, if the other values are zero."""
        basis = self.vectors[:, kept]
        factor = basis / np.sqrt(self.values[kept]) / self.scales[:, None]
        if basis.shape[1] == len(self.scales):
            return factor
        span = np.linalg.qr(basis * self.scales[:, None])[0]
        return span @ (span.T @ factor)

    def solution(self, kept: NDArray[np.bool_], fitted: Array) -> Array:
        """An x for which √values·Vᵀ·S·x is ``fitted``: the shortest, if rounding lets it be."""
        basis, roots = self.vectors[:, kept], np.sqrt(self.values[kept])
        balanced = basis @ (fitted / roots)
        if basis.shape[1] < len(self.scales):
            shortest = self.inverse_root(kept) @ fitted
            moved = shortest * self.scales - balanced
            missed = np.abs(moved @ basis * roots).max() + EPSILON * np.abs(moved).max() * 1e3
            if missed <= 1e-10 * np.abs(fitted).max():
                return shortest
        return balanced / self.scales

    def floor(self, least: float | None = None) -> float:
        """Under the ``least`` eigenvalue, whose relative error is that of the least value."""
        if not (size := self.sizes.min()) > 2 * self.error:
            return 0.0
        least = _flattest(self.inverse_root())[0] if least is None else least
        return float(least * (1 - 2 * self.error / size) ** (1 + self.by_roots))


def _flattest(inverse_root: Array) -> tuple[float, Array]:
    """The least non-zero eigenvalue, and its eigenvector.

    The largest singular value that they come from is accurate however bad the scaling is.
    """
    if not np.isfinite(inverse_root).all():
        return 0.0, np.zeros(len(inverse_root))
    vectors, singular, _ = np.linalg.svd(inverse_root, full_matrices=False)
    return float(singular[0] ** -2), vectors[:, 0]


def _equilibrated(symmetric: Array) -> tuple[Array, Array]:
    """The matrix scaled to a diagonal of ±1 or 0, and the scales.

    A convex one then has no entry beyond 1, so clipping hides only overflow.
    """
    scales = np.sqrt(np.abs(symmetric.diagonal()))
    scales[scales == 0] = 1.0
    return np.clip(symmetric / scales / scales[:, None], -2, 2), scales


def _of_symmetric(symmetric: Array) -> _Spectrum:
    scaled, scales = _equilibrated(symmetric)
    values, vectors = np.linalg.eigh(scaled)
    return _Spectrum(values, vectors, scales, lapack_error(len(values)) * np.abs(values).max())


def _unit_columns(a: Array) -> tuple[Array, Array]:
    scales = np.hypot.reduce(a, axis=0, initial=0.0)
    scales[scales == 0] = 1.0
    return a / scales, scales


def _singular_error(a: Array) -> float:
    return lapack_error(min(a.shape) + math.sqrt(max(a.shape)))


def _of_gram(a: Array) -> tuple[_Spectrum, Array]:
    """Of AᵀA, from A itself, since forming it would lose half the digits. And A's left vectors."""
    scaled, scales = _unit_columns(a)
    left, singular, right = np.linalg.svd(scaled, full_matrices=False)
    return _Spectrum(singular**2, right.T, scales, _singular_error(a) * singular[0], True), left


def _filling(null: list[NullVector], scales: Array, mu: float) -> Array:
    """Rows N for which adding NᵀN lifts the zero eigenvalues above μ, and keeps the scaling.

    Whatever N holds, the least eigenvalue of that sum is at most μ, by Weyl's interlacing.
    """
    rows = np.zeros((len(null), len(scales)))
    for row, vector in zip(rows, null, strict=True):
        row[list(vector)] = np.clip(np.array([*vector.values()]), -1e150, 1e150)
        row *= max(math.sqrt(2 * mu), 1 / math.hypot(*(row / scales)[list(vector)]))
    return np.nan_to_num(rows).clip(-1e150, 1e150)


def _concluded(estimate: Facts, floor: float, doubt: str = _AMBIGUOUS) -> Facts:
    """With the floor as its μ, if that bears the estimate out."""
    assert estimate.solution is not None
    assert estimate.f_star is not None
    mu = estimate.mu or 0.0
    if not (TINY < mu < math.inf and np.isfinite([*estimate.solution, estimate.f_star]).all()):
        return Facts(curvature=estimate.curvature)
    if not mu / 2 < floor < math.inf:
        return dataclasses.replace(estimate, doubt=doubt)
    if floor > 1.001 * mu:  # the estimate's solution is no better than its μ
        return Facts(mu=floor, curvature=estimate.curvature)
    return dataclasses.replace(estimate, mu=floor, mu_slack=float(np.clip(mu / floor - 1, 0, 1e-6)))


class Quadratic(NamedTuple):
    """xᵀAx/2 − bᵀx, with A and b rounded to ``a`` and ``b``.

    The exact ones decide the rank of A, and whether b is in its range. They are None if unknown,
    and then only what is true of all data that round to these is proved.
    """

    a: Array
    b: Array
    exact_a: Exact | None
    exact_b: Exact | None
    is_rounded: bool  # whether ``a`` may differ from A


def _singular_floor(q: Quadratic, null: list[NullVector], scales: Array, mu: float) -> float:
    values, rows = np.linalg.eigvalsh(q.a), _filling(null, scales, mu)
    plain = float(values[len(null)] - lapack_error(len(values)) * values[-1])
    return (
        plain
        if plain > mu * (1 - 1e-12)
        else max(plain, _of_symmetric(q.a + rows.T @ rows).floor())
    )


def _minimum_facts(q: Quadratic) -> Facts:
    a, b, spectrum = q.a, q.b, _of_symmetric(q.a)
    has_lone_product = q.exact_a is not None and a[a.diagonal() == 0].any()
    if spectrum.values[0] < -spectrum.error or has_lone_product:
        return Facts(no_mu=_NOT_CONVEX)
    kept, is_rounded = spectrum.values > spectrum.error, q.is_rounded
    null: list[NullVector] | None = [] if kept.all() else None
    if q.exact_a is not None:
        null = null_space(q.exact_a, *_equilibrated(a), int(kept.sum()))
    known_b = b if q.exact_b is None else q.exact_b
    outside = max((share_along(vector, known_b) for vector in null or ()), default=0)
    # A b of floats may have been meant to lie in the range; a formula's fractions are as meant.
    if outside > (0 if known_b.dtype == object else 8 * EPSILON):
        return Facts(no_mu=_UNBOUNDED)
    null = None if null and q.exact_b is None else null
    low, high = eigenvalue_floor(a, is_rounded), -eigenvalue_floor(-a, is_rounded)
    seeming = np.abs(spectrum.vectors[:, ~kept].T @ (b / spectrum.scales)).max(initial=0.0)
    if null is None and seeming > 1e3 * spectrum.error * np.abs(b / spectrum.scales).max():
        return Facts(curvature=(low, high))
    if not kept.any():
        return Facts() if null is None else Facts(0 * b, 0.0, curvature=(0.0, 0.0))
    fitted = (b / spectrum.scales) @ spectrum.vectors[:, kept] / np.sqrt(spectrum.values[kept])
    mu, direction = _flattest(spectrum.inverse_root(kept))
    solution = spectrum.solution(kept, fitted)
    floor = 0.0
    if null is not None and spectrum.values[kept][0] > _CLEAR and TINY < mu < math.inf:
        floor = _singular_floor(q, null, spectrum.scales, mu) if null else spectrum.floor(mu)
        floor = max(floor, low)
    if floor > 0:
        low = 0.0 if null else floor
    f_star = float(0.0 - fitted @ fitted / 2)
    estimate = Facts(solution, f_star, mu, tight_at=solution + direction, curvature=(low, high))
    if q.exact_a is None or q.exact_b is None:
        return _concluded(estimate, floor, _ROUNDED)
    return _concluded(estimate, 0.0, _BARELY_OUTSIDE) if outside else _concluded(estimate, floor)


def _game_facts(q: Quadratic, signs: Array) -> Facts:
    """Minimised where ``signs`` is 1, and maximised where it is −1."""
    players = ((signs + signs[:, None]) / 2).astype(int)
    own = q.a * players  # each player's curvature in their own variables
    spectrum, none = _of_symmetric(own), Facts(no_mu="the game is not strongly convex-concave")
    is_flat = q.exact_a is not None and (own.diagonal() <= 0).any()
    if spectrum.values[0] < -spectrum.error or is_flat:
        return none
    if (rank := int((spectrum.values > spectrum.error).sum())) < len(own):
        if q.exact_a is None:
            return Facts()
        return none if null_space(q.exact_a * players, *_equilibrated(own), rank) else Facts()
    mu, solution = _flattest(spectrum.inverse_root())[0], np.linalg.solve(q.a, q.b)
    floor = max(spectrum.floor(mu), eigenvalue_floor(own, q.is_rounded))
    estimate = Facts(solution, float(0.0 - q.b @ solution / 2), mu, tight_at=solution)
    return _concluded(estimate, floor if spectrum.values[0] > _CLEAR else 0.0)


@np.errstate(all="ignore")  # what overflows is not claimed
def polynomial_facts(q: Quadratic, signs: Array) -> Facts:
    if ((np.abs(q.a.diagonal()) < TINY) & (q.a.diagonal() != 0)).any():
        return Facts()
    return _game_facts(q, signs) if (signs < 0).any() else _minimum_facts(q)


def _deficient_floor(a: Array, singular: Array, rank: int, mu: float) -> float:
    """For an A with dependent columns. Its transpose has the same μ, and may have fewer."""
    tall = a if a.shape[0] >= a.shape[1] else a.T
    scaled, scales = _unit_columns(tall)
    if (null := null_space(tall, scaled, scales, rank)) is None:
        return 0.0
    plain = float(max(singular[rank - 1] - _singular_error(a) * singular[0], 0.0) ** 2)
    if plain > mu * (1 - 1e-12):
        return plain
    return max(plain, _of_gram(np.vstack([tall, _filling(null, scales, mu)]))[0].floor())


@np.errstate(all="ignore")
def least_squares_facts(a: Array, b: Array, is_rounded: bool) -> Facts:
    """Of ‖Ax − b‖²/2. With ``is_rounded``, for any A that rounds to ``a``."""
    if not (a.any() or is_rounded):
        return Facts(np.zeros(a.shape[1]), float(b @ b / 2), curvature=(0.0, 0.0))
    spectrum, left = _of_gram(a)
    kept, singular = spectrum.sizes > spectrum.error, np.linalg.svd(a, compute_uv=False)
    high = float((singular[0] * (1 + _singular_error(a))) ** 2) + TINY
    if not kept.any() or not np.isfinite(spectrum.scales).all():
        return Facts(curvature=(0.0, high))
    fitted, rank = left[:, kept].T @ b, int(kept.sum())
    mu, direction = _flattest(spectrum.inverse_root(kept))
    solution = spectrum.solution(kept, fitted)
    floor, is_full = 0.0, rank == a.shape[1]
    is_open = is_rounded and rank < min(a.shape)
    if spectrum.sizes[kept][-1] > _CLEAR and TINY < mu < math.inf and not is_open:
        floor = spectrum.floor(mu) if is_full else _deficient_floor(a, singular, rank, mu)
    residual, curvature = b - left[:, kept] @ fitted, (floor if is_full else 0.0, high)
    f_star = float(residual @ residual / 2)
    estimate = Facts(solution, f_star, mu, tight_at=solution + direction, curvature=curvature)
    return _concluded(estimate, floor, _ROUNDED if is_open else _AMBIGUOUS)
