"""Four floats in one SIMD register, as a Numba type with the usual operators.

The integrator keeps the start of a step and its three stages side by side, so one instruction
serves them all. Numba's own vectoriser gains nothing on loops this short. LLVM maps the
register onto whatever the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from flowsim.compiled.jit import inlined
from flowsim.core.arguments import Array

Lanes = Any  # exists in compiled code only; an array holds it along a last axis of 4
Mask = Any  # the result of comparing lanes

_INDEX = ir.IntType(32)
_FLOATS = ir.VectorType(ir.DoubleType(), 4)
_INTEGERS = ir.VectorType(ir.IntType(64), 4)


class _VectorType(types.Type):
    pass


_LANES, _MASK = _VectorType("Lanes"), _VectorType("Mask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(
            manager, kind, _FLOATS if kind == _LANES else ir.VectorType(ir.IntType(1), 4)
        )


def _widened(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, _VectorType):
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, 4)(None))


def _emitter(build: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for ``build(builder, *vectors)``. A scalar argument fills all four lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return build(builder, *(_widened(context, builder, *pair) for pair in pairs))

    return emit


def _unary(build: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _context, a: (result(a), _emitter(build)))


def _binary(build: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _context, a, b: (result(a, b), _emitter(build)))


def _llvm(name: str) -> Callable[..., Any]:
    def build(builder: Any, a: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v4f64"), [a]
        )

    return build


def _define(symbols: list[Any], build: Callable[..., Any], result: Any = _LANES) -> None:
    def typing(a: Any, b: Any) -> Any:
        return result if isinstance(a, _VectorType) or isinstance(b, _VectorType) else None

    for symbol in symbols:
        type_callable(symbol)(lambda _context: typing)
        for pair in (
            (_VectorType, _VectorType),
            (_VectorType, types.Float),
            (types.Float, _VectorType),
        ):
            lower_builtin(symbol, *pair)(_emitter(build))


_FUSE = ("contract",)
_define([operator.add, operator.iadd], lambda code, a, b: code.fadd(a, b, flags=_FUSE))
_define([operator.sub, operator.isub], lambda code, a, b: code.fsub(a, b, flags=_FUSE))
_define([operator.mul, operator.imul], lambda code, a, b: code.fmul(a, b, flags=_FUSE))
_define([operator.truediv], lambda code, a, b: code.fdiv(a, b))
_define([operator.lt], lambda code, a, b: code.fcmp_ordered("<", a, b), _MASK)
_define([operator.le], lambda code, a, b: code.fcmp_ordered("<=", a, b), _MASK)
_define([operator.gt], lambda code, a, b: code.fcmp_ordered(">", a, b), _MASK)
_define([operator.and_], lambda code, a, b: code.and_(a, b), _MASK)
_define([operator.or_], lambda code, a, b: code.or_(a, b), _MASK)

fill = _unary(lambda code, a: a)
magnitude = _unary(_llvm("fabs"))
sqrt = _unary(_llvm("sqrt"))
all_of = _unary(
    lambda code, mask: code.icmp_unsigned(
        "==", code.bitcast(mask, ir.IntType(4)), ir.IntType(4)(15)
    ),
    types.boolean,
)
# Both give their second argument if either is NaN.
larger = _binary(lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), a, b))
smaller = _binary(lambda code, a, b: code.select(code.fcmp_ordered("<", a, b), a, b))


@intrinsic
def where(_context: Any, mask: Any, a: Any, b: Any) -> Any:
    return _LANES(mask, a, b), _emitter(lambda code, *vectors: code.select(*vectors))


@intrinsic
def lane(_context: Any, vector: Any, index: Any) -> Any:
    return types.float64(vector, types.intp), lambda _c, code, _s, values: code.extract_element(
        *values
    )


def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [values[1]])


@intrinsic
def load(_context: Any, rows: Any, index: Any) -> Any:
    """``rows[index]`` of a contiguous array of shape (k, 4)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, signature, values), align=8)

    return (_LANES(rows, types.intp), emit) if (rows.ndim, rows.layout) == (2, "C") else None


@intrinsic
def store(_context: Any, rows: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _widened(context, builder, signature.args[2], values[2])
        builder.store(vector, _row(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return (
        (types.void(rows, types.intp, value), emit)
        if (rows.ndim, rows.layout) == (2, "C")
        else None
    )


def _integers(value: int) -> Any:
    return _INTEGERS([value] * 4)


_round = _unary(_llvm("rint"))
# Adding 2⁵² + 1023 leaves the biased exponent in the low bits.
_power_of_two = _unary(
    lambda code, k: code.bitcast(
        code.shl(
            code.bitcast(code.fadd(k, _FLOATS([2.0**52 + 1023] * 4)), _INTEGERS), _integers(52)
        ),
        _FLOATS,
    )
)
_binary_exponent = _unary(
    lambda code, x: code.sitofp(
        code.trunc(
            code.sub(code.lshr(code.bitcast(x, _INTEGERS), _integers(52)), _integers(1023)),
            ir.VectorType(_INDEX, 4),
        ),
        _FLOATS,
    )
)
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13))


@inlined
def exp(x: Lanes) -> Lanes:
    """Good to a few units in the last place, down through the subnormal numbers."""
    x = smaller(710.0, larger(-746.0, x))
    k = _round(x * 1.4426950408889634)
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10  # log 2, in two parts
    square, even, odd = r * r, fill(_TAYLOR[12]), fill(_TAYLOR[11])
    for j in range(10, 1, -2):
        even, odd = even * square + _TAYLOR[j], odd * square + _TAYLOR[j - 1]
    half = _round(0.5 * k)
    return (1.0 + (even * square + odd * r)) * _power_of_two(half) * _power_of_two(k - half)


@inlined
def rough_log(x: Lanes) -> Lanes:
    """Good to 4e-6 relative, for normal numbers. NaN at NaN and at infinity."""
    k = smaller(_binary_exponent(x * 1.4142135623730951), 1022.0)
    mantissa = x * _power_of_two(0.0 - k)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return k * 0.6931471805599453 + s * (2.0 + s * s * (2 / 3 + 0.4 * s * s))


@inlined
def total(x: Lanes) -> float:
    return (lane(x, 0) + lane(x, 1)) + (lane(x, 2) + lane(x, 3))


@inlined
def largest(x: Lanes) -> float:
    return max(max(lane(x, 0), lane(x, 1)), max(lane(x, 2), lane(x, 3)))


@inlined
def norms(rows: Array, start: int, stop: int) -> Lanes:
    """‖rows[start:stop]‖ in each lane, also where the squares would overflow or underflow."""
    scale, squares = fill(1e-300), fill(0.0)
    for i in range(start, stop):
        scale = larger(magnitude(load(rows, i)), scale)
    shrink = 1.0 / scale
    for i in range(start, stop):
        part = load(rows, i) * shrink
        squares += part * part
    return scale * sqrt(squares)
