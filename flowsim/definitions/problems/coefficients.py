"""The facts of a formula that is quadratic, from its exact coefficients."""

import dataclasses
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import sympy
from sympy.polys.matrices import DomainMatrix

from flowsim.compiled.exact_numbers import ExactConstant, nearest_float
from flowsim.compiled.symbolic import Expr
from flowsim.core.arguments import Array
from flowsim.definitions.problems.base import Facts, Problem
from flowsim.definitions.problems.curvature import TINY, Quadratic, polynomial_facts
from flowsim.definitions.problems.exact import Exact

# Of an elimination with constants such as π as unknowns.
_MOST_VARIABLES, _MOST_CONSTANTS, _HIGHEST_DEGREE = 6, 3, 4


def _each(function: Callable[[Expr], object], numbers: Exact, dtype: type) -> Exact:
    result: Exact = np.zeros(numbers.shape, dtype=dtype)
    filled = numbers.nonzero()
    result[filled] = np.frompyfunc(function, 1, 1)(numbers[filled])
    return result


def _fractions(numbers: Exact) -> Exact | None:
    if not all(number.is_Rational for number in numbers[numbers.nonzero()]):
        return None
    return _each(lambda number: Fraction(number.p, number.q), numbers, object)


def _degree(number: Expr) -> int:
    if number.is_Pow:
        return abs(int(number.exp)) * _degree(number.base)
    degrees = [_degree(part) for part in number.args] or [int(isinstance(number, ExactConstant))]
    return sum(degrees) if number.is_Mul else max(degrees)


def _stand_in(a: Exact, b: Exact) -> Exact | None:
    """[A b] in fractions. Its A has the greatest rank that [A b] has for any values of π and such.

    So the true A has no higher rank and, if it has this one, b lies in its range.
    """
    if len(b) > _MOST_VARIABLES:
        return None
    system = sympy.Matrix(np.column_stack([a, b]))
    constants = system.atoms(ExactConstant)
    if len(constants) > _MOST_CONSTANTS or max(map(_degree, system)) > _HIGHEST_DEGREE:
        return None
    near = system.xreplace({c: sympy.Rational(nearest_float(c)) for c in constants})
    if (fractions := _fractions(np.array(near))) is None:
        return None
    rank = DomainMatrix.from_Matrix(near[:, :-1]).rank()
    general = system.xreplace({c: sympy.Dummy() for c in constants})
    return fractions if rank == len(b) or DomainMatrix.from_Matrix(general).rank() == rank else None


def _value_at(objective: Expr, symbols: list[Expr], x: Array) -> float:
    """In floats, (x + 1e20)² − 1e40 would lose every digit."""
    point = dict(zip(symbols, map(sympy.Rational, x), strict=True))
    return nearest_float(objective.xreplace(point))


def quadratic_facts(
    problem: Problem,
    objective: Expr,
    symbols: list[Expr],
    gradient: list[Expr],
    hessian: list[dict[int, Expr]],
) -> Facts:
    """The derivatives come times the players' signs."""
    n = len(hessian)
    signs = problem.signs(n)
    if objective.atoms(sympy.Function):
        return Facts()
    a, b = np.zeros((n, n), dtype=object), np.zeros(n, dtype=object)
    for i, (sign, slope) in enumerate(zip(map(int, signs), gradient, strict=True)):
        a[i, list(hessian[i])] = [sign * entry for entry in hessian[i].values()]
        b[i] = -sign * slope.xreplace(dict.fromkeys(slope.free_symbols, sympy.S.Zero))
    near_a, near_b = _each(nearest_float, a, float), _each(nearest_float, b, float)
    is_lost = (np.abs(near_a.diagonal()) < TINY) & (a.diagonal() != 0)
    if is_lost.any() or not np.abs(near_b).max() <= 1e300:
        return Facts()
    exact_a, exact_b = _fractions(a), _fractions(b)
    is_rounded = exact_a is None or bool((exact_a != near_a).any())
    is_irrational = exact_a is None or exact_b is None
    if is_irrational and not problem.maximize and (system := _stand_in(a, b)) is not None:
        exact_a, exact_b = system[:, :-1], system[:, -1]
    facts = polynomial_facts(Quadratic(near_a, near_b, exact_a, exact_b, is_rounded), signs)
    if facts.solution is None:
        return facts
    f_star = _value_at(objective, symbols, facts.solution)
    return dataclasses.replace(facts, f_star=f_star if math.isfinite(f_star) else None)
