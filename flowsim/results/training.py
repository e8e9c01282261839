"""The result of training a network."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.core.arguments import Array
from flowsim.results.base import Result, json_ready
from flowsim.results.container import Tree
from flowsim.results.run import Status
from flowsim.results.setup import Setup
from flowsim.results.summary import MAX_ROWS, Summary, number_text

COMPLETE = (Status.HORIZON, Status.TARGET, Status.SETTLED, Status.STOPPED)

_MESSAGES = {
    Status.HORIZON: "The run reached its last time.",
    Status.TARGET: "The loss fell to its target at t = {t:.6g}.",
    Status.SETTLED: "The drive fell to gtol at t = {t:.6g}.",
    Status.STOPPED: "The callback stopped the run at t = {t:.6g}.",
    Status.BUDGET: "The budget ran out at t = {t:.6g}; raise max_evaluations.",
    Status.NON_FINITE: "The loss or its gradient is NaN or overflows after t = {t:.6g}.",
    Status.STALLED: "No step succeeded at t = {t:.6g}. Is the loss bounded below?",
    Status.UNCONFIRMED: "The loss is not confirmed to rtol; raise max_evaluations or rtol, "
    "or lower step_size.",
    Status.INTERRUPTED: "The run was interrupted.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Training(Result):
    """``t``, ``loss``, ``error``, ``evaluations`` and each metric have an entry for each time.

    A run that a threshold stops has a last entry there.

    Attributes:
        error: An estimate of the loss's relative global error, or NaN.
        evaluations: The gradients spent up to that time, over all solves.
        method: The solver that was used.
        final_time: The time of the weights at which the model was left.
        weights: Its ``state_dict`` then, as NumPy arrays.
        mu: The PL constant, where one is known.
        epsilon: The spacing of the weights' floating-point type.
        readings: Rows of t, the loss, ‖g‖, ‖r‖ and r·law(r), near the end of each step.
        resumption: In a checkpoint, the solver's state.
    """

    kind = "training"

    setup: Setup
    status: Status
    t: Array
    loss: Array
    error: Array
    evaluations: NDArray[np.int64]
    metrics: dict[str, Array]
    method: str
    final_time: float
    total_evaluations: int
    initial_loss: float
    dimension: int
    samples: int
    mu: float | None
    epsilon: float
    readings: Array
    weights: dict[str, NDArray[Any]]
    resumption: Tree | None

    @property
    def global_error(self) -> float:
        """The greatest of ``error``."""
        return float(self.error.max()) if self.error.size else math.nan

    @property
    def message(self) -> str:
        error = f"about {self.global_error:.1g}" if self.global_error >= 0 else "unknown"
        ending = _MESSAGES[self.status].format(t=self.final_time)
        return f"{ending} The relative error of the loss is {error}."

    @property
    def inputs(self) -> Tree:
        return self.setup.inputs("train", None)

    @property
    def is_complete(self) -> bool:
        """Whether the run ended as it was asked to."""
        return self.status in COMPLETE

    @property
    def interrupted(self) -> bool:
        return self.status == Status.INTERRUPTED

    def to_dict(self) -> dict[str, Any]:
        names = ["status", "message", "method", "samples", "global_error", "total_evaluations"]
        names += ["final_time", "t", "loss", "error", "evaluations", "metrics"]
        data = {name: getattr(self, name) for name in names}
        return json_ready({"flow": self.setup.flow, "problem": self.setup.problem, **data})

    def to_tree(self) -> Tree:
        tree = {field.name: getattr(self, field.name) for field in fields(self)}
        # As pairs, so that a user's names do not become names in the archive.
        return (
            tree
            | {"setup": self.setup.to_tree()}
            | {name: list(tree[name].items()) for name in ("metrics", "weights")}
        )

    @classmethod
    def from_tree(cls, tree: Tree) -> "Training":
        typed: Tree = {"setup": Setup.from_tree(tree["setup"]), "status": Status(tree["status"])}
        typed |= {name: dict(tree[name]) for name in ("metrics", "weights")}
        return cls(**tree | typed)

    def summary(self) -> Summary:
        shown = np.unique(
            np.linspace(0, len(self.t) - 1, min(len(self.t), MAX_ROWS)).round()
        ).astype(int)
        rows = [
            {
                "t": number_text(self.t[k], 6),
                "loss": number_text(self.loss[k], 6),
                "error": number_text(self.error[k], 1),
                "gradients": str(self.evaluations[k]),
                **{name: number_text(values[k], 4) for name, values in self.metrics.items()},
            }
            for k in shown.tolist()
        ]
        cost = f"{self.total_evaluations:,} gradients with {self.method}."
        return [
            self.setup.heading,
            *([rows] if rows else []),
            f"{self.message} {cost}",
        ]

    def __repr__(self) -> str:
        return self._brief("status", "final_time", "global_error", "total_evaluations")
