"""The keys of the studies that are one call of a function, and are that function's arguments."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flowsim.core.arguments import under
from flowsim.interface.studies.job import Call
from flowsim.interface.studies.schema import (
    DynamicsKeys,
    ProblemTable,
    SearchTable,
    SolverKeys,
    Study,
    given_starts,
    named_flow,
    tabled_problem,
)
from flowsim.interface.studies.tables import NAME_ALONE, NamedTable, Points, Range, Values, expanded


class CallStudy(Study):
    def _job(self, folder: Path, distributed: bool) -> Call:
        ranges = {key for key, value in self if isinstance(value, Range)}
        arguments = self.model_dump(
            exclude={*Study.model_fields, *ranges, "system"}, exclude_none=True
        )
        arguments |= arguments.pop("search", {})
        for key, value in self:
            if isinstance(value, Range):
                arguments[key] = expanded(value)
            elif isinstance(value, ProblemTable):
                arguments[key] = tabled_problem(value, folder)
            elif key == "flow" and value is not None:
                arguments[key] = named_flow(value)
        if isinstance(self, DynamicsKeys):
            arguments["flow"], arguments["problem"] = self.dynamics(folder)
        if "x0" in arguments:
            arguments["x0"] = given_starts(arguments["x0"], folder, arguments["problem"])
        return Call(self.action, arguments)


class ProblemStudy(CallStudy):
    problem: Annotated[ProblemTable, NAME_ALONE]


class FlowStudy(ProblemStudy):
    flow: Annotated[NamedTable, NAME_ALONE]


class CertifyStudy(ProblemStudy):
    box: list[Any] | None = None
    level: float | None = None
    centre: list[float] | None = None
    smoothness: float | None = None
    tolerance: float | None = None
    max_boxes: int | None = None


class CriticalStudy(ProblemStudy):
    box: list[Any] | None = None
    samples: int | None = None
    seed: int | None = None


class EscapeStudy(FlowStudy, SolverKeys):
    saddle: list[float] | None = None
    radii: Values | None = None
    beside: list[str | dict[str, Any]] | None = None
    tilt: float | None = None
    effort: int | None = None
    seed: int | None = None


class DesignStudy(FlowStudy, SolverKeys):
    time: float
    vary: dict[str, list[float]] | None = None
    search: SearchTable | None = None


class DisturbStudy(CallStudy, DynamicsKeys):
    x0: Points
    d: Any
    t_end: float | None = None
    v0: list[float] | None = None
    rtol: float | None = None
    max_evaluations: float | None = None


class IterateStudy(ProblemStudy):
    method: dict[str, Any]
    x0: Points
    steps: int | None = None
    gtol: float | None = None


class CompareStudy(ProblemStudy):
    entries: list[str | dict[str, Any]]
    x0: Points
    gtol: float | None = None
    t_end: float | None = None
    steps: int | None = None
    animate: bool = Field(False, exclude=True)

    def _job(self, folder: Path, distributed: bool) -> Call:
        from flowsim.analyses.comparison import built_entry

        with under("entries"):
            list(map(built_entry, self.entries))
        return super()._job(folder, distributed)


class StepSizeStudy(FlowStudy):
    x0: Points
    steps: Values | None = None
    gtol: float | None = None
    radius: float | None = None
    max_steps: int | None = None
