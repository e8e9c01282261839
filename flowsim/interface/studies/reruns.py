"""`rerun`: a result, computed again.

A stored file may come from anyone. So it chooses only among the computations that are listed here,
and among the arguments that decide their results. It names no code to run and no path.
"""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import flowsim
from flowsim.core.arguments import InputError, check_keywords, count, keywords_of
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.interface.studies.job import Call, Job
from flowsim.results.base import Result
from flowsim.results.container import Tree
from flowsim.results.files import FileName, user_path
from flowsim.results.table import Sweep
from flowsim.results.training import Training
from flowsim.simulation.from_recipe import flow_of, problem_of, rebuilt
from flowsim.simulation.settings import RUN_OPTIONS
from flowsim.sweeps.plan import planned

_DATA_KEYS = ("name", "folder", "samples", "test")
# The action that each kind of result can have asked for.
_CALLS = {
    "report": "worst-case",
    "certificate": "certify",
    "critical-points": "critical-points",
    "escape": "escape",
    "design": "design",
    "disturbance": "disturb",
    "iterates": "iterate",
    "comparison": "compare",
    "rate-report": "linear-rate",
    "step-sizes": "step-sizes",
    "race": "race",
}


def _refusal(what: str) -> InputError:
    return InputError(
        f"this result asks for {what}, so it is not rerun: a stored result may choose only a "
        "computation and its numbers"
    )


def _only(stored: Tree, allowed: Iterable[str]) -> Tree:
    if others := sorted(stored.keys() - set(allowed)):
        raise _refusal(", ".join(map(repr, others)))
    return stored


def _data_from(stored: Any, folder: FileName | None) -> Any:
    """A data set's table, with the caller's folder in place of the stored one."""
    table = {"name": stored} if isinstance(stored, str) else _only(stored, _DATA_KEYS)
    if folder is not None:
        return table | {"folder": str(user_path(folder).resolve())}
    if table.get("folder") is not None:
        raise InputError(
            f"this result's data were read from {table['folder']!r}, and a stored result may not "
            "choose what is read. Name their folder: --folder FOLDER, or from Python folder=..."
        )
    return stored


def _call_again(result: Result, given: Tree) -> Result:
    stored = dict(result.inputs)
    if (action := stored.pop("action", None)) != _CALLS.get(result.kind) or action is None:
        raise _refusal(f"the action {action!r}")
    _only(stored, keywords_of(getattr(flowsim, action.replace("-", "_"))))
    if "data" in stored and "data" not in given:
        stored["data"] = _data_from(stored["data"], given.pop("folder", None))
    return Call(action, rebuilt(result.setup, stored, given)).perform()


def _train_again(result: Training, given: Tree) -> Training:
    setup = result.setup
    if setup.problem_recipe is None:
        raise InputError(
            "the model was Python code, which a result does not hold; call train again"
        )
    from flowsim.networks.training.named_run import TrainingJob
    from flowsim.networks.training.plan import Options

    # The ready-made model decides these two.
    stored = {k: v for k, v in setup.options.items() if k not in ("metrics", "maximize")}
    _only(stored, (field.name for field in fields(Options)))
    data = _data_from(setup.problem_recipe["data"], given.pop("folder", None))
    flow, device = given.pop("flow", None) or flow_of(setup), given.pop("device", "cpu")
    return TrainingJob(
        flow, setup.problem_recipe | {"data": data}, stored | given, device
    ).perform()


def _run_again(result: Result, row: int | None, given: Tree) -> Result:
    setup, inputs = result.setup, result.inputs
    flow = given.pop("flow", None) or flow_of(setup)
    problem = given.pop("problem", None) or problem_of(setup, flow)
    check_keywords("rerun", given, ["claim", *RUN_OPTIONS])
    stored = _only(setup.options, RUN_OPTIONS) | {"claim": inputs.get("claim")}
    options = rebuilt(setup, stored, given)
    claim = options.pop("claim")
    if row is None:
        grid = dict(inputs.get("grid", ()))
        return Job(inputs["action"], flow, problem, inputs["x0"], options, grid, claim).perform()
    assert isinstance(result, Sweep)
    values, start = result.arguments(count("row", row, -len(result), len(result) - 1) % len(result))
    plan, _ = planned(flow, problem, start, values, **options)
    point = {name: value.item() for name, value in values.items()}
    return Job("simulate", plan.flow_at(point), plan.problem_at(point), start, options).perform()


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
        options: To use instead of the stored ones, such as ``rtol`` or ``solver``. A network
            whose data were read from a folder needs that again, as ``folder``.
    """
    if not isinstance(result, Result):
        raise InputError(f"result must be a result, such as flowsim.load gives, not {result!r}")
    if row is not None and not isinstance(result, Sweep):
        raise InputError("row applies to a sweep only")
    given = {k: v for k, v in {"flow": flow, "problem": problem}.items() if v is not None} | options
    if isinstance(result, Training):
        return _train_again(result, given)
    if getattr(result, "asked", None) is not None:
        return _call_again(result, given)
    return _run_again(result, row, given)
