"""A study's files: checked before the work, and written after it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowsim.compiled.interrupts import ctrl_c_deferred
from flowsim.core.arguments import InputError
from flowsim.results.base import Result
from flowsim.results.container import same_tree
from flowsim.results.destination import Complain, Destination
from flowsim.results.files import FileInTheWay, check_target, real_path
from flowsim.results.reading import load
from flowsim.results.table import Sweep
from flowsim.results.training import Training


class Files(NamedTuple):
    """Where a study's output goes. Each is optional."""

    result: Path | None = None
    table: Path | None = None
    figure: Path | None = None

    def check(self, overwrite: bool, source: Path | None = None) -> None:
        """The result file may exist: `Task` decides whether it can be kept. ``source`` is read."""
        if self.figure is not None and self.figure.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(
                f"a figure must be a .png, .svg or .pdf file, not {str(self.figure)!r}"
            )
        named = [real_path(path) for path in (*self, source) if path is not None]
        if len(set(named)) < len(named):
            raise InputError("the result, the table and the figure need different files")
        for path in filter(None, self):
            check_target(path, overwrite or path == self.result)


class Task:
    """A study whose arguments are good, and whose result file is free or holds the same study."""

    def __init__(self, job: Any, file: Path | None, overwrite: bool) -> None:
        self._job, self._file, self._overwrite = job, file, overwrite
        inputs, is_stored = job.inputs(), file is not None and file.is_file() and not overwrite
        self._stored: Any = load(file) if file is not None and is_stored else None
        stored = inputs if self._stored is None else self._stored.inputs
        if not same_tree({key: stored.get(key) for key in inputs}, inputs):
            raise FileInTheWay(f"{file} holds the results of other inputs")

    def perform(self, workers: Any, progress: bool, complain: Complain) -> Result:
        """A stored sweep or training resumes. Any other stored result stays as it is."""
        if getattr(self._stored, "asked", None):
            return self._stored
        file = None if self._file is None else Destination(self._file, self._overwrite, complain)
        result = self._job.perform(
            workers=workers, progress=progress, checkpoint=file, overwrite=self._overwrite
        )
        is_complete = not (isinstance(result, Sweep | Training) or result.interrupted)
        if file is not None and is_complete and self._stored is None:
            with ctrl_c_deferred():
                file.finish(result.save)
        return result


def export(
    files: Files,
    panels: Sequence[tuple[Result, str | None]],
    title: str | None,
    overwrite: bool,
    complain: Complain,
) -> None:
    """Write the table of the first result, which is then a sweep; and the figure."""
    if files.table is not None:
        sweep = panels[0][0]
        assert isinstance(sweep, Sweep)
        Destination(files.table, overwrite, complain).finish(sweep.to_csv)
    if files.figure is not None and panels:
        from flowsim.plots.figures import figure_of, save_figure

        save = functools.partial(save_figure, figure_of(panels, title))
        Destination(files.figure, overwrite, complain).finish(save)
