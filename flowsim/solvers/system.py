"""The general form that every solver advances: ż = F(t, y, u), with y = Y(t, z) and u = law(r).

The *signals* y are the drive r, followed by whatever else of the state or gradient F reads.
The *channels* are (y, u): all that F depends on, besides time.
"""

from typing import NamedTuple

import numpy as np

from flowsim.arguments import Array
from flowsim.compiled import tape as tapes
from flowsim.compiled.jit import entry, inlined, kernel
from flowsim.compiled.tape import Tape, run

EPSILON = float(np.finfo(float).eps)


class System(NamedTuple):
    gradient: Tape  # x ↦ g, where x is the leading part of z
    signals: Tape  # (z, g, t) ↦ y
    field: Tape  # (y, u, t) ↦ ż
    drive_length: int


@inlined
def has_constant_jacobian(system: System) -> bool:
    return system.gradient.constant and system.signals.constant


@inlined
def calls_python(system: System) -> bool:
    return system.gradient.callback != 0 or system.signals.callback != 0


@inlined
def jacobian_error(system: System) -> float:
    return max(system.gradient.jacobian_error, system.signals.jacobian_error)


@inlined
def evaluate_signals(system: System, t: float, z: Array, y: Array) -> None:
    gradient, signals = system.gradient, system.signals
    n = len(gradient.outputs)
    for i in range(n):
        gradient.registers[i] = z[i]
    run(gradient.code, 0, gradient.value_length, gradient.registers, gradient.callback)
    for i in range(len(z)):
        signals.registers[i] = z[i]
    for i in range(n):
        signals.registers[len(z) + i] = gradient.registers[gradient.outputs[i]]
    signals.registers[len(z) + n] = t
    if signals.value_length:
        run(signals.code, 0, signals.value_length, signals.registers, signals.callback)
    for i in range(len(signals.outputs)):
        y[i] = signals.registers[signals.outputs[i]]


@inlined
def _run_jacobian(tape: Tape) -> None:
    if tape.value_length < len(tape.code):
        run(tape.code, tape.value_length, len(tape.code), tape.registers, tape.callback)


@kernel
def differentiate_signals(gradient: Tape, signals: Tape, hessian: Array, jacobian: Array) -> None:
    """H = ∂y/∂z, by columns, at the point that was evaluated last. ``hessian`` is scratch."""
    _run_jacobian(gradient)
    _run_jacobian(signals)
    for k in range(len(gradient.entries)):
        i, j = gradient.entries[k, 0], gradient.entries[k, 1]
        hessian[i, j] = gradient.registers[gradient.entries[k, 2]]
    d, n = len(jacobian), len(gradient.outputs)
    for j in range(d):
        for i in range(jacobian.shape[1]):
            jacobian[j, i] = 0.0
    for k in range(len(signals.entries)):
        i, source = signals.entries[k, 0], signals.entries[k, 1]
        slope = signals.registers[signals.entries[k, 2]]
        if source < d:
            jacobian[source, i] += slope
        elif source < d + n:
            for j in range(n):
                jacobian[j, i] += slope * hessian[source - d, j]


@inlined
def evaluate_field(field: Tape, t: float, channels: Array, velocity: Array) -> None:
    for j in range(len(channels)):
        field.registers[j] = channels[j]
    field.registers[len(channels)] = t
    run(field.code, 0, field.value_length, field.registers, field.callback)
    for i in range(len(velocity)):
        velocity[i] = field.registers[field.outputs[i]]


@inlined
def differentiate_field(field: Tape, slopes: Array) -> None:
    """The value of each of the field's entries, at the point that was evaluated last."""
    _run_jacobian(field)
    for k in range(len(slopes)):
        slopes[k] = field.registers[field.entries[k, 2]]


@entry
def _evaluate(
    system: System, t: float, z: Array, y: Array, hessian: Array, jacobian: Array
) -> None:
    evaluate_signals(system, t, z, y)
    if len(jacobian):
        differentiate_signals(system.gradient, system.signals, hessian, jacobian)


_UNWANTED = np.empty((0, 0))


def signals_at(system: System, t: float, z: Array) -> Array:
    y = np.empty(len(system.signals.outputs))
    _evaluate(system, t, z, y, _UNWANTED, _UNWANTED)
    return y


def linearise(system: System, t: float, z: Array) -> tuple[Array, Array, Array]:
    """The signals, their Jacobian, and the gradient's Jacobian."""
    n, y = len(system.gradient.outputs), np.empty(len(system.signals.outputs))
    hessian, jacobian = np.zeros((n, n)), np.empty((len(z), len(y)))
    _evaluate(system, t, z, y, hessian, jacobian)
    return y, jacobian.T, hessian


def field_at(system: System, t: float, y: Array, u: Array) -> Array:
    return tapes.values(system.field, np.concatenate([y, u, (t,)]))


def field_jacobians(system: System, t: float, y: Array, u: Array) -> tuple[Array, Array]:
    """∂F/∂y and ∂F/∂u."""
    jacobian = tapes.jacobians(system.field, np.concatenate([y, u, (t,)]))
    return jacobian[:, : len(y)], jacobian[:, len(y) : -1]
