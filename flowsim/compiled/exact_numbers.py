"""A formula's constants, kept exact: fractions, and `ExactConstant` for those that are not.

Each is rounded once, when it goes onto a tape. A proof takes an interval around it instead.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import mpmath
import sympy
from mpmath.ctx_iv import MPIntervalContext

from flowsim.core.arguments import InputError

Expr = Any  # SymPy and mpmath have no type annotations
Interval = Any

_PRECISIONS = (128, 4096)  # bits; the second is for constants that cancel
_MONOTONE = ("sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "erf")  # cosh is, in |u|


class ExactConstant(sympy.AtomicExpr):
    """A function of exact numbers, such as cos(1e-9). SymPy can neither round nor rewrite it."""

    is_number = is_commutative = True
    function: str
    operands: tuple[Expr, ...]

    def __new__(cls, function: str, *operands: Expr) -> "ExactConstant":
        constant = super().__new__(cls)
        constant.function, constant.operands = function, operands
        return constant

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.function, *self.operands

    _hashable_content = __getnewargs__

    def _sympystr(self, printer: Any) -> str:
        return f"{self.function}#{hash(self)}"  # the operands may have too many digits to print


PI = ExactConstant("pi")


@functools.cache
def _context(bits: int) -> Any:
    context = MPIntervalContext()
    context.prec = bits
    return context


def _corners(x: Interval) -> list[Any]:
    return [mpmath.mp.make_mpf(end) for end in x._mpi_]


def _by_its_ends(function: Callable[[Any], Any], x: Interval) -> Interval:
    """For those that mpmath has on points only. They are computed with digits to spare."""
    with mpmath.workprec(x.ctx.prec + 40):
        values = [function(end) for end in _corners(x)]
    if not all(isinstance(value, mpmath.mpf) for value in values):
        raise ValueError
    return x.ctx.mpf(sorted(values)) * (1 + x.ctx.mpf([-1, 1]) / 2**x.ctx.prec)


@functools.lru_cache(maxsize=4096)
def _enclosure(number: Expr, bits: int) -> Interval:
    """It raises `ValueError` unless the number is proved to be real and finite."""
    context = _context(bits)
    if number.is_Rational:
        return context.mpf(number.p) / number.q
    is_opaque = isinstance(number, ExactConstant)
    name = number.function if is_opaque else number.func.__name__.lower()
    parts = [_enclosure(part, bits) for part in (number.operands if is_opaque else number.args)]
    if name == "pi":
        value = +context.pi
    elif name in ("add", "mul"):
        value = sum(parts) if name == "add" else math.prod(parts)
    elif name == "abs":
        value = abs(parts[0])
    elif name in ("max", "min"):
        value = context.mpf(list(map(max if name == "max" else min, *map(_corners, parts))))
    elif name == "pow" and parts[0].a == parts[0].b == 0 and parts[1].a > 0:
        value = parts[0]
    elif name == "pow":
        value = parts[0] ** parts[1]
    elif name in _MONOTONE:
        value = _by_its_ends(getattr(mpmath, name), abs(parts[0]) if name == "cosh" else parts[0])
    elif name in ("exp", "log", "sqrt", "sin", "cos", "tan"):
        value = getattr(context, name)(parts[0])
    else:
        raise ValueError
    if not isinstance(value, context.mpf) or not all(map(mpmath.isfinite, _corners(value))):
        raise ValueError
    return value


def enclosure(number: Expr) -> Interval | None:
    """So narrow that one float stands for all of it. None unless it is a finite real number."""
    for bits in _PRECISIONS:
        try:
            value = _enclosure(number, bits)
        except ValueError:
            value = None
            continue
        if value.delta.b <= abs(value).a / 2**70:
            return value
    if value is not None and not abs(value).b < value.ctx.mpf(2) ** -1100:
        raise InputError("a constant in the formula loses all its digits to cancellation")
    return value


def nearest_float(number: Expr) -> float:
    """NaN unless it is real."""
    if number.is_Number or not number.has(ExactConstant):
        try:
            return float(number)
        except (TypeError, OverflowError):
            return math.nan
    return math.nan if (value := enclosure(number)) is None else float(_corners(value)[0]) + 0.0


def proved_sign(number: Expr) -> int:
    """0 also for a number that cannot be told from zero, like sqrt(2)² − 2."""
    value = enclosure(number)
    return 0 if value is None or 0 in value else 1 if value.a > 0 else -1


def applied(function: str, *operands: Expr) -> Expr:
    """A fraction, if the value is plainly one, like sqrt(4), acos(1) or sin(π)."""
    share, rest = operands[0].as_coeff_Mul()
    is_tabled = operands[0] in (0, 1) or (rest == PI and share.is_Rational and share.q <= 6)
    if is_tabled and function in (*_MONOTONE, "sin", "cos", "tan"):
        known = getattr(sympy, function)(operands[0].xreplace({PI: sympy.pi}))
        if known.is_Rational:
            return known
    value = enclosure(constant := ExactConstant(function, *operands))
    if value is not None and value.a == value.b == (rounded := nearest_float(constant)):
        return sympy.Rational(rounded) if math.isfinite(rounded) else constant
    return constant
