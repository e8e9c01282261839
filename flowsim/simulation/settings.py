"""The arguments that all runs share, checked once."""

import math

from numpy.typing import ArrayLike

from flowsim.arguments import Array, InputError, count, look_up, number
from flowsim.flows.declaration import Flow
from flowsim.problems.base import Problem
from flowsim.problems.quadratics import numbered_variables
from flowsim.results.setup import Setup
from flowsim.solvers.catalogue import SOLVERS

DEFAULT_GTOL = 1e-7
DEFAULT_RTOL = 1e-6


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
    if not isinstance(flow, Flow):
        raise InputError(f"flow must be a Flow, such as flowsim.flow('genflow'), not {flow!r}")
    if not isinstance(problem, Problem):
        raise InputError(
            f"problem must be a Problem, such as flowsim.expression('x^2'), not {problem!r}"
        )
    n, budget = len(problem.point(x0, "x0")), look_up("solver", solver, SOLVERS).budget
    if max_evaluations is not None:
        budget = count("max_evaluations", max_evaluations, 1, 10**18)
    options = {
        "v0": None if v0 is None else flow.initial_state(x0, v0)[n:].tolist(),
        "t_end": None if t_end in (None, math.inf) else number("t_end", t_end, 0),
        "gtol": number("gtol", gtol, 1e-250),
        "rtol": number("rtol", rtol, 1e-14, 0.5),
        "solver": solver,
        "max_evaluations": budget,
    }
    variables = problem.variables or tuple(numbered_variables(n))
    return Setup(
        repr(flow), problem.name, variables, flow.recipe, problem.recipe, options, problem.value
    )
