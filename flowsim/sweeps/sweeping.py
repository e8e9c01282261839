"""`sweep`: one flow and problem, over many starts and a grid of parameters."""

import logging
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from flowsim.core.arguments import checks_keywords
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.results.files import FileName
from flowsim.results.table import Sweep
from flowsim.simulation.settings import RUN_OPTIONS, problem_and_start
from flowsim.sweeps.checkpoint import SweepCheckpoint
from flowsim.sweeps.chunks import ChunkRunner
from flowsim.sweeps.dispatch import Dispatcher, NotPortable
from flowsim.sweeps.plan import planned
from flowsim.sweeps.pools import LocalPool, Pool, choose_pool
from flowsim.sweeps.progress import ProgressBar

_WORTH_WORKERS = 5.0  # seconds of work: while workers start, they slow this process


def _run(dispatcher: Dispatcher, pool: Pool | None, is_default: bool) -> None:
    if isinstance(pool, LocalPool):
        # This fills the compile cache once for all workers, and spares a short sweep their start.
        dispatcher.run_here(_WORTH_WORKERS if is_default else 0.0)
    try:
        if pool is not None and dispatcher.unfinished:
            dispatcher.run_on(pool, is_default)
    except NotPortable as error:
        if not is_default:
            raise
        logging.getLogger("flowsim").warning("The sweep goes on in one process: %s", error)
    dispatcher.run_here()


@checks_keywords(*RUN_OPTIONS)
def sweep(
    flow: Flow,
    problem: Problem | ArrayLike | None = None,
    starts: ArrayLike | None = None,
    *,
    grid: Mapping[str, ArrayLike] | None = None,
    workers: Any = None,
    checkpoint: FileName | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> Sweep:
    """Run every start under every combination of the grid's values.

    Each row equals that run alone, whatever the workers. A run that fails gets its status, and
    the others go on. After Ctrl-C, the rows that are not finished are "interrupted".

    Args:
        starts: One in each row. A 1-D array is one start.
        grid: Values for parameters of the flow or problem, as in ``{"p": [3, 10]}``.
        workers: A number of local processes, or a Dask ``Client``. By default all local cores.
        checkpoint: A result file to keep up to date. If it exists, the sweep resumes from it.
            If the disk fills, the sweep warns, goes on, and returns its rows.
        overwrite: Start afresh, and replace that file.
        progress: Show a progress bar.
        options: Those of `simulate`.
    """
    pool = choose_pool(workers)
    plan, result = planned(flow, *problem_and_start(flow, problem, starts), grid, **options)
    runner = ChunkRunner(plan)
    store = None if checkpoint is None else SweepCheckpoint(checkpoint, overwrite, result, runner)

    def report(finished: int) -> None:
        if store is not None:
            store.record(finished)
        bar.update(finished)

    dispatcher = Dispatcher(plan, result, runner, report)
    resumed = len(result) - dispatcher.unfinished
    bar = ProgressBar(total=len(result), initial=resumed, unit=" runs", disable=not progress)
    with bar:
        try:
            _run(dispatcher, pool, workers is None)
        except KeyboardInterrupt:
            pass
        finally:
            if store is not None:
                store.finish()
    return result
