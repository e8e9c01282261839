"""A sweep's result file, rewritten as rows finish, so that a killed sweep can go on."""

from pathlib import Path

import numpy as np

from flowsim.compiled.interrupts import ctrl_c_deferred
from flowsim.results.container import same_tree
from flowsim.results.destination import Destination
from flowsim.results.files import FileInTheWay, FileName, Pacer
from flowsim.results.reading import load
from flowsim.results.run import Status
from flowsim.results.table import Sweep
from flowsim.sweeps.chunks import ChunkRunner, agree, chunk_of


def _restore(file: FileName, sweep: Sweep, runner: ChunkRunner) -> None:
    earlier = load(file)
    if not same_tree(earlier.inputs, sweep.inputs):
        raise FileInTheWay(f"{file} holds the results of other inputs")
    # The file cannot show whether a user's function has changed since, but its rows can.
    done = np.flatnonzero(~earlier.has_status(Status.INTERRUPTED))
    for index in np.unique(done[[0, len(done) // 2, -1]]) if done.size else ():
        again = runner(chunk_of(sweep, np.array([index])))
        if again.interrupted:
            raise KeyboardInterrupt
        if not agree(earlier.rows[[index]], again.rows, sweep.setup.options["rtol"]):
            raise FileInTheWay(
                f"row {index} of {file} now gives another result, so the flow or the problem "
                "has changed"
            )
    sweep.rows[:] = earlier.rows
    sweep.errors.update(earlier.errors)


class SweepCheckpoint:
    def __init__(self, file: FileName, overwrite: bool, sweep: Sweep, runner: ChunkRunner) -> None:
        """Fills in the sweep's rows from the file, if that exists."""
        self._file, self._sweep = Destination.of(file, overwrite), sweep
        self._pacer, self._is_current = Pacer(self._update), True
        if Path(self._file).is_file() and not overwrite:
            self._file.adopt()
            _restore(self._file, sweep, runner)
        else:
            self._is_current = self._file.begin(sweep.save)

    def record(self, finished: int) -> None:
        """Note how many more rows are done, and save if it is time to."""
        self._is_current = self._is_current and not finished
        self._pacer.save_if_due()

    def _update(self) -> None:
        self._is_current = self._is_current or self._file.update(self._sweep.save)

    def finish(self) -> None:
        with ctrl_c_deferred():  # as when it is pressed twice
            self._file.finish(None if self._is_current else self._sweep.save)
