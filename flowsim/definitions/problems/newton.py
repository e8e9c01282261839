"""H(x)⁻¹·u, for a flow that reads the Hessian."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from flowsim.core.arguments import Array
from flowsim.definitions.problems.base import Problem

_MAX_TRACED = 30  # variables: a traced inverse has a term for each of its entries
_MAX_SYMBOLIC = 3


def _by_cramer(hessian: Any, u: Any) -> Any:
    """On placeholders first, since SymPy's determinant would expand the entries."""
    slots = sympy.Matrix(*hessian.shape, lambda *_: sympy.Dummy())
    meanings = dict(zip(slots, hessian, strict=True))
    scaled = slots.adjugate() * sympy.Matrix(u) / slots.det()
    return np.array(list(scaled.xreplace(meanings)), dtype=object)


@functools.lru_cache(maxsize=8)
def newton_for(problem: Problem, n: int) -> Callable[[Any, Any], Any]:
    """It is NaN where H is singular. It works on symbols too, if H is constant or tiny."""
    is_constant = problem.is_quadratic(n)

    @functools.lru_cache(maxsize=2)  # differences in u leave x as it is
    def inverse(point: bytes) -> Array:
        try:
            return np.linalg.inv(problem.signs(n)[:, None] * problem.hessian(np.frombuffer(point)))
        except np.linalg.LinAlgError:
            return np.full((n, n), np.nan)

    def solve(x: Any, u: Any) -> Any:
        matrix = inverse(bytes(8 * n)) if is_constant else None
        if x.dtype != object:
            return (inverse(x.tobytes()) if matrix is None else matrix) @ u
        if matrix is None and problem.symbolic_hessian is not None and n <= _MAX_SYMBOLIC:
            return _by_cramer(problem.symbolic_hessian(x), u)
        if matrix is None or n > _MAX_TRACED or not np.isfinite(matrix).all():
            raise TypeError("this Hessian cannot be traced")
        return matrix @ u

    return solve
