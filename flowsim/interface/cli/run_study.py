"""Carrying out a study for the command: its workers, its output and its exit code."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

import flowsim as fs
from flowsim.interface.cli.console import remark, say, say_json
from flowsim.interface.cli.flags import Table
from flowsim.interface.cli.function_flags import completed
from flowsim.interface.cli.idle_flags import refuse_idle_flags

BAD_INPUT, _FAILED_RUN, _INTERRUPTED = 2, 6, 130
_VERDICT_CODES = {"holds": 0, "violated": 3, "inconclusive": 4, "not-applicable": 5}
_PRECEDENCE = [_INTERRUPTED, 5, 3, _FAILED_RUN, 4, 0]


@contextmanager
def unwritten_files() -> Iterator[Callable[[str], None]]:
    """Collects what went wrong with files, and tells it last, where it is seen."""
    complaints: list[str] = []
    try:
        yield complaints.append
    except typer.Exit as ending:
        if not complaints or ending.exit_code == _INTERRUPTED:
            raise
    finally:
        for complaint in complaints:
            remark(f"Error: {complaint}")
    if complaints:
        raise typer.Exit(BAD_INPUT)


def _exit_code(result: Any) -> int:
    if getattr(result, "interrupted", False):
        return _INTERRUPTED
    if hasattr(result, "verdict"):
        return _VERDICT_CODES[result.verdict]
    if isinstance(result, fs.Training):
        succeeded = result.is_complete
    elif isinstance(result, fs.Sweep):
        succeeded = bool((result.has_status("settled") | result.has_status("horizon")).all())
    else:
        runs = result.runs if isinstance(result, fs.RunGroup) else [result]
        succeeded = all(getattr(run, "status", "settled") in ("settled", "horizon") for run in runs)
    return 0 if succeeded else _FAILED_RUN


def exit_for(results: Iterable[Any]) -> typer.Exit:
    return typer.Exit(min(map(_exit_code, results), key=_PRECEDENCE.index))


@contextmanager
def worker_pool(processes: int | None, scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        yield processes
        return
    if processes is not None:
        raise fs.InputError("give either --workers or --scheduler")
    from flowsim.core.arguments import missing_extra

    with missing_extra("dask"):
        from distributed import Client
    with Client(scheduler) as client:
        yield client


def check_panels(kinds: list[str] | None, figure: Path | None) -> None:
    if kinds and figure is None:
        raise fs.InputError("--panel goes with --plot FILE")


def present(
    result: Any,
    files: Any,
    kinds: list[str] | None,
    overwrite: bool,
    as_json: bool,
    complain: Callable[[str], None],
    **shown: Any,
) -> None:
    """Write the table and the figure; then print the result, whatever became of them."""
    from flowsim.interface.studies.outputs import export

    panels = [(result, kind) for kind in kinds] if kinds else [(result, None)]
    try:
        export(files, panels, None, overwrite, complain)
    finally:
        if as_json:
            say_json(result.to_dict(**shown))
        else:
            say(result)


def conduct(
    table: Table,
    paths: tuple[Path | None, ...],
    overwrite: bool,
    as_json: bool,
    workers: Any = None,
    **shown: Any,
) -> None:
    from flowsim.interface.studies.actions import kind_of, validated_study
    from flowsim.interface.studies.outputs import Files, Task

    needs_flow = "flow" in kind_of(table).model_fields
    study, files = validated_study(completed(table, needs_flow)), Files(*paths)
    refuse_idle_flags(table)
    check_panels(study.plots, files.figure)
    # torchrun sets these. Each process trains, and the first one speaks.
    is_shared = study.action == "train" and int(os.environ.get("WORLD_SIZE", 1)) > 1
    task = Task(study.job(Path(), is_shared), files.result, overwrite)
    files.check(overwrite)
    with unwritten_files() as complain:
        result: Any = task.perform(workers, sys.stderr.isatty(), complain)
        if is_shared and os.environ["RANK"] != "0":
            return
        # Half a table or figure would stand in the way of the same command, when it resumes.
        files = Files() if result.interrupted else files
        present(result, files, table.get("plots"), overwrite, as_json, complain, **shown)
        raise exit_for([result])
