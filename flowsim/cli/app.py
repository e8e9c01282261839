"""The commands. The library is imported inside them, so that --help is quick."""

import functools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import flowsim as fs
from flowsim.cli.flags import (
    Table,
    assignments,
    function_table,
    given,
    numbers,
    option,
    training_table,
    values,
    with_flags,
)

app = typer.Typer(
    help="Simulate optimisation flows, and check their settling times against their bounds.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_BAD_INPUT, _FAILED_RUN, _INTERRUPTED = 2, 6, 130
_VERDICT_CODES = {"holds": 0, "violated": 3, "inconclusive": 4, "not-applicable": 5}
_PRECEDENCE = [_INTERRUPTED, 5, 3, _FAILED_RUN, 4, 0]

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
Workers = Annotated[int | None, option("--workers", "Processes for a sweep; by default all cores.")]
Scheduler = Annotated[
    str | None, option("--scheduler", "Run sweeps on the Dask cluster at this address.", "ADDRESS")
]


def _command(name: str) -> Callable[[Callable[..., None]], Any]:
    """Register a command that reports bad input in a line, instead of a traceback."""

    def register(function: Callable[..., None]) -> Any:
        @functools.wraps(function)
        def reporting(**flags: Any) -> None:
            try:
                function(**flags)
            except BrokenPipeError:  # Typer ends quietly, as `| head` expects
                raise
            except (fs.InputError, OSError, ModuleNotFoundError) as error:
                print(
                    f"Error: {error}".replace("ask to overwrite it", "pass --overwrite"),
                    file=sys.stderr,
                )
                raise typer.Exit(_BAD_INPUT) from None

        return app.command(name)(reporting)

    return register


def _print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def _exit_code(result: Any) -> int:
    if result.interrupted:
        return _INTERRUPTED
    if isinstance(result, fs.Report):
        return _VERDICT_CODES[result.verdict]
    if isinstance(result, fs.Training):
        succeeded = result.is_complete
    elif isinstance(result, fs.Sweep):
        succeeded = bool((result.has_status("settled") | result.has_status("horizon")).all())
    else:
        runs = result.runs if isinstance(result, fs.RunGroup) else [result]
        succeeded = all(run.status in ("settled", "horizon") for run in runs)
    return 0 if succeeded else _FAILED_RUN


def _exit_for(results: Iterable[Any]) -> typer.Exit:
    return typer.Exit(min(map(_exit_code, results), key=_PRECEDENCE.index))


@contextmanager
def _workers(processes: int | None, scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        yield processes
        return
    if processes is not None:
        raise fs.InputError("give either --workers or --scheduler")
    from flowsim.arguments import missing_extra

    with missing_extra("dask"):
        from distributed import Client
    with Client(scheduler) as client:
        yield client


def _present(result: Any, files: Any, kinds: list[str] | None, overwrite: bool, data: Any) -> None:
    """Print ``data`` as JSON, or else the summary; and write the table and figure."""
    from flowsim.studies.outputs import export

    if data is None:
        print(result)
    else:
        _print_json(data)
    export(
        files, [(result, kind) for kind in kinds] if kinds else [(result, None)], None, overwrite
    )


def _conduct(
    table: Table,
    paths: tuple[Path | None, ...],
    overwrite: bool,
    as_json: bool,
    workers: Any = None,
    **shown: Any,
) -> None:
    from flowsim.studies.outputs import Files, Task
    from flowsim.studies.schema import validated_study

    study, files = validated_study(table), Files(*paths)
    if study.plots and files.figure is None:
        raise fs.InputError("--panel goes with --plot FILE")
    # torchrun sets these. Each process trains, and the first one speaks.
    is_shared = study.action == "train" and int(os.environ.get("WORLD_SIZE", 1)) > 1
    task = Task(study.job(Path(), is_shared), files.result, overwrite)
    files.check(overwrite)
    result: Any = task.perform(workers, sys.stderr.isatty())
    if is_shared and os.environ["RANK"] != "0":
        return
    # Half a table or figure would stand in the way of the same command, when it resumes.
    files = Files() if result.interrupted else files
    _present(
        result, files, table.get("plots"), overwrite, result.to_dict(**shown) if as_json else None
    )
    raise _exit_for([result])


@_command("simulate")
@with_flags(function_table)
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
    _conduct(table, (save, None, plot), overwrite, as_json or path, path=path)


@_command("verify")
@with_flags(function_table)
def verify(
    table: Table,
    claim: Annotated[
        str | None, option("--claim", "Check your own constants for Lemma 1.", "A,B,G1,G2")
    ] = None,
    as_json: Json = False,
    save: Save = None,
    plot: Plot = None,
    panels: Panels = None,
    overwrite: Overwrite = False,
) -> None:
    """Check a flow's guarantee against its runs.

    Exit codes: 0 holds, 2 bad input, 3 violated, 4 inconclusive, 5 not applicable,
    130 interrupted.
    """
    if claim is not None:
        if len(constants := numbers("--claim", claim)) != 4:
            raise fs.InputError(f"--claim must be four numbers, a,b,gamma1,gamma2, not {claim!r}")
        table["claim"] = dict(zip(("a", "b", "gamma1", "gamma2"), constants, strict=True))
    _conduct(table | given(action="verify", plots=panels), (save, None, plot), overwrite, as_json)


@_command("sweep")
@with_flags(function_table)
def sweep(
    table: Table,
    grid: Annotated[
        list[str] | None,
        option(
            "--grid",
            "A parameter to vary, as in p=3,10 or q=1.1:1.9:9. May be repeated.",
            "NAME=VALUES",
        ),
    ] = None,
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
    table |= given(action="sweep", grid=assignments("--grid", grid, values), plots=panels)
    with _workers(workers, scheduler) as pool:
        _conduct(table, (save, csv, plot), overwrite, as_json, pool)


@_command("train")
@with_flags(training_table)
def train(
    table: Table,
    as_json: Json = False,
    save: Save = None,
    plot: Plot = None,
    panels: Panels = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a network along a flow.

    With --save, the same command resumes a run that was stopped. Under torchrun, the processes
    share the data.

    Exit codes: 0 finished, 2 bad input, 6 failed or not accurate, 130 interrupted.
    """
    table |= given(action="train", plots=panels or (plot and ["loss", "cost"]))
    _conduct(table, (save, None, plot), overwrite, as_json)


@_command("run")
def run(
    file: Annotated[Path, typer.Argument(help="A scenario, in TOML.", metavar="FILE")],
    out: Annotated[
        Path | None, option("--out", "For its files; by default results/NAME.", "FOLDER")
    ] = None,
    plot: Annotated[
        Path | None, option("--plot", "Save the figure here instead: PNG, SVG or PDF.", "FILE")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Run a scenario, and store its results and its figure.

    The same command resumes a scenario that was stopped. The exit code is that of its worst study.
    """
    from flowsim.studies.scenario_run import ScenarioRun

    running, results = ScenarioRun(file, out, plot, overwrite), {}
    with _workers(workers, scheduler) as pool:
        for name, result in running.results(pool, sys.stderr.isatty()):
            results[name] = result
            if not as_json:
                print(f"== {name} ==\n{result}\n", flush=True)
    if as_json:
        _print_json({name: result.to_dict() for name, result in results.items()})
    for path in running.kept:
        print(f"Kept the earlier {path}; pass --overwrite to replace it.", file=sys.stderr)
    print(f"Results: {running.folder}", file=sys.stderr)
    if running.figure.exists():
        print(f"Figure: {running.figure}", file=sys.stderr)
    raise _exit_for(results.values())


@_command("show")
def show(
    file: Annotated[Path, typer.Argument(help="A stored result.", metavar="FILE")],
    rerun: Annotated[bool, option("--rerun", "Compute it again from its inputs.")] = False,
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
    from flowsim.studies.outputs import Files
    from flowsim.studies.schema import check_plots

    result, files = fs.load(file), Files(None, csv, plot)
    check_plots(panels or [], result.inputs["action"], bool(result.inputs.get("grid")))
    files._replace(result=file).check(overwrite)
    result = fs.rerun(result) if rerun else result
    if check:
        if not isinstance(result, fs.Training) or any(files):
            raise fs.InputError("--verify goes with a training run, and writes no files")
        result = fs.verify(result)
    _present(result, files, panels, overwrite, result.to_dict() if as_json else None)
    raise typer.Exit(_VERDICT_CODES[result.verdict] if check else 0)


class Listing(StrEnum):
    FLOWS = "flows"
    PROBLEMS = "problems"
    SOLVERS = "solvers"


@_command("list")
def list_names(
    only: Annotated[Listing | None, typer.Argument(help="List just these.")] = None,
    as_json: Json = False,
) -> None:
    """List the flows, problems and solvers."""
    from flowsim.cli.listing import listings
    from flowsim.results.summary import as_text

    groups = {title: rows for title, rows in listings().items() if only in (None, title)}
    if as_json:
        _print_json(groups)
    else:
        print(as_text([part for title, rows in groups.items() for part in (title.title(), rows)]))
