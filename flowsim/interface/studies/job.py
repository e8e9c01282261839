"""A study with its flow and problem built: ready to run, or to hold against a stored result."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import flowsim
from flowsim.core.arguments import Array
from flowsim.core.bounds import Claim
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.results.base import Result
from flowsim.results.container import Tree
from flowsim.results.setup import Setup
from flowsim.simulation.calls import call_as_data
from flowsim.simulation.settings import checked_setup
from flowsim.simulation.single import run_each, run_from
from flowsim.sweeps.plan import planned
from flowsim.verification.checker import verify
from flowsim.verification.judge import DEFAULT_RTOL as VERIFY_RTOL


@dataclass(frozen=True)
class Job:
    action: str
    flow: Flow
    problem: Problem
    x0: Array
    options: Tree
    grid: Mapping[str, Array] = field(default_factory=dict)
    claim: Claim | None = None

    def inputs(self) -> Tree:
        """What the result's ``inputs`` will be. This checks every argument, and runs nothing."""
        if self.action == "sweep":
            return planned(self.flow, self.problem, self.x0, self.grid, **self.options)[1].inputs
        if self.action == "simulate":
            return self._setup().inputs("simulate", self.x0)
        claim = self.claim and vars(self.claim)
        return self._setup(rtol=VERIFY_RTOL).inputs("verify", self.x0, claim=claim)

    def _setup(self, **defaults: Any) -> Setup:
        start = np.atleast_2d(self.x0)[0]
        return checked_setup(self.flow, self.problem, start, **defaults | self.options)

    def perform(self, **sweep_options: Any) -> Result:
        if self.action == "sweep":
            from flowsim.sweeps.sweeping import sweep  # its libraries would slow the other commands

            return sweep(
                self.flow, self.problem, self.x0, grid=self.grid, **self.options, **sweep_options
            )
        if self.action == "verify":
            return verify(self.flow, self.problem, self.x0, claim=self.claim, **self.options)
        run = run_from if self.x0.ndim == 1 else run_each
        return run(self.flow, self.problem, self._setup(), self.x0)


@dataclass(frozen=True)
class Call:
    """Like `Job`, for an action that is one `recorded` function of the same name."""

    action: str
    arguments: Tree

    @property
    def _function(self) -> Any:
        return getattr(flowsim, self.action.replace("-", "_"))

    def inputs(self) -> Tree:
        return call_as_data(self._function, **self.arguments)

    def perform(self, progress: bool = False, **_: Any) -> Result:
        shows = "progress" in inspect.signature(self._function).parameters
        return self._function(**self.arguments, **({"progress": progress} if shows else {}))
