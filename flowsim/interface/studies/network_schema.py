"""The keys of the studies that train a network."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flowsim.core.arguments import under
from flowsim.definitions.flows.methods import as_method
from flowsim.interface.studies.job import Call
from flowsim.interface.studies.schema import SolverKeys, Study, named_flow
from flowsim.interface.studies.tables import NAME_ALONE, NamedTable, Table, Values, expanded
from flowsim.results.files import user_path


class DataTable(Table):
    name: str = "digits"
    folder: str | None = None
    samples: int | None = None

    def counted_from(self, folder: Path) -> dict[str, Any]:
        resolved = self.folder and str((folder / user_path(self.folder)).resolve())
        return self.model_dump() | {"folder": resolved}


class TrainingStudy(Study, SolverKeys):
    flow: Annotated[NamedTable, NAME_ALONE]
    model: Annotated[NamedTable, NAME_ALONE] = Field(default_factory=lambda: NamedTable(name="mlp"))
    data: Annotated[DataTable, NAME_ALONE] = Field(default_factory=DataTable)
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

    def _job(self, folder: Path, distributed: bool) -> Any:
        from flowsim.networks.training.named_run import (
            TrainingJob,
        )  # torch is slow to load, and optional

        data = self.data.counted_from(folder)
        recipe = {"model": {"seed": 0} | self.model.model_dump(), "data": data, "dtype": self.dtype}
        tables = {"name", "action", "flow", "plots", "device", "times", *recipe}
        options = self.model_dump(exclude=tables, exclude_none=True) | {
            "times": expanded(self.times)
        }
        return TrainingJob(named_flow(self.flow), recipe, options, self.device, distributed)


class RaceStudy(Study):
    methods: list[dict[str, Any]]
    model: Annotated[NamedTable | None, NAME_ALONE] = None
    data: Annotated[DataTable, NAME_ALONE] = Field(default_factory=DataTable)
    epochs: int | None = None
    seeds: int | None = None
    batch_size: int | None = None
    weight_decay: float | None = None
    tune: list[float] | None = None
    tune_epochs: int | None = None
    discriminator_pace: list[float] | None = None
    device: str | None = None

    def _job(self, folder: Path, distributed: bool) -> Call:
        with under("methods"):
            list(map(as_method, self.methods))
        arguments = self.model_dump(exclude=set(Study.model_fields), exclude_none=True)
        return Call(self.action, arguments | {"data": self.data.counted_from(folder)})
