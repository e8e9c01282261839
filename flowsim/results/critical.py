"""The critical points that a search found in a box."""

from dataclasses import dataclass

import numpy as np

from flowsim.core.arguments import Array
from flowsim.results.record import Record
from flowsim.results.region import Region
from flowsim.results.summary import Summary, number_text, point_text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CriticalPoints(Record):
    """A row for each point, lowest first. A search may miss some.

    Attributes:
        kinds: "minimum", "saddle", "maximum" or "degenerate".
        eigenvalues: Of the Hessian, increasing.
    """

    kind = "critical-points"
    _DERIVED = ("kinds",)

    region: Region
    points: Array
    values: Array
    eigenvalues: Array
    kinds: list[str]

    def __len__(self) -> int:
        return len(self.points)

    @property
    def extent(self) -> Array | None:
        return self.points if len(self) else None

    def of_kind(self, *kinds: str) -> Array:
        return self.points[np.isin(self.kinds, kinds)]

    def summary(self) -> Summary:
        rows = [
            {
                "kind": kind,
                "x": point_text(x),
                "f": number_text(value),
                "eigenvalues": f"{spectrum[0]:.4g} to {spectrum[-1]:.4g}",
            }
            for kind, x, value, spectrum in zip(
                self.kinds[:50], self.points, self.values, self.eigenvalues, strict=False
            )
        ]
        found = f"{len(self)} critical points of {self.setup.problem} were found {self.region}."
        return [found, *([rows] if rows else [])]
