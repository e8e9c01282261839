"""A smooth map and its Jacobian, as data that one compiled interpreter runs.

A new formula, matrix or Python callable thus reaches the integrator without any compilation.
"""

import functools
import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowsim.arguments import Array
from flowsim.compiled.jit import call_address, entry, inlined, kernel
from flowsim.compiled.lanes import fill, load, store

Indices = NDArray[np.uint32]


class Op(IntEnum):
    ADD = 0
    MULTIPLY = 1
    DOT = 2  # registers[a : a + b] with the first b inputs
    DIVIDE = 3
    CALL = 4  # Python fills the outputs (a = 0) or the Jacobian (a = 1)
    POWER = 5
    ABS = 6
    SIGN = 7
    RAMP = 8
    EXP = 9
    LOG = 10
    SQRT = 11
    SIN = 12
    COS = 13
    TAN = 14
    SINH = 15
    COSH = 16
    TANH = 17
    ASIN = 18
    ACOS = 19
    ATAN = 20
    ASINH = 21
    ERF = 22


class Tape(NamedTuple):
    """Straight-line code on registers of four lanes each. The inputs are the first registers."""

    code: Indices  # rows of (operation, target, a, b)
    value_length: int  # this many rows give the outputs, and the rest their Jacobian
    registers: Array
    outputs: Indices  # a register for each output
    entries: Indices  # rows of (output, input, register), one for each non-zero derivative
    constant: bool  # the Jacobian is the same everywhere
    callback: int = 0  # the address that CALL calls
    jacobian_error: float = 1e-14  # relative; more if it is differenced


def indices(rows: object, *width: int) -> Indices:
    return np.asarray(rows, dtype=np.uint32).reshape((-1, *width))


def widen(values: ArrayLike) -> Array:
    """Registers that hold each value in all four lanes."""
    return np.asarray(values, dtype=float).repeat(4).reshape(-1, 4)


def dense_entries(rows: int, columns: int, first_register: int) -> Indices:
    """The entries of a full Jacobian that is stored row by row."""
    flat = np.arange(rows * columns)
    return indices(np.stack([flat // columns, flat % columns, flat + first_register], axis=1), 3)


def affine_tape(matrix: Array, offset: Array) -> Tape:
    """The map x ↦ matrix·x + offset."""
    rows, columns = matrix.shape
    code, outputs, entries = _affine_layout(rows, columns)
    registers = widen(np.concatenate([np.zeros(columns), matrix.ravel(), offset, np.zeros(rows)]))
    return Tape(code, len(code), registers, outputs, entries, constant=True)


@functools.lru_cache(maxsize=8)
def _affine_layout(rows: int, columns: int) -> tuple[Indices, Indices, Indices]:
    offsets = columns + rows * columns
    outputs = range(offsets + rows, offsets + 2 * rows)
    code = [(Op.DOT, out, columns * (i + 1), columns) for i, out in enumerate(outputs)]
    code += [(Op.ADD, out, out, offsets + i) for i, out in enumerate(outputs)]
    return indices(code, 4), indices(outputs), dense_entries(rows, columns, columns)


@inlined
def _run(tape: Tape, start: int, stop: int, first_lane: int) -> None:
    """Lanes before the first need not be computed."""
    code, registers = tape.code, tape.registers
    for line in range(start, stop):
        op, target, a, b = code[line, 0], code[line, 1], code[line, 2], code[line, 3]
        if op == Op.ADD.value:
            store(registers, target, load(registers, a) + load(registers, b))
        elif op == Op.MULTIPLY.value:
            store(registers, target, load(registers, a) * load(registers, b))
        elif op == Op.DOT.value:
            result = fill(0.0)
            for j in range(b):
                result += load(registers, a + j) * load(registers, j)
            store(registers, target, result)
        elif op == Op.CALL.value:
            call_address(tape.callback, (np.intp(a), first_lane))
        else:
            for k in range(first_lane, 4):
                registers[target, k] = _elementary(op, registers[a, k], registers[b, k])


@inlined
def evaluate(tape: Tape, first_lane: int) -> None:
    _run(tape, 0, tape.value_length, first_lane)


@inlined
def differentiate(tape: Tape, first_lane: int) -> None:
    """At the inputs that were evaluated last."""
    _run(tape, tape.value_length, len(tape.code), first_lane)


@kernel
def _elementary(op: int, a: float, b: float) -> float:
    if op == Op.DIVIDE.value:
        return a / b
    if op == Op.POWER.value:
        return a**b
    if op == Op.ABS.value:
        return abs(a)
    if op == Op.SIGN.value:
        return np.sign(a)
    if op == Op.RAMP.value:
        return 0.0 if a < 0 else a
    if op == Op.EXP.value:
        return math.exp(a)
    if op == Op.LOG.value:
        return math.log(a)
    if op == Op.SQRT.value:
        return math.sqrt(a)
    if op == Op.SIN.value:
        return math.sin(a)
    if op == Op.COS.value:
        return math.cos(a)
    if op == Op.TAN.value:
        return math.tan(a)
    if op == Op.SINH.value:
        return math.sinh(a)
    if op == Op.COSH.value:
        return math.cosh(a)
    if op == Op.TANH.value:
        return math.tanh(a)
    if op == Op.ASIN.value:
        return math.asin(a)
    if op == Op.ACOS.value:
        return math.acos(a)
    if op == Op.ATAN.value:
        return math.atan(a)
    if op == Op.ASINH.value:
        return math.asinh(a)
    return math.erf(a)


@entry
def _evaluate_rows(tape: Tape, inputs: Array, outputs: Array, jacobians: Array) -> None:
    for row in range(len(inputs)):
        for j in range(inputs.shape[1]):
            store(tape.registers, j, inputs[row, j])
        _run(tape, 0, len(tape.code) if len(jacobians) else tape.value_length, 3)
        for i in range(len(tape.outputs)):
            outputs[row, i] = tape.registers[tape.outputs[i], 3]
        for k in range(len(tape.entries) if len(jacobians) else 0):
            i, j, register = tape.entries[k, 0], tape.entries[k, 1], tape.entries[k, 2]
            jacobians[row, i, j] = tape.registers[register, 3]


def values(tape: Tape, inputs: Array) -> Array:
    """The outputs for one input vector, or for each row of a matrix."""
    rows = np.array(inputs, dtype=float, order="C", ndmin=2)
    outputs = np.empty((len(rows), len(tape.outputs)))
    _evaluate_rows(tape, rows, outputs, np.empty((0, 0, 0)))
    return outputs if np.ndim(inputs) == 2 else outputs[0]


def jacobians(tape: Tape, inputs: Array) -> Array:
    """The Jacobian at one input vector, or at each row of a matrix."""
    rows = np.array(inputs, dtype=float, order="C", ndmin=2)
    outputs = np.empty((len(rows), len(tape.outputs)))
    result = np.zeros((*outputs.shape, rows.shape[1]))
    _evaluate_rows(tape, rows, outputs, result)
    return result if np.ndim(inputs) == 2 else result[0]
