"""The flows and problems of an earlier result, built again and held against what they were."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from flowsim.core.arguments import InputError, call_checked
from flowsim.core.bounds import claim_from_constants
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.flows.methods import DESCENTS, OPTIMISERS
from flowsim.definitions.flows.registry import FLOWS, flow
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.catalogue import PROBLEMS
from flowsim.definitions.problems.recipes import build_problem
from flowsim.results.container import Tree
from flowsim.results.setup import Setup
from flowsim.simulation.calls import PYTHON_CODE
from flowsim.simulation.marks import DEFINED, listed, marks_of
from flowsim.solvers.catalogue import SOLVERS


def build_flow(recipe: Tree) -> Flow:
    if "name" in recipe:
        return flow(**recipe)
    from flowsim.definitions.systems.declaration import system  # rarely needed

    return call_checked("a system", system, recipe)[0]


_BUILDERS: Tree = {"flow": build_flow, "problem": build_problem, "claim": claim_from_constants}


def _names(stored: Any) -> list[str]:
    names = (entry.get("name") if isinstance(entry, dict) else entry for entry in listed(stored))
    return [name for name in names if isinstance(name, str)]


def _check_available(key: str, stored: Any) -> None:
    if any(isinstance(entry, str) and entry == PYTHON_CODE for entry in listed(stored)):
        raise InputError(
            f"the {key} was Python code, which a result does not hold; "
            f"pass it again, as in flowsim.rerun(result, {key}=...)"
        )
    kind = key if key in ("problem", "solver") else "flow"
    flows = [*FLOWS, *DESCENTS, *OPTIMISERS]
    known = {"problem": [*PROBLEMS], "solver": [*SOLVERS], "flow": flows}[kind]
    for name in _names(stored) if key in (*DEFINED, "solver") else ():
        if name not in known:
            raise InputError(
                f"the {kind} {name!r} is not registered, and a result holds only its name. "
                f"Register it first: run its flowsim.register_{kind} definition, or give the "
                "command that file with --python FILE"
            )


def _check_unchanged(setup: Setup, stored: Tree, built: Tree) -> None:
    present = marks_of(built, setup.variables)
    for key in sorted(built.keys() & DEFINED):
        now, then = present.get(key, []), (setup.definitions or {}).get(key, [])
        if len(now) == len(then) and np.allclose(now, then, 1e-9, 0, equal_nan=True):
            continue
        named = f"{key} {', '.join(map(repr, _names(stored[key])))}"
        if setup.definitions is not None:
            raise InputError(
                f"the {named}, as it is registered now, differs from the definition that gave "
                "this result. Register that one again; or to use the present one, pass it, as in "
                f"flowsim.rerun(result, {key}=...)"
            )
        logging.getLogger("flowsim").warning(
            "This result's format does not show whether the %s is still defined as it was.", named
        )


def rebuilt(setup: Setup, stored: Tree, given: Mapping[str, Any]) -> Tree:
    """Stored arguments as a function takes them, with those that are ``given`` in their place."""
    built = {}
    for key, value in stored.items():
        if key not in given:
            _check_available(key, value)
            is_recipe = key in _BUILDERS and isinstance(value, dict)
            built[key] = _BUILDERS[key](value) if is_recipe else value
    _check_unchanged(setup, stored, built)
    return built | dict(given)


def flow_of(setup: Setup) -> Flow:
    return rebuilt(setup, {"flow": setup.flow_recipe or PYTHON_CODE}, {})["flow"]


def problem_of(setup: Setup, of_flow: Flow) -> Problem:
    stored = {"problem": setup.problem_recipe or PYTHON_CODE}
    return of_flow.problem or rebuilt(setup, stored, {})["problem"]
