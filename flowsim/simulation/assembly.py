"""A flow and a problem, joined into the system that solvers advance."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import sympy
from sympy.core.parameters import distribute

from flowsim.arguments import Array, InputError
from flowsim.compiled.callback import Callback, difference_jacobian
from flowsim.compiled.symbolic import derivatives, symbol_array, symbolic_tape
from flowsim.compiled.tape import Tape
from flowsim.flows.declaration import Form
from flowsim.problems.base import Problem
from flowsim.solvers.system import System


class _FlowTapes(NamedTuple):
    signals: Tape | Callback
    field: Tape | Callback
    drive_length: int
    drives_gradient: bool


class Assembly(NamedTuple):
    system: System
    drives_gradient: bool  # r = 0 implies g = 0, so a run ends at a critical point
    callbacks: list[Callback]


def _trace(form: Form, n: int) -> _FlowTapes:
    """Run the declaration on symbols. Raises TypeError if it does more than arithmetic."""
    z, g, (t,) = (
        symbol_array("z", n * (1 + len(form.blocks))),
        symbol_array("g", n),
        symbol_array("t", 1),
    )
    state = form.state(t, z, g)
    drive = [sympy.sympify(part, strict=True) for part in form.drive_at(state)]
    u = symbol_array("u", len(drive))
    velocity = [sympy.sympify(part, strict=True) for part in form.field_at(state, u)]
    # Where the field repeats a part of the drive, it reads that channel, in which nothing cancels.
    own = symbol_array("y", len(drive))
    named = {part: slot for part, slot in zip(drive, own, strict=True) if part.args}
    with distribute(False):
        velocity = [part.xreplace(named) for part in velocity]
    read = set().union(*(part.free_symbols for part in velocity)) - set(drive)
    others = [symbol for symbol in (*z, *g) if symbol in read]
    signals, channels = drive + others, [*own, *others]
    for i, part in enumerate(drive):
        if part.is_Symbol and part != t and part not in channels:
            channels[i] = part
    inputs, arguments = [*z, *g, t], [*channels, *u, t]
    return _FlowTapes(
        symbolic_tape(signals, inputs, derivatives(signals, inputs)),
        symbolic_tape(velocity, arguments, derivatives(velocity, arguments)),
        len(drive),
        set(g) <= set(drive),
    )


_trace_once = functools.lru_cache(maxsize=64)(_trace)


def _call_back(form: Form, z0: Array, g0: Array) -> _FlowTapes:
    """A declaration that cannot be traced is called as it is, with all of z and g as signals."""
    d, n, m = len(z0), len(g0), len(form.drive_at(form.state(0.0, z0, g0)))

    def signals(inputs: Array) -> Array:
        return np.append(
            form.drive_at(form.state(inputs[-1], inputs[:d], inputs[d:-1])), inputs[:-1]
        )

    def field(inputs: Array) -> Array:
        _, z, g, u, t = np.split(inputs, np.cumsum([m, d, n, m]))
        return form.field_at(form.state(t[0], z, g), u)

    def field_slopes(inputs: Array, velocity: Array) -> Array:
        """Near its equilibrium, a field that is not smooth bends on the scale of the drive."""
        return difference_jacobian(field, inputs, velocity, min(1.0, np.abs(inputs[:m]).max() or 1))

    return _FlowTapes(
        Callback(signals, d + n + 1, m + d + n),
        Callback(field, 2 * m + d + n + 1, d, field_slopes),
        m,
        np.array_equal(form.drive_at(form.state(0.0, z0, g0))[:n], g0),
    )


def _flow_tapes(form: Form, problem: Problem, z0: Array, n: int) -> _FlowTapes:
    # A user's function may read a variable that has changed since it was last traced.
    ours = all(
        getattr(f, "__module__", "").startswith("flowsim.") for f in (form.drive, form.field)
    )
    try:
        return (_trace_once if ours else _trace)(form, n)
    except (TypeError, AttributeError, ValueError):
        return _call_back(form, z0, problem.signs(n) * problem.gradient(z0[:n]))


@contextmanager
def assembled(form: Form, problem: Problem, z0: Array) -> Iterator[Assembly]:
    """The system, valid inside the block. An exception in a user's function is raised on exit."""
    n = len(z0) // (1 + len(form.blocks))
    flow = _flow_tapes(form.on(problem, n), problem, z0, n)
    if flow.drive_length == 0:
        raise InputError("the flow's drive is empty")
    parts = (problem.compiled_gradient(n), flow.signals, flow.field)
    callbacks = [part for part in parts if isinstance(part, Callback)]

    def own(part: Tape | Callback) -> Tape:
        if isinstance(part, Callback):
            return part.tape
        # While a kernel calls Python, another thread may run on the same tape.
        return part._replace(registers=part.registers.copy()) if callbacks else part

    gradient, signals, field = map(own, parts)
    system = System(gradient, signals, field, flow.drive_length)
    try:
        yield Assembly(system, flow.drives_gradient, callbacks)
    finally:
        for callback in callbacks:
            callback.reraise()
