"""A user's NumPy function as formulas, found by running it on symbols."""

import operator
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from flowsim.compiled.symbolic import FUNCTIONS, Bracket, Expr
from flowsim.formulas import kinks


def _power(base: Expr, exponent: Expr) -> Expr:
    is_fractional = exponent.is_number and not exponent.is_Integer
    return kinks.real_power(base, sympy.Float(exponent)) if is_fractional else base**exponent


def _bracketed(function: Any) -> Callable[..., Expr]:
    return lambda u: function(Bracket(u))


_UFUNCS: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": operator.pos,
    "square": lambda u: u**2,
    "power": _power,
    **{re.sub("^a", "arc", function.__name__): _bracketed(function) for function in FUNCTIONS},
    **kinks.FUNCTIONS,
}
_SPELLINGS = {"absolute": "abs", "fabs": "abs", "maximum": "max", "minimum": "min"}


def _symbolic(value: Any) -> Any:
    if isinstance(value, _Traced):
        return value.values[()]
    return value if isinstance(value, sympy.Expr) else sympy.Rational(Fraction(repr(float(value))))


def _unwrapped(value: Any) -> NDArray[Any]:
    if isinstance(value, _Traced):
        return value.values
    return np.asarray(np.frompyfunc(_symbolic, 1, 1)(np.array(value, dtype=object)), dtype=object)


class _Traced(NDArrayOperatorsMixin):
    """An array of expressions. What it cannot follow, such as a comparison, raises."""

    def __init__(self, values: Any) -> None:
        self.values = np.asarray(values, dtype=object)
        self.shape, self.size = self.values.shape, self.values.size

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        name, operands = ufunc.__name__, map(_unwrapped, inputs)
        if name != "matmul":
            ufunc = np.frompyfunc(_UFUNCS[_SPELLINGS.get(name, name)], len(inputs), 1)
        result = _Traced(getattr(ufunc, method)(*operands))
        if out is not None:
            out[0][...] = result
        return result

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Any:
        if function is np.linalg.norm and len(arguments) == 1 and not options:
            return np.sqrt(np.sum(self * self))
        if function in (np.concatenate, np.stack, np.hstack):
            plain = [list(map(_unwrapped, arguments[0])), *arguments[1:]]
        else:
            plain = [part.values if isinstance(part, _Traced) else part for part in arguments]
        return _Traced(_unwrapped(function(*plain, **options)))

    def __getattr__(self, name: str) -> Any:
        if name not in ("sum", "mean", "dot", "reshape", "ravel", "copy"):
            raise AttributeError(name)
        return lambda *arguments, **options: getattr(np, name)(self, *arguments, **options)

    def __getitem__(self, index: Any) -> "_Traced":
        return _Traced(self.values[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.values[index] = _unwrapped(value)[()]

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator["_Traced"]:
        return map(_Traced, self.values)

    def __bool__(self) -> bool:
        raise TypeError("a branch cannot be traced")


def traced(function: Callable[..., Any], *arguments: Any) -> list[Expr] | None:
    """Its outputs, flattened, for symbols or arrays of them; None if it does more than formulas."""
    try:
        outputs = function(*(_Traced(np.copy(argument)) for argument in arguments))
        return list(_unwrapped(outputs).ravel())
    except Exception:  # any of the user's code may balk at a symbol; a real fault recurs on numbers
        return None
