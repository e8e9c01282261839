"""The part of space that a certificate covers."""

import math
from typing import NamedTuple

import numpy as np

from flowsim.core.arguments import Array


class Region(NamedTuple):
    """The points of a box at which f ≤ ``level``."""

    low: Array
    high: Array
    level: float = math.inf

    @classmethod
    def everywhere(cls, n: int) -> "Region":
        return cls(np.full(n, -math.inf), np.full(n, math.inf))

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.high - self.low).all())

    def __str__(self) -> str:
        if not self.is_bounded:
            return "everywhere"
        sides = [f"[{low:.6g}, {high:.6g}]" for low, high in zip(*self[:2], strict=True)]
        box = " x ".join(sides[:6]) + (" x ..." if len(sides) > 6 else "")
        return f"on {box}" if self.level == math.inf else f"where f <= {self.level:.6g} in {box}"
