"""A formula's tape, run with more digits than float64 has range."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import mpmath

from flowsim.compiled.exact_numbers import enclosure
from flowsim.compiled.symbolic import ExactTape, Expr
from flowsim.compiled.tape import Op

Number = Any  # mpmath has no type annotations

mp = mpmath.MPContext()  # its shared one has whatever precision the user gave it
mp.dps = 360

_BINARY = {
    Op.ADD: operator.add,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.POWER: operator.pow,
}
_UNARY: dict[int, Callable[[Number], Number]] = {
    Op.ABS: abs,
    Op.SIGN: mp.sign,
    Op.RAMP: lambda x: max(x, mp.zero),
} | {op: getattr(mp, op.name.lower()) for op in Op if op >= Op.EXP}


def _constant(number: Expr) -> Number:
    if number.is_Rational:
        return mp.mpf(number.p) / number.q
    return mp.nan if (bounds := enclosure(number)) is None else mp.convert(bounds.a)


def values(exact: ExactTape, point: Sequence[Number]) -> list[Number]:
    """NaN outside the formula's domain."""
    tape = exact.tape
    x = {register: _constant(number) for register, number in exact.constants.items()}
    x.update(enumerate(point))
    for op, target, a, b in tape.code[: tape.value_length].tolist():
        try:
            value = _BINARY[op](x[a], x[b]) if op in _BINARY else _UNARY[op](x[a])
        except ZeroDivisionError:
            value = mp.nan
        x[target] = mp.nan if value.imag else value
    return [x[register] for register in tape.outputs.tolist()]
