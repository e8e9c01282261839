"""The keys of the studies that train a network."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flowsim.studies.schema import SolverKeys, Study, named_flow
from flowsim.studies.tables import NAME_ALONE, NamedTable, Table, Values, expanded


class DataTable(Table):
    name: str = "digits"
    folder: str | None = None
    samples: int | None = None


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
        from flowsim.networks.ready_made import TrainingJob  # torch is slow to load, and optional

        data = self.data.model_dump()
        data["folder"] = data["folder"] and str(
            (folder / Path(data["folder"]).expanduser()).resolve()
        )
        recipe = {"model": {"seed": 0} | self.model.model_dump(), "data": data, "dtype": self.dtype}
        tables = {"name", "action", "flow", "plots", "device", "times", *recipe}
        options = self.model_dump(exclude=tables, exclude_none=True) | {
            "times": expanded(self.times)
        }
        return TrainingJob(named_flow(self.flow), recipe, options, self.device, distributed)
