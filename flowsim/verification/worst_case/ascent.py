"""The start with the highest score, sought over the directions from a centre."""

import math
from collections.abc import Callable

import numpy as np

from flowsim.core.arguments import Array

_MOST_ANGLES = 4  # that the simplex method varies at once


def unit(vectors: Array) -> Array:
    return vectors / np.hypot.reduce(vectors, axis=-1, keepdims=True, initial=0.0)


def random_directions(n: int, number: int, rng: np.random.Generator) -> Array:
    """Both ways on a line; evenly spaced in a plane."""
    if n == 1:
        return np.array([[1.0], [-1.0]])
    if n == 2:
        angles = 2 * math.pi * (np.arange(number) + rng.random()) / number
        return np.column_stack([np.cos(angles), np.sin(angles)])
    return unit(rng.standard_normal((number, n)))


def climb(
    score: Callable[[Array], float],
    offset: Array,
    evaluations: int,
    rng: np.random.Generator,
    distances: tuple[float, float] | None = None,
    spread: float = 0.1,
) -> tuple[float, Array]:
    """The best score near an offset from the centre, and the offset that has it.

    Scores have kinks, so this is Nelder and Mead's method, on angles and, if ``distances`` gives
    a range, on the logarithm of the distance. Many angles are taken a few at a time.
    """
    from scipy.optimize import minimize

    n, best = len(offset), (score(offset), offset)
    angles = min(n - 1, _MOST_ANGLES)
    size, rounds = angles + bool(distances), 1 if n - 1 <= _MOST_ANGLES else 4
    for _ in range(rounds if size and math.isfinite(best[0]) else 0):
        radius, direction = math.hypot(*best[1]), unit(best[1])
        tangents = np.linalg.qr(np.column_stack([direction, rng.standard_normal((n, angles))]))[0]

        def cost(
            step: Array, at: tuple[float, Array, Array] = (radius, direction, tangents)
        ) -> float:
            nonlocal best
            length = np.clip(at[0] * np.exp(5 * step[-1]), *distances) if distances else at[0]
            candidate = length * unit(at[1] + at[2][:, 1:] @ step[:angles])
            if (value := score(candidate)) > best[0]:
                best = value, candidate
            return -value if math.isfinite(value) else 1e300

        simplex = spread * np.eye(size + 1, size, -1)
        options = {"initial_simplex": simplex, "maxfev": evaluations // rounds}
        options |= {"xatol": 1e-7, "fatol": math.inf}
        minimize(cost, simplex[0], method="Nelder-Mead", options=options)
    return best
