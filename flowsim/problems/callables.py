"""Objectives given as Python functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.arguments import Array, InputError
from flowsim.compiled.callback import Callback, Map, difference_jacobian
from flowsim.problems.base import Problem, maximized_indices

Function = Callable[[Array], Any]

_MAX_CHECKED_DIRECTIONS = 20


def _shaped(name: str, result: Any, shape: tuple[int, ...]) -> Array:
    values = np.asarray(result)
    if values.dtype.kind not in "fiu":
        raise InputError(f"{name} must return real numbers, not {result!r}")
    if values.shape != shape and not values.size == np.prod(shape) == 1:
        raise InputError(f"{name} must return an array of shape {shape}, not {values.shape}")
    return values.astype(float).reshape(shape)


class CallableProblem(Problem):
    def __init__(
        self,
        name: str,
        f: Function,
        grad: Function,
        hess: Function | None,
        maximize: Sequence[int] = (),
        mu: float | None = None,
        variables: Sequence[str] | None = None,
    ) -> None:
        super().__init__(name, variables, maximize, mu)
        self._f, self._grad, self._hess = f, grad, hess

    def value(self, x: ArrayLike) -> float:
        return float(_shaped("f", self._f(self.point(x)), ()))

    def gradient(self, x: ArrayLike) -> Array:
        return self._gradient(self.point(x))

    def hessian(self, x: ArrayLike) -> Array:
        return self._hessian(self.point(x), self.gradient(x))

    def _gradient(self, x: Array) -> Array:
        return _shaped("grad", self._grad(x), x.shape)

    def _hessian(self, x: Array, gradient: Array) -> Array:
        if self._hess is not None:
            return _shaped("hess", self._hess(x), 2 * x.shape)
        return difference_jacobian(self._gradient, x, gradient)

    def compiled_gradient(self, n: int) -> Callback:
        signs = self.signs(n)

        def jacobian(x: Array, signed_gradient: Array) -> Array:
            # A gradient may be finite outside the domain, as that of log(x) is.
            if np.isnan(self.value(x)):
                return np.full((n, n), np.nan)
            return signs[:, None] * self._hessian(x, signs * signed_gradient)

        return Callback(lambda x: signs * self._gradient(x), n, n, jacobian, self._hess is not None)

    def check_start(self, x0: Array) -> None:
        super().check_start(x0)
        _check_derivative(
            "grad", "f", lambda x: np.array([self.value(x)]), self.gradient(x0)[None], x0
        )
        if self._hess is not None:
            _check_derivative("hess", "grad", self.gradient, self.hessian(x0), x0)


def _check_derivative(name: str, of: str, function: Map, jacobian: Array, x: Array) -> None:
    """Refuse a derivative that finite differences contradict at some step and confirm at none."""
    n, scales = len(x), np.maximum(np.abs(x), 1.0)
    if n <= _MAX_CHECKED_DIRECTIONS:
        directions = np.eye(n)
    else:
        directions = np.random.default_rng(0).choice([-1.0, 1.0], (_MAX_CHECKED_DIRECTIONS, n))
    for direction in directions * scales:
        claimed = jacobian @ direction
        confirmed = ~np.isfinite(claimed)  # the solver names that failure itself
        contradiction, last = np.full(len(claimed), np.nan), np.nan
        for step in 10.0 ** np.arange(-4, -14, -1):
            try:
                ahead, behind = function(x + step * direction), function(x - step * direction)
            except (ValueError, ArithmeticError):  # the step left the domain
                continue
            slope = (ahead - behind) / (2 * step)
            noise = 1e-15 * (np.abs(ahead) + np.abs(behind) + np.abs(jacobian) @ np.abs(x)) / step
            confirmed |= np.abs(slope - claimed) < 1e-4 * np.abs(claimed)
            steady = np.abs(slope - last) + noise <= 1e-5 * np.abs(slope - claimed)
            contradiction = np.where(
                steady & (slope != 0) & (slope != claimed), slope, contradiction
            )
            last = slope
            if confirmed.all():
                break
        for i in np.flatnonzero(~confirmed & np.isfinite(contradiction)):
            length = np.linalg.norm(direction)
            along = f"x[{np.argmax(direction)}]" if n == len(directions) else "a random direction"
            raise InputError(
                f"{name} does not match {of} at the start x0: along {along} it gives a slope of "
                f"{claimed[i] / length:.6g}, but differences of {of} give "
                f"{contradiction[i] / length:.6g}"
            )


def function(
    f: Function,
    grad: Function,
    hess: Function | None = None,
    *,
    mu: float | None = None,
    maximize: Sequence[int] | None = None,
) -> Problem:
    """An objective from Python functions of a 1-D array. They are checked against each other.

    Args:
        grad: The gradient of ``f``; in a game too, with no sign reversed.
        hess: The Hessian. Without it, ``grad`` is differenced.
        mu: A PL constant that you state; for a game, its modulus of convexity and concavity.
        maximize: The indices of the variables to maximise over, which makes this a game.
    """
    for name, argument in {"f": f, "grad": grad, "hess": f if hess is None else hess}.items():
        if not callable(argument):
            raise InputError(f"{name} must be a function, not {argument!r}")
    name = getattr(f, "__name__", "function")
    return CallableProblem(name, f, grad, hess, maximized_indices(maximize), mu)
