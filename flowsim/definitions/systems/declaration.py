"""`system`: ẋ = f(t, x) as a flow that needs no objective."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import (
    Array,
    InputError,
    array,
    checks_keywords,
    count,
    number,
    unknown_name,
)
from flowsim.definitions.flows.declaration import Flow, State
from flowsim.definitions.flows.law import Law, MixedLaw
from flowsim.definitions.problems.base import Facts, Problem
from flowsim.definitions.problems.formulas import distinct_names, expression
from flowsim.definitions.problems.quadratics import numbered_variables
from flowsim.definitions.systems.maps import Formulas, Opaque, from_function, from_text, with_time
from flowsim.definitions.systems.splitting import split

_MAX_TRACED = 300  # variables; SymPy would take minutes over more


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dynamics(Flow):
    """A flow that brings its own variables, as a problem whose objective is zero."""

    own_problem: Problem
    own_lyapunov: Formulas | None
    arguments: dict[str, Any]  # of `system`

    @property
    def problem(self) -> Problem:
        return self.own_problem

    @property
    def lyapunov(self) -> Callable[[State], Any] | None:
        v = self.own_lyapunov
        return None if v is None else lambda s: v(s.x, s.t)

    @property
    def recipe(self) -> dict[str, Any] | None:
        return None if any(map(callable, self.arguments.values())) else self.arguments

    def varied(self, changes: Mapping[str, Any]) -> Flow:
        return system(**{**self.arguments, "parameters": {**self.parameters, **changes}})


def _variables(field: Any, variables: Sequence[str] | int | None) -> list[str]:
    if isinstance(field, Mapping) and field and variables is None:
        return distinct_names("the keys of field", list(field))
    if not callable(field):
        raise InputError(
            "field must be a function, or else formulas by variable, such as "
            f"{{'x': '-sig(x)^0.5'}}, with no variables beside them; not {field!r}"
        )
    if variables is None:
        raise InputError("with a function, give the variables: their names, or how many there are")
    if isinstance(variables, int | np.integer):
        return numbered_variables(count("variables", variables))
    return distinct_names("variables", variables)


def _declaration(rates: Formulas | Opaque, rest: Array) -> tuple[Law, Any, Any]:
    if isinstance(rates, Opaque):
        return Law([(1, 1)]), lambda s: s.x - rest, lambda s, _u: rates(s.x, s.t)
    drive, exponents, field = split(rates, rest)
    law = MixedLaw.of(exponents) if len(set(exponents)) > 1 else Law([(1, exponents[0])])
    return law, lambda s: drive(s.x, s.t), lambda s, u: field(s.x, s.t, u)


def _rates(field: Callable[..., Any], names: list[str], rest: Array) -> Formulas | Opaque:
    function = with_time(field)
    with np.errstate(all="ignore"):
        if (length := len(Opaque(function)(rest + 1, 0.0))) != len(names):
            raise InputError(
                f"field must give {len(names)} values, one for each variable, not {length}"
            )
    formulas = from_function(function, names) if len(names) <= _MAX_TRACED else None
    return formulas or Opaque(function)


def _lyapunov(v: Any, names: list[str], values: Mapping[str, float]) -> tuple[Formulas, set[str]]:
    if not callable(v):
        return from_text("lyapunov", [v], names, values)
    formulas = from_function(with_time(v), names)
    if formulas is None or len(formulas.expressions) != 1:
        raise InputError("lyapunov must give one number, by NumPy's arithmetic with no branches")
    return formulas, set()


@checks_keywords()
def system(
    field: Mapping[str, str] | Callable[..., Any],
    variables: Sequence[str] | int | None = None,
    *,
    lyapunov: str | Callable[..., Any] | None = None,
    parameters: Mapping[str, float] | None = None,
    equilibrium: ArrayLike | None = None,
) -> Flow:
    """Any vector field, such as ``system({"x": "-sig(x)^0.5 - sig(x)^1.5"})``.

    It takes the place of both the flow and the problem, as in ``verify(system, x0, claim=...)``.

    Args:
        field: Each variable's rate as a formula; or a function f(x) or f(t, x).
        variables: For a function: their names, or their number.
        lyapunov: V, in either of those ways, for a claim about its rate.
        parameters: Values for the other names in the formulas.
        equilibrium: Where it should settle; by default at 0.
    """
    names = _variables(field, variables)
    values = {name: number(name, value) for name, value in (parameters or {}).items()}
    problem = expression("0", names)
    rest = np.zeros(len(names)) if equilibrium is None else array("equilibrium", equilibrium, 1)
    rest = problem.point(rest, "equilibrium")
    problem.derive_facts = lambda: Facts(solution=rest)
    rates: Formulas | Opaque
    if callable(field):
        rates, used = _rates(field, names, rest), set[str]()
        problem.name = getattr(field, "__name__", "function")
    else:
        field = dict(field)
        rates, used = from_text("field", list(field.values()), names, values)
        problem.name = ", ".join(
            f"{x}' = {' '.join(str(rate).split())}" for x, rate in field.items()
        )
    v, also_used = (None, set[str]()) if lyapunov is None else _lyapunov(lyapunov, names, values)
    for name in values:
        if name in names or name not in used | also_used:
            raise unknown_name("parameter", name, sorted((used | also_used) - set(names)))
    arguments: dict[str, Any] = {"field": field, "variables": names if callable(field) else None}
    arguments |= {"lyapunov": lyapunov, "parameters": values, "equilibrium": rest.tolist()}
    return Dynamics(
        *_declaration(rates, rest),
        name="system",
        parameters=values,
        own_problem=problem,
        own_lyapunov=v,
        arguments=arguments,
    )
