"""The result of one simulation."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.arguments import Array, InputError, array
from flowsim.results.path import Path


class Label(StrEnum):
    """An enumeration that compares and prints as its string."""

    def __repr__(self) -> str:
        return repr(self.value)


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


class Endpoint(Label):
    MINIMUM = "minimum"
    SADDLE = "saddle"
    UNKNOWN = "unknown"


def json_ready(value: Any) -> Any:
    """``value`` in the types of strict JSON, which has no NaN (null here) or infinity ("inf")."""
    if isinstance(value, np.ndarray):
        return json_ready(value.tolist())
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One run of a flow. Call it with a time, or an array of times, for the position x(t).

    Attributes:
        status: "settled" if ‖r‖ fell to gtol and stays there, or else why the run ended.
        message: The same in words, with what to try.
        endpoint: The kind of critical point at which the run settled.
        time_to_tol: When ‖r‖ first fell to gtol, or None.
        settling_time: When r reaches zero; inf if it never does, None if that is unknown.
        time_error: An estimate of the absolute error of both times, or None without them.
        evaluations: How often the gradient was evaluated.
        path: The whole computed path, which goes on below gtol.
        stop: The position on ``path`` at which ``t``, ``x`` and ``z`` end.
    """

    flow: str
    problem: str
    solver: str
    gtol: float
    status: Status
    message: str
    endpoint: Endpoint
    time_to_tol: float | None
    settling_time: float | None
    time_error: float | None
    evaluations: int
    dimension: int
    path: Path
    stop: float
    stop_time: float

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
        names = ["flow", "problem", "solver", "gtol", "status", "message", "endpoint"]
        names += ["time_to_tol", "settling_time", "time_error", "evaluations"]
        summary = {name: getattr(self, name) for name in names}
        summary |= {"x0": self.x[0], "final_time": self.stop_time, "final_x": self.x[-1]}
        return json_ready(summary | ({"t": self.t, "x": self.x, "z": self.z} if path else {}))

    def __repr__(self) -> str:
        names = ["status", "endpoint", "time_to_tol", "settling_time", "time_error"]
        return f"Run({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
