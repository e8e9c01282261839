"""Maps of (t, x) that the user gives as text or as a Python function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy
from sympy.core.parameters import distribute

from flowsim.compiled import tape as tapes
from flowsim.compiled.symbolic import Expr, derivatives, symbolic_tape
from flowsim.core.arguments import Array, InputError, unknown_name
from flowsim.definitions.problems.formulas import CONSTANTS
from flowsim.formulas.kinks import collected
from flowsim.formulas.nonsmooth import parse_kinked
from flowsim.formulas.tracing import traced

TIME = sympy.Dummy("t", real=True)


class Formulas:
    """Expressions as a function of an array of numbers, or of other symbols."""

    def __init__(self, expressions: Sequence[Expr], symbols: Sequence[Expr]) -> None:
        self.expressions, self.symbols = list(expressions), list(symbols)

    @cached_property
    def tape(self) -> tapes.Tape:
        with distribute(False):
            slopes = derivatives(self.expressions, self.symbols)
            return symbolic_tape(self.expressions, self.symbols, slopes)

    def __call__(self, *parts: Any) -> Any:
        inputs = np.hstack(parts)
        if inputs.dtype != object:
            return tapes.values(self.tape, inputs)
        meanings = dict(zip(self.symbols, inputs, strict=True))
        with distribute(False):
            return np.array([part.xreplace(meanings) for part in self.expressions], dtype=object)


class Opaque:
    """Like `Formulas`, for a function that works on numbers only."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function

    def __call__(self, x: Array, t: Any) -> Array:
        if isinstance(t, sympy.Expr):
            raise TypeError("this function cannot be traced")
        return np.asarray(self._function(t, x.copy()), dtype=float).ravel()


def state_symbols(names: Sequence[str]) -> list[Expr]:
    return [sympy.Symbol(name, real=True) for name in names]


def from_text(
    name: str, texts: Sequence[Any], variables: Sequence[str], parameters: Mapping[str, float]
) -> tuple[Formulas, set[str]]:
    """Formulas in the variables and then the time t, and the names that they use."""
    known = {key: value for key, value in CONSTANTS.items() if key not in variables}
    known |= parameters
    expressions, used, clock = [], set(), {sympy.Symbol("t", real=True): TIME}
    with distribute(False):
        for text in texts:
            try:
                is_number = isinstance(text, int | float)
                expression, names = parse_kinked(str(text) if is_number else text, known)
                if strays := sorted(names - {*variables, *known, "t"}):
                    raise unknown_name("variable", strays[0], [*variables, *parameters, "t"])
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            expressions.append(collected(expression.xreplace({} if "t" in variables else clock)))
            used |= names
    return Formulas(expressions, [*state_symbols(variables), TIME]), used


def with_time(function: Callable[..., Any], alone: str = "x") -> Callable[[Any, Any], Any]:
    """f(t, x), from that or from a function of one of them ``alone``."""
    try:
        inspect.signature(function).bind(0.0)
    except TypeError:
        return function
    except ValueError:  # a built-in, such as a ufunc
        pass
    return lambda t, x: function(x if alone == "x" else t)


def from_function(function: Callable[[Any, Any], Any], variables: Sequence[str]) -> Formulas | None:
    """f(t, x) as formulas, if it can be traced, and those agree with it at a few points."""
    symbols, rng = state_symbols(variables), np.random.default_rng(0)
    with distribute(False):
        if (outputs := traced(function, TIME, np.array(symbols, dtype=object))) is None:
            return None
        formulas = Formulas([collected(output) for output in outputs], [*symbols, TIME])
    for scale in (1e-3, 1.0, 1.0, 30.0):
        x, t = scale * rng.standard_normal(len(symbols)), rng.random()
        with np.errstate(all="ignore"):
            theirs = Opaque(function)(x, t)
        ours = np.where(np.isfinite(theirs), formulas(x, t), theirs)
        if not np.allclose(ours, theirs, 1e-9, 1e-12 * np.nanmax([0, *np.abs(theirs)]), True):
            return None
    return formulas
