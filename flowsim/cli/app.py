"""The commands. The library is imported inside them, so that --help is quick."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import flowsim as fs
from flowsim.cli import inputs

app = typer.Typer(
    help="Simulate optimisation flows, and check their settling times against their bounds.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

BAD_INPUT, FAILED_RUN, INTERRUPTED = 2, 6, 130
VERDICT_CODES = {"holds": 0, "violated": 3, "inconclusive": 4, "not-applicable": 5}


def _option(flag: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, show_default=False)


Starts = Annotated[
    list[str], _option("--x0", "A start, such as 1e6,-3. May be repeated.", "X,Y,..")
]
FlowName = Annotated[str, typer.Option("--flow", help="See 'flowsim list'.", metavar="NAME")]
P = Annotated[float | None, _option("--p", "p > 2; 10 by default.")]
Q = Annotated[float | None, _option("--q", "1 < q < 2; 1.98 by default.")]
C1 = Annotated[float | None, _option("--c1", "The gain on the term in p; 1 by default.")]
C2 = Annotated[float | None, _option("--c2", "The gain on the term in q; 1 by default.")]
C = Annotated[float | None, _option("--c", "The gain of 'gradient' or 'sign'; 1 by default.")]
Formula = Annotated[
    str | None, _option("--f", "The objective, such as 'x^2 + x*y + y^2'.", "FORMULA")
]
ProblemName = Annotated[
    str | None, _option("--problem", "A catalogue problem, instead of --f.", "NAME")
]
Parameters = Annotated[
    list[str] | None,
    _option("--param", "A parameter of the formula or problem. May be repeated.", "NAME=NUMBER"),
]
Variables = Annotated[
    str | None,
    _option(
        "--variables", "Their order in --x0; by default alphabetical, with x2 before x10.", "NAMES"
    ),
]
Maximize = Annotated[
    str | None, _option("--maximize", "The variables to maximise over, in a game.", "NAMES")
]
Momentum = Annotated[str | None, _option("--v0", "The initial momentum; 0 by default.", "V,W,..")]
Horizon = Annotated[float | None, _option("--t-end", "Stop at this time.")]
Gtol = Annotated[float | None, _option("--gtol", "The tolerance on the gradient; 1e-7 by default.")]
Rtol = Annotated[float | None, _option("--rtol", "The relative accuracy of the times.")]
SolverName = Annotated[str | None, _option("--solver", "'auto', or a SciPy method.", "NAME")]
Budget = Annotated[
    float | None, _option("--max-evaluations", "The work budget, in gradients.", "COUNT")
]
Json = Annotated[bool, _option("--json", "Print JSON instead of a table.")]


@contextmanager
def _reporting_bad_input() -> Iterator[None]:
    try:
        yield
    except (fs.InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT) from None


def _print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def _job(
    context: typer.Context,
) -> tuple["fs.Flow", "fs.Problem", list[list[float]], dict[str, Any]]:
    """The flags that `simulate` and `verify` share, as arguments for the library."""
    flags = context.params
    flow = fs.flow(
        flags["flow"], **inputs.given(**{k: flags[k] for k in ("p", "q", "c1", "c2", "c")})
    )
    problem = inputs.problem(
        *(flags.get(k) for k in ("f", "problem", "param", "variables", "maximize", "mu"))
    )
    starts = [problem.point(inputs.numbers("--x0", text), "--x0").tolist() for text in flags["x0"]]
    options = inputs.given(
        **{k: flags[k] for k in ("t_end", "gtol", "rtol", "solver", "max_evaluations")}
    )
    if flags["v0"] is not None:
        options["v0"] = inputs.numbers("--v0", flags["v0"])
    return flow, problem, starts, options


@app.command()
def simulate(
    context: typer.Context,
    x0: Starts,
    flow: FlowName = "genflow",
    p: P = None,
    q: Q = None,
    c1: C1 = None,
    c2: C2 = None,
    c: C = None,
    f: Formula = None,
    problem: ProblemName = None,
    param: Parameters = None,
    variables: Variables = None,
    maximize: Maximize = None,
    v0: Momentum = None,
    t_end: Horizon = None,
    gtol: Gtol = None,
    rtol: Rtol = None,
    solver: SolverName = None,
    max_evaluations: Budget = None,
    as_json: Json = False,
    path: Annotated[bool, _option("--path", "Put every step into the JSON.")] = False,
) -> None:
    """Run a flow until it settles.

    Exit codes: 0 settled or reached --t-end, 2 bad input, 6 failed, 130 interrupted.
    """
    from flowsim.cli import tables

    runs = []
    with _reporting_bad_input():
        chosen_flow, chosen_problem, starts, options = _job(context)
        for start in starts:
            runs.append(fs.simulate(chosen_flow, chosen_problem, start, **options))
            if runs[-1].status == "interrupted":
                break
    if as_json or path:
        results = [run.to_dict(path) for run in runs]
        _print_json(results if len(starts) > 1 else results[0])
    else:
        tables.print_runs(runs)
    if any(run.status not in ("settled", "horizon") for run in runs):
        raise typer.Exit(INTERRUPTED if runs[-1].status == "interrupted" else FAILED_RUN)


@app.command()
def verify(
    context: typer.Context,
    x0: Starts,
    flow: FlowName = "genflow",
    p: P = None,
    q: Q = None,
    c1: C1 = None,
    c2: C2 = None,
    c: C = None,
    f: Formula = None,
    problem: ProblemName = None,
    param: Parameters = None,
    variables: Variables = None,
    maximize: Maximize = None,
    mu: Annotated[float | None, _option("--mu", "The PL constant, or a game's modulus.")] = None,
    claim: Annotated[
        str | None, _option("--claim", "Check your own constants for Lemma 1.", "A,B,G1,G2")
    ] = None,
    v0: Momentum = None,
    t_end: Horizon = None,
    gtol: Gtol = None,
    rtol: Rtol = None,
    solver: SolverName = None,
    max_evaluations: Budget = None,
    as_json: Json = False,
    plot: Annotated[
        Path | None, _option("--plot", "Save V(t) under its envelope: PNG, SVG or PDF.", "FILE")
    ] = None,
) -> None:
    """Check a flow's guarantee against its runs.

    Exit codes: 0 holds, 2 bad input, 3 violated, 4 inconclusive, 5 not applicable,
    130 interrupted.
    """
    from flowsim.cli import tables

    with _reporting_bad_input():
        if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise fs.InputError(f"--plot must name a .png, .svg or .pdf file, not {str(plot)!r}")
        chosen_flow, chosen_problem, starts, options = _job(context)
        x = starts if len(starts) > 1 else starts[0]
        report = fs.verify(chosen_flow, chosen_problem, x, claim=inputs.claim(claim), **options)
        if as_json:
            _print_json(report.to_dict())
        else:
            tables.print_report(report)
        if plot is not None:
            from matplotlib.figure import Figure

            figure = Figure(layout="constrained")
            report.plot(figure.subplots())
            figure.savefig(plot, dpi=150)
    raise typer.Exit(
        INTERRUPTED if report.runs[-1].status == "interrupted" else VERDICT_CODES[report.verdict]
    )


class Listing(StrEnum):
    FLOWS = "flows"
    PROBLEMS = "problems"
    SOLVERS = "solvers"


@app.command("list")
def list_names(
    only: Annotated[Listing | None, typer.Argument(help="List just these.")] = None,
    as_json: Json = False,
) -> None:
    """List the flows, problems and solvers."""
    from flowsim.cli import tables

    groups = {title: rows for title, rows in tables.listings().items() if only in (None, title)}
    if as_json:
        _print_json(groups)
    else:
        tables.print_listings(groups)
