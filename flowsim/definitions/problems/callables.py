"""Objectives given as Python functions."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from flowsim.compiled.callback import Callback, Map
from flowsim.compiled.patterns import rows_of
from flowsim.core.arguments import MAX_DENSE, Array, InputError, check_dense, checks_keywords
from flowsim.core.matrices import Matrix, densified
from flowsim.definitions.problems.base import Problem, maximized_indices
from flowsim.definitions.problems.hessians import (
    KeptHessian,
    SparseHessian,
    dependence,
    full_hessian,
    short_moves,
)

Function = Callable[[Array], Any]

_MAX_CHECKED_DIRECTIONS = 20
_FEW, _MANY = 4, 24  # variables, beyond which a Hessian is kept, and is searched for zeros
_MOST_GROWTHS = 8


def _shaped(name: str, result: Any, shape: tuple[int, ...]) -> Matrix:
    if type(result) is np.ndarray and result.shape == shape and result.dtype == float:
        return result.copy()  # the function may use the same memory again
    values = sparse.csr_array(result) if sparse.issparse(result) else np.asarray(result)
    if values.dtype.kind not in "fiu":
        raise InputError(f"{name} must return real numbers, not {result!r}")
    if values.shape != shape and not values.size == math.prod(shape) == 1:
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
        hessp: Callable[[Array, Array], Any] | None = None,
    ) -> None:
        super().__init__(name, variables, maximize, mu)
        self._f, self._grad, self._hess, self._hessp = f, grad, hess, hessp
        self._sparse: dict[int, SparseHessian | None] = {}  # by dimension

    def value(self, x: ArrayLike) -> float:
        return float(_shaped("f", self._f(self.point(x)), ()))

    def gradient(self, x: ArrayLike) -> Array:
        return self._gradient(self.point(x))

    def hessian(self, x: ArrayLike) -> Array:
        check_dense(len(point := self.point(x)), "a full Hessian")
        if self._hess is None:
            return full_hessian(self._response, point, self._gradient(point.copy()))
        return densified(self._given_hessian(point))

    def _gradient(self, x: Array) -> Array:
        return _shaped("grad", self._grad(x), x.shape)

    def _given_hessian(self, x: Array) -> Matrix:
        assert self._hess is not None
        return _shaped("hess", self._hess(x.copy()), 2 * x.shape)

    def _response(self, x: Array, g: Array, move: Array) -> Array:
        if self._hessp is None:
            return self._gradient(x + move) - g
        return _shaped("hessp", self._hessp(x.copy(), move.copy()), x.shape)

    def _find_zeros(self, x0: Array) -> SparseHessian | None:
        """Near the start, since an entry may vanish at a special point."""
        x: Array = x0 + short_moves(x0, np.random.default_rng(0).uniform(0.5, 1, len(x0)), 1e-3)
        x = x0 if np.isnan(self.value(x)) else x
        if self._hess is None:
            links = dependence(self._response, x, self._gradient(x.copy()))
        else:
            links = links if sparse.issparse(links := self._given_hessian(x)) else None
        return None if links is None else SparseHessian(links)

    def _callback(self, n: int, zeros: SparseHessian | None, keeps: bool) -> Callback:
        signs = self.signs(n)
        slot_signs = signs[:, None] if zeros is None else signs[rows_of(zeros.pattern)]
        kept = KeptHessian(self._response, n) if keeps else None

        def slopes(x: Array, g: Array, roughly: bool) -> Array | float:
            if self._hess is not None:
                hessian = self._given_hessian(x)
                return zeros.of_matrix(hessian) if zeros else densified(hessian)
            if zeros:
                return zeros.by_moves(self._response, x, g)
            return kept(x, g, roughly) if kept else full_hessian(self._response, x, g)

        def signed_slopes(x: Array, signed_gradient: Array, roughly: bool) -> Array | float:
            # A gradient may be finite outside the domain, as that of log(x) is.
            is_outside = math.isnan(self.value(x))
            if kept and is_outside:
                kept.forget()
            found = (
                np.full(size, np.nan) if is_outside else slopes(x, signs * signed_gradient, roughly)
            )
            return found if isinstance(found, float) else slot_signs * found

        size = len(slot_signs) if zeros else (n, n)
        gradient = (lambda x: signs * self._gradient(x)) if self.maximize else self._gradient
        is_exact = self._hess is not None or (self._hessp is not None and not keeps)
        return Callback(gradient, n, n, signed_slopes, is_exact, zeros.pattern if zeros else None)

    def compiled_gradient(self, n: int) -> Callback:
        check_dense(n, "a full Hessian")
        return self._callback(n, None, False)

    def gradient_for_run(self, x0: Array) -> Callback:
        if (n := len(x0)) > _MANY and n not in self._sparse:
            self._sparse[n] = None
            with contextlib.suppress(ValueError, ArithmeticError):  # a probe left the domain
                self._sparse[n] = self._find_zeros(x0)
        if (zeros := self._sparse.get(n)) and zeros.growths <= _MOST_GROWTHS:
            return self._callback(n, zeros, False)
        if n > MAX_DENSE:
            raise InputError(
                f"with more than {MAX_DENSE:,} variables, the Hessian must be sparse, with its "
                "zeros in fixed places; hess must then return a scipy.sparse matrix"
            )
        return self._callback(n, None, self._hess is None and n > _FEW)

    def check_start(self, x0: Array) -> None:
        super().check_start(x0)
        g = self.gradient(x0)
        _check_derivative(
            "grad", "f", lambda x: np.array([self.value(x)]), g[None].dot, np.abs(g * x0).sum(), x0
        )
        if self._hess is not None:
            hessian = self._given_hessian(x0)
            _check_derivative(
                "hess", "grad", self.gradient, hessian.dot, abs(hessian) @ abs(x0), x0
            )
        elif self._hessp is not None:
            product = functools.partial(self._response, x0, g)
            _check_derivative("hessp", "grad", self.gradient, product, np.abs(product(x0)), x0)


def _check_derivative(
    name: str, of: str, function: Map, derivative: Map, terms: Array, x: Array
) -> None:
    """Refuse a derivative that finite differences contradict at some step and confirm at none.

    ``terms`` is the size of what may cancel within the function.
    """
    n, scales = len(x), np.maximum(np.abs(x), 1.0)
    if n <= _MAX_CHECKED_DIRECTIONS:
        directions = np.eye(n)
    else:
        directions = np.random.default_rng(0).choice([-1.0, 1.0], (_MAX_CHECKED_DIRECTIONS, n))
    for direction in directions * scales:
        claimed = derivative(direction)
        confirmed = ~np.isfinite(claimed)  # the solver names that failure itself
        contradiction, last = np.full(len(claimed), np.nan), np.nan
        for step in 10.0 ** np.arange(-4, -14, -1):
            try:
                ahead, behind = function(x + step * direction), function(x - step * direction)
            except (ValueError, ArithmeticError):  # the step left the domain
                continue
            slope = (ahead - behind) / (2 * step)
            confirmed |= np.abs(slope - claimed) < 1e-4 * np.abs(claimed)
            if confirmed.all():
                break
            noise = 1e-15 * (np.abs(ahead) + np.abs(behind) + terms) / step
            steady = np.abs(slope - last) + noise <= 1e-5 * np.abs(slope - claimed)
            contradiction = np.where(
                steady & (slope != 0) & (slope != claimed), slope, contradiction
            )
            last = slope
        for i in np.flatnonzero(~confirmed & np.isfinite(contradiction)):
            length = np.linalg.norm(direction)
            along = f"x[{np.argmax(direction)}]" if n == len(directions) else "a random direction"
            raise InputError(
                f"{name} does not match {of} at the start x0: along {along} it gives a slope of "
                f"{claimed[i] / length:.6g}, but differences of {of} give "
                f"{contradiction[i] / length:.6g}"
            )


@checks_keywords()
def function(
    f: Function,
    grad: Function,
    hess: Function | None = None,
    *,
    hessp: Callable[[Array, Array], Any] | None = None,
    mu: float | None = None,
    maximize: Sequence[int] | None = None,
) -> Problem:
    """An objective from Python functions of a 1-D array. They are checked against each other.

    Args:
        grad: The gradient of ``f``; in a game too, with no sign reversed.
        hess: The Hessian, as an array or a ``scipy.sparse`` matrix.
        hessp: Or its product with a vector, ``hessp(x, v)``. Without both, ``grad`` is differenced.
        mu: A PL constant that you state; for a game, its modulus of convexity and concavity.
        maximize: The indices of the variables to maximise over, which makes this a game.
    """
    for name, argument in {"f": f, "grad": grad, "hess": hess, "hessp": hessp}.items():
        if not callable(argument) and (argument is not None or name in ("f", "grad")):
            raise InputError(f"{name} must be a function, not {argument!r}")
    name = getattr(f, "__name__", "function")
    return CallableProblem(name, f, grad, hess, maximized_indices(maximize), mu, hessp=hessp)
