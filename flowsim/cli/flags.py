"""The flags that describe a study, turned into the table that a scenario would hold."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

import flowsim as fs

Table = dict[str, Any]
Command = Callable[..., None]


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


def common_table(
    flow: Annotated[
        str, typer.Option("--flow", help="See 'flowsim list'.", metavar="NAME")
    ] = "genflow",
    p: Annotated[float | None, option("--p", "p > 2; 10 by default.")] = None,
    q: Annotated[float | None, option("--q", "1 < q < 2; 1.98 by default.")] = None,
    c1: Annotated[float | None, option("--c1", "The gain on the term in p; 1 by default.")] = None,
    c2: Annotated[float | None, option("--c2", "The gain on the term in q; 1 by default.")] = None,
    c: Annotated[float | None, option("--c", "The gain of 'gradient' or 'sign'.")] = None,
    gtol: Annotated[float | None, option("--gtol", "Stop when the drive falls to this.")] = None,
    rtol: Annotated[
        float | None, option("--rtol", "The relative accuracy of the times, or of the loss.")
    ] = None,
    solver: Annotated[
        str | None, option("--solver", "'auto', or a method of SciPy or torchdiffeq.", "NAME")
    ] = None,
    max_evaluations: Annotated[
        float | None,
        option("--max-evaluations", "The work budget of a run, in gradients.", "COUNT"),
    ] = None,
) -> Table:
    chosen = given(name=flow, p=p, q=q, c1=c1, c2=c2, c=c)
    return given(flow=chosen, gtol=gtol, rtol=rtol, solver=solver, max_evaluations=max_evaluations)


def function_table(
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
        problem=objective | given(variables=_names(variables), maximize=_names(maximize), mu=mu),
        x0=points[0] if len(points) == 1 else points or None,
        starts=starts or None,
        v0=v0 and numbers("--v0", v0),
        t_end=t_end,
    )


def training_table(
    times: Annotated[
        str | None, option("--times", "When to report the loss, as in 0:10:21.", "VALUES")
    ] = None,
    model: Annotated[
        str, typer.Option("--model", help="mlp, mnist-cnn, cifar-cnn, vit or cgan.", metavar="NAME")
    ] = "mlp",
    hidden: Annotated[
        str | None, option("--hidden", "mlp's widths; 32 by default, '' for none.", "W,W,..")
    ] = None,
    activation: Annotated[
        str | None, option("--activation", "mlp's: tanh, relu or gelu.", "NAME")
    ] = None,
    param: Annotated[
        list[str] | None, option("--param", "Another parameter of the model.", "NAME=NUMBER")
    ] = None,
    data: Annotated[
        str, typer.Option("--data", help="digits, mnist or cifar-10.", metavar="NAME")
    ] = "digits",
    folder: Annotated[
        str | None,
        option("--folder", "Where the data are; by default they are downloaded.", "FOLDER"),
    ] = None,
    samples: Annotated[int | None, option("--samples", "Train on the first so many.")] = None,
    seed: Annotated[int | None, option("--seed", "For the weights and the batches.")] = None,
    weight_decay: Annotated[float | None, option("--weight-decay", "0 by default.")] = None,
    target_loss: Annotated[float | None, option("--target-loss", "Stop at this loss.")] = None,
    step_size: Annotated[float | None, option("--step-size", "For a fixed-step solver.")] = None,
    once: Annotated[
        bool, option("--no-confirm", "Solve once, with no estimate of the error.")
    ] = False,
    batch_size: Annotated[
        int | None, option("--batch-size", "Follow one mini-batch at a time.")
    ] = None,
    batch_time: Annotated[float | None, option("--batch-time", "The flow time on each.")] = None,
    chunk_size: Annotated[
        int | None, option("--chunk-size", "Samples at once, to bound memory.")
    ] = None,
    device: Annotated[str | None, option("--device", "cpu by default, or cuda.", "NAME")] = None,
    dtype: Annotated[
        str | None, option("--dtype", "float32 by default, or float64.", "NAME")
    ] = None,
    tf32: Annotated[bool, option("--tf32", "Allow TensorFloat-32 on a GPU.")] = False,
) -> Table:
    if times is None:
        raise fs.InputError("give the times at which to report the loss, as in --times 0:10:21")
    widths = hidden and numbers("--hidden", hidden)
    network = given(
        name=model, seed=seed, activation=activation, hidden=[] if hidden == "" else widths
    )
    return given(
        times=values("--times", times),
        model=assignments("--param", param, _one_number) | network,
        data=given(name=data, folder=folder, samples=samples),
        seed=seed,
        weight_decay=weight_decay,
        target_loss=target_loss,
        step_size=step_size,
        confirm=not once,
        batch_size=batch_size,
        batch_time=batch_time,
        chunk_size=chunk_size,
        device=device,
        dtype=dtype,
        tf32=tf32,
    )


def with_flags(own_table: Callable[..., Table]) -> Callable[[Command], Command]:
    """Give a command the common flags and these, and their table as its first argument."""
    groups = {read: inspect.signature(read).parameters for read in (common_table, own_table)}

    def decorate(command: Command) -> Command:
        parameters = [parameter for group in groups.values() for parameter in group.values()]
        parameters += list(inspect.signature(command).parameters.values())[1:]

        @functools.wraps(command)
        def wrapper(**flags: Any) -> None:
            common, own = (
                read(**{name: flags.pop(name) for name in group}) for read, group in groups.items()
            )
            command(common | own, **flags)

        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
