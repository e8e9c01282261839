"""The constants of an objective on a region: what is proved of them, and what was seen."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import NamedTuple

from flowsim.core.arguments import Array
from flowsim.results.record import JudgedRecord
from flowsim.results.region import Region
from flowsim.results.summary import Summary, number_text, point_text
from flowsim.results.verdicts import MuSource


def bound_text(bound: float, sign: int = 1) -> str:
    """Six digits of a lower bound (1), or an upper one (−1), rounded to the safe side.

    The last few bits are allowances for rounding, and do not turn 1 into 0.999999.
    """
    digits = Context(6, ROUND_FLOOR if sign > 0 else ROUND_CEILING)
    return f"{float(digits.create_decimal(f'{bound:.10g}')):.6g}"


class Constant(NamedTuple):
    """The sharp constant lies between ``proved``, if there is a proof, and ``seen``."""

    proved: float | None
    seen: float
    point: Array  # where it was seen

    @property
    def value(self) -> float:
        return self.seen if self.proved is None else self.proved


def _inequality(name: str, proved: float) -> str:
    return f"<= {bound_text(proved, -1)}" if name == "L" else f">= {bound_text(proved)}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate(JudgedRecord):
    """
    Attributes:
        constants: "mu" and "L"; for a game also "mu1" and "mu2", of which "mu" is the lesser.
        solution: The lowest point found, whose value the PL inequality takes as f*.
        profile: Rows of a signed distance from there, through the tightest point, and the PL
            ratio or a game's modulus at it.
    """

    kind = "certificate"
    _DERIVED = ("verdict", "mu", "mu_source", "smoothness")

    region: Region
    constants: dict[str, Constant]
    solution: Array
    profile: Array

    @property
    def mu(self) -> float:
        return self.constants["mu"].value

    @property
    def mu_source(self) -> MuSource:
        return MuSource.ESTIMATED if self.constants["mu"].proved is None else MuSource.PROVED

    @property
    def smoothness(self) -> float:
        """L, the greatest size of the Hessian."""
        return self.constants["L"].value

    def summary(self) -> Summary:
        rows = [
            {
                "constant": name,
                "proved": "-" if proved is None else _inequality(name, proved),
                "seen": number_text(seen, 6),
                "at": point_text(point),
            }
            for name, (proved, seen, point) in self.constants.items()
        ]
        scope = "this region" if self.region.is_bounded else "all points"
        return [f"{self.setup.problem}, {self.region}", rows, *self._conclusion(scope)]
