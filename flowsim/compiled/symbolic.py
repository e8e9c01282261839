"""SymPy expressions, differentiated and written onto a tape."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.typing import NDArray

from flowsim.compiled.exact_numbers import nearest_float
from flowsim.compiled.patterns import Pattern, indices
from flowsim.compiled.tape import NO_SLOPES, Op, Tape, widen
from flowsim.core.arguments import InputError

Expr = Any  # SymPy has no type annotations

# About twenty seconds of SymPy, in the units of `_differentiation_cost`.
MAX_DIFFERENTIATION_COST = 3_000_000


class Bracket(sympy.Function):
    """(u), closed to SymPy's rewriting of a function's argument.

    That turns exp(1e9·log(2x)) into an integer of a billion bits, and never ends on cos(y − x)
    while products are not distributed.
    """

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.S.One

    def as_real_imag(self, deep: bool = True, **hints: Any) -> tuple[Expr, Expr]:
        return self, sympy.S.Zero


class _KinkedPower(sympy.Function):
    @classmethod
    def eval(cls, u: Expr, k: Expr) -> Expr | None:
        if not u.is_number:
            return None
        size = max(u, 0) if cls is RampPower else abs(u)
        return sympy.Float(size) ** k * (1 if cls is AbsPower else sympy.sign(u)) if size else 0 * u


class AbsPower(_KinkedPower):
    """|u|^k. SymPy's own Abs would differentiate to DiracDelta, and to 0/0 at u = 0."""

    def fdiff(self, argindex: int = 1) -> Expr:
        u, k = self.args
        return k * SignedPower(u, k - 1)


class SignedPower(_KinkedPower):
    """sign(u)·|u|^k."""

    def fdiff(self, argindex: int = 1) -> Expr:
        u, k = self.args
        return k * AbsPower(u, k - 1)


class RampPower(_KinkedPower):
    """max(u, 0)^k, which is 0 for u ≤ 0 whatever k is."""

    def fdiff(self, argindex: int = 1) -> Expr:
        u, k = self.args
        return k * RampPower(u, k - 1)


FUNCTIONS = {getattr(sympy, op.name.lower()): op for op in Op if op >= Op.EXP and op != Op.SQRT}
_UNARY = FUNCTIONS | {sympy.Abs: Op.ABS, sympy.sign: Op.SIGN}


def symbol_array(prefix: str, length: int) -> NDArray[Any]:
    """Symbols on which NumPy's operators work, to trace a function of arrays."""
    return np.array([sympy.Symbol(f"{prefix}{i}", real=True) for i in range(length)], dtype=object)


def _differentiation_cost(term: Expr) -> int:
    """Roughly the size of all the term's first derivatives, written out."""
    size = len(term.args) if term.is_Mul else 1
    return (
        size * sum(1 for _ in sympy.preorder_traversal(term)) * len(term.free_symbols)
        if term.args
        else 0
    )


def _terms(expression: Expr) -> Iterable[Expr]:
    """The summands, looking inside a scaled sum too."""
    for term in sympy.Add.make_args(expression):
        scale, rest = term.as_coeff_Mul()
        if rest.is_Add:
            yield from (scale * inner for inner in _terms(rest))
        else:
            yield term


def _derivative(term: Expr, symbol: Expr) -> Expr:
    """As ``term.diff``, which spends most of its time on checks that these terms do not need."""
    if not term.args:
        return sympy.S.One if term == symbol else sympy.S.Zero
    slopes = [
        (k, slope) for k, part in enumerate(term.args) if (slope := _derivative(part, symbol)) != 0
    ]
    if not slopes or term.is_Add:
        return sympy.Add(*(slope for _, slope in slopes))
    if term.is_Mul:
        return sympy.Add(
            *(sympy.Mul(*term.args[:k], slope, *term.args[k + 1 :]) for k, slope in slopes)
        )
    if term.is_Pow and term.exp.is_number:
        return sympy.Mul(term.exp, term.base ** (term.exp - 1), slopes[0][1])
    if term.func in FUNCTIONS or isinstance(term, Bracket | _KinkedPower):
        return term.fdiff() * slopes[0][1]
    return term.diff(symbol)


def derivatives(expressions: Sequence[Expr], symbols: Sequence[Expr]) -> list[dict[int, Expr]]:
    """For each expression its non-zero derivatives, by the index of the symbol.

    Term by term, so that a sparse formula takes linear time.
    """
    index = {symbol: j for j, symbol in enumerate(symbols)}
    rows = [list(_terms(expression)) for expression in expressions]
    budget = MAX_DIFFERENTIATION_COST
    for term in (term for row in rows for term in row):
        budget -= _differentiation_cost(term)
        if budget < 0:
            raise InputError(
                "the formula's derivatives are too large to write out; "
                "use fs.quadratic, or fs.function with a gradient"
            )
    result = []
    for row in rows:
        parts = defaultdict(list)
        for term in row:
            for symbol in term.free_symbols:
                parts[index[symbol]].append(_derivative(term, symbol))
        sums = {j: sympy.Add(*parts[j]) for j in sorted(parts)}
        result.append({j: total for j, total in sums.items() if total != 0})
    return result


class _Writer:
    """Writes each distinct subexpression once."""

    def __init__(self, symbols: Sequence[Expr]) -> None:
        self.registers = [0.0] * len(symbols)
        self.code: list[tuple[int, int, int, int]] = []
        self.constants: dict[int, Expr] = {}
        self._known: dict[Any, int] = {symbol: j for j, symbol in enumerate(symbols)}

    def emit(self, op: Op, a: int, b: int = 0) -> int:
        if (op, a, b) not in self._known:
            self._known[op, a, b] = self._new_register(0.0)
            self.code.append((op, self._known[op, a, b], a, b))
        return self._known[op, a, b]

    def write(self, expression: Expr) -> int:
        """The register that will hold the expression."""
        if expression not in self._known:
            self._known[expression] = self._write_new(expression)
        return self._known[expression]

    def _new_register(self, value: float) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _write_new(self, expression: Expr) -> int:
        if expression.is_number:
            if not math.isfinite(value := nearest_float(expression)):
                raise InputError("a constant in the formula, or in its derivatives, overflows")
            self.constants[len(self.registers)] = expression
            return self._new_register(value)
        if expression.is_Add or expression.is_Mul:
            varying, numbers = sympy.sift(expression.args, lambda u: not u.is_number, binary=True)
            parts = [expression.func(*numbers), *varying] if len(numbers) > 1 else expression.args
            total, *rest = map(self.write, parts)
            for register in rest:
                total = self.emit(Op.ADD if expression.is_Add else Op.MULTIPLY, total, register)
            return total
        first = self.write(expression.args[0])
        if expression.func is Bracket:
            return first
        if expression.func in _UNARY:
            return self.emit(_UNARY[expression.func], first)
        exponent = expression.args[-1]
        if expression.is_Pow:
            return self._power(first, exponent)
        if expression.func is AbsPower:
            return self._power(self.emit(Op.ABS, first), exponent)
        if expression.func is SignedPower:
            return self._signed_power(first, exponent)
        if expression.func is RampPower:
            return self._signed_power(self.emit(Op.RAMP, first), exponent)
        raise TypeError(f"a tape cannot hold {expression.func}")

    def _signed_power(self, base: int, exponent: Expr) -> int:
        sign = self.emit(Op.SIGN, base)
        if exponent == 0:
            return sign
        # Raising to sign²·k gives 0⁰ = 1 at zero, where a negative k would give 0·inf.
        guarded = self.emit(Op.MULTIPLY, self.emit(Op.ABS, sign), self.write(exponent))
        return self.emit(Op.MULTIPLY, sign, self.emit(Op.POWER, self.emit(Op.ABS, base), guarded))

    def _power(self, base: int, exponent: Expr) -> int:
        # A fraction such as 2 + 1e-17 only rounds to one of these.
        is_plain = exponent.is_Float or (exponent.is_Rational and exponent.q <= 2)
        k = float(exponent) if is_plain else np.nan
        if k == 0.5:
            return self.emit(Op.SQRT, base)
        if k in (-0.5, -1, -2, -3):
            return self.emit(Op.DIVIDE, self.write(sympy.S.One), self._power(base, -exponent))
        if k == 1:
            return base
        if k in (2, 3, 4, 5, 6):
            return self.emit(Op.MULTIPLY, base, self._power(base, exponent - 1))
        return self.emit(Op.POWER, base, self.write(exponent))


class ExactTape(NamedTuple):
    tape: Tape
    constants: dict[int, Expr]  # by register, as they were before rounding


def exact_tape(
    outputs: Sequence[Expr],
    symbols: Sequence[Expr],
    jacobian: Sequence[dict[int, Expr]] = (),
    domain: Iterable[Expr] = (),
) -> ExactTape:
    """A tape of ``outputs``, whose first is NaN wherever a ``domain`` expression is not finite."""
    writer = _Writer(symbols)
    results = [writer.write(output) for output in outputs]
    for expression in domain:
        poison = writer.emit(Op.MULTIPLY, writer.write(sympy.S.Zero), writer.write(expression))
        results[0] = writer.emit(Op.ADD, results[0], poison)
    value_length = len(writer.code)
    rows = jacobian or [{}] * len(outputs)
    places = [writer.write(d) for row in rows for d in row.values()]
    starts, columns = np.cumsum([0, *map(len, rows)]), [j for row in rows for j in row]
    tape = Tape(
        code=indices(writer.code, 4),
        value_length=value_length,
        registers=widen(writer.registers),
        outputs=indices(results),
        pattern=Pattern(indices(starts), indices(columns)),
        places=indices(places),
        slopes=NO_SLOPES,
        constant=all(d.is_number for row in jacobian for d in row.values()),
    )
    return ExactTape(tape, writer.constants)


def symbolic_tape(
    outputs: Sequence[Expr], symbols: Sequence[Expr], jacobian: Sequence[dict[int, Expr]] = ()
) -> Tape:
    return exact_tape(outputs, symbols, jacobian).tape
