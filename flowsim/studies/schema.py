"""The keys of a study, in a scenario file or as flags, and the job that they describe."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from flowsim.arguments import Array, InputError, array, look_up, unknown_name
from flowsim.bounds import Lemma1
from flowsim.flows.declaration import Flow
from flowsim.flows.registry import flow
from flowsim.problems.base import Problem
from flowsim.problems.recipes import build_problem
from flowsim.studies.job import Job
from flowsim.sweeps.plan import radial_starts

T = TypeVar("T", bound=BaseModel)

_PLOTS_OF: dict[str, tuple[str, ...]] = {
    "simulate": ("paths", "arrivals", "distance"),
    "verify": ("envelope", "paths", "arrivals", "distance"),
    "sweep": ("distance", "map"),
    "train": ("loss", "cost", "metrics"),
}
_OPTIONS = {"v0", "t_end", "gtol", "rtol", "solver", "max_evaluations"}
_NAME_ALONE = BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)


def check_plots(kinds: list[str], action: str, has_grid: bool) -> None:
    for kind in kinds:
        if kind not in _PLOTS_OF[action]:
            raise unknown_name(f"{action} plot", kind, _PLOTS_OF[action])
        if kind == "map" and not has_grid:
            raise InputError("a map needs a grid")


class Table(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) and "extra" not in cls.model_config else ():
            if key not in known:
                raise unknown_name("key", key, known)
        return data


class Range(Table):
    """Evenly spaced values, with both ends."""

    low: float = Field(alias="from", allow_inf_nan=False)
    high: float = Field(alias="to", allow_inf_nan=False)
    count: int = Field(ge=1, le=10**7)
    log: bool = False

    @model_validator(mode="after")
    def _has_logarithms(self) -> "Range":
        if self.log and min(self.low, self.high) <= 0:
            raise InputError("a logarithmic range must lie above 0")
        return self


# The tags are blank so that they stay out of the keys in error messages.
Values = Annotated[
    Annotated[Range, Tag("")] | Annotated[list[int | float], Tag(" ")],
    Discriminator(lambda value: "" if isinstance(value, dict) else " "),
]


def _expanded(values: Range | list[int | float]) -> Array:
    if isinstance(values, Range):
        return (np.geomspace if values.log else np.linspace)(values.low, values.high, values.count)
    return np.array(values)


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
        return radial_starts(centre, _expanded(self.distances), self.directions, self.seed)


class NamedTable(Table):
    """The arguments of `flow` or `model`, which check their own parameters."""

    model_config = ConfigDict(extra="allow")

    name: str


class ProblemTable(Table):
    """The arguments of `problem`, `expression` or `quadratic`, which check the rest."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    formula: str | None = None
    variables: list[str] | None = None
    parameters: dict[str, float] | None = None
    maximize: list[str | int] | None = None


class Claim(Table):
    a: float
    b: float
    gamma1: float
    gamma2: float


class Study(Table):
    """The keys that every action has."""

    name: str | None = Field(None, pattern=r"^\w[\w.-]{0,99}$")
    action: str = "verify"
    flow: Annotated[NamedTable, _NAME_ALONE]
    gtol: float | None = None
    rtol: float | None = None
    solver: str | None = None
    max_evaluations: float | None = None
    plots: list[str] | None = None

    def _flow(self) -> Flow:
        with under("flow"):
            return flow(**self.flow.model_dump())

    def job(self, folder: Path, distributed: bool = False) -> Any:
        """Paths count from ``folder``."""
        raise NotImplementedError


class FunctionStudy(Study):
    problem: Annotated[ProblemTable, _NAME_ALONE]
    x0: list[Any] | None = None
    starts: Starts | None = None
    grid: dict[str, Values] = {}
    claim: Claim | None = None
    v0: list[float] | None = None
    t_end: float | None = None

    @model_validator(mode="after")
    def _fits_its_action(self) -> "FunctionStudy":
        if (self.x0 is None) == (self.starts is None):
            raise InputError("give either x0 or starts")
        for key, action in (("grid", "sweep"), ("claim", "verify")):
            if getattr(self, key) and self.action != action:
                raise InputError(f"{key} goes with {action}, not with {self.action}")
        with under("plots"):
            check_plots(self.plots or [], self.action, bool(self.grid))
        return self

    def job(self, folder: Path, distributed: bool = False) -> Job:
        chosen_flow = self._flow()
        with under("problem"):
            problem = build_problem(self.problem.model_dump(exclude_none=True))
        with under("starts"):
            spread = self.starts.around(problem) if self.starts else None
        x0 = array("x0", self.x0, 1, 2) if spread is None else spread
        with under("claim"):
            claim = Lemma1(**self.claim.model_dump()) if self.claim else None
        grid = {name: _expanded(values) for name, values in self.grid.items()}
        options = self.model_dump(include=_OPTIONS, exclude_none=True)
        return Job(self.action, chosen_flow, problem, x0, options, grid, claim)


class DataTable(Table):
    name: str = "digits"
    folder: str | None = None
    samples: int | None = None


class TrainingStudy(Study):
    model: Annotated[NamedTable, _NAME_ALONE] = Field(
        default_factory=lambda: NamedTable(name="mlp")
    )
    data: Annotated[DataTable, _NAME_ALONE] = Field(default_factory=DataTable)
    dtype: str = "float32"
    device: str = "cpu"
    times: Values
    weight_decay: float | None = None
    step_size: float | None = None
    confirm: bool | None = None
    target_loss: float | None = None
    batch_size: int | None = None
    batch_time: float | None = None
    seed: int | None = None
    chunk_size: int | None = None
    tf32: bool | None = None

    def job(self, folder: Path, distributed: bool = False) -> Any:
        from flowsim.networks.ready_made import TrainingJob  # torch is slow to load, and optional

        with under("plots"):
            check_plots(self.plots or [], self.action, False)
        data = self.data.model_dump()
        data["folder"] = data["folder"] and str(
            (folder / Path(data["folder"]).expanduser()).resolve()
        )
        recipe = {"model": {"seed": 0} | self.model.model_dump(), "data": data, "dtype": self.dtype}
        tables = {"name", "action", "flow", "plots", "device", "times", *recipe}
        options = self.model_dump(exclude=tables, exclude_none=True) | {
            "times": _expanded(self.times)
        }
        return TrainingJob(self._flow(), recipe, options, self.device, distributed)


STUDY_KEYS = list(FunctionStudy.model_fields | TrainingStudy.model_fields)


def validated_study(table: dict[str, Any]) -> Study:
    with under("action"):
        look_up("action", action := table.get("action", "verify"), _PLOTS_OF)
    return validated(TrainingStudy if action == "train" else FunctionStudy, table)


@contextmanager
def under(place: str) -> Iterator[None]:
    """Say where a bad input stands."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def validated(table: type[T], data: Any) -> T:
    """With the library's first complaint as an error that names the key."""
    try:
        return table.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
    key = ".".join(
        part
        for part in first["loc"]
        if isinstance(part, str) and part.strip() not in ("", "int", "str")
    )
    if first["type"] == "value_error":
        reason = str(first["ctx"]["error"])
    elif first["type"] == "missing":
        reason = "this key is missing"
    else:
        expected = (
            "Input should be a table"
            if first["type"] in ("model_type", "dict_type")
            else first["msg"]
        )
        reason = f"{expected}, not {first['input']!r}"
    raise InputError(f"{key}: {reason}" if key else reason)
