"""Running a scenario into a folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowsim.results.base import Result
from flowsim.results.files import FileName
from flowsim.results.table import Sweep
from flowsim.studies.outputs import Files, Task, export
from flowsim.studies.scenario import read_scenario
from flowsim.studies.tables import under


class ScenarioRun:
    """Checks every study and file when made, so that no mistake shows after hours of work."""

    def __init__(self, file: Path, out: Path | None, figure: Path | None, overwrite: bool) -> None:
        self.scenario, self._overwrite = read_scenario(file), overwrite
        self.folder = Path("results", file.stem) if out is None else out
        self.figure = figure or self.folder / f"{file.stem}.png"
        self.kept: list[Path] = []
        self._tasks = {}
        for name, study in self.scenario.studies.items():
            with under(f"{file}: study {name!r}" if len(self.scenario.studies) > 1 else str(file)):
                self._tasks[name] = Task(
                    study.job(file.parent), self.folder / f"{name}.npz", overwrite
                )
        for name in self._tasks:
            Files(self.folder / f"{name}.npz").check(overwrite)
        Files(figure=figure).check(overwrite)

    def _unless_there(self, path: Path) -> Path | None:
        """A table or figure from an earlier run of the same studies may have been edited since."""
        if path.exists() and not self._overwrite:
            self.kept.append(path)
            return None
        return path

    def results(self, workers: Any, progress: bool) -> Iterator[tuple[str, Result]]:
        panels: list[tuple[Result, str | None]] = []
        for name, task in self._tasks.items():
            result = task.perform(workers, progress)
            yield name, result
            if result.interrupted:
                return
            if isinstance(result, Sweep):
                table = self._unless_there(self.folder / f"{name}.csv")
                export(Files(table=table), [(result, None)], None, self._overwrite)
            kinds = self.scenario.studies[name].plots
            panels += [(result, kind) for kind in ([None] if kinds is None else kinds)]
        export(
            Files(figure=self._unless_there(self.figure)),
            panels,
            self.scenario.title,
            self._overwrite,
        )


def run_scenario(
    file: FileName,
    out: FileName | None = None,
    *,
    overwrite: bool = False,
    workers: Any = None,
    progress: bool = False,
) -> dict[str, Result]:
    """What ``flowsim run`` does. Returns each study's result by name."""
    run = ScenarioRun(Path(file), None if out is None else Path(out), None, overwrite)
    return dict(run.results(workers, progress))
