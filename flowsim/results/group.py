"""Whole runs of one flow on one problem, from several starts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flowsim.core.arguments import Array
from flowsim.results.base import Result
from flowsim.results.container import Tree
from flowsim.results.run import Run, runs_summary
from flowsim.results.setup import Setup
from flowsim.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class RunGroup(Result):
    kind = "runs"

    setup: Setup
    runs: tuple[Run, ...]

    @property
    def x0(self) -> Array:
        return np.array([run.x0 for run in self.runs])

    @property
    def inputs(self) -> Tree:
        return self.setup.inputs("simulate", self.x0)

    @property
    def interrupted(self) -> bool:
        return self.runs[-1].interrupted

    def summary(self) -> Summary:
        return runs_summary(self.runs)

    def to_dict(self, path: bool = False) -> dict[str, Any]:
        runs = [run.to_dict(path) for run in self.runs]
        return {"flow": self.setup.flow, "problem": self.setup.problem, "runs": runs}

    def to_tree(self) -> Tree:
        setup = self.setup.to_tree(np.vstack([run.x for run in self.runs]))
        return {"setup": setup, "runs": [run.course_tree() for run in self.runs]}

    @classmethod
    def from_tree(cls, tree: Tree) -> "RunGroup":
        setup = Setup.from_tree(tree["setup"])
        return cls(setup, tuple(Run.from_course(setup, course) for course in tree["runs"]))

    def __repr__(self) -> str:
        return self._brief("runs")
