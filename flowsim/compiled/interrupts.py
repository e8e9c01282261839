"""Holding Ctrl-C back from code that cannot bear an exception at just any point."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def ctrl_c_deferred() -> Iterator[Callable[[], None]]:
    """Ctrl-C takes effect at the end of the block, or earlier if the yielded function is called."""
    handler, waiting = signal.getsignal(signal.SIGINT), list[tuple[int, Any]]()
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None  # no signal can raise an exception here
        return

    def deliver() -> None:
        if waiting:
            handler(*waiting.pop())

    def hold(number: int, frame: Any) -> None:
        waiting[:] = [(number, frame)]

    signal.signal(signal.SIGINT, hold)
    try:
        yield deliver
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()
