"""Running a scenario into a folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowsim.core.arguments import checks_keywords, under
from flowsim.interface.studies.outputs import Files, Task, export
from flowsim.interface.studies.scenario import read_scenario, scenario_file
from flowsim.results.base import Result
from flowsim.results.destination import Complain, Destination, warn
from flowsim.results.files import FileName, user_path
from flowsim.results.table import Sweep


class ScenarioRun:
    """Checks every study and file when made, so that no mistake shows after hours of work."""

    def __init__(
        self,
        file: Path,
        out: Path | None,
        figure: Path | None,
        overwrite: bool,
        size: str | None = None,
        data: Path | None = None,
        allow_python: bool = False,
        complain: Complain = warn,
    ) -> None:
        """``complain`` is told of each file that could not be written. The others still are."""
        file = scenario_file(file)
        self.scenario, self._overwrite = read_scenario(file, size, data, allow_python), overwrite
        self.folder = Path("results", self.scenario.folder) if out is None else out
        self.figure = figure or self.folder / f"{file.stem}.png"
        self.kept: list[Path] = []
        self._tasks, self._complain = {}, complain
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

    def performed(self, workers: Any, progress: bool) -> Iterator[tuple[str, Result]]:
        for name, task in self._tasks.items():
            yield name, (result := task.perform(workers, progress, self._complain))
            if result.interrupted:
                return

    def panels(self, results: dict[str, Result]) -> list[tuple[Result, str | None]]:
        kinds = {name: study.plots for name, study in self.scenario.studies.items()}
        return [
            (results[name], kind)
            for name, own in kinds.items()
            for kind in ([None] if own is None else own)
        ]

    def animated(self, results: dict[str, Any]) -> dict[str, Any]:
        studies = self.scenario.studies.items()
        return {name: results[name] for name, study in studies if getattr(study, "animate", False)}

    def results(self, workers: Any, progress: bool) -> Iterator[tuple[str, Result]]:
        """Each as it is done; and the tables, animations and figure are written."""
        done: dict[str, Result] = {}
        for name, result in self.performed(workers, progress):
            if isinstance(result, Sweep) and not result.interrupted:
                table = Files(table=self._unless_there(self.folder / f"{name}.csv"))
                export(table, [(result, None)], None, self._overwrite, self._complain)
            yield name, done.setdefault(name, result)
            if result.interrupted:
                return
        for name, comparison in self.animated(done).items():
            if file := self._unless_there(self.folder / f"{name}.gif"):
                Destination(file, self._overwrite, self._complain).finish(comparison.animate)
        figure = Files(figure=self._unless_there(self.figure))
        export(figure, self.panels(done), self.scenario.title, self._overwrite, self._complain)


@checks_keywords()
def run_scenario(
    file: FileName,
    out: FileName | None = None,
    *,
    size: str | None = None,
    data: FileName | None = None,
    overwrite: bool = False,
    workers: Any = None,
    progress: bool = False,
    allow_python: bool = False,
) -> dict[str, Result]:
    """What ``flowsim run`` does, for a file or a bundled name. Returns the results by name."""
    folder, sources = (None if path is None else user_path(path) for path in (out, data))
    run = ScenarioRun(user_path(file), folder, None, overwrite, size, sources, allow_python)
    return dict(run.results(workers, progress))


def rebuild_figure(run: ScenarioRun, folder: Path, workers: Any, progress: bool) -> Iterator[Path]:
    """Into ``folder``, replacing what is there, as a PNG of few colours and so few bytes."""
    from flowsim.plots.figures import figure_of, save_small

    results = dict(run.performed(workers, progress))
    if any(result.interrupted for result in results.values()):
        raise KeyboardInterrupt
    if panels := run.panels(results):
        save_small(figure_of(panels, run.scenario.title), file := folder / run.figure.name)
        yield file
    for name, comparison in run.animated(results).items():
        comparison.animate(file := folder / f"{name}.gif", overwrite=True)
        yield file
