"""Problems by name, each with what is known of it."""

import copy
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from flowsim.core.arguments import (
    MAX_DENSE,
    Array,
    InputError,
    call_checked,
    checks_keywords,
    count,
    look_up,
    number,
    registrar,
)
from flowsim.definitions.problems import quadratics, regression
from flowsim.definitions.problems.base import Facts, Problem
from flowsim.definitions.problems.formulas import expression

Builder = Callable[..., Problem]

PROBLEMS: dict[str, Builder] = {}


@checks_keywords()
def register_problem(name: str, *, replace: bool = False) -> Callable[[Builder], Builder]:
    """Decorate a function that builds a `Problem` from its parameters, to offer it as ``name``."""
    return registrar("problem", PROBLEMS, name, replace)


def _knowing(problem: Problem, facts: Facts) -> Problem:
    problem.derive_facts = lambda: facts
    return problem


def _dimension(n: int, least: int = 1) -> int:
    return count("n", n, least, MAX_DENSE)


def _data(
    A: ArrayLike | None, b: ArrayLike | None, n: int, seed: int, make_b: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The user's data, or else 4n Gaussian rows with targets made from a noisy linear fit."""
    if (A is None) != (b is None):
        raise InputError("give both A and b, or neither")
    if A is not None:
        matrix = quadratics.checked_matrix(A)
        quadratics.check_squares(matrix, vector := quadratics.one_for_each_row("b", b, matrix))
        return matrix, vector
    n, rng = _dimension(n), np.random.default_rng(count("seed", seed, 0))
    matrix = rng.standard_normal((4 * n, n))
    return matrix, make_b(matrix @ rng.standard_normal(n) + rng.standard_normal(4 * n))


@register_problem("quadratic")
def quadratic(n: int = 2, condition: float = 10, seed: int = 0) -> Problem:
    """x'Ax/2, randomly rotated, with eigenvalues from 1 to the condition number."""
    n, rng = _dimension(n), np.random.default_rng(count("seed", seed, 0))
    rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
    eigenvalues = np.geomspace(1, number("condition", condition, 0), n)
    return quadratics.quadratic(rotation * eigenvalues @ rotation.T)


@register_problem("least-squares")
def least_squares(
    A: ArrayLike | None = None, b: ArrayLike | None = None, n: int = 2, seed: int = 0
) -> Problem:
    """|Ax - b|^2/2, of any rank."""
    if A is not None and b is not None:  # as given, to tell whether floats hold them
        return quadratics.least_squares(A, b)
    return quadratics.least_squares(*_data(A, b, n, seed, lambda fit: fit))


@register_problem("line-fit")
def line_fit(points: int = 20) -> Problem:
    """Sum of (w x + b - x^2)^2, over evenly spaced x from 0 to 2."""
    x = np.linspace(0, 2, count("points", points, 2, 10**6))
    problem = quadratics.least_squares(2**0.5 * np.column_stack([x, x**0]), 2**0.5 * x**2)
    problem.variables = ("w", "b")
    return problem


@register_problem("logistic")
def logistic(
    A: ArrayLike | None = None,
    b: ArrayLike | None = None,
    ridge: float = 0.1,
    n: int = 2,
    seed: int = 0,
) -> Problem:
    """Mean logistic loss on rows A with labels b, + ridge |x|^2/2."""
    return regression.logistic(*_data(A, b, n, seed, np.sign), number("ridge", ridge, 0))


@register_problem("log-sum-exp")
def log_sum_exp(
    A: ArrayLike | None = None,
    b: ArrayLike | None = None,
    ridge: float = 0.1,
    n: int = 2,
    seed: int = 0,
) -> Problem:
    """log(sum(exp(Ax - b))) + ridge |x|^2/2."""
    return regression.log_sum_exp(*_data(A, b, n, seed, np.tanh), number("ridge", ridge, 0))


@register_problem("pl-sine")
def pl_sine() -> Problem:
    """x^2 + 3 sin(x)^2: not convex, but PL."""
    # The sharp constant is 0.175531. The tests prove this one by interval arithmetic.
    return _knowing(expression("x^2 + 3*sin(x)^2"), Facts(np.zeros(1), 0.0, mu=0.1755))


@register_problem("rosenbrock")
def rosenbrock(n: int = 2) -> Problem:
    """Rosenbrock's valley in n dimensions: not PL."""
    n = _dimension(n, 2)
    terms = (f"(100*(x{i + 1} - x{i}^2)^2 + (1 - x{i})^2)" for i in range(1, n))
    no_mu = "along Rosenbrock's valley f grows without limit while its gradient stays bounded"
    return _knowing(expression(" + ".join(terms)), Facts(np.ones(n), 0.0, no_mu=no_mu))


@register_problem("double-well")
def double_well() -> Problem:
    """x^2/2 + y^4/4 - y^2/2: minima at (0, 1) and (0, -1), and a saddle at the origin."""
    no_mu = "the double well has a saddle at the origin"
    facts = Facts(np.array([0.0, 1.0]), -0.25, no_mu=no_mu, saddles=(np.zeros(2),))
    return _knowing(expression("x^2/2 + y^4/4 - y^2/2"), facts)


@register_problem("quadratic-game")
def quadratic_game(mu1: float = 2, mu2: float = 1, coupling: float = 3) -> Problem:
    """mu1 x^2/2 + coupling x y - mu2 y^2/2, maximised over y."""
    parameters = {"mu1": mu1, "mu2": mu2, "coupling": coupling}
    return expression("mu1*x^2/2 + coupling*x*y - mu2*y^2/2", parameters=parameters, maximize=["y"])


@register_problem("quartic-game")
def quartic_game() -> Problem:
    """(x-1)^2 + (x-1)^4/4 + 2 (x-1) y - y^2 - y^4/4, maximised over y."""
    game = expression("(x-1)^2 + (x-1)^4/4 + 2*(x-1)*y - y^2 - y^4/4", maximize=["y"])
    solution = np.array([1.0, 0.0])
    return _knowing(game, Facts(solution, 0.0, mu=2.0, tight_at=solution))


def _kept(argument: Any) -> Any:
    """As a result can store it, and safe from the user's later changes."""
    if sparse.issparse(argument):
        return sparse.csr_array(argument, dtype=float, copy=True)
    return np.array(argument) if np.ndim(argument) else argument


@checks_keywords()
def problem_names() -> list[str]:
    """The names that `problem` accepts."""
    return list(PROBLEMS)


def problem(name: str, *, mu: float | None = None, **parameters: Any) -> Problem:
    """The catalogue's problem ``name``, for example ``problem("rosenbrock", n=2)``.

    ``mu`` states a constant to use instead of the known one.
    """
    builder = look_up("problem", name, PROBLEMS)
    built, arguments = call_checked(f"problem {name!r}", builder, parameters)
    if not isinstance(built, Problem):
        raise InputError(f"the function registered as {name!r} must return a flowsim.Problem")
    built, defaults = copy.copy(built), inspect.signature(builder).parameters
    shown = ", ".join(
        f"{key}={value:.10g}"
        for key, value in arguments.items()
        if isinstance(value, numbers.Real) and value != defaults[key].default
    )
    built.name = f"{name}({shown})" if shown else name
    built.stated_mu = built.stated_mu if mu is None else number("mu", mu, 0)
    built.recipe = {
        "name": name,
        **{key: _kept(value) for key, value in arguments.items()},
        "mu": built.stated_mu,
    }
    return built
