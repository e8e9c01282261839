"""Solvers by name."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from flowsim.core.arguments import Array, checks_keywords, registrar
from flowsim.definitions.flows.law import Law
from flowsim.solvers.control import Stepper
from flowsim.solvers.radau.stepper import RadauStepper
from flowsim.solvers.scipy_stepper import ScipyStepper
from flowsim.solvers.system import System

T = TypeVar("T", bound=type)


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


@checks_keywords()
def register_solver(name: str, *, replace: bool = False) -> Callable[[T], T]:
    """Decorate a subclass of SciPy's ``OdeSolver``, to offer it as ``solver=name``.

    It is run as SciPy's own are. It gets ``rtol``, ``atol``, ``first_step`` and ``max_step``, and
    ``jac`` if it has a parameter of that name.
    """

    def entry(method: type) -> Solver:
        summary = (method.__doc__ or "").partition("\n")[0]
        return Solver(functools.partial(ScipyStepper, method), summary)

    return registrar("solver", SOLVERS, name, replace, entry)
