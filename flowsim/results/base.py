"""What every result offers."""

import math
from abc import ABC, abstractmethod
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from flowsim.core.arguments import number
from flowsim.results import container
from flowsim.results.container import Tree
from flowsim.results.files import FileName
from flowsim.results.setup import Setup
from flowsim.results.summary import Summary, as_html, as_text

_CURVES = ("progress", "progress-cost", "drive", "tracks")
RACE_METRICS: tuple[str, ...] = ("training-loss", "training-accuracy", "test-accuracy")
RACE_METRICS += ("generator-loss", "discriminator-loss", "gradient-ratio", "generated-accuracy")

# The kinds of plot that the result of each action has. The first is the usual one.
PLOTS_OF: dict[str, tuple[str, ...]] = {
    "simulate": ("paths", "arrivals", "distance"),
    "verify": ("envelope", "paths", "arrivals", "distance"),
    "sweep": ("distance", "map"),
    "train": ("loss", "cost", "metrics"),
    "worst-case": ("worst-case", "envelope", "paths", "arrivals", "distance"),
    "certify": ("ratio",),
    "critical-points": ("points",),
    "escape": ("escape", "flows"),
    "design": ("worst-case",),
    "disturb": ("neighbourhood",),
    "iterate": _CURVES,
    "compare": _CURVES,
    "linear-rate": ("rate",),
    "step-sizes": ("error", "floor", "steps", "steps-by-distance"),
    "race": ("race", *RACE_METRICS, "samples"),
}


def plot_request(kind: str) -> tuple[str, dict[str, float]]:
    """The kind and its options: "tracks@50" is a snapshot of the tracks at 50."""
    name, _, until = str(kind).partition("@")
    return (name, {"until": number(kind, until, -1)}) if name == "tracks" and until else (kind, {})


class Label(StrEnum):
    """An enumeration that compares and prints as its string."""

    def __repr__(self) -> str:
        return repr(self.value)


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


class Readable(ABC):
    """``print`` gives a summary, as Jupyter does."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def __str__(self) -> str:
        return as_text(self.summary())

    def _repr_html_(self) -> str:
        return as_html(self.summary())

    def _brief(self, *names: str) -> str:
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"


class Result(Readable):
    """It can be saved, drawn and computed again."""

    kind: ClassVar[str]
    setup: Setup

    @property
    @abstractmethod
    def inputs(self) -> Tree:
        """What was asked, in the terms of a scenario."""

    @property
    @abstractmethod
    def interrupted(self) -> bool:
        """Whether Ctrl-C, or a kill, left part of the work undone."""

    @abstractmethod
    def to_tree(self) -> Tree:
        """All of it, for the result file."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Its numbers as strict JSON data."""

    def save(self, file: FileName, *, overwrite: bool = False) -> None:
        """Write a file that `load` reads. An existing file raises `FileExistsError`."""
        container.write(file, self.kind, self.to_tree(), overwrite)

    def plot(self, kind: str | None = None, *, ax: Any = None, **options: Any) -> Any:
        """Draw the usual plot or another ``kind``, such as "paths", and return the axes."""
        from flowsim.plots.catalogue import draw

        return draw(self, kind, ax, **options)
