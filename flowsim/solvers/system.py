"""The general form that every solver advances: ż = F(t, y, u), with y = Y(t, z) and u = law(r).

The *signals* y are the drive r, followed by whatever else of the state or gradient F reads.
The *channels* are (y, u): all that F depends on, besides time.
"""

from typing import NamedTuple

import numpy as np

from flowsim.arguments import Array
from flowsim.compiled import tape as tapes
from flowsim.compiled.jit import entry, inlined
from flowsim.compiled.lanes import Lanes, fill, load, store
from flowsim.compiled.tape import Tape, differentiate, evaluate, widen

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


@inlined
def differentiate_signals(system: System, hessian: Array, jacobian: Array, first_lane: int) -> None:
    """H = ∂y/∂z, by columns, at the points that were evaluated last. ``hessian`` is scratch."""
    gradient, signals = system.gradient, system.signals
    differentiate(gradient, first_lane)
    differentiate(signals, first_lane)
    for k in range(len(gradient.entries)):
        i, j = gradient.entries[k, 0], gradient.entries[k, 1]
        store(hessian[i], j, load(gradient.registers, gradient.entries[k, 2]))
    d, n = len(jacobian), len(gradient.outputs)
    for j in range(d):
        for i in range(jacobian.shape[1]):
            store(jacobian[j], i, 0.0)
    for k in range(len(signals.entries)):
        i, source = signals.entries[k, 0], signals.entries[k, 1]
        slope = load(signals.registers, signals.entries[k, 2])
        if source < d:
            store(jacobian[source], i, load(jacobian[source], i) + slope)
        elif source < d + n:
            for j in range(n):
                store(jacobian[j], i, load(jacobian[j], i) + slope * load(hessian[source - d], j))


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
    system: System, t: float, z: Array, y: Array, hessian: Array, jacobian: Array
) -> None:
    evaluate_signals(system, fill(t), z, y, 3)
    if len(jacobian):
        differentiate_signals(system, hessian, jacobian, 3)


_UNWANTED = np.empty((0, 0, 4))


def signals_at(system: System, t: float, z: Array) -> Array:
    y = np.empty((len(system.signals.outputs), 4))
    _evaluate(system, t, widen(z), y, _UNWANTED, _UNWANTED)
    return y[:, 3].copy()


def linearise(system: System, t: float, z: Array) -> tuple[Array, Array, Array]:
    """The signals, their Jacobian, and the gradient's Jacobian."""
    n, y = len(system.gradient.outputs), np.empty((len(system.signals.outputs), 4))
    hessian, jacobian = np.zeros((n, n, 4)), np.empty((len(z), len(y), 4))
    _evaluate(system, t, widen(z), y, hessian, jacobian)
    return y[:, 3].copy(), jacobian[:, :, 3].T.copy(), hessian[:, :, 3]


def field_at(system: System, t: float, y: Array, u: Array) -> Array:
    return tapes.values(system.field, np.concatenate([y, u, (t,)]))


def field_jacobians(system: System, t: float, y: Array, u: Array) -> tuple[Array, Array]:
    """∂F/∂y and ∂F/∂u."""
    jacobian = tapes.jacobians(system.field, np.concatenate([y, u, (t,)]))
    return jacobian[:, : len(y)], jacobian[:, len(y) : -1]
