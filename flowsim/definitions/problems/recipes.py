"""A problem as data: the arguments of `problem`, `expression` or `quadratic`.

Scenarios, stored results and the grid of a sweep all build problems from it.
"""

from collections.abc import Mapping
from typing import Any

from flowsim.core.arguments import InputError, call_checked, unknown_name
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.catalogue import problem
from flowsim.definitions.problems.formulas import expression
from flowsim.definitions.problems.quadratics import quadratic

_KEYS = ("name", "formula", "A", "b", "variables", "parameters", "maximize", "mu")


def build_problem(recipe: Mapping[str, Any]) -> Problem:
    if "name" in recipe:
        return problem(**recipe)
    if "formula" in recipe:
        return call_checked("a formula", expression, recipe)[0]
    if "A" in recipe:
        return call_checked("a quadratic", quadratic, recipe)[0]
    for key in recipe:
        if key not in _KEYS:
            raise unknown_name("key", key, _KEYS)
    raise InputError("a problem needs a name from the catalogue, a formula, or a matrix A")


def problem_parameters(problem: Problem) -> list[str]:
    """The numbers that `varied_problem` can change."""
    recipe = problem.recipe or {}
    if "name" in recipe:
        return [key for key in recipe if key not in _KEYS]
    return list(recipe.get("parameters", ()))


def varied_problem(problem: Problem, changes: Mapping[str, Any]) -> Problem:
    if not changes or (recipe := problem.recipe) is None:
        return problem
    if "name" in recipe:
        return build_problem({**recipe, **changes})
    return build_problem({**recipe, "parameters": {**recipe["parameters"], **changes}})
