"""How flowsim compiles: once, into a cache keyed on the sources that the code came from."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import event, types
from numba.extending import intrinsic, register_jitable

from flowsim.compiled.cache import CodeCache
from flowsim.compiled.interrupts import ctrl_c_deferred

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without reference counts, which would cost more than
# the arithmetic on small problems. Division by zero gives inf or NaN, and the step is rejected.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}


class _BetweenPasses(event.Listener):
    """Calls a function whenever Numba begins a pass of compilation in this thread."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function, self._thread = function, threading.current_thread()

    def on_start(self, started: Any) -> None:
        if threading.current_thread() is self._thread:
            self._function()

    def on_end(self, ended: Any) -> None:
        pass


def entry(function: F) -> F:
    """Compile and cache a function that Python calls."""
    dispatcher = numba.njit(forceinline=False, **_OPTIONS)(function)
    dispatcher._cache, compile_or_load = CodeCache(function), dispatcher.compile

    def interruptibly(signature: Any) -> Any:
        # LLVM calls back into Python, where a KeyboardInterrupt is lost, and the code with it.
        with (
            ctrl_c_deferred() as deliver,
            event.install_listener("numba:run_pass", _BetweenPasses(deliver)),
        ):
            return compile_or_load(signature)

    dispatcher.compile = interruptibly
    return cast(F, dispatcher)


def kernel(function: F) -> F:
    """Let compiled code call a function. It stays an ordinary function to Python."""
    return cast(F, register_jitable(forceinline=False, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """A kernel so small that passing its arguments would cost more than running it."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


@intrinsic
def call_address(_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at ``address`` with a tuple of pointers, given as integers.

    Numba cannot cache code that refers to a function object, but it can if the address is data.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.void(address, arguments), emit
