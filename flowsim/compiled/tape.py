"""A smooth map and its Jacobian, as data that one compiled interpreter runs.

A new formula, matrix or Python callable thus reaches the integrator without any compilation.
"""

import functools
import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from flowsim.compiled.jit import call_address, entry, inlined, kernel
from flowsim.compiled.lanes import Lanes, fill, lane, load, store
from flowsim.compiled.patterns import (
    Indices,
    Pattern,
    as_sparse,
    full_pattern,
    indices,
    multiply,
    pattern_of,
    rows_of,
    slots,
)
from flowsim.compiled.records import by_address
from flowsim.core.arguments import Array

NO_PLACES, NO_SLOPES = indices([]), np.zeros(0)


class Op(IntEnum):
    ADD = 0
    MULTIPLY = 1
    AFFINE = 2  # the Jacobian times the inputs, plus the registers from a on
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
    pattern: Pattern  # of the Jacobian
    places: Indices  # a register for each of its slots; or none, if all lanes share them:
    slopes: Array  # a number for each slot
    constant: bool  # the Jacobian is the same everywhere
    callback: int = 0  # the address that CALL calls
    jacobian_error: float = 1e-14  # relative; more if it is differenced


def widen(values: ArrayLike) -> Array:
    """Registers that hold each value in all four lanes."""
    return np.asarray(values, dtype=float).repeat(4).reshape(-1, 4)


@functools.lru_cache(maxsize=8)
def _affine_code(height: int, width: int) -> tuple[Indices, Indices]:
    first = width + height
    return indices([(Op.AFFINE, first, width, 0)], 4), indices(np.arange(first, first + height))


def affine_map(pattern: Pattern, slopes: Array, width: int, offset: Array) -> Tape:
    code, outputs = _affine_code(len(offset), width)
    registers = np.zeros((width + 2 * len(offset), 4))
    registers[width : width + len(offset)] = offset[:, None]
    return Tape(code, 1, registers, outputs, pattern, NO_PLACES, slopes, True)


def affine_tape(matrix: Array | sparse.csr_array, offset: Array) -> Tape:
    """The map x ↦ matrix·x + offset."""
    height, width = matrix.shape
    if isinstance(matrix, np.ndarray) and 2 * np.count_nonzero(matrix) >= matrix.size:
        return affine_map(full_pattern(height, width), matrix.flatten(), width, offset)
    compressed = sparse.csr_array(matrix)
    return affine_map(pattern_of(compressed), compressed.data, width, offset)


@inlined
def slope(tape: Tape, slot: int) -> Lanes:
    return load(tape.registers, tape.places[slot]) if len(tape.places) else fill(tape.slopes[slot])


@kernel
def _run(tape: Tape, start: int, stop: int, first_lane: int) -> None:
    """Lanes before the first need not be computed."""
    code, registers = tape.code, tape.registers
    for line in range(start, stop):
        op, target, a, b = code[line, 0], code[line, 1], code[line, 2], code[line, 3]
        if op == Op.ADD.value:
            store(registers, target, load(registers, a) + load(registers, b))
        elif op == Op.MULTIPLY.value:
            store(registers, target, load(registers, a) * load(registers, b))
        elif op == Op.AFFINE.value:
            multiply(tape.pattern, tape.slopes, registers, registers[target:], False)
            for i in range(len(tape.outputs)):
                store(registers, target + i, load(registers, target + i) + load(registers, a + i))
        elif op == Op.CALL.value:
            call_address(tape.callback, (np.intp(a), first_lane))
        else:
            for k in range(first_lane, 4):
                registers[target, k] = _elementary(op, registers[a, k], registers[b, k])


@inlined
def evaluate(tape: Tape, first_lane: int) -> None:
    if tape.value_length:
        _run(tape, 0, tape.value_length, first_lane)


@inlined
def differentiate(tape: Tape, first_lane: int) -> None:
    """At the inputs that were evaluated last."""
    if len(tape.code) > tape.value_length:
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


@inlined
def write_jacobian(tape: Tape, matrix: Array) -> None:
    """From lane 3, into zeros."""
    for i in range(len(matrix)):
        for k in slots(tape.pattern, i):
            matrix[i, tape.pattern.columns[k]] = lane(slope(tape, k), 3)


@entry
def _evaluate_rows(given: Tape, inputs: Array, outputs: Array, jacobians: Array) -> None:
    tape = by_address(given)
    for row in range(len(inputs)):
        for j in range(inputs.shape[1]):
            store(tape.registers, j, inputs[row, j])
        _run(tape, 0, len(tape.code) if len(jacobians) else tape.value_length, 3)
        for i in range(len(tape.outputs)):
            outputs[row, i] = tape.registers[tape.outputs[i], 3]
        if len(jacobians):
            write_jacobian(tape, jacobians[row])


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


def last_jacobian(tape: Tape, width: int) -> sparse.csr_array:
    """At the input that was differentiated last."""
    found = tape.registers[tape.places, 3] if len(tape.places) else tape.slopes.copy()
    return as_sparse(tape.pattern, width, found)


def sparse_jacobian(tape: Tape, inputs: Array) -> sparse.csr_array:
    _evaluate_rows(tape, inputs[None].copy(), np.empty((1, len(tape.outputs))), np.empty((1, 0, 0)))
    return last_jacobian(tape, len(inputs))


def tiled(tape: Tape, copies: int, inputs: int) -> Tape:
    """Copies of a symbolic tape, with each input and output a block. They share the last input."""

    def spread(registers: Indices) -> Indices:
        own = (registers != inputs - 1)[:, None] * np.arange(copies)
        return indices(registers[:, None].astype(int) * copies + own)

    code = np.column_stack([tape.code[:, 0].repeat(copies), *map(spread, tape.code.T[1:])])
    rows = (rows_of(tape.pattern)[:, None] * copies + np.arange(copies)).ravel()
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(len(tape.outputs) * copies + 1))
    return tape._replace(
        code=code,
        value_length=tape.value_length * copies,
        registers=tape.registers.repeat(copies, axis=0),
        outputs=spread(tape.outputs),
        pattern=Pattern(indices(starts), spread(tape.pattern.columns)[order]),
        places=spread(tape.places)[order],
    )
