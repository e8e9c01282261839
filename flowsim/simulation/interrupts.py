"""Ctrl-C, noticed even where its exception is lost.

ctypes drops one that arrives as compiled code enters Python, and NumPy can turn one into another.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def noting_ctrl_c() -> Iterator[threading.Event]:
    """The event is set if the process's own handler, which still runs, raises KeyboardInterrupt."""
    pressed, handler = threading.Event(), signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def noting(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except KeyboardInterrupt:
            pressed.set()
            raise

    try:
        signal.signal(signal.SIGINT, noting)
        yield pressed
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def surely_interruptible() -> Iterator[None]:
    """After Ctrl-C the block ends in KeyboardInterrupt, whatever became of the first one."""
    with noting_ctrl_c() as pressed:
        try:
            yield
        finally:
            if pressed.is_set():
                raise KeyboardInterrupt
