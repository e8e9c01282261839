"""The flow and problem of an earlier result, built again."""

from flowsim.arguments import InputError, call_checked
from flowsim.flows.declaration import Flow
from flowsim.flows.registry import flow
from flowsim.problems.base import Problem
from flowsim.problems.recipes import build_problem
from flowsim.results.container import Tree
from flowsim.results.setup import Setup


def not_stored(name: str) -> InputError:
    return InputError(
        f"the {name} was Python code, which a result does not hold; "
        f"pass it again, as in flowsim.rerun(result, {name}=...)"
    )


def _required(recipe: Tree | None, name: str) -> Tree:
    if recipe is None:
        raise not_stored(name)
    return recipe


def build_flow(recipe: Tree) -> Flow:
    if "name" in recipe:
        return flow(**recipe)
    from flowsim.systems.building import system  # rarely needed

    return call_checked("a system", system, recipe)[0]


def flow_of(setup: Setup) -> Flow:
    return build_flow(_required(setup.flow_recipe, "flow"))


def problem_of(setup: Setup, of_flow: Flow | None = None) -> Problem:
    own = of_flow and of_flow.problem
    return own or build_problem(_required(setup.problem_recipe, "problem"))
