"""The run of a discrete method, and several runs side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.core.arguments import Array
from flowsim.results.files import FileName
from flowsim.results.record import Record
from flowsim.results.run import Status
from flowsim.results.summary import Summary, number_text


class Curve(NamedTuple):
    """A flow's run or a method's. The arrays have an entry for each point that was kept."""

    label: str
    name: str
    status: Status
    settling_time: float | None
    k: NDArray[np.int64] | None  # the steps so far, for a method
    t: Array  # for a method, the sum of its steps
    evaluations: Array  # in whole gradients
    x: Array
    value: Array
    drive: Array  # ‖r‖


def _table(curves: Sequence[Curve], f_star: float | None) -> list[dict[str, str]]:
    return [
        {
            "": curve.label,
            "status": "reached gtol" if curve.status == Status.SETTLED else curve.status,
            "steps": "-" if curve.k is None else str(curve.k[-1]),
            "time": number_text(curve.t[-1], 5),
            "settling time": number_text(curve.settling_time, 5),
            "gradients": number_text(curve.evaluations[-1], 6),
            "f" if f_star is None else "f − f*": number_text(curve.value[-1] - (f_star or 0), 3),
            "‖r‖": number_text(curve.drive[-1], 3),
        }
        for curve in curves
    ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curves(Record):
    f_star: float | None

    @property
    def curves(self) -> list[Curve]:
        raise NotImplementedError

    @property
    def extent(self) -> Array:
        """A diverging run would shrink the others to a dot."""
        bounded = [curve.x for curve in self.curves if curve.status != Status.DIVERGENCE]
        return np.vstack(bounded or [self.curves[0].x[:3]])

    def animate(self, file: FileName, *, overwrite: bool = False) -> None:
        """Write the paths as a GIF, as they grow."""
        from flowsim.plots.animation import save_animation

        save_animation(self, file, overwrite)

    def summary(self) -> Summary:
        return [self.setup.problem, _table(self.curves, self.f_star)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Iterates(Curves):
    """Its arrays are those of a `Curve`: the first 2,000 iterates, and 2,000 of the rest.

    Attributes:
        status: "settled" if ‖r‖ fell to gtol, "horizon" if the steps ran out, or a failure.
        floor: At the horizon, the greatest ‖r‖ over the last quarter of the steps.
    """

    kind = "iterates"
    _DERIVED = ("status", "steps_to_tol", "floor")

    name: str
    status: Status
    k: NDArray[np.int64]
    t: Array
    evaluations: Array
    x: Array
    value: Array
    drive: Array
    floor: float

    @property
    def steps_to_tol(self) -> int | None:
        return int(self.k[-1]) if self.status == Status.SETTLED else None

    @property
    def curves(self) -> list[Curve]:
        arrays: Any = self.k, self.t, self.evaluations, self.x, self.value, self.drive
        return [Curve(self.setup.flow, self.name, self.status, None, *arrays)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Curves):
    kind = "comparison"
    _DERIVED = ("labels",)

    entries: list[Curve]

    @property
    def curves(self) -> list[Curve]:
        return self.entries

    @property
    def labels(self) -> list[str]:
        return [curve.label for curve in self.entries]
