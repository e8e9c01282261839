"""The commands. The library is imported inside them, so that --help is quick."""

import atexit
import functools
import gc
import runpy
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import flowsim as fs
from flowsim.interface.cli import analysis_flags as analyses
from flowsim.interface.cli.console import prepare_console, remark, say, say_json
from flowsim.interface.cli.flags import StrictCommand, Table, given, option, with_flags
from flowsim.interface.cli.function_flags import (
    claim_table,
    flow_table,
    grid_table,
    problem_table,
    search_table,
    solver_table,
    start_table,
    system_table,
)
from flowsim.interface.cli.idle_flags import remark_on_idle_flags
from flowsim.interface.cli.network_flags import network_table, race_table, training_table
from flowsim.interface.cli.run_study import (
    BAD_INPUT,
    check_panels,
    conduct,
    exit_for,
    present,
    unwritten_files,
    worker_pool,
)
from flowsim.results.files import user_path

_DYNAMICS = (flow_table, problem_table, system_table)
_VERDICTS = (
    "Exit codes: 0 holds, 2 bad input, 3 violated, 4 inconclusive, 5 not applicable, "
    "130 interrupted."
)

app = typer.Typer(
    help="Simulate optimisation flows, and check their settling times against their bounds.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_USUAL_PANELS = {
    "train": ["loss", "cost"],
    "compare": ["progress", "progress-cost"],
    "escape": ["escape", "flows"],
    "step-sizes": ["error", "floor", "steps", "steps-by-distance"],
}

Size = Annotated[
    str | None, option("--size", "One of the scenario's sizes, such as quick.", "NAME")
]
Data = Annotated[
    Path | None,
    option(
        "--data",
        "Holds mnist/ and cifar-10-batches-bin/; by default they are downloaded.",
        "FOLDER",
    ),
]
Json = Annotated[bool, option("--json", "Print JSON instead of a table.")]
Save = Annotated[Path | None, option("--save", "Store the result, as FILE.npz.", "FILE")]
Csv = Annotated[Path | None, option("--csv", "Write a sweep's rows as CSV.", "FILE")]
Plot = Annotated[Path | None, option("--plot", "Save a figure: PNG, SVG or PDF.", "FILE")]
Panels = Annotated[
    list[str] | None,
    option(
        "--panel",
        "A kind of plot to draw in it, such as paths or loss. May be repeated.",
        "KIND",
    ),
]
Overwrite = Annotated[bool, option("--overwrite", "Replace files that exist.")]
AllowPython = Annotated[
    bool, option("--allow-python", "Run the Python file that a scenario names.")
]
Workers = Annotated[int | None, option("--workers", "Processes for a sweep; by default all cores.")]
Scheduler = Annotated[
    str | None, option("--scheduler", "Run sweeps on the Dask cluster at this address.", "ADDRESS")
]


def main() -> None:
    # Loading SymPy and Numba makes a million lasting objects, which Python would scan many times.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    prepare_console()
    app(prog_name="flowsim")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        import importlib.metadata

        say(importlib.metadata.version("flowsim"))
        raise typer.Exit


@app.callback()
def _load_python(
    python: Annotated[
        list[Path] | None,
        typer.Option(
            "--python",
            help="First run this file, which registers your own flows, problems or solvers.",
            metavar="FILE",
        ),
    ] = None,
    _version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    for file in map(user_path, python or []):
        if not file.is_file():
            raise typer.BadParameter(f"there is no file {file}", param_hint="--python")
        runpy.run_path(str(file))


def _expanded(flag: Any) -> Any:
    """A shell leaves the ~ in --save=~/a.npz as it is."""
    if isinstance(flag, list):
        return list(map(_expanded, flag))
    return user_path(flag) if isinstance(flag, Path) else flag


def _command(name: str) -> Callable[[Callable[..., None]], Any]:
    """Register a command that reports bad input in a line, instead of a traceback."""

    def register(function: Callable[..., None]) -> Any:
        @functools.wraps(function)
        def reporting(**flags: Any) -> None:
            try:
                function(**{name: _expanded(flag) for name, flag in flags.items()})
            except (fs.InputError, OSError, ModuleNotFoundError) as error:
                reason = vars(error).get("reason")  # a file is in the way
                shown = f"{reason}; choose another name, or pass --overwrite" if reason else error
                remark(f"Error: {shown}")
                raise typer.Exit(BAD_INPUT) from None

        return app.command(name, cls=StrictCommand)(reporting)

    return register


def _study_command(action: str, help: str, *tables: Callable[..., Table]) -> None:
    def command(
        table: Table,
        as_json: Json = False,
        save: Save = None,
        plot: Plot = None,
        panels: Panels = None,
        overwrite: Overwrite = False,
    ) -> None:
        usual = _USUAL_PANELS.get(action) if plot else None
        table |= given(action=action, plots=panels or usual)
        conduct(table, (save, None, plot), overwrite, as_json)

    command.__doc__ = help
    _command(action)(with_flags(*tables)(command))


@_command("simulate")
@with_flags(*_DYNAMICS, start_table, solver_table)
def simulate(
    table: Table,
    as_json: Json = False,
    path: Annotated[bool, option("--path", "Print JSON that holds every step.")] = False,
    save: Save = None,
    plot: Plot = None,
    panels: Panels = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a flow until it settles.

    Exit codes: 0 settled or reached --t-end, 2 bad input, 6 failed, 130 interrupted.
    """
    table |= given(action="simulate", plots=panels)
    conduct(table, (save, None, plot), overwrite, as_json or path, path=path)


_study_command(
    "verify",
    "Check a flow's guarantee, or a claim of yours.\n\n"
    f"With no start, search for the worst one.\n\n{_VERDICTS}",
    *(*_DYNAMICS, claim_table, start_table, search_table, solver_table),
)


@_command("sweep")
@with_flags(*_DYNAMICS, start_table, grid_table, solver_table)
def sweep(
    table: Table,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    save: Save = None,
    csv: Csv = None,
    plot: Plot = None,
    panels: Panels = None,
    overwrite: Overwrite = False,
) -> None:
    """Run many starts, over a grid of parameters.

    With --save, the same command resumes a sweep that was stopped.

    Exit codes: 0 every run settled or reached --t-end, 2 bad input, 6 some failed,
    130 interrupted.
    """
    table |= given(action="sweep", plots=panels)
    with worker_pool(workers, scheduler) as pool:
        conduct(table, (save, csv, plot), overwrite, as_json, pool)


_study_command(
    "certify",
    f"Prove, estimate or refute an objective's mu and L.\n\n{_VERDICTS}",
    *(problem_table, analyses.box_table, analyses.certify_table),
)
_study_command(
    "critical-points",
    "Find and classify an objective's critical points.",
    *(problem_table, analyses.box_table, analyses.critical_table),
)
_study_command(
    "escape",
    f"Hold the time near a saddle against Theorem 3.\n\n{_VERDICTS}",
    *(flow_table, problem_table, analyses.escape_table, solver_table),
)
_study_command(
    "design",
    f"Choose the gains that meet a time budget.\n\n{_VERDICTS}",
    *(flow_table, problem_table, analyses.design_table, search_table, solver_table),
)
_study_command(
    "disturb",
    "Measure where a disturbed flow settles.",
    *(*_DYNAMICS, analyses.disturb_table),
)
_study_command(
    "iterate",
    "Run a discrete method.",
    *(analyses.method_table, problem_table, analyses.one_start_table),
)
_study_command(
    "linear-rate",
    f"Check gradient descent's rate under PL and L-smoothness.\n\n{_VERDICTS}",
    *(analyses.method_table, problem_table, analyses.one_start_table),
)
_study_command(
    "compare",
    "Run several flows and methods on one problem.",
    *(analyses.compare_table, problem_table, analyses.one_start_table),
)
_study_command(
    "step-sizes",
    "Hold Euler's methods against the exact flow.",
    *(flow_table, problem_table, analyses.one_start_table, analyses.step_size_table),
)
_study_command("race", "Train a network with several optimisers.", race_table, network_table)
_study_command(
    "train",
    "Train a network along a flow.\n\n"
    "With --save, the same command resumes a run that was stopped. Under torchrun, the processes "
    "share the data.\n\n"
    "Exit codes: 0 finished, 2 bad input, 6 failed or not accurate, 130 interrupted.",
    *(flow_table, training_table, network_table, solver_table),
)


@_command("run")
def run(
    file: Annotated[
        Path,
        typer.Argument(help="A scenario in TOML, or the name of a bundled one.", metavar="FILE"),
    ],
    out: Annotated[
        Path | None, option("--out", "For its files; by default results/NAME.", "FOLDER")
    ] = None,
    plot: Annotated[
        Path | None, option("--plot", "Save the figure here instead: PNG, SVG or PDF.", "FILE")
    ] = None,
    size: Size = None,
    data: Data = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
    allow_python: AllowPython = False,
) -> None:
    """Run a scenario, and store its results and its figure.

    The same command resumes a scenario that was stopped. The exit code is that of its worst study.
    """
    from flowsim.interface.studies.scenario_run import ScenarioRun

    with unwritten_files() as complain:
        running = ScenarioRun(file, out, plot, overwrite, size, data, allow_python, complain)
        remark_on_idle_flags([running.scenario], size, data)
        results = {}
        try:
            with worker_pool(workers, scheduler) as pool:
                for name, result in running.results(pool, sys.stderr.isatty()):
                    results[name] = result
                    if not as_json:
                        say(f"== {name} ==\n{result}\n", complain)
        finally:
            if as_json and results:
                say_json({name: result.to_dict() for name, result in results.items()})
        for path in running.kept:
            remark(f"Kept the earlier {path}; pass --overwrite to replace it.")
        remark(f"Results: {running.folder}")
        if running.figure.exists():
            remark(f"Figure: {running.figure}")
        raise exit_for(results.values())


@_command("figures")
def figures(
    files: Annotated[list[Path], typer.Argument(help="Scenarios, in TOML.", metavar="FILES")],
    to: Annotated[Path, option("--to", "The folder whose figures are to be replaced.", "FOLDER")],
    size: Size = None,
    data: Data = None,
    workers: Workers = None,
    overwrite: Annotated[bool, option("--overwrite", "Replace stored results too.")] = False,
    allow_python: AllowPython = False,
) -> None:
    """Draw each scenario's figure, running what results/ does not hold yet."""
    from flowsim.interface.studies.scenario_run import ScenarioRun, rebuild_figure

    with unwritten_files() as complain:

        def prepared(file: Path, replaces: bool) -> ScenarioRun:
            return ScenarioRun(file, None, None, replaces, size, data, allow_python, complain)

        runs = [prepared(file, overwrite) for file in files]
        remark_on_idle_flags([run.scenario for run in runs], size, data)
        for k, run in enumerate(runs):
            if overwrite and run.folder in [earlier.folder for earlier in runs[:k]]:
                run = prepared(files[k], False)  # it shares their results
            for written in rebuild_figure(run, to, workers, sys.stderr.isatty()):
                say(written, complain)


@_command("show")
def show(
    file: Annotated[Path, typer.Argument(help="A stored result.", metavar="FILE")],
    rerun: Annotated[bool, option("--rerun", "Compute it again from its inputs.")] = False,
    folder: Annotated[
        Path | None, option("--folder", "Where a network's data are, for --rerun.", "FOLDER")
    ] = None,
    check: Annotated[
        bool, option("--verify", "Hold a training run against its guarantee.")
    ] = False,
    as_json: Json = False,
    csv: Csv = None,
    plot: Plot = None,
    panels: Panels = None,
    overwrite: Overwrite = False,
) -> None:
    """Print, plot or export a stored result."""
    from flowsim.interface.studies.outputs import Files
    from flowsim.interface.studies.schema import check_plots

    result, files = fs.load(file), Files(None, csv, plot)
    check_panels(panels, plot)
    check_plots(panels or [], result.inputs["action"], bool(result.inputs.get("grid")))
    if csv is not None and not isinstance(result, fs.Sweep):
        raise fs.InputError("only a sweep has a CSV table")
    if check and (not isinstance(result, fs.Training) or any(files)):
        raise fs.InputError("--verify goes with a training run, and writes no files")
    if folder is not None and not (rerun and isinstance(result, fs.Training | fs.Race)):
        raise fs.InputError("--folder goes with --rerun of a training run or a race")
    files.check(overwrite, source=file)
    result = fs.rerun(result, **given(folder=folder)) if rerun else result
    result = fs.verify(result) if check else result
    with unwritten_files() as complain:
        present(result, files, panels, overwrite, as_json, complain)
        raise exit_for([result]) if check else typer.Exit(0)


class Listing(StrEnum):
    FLOWS = "flows"
    PROBLEMS = "problems"
    SOLVERS = "solvers"
    METHODS = "methods"
    SCENARIOS = "scenarios"


@_command("list")
def list_names(
    only: Annotated[Listing | None, typer.Argument(help="List just these.")] = None,
    as_json: Json = False,
) -> None:
    """List the flows, problems, solvers, discrete methods and bundled scenarios."""
    from flowsim.interface.cli.listing import listings
    from flowsim.results.summary import as_text

    groups = {title: rows for title, rows in listings().items() if only in (None, title)}
    if as_json:
        say_json(groups)
    else:
        say(as_text([part for title, rows in groups.items() for part in (title.title(), rows)]))
