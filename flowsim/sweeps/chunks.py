"""Running a chunk of rows, which is the same in this process and in any worker."""

import contextlib
import functools
import pickle
import time
from typing import Any, NamedTuple

import numpy as np

from flowsim.core.arguments import Array
from flowsim.results.run import Status
from flowsim.results.table import Indices, Rows, Sweep, empty_row, row_of, row_type
from flowsim.simulation.single import run_from
from flowsim.sweeps.blas import one_blas_thread
from flowsim.sweeps.plan import Plan

CHUNK_SECONDS = 0.25  # about as much as Ctrl-C can lose


class Chunk(NamedTuple):
    indices: Indices
    parameters: dict[str, Array]
    starts: Array


class Batch(NamedTuple):
    """The leading rows of a chunk: as many as there was time for."""

    rows: Rows
    errors: dict[int, str]
    seconds: float
    interrupted: bool


def chunk_of(sweep: Sweep, indices: Indices) -> Chunk:
    return Chunk(indices, *sweep.arguments(indices))


def agree(first: Rows, second: Rows, rtol: float) -> bool:
    """Whether two computations of the same rows differ by no more than two machines would."""
    reach = 1e-4 * (1 + np.abs(np.nan_to_num(first["final_x"])).max())
    return (
        np.array_equal(first["status"], second["status"])
        and np.allclose(first["final_x"], second["final_x"], 0, reach, equal_nan=True)
        and all(
            np.allclose(first[name], second[name], 10 * rtol, 0, equal_nan=True)
            for name in ("time_to_tol", "settling_time")
        )
    )


class ChunkRunner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._flow = functools.lru_cache(64)(lambda **values: plan.flow_at(values))
        self._problem = functools.lru_cache(8)(lambda **values: plan.problem_at(values))

    def _row(self, chunk: Chunk, k: int) -> tuple[Any, ...]:
        plan, values = self._plan, chunk.parameters
        flow = self._flow(**{name: values[name][k].item() for name in plan.flow_axes})
        problem = self._problem(**{name: values[name][k].item() for name in plan.problem_axes})
        run = run_from(flow, problem, plan.setup, chunk.starts[k])
        if run.interrupted:
            raise KeyboardInterrupt
        return row_of(run)

    def __call__(self, chunk: Chunk) -> Batch:
        rows, errors, began, interrupted = [], {}, time.perf_counter(), True
        # One BLAS thread: workers would compete, and a row's rounding would depend on their number.
        with contextlib.suppress(KeyboardInterrupt), one_blas_thread():
            for k, index in enumerate(chunk.indices.tolist()):
                try:
                    rows.append(self._row(chunk, k))
                except Exception as error:  # one failure does not end the sweep
                    rows.append(empty_row(Status.ERROR))
                    errors[index] = f"{type(error).__name__}: {error}"
                if time.perf_counter() - began > 1.5 * CHUNK_SECONDS:
                    break
            interrupted = False
        table = np.array(rows, row_type(chunk.starts.shape[1]))
        return Batch(table, errors, time.perf_counter() - began, interrupted)


@functools.lru_cache(maxsize=1)
def _runner(pickled_plan: bytes) -> ChunkRunner:
    return ChunkRunner(pickle.loads(pickled_plan))


def run_on_worker(pickled_plan: bytes, chunk: Chunk) -> Batch:
    return _runner(pickled_plan)(chunk)
