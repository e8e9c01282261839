"""A tape run on mpmath's intervals, which enclose every value that it takes on a box.

Its outputs must be defined, and so continuous, on the whole box. Their derivatives may be
infinite at points, as the curvature of |x|^1.5 is.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np
from mpmath.ctx_iv import MPIntervalContext

from flowsim.compiled.exact_numbers import enclosure
from flowsim.compiled.patterns import rows_of
from flowsim.compiled.symbolic import ExactTape
from flowsim.compiled.tape import Op
from flowsim.core.arguments import Array

Interval = Any  # mpmath has no type annotations

iv = MPIntervalContext()  # mpmath's shared one has whatever precision the user gave it

_WHOLE = iv.mpf([-math.inf, math.inf])
_ROUNDING = iv.mpf([1 - 1e-15, 1 + 1e-15])


class OutsideDomain(ArithmeticError):
    """The box may hold a point at which the formula is undefined."""


def ends(x: Interval) -> tuple[float, float]:
    """As floats, which may overflow and underflow where mpmath's numbers do not."""
    low, high = float(x.a), float(x.b)
    if abs(low) < 1e-300 and x.a < low:
        low = math.nextafter(low, -math.inf)
    if abs(high) < 1e-300 and x.b > high:
        high = math.nextafter(high, math.inf)
    return (min(low, 1e308), max(high, -1e308)) if low <= high else (-math.inf, math.inf)


def _clamped(x: Interval, limit: float) -> Interval:
    """Wider where it is huge, since exp(exp(1e100)) would never finish."""
    low, high = ends(x)
    low, high = min(low, limit), max(high, -limit)
    return iv.mpf([low if low >= -limit else -math.inf, high if high <= limit else math.inf])


def _increasing(function: Callable[[Any], Any], limit: float = math.inf) -> Callable[..., Interval]:
    """For those that mpmath has on points only. They are computed with digits to spare."""

    def enclose(x: Interval) -> Interval:
        low, high = ends(x)
        if max(-low, high) > limit:
            raise OutsideDomain
        with mpmath.workprec(80):
            return iv.mpf([function(low), function(high)]) * _ROUNDING

    return enclose


def _non_negative(x: Interval) -> Interval:
    if x.a < 0:
        raise OutsideDomain
    return x


def _power(base: Interval, exponent: Interval) -> Interval:
    if exponent.a == exponent.b and float(exponent.a).is_integer() and abs(exponent) < 1e6:
        return base ** int(exponent.a)
    return _exp(exponent * iv.log(_non_negative(base)))


def _exp(x: Interval) -> Interval:
    return iv.exp(_clamped(x, 700))


_sinh, _asin = _increasing(mpmath.sinh), _increasing(mpmath.asin, 1)

_FUNCTIONS: dict[int, Callable[[Interval], Interval]] = {
    Op.ABS: abs,
    Op.SIGN: lambda x: iv.mpf(np.sign(ends(x)).tolist()),
    Op.RAMP: lambda x: iv.mpf([max(x.a, 0), max(x.b, 0)]),
    Op.EXP: _exp,
    Op.LOG: lambda x: iv.log(_non_negative(x)),
    Op.SQRT: lambda x: iv.sqrt(_non_negative(x)),
    Op.SIN: lambda x: iv.sin(_clamped(x, 1e300)),
    Op.COS: lambda x: iv.cos(_clamped(x, 1e300)),
    Op.TAN: lambda x: iv.tan(_clamped(x, 1e300)),
    Op.SINH: lambda x: _sinh(_clamped(x, 700)),
    Op.COSH: lambda x: iv.sqrt(1 + _sinh(_clamped(x, 700)) ** 2),
    Op.TANH: lambda x: _increasing(mpmath.tanh)(_clamped(x, 700)),
    Op.ASIN: _asin,
    Op.ACOS: lambda x: iv.pi / 2 - _asin(x),
    Op.ATAN: _increasing(mpmath.atan),
    Op.ASINH: _increasing(mpmath.asinh),
    Op.ERF: lambda x: _increasing(mpmath.erf)(_clamped(x, 700)),
}


class IntervalTape:
    def __init__(self, exact: ExactTape) -> None:
        tape = exact.tape
        self._tape, self._code = tape, tape.code.tolist()
        self._entries = np.array(
            [rows_of(tape.pattern), tape.pattern.columns, tape.places]
        ).T.tolist()
        self._registers = [_WHOLE] * len(tape.registers)
        for register, number in exact.constants.items():
            self._registers[register] = +iv.mpf(enclosure(number))  # the + rounds outwards
        # The tape has x⁴ as x·x·x·x, which would forget that it is never negative.
        self._powers: dict[int, tuple[int, int]] = {}
        for op, target, a, b in self._code:
            (base, k), (other, m) = (self._powers.get(r, (r, 1)) for r in (a, b))
            if op == Op.MULTIPLY and base == other:
                self._powers[target] = base, k + m

    def _is_nonzero(self, x: list[Interval], register: int, lines: int) -> bool:
        """An interval includes its ends, so that of exp(u) on all space includes 0."""
        if 0 not in x[register]:
            return True
        known = {k for k, value in enumerate(x) if 0 not in value}
        for op, target, a, b in self._code[:lines]:
            if op == Op.ADD:
                is_one_sided = min(x[a].a, x[b].a) >= 0 or max(x[a].b, x[b].b) <= 0
                follows = is_one_sided and (a in known or b in known)
            elif op == Op.MULTIPLY:
                follows = a in known and b in known
            else:
                follows = op == Op.EXP or (op in (Op.DIVIDE, Op.POWER, Op.SQRT) and a in known)
            if follows:
                known.add(target)
        return register in known

    def _has_pole(self, x: list[Interval], line: int) -> bool:
        op, target, a, b = self._code[line]
        if op == Op.TAN:
            return not all(map(math.isfinite, ends(x[target])))
        if op == Op.DIVIDE:
            return not self._is_nonzero(x, b, line)
        has_pole_at_zero = op == Op.LOG or (op == Op.POWER and x[b].a < 0)
        return has_pole_at_zero and not self._is_nonzero(x, a, line)

    def _run(self, box: Sequence[Interval], lines: int, pole_free: int) -> list[Interval]:
        """The first ``pole_free`` lines may have no pole on the box."""
        x = [*box, *self._registers[len(box) :]]
        for line, (op, target, a, b) in enumerate(self._code[:lines]):
            if target in self._powers:
                base, k = self._powers[target]
                x[target] = x[base] ** k
            elif op == Op.ADD:
                x[target] = x[a] + x[b]
            elif op == Op.MULTIPLY:
                x[target] = x[a] * x[b]
            else:
                if op == Op.DIVIDE:
                    x[target] = x[a] / x[b]
                else:
                    x[target] = _power(x[a], x[b]) if op == Op.POWER else _FUNCTIONS[op](x[a])
                if line < pole_free and self._has_pole(x, line):
                    raise OutsideDomain
        return x

    def values(self, box: Sequence[Interval], between_poles: bool = False) -> list[Interval]:
        """With ``between_poles``, the box may hold some, and these are the values elsewhere."""
        lines = self._tape.value_length
        x = self._run(box, lines, 0 if between_poles else lines)
        return [x[register] for register in self._tape.outputs]

    def with_jacobian(self, box: Sequence[Interval]) -> tuple[list[Interval], dict[Any, Interval]]:
        """The outputs, and their non-zero derivatives by (output, input)."""
        x = self._run(box, len(self._code), self._tape.value_length)
        slopes = {(i, j): x[register] for i, j, register in self._entries}
        return [x[register] for register in self._tape.outputs], slopes


def interval_box(low: Array, high: Array) -> list[Interval]:
    return [iv.mpf(side) for side in zip(low.tolist(), high.tolist(), strict=True)]
