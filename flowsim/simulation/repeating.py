"""The flow and problem of an earlier result, built again."""

from flowsim.arguments import InputError
from flowsim.flows.declaration import Flow
from flowsim.flows.registry import flow
from flowsim.problems.base import Problem
from flowsim.problems.recipes import build_problem
from flowsim.results.container import Tree
from flowsim.results.setup import Setup


def _required(recipe: Tree | None, name: str) -> Tree:
    if recipe is None:
        raise InputError(
            f"the {name} was Python code, which a result does not hold; "
            f"pass it again, as in flowsim.rerun(result, {name}=...)"
        )
    return recipe


def flow_of(setup: Setup) -> Flow:
    return flow(**_required(setup.flow_recipe, "flow"))


def problem_of(setup: Setup) -> Problem:
    return build_problem(_required(setup.problem_recipe, "problem"))
