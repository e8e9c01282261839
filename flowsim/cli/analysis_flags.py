"""The flags of the commands that are one call of a function."""

from typing import Annotated

from flowsim.cli.flags import Table, assignments, given, names, numbers, option, values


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
) -> Table:
    return given(
        saddle=saddle and numbers("--saddle", saddle),
        radii=radii and values("--radii", radii),
        beside=names(beside),
        tilt=tilt,
        effort=effort,
    )


def design_table(
    time: Annotated[float, option("--time", "The budget.")],
    vary: Annotated[
        list[str] | None,
        option("--vary", "An exponent to choose too, as in p=2.1,20.", "NAME=LOW,HIGH"),
    ] = None,
) -> Table:
    return given(time=time, vary=assignments("--vary", vary, numbers) or None)


def disturb_table(
    d: Annotated[
        list[str], option("--d", "The disturbance, in t. Repeat it for each variable.", "FORMULA")
    ],
    rtol: Annotated[float | None, option("--rtol", "The relative accuracy.")] = None,
) -> Table:
    return given(d=d, rtol=rtol)
