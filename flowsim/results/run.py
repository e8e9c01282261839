"""The result of one simulation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, array
from flowsim.results.base import Label, Result, json_ready
from flowsim.results.container import Tree
from flowsim.results.path import SAMPLES_PER_STEP, Path
from flowsim.results.setup import Setup
from flowsim.results.summary import MAX_ROWS, Row, Summary, number_text, point_text, snapped


class Status(Label):
    SETTLED = "settled"
    HORIZON = "horizon"
    BUDGET = "budget"
    DIVERGENCE = "divergence"
    NON_FINITE = "non-finite"
    ROUNDING = "rounding"
    STALLED = "stalled"
    UNCONFIRMED = "unconfirmed"
    INTERRUPTED = "interrupted"
    TARGET = "target"  # in training, as is the next
    STOPPED = "stopped"
    ERROR = "error"  # in a sweep, where a run alone would raise an exception


class Endpoint(Label):
    MINIMUM = "minimum"
    SADDLE = "saddle"
    UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False, repr=False)
class Run(Result):
    """One run of a flow. Call it with a time, or an array of times, for the position x(t).

    Attributes:
        status: "settled" if ‖r‖ fell to gtol and stays there, or else why the run ended.
        message: The same in words, with what to try.
        endpoint: The kind of critical point at which the run settled.
        time_to_tol: When ‖r‖ first fell to gtol, or None.
        settling_time: When r reaches zero; inf if it never does, None if that is unknown.
        time_error: An estimate of the absolute error of both times, or None without them.
        evaluations: How often the gradient was evaluated.
        final_x: The point of rest if the run settled, or else the last position.
        path: The whole computed path, which goes on below gtol.
        stop: The position on ``path`` at which ``t``, ``x`` and ``z`` end.
    """

    kind = "run"

    setup: Setup
    status: Status
    message: str
    endpoint: Endpoint
    time_to_tol: float | None
    settling_time: float | None
    time_error: float | None
    evaluations: int
    final_x: Array
    path: Path
    stop: float
    stop_time: float

    @property
    def dimension(self) -> int:
        return len(self.setup.variables)

    @property
    def x0(self) -> Array:
        return self.path.start[: self.dimension]

    @property
    def inputs(self) -> Tree:
        return self.setup.inputs("simulate", self.x0)

    @property
    def interrupted(self) -> bool:
        return self.status == Status.INTERRUPTED

    @property
    def duration(self) -> float:
        """The settling time if that is finite; else the time to gtol, or of the last step."""
        is_finite = self.settling_time is not None and self.settling_time < math.inf
        return self.settling_time or 0.0 if is_finite else self.stop_time

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        positions = np.append(np.arange(math.ceil(self.stop)), self.stop)
        t = np.minimum(self.path.times(positions), self.stop_time)
        t[-1] = self.stop_time
        distinct = np.append(t[:-1] < t[1:], True)
        return t[distinct], self.path.states(positions[distinct])

    @property
    def t(self) -> Array:
        """The times of the solver's steps, strictly increasing."""
        return self._nodes[0]

    @property
    def z(self) -> Array:
        """The whole state at each of ``t``, momentum included."""
        return self._nodes[1]

    @property
    def x(self) -> Array:
        """The position at each of ``t``."""
        return self.z[:, : self.dimension]

    def sampled(self, most: int) -> tuple[Array, Array, Array]:
        """Even positions on the path, as far as ``t`` goes, with their times and states."""
        positions = np.linspace(0, self.stop, min(most, 2 + SAMPLES_PER_STEP * int(self.stop)))
        return positions, self.path.times(positions), self.path.states(positions)

    def state(self, t: ArrayLike) -> Array:
        """The whole state z(t). After a finite settling time it is the point of rest."""
        times = array("t", t, 1)
        at_rest = self.settling_time is not None and self.settling_time < math.inf
        last = math.inf if at_rest else self.stop_time
        if times.min() < 0 or times.max() > last:
            raise InputError(f"t must lie between 0 and {last:.9g}, which this run covers")
        states = self.path.states(self.path.locate(times))
        return states if np.ndim(t) else states[0]

    def __call__(self, t: ArrayLike) -> Array:
        return self.state(t)[..., : self.dimension]

    def to_dict(self, path: bool = False) -> dict[str, Any]:
        """The run as strict JSON data; with ``path``, every step too."""
        data = {"flow": self.setup.flow, "problem": self.setup.problem, **self.setup.options}
        names = ["x0", "status", "message", "endpoint", "time_to_tol", "settling_time"]
        names += ["time_error", "evaluations", "final_x", *(["t", "x", "z"] if path else [])]
        data |= {name: getattr(self, name) for name in names}
        return json_ready(data | {"final_time": self.stop_time})

    def course_tree(self) -> Tree:
        """All but the setup, which several runs may share."""
        return {name: getattr(self, name) for name in _STORED} | {"path": self.path.to_tree()}

    @classmethod
    def from_course(cls, setup: Setup, tree: Tree) -> "Run":
        typed: Tree = {"status": Status(tree["status"]), "endpoint": Endpoint(tree["endpoint"])}
        typed["path"] = Path.from_tree(tree["path"])
        return cls(setup, **tree | typed)

    def to_tree(self) -> Tree:
        return {"setup": self.setup.to_tree(self.x), "runs": [self.course_tree()]}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Run":
        return cls.from_course(Setup.from_tree(tree["setup"]), tree["runs"][0])

    def summary(self) -> Summary:
        return runs_summary([self])

    def __repr__(self) -> str:
        return self._brief("status", "endpoint", "time_to_tol", "settling_time", "time_error")


_STORED = [field.name for field in fields(Run) if field.name not in ("setup", "path")]


def time_cells(run: Run) -> Row:
    return {
        "start": point_text(run.x0),
        "time to gtol": number_text(run.time_to_tol),
        "settling time": number_text(run.settling_time),
        "error": number_text(run.time_error, 1),
    }


def remarks(runs: Sequence[Run]) -> list[str]:
    """The messages of the runs that have no settling time."""
    untimed = [run for run in runs if run.settling_time is None]
    return [f"From ({point_text(run.x0)}): {run.message}" for run in untimed[:MAX_ROWS]]


def runs_summary(runs: Sequence[Run]) -> Summary:
    rows = [
        time_cells(run)
        | {
            "status": run.status,
            "endpoint": run.endpoint,
            "end": point_text(snapped(run.final_x)),
        }
        for run in runs
    ]
    return [runs[0].setup.heading, rows, *remarks(runs)]
