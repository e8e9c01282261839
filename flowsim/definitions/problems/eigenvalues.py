"""Lower bounds on the least eigenvalue of a symmetric matrix, which rounding cannot break."""

import math

import numpy as np

from flowsim.core.arguments import Array
from flowsim.definitions.problems.exact import is_semidefinite

EPSILON = float(np.finfo(float).eps)
_MAX_EXACT_ORDER = 12


def lapack_error(order: float) -> float:
    """In an eigenvalue or a singular value, relative to the largest.

    LAPACK states ε times a modestly growing function of the order, and takes that function as 1.
    """
    return 4 * order * EPSILON


def _sum_rounded_down(terms: list[float]) -> float:
    total = math.fsum(terms)
    return total if math.fsum([*terms, -total]) >= 0 else math.nextafter(total, -math.inf)


def _by_gershgorin(symmetric: Array) -> float:
    """It is exact for a diagonal matrix, however badly scaled."""
    terms = -np.abs(symmetric)
    np.fill_diagonal(terms, symmetric.diagonal())
    return min(_sum_rounded_down(row[row != 0].tolist()) for row in terms)


def eigenvalue_floor(symmetric: Array, is_rounded: bool = False) -> float:
    """With ``is_rounded``, of any matrix that rounds to this one."""
    if not np.abs(symmetric).max() < 1e300:
        return -math.inf
    spectrum = np.linalg.eigvalsh(symmetric)
    error = lapack_error(len(symmetric)) * float(np.abs(spectrum).max())
    floor = float(spectrum[0]) - error
    if is_rounded:
        return floor - 1e-320
    floor = max(floor, _by_gershgorin(symmetric))
    is_close = -2 * error <= floor < 0 and len(symmetric) <= _MAX_EXACT_ORDER
    return 0.0 if is_close and is_semidefinite(symmetric) else floor


def floor_between(low: Array, high: Array) -> float:
    """Of every symmetric matrix between these: by the worst case of signs, or by Weyl's theorem."""
    worst = -np.maximum(np.abs(low), np.abs(high))
    np.fill_diagonal(worst, np.minimum(low.diagonal(), 1e299))
    floor = eigenvalue_floor(worst)
    if len(low) == 1 or not np.abs([low, high]).max() < 1e300:
        return floor
    middle = low / 2 + high / 2
    reach = np.maximum(high - middle, middle - low) * (1 + 2 * EPSILON)
    return max(floor, _sum_rounded_down([eigenvalue_floor(middle), eigenvalue_floor(-reach)]))
