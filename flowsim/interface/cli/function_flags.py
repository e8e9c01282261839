"""The flags that name a flow, a problem or a system, a solver, and where to start."""

from typing import Annotated

import flowsim as fs
from flowsim.interface.cli.flags import (
    Table,
    assignments,
    given,
    joined,
    names,
    numbers,
    one_number,
    option,
    point_or_file,
    values,
)


def flow_table(
    flow: Annotated[
        str | None, option("--flow", "See 'flowsim list'; genflow by default.", "NAME")
    ] = None,
    p: Annotated[float | None, option("--p", "p > 2; 10 by default.")] = None,
    q: Annotated[float | None, option("--q", "1 < q < 2; 1.98 by default.")] = None,
    c1: Annotated[float | None, option("--c1", "The gain on the term in p; 1 by default.")] = None,
    c2: Annotated[float | None, option("--c2", "The gain on the term in q; 1 by default.")] = None,
    c: Annotated[float | None, option("--c", "The gain of 'gradient' or 'sign'.")] = None,
    more: Annotated[
        list[str] | None,
        option("--set", "Another parameter of the flow. May be repeated.", "NAME=NUMBER"),
    ] = None,
) -> Table:
    named = given(name=flow, p=p, q=q, c1=c1, c2=c2, c=c)
    chosen = joined(assignments("--set", more, one_number), named)
    return {"flow": {"name": "genflow"} | chosen} if chosen else {}


def solver_table(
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
    return given(gtol=gtol, rtol=rtol, solver=solver, max_evaluations=max_evaluations)


def problem_table(
    formula: Annotated[
        str | None, option("--f", "The objective, such as 'x^2 + x*y + y^2'.", "FORMULA")
    ] = None,
    problem: Annotated[
        str | None, option("--problem", "A catalogue problem, instead of --f.", "NAME")
    ] = None,
    matrix: Annotated[
        str | None, option("--A", "The matrix of x'Ax/2 - b'x, or the data of --problem.", "FILE")
    ] = None,
    vector: Annotated[
        str | None, option("--b", "Its b. FILE:NAME picks a column or a variable.", "FILE")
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
) -> Table:
    if formula is not None and problem is not None:
        raise fs.InputError("give either --f FORMULA or --problem NAME")
    parameters = assignments("--param", param, one_number)
    objective = given(name=problem, formula=formula, A=matrix, b=vector)
    players = numbers("--maximize", maximize) if maximize and matrix else names(maximize)
    objective |= given(variables=names(variables), maximize=players, mu=mu)
    own = parameters if problem else given(parameters=parameters or None)
    return {"problem": joined(own, objective)}


def system_table(
    field: Annotated[
        list[str] | None,
        option(
            "--field",
            "Instead of a flow and --f: each variable's rate, as in 'x=-sig(x)^0.5'.",
            "NAME=FORMULA",
        ),
    ] = None,
    lyapunov: Annotated[str | None, option("--lyapunov", "That system's V.", "FORMULA")] = None,
    equilibrium: Annotated[
        str | None, option("--equilibrium", "Where it should settle; 0 by default.", "X,Y,..")
    ] = None,
) -> Table:
    rates = assignments("--field", field, lambda _, text: text)
    rest = equilibrium and numbers("--equilibrium", equilibrium)
    system = given(field=rates or None, lyapunov=lyapunov, equilibrium=rest)
    return given(system=system or None)


def completed(table: Table, needs_flow: bool) -> Table:
    """With the default flow, or with --param given to the system."""
    problem = table.get("problem")
    if "system" in table:
        if "flow" in table or problem is None or set(problem) - {"parameters"}:
            raise fs.InputError(
                "--field and --lyapunov take the place of the flow and the objective"
            )
        return {key: table[key] for key in table if key != "problem"} | {
            "system": table["system"] | problem
        }
    if problem is not None and not {"formula", "name", "A"} & set(problem):
        raise fs.InputError("give --f FORMULA, --problem NAME or --A FILE")
    return {"flow": "genflow"} | table if needs_flow else table


Momentum = Annotated[str | None, option("--v0", "The initial momentum; 0 by default.", "V,W,..")]
EndTime = Annotated[float | None, option("--t-end", "Stop at this time.")]


def start_table(
    x0: Annotated[
        list[str] | None,
        option(
            "--x0", "A start, such as 1e6,-3, which may be repeated; or a file of them.", "X,Y,.."
        ),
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
    v0: Momentum = None,
    t_end: EndTime = None,
) -> Table:
    points = [point_or_file("--x0", text) for text in x0 or []]
    if len(points) > 1 and any(isinstance(point, str) for point in points):
        raise fs.InputError("--x0 takes just one file, with no other starts")
    around = given(directions=directions, seed=seed, centre=centre and numbers("--centre", centre))
    if points and (around or distances):
        raise fs.InputError("--distances, --directions, --seed and --centre do not go with --x0")
    return given(
        x0=points[0] if len(points) == 1 else points or None,
        starts=distances and {"distances": values("--distances", distances)} | around,
        search=None if distances else around or None,
        v0=v0 and numbers("--v0", v0),
        t_end=t_end,
    )


def search_table(
    nearest: Annotated[
        float | None, option("--nearest", "The least distance to search; 1e-6 by default.")
    ] = None,
    farthest: Annotated[
        float | None, option("--farthest", "The greatest; by default 1e12 and beyond.")
    ] = None,
    effort: Annotated[int | None, option("--effort", "Multiplies the search's runs.")] = None,
) -> Table:
    return given(search=given(nearest=nearest, farthest=farthest, effort=effort) or None)


def claim_table(
    claim: Annotated[
        str | None,
        option("--claim", "Check your own constants for Lemma 1, or just A,G1.", "A,B,G1,G2"),
    ] = None,
    time: Annotated[
        float | None, option("--time-bound", "Check that every run settles by this time.")
    ] = None,
) -> Table:
    if claim is None:
        return {} if time is None else {"claim": {"time": time}}
    keys = {4: ("a", "b", "gamma1", "gamma2"), 2: ("a", "gamma")}
    if len(constants := numbers("--claim", claim)) not in keys or time is not None:
        raise fs.InputError(
            f"--claim must be a,b,gamma1,gamma2 or a,gamma, with no --time-bound; not {claim!r}"
        )
    return {"claim": dict(zip(keys[len(constants)], constants, strict=True))}


def grid_table(
    grid: Annotated[
        list[str] | None,
        option(
            "--grid",
            "A parameter to vary, as in p=3,10 or q=1.1:1.9:9. May be repeated.",
            "NAME=VALUES",
        ),
    ] = None,
) -> Table:
    return {"grid": assignments("--grid", grid, values)}
