"""The flags that describe a study, turned into the table that a scenario would hold."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

import flowsim as fs

Table = dict[str, Any]


def option(flag: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, show_default=False)


def _number(text: str) -> float:
    text = text.replace("−", "-").strip()
    return int(text) if text.isdecimal() else float(text)


def numbers(flag: str, text: str) -> list[float]:
    try:
        return [_number(part) for part in text.strip("[]() ").split(",")]
    except ValueError:
        raise fs.InputError(
            f"{flag} must be numbers with commas between, as in 1e6,-3, not {text!r}"
        ) from None


def values(flag: str, text: str) -> list[float] | Table:
    """A list, or a range FROM:TO:COUNT, which is logarithmic if it ends in :log."""
    if ":" not in text:
        return numbers(flag, text)
    try:
        low, high, count = map(_number, text.removesuffix(":log").split(":"))
    except ValueError:
        raise fs.InputError(
            f"a range in {flag} must be FROM:TO:COUNT or FROM:TO:COUNT:log, not {text!r}"
        ) from None
    return {"from": low, "to": high, "count": count, "log": text.endswith(":log")}


def assignments(flag: str, texts: list[str] | None, read: Callable[[str, str], Any]) -> Table:
    table = {}
    for name, equals, text in (text.partition("=") for text in texts or []):
        if not equals or name.strip() in table:
            raise fs.InputError(
                f"{flag} must be NAME=..., once for each name, not {name + equals + text!r}"
            )
        table[name.strip()] = read(f"{flag} {name}", text)
    return table


def _one_number(flag: str, text: str) -> float:
    if len(found := numbers(flag, text)) != 1:
        raise fs.InputError(f"{flag} must be one number, not {text!r}")
    return found[0]


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def given(**options: Any) -> Table:
    """The options that were typed, so that the library's defaults apply to the others."""
    return {name: value for name, value in options.items() if value is not None}


def study_table(
    flow: Annotated[
        str, typer.Option("--flow", help="See 'flowsim list'.", metavar="NAME")
    ] = "genflow",
    p: Annotated[float | None, option("--p", "p > 2; 10 by default.")] = None,
    q: Annotated[float | None, option("--q", "1 < q < 2; 1.98 by default.")] = None,
    c1: Annotated[float | None, option("--c1", "The gain on the term in p; 1 by default.")] = None,
    c2: Annotated[float | None, option("--c2", "The gain on the term in q; 1 by default.")] = None,
    c: Annotated[float | None, option("--c", "The gain of 'gradient' or 'sign'.")] = None,
    formula: Annotated[
        str | None, option("--f", "The objective, such as 'x^2 + x*y + y^2'.", "FORMULA")
    ] = None,
    problem: Annotated[
        str | None, option("--problem", "A catalogue problem, instead of --f.", "NAME")
    ] = None,
    param: Annotated[
        list[str] | None,
        option("--param", "A parameter of the formula or problem. May be repeated.", "NAME=NUMBER"),
    ] = None,
    variables: Annotated[
        str | None,
        option(
            "--variables",
            "Their order in --x0; by default alphabetical, with x2 before x10.",
            "NAMES",
        ),
    ] = None,
    maximize: Annotated[
        str | None, option("--maximize", "The variables to maximise over, in a game.", "NAMES")
    ] = None,
    mu: Annotated[float | None, option("--mu", "The PL constant, or a game's modulus.")] = None,
    x0: Annotated[
        list[str] | None, option("--x0", "A start, such as 1e6,-3. May be repeated.", "X,Y,..")
    ] = None,
    distances: Annotated[
        str | None,
        option(
            "--distances",
            "Instead of --x0: starts at these distances, such as 1,1e3 or 1e-3:1e9:13:log.",
            "VALUES",
        ),
    ] = None,
    directions: Annotated[
        int | None, option("--directions", "How many at each distance; 8 by default.")
    ] = None,
    seed: Annotated[int | None, option("--seed", "For those directions; 0 by default.")] = None,
    centre: Annotated[
        str | None,
        option("--centre", "Of those starts; by default the known solution, or else 0.", "X,Y,.."),
    ] = None,
    v0: Annotated[
        str | None, option("--v0", "The initial momentum; 0 by default.", "V,W,..")
    ] = None,
    t_end: Annotated[float | None, option("--t-end", "Stop at this time.")] = None,
    gtol: Annotated[
        float | None, option("--gtol", "The tolerance on the gradient; 1e-7 by default.")
    ] = None,
    rtol: Annotated[float | None, option("--rtol", "The relative accuracy of the times.")] = None,
    solver: Annotated[str | None, option("--solver", "'auto', or a SciPy method.", "NAME")] = None,
    max_evaluations: Annotated[
        float | None,
        option("--max-evaluations", "The work budget of a run, in gradients.", "COUNT"),
    ] = None,
) -> Table:
    if (formula is None) == (problem is None):
        raise fs.InputError("give either --f FORMULA or --problem NAME")
    if bool(x0) == (distances is not None):
        raise fs.InputError("give either --x0 or --distances")
    parameters = assignments("--param", param, _one_number)
    objective = (
        {"formula": formula, "parameters": parameters}
        if problem is None
        else parameters | {"name": problem}
    )
    points = [numbers("--x0", text) for text in x0 or []]
    starts = given(
        distances=distances and values("--distances", distances),
        directions=directions,
        seed=seed,
        centre=centre and numbers("--centre", centre),
    )
    if points and starts:
        raise fs.InputError("--directions, --seed and --centre go with --distances, not with --x0")
    return given(
        flow=given(name=flow, p=p, q=q, c1=c1, c2=c2, c=c),
        problem=objective | given(variables=_names(variables), maximize=_names(maximize), mu=mu),
        x0=points[0] if len(points) == 1 else points or None,
        starts=starts or None,
        v0=v0 and numbers("--v0", v0),
        t_end=t_end,
        gtol=gtol,
        rtol=rtol,
        solver=solver,
        max_evaluations=max_evaluations,
    )


def with_study_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `study_table`, and their table as its first argument."""
    shared = inspect.signature(study_table).parameters
    parameters = [*shared.values(), *list(inspect.signature(command).parameters.values())[1:]]

    @functools.wraps(command)
    def wrapper(**flags: Any) -> None:
        table = study_table(**{name: flags.pop(name) for name in shared})
        command(table, **flags)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
