"""Where chunks run when not in this process: on the local cores, or on a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor
from typing import Any

import loky

from flowsim.core.arguments import InputError, count


def _end_with_parent(lifeline: Any) -> None:
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv_bytes()  # nothing is ever sent: it ends when the parent's end closes
    os._exit(1)


def _prepare_worker(lifeline: Any) -> None:
    # The terminal sends Ctrl-C to the workers too, but the parent decides when they stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()


class LocalPool:
    """loky's workers, unlike multiprocessing's, need no ``__main__`` guard in a user's script."""

    def __init__(self, processes: int) -> None:
        self._processes = processes

    def size(self) -> int:
        return self._processes

    def open(self) -> Executor:
        self._lifeline = multiprocessing.Pipe(duplex=False)
        return loky.ProcessPoolExecutor(
            self._processes, initializer=_prepare_worker, initargs=self._lifeline[:1]
        )

    def close(self, executor: Any) -> None:
        executor.shutdown(kill_workers=True)
        for end in self._lifeline:
            end.close()


class DaskPool:
    """The scheduler itself repeats the chunks of a worker that dies."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def size(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def open(self) -> Executor:
        return self._client.get_executor(pure=False)

    def close(self, executor: Any) -> None:
        executor.shutdown(wait=False)


Pool = LocalPool | DaskPool


def choose_pool(workers: Any) -> Pool | None:
    """None means this process alone."""
    if hasattr(workers, "get_executor"):
        return DaskPool(workers)
    if not (workers is None or hasattr(workers, "__index__")):
        raise InputError(f"workers must be a whole number or a Dask Client, not {workers!r}")
    processes = loky.cpu_count() if workers is None else count("workers", workers, 1, 1024)
    return LocalPool(processes) if processes > 1 else None
