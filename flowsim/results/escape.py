"""The time that a flow spends near a saddle, beside Theorem 3's bounds."""

from dataclasses import dataclass

from flowsim.core.arguments import Array
from flowsim.results.record import JudgedRecord
from flowsim.results.summary import Summary, number_text, point_text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Escape(JudgedRecord):
    """The arrays have an entry for each radius, with NaN for unknown.

    Attributes:
        longest: The longest time in the ball that a search found, from ``starts``.
        bounds: "printed" is equation (15) of the paper, "appendix" the lesser of its (31) and
            (32), and "corrected" ours.
        times: For each flow, the time in the ball from one start that all share.
    """

    kind = "escape"
    _DERIVED = ("verdict", "checks")

    saddle: Array
    eigenvalues: Array
    radii: Array
    longest: Array
    starts: Array
    bounds: dict[str, Array]
    flows: list[str]
    times: Array  # a row for each flow

    def summary(self) -> Summary:
        def table(columns: dict[str, Array]) -> list[dict[str, str]]:
            return [
                {name: number_text(column[k], 5) for name, column in columns.items()}
                for k in range(len(self.radii))
            ]

        spectrum = f"{self.eigenvalues[0]:.4g} to {self.eigenvalues[-1]:.4g}"
        return [
            self.setup.heading,
            f"The saddle at ({point_text(self.saddle)}) has eigenvalues from {spectrum}.",
            table({"radius": self.radii, "longest time": self.longest, **self.bounds}),
            "The time in the ball from a shared start, near the stable direction:",
            table({"radius": self.radii, **dict(zip(self.flows, self.times, strict=True))}),
            *self._conclusion("these radii"),
        ]
