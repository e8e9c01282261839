"""The general form that every solver advances: ż = F(t, y, u), with y = Y(t, z) and u = law(r).

The *signals* y are the drive r, followed by whatever else of the state or gradient F reads.
The *channels* are (y, u): all that F depends on, besides time.
"""

from typing import NamedTuple

import numpy as np

from flowsim.compiled import tape as tapes
from flowsim.compiled.jit import entry, inlined, kernel
from flowsim.compiled.lanes import Lanes, fill, lane, load, store
from flowsim.compiled.patterns import Pattern, as_sparse, cached_by_pattern, pattern_of, slots
from flowsim.compiled.records import packed
from flowsim.compiled.tape import Tape, differentiate, evaluate, slope, write_jacobian
from flowsim.core.arguments import Array
from flowsim.core.matrices import Matrix
from flowsim.definitions.flows.law import Law

EPSILON = float(np.finfo(float).eps)


class System(NamedTuple):
    gradient: Tape  # x ↦ g, where x is the leading part of z
    signals: Tape  # (z, g, t) ↦ y
    field: Tape  # (y, u, t) ↦ ż
    drive_length: int
    pattern: Pattern  # of H = ∂y/∂z


@cached_by_pattern
def _chained(gradient: Pattern, signals: Pattern, d: int) -> Pattern:
    n = len(gradient.starts) - 1
    outer = as_sparse(signals, d + n + 1)
    return pattern_of(outer[:, :d] + outer[:, d:-1] @ as_sparse(gradient, d))


def system_of(gradient: Tape, signals: Tape, field: Tape, drive_length: int) -> System:
    pattern = _chained(gradient.pattern, signals.pattern, len(field.outputs))
    return packed(System(gradient, signals, field, drive_length, pattern))


@inlined
def has_constant_jacobian(system: System) -> bool:
    return system.gradient.constant and system.signals.constant


@inlined
def calls_python(system: System) -> bool:
    return system.gradient.callback != 0 or system.signals.callback != 0


@inlined
def has_stage_jacobians(system: System) -> bool:
    """Whether each stage has an H of its own, rather than that of the step's start."""
    return not (has_constant_jacobian(system) or calls_python(system))


@inlined
def jacobian_error(system: System) -> float:
    return max(system.gradient.jacobian_error, system.signals.jacobian_error)


@kernel
def evaluate_signals(system: System, t: Lanes, z: Array, y: Array, first_lane: int) -> None:
    gradient, signals = system.gradient, system.signals
    n = len(gradient.outputs)
    for i in range(n):
        store(gradient.registers, i, load(z, i))
    evaluate(gradient, first_lane)
    for i in range(len(z)):
        store(signals.registers, i, load(z, i))
    for i in range(n):
        store(signals.registers, len(z) + i, load(gradient.registers, gradient.outputs[i]))
    store(signals.registers, len(z) + n, t)
    evaluate(signals, first_lane)
    for i in range(len(signals.outputs)):
        store(y, i, load(signals.registers, signals.outputs[i]))


@kernel
def chain_rule(system: System, row: Array, jacobian: Array, by_stage: Array) -> None:
    """H from the tapes' last Jacobians: in lane 3, and in all if ``by_stage`` has room.

    ``row`` is scratch, as long as z.
    """
    gradient, signals, pattern = system.gradient, system.signals, system.pattern
    d, n = len(row), len(gradient.outputs)
    for i in range(len(signals.outputs)):
        for k in slots(pattern, i):
            store(row, pattern.columns[k], 0.0)
        for e in slots(signals.pattern, i):
            source, outer = signals.pattern.columns[e], slope(signals, e)
            if source < d:
                store(row, source, load(row, source) + outer)
            elif source < d + n:
                for k in slots(gradient.pattern, source - d):
                    j = gradient.pattern.columns[k]
                    store(row, j, load(row, j) + outer * slope(gradient, k))
        for k in slots(pattern, i):
            jacobian[k] = row[pattern.columns[k], 3]
            if len(by_stage):
                store(by_stage, k, load(row, pattern.columns[k]))


@inlined
def is_finite(values: Array) -> bool:
    poison = 0.0
    for k in range(len(values)):
        poison += 0 * values[k]
    return poison == 0


@inlined
def differentiate_tapes(system: System, first_lane: int) -> None:
    """At the points that were evaluated last."""
    differentiate(system.gradient, first_lane)
    differentiate(system.signals, first_lane)


@inlined
def evaluate_field(field: Tape, t: Lanes, channels: Array, velocity: Array) -> None:
    for j in range(len(channels)):
        store(field.registers, j, load(channels, j))
    store(field.registers, len(channels), t)
    evaluate(field, 0)
    for i in range(len(velocity)):
        store(velocity, i, load(field.registers, field.outputs[i]))


@entry
def _evaluate(
    system: System, t: float, z: Array, scratch: Array, y: Array, values: Array, dense: Array
) -> bool:
    """``values`` is H's slots, and ``dense`` is H above the gradient's Jacobian, if wanted.

    Returns whether H is finite.
    """
    point, signals = scratch[: len(z)], scratch[len(z) :]
    for j in range(len(z)):
        store(point, j, z[j])
    evaluate_signals(system, fill(t), point, signals, 3)
    for i in range(len(y)):
        y[i] = lane(load(signals, i), 3)
    if len(values) + len(dense):
        differentiate_tapes(system, 3)
        chain_rule(system, point, values, scratch[:0])
    for i in range(len(y) if len(dense) else 0):
        for k in slots(system.pattern, i):
            dense[i, system.pattern.columns[k]] = values[k]
    write_jacobian(system.gradient, dense[len(y) :])
    return is_finite(values)


_NO_VALUES, _NO_MATRIX = np.empty(0), np.empty((0, 0))


def _evaluated(
    system: System, t: float, z: Array, values: Array, dense: Array
) -> tuple[Array, bool]:
    y, point = np.empty(len(system.signals.outputs)), np.ascontiguousarray(z)
    return y, _evaluate(system, float(t), point, np.empty((len(z) + len(y), 4)), y, values, dense)


def signals_at(system: System, t: float, z: Array) -> Array:
    return _evaluated(system, t, z, _NO_VALUES, _NO_MATRIX)[0]


class Linear(NamedTuple):
    signals: Array
    jacobian: Matrix  # H
    hessian: Matrix  # the gradient's Jacobian
    slots: Array  # of H
    is_finite: bool


def linearise(system: System, t: float, z: Array) -> Linear:
    n, signals = len(system.gradient.outputs), len(system.signals.outputs)
    values, dense = np.empty(len(system.pattern.columns)), np.zeros((signals + n, len(z)))
    y, finite = _evaluated(system, t, z, values, dense)
    return Linear(y, dense[:signals], dense[signals:, :n], values, finite)


def linearise_sparse(system: System, t: float, z: Array) -> Linear:
    y, finite = _evaluated(
        system, t, z, values := np.empty(len(system.pattern.columns)), _NO_MATRIX
    )
    hessian = tapes.last_jacobian(system.gradient, len(system.gradient.outputs))
    return Linear(y, as_sparse(system.pattern, len(z), values), hessian, values, finite)


@entry
def _evaluate_field(
    system: System, t: float, y: Array, u: Array, velocity: Array, jacobian: Array
) -> None:
    field = system.field
    for j in range(len(y) + len(u)):
        store(field.registers, j, y[j] if j < len(y) else u[j - len(y)])
    store(field.registers, len(y) + len(u), t)
    evaluate(field, 3)
    for i in range(len(velocity)):
        velocity[i] = field.registers[field.outputs[i], 3]
    if len(jacobian):
        differentiate(field, 3)
        write_jacobian(field, jacobian)


def field_at(system: System, t: float, y: Array, u: Array, jacobian: Array = _NO_MATRIX) -> Array:
    velocity = np.empty(len(system.field.outputs))
    _evaluate_field(
        system, float(t), np.ascontiguousarray(y), np.ascontiguousarray(u), velocity, jacobian
    )
    return velocity


def field_jacobian(system: System, t: float, y: Array, u: Array) -> Array:
    """∂F/∂y, ∂F/∂u and ∂F/∂t, side by side."""
    field_at(
        system, t, y, u, jacobian := np.zeros((len(system.field.outputs), len(y) + len(u) + 1))
    )
    return jacobian


def field_jacobians(system: System, t: float, y: Array, u: Array) -> tuple[Array, Array]:
    """∂F/∂y and ∂F/∂u."""
    jacobian = field_jacobian(system, t, y, u)
    return jacobian[:, : len(y)], jacobian[:, len(y) : -1]


def drives_and_rates(
    system: System, law: Law, t: Array, z: Array, g: Array | None = None
) -> tuple[Array, Array]:
    """r and ż for one state or for rows of them, with t as a column. ``g`` may be an estimate."""
    g = tapes.values(system.gradient, z[..., : len(system.gradient.outputs)]) if g is None else g
    y = tapes.values(system.signals, np.concatenate([z, g, t], axis=-1))
    r = y[..., : system.drive_length]
    return r, tapes.values(system.field, np.concatenate([y, law(r), t], axis=-1))
