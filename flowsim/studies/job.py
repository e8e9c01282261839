"""A study with its flow and problem built: ready to run, or to hold against a stored result."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import flowsim
from flowsim.arguments import Array, InputError, count
from flowsim.bounds import Claim, claim_from_constants
from flowsim.flows.declaration import Flow
from flowsim.problems.base import Problem
from flowsim.problems.recipes import build_problem
from flowsim.results.base import Result
from flowsim.results.container import Tree
from flowsim.results.record import PYTHON_CODE, call_as_data
from flowsim.results.setup import Setup
from flowsim.results.table import Sweep
from flowsim.results.training import Training
from flowsim.simulation.repeating import build_flow, flow_of, not_stored, problem_of
from flowsim.simulation.settings import checked_setup
from flowsim.simulation.single import run_each, run_from
from flowsim.sweeps.plan import planned
from flowsim.verification.checker import verify
from flowsim.verification.judging import DEFAULT_RTOL as VERIFY_RTOL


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


def _call_again(inputs: Tree, given: Tree) -> Result:
    arguments = {key: value for key, value in inputs.items() if key != "action"}
    builders: Tree = {"flow": build_flow, "problem": build_problem, "claim": claim_from_constants}
    for key, value in arguments.items():
        if key not in given and key in builders and isinstance(value, dict):
            arguments[key] = builders[key](value)
        elif key not in given and PYTHON_CODE in (value if isinstance(value, list) else [value]):
            raise not_stored(key)
    return Call(inputs["action"], arguments | given).perform()


def _train_again(setup: Setup, flow: Flow, options: Tree) -> Training:
    if setup.problem_recipe is None:
        raise InputError(
            "the model was Python code, which a result does not hold; call train again"
        )
    from flowsim.networks.ready_made import TrainingJob

    stored = {
        key: value for key, value in setup.options.items() if key not in ("metrics", "maximize")
    }
    device = options.pop("device", "cpu")
    return TrainingJob(flow, setup.problem_recipe, stored | options, device).perform()


def rerun(
    result: Result,
    row: int | None = None,
    *,
    flow: Flow | None = None,
    problem: Problem | None = None,
    **options: Any,
) -> Any:
    """Compute a result again from its own inputs.

    Args:
        row: A row of a sweep, to get as a whole `Run`.
        flow: Needed if it was not made by `flowsim.flow`.
        problem: Needed if it was made of Python functions.
        options: To use instead of the stored ones, such as ``rtol`` or ``solver``.
    """
    if not isinstance(result, Result):
        raise InputError(f"result must be a result, such as flowsim.load gives, not {result!r}")
    setup, inputs = result.setup, result.inputs
    if isinstance(result, Training):
        return _train_again(setup, flow or flow_of(setup), options)
    if getattr(result, "asked", None):
        replaced = {"flow": flow, "problem": problem}
        return _call_again(inputs, {k: v for k, v in replaced.items() if v is not None} | options)
    flow = flow or flow_of(setup)
    problem = problem or problem_of(setup, flow)
    options = setup.options | options
    if row is None:
        claim = claim_from_constants(inputs.get("claim"))
        grid = dict(inputs.get("grid", ()))
        return Job(inputs["action"], flow, problem, inputs["x0"], options, grid, claim).perform()
    if not isinstance(result, Sweep):
        raise InputError("row applies to a sweep only")
    values, start = result.arguments(count("row", row, -len(result), len(result) - 1) % len(result))
    plan, _ = planned(flow, problem, start, values, **options)
    point = {name: value.item() for name, value in values.items()}
    return Job("simulate", plan.flow_at(point), plan.problem_at(point), start, options).perform()
