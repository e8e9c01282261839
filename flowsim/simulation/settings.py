"""The arguments that all runs share, checked once."""

import math
from typing import Any

from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, count, look_up, number
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem, checked_problem
from flowsim.definitions.problems.quadratics import numbered_variables
from flowsim.results.setup import Setup
from flowsim.simulation.marks import marks_of
from flowsim.solvers.catalogue import SOLVERS

DEFAULT_GTOL = 1e-7
DEFAULT_RTOL = 1e-6


def problem_and_start(flow: Flow, problem: Any, x0: Any) -> tuple[Problem, Any]:
    """A `system` has its own problem, so its start may stand in that place."""
    if not isinstance(flow, Flow):
        raise InputError(f"flow must be a Flow, such as flowsim.flow('genflow'), not {flow!r}")
    if (own := flow.problem) is None:
        return checked_problem(problem), x0
    if problem is None or (isinstance(problem, Problem) and problem.recipe == own.recipe):
        return own, x0
    if isinstance(problem, Problem) or x0 is not None:
        raise InputError("a system takes no problem; give it just the start")
    return own, problem


def problem_setup(problem: Problem, n: int) -> Setup:
    """For a result that involves no flow."""
    variables = problem.variables or tuple(numbered_variables(n))
    return Setup("", problem.name, variables, None, problem.recipe, {}, problem.value)


def checked_setup(
    flow: Flow,
    problem: Problem,
    x0: Array,
    *,
    v0: ArrayLike | None = None,
    t_end: float | None = None,
    gtol: float = DEFAULT_GTOL,
    rtol: float = DEFAULT_RTOL,
    solver: str = "auto",
    max_evaluations: int | None = None,
) -> Setup:
    """``x0`` is any one of the starts. The other arguments are those of `simulate`."""
    problem = problem_and_start(flow, problem, x0)[0]
    n, budget = len(problem.point(x0, "x0")), look_up("solver", solver, SOLVERS).budget
    if max_evaluations is not None:
        budget = count("max_evaluations", max_evaluations, 1, 10**18)
    end = flow.horizon if t_end is None else t_end
    options = {
        "v0": None if v0 is None else flow.initial_state(x0, v0)[n:].tolist(),
        "t_end": None if end in (None, math.inf) else number("t_end", end, 0),
        "gtol": number("gtol", gtol, 1e-250),
        "rtol": number("rtol", rtol, 1e-14, 0.5),
        "solver": solver,
        "max_evaluations": budget,
    }
    variables, label = problem_setup(problem, n).variables, repr(flow)
    recipe, objective = (None, None) if flow.problem else (problem.recipe, problem.value)
    marks = marks_of({"flow": flow, "problem": problem}, variables)
    return Setup(label, problem.name, variables, flow.recipe, recipe, options, objective, marks)


RUN_OPTIONS = tuple(checked_setup.__kwdefaults__ or ())
