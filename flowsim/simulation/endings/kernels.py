"""The local model's arithmetic, compiled: NumPy's calls would outlast a small run."""

import math

import numpy as np

from flowsim.compiled.jit import entry, inlined
from flowsim.compiled.patterns import slots
from flowsim.core.arguments import Array
from flowsim.solvers.control import NOISE
from flowsim.solvers.radau.graph import LawTable, strength
from flowsim.solvers.system import System

# Tanh-sinh quadrature on (0, 1), which is untroubled by a fractional power at an end.
_GRID = np.arange(-27, 28) / 8
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_GRID)))
_WEIGHTS = np.pi / 8 * np.cosh(_GRID) * _NODES * _NODES[::-1]
_LOG_NODES = np.log(_NODES)


@inlined
def _eliminate(both: Array) -> None:
    """Gauss and Jordan's method, which turns [A, I] into [I, A⁻¹] and keeps exact zeros."""
    for k in range(len(both)):
        best = k
        for i in range(k, len(both)):
            best = i if abs(both[i, k]) > abs(both[best, k]) else best
        pivot = both[best, k]
        for j in range(both.shape[1]):
            both[best, j], both[k, j] = both[k, j], both[best, j] / pivot
        for i in range(len(both)):
            multiplier = both[i, k] if i != k else 0.0
            for j in range(both.shape[1] if multiplier != 0 else 0):
                both[i, j] -= multiplier * both[k, j]


@entry
def invert_regular(matrix: Array, inverse: Array, weights: Array, scratch: Array) -> float:
    """Returns the size of the inverse once ``weights`` have scaled the rows and columns to 1."""
    n, size = len(matrix), 0.0
    for i in range(n):
        largest = 0.0
        for j in range(n):
            largest = max(largest, abs(matrix[i, j]))
        weights[0, i] = 1 / largest
    for j in range(n):
        largest = 0.0
        for i in range(n):
            largest = max(largest, abs(matrix[i, j]) * weights[0, i])
        weights[1, j] = 1 / largest
        for i in range(n):
            scratch[i, j], scratch[i, n + j] = matrix[i, j] * weights[0, i] / largest, i == j
    _eliminate(scratch)
    for i in range(n):
        for j in range(n):
            inverse[i, j] = weights[1, i] * scratch[i, n + j] * weights[0, j]
            size += abs(scratch[i, n + j])
    return size


@entry
def largest_entry(first: Array, second: Array, weights: Array) -> float:
    """Of first·second, in the units of ``weights``."""
    largest = 0.0
    for i in range(len(first)):
        for j in range(len(first)):
            total = 0.0
            for k in range(len(second)):
                total += first[i, k] * second[k, j]
            largest = max(largest, abs(total) * weights[j] / weights[i])
    return largest


@entry
def unexplained(
    system: System, jacobian: Array, r: Array, z: Array, step: Array, rows: Array, columns: Array
) -> float:
    """What Newton's step left of r, beyond rounding, relative to the step and its weights."""
    excess = length = 0.0
    for i in range(system.drive_length):
        noise = 0.0
        for k in slots(system.pattern, i):
            noise += abs(jacobian[k] * (8 * NOISE * z[system.pattern.columns[k]]))
        if math.isnan(r[i]):
            return math.inf
        excess = max(excess, (abs(r[i]) - noise) * rows[i])
    for j in range(len(step)):
        length = max(length, abs(step[j] / columns[j]))
    return excess / length if excess > 0 else 0.0


@entry
def frozen_decay(
    law: LawTable, y: Array, size: float, field: Array, jacobian: Array, decay: Array
) -> bool:
    """−∂ż/∂z, into zeros, with the law frozen at its gain u/r. Returns whether that is finite."""
    signals, m, largest, poison = len(y), field.shape[1] - len(y) - 1, 0.0, 0.0
    for i in range(m):
        largest = max(largest, abs(y[i]))
    # A component that has arrived is instantaneous, to this accuracy.
    most = 1.0
    for i in range(len(law.jumps)):
        most = max(most, strength(law, i, largest) / largest)
    for k in range(signals + m):
        i, gain = k % signals, 1.0
        if k >= signals:
            magnitude = size if law.group > 1 else abs(y[i])
            gain = strength(law, i, magnitude) / magnitude
            gain = gain if law.group > 1 or gain < 1e6 * most else 1e6 * most
        for row in range(len(decay)):
            for j in range(len(decay) if field[row, k] != 0 else 0):
                decay[row, j] -= field[row, k] * gain * jacobian[i, j]
                poison += 0 * decay[row, j]
    return poison == 0


@inlined
def _time_constants_left(terms: Array, by_norm: bool, r: Array, size: float) -> float:
    """∫₀¹ ds / Σₖ wₖ·s^eₖ, for a shape that shrinks by s, where wₖ is term k's share of r·u.

    The rows of ``terms`` are a gain, an exponent, and room for that share.
    """
    lowest, whole, integral = math.inf, 0.0, 0.0
    for k in range(len(terms)):
        lowest = min(lowest, terms[k, 1])
    for k in range(len(terms)):
        spread = 1.0 if by_norm else 0.0
        for i in range(0 if by_norm else len(r)):
            spread += abs(r[i] / size) ** (1 + terms[k, 1])
        terms[k, 2] = terms[k, 0] * size ** (terms[k, 1] - lowest) * spread
        whole += terms[k, 2]
    for node in range(len(_WEIGHTS)):
        rate = 0.0
        for k in range(len(terms)):
            rate += terms[k, 2] * math.exp(_LOG_NODES[node] * (terms[k, 1] - lowest) / (1 - lowest))
        integral += _WEIGHTS[node] * whole / rate
    return integral / (1 - lowest)


@entry
def shape(
    system: System,
    jacobian: Array,
    y: Array,
    velocity: Array,
    size: float,
    terms: Array,
    by_norm: bool,
) -> tuple[float, float, bool, float]:
    """The rate at which r shrinks, and turns; whether it is straight; its time constants."""
    rate = turning = 0.0
    is_straight = True
    for is_known in (False, True):
        for i in range(system.drive_length):
            change = 0.0
            for k in slots(system.pattern, i):
                change += jacobian[k] * (velocity[system.pattern.columns[k]] / size)
            if is_known:
                sideways = abs(change + rate * (y[i] / size))
                turning, is_straight = (
                    turning + sideways,
                    is_straight and sideways <= 1e-9 * abs(change),
                )
            else:
                rate -= y[i] / size * change
    return (
        rate,
        turning,
        is_straight,
        _time_constants_left(terms, by_norm, y[: system.drive_length], size),
    )
