"""Objectives given as text."""

import math
import re
from collections.abc import Mapping, Sequence

import sympy
from sympy.core.parameters import distribute

from flowsim.compiled import tape as tapes
from flowsim.compiled.exact_numbers import PI, ExactConstant, nearest_float
from flowsim.compiled.symbolic import derivatives, exact_tape
from flowsim.core.arguments import MAX_DENSE, InputError, checks_keywords, number, unknown_name
from flowsim.definitions.problems.base import (
    Facts,
    Problem,
    Provisos,
    check_dimension,
    player_signs,
)
from flowsim.definitions.problems.coefficients import quadratic_facts
from flowsim.definitions.problems.taped import TapedProblem
from flowsim.formulas.parsing import parse

CONSTANTS = {"pi": math.pi, "π": math.pi}


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def distinct_names(argument: str, names: Sequence[str] | None) -> list[str]:
    listed = [] if names is None else [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) for name in listed) or len(set(listed)) < len(listed):
        raise InputError(f"{argument} must be a list of distinct names, not {names!r}")
    return listed


def _choose_variables(
    listed: list[str], used: set[str], parameters: Mapping[str, float]
) -> list[str]:
    for name in parameters:
        if name in listed:
            raise InputError(f"{name!r} is in both variables and parameters")
        if name not in used:
            raise unknown_name("parameter", name, sorted(used))
    free = sorted(used - set(parameters) - set(CONSTANTS), key=lambda n: (_natural_order(n), n))
    if listed and (missing := [name for name in free if name not in listed]):
        raise InputError(
            f"the formula uses {missing[0]!r}, which is not in variables or parameters"
        )
    if not listed and not free:
        raise InputError("the formula has no variables")
    check_dimension(len(listed or free))
    return listed or free


@checks_keywords()
def expression(
    formula: str,
    variables: Sequence[str] | None = None,
    *,
    parameters: Mapping[str, float] | None = None,
    maximize: Sequence[str] | None = None,
    mu: float | None = None,
) -> Problem:
    """An objective from a formula such as ``"x^2 + a*sin(x)^2"``. A quadratic gets its μ.

    Args:
        variables: Their order in x. By default all other names, in natural order (x2 before x10).
        parameters: Values for the names that are not variables.
        maximize: The variables to maximise over, which makes this a game.
        mu: A PL constant that you state; for a game, its modulus of convexity and concavity.
    """
    values = {name: number(name, value) for name, value in (parameters or {}).items()}
    listed = distinct_names("variables", variables)
    constants = {name: PI for name in CONSTANTS if name not in listed}
    # Left to itself SymPy expands 3*(x - 1e9), and the difference is lost to rounding.
    with distribute(False):
        objective, reader = parse(formula, constants | values)
        names = _choose_variables(listed, reader.names, values)
        for name in (maximized := distinct_names("maximize", maximize)):
            if name not in names:
                raise unknown_name("variable in maximize", name, names)
        indices = [names.index(name) for name in maximized]
        symbols = [sympy.Symbol(name, real=True) for name in names]
        slopes = derivatives([objective], symbols)[0]
        signs = player_signs(len(names), indices)
        gradient = [int(sign) * slopes.get(j, sympy.S.Zero) for j, sign in enumerate(signs)]
        hessian = derivatives(gradient, symbols)
        gradient_tape = exact_tape(gradient, symbols, hessian, reader.domain)
        value_tape = exact_tape([objective], symbols, domain=reader.domain)
    restricted = reader.domain + reader.poles

    def provisos() -> Provisos:
        with distribute(False):
            return Provisos(value_tape, gradient_tape, exact_tape(restricted, symbols))

    def symbolic_hessian(x: Sequence[sympy.Expr]) -> sympy.Matrix:
        matrix = sympy.Matrix([[row.get(j, 0) for j in range(len(x))] for row in hessian])
        floats = {part: sympy.Float(nearest_float(part)) for part in matrix.atoms(ExactConstant)}
        return matrix.xreplace(floats | dict(zip(symbols, x, strict=True)))

    problem: Problem = TapedProblem(
        " ".join(formula.split())
        + "".join(f", {name}={value:g}" for name, value in values.items()),
        names,
        indices,
        mu,
        lambda: (
            quadratic_facts(problem, objective, symbols, gradient, hessian)
            if len(names) <= MAX_DENSE and problem.is_quadratic(len(names))
            else Facts()
        ),
        lambda x: tapes.values(value_tape.tape, x)[0],
        gradient_tape.tape,
    )
    problem.value_tape = value_tape.tape
    problem.derive_provisos, problem.is_restricted = provisos, bool(restricted)
    problem.symbolic_hessian = symbolic_hessian
    problem.recipe = {
        "formula": formula,
        "variables": names,
        "parameters": values,
        "maximize": maximized,
        "mu": problem.stated_mu,
    }
    return problem
