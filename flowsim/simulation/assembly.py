"""A flow and a problem, joined into the system that solvers advance."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import sympy
from sympy.core.parameters import distribute

from flowsim.compiled.callback import Callback, difference_jacobian
from flowsim.compiled.symbolic import derivatives, symbol_array, symbolic_tape
from flowsim.compiled.tape import Tape, tiled, values
from flowsim.core.arguments import Array, InputError, check_dense
from flowsim.definitions.flows.declaration import Form
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.taped import TapedProblem
from flowsim.simulation.interrupts import noting_ctrl_c
from flowsim.solvers.system import System, system_of

_MOST_LASTING = 48  # components of the state
_MOST_TRACED = 16  # variables, unless the flow couples them


class _FlowTapes(NamedTuple):
    signals: Tape | Callback
    field: Tape | Callback
    drive_length: int
    drives_gradient: bool


class Assembly(NamedTuple):
    system: System
    drives_gradient: bool  # r = 0 implies g = 0, so a run ends at a critical point
    callbacks: list[Callback]
    ctrl_c: threading.Event | None  # if there are any

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C came while a kernel was calling Python, and so raised nothing."""
        is_pressed = self.ctrl_c is not None and self.ctrl_c.is_set()
        return is_pressed or any(callback.interrupted for callback in self.callbacks)


def _trace_whole(form: Form, n: int) -> _FlowTapes:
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


@np.errstate(all="ignore")
def _trace_one(form: Form, n: int) -> _FlowTapes | None:
    """Copies of one coordinate's tapes, if they do on random numbers what the declaration does."""
    try:
        signals, field, m, drives_gradient = _trace_whole(form, 1)
    except (TypeError, ValueError, IndexError):  # it needs the problem's own size
        return None
    assert isinstance(signals, Tape)
    assert isinstance(field, Tape)
    field = tiled(field, n, len(signals.outputs) + m + 1)
    signals, rng = tiled(signals, n, len(form.blocks) + 3), np.random.default_rng(0)
    for scale in 1e-3, 1e3:
        z, g, u = (scale * rng.normal(size=k * n) for k in (1 + len(form.blocks), 1, m))
        state, y = form.state(scale, z, g), values(signals, np.hstack([z, g, scale]))
        if (drive := form.drive_at(state)).shape != u.shape:
            return None
        expected = np.append(drive, form.field_at(state, u))
        found = np.append(y[: m * n], values(field, np.hstack([y, u, scale])))
        if not np.allclose(found, expected, 1e-7, 0, equal_nan=True):
            return None
    return _FlowTapes(signals, field, m * n, drives_gradient)


def _trace(form: Form, n: int) -> _FlowTapes:
    if n > _MOST_TRACED and not form.reads_hessian and (copies := _trace_one(form, n)):
        return copies
    check_dense(n, "tracing")
    return _trace_whole(form, n)


_trace_once = functools.lru_cache(maxsize=64)(_trace)


def _call_back(form: Form, z0: Array, g0: Array) -> _FlowTapes:
    """A declaration that cannot be traced is called as it is, with all of z and g as signals."""
    check_dense(len(g0), "a flow that does more than arithmetic on each coordinate")
    d, n, m = len(z0), len(g0), len(form.drive_at(form.state(0.0, z0, g0)))

    def signals(inputs: Array) -> Array:
        return np.append(
            form.drive_at(form.state(inputs[-1], inputs[:d], inputs[d:-1])), inputs[:-1]
        )

    def field(inputs: Array) -> Array:
        _, z, g, u, t = np.split(inputs, np.cumsum([m, d, n, m]))
        return form.field_at(form.state(t[0], z, g), u)

    def field_slopes(inputs: Array, velocity: Array, _roughly: bool) -> Array:
        """Near its equilibrium, a field that is not smooth bends on the scale of the drive."""
        return difference_jacobian(field, inputs, velocity, min(1.0, np.abs(inputs[:m]).max() or 1))

    return _FlowTapes(
        Callback(signals, d + n + 1, m + d + n),
        Callback(field, 2 * m + d + n + 1, d, field_slopes),
        m,
        np.array_equal(form.drive_at(form.state(0.0, z0, g0))[:n], g0),
    )


def _is_ours(form: Form) -> bool:
    """A user's function may read a variable that has changed since it was last traced."""
    return all(
        getattr(f, "__module__", "").startswith("flowsim.") for f in (form.drive, form.field)
    )


def _flow_tapes(form: Form, problem: Problem, z0: Array, n: int) -> _FlowTapes:
    try:
        return (_trace_once if _is_ours(form) else _trace)(form, n)
    except (TypeError, AttributeError, ValueError):
        return _call_back(form, z0, problem.signs(n) * problem.gradient(z0[:n]))


@contextmanager
def assembled(form: Form, problem: Problem, z0: Array, to_run: bool = False) -> Iterator[Assembly]:
    """The system, valid inside the block. An exception in a user's function is raised on exit."""
    n = len(z0) // (1 + len(form.blocks))
    if not to_run:
        check_dense(n, "this analysis")
    flow = _flow_tapes(form.on(problem, n), problem, z0, n)
    if flow.drive_length == 0:
        raise InputError("the flow's drive is empty")
    parts = (
        problem.gradient_for_run(z0[:n]) if to_run else problem.compiled_gradient(n),
        flow.signals,
        flow.field,
    )
    callbacks = [part for part in parts if isinstance(part, Callback)]

    def own(part: Tape | Callback) -> Tape:
        if isinstance(part, Callback):
            return part.tape
        # While a kernel calls Python, another thread may run on the same tape.
        return part._replace(registers=part.registers.copy())

    gradient, signals, field = map(own, parts)
    system = system_of(gradient, signals, field, flow.drive_length)
    with noting_ctrl_c() if callbacks else nullcontext() as ctrl_c:
        assembly = Assembly(system, flow.drives_gradient, callbacks, ctrl_c)
        try:
            yield assembly
        finally:
            for callback in callbacks:
                callback.reraise()
            # A run says so by its status. Other work would go on with values that are not true.
            if assembly.interrupted and not to_run:
                raise KeyboardInterrupt


@functools.lru_cache(maxsize=64)
def _lasting(form: Form, problem: Problem, d: int) -> Assembly | None:
    with assembled(form, problem, np.zeros(d)) as assembly:
        return None if assembly.callbacks else assembly


def lasting_assembly(form: Form, problem: Problem, d: int) -> Assembly | None:
    """For a small system that calls no Python and cannot change, and so serves many runs."""
    lasts = d <= _MOST_LASTING and isinstance(problem, TapedProblem) and not form.reads_hessian
    return _lasting(form, problem, d) if lasts and _is_ours(form) else None
