"""Results as tables for people."""

import inspect
from collections.abc import Callable, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from flowsim.arguments import Array
from flowsim.flows.registry import FLOWS, flow
from flowsim.problems.catalogue import PROBLEMS
from flowsim.results.report import Report
from flowsim.results.run import Run, Status
from flowsim.solvers.catalogue import SOLVERS

Row = dict[str, str]


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)  # a user's text stays text


def _table(rows: Sequence[Row], headed: bool = True) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD if headed else None,
        show_header=headed,
        pad_edge=False,
        show_edge=False,
        collapse_padding=headed,
    )
    for heading in rows[0]:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row.values())
    return table


def _number(value: float | None, digits: int = 7) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def _point(x: Array) -> str:
    return ", ".join(f"{value:.6g}" for value in x[:3]) + (", ..." if len(x) > 3 else "")


def _times(run: Run) -> Row:
    return {
        "time to gtol": _number(run.time_to_tol),
        "settling time": _number(run.settling_time),
        "error": _number(run.time_error, 1),
    }


def _print_remarks(console: Console, runs: Iterable[Run]) -> None:
    for run in runs:
        if run.status != Status.SETTLED or run.settling_time is None:
            console.print(f"From ({_point(run.x[0])}): {run.message}")


def print_runs(runs: Sequence[Run]) -> None:
    console = _console()
    console.print(f"{runs[0].flow} on {runs[0].problem}\n")
    rows = [
        {
            "start": _point(run.x[0]),
            "status": run.status,
            **_times(run),
            "endpoint": run.endpoint,
            "end": _point(run.x[-1]),
        }
        for run in runs
    ]
    console.print(_table(rows))
    _print_remarks(console, runs)


def print_report(report: Report) -> None:
    console = _console()
    console.print(f"{report.runs[0].flow} on {report.runs[0].problem}")
    if report.inequality is not None:
        console.print(f"{report.source[0].upper()}{report.source[1:]}: {report.inequality}")
    rows = [
        {
            "start": _point(case.run.x[0]),
            **_times(case.run),
            "sharp bound": _number(case.bounds.get("sharp")),
            "Lemma 1": _number(report.lemma1_bound),
            "verdict": case.verdict,
        }
        for case in report.cases
    ]
    console.print("", _table(rows))
    _print_remarks(console, report.runs)
    shown = {
        finding.message: (name, finding) for name, finding in reversed(report.findings.items())
    }
    checks = [
        {"check": name, "verdict": finding.verdict, "why": finding.message}
        for name, finding in report.findings.items()
        if shown[finding.message][0] == name
    ]
    console.print("", _table(checks, headed=False))
    console.print(f"\nVerdict: {report.verdict} (for {report.scope})", style="bold")


def _parameters(builder: Callable[..., object]) -> str:
    parameters = inspect.signature(builder).parameters.values()
    return ", ".join(
        p.name if p.default in (None, p.empty) else f"{p.name}={p.default}" for p in parameters
    )


def listings() -> dict[str, list[Row]]:
    """What can be chosen by name."""
    flows = {name: flow(name) for name in FLOWS}
    return {
        "flows": [
            {
                "name": name,
                "equation": f.equation,
                "parameters": _parameters(FLOWS[name]),
                "guarantee": f.guarantee.source if f.guarantee else "",
            }
            for name, f in flows.items()
        ],
        "problems": [
            {
                "name": name,
                "objective": inspect.getdoc(builder) or "",
                "parameters": _parameters(builder),
            }
            for name, builder in PROBLEMS.items()
        ],
        "solvers": [
            {"name": name, "method": solver.description} for name, solver in SOLVERS.items()
        ],
    }


def print_listings(groups: dict[str, list[Row]]) -> None:
    console = _console()
    for title, rows in groups.items():
        console.print(title.capitalize(), style="bold")
        console.print(_table(rows), "")
