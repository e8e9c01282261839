"""Solvers by name."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from flowsim.arguments import Array
from flowsim.flows.law import Law
from flowsim.solvers.control import Stepper
from flowsim.solvers.radau.stepper import RadauStepper
from flowsim.solvers.scipy_stepper import ScipyStepper
from flowsim.solvers.system import System


class Solver(NamedTuple):
    start: Callable[[System, Law, Array, float, int], Stepper]  # from z0, rtol and a budget
    description: str
    budget: int = 200_000  # the default, in evaluations of the gradient
    general: bool = True  # not made for these flows, so its results need confirming


_SCIPY_METHODS = {
    "LSODA": "Adams and BDF, switching on stiffness",
    "BDF": "implicit, multistep",
    "Radau": "implicit Runge-Kutta, order 5",
    "DOP853": "explicit Runge-Kutta, order 8",
    "RK45": "explicit Runge-Kutta, order 5",
    "RK23": "explicit Runge-Kutta, order 3",
}

SOLVERS = {
    "auto": Solver(RadauStepper, "compiled Radau IIA on the graph of the law", 500_000, False),
    **{
        method: Solver(functools.partial(ScipyStepper, method), f"SciPy: {description}")
        for method, description in _SCIPY_METHODS.items()
    },
}
