"""Keeping BLAS to one thread while rows run, in any number of this process's threads."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

from flowsim.compiled.interrupts import ctrl_c_deferred

_libraries = functools.cache(ThreadpoolController)


class _SharedLimit:
    """Holds the process-wide limits from the first arrival until the last departure.

    It does so in a thread of its own, since threadpoolctl lets only the thread that set OpenBLAS's
    limit lift it, and the first to arrive need not be the last to leave.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def _hold(self) -> None:
        try:
            with _libraries().limit(limits=1):
                self._is_held.set()
                self._is_over.wait()
        finally:
            self._is_held.set()

    def arrive(self) -> None:
        with self._lock:
            if not self._users:
                self._is_held, self._is_over = threading.Event(), threading.Event()
                self._holder = threading.Thread(target=self._hold, daemon=True)
                self._holder.start()
                self._is_held.wait()
            self._users += 1

    def depart(self) -> None:
        with ctrl_c_deferred(), self._lock:
            self._users -= 1
            if not self._users:
                self._is_over.set()
                self._holder.join()


_SHARED = _SharedLimit()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with ctrl_c_deferred():
            if threading.active_count() > 1:
                _SHARED.arrive()
                stack.callback(_SHARED.depart)
            stack.enter_context(_libraries().limit(limits=1))  # OpenMP's limit is per thread
        yield
