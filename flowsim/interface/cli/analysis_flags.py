"""The flags of the commands that are one call of a function."""

from typing import Annotated

from flowsim.interface.cli.flags import (
    Table,
    assignments,
    entry,
    given,
    names,
    numbers,
    option,
    point_or_file,
    values,
)
from flowsim.interface.cli.function_flags import EndTime, Momentum


def box_table(
    box: Annotated[
        list[str] | None,
        option("--box", "The range of every variable; or repeat it for each.", "LOW,HIGH"),
    ] = None,
) -> Table:
    sides = [numbers("--box", text) for text in box or []]
    return given(box=sides[0] if len(sides) == 1 else sides or None)


def certify_table(
    level: Annotated[
        float | None, option("--level", "Keep to the sublevel set f <= LEVEL.")
    ] = None,
    centre: Annotated[str | None, option("--centre", "Near the minimiser.", "X,Y,..")] = None,
    smoothness: Annotated[float | None, option("--smoothness", "An L to prove or refute.")] = None,
    tolerance: Annotated[
        float | None, option("--tolerance", "How tight a proof must be; 1e-3 by default.")
    ] = None,
    max_boxes: Annotated[
        int | None, option("--max-boxes", "The budget of a proof; 10,000 by default.")
    ] = None,
) -> Table:
    near = centre and numbers("--centre", centre)
    return given(
        level=level, centre=near, smoothness=smoothness, tolerance=tolerance, max_boxes=max_boxes
    )


Seed = Annotated[int | None, option("--seed", "For the search; 0 by default.")]


def critical_table(
    samples: Annotated[
        int | None, option("--samples", "The starts to search from; 256 by default.")
    ] = None,
    seed: Seed = None,
) -> Table:
    return given(samples=samples, seed=seed)


def escape_table(
    saddle: Annotated[
        str | None, option("--saddle", "Near it; by default it is sought.", "X,Y,..")
    ] = None,
    radii: Annotated[
        str | None, option("--radii", "Of the balls, as in 1e-6:1:7:log.", "VALUES")
    ] = None,
    beside: Annotated[
        str | None, option("--beside", "Other flows; genflow-m,gradient by default.", "NAMES")
    ] = None,
    tilt: Annotated[
        float | None, option("--tilt", "Of their shared start; 1e-6 by default.")
    ] = None,
    effort: Annotated[int | None, option("--effort", "Multiplies the search's runs.")] = None,
    seed: Seed = None,
) -> Table:
    return given(
        saddle=saddle and numbers("--saddle", saddle),
        radii=radii and values("--radii", radii),
        beside=names(beside),
        tilt=tilt,
        effort=effort,
        seed=seed,
    )


def design_table(
    time: Annotated[float, option("--time", "The budget.")],
    vary: Annotated[
        list[str] | None,
        option("--vary", "An exponent to choose too, as in p=2.1,20.", "NAME=LOW,HIGH"),
    ] = None,
) -> Table:
    return given(time=time, vary=assignments("--vary", vary, numbers) or None)


Start = Annotated[str, option("--x0", "The start, such as 1e6,-3.", "X,Y,..")]


def disturb_table(
    x0: Start,
    d: Annotated[
        list[str], option("--d", "The disturbance, in t. Repeat it for each variable.", "FORMULA")
    ],
    rtol: Annotated[float | None, option("--rtol", "The relative accuracy.")] = None,
    v0: Momentum = None,
    t_end: EndTime = None,
    max_evaluations: Annotated[
        float | None, option("--max-evaluations", "The budget; 5e6 by default.")
    ] = None,
) -> Table:
    start = given(x0=point_or_file("--x0", x0), v0=v0 and numbers("--v0", v0))
    return start | given(d=d, rtol=rtol, t_end=t_end, max_evaluations=max_evaluations)


def one_start_table(
    x0: Start,
    gtol: Annotated[float | None, option("--gtol", "Stop when the drive falls to this.")] = None,
) -> Table:
    return given(x0=point_or_file("--x0", x0), gtol=gtol)


Steps = Annotated[int | None, option("--steps", "The most that a method takes.")]


def method_table(
    method: Annotated[
        str, option("--method", "Such as sgd:step=0.01,batch_size=8.", "NAME:KEY=VALUE,..")
    ],
    steps: Steps = None,
) -> Table:
    return given(method=entry("--method", method), steps=steps)


def compare_table(
    entries: Annotated[
        list[str],
        option(
            "--with", "A flow, as genflow:p=3; or a method, as gd:step=0.1. Repeat it.", "NAME:.."
        ),
    ],
    steps: Steps = None,
    t_end: Annotated[float | None, option("--t-end", "The most time for a flow.")] = None,
) -> Table:
    return given(entries=[entry("--with", text) for text in entries], steps=steps, t_end=t_end)


def step_size_table(
    steps: Annotated[
        str | None, option("--steps", "Their sizes, as in 1e-3:0.1:5:log.", "VALUES")
    ] = None,
    radius: Annotated[float | None, option("--radius", "Of the starts for the safe step.")] = None,
    max_steps: Annotated[int | None, option("--max-steps", "In a run; 20,000 by default.")] = None,
) -> Table:
    return given(steps=steps and values("--steps", steps), radius=radius, max_steps=max_steps)
