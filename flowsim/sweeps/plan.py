"""What a sweep is to run: its starts, its grid, and the flow and problem of each row."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, array, checks_keywords, count, unknown_name
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.recipes import problem_parameters, varied_problem
from flowsim.results.run import Status
from flowsim.results.setup import Setup
from flowsim.results.table import Sweep, empty_row, row_type
from flowsim.simulation.settings import checked_setup

MAX_VALUES = 2 * 10**8  # rows × (variables + 5): about 1.6 GB


def check_size(rows: int, dimension: int) -> None:
    if rows > (most := MAX_VALUES // (dimension + 5)):
        raise InputError(
            f"{rows:,} runs are too many: the limit is {most:,} at {dimension} variables"
        )


@checks_keywords()
def radial_starts(
    centre: ArrayLike, distances: ArrayLike, directions: int = 8, seed: int = 0
) -> Array:
    """Starts at each distance from ``centre``, along the same random directions."""
    middle, radii = array("centre", centre, 1), array("distances", distances, 1)
    directions = count("directions", directions)
    if radii.min() < 0:
        raise InputError(f"distances must not be negative, as {radii.min():g} is")
    check_size(len(radii) * directions, len(middle))
    rays = np.random.default_rng(count("seed", seed, 0)).standard_normal((directions, len(middle)))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return (middle + radii[:, None, None] * rays).reshape(-1, len(middle))


class Plan(NamedTuple):
    """All that a worker needs, besides its rows. The mappings go from grid name to parameter."""

    flow: Flow
    problem: Problem
    setup: Setup
    flow_axes: dict[str, str]
    problem_axes: dict[str, str]

    def flow_at(self, values: Mapping[str, Any]) -> Flow:
        return self.flow.varied(_changes(self.flow_axes, values)) if self.flow_axes else self.flow

    def problem_at(self, values: Mapping[str, Any]) -> Problem:
        return varied_problem(self.problem, _changes(self.problem_axes, values))


def _changes(axes: dict[str, str], values: Mapping[str, Any]) -> dict[str, Any]:
    return {parameter: values[name] for name, parameter in axes.items()}


def _assign(flow: Flow, problem: Problem, names: list[str]) -> dict[str, dict[str, str]]:
    """Each name is a parameter of the flow or the problem; "flow.c" or "problem.c" if of both."""
    known = {
        "flow": list(flow.parameters) if flow.builder or flow.problem else [],
        "problem": problem_parameters(problem),
    }
    axes: dict[str, dict[str, str]] = {owner: {} for owner in known}
    for name in names:
        prefix, _, parameter = str(name).rpartition(".")
        owners = [owner for owner in known if parameter in known[owner] and prefix in ("", owner)]
        if not owners:
            raise unknown_name("grid parameter", name, [*known["flow"], *known["problem"]])
        if len(owners) > 1:
            raise InputError(f"grid: write 'flow.{name}' or 'problem.{name}', since both have one")
        if parameter in axes[owners[0]].values():
            raise InputError(f"grid names {parameter!r} twice")
        axes[owners[0]][name] = parameter
    return axes


def _axis(name: str, values: ArrayLike) -> Array:
    floats, given = array(f"grid[{name!r}]", values, 1), np.array(values, ndmin=1)
    return given if given.dtype.kind in "iu" else floats


def _with_varied(label: str, axes: dict[str, str]) -> str:
    for parameter in axes.values():
        label = re.sub(rf"\b{re.escape(parameter)}=[^,)]*", f"{parameter} varied", label)
    return label


def planned(
    flow: Flow,
    problem: Problem,
    starts: ArrayLike,
    grid: Mapping[str, ArrayLike] | None,
    **options: Any,
) -> tuple[Plan, Sweep]:
    """The plan, and a sweep in which no row has been run."""
    points = np.atleast_2d(array("starts", starts, 1, 2))
    setup = checked_setup(flow, problem, points[0], **options)
    if not isinstance(grid := {} if grid is None else grid, Mapping):
        raise InputError(f"grid must map names to values, as {{'p': [3, 10]}} does, not {grid!r}")
    axes = _assign(flow, problem, list(grid))
    values = {name: _axis(name, grid[name]) for name in grid}
    size = math.prod(map(len, values.values())) * len(points)
    check_size(size, points.shape[1])
    setup = dataclasses.replace(
        setup,
        flow=_with_varied(setup.flow, axes["flow"]),
        problem=_with_varied(setup.problem, axes["problem"]),
    )
    plan = Plan(flow, problem, setup, axes["flow"], axes["problem"])
    for extreme in (np.min, np.max):  # a value out of range is refused before any work
        corner = {name: extreme(axis).item() for name, axis in values.items()}
        checked_setup(plan.flow_at(corner), plan.problem_at(corner), points[0], **options)
    rows = np.empty(size, row_type(points.shape[1]))
    rows[:] = empty_row(Status.INTERRUPTED)
    return plan, Sweep(setup, points, values, rows, {})
