"""Several optimisers on one network, over epochs and seeds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.core.arguments import Array
from flowsim.results.record import Record
from flowsim.results.summary import Summary, number_text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Race(Record):
    """
    Attributes:
        steps: Each method's learning rate, after any tuning.
        passes: The gradients of the whole data that each takes in an epoch.
        metrics: By name, over (method, seed, epoch from 0). NaN after a run has blown up.
        samples: For a GAN, each method's images at the end of the first seed, as bytes.
        judge_accuracy: The test accuracy of the classifier that judges those.
    """

    kind = "race"
    _DERIVED = ("labels",)

    labels: list[str]
    names: list[str]
    steps: Array
    passes: Array
    metrics: dict[str, Array]
    samples: NDArray[np.uint8] | None
    judge_accuracy: float | None

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if key != "samples"}

    def summary(self) -> Summary:
        def cell(finals: Array) -> str:
            spread = f" ± {finals.std(ddof=1):.1g}" if len(finals) > 1 else ""
            return "blew up" if np.isnan(finals).any() else number_text(finals.mean(), 4) + spread

        rows = [
            {"": label, "step": number_text(self.steps[k], 3)}
            | {name: cell(values[k, :, -1]) for name, values in self.metrics.items()}
            for k, label in enumerate(self.labels)
        ]
        _, seeds, epochs = next(iter(self.metrics.values())).shape
        heading = f"{self.setup.problem}: after {epochs - 1} epochs, over {seeds} seeds"
        judged = f"The judge's own test accuracy is {self.judge_accuracy or 0:.4f}."
        return [heading, rows, *([judged] if self.judge_accuracy else [])]
