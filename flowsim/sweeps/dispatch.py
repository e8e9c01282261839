"""Hands out a sweep's unfinished rows in chunks, and files what comes back."""

import math
import pickle
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait

import cloudpickle
import numpy as np

from flowsim.core.arguments import InputError
from flowsim.results.run import Status
from flowsim.results.table import Indices, Sweep
from flowsim.sweeps.chunks import (
    CHUNK_SECONDS,
    Batch,
    Chunk,
    ChunkRunner,
    agree,
    chunk_of,
    run_on_worker,
)
from flowsim.sweeps.plan import Plan
from flowsim.sweeps.pools import Pool

_RESTARTS = 3


class NotPortable(InputError):
    """The flow or problem does not work in another process as it does in this one."""

    def __init__(self, why: object) -> None:
        super().__init__(f"the flow or problem cannot run in a worker ({why}); pass workers=1")


class Dispatcher:
    def __init__(
        self, plan: Plan, sweep: Sweep, runner: ChunkRunner, report: Callable[[int], None]
    ) -> None:
        """``report`` is told of each batch of finished rows, and called regularly with 0."""
        self._plan, self._sweep, self._runner, self._report = plan, sweep, runner, report
        self._witness: Indices | None = None  # a row that this process ran
        self._chunk_size, self._seconds_per_row = 1, math.inf
        self._find_unfinished()

    def _find_unfinished(self) -> None:
        rows = np.flatnonzero(self._sweep.has_status(Status.INTERRUPTED))
        self._waiting, self.unfinished = deque([rows] if rows.size else []), len(rows)

    def _take(self, sharers: int) -> Chunk:
        rows = self._waiting.popleft()
        size = min(self._chunk_size, math.ceil(self.unfinished / sharers))
        if len(rows) > size:
            self._waiting.appendleft(rows[size:])
        return chunk_of(self._sweep, rows[:size])

    def _file(self, chunk: Chunk, batch: Batch) -> None:
        done = len(batch.rows)
        self._sweep.errors.update(batch.errors)
        self._sweep.rows[chunk.indices[:done]] = batch.rows
        self.unfinished -= done
        if done < len(chunk.indices):
            self._waiting.appendleft(chunk.indices[done:])
        self._seconds_per_row = batch.seconds / max(done, 1) + 1e-6
        self._chunk_size = max(1, int(CHUNK_SECONDS / self._seconds_per_row))
        self._report(done)
        if batch.interrupted:
            raise KeyboardInterrupt

    def _run_chunk_here(self) -> None:
        chunk = self._take(1)
        self._file(chunk, self._runner(chunk))
        self._witness = chunk.indices[:1]

    def run_here(self, patience: float = math.inf) -> None:
        """At least one chunk; then on, unless more than ``patience`` seconds of work lie ahead."""
        while self.unfinished:
            is_known = self._witness is not None  # the first may compile
            self._run_chunk_here()
            if not patience or (is_known and self.unfinished * self._seconds_per_row > patience):
                return

    def run_on(self, pool: Pool, helps: bool) -> None:
        """If it ``helps``, this process goes on with the rows until a worker is ready."""
        try:
            plan = cloudpickle.dumps(self._plan)
        except (AttributeError, TypeError, ValueError, pickle.PicklingError) as error:
            raise NotPortable(error) from None
        for restarts_left in range(_RESTARTS, -1, -1):
            executor = pool.open()
            try:
                self._check_worker(executor, plan, helps)
                return self._feed(pool, executor, plan)
            except BrokenExecutor:  # a local worker was killed
                if not restarts_left:
                    raise
            finally:
                pool.close(executor)
                self._find_unfinished()
        return None

    def _check_worker(self, executor: Executor, plan: bytes, helps: bool) -> None:
        """A worker imports a user's module afresh, without the changes made to it since."""
        if (row := self._witness) is None:
            return
        future = executor.submit(run_on_worker, plan, chunk_of(self._sweep, row))
        while helps and self.unfinished and not future.done():  # workers are slow to start
            self._run_chunk_here()
        if not self.unfinished:
            return
        if isinstance(error := future.exception(), ImportError | AttributeError):
            raise NotPortable(error)
        if not agree(self._sweep.rows[row], future.result().rows, self._plan.setup.options["rtol"]):
            raise NotPortable("it gives another result there; does it read a global variable?")

    def _feed(self, pool: Pool, executor: Executor, plan: bytes) -> None:
        running: dict[Future[Batch], Chunk] = {}
        while self.unfinished:
            room = 2 * pool.size()  # so that no worker waits for its next chunk
            while self._waiting and len(running) < room:
                chunk = self._take(room)
                running[executor.submit(run_on_worker, plan, chunk)] = chunk
            for future in wait(running, 0.5, FIRST_COMPLETED).done:
                self._file(running.pop(future), future.result())
            self._report(0)
