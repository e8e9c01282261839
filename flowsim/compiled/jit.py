"""How flowsim compiles: once, into a cache keyed on all the compiled sources."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from llvmlite import ir
from numba.core import event, types
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without reference counts, which would cost more than
# the arithmetic on small problems. Division by zero gives inf or NaN, and the step is rejected.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}


def _cache_directory() -> str:
    """Numba notices edits to an entry point's own file only, so the name covers the rest."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for files in ("compiled/*.py", "solvers/**/*.py", "simulation/kernels.py"):
        for source in sorted(package.glob(files)):
            digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("flowsim")
    return str(Path(root) / digest.hexdigest()[:16])


_CACHE_DIRECTORY = _cache_directory()


def entry(function: F) -> F:
    """Compile and cache a function that Python calls."""
    users_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _CACHE_DIRECTORY  # read once, by the decorator
    try:
        return cast(F, numba.njit(cache=True, forceinline=False, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = users_directory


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


class _CompileNotice(event.Listener):
    """Explains the wait, once. Numba sends the event only when its cache misses."""

    given = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("flowsim.") and not self.given:
            self.given = True
            logging.getLogger("flowsim").warning(
                "flowsim is compiling its integrator. This happens once; later runs use the cache."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
