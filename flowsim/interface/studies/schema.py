"""The keys of a study, in a scenario file or as flags, and the job that they describe."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from flowsim.core.arguments import Array, InputError, array, under, unknown_name
from flowsim.core.bounds import claim_from_constants
from flowsim.data_files import read_named, read_starts
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.recipes import build_problem
from flowsim.interface.studies.job import Call, Job
from flowsim.interface.studies.tables import NAME_ALONE, NamedTable, Points, Table, Values, expanded
from flowsim.results.base import PLOTS_OF, plot_request
from flowsim.simulation.from_recipe import build_flow
from flowsim.sweeps.plan import radial_starts

NAME_PATTERN = r"^\w[\w.-]{0,99}$"  # of a file


def check_plots(kinds: list[str], action: str, has_grid: bool) -> None:
    for kind in kinds:
        if plot_request(kind)[0] not in PLOTS_OF[action]:
            raise unknown_name(f"{action} plot", kind, PLOTS_OF[action])
        if kind == "map" and not has_grid:
            raise InputError("a map needs a grid")


class Starts(Table):
    distances: Values
    directions: int = 8
    seed: int = 0
    centre: list[float] | None = None

    def around(self, problem: Problem) -> Array:
        centre = self.centre or problem.solution
        if centre is None:
            centre = np.zeros(problem.dimension or 0)
        centre = problem.point(centre, "centre")
        return radial_starts(centre, expanded(self.distances), self.directions, self.seed)


class ProblemTable(Table):
    """The arguments of `problem`, `expression` or `quadratic`, which check the rest."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    formula: str | None = None
    variables: list[str] | None = None
    parameters: dict[str, float] | None = None
    maximize: list[str | int] | None = None


class SystemTable(Table):
    field: dict[str, str]
    lyapunov: str | None = None
    parameters: dict[str, float] | None = None
    equilibrium: list[float] | None = None


class SearchTable(Table):
    nearest: float | None = None
    farthest: float | None = None
    centre: list[float] | None = None
    effort: int | None = None
    seed: int | None = None


class Study(Table):
    """The keys that every action has."""

    name: str | None = Field(None, pattern=NAME_PATTERN)
    action: str = "verify"
    plots: list[str] | None = None

    def job(self, folder: Path, distributed: bool = False) -> Any:
        """Paths count from ``folder``."""
        with under("plots"):
            check_plots(self.plots or [], self._answer(), bool(getattr(self, "grid", None)))
        return self._job(folder, distributed)

    def _answer(self) -> str:
        """The action that the result will name."""
        return self.action

    def _job(self, folder: Path, distributed: bool) -> Any:
        raise NotImplementedError


class SolverKeys(Table):
    gtol: float | None = None
    rtol: float | None = None
    solver: str | None = None
    max_evaluations: float | None = None


def named_flow(table: NamedTable) -> Flow:
    with under("flow"):
        return build_flow(table.model_dump())


def tabled_problem(table: ProblemTable, folder: Path) -> Problem:
    recipe = table.model_dump(exclude_none=True)
    with under("problem"):
        for key in "A", "b":
            if isinstance(recipe.get(key), str):
                with under(key):
                    found = read_named(recipe[key], folder)
                recipe[key] = found[:, None] if key == "A" and found.ndim == 1 else found
        return build_problem(recipe)


def given_starts(x0: Any, folder: Path, problem: Problem) -> Any:
    with under("x0"):
        return read_starts(x0, folder, problem.variables or ()) if isinstance(x0, str) else x0


class DynamicsKeys(Table):
    """A flow on a problem, or else a system."""

    flow: Annotated[NamedTable | None, NAME_ALONE] = None
    problem: Annotated[ProblemTable | None, NAME_ALONE] = None
    system: SystemTable | None = None

    def dynamics(self, folder: Path) -> tuple[Flow, Problem]:
        if self.flow and self.problem and not self.system:
            return named_flow(self.flow), tabled_problem(self.problem, folder)
        if self.flow or self.problem or not self.system:
            missing = (
                ""
                if self.system
                else f"{'problem' if self.flow else 'flow'}: this key is missing; "
            )
            raise InputError(f"{missing}give a flow and a problem, or else a system")
        with under("system"):
            flow = build_flow(self.system.model_dump())
        assert flow.problem is not None
        return flow, flow.problem


class FunctionStudy(Study, DynamicsKeys, SolverKeys):
    x0: Points | None = None
    starts: Starts | None = None
    search: SearchTable | None = None
    grid: dict[str, Values] = Field(default_factory=dict)
    claim: dict[str, float] | None = None
    v0: list[float] | None = None
    t_end: float | None = None

    @model_validator(mode="after")
    def _fits_its_action(self) -> "FunctionStudy":
        for key, action in (("grid", "sweep"), ("claim", "verify"), ("search", "verify")):
            if getattr(self, key) and self.action != action:
                raise InputError(f"{key} goes with {action}, not with {self.action}")
        given = sum(part is not None for part in (self.x0, self.starts, self.search))
        if given > 1 or (given == 0 and self.action != "verify"):
            raise InputError(
                "give either x0 or starts" + ", or a search" * (self.action == "verify")
            )
        return self

    def _answer(self) -> str:
        return "worst-case" if self.x0 is None and self.starts is None else self.action

    def _job(self, folder: Path, distributed: bool) -> Job | Call:
        flow, problem = self.dynamics(folder)
        with under("claim"):
            claim = claim_from_constants(self.claim)
        options = self.model_dump(
            include={"v0", "t_end", *SolverKeys.model_fields}, exclude_none=True
        )
        if self._answer() == "worst-case":
            options |= self.search.model_dump(exclude_none=True) if self.search else {}
            return Call("worst-case", {"flow": flow, "problem": problem, "claim": claim, **options})
        with under("starts"):
            spread = self.starts.around(problem) if self.starts else None
        x0 = array("x0", given_starts(self.x0, folder, problem), 1, 2) if spread is None else spread
        grid = {name: expanded(values) for name, values in self.grid.items()}
        return Job(self.action, flow, problem, x0, options, grid, claim)
