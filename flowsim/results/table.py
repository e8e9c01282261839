"""The result of a sweep: a row for each run."""

import csv
import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.core.arguments import Array, missing_extra
from flowsim.results.base import Result, json_ready
from flowsim.results.container import Tree
from flowsim.results.files import FileName, atomic_writer
from flowsim.results.run import Endpoint, Run, Status
from flowsim.results.setup import Setup
from flowsim.results.summary import Summary, number_text, point_text

Rows = NDArray[np.void]
Indices = NDArray[np.intp]

_LABELS: dict[str, list[str]] = {"status": list(Status), "endpoint": list(Endpoint)}
_TIMES = ("time_to_tol", "settling_time", "time_error", "final_time")
_CSV_BLOCK = 200_000  # values


def row_type(dimension: int) -> np.dtype[np.void]:
    fields: list[Any] = [(name, np.uint8) for name in _LABELS] + [(name, float) for name in _TIMES]
    return np.dtype([*fields, ("evaluations", np.int64), ("final_x", float, (dimension,))])


def _row(status: Status, endpoint: Endpoint, *numbers: Any) -> tuple[Any, ...]:
    return _LABELS["status"].index(status), _LABELS["endpoint"].index(endpoint), *numbers


def empty_row(status: Status) -> tuple[Any, ...]:
    return _row(status, Endpoint.UNKNOWN, *[math.nan] * len(_TIMES), 0, math.nan)


def row_of(run: Run) -> tuple[Any, ...]:
    times = run.time_to_tol, run.settling_time, run.time_error, run.stop_time
    return _row(run.status, run.endpoint, *times, run.evaluations, run.final_x)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Result):
    """Each start under each combination of the grid's values, with the starts varying fastest.

    Every column has an entry for each row, and means what it does in a `Run`, with NaN for None.
    ``column.reshape(sweep.shape)`` gives it an axis for each parameter and one for the starts.

    Attributes:
        grid: The values of each parameter.
        errors: By row, why a run could not start or what the user's function raised.
    """

    kind = "sweep"

    setup: Setup
    starts: Array
    grid: dict[str, Array]
    rows: Rows
    errors: dict[int, str]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(len, self.grid.values()), len(self.starts))

    def has_status(self, status: str) -> NDArray[np.bool_]:
        return self.rows["status"] == _LABELS["status"].index(status)

    @property
    def interrupted(self) -> bool:
        return bool(self.has_status(Status.INTERRUPTED).any())

    def _labels(self, name: str, rows: Indices | slice = slice(None)) -> NDArray[np.str_]:
        return np.array(_LABELS[name])[self.rows[name][rows]]

    @property
    def status(self) -> NDArray[np.str_]:
        return self._labels("status")

    @property
    def endpoint(self) -> NDArray[np.str_]:
        return self._labels("endpoint")

    @property
    def time_to_tol(self) -> Array:
        return self.rows["time_to_tol"]

    @property
    def settling_time(self) -> Array:
        return self.rows["settling_time"]

    @property
    def time_error(self) -> Array:
        return self.rows["time_error"]

    @property
    def final_time(self) -> Array:
        return self.rows["final_time"]

    @property
    def final_x(self) -> Array:
        return self.rows["final_x"]

    @property
    def evaluations(self) -> NDArray[np.int64]:
        return self.rows["evaluations"]

    @property
    def x0(self) -> Array:
        return np.tile(self.starts, (len(self) // len(self.starts), 1))

    @property
    def parameters(self) -> dict[str, Array]:
        return self.arguments(np.arange(len(self)))[0]

    def arguments(self, rows: Any) -> tuple[dict[str, Array], Array]:
        """The parameters and the start of a row, or of an array of rows."""
        *positions, start = np.unravel_index(rows, self.shape)
        axes = zip(self.grid.items(), positions, strict=True)
        return {name: values[position] for (name, values), position in axes}, self.starts[start]

    @property
    def inputs(self) -> Tree:
        return self.setup.inputs("sweep", self.starts, grid=list(self.grid.items()))

    def _columns(self, rows: Indices) -> dict[str, NDArray[Any]]:
        parameters, starts = self.arguments(rows)
        chosen, variables = self.rows[rows], self.setup.variables
        columns = {f"x0.{name}": column for name, column in zip(variables, starts.T, strict=True)}
        columns |= {name: self._labels(name, rows) for name in _LABELS}
        columns |= {name: chosen[name] for name in (*_TIMES, "evaluations")}
        ends = zip(variables, chosen["final_x"].T, strict=True)
        columns |= {f"final_x.{name}": column for name, column in ends}
        columns["error"] = np.array([self.errors.get(row, "") for row in rows.tolist()], object)
        named = {f"grid.{name}" if name in columns else name: v for name, v in parameters.items()}
        return named | columns

    def to_pandas(self) -> Any:
        """The rows as a `pandas.DataFrame`."""
        with missing_extra("pandas"):
            import pandas
        return pandas.DataFrame(self._columns(np.arange(len(self))))

    def to_csv(self, file: FileName, *, overwrite: bool = False) -> None:
        """The same table as UTF-8 text, to full precision. An unknown value is an empty cell."""
        step = 1 + _CSV_BLOCK // self.rows.itemsize
        with atomic_writer(file, overwrite) as stream:
            for first in range(0, len(self), step):
                columns = self._columns(np.arange(first, min(first + step, len(self))))
                cells = [np.where(c == c, c, np.array(None)).tolist() for c in columns.values()]
                text = io.StringIO()
                header = [list(columns)] if first == 0 else []
                csv.writer(text).writerows([*header, *zip(*cells, strict=True)])
                stream.write(text.getvalue().encode(errors="backslashreplace"))

    def to_dict(self) -> dict[str, Any]:
        columns = self._columns(np.arange(len(self)))
        return json_ready({"flow": self.setup.flow, "problem": self.setup.problem, "rows": columns})

    def to_tree(self) -> Tree:
        return {
            "setup": self.setup.to_tree(),
            "starts": self.starts,
            "grid": [{"name": name, "values": values} for name, values in self.grid.items()],
            "columns": {name: self.rows[name] for name in self.rows.dtype.names or ()},
            "labels": _LABELS,
            "errors": list(self.errors.items()),
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> "Sweep":
        grid, starts = {axis["name"]: axis["values"] for axis in tree["grid"]}, tree["starts"]
        rows = np.empty(math.prod(map(len, grid.values())) * len(starts), row_type(starts.shape[1]))
        for name in rows.dtype.names or ():
            rows[name] = tree["columns"][name]
        for name, labels in _LABELS.items():  # the file has its own numbering
            rows[name] = np.array([labels.index(label) for label in tree["labels"][name]])[
                rows[name]
            ]
        return cls(Setup.from_tree(tree["setup"]), starts, grid, rows, dict(tree["errors"]))

    def _place(self, row: int) -> str:
        parameters, start = self.arguments(row)
        values = "".join(f", {name} = {value:g}" for name, value in parameters.items())
        return f"row {row}, from ({point_text(start)}){values}"

    def summary(self) -> Summary:
        axes = [f"{len(values)} values of {name}" for name, values in self.grid.items()]
        counts, times = [], []
        for status in Status:
            if (rows := np.flatnonzero(self.has_status(status))).size:
                counts.append(
                    {"status": status, "runs": str(rows.size), "first": self._place(rows[0])}
                )
        for name, title in (("time_to_tol", "time to gtol"), ("settling_time", "settling time")):
            if (known := self.rows[name][~np.isnan(self.rows[name])]).size:
                quantiles = np.quantile(known, [0, 0.5, 1], method="lower")
                spread = zip(
                    ["least", "median", "greatest"], map(number_text, quantiles), strict=True
                )
                slowest = self._place(int(np.nanargmax(self.rows[name])))
                times.append(
                    {"": title, "runs": str(known.size), **dict(spread), "greatest in": slowest}
                )
        first_error = [f"Row {row}: {text}" for row, text in sorted(self.errors.items())[:1]]
        return [
            self.setup.heading,
            f"{len(self)} runs: {' x '.join([*axes, f'{len(self.starts)} starts'])}",
            counts,
            *([times] if times else []),
            *first_error,
        ]

    def __repr__(self) -> str:
        return f"Sweep({len(self)} runs, {self.has_status(Status.SETTLED).sum()} settled)"
