"""Where chunks run when not in this process: on the local cores, or on a Dask cluster."""

import signal
from concurrent.futures import Executor
from typing import Any

import loky

from flowsim.arguments import InputError, count


def _ignore_ctrl_c() -> None:
    """The terminal sends it to the workers too, but the parent decides when they stop."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class LocalPool:
    """loky's workers, unlike multiprocessing's, need no ``__main__`` guard in a user's script."""

    def __init__(self, processes: int) -> None:
        self._processes = processes

    def size(self) -> int:
        return self._processes

    def open(self) -> Executor:
        # The timeout ends idle workers whose parent was killed.
        return loky.ProcessPoolExecutor(self._processes, timeout=20, initializer=_ignore_ctrl_c)

    def close(self, executor: Any) -> None:
        executor.shutdown(kill_workers=True)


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
