"""A convex loss on the scores Ax, plus ridge·‖x‖²/2, which makes ridge a PL constant."""

from collections.abc import Callable

import numpy as np

from flowsim.core.arguments import Array, InputError, check_dense
from flowsim.core.matrices import Matrix, densified
from flowsim.definitions.problems.base import Facts, Problem, Terms
from flowsim.definitions.problems.callables import CallableProblem
from flowsim.definitions.problems.eigenvalues import lapack_error
from flowsim.definitions.problems.quadratics import numbered_variables


def _full(a: Matrix) -> Array:
    check_dense(a.shape[1], "this regression")
    return densified(a)


def _with_ridge(
    name: str,
    a: Array,
    ridge: float,
    loss: Callable[[Array], float],
    slopes: Callable[[Array], Array],
    curvature: Callable[[Array], Array],
    steepest: float,
) -> Problem:
    """``loss`` and its ``slopes`` take the scores; ``curvature`` gives their Hessian in x.

    ``steepest`` bounds the loss's curvature in the scores.
    """
    n = a.shape[1]
    problem = CallableProblem(
        name,
        lambda x: loss(a @ x) + ridge * (x @ x) / 2,
        lambda x: slopes(a @ x) @ a + ridge * x,
        lambda x: curvature(a @ x) + ridge * np.eye(n),
        variables=numbered_variables(n),
    )

    def derive_facts() -> Facts:
        from scipy.optimize import minimize, root

        near = minimize(
            problem.value,
            np.zeros(n),
            jac=problem.gradient,
            hess=problem.hessian,
            method="trust-exact",
        )
        solution = root(problem.gradient, near.x, jac=problem.hessian, tol=1e-14).x
        greatest = ridge + steepest * float(np.linalg.norm(a, 2)) ** 2
        extremes = ridge, greatest * (1 + lapack_error(max(a.shape)))
        # By PL, f is within ‖g‖²/(2·ridge) of f*. Where that leaves f* open, it is not claimed.
        value, slope = problem.value(solution), problem.gradient(solution)
        if not slope @ slope <= 2 * ridge * 1e-10 * (abs(value) + abs(problem.value(0 * slope))):
            return Facts(mu=ridge, curvature=extremes)
        return Facts(solution, value, mu=ridge, curvature=extremes)

    problem.derive_facts = derive_facts
    return problem


def logistic(a: Array, labels: Array, ridge: float) -> Problem:
    if not (set(labels) <= {0, 1} or set(labels) <= {-1, 1}):
        raise InputError("b must hold labels that are all 0 or 1, or all -1 or 1")
    a = _full(a)
    signed = np.where(labels > 0, 1.0, -1.0)[:, None] * a

    def misfit(margins: Array) -> Array:
        return np.exp(-np.logaddexp(0, margins))

    problem = _with_ridge(
        "logistic",
        signed,
        ridge,
        lambda margins: np.logaddexp(0, -margins).sum() / len(a),
        lambda margins: misfit(margins) / -len(a),
        lambda margins: signed.T * (misfit(margins) * misfit(-margins) / len(a)) @ signed,
        0.25 / len(a),
    )
    problem.terms = Terms(
        len(a), lambda x, rows: ridge * x - misfit(signed[rows] @ x) @ signed[rows] / len(rows)
    )
    return problem


def log_sum_exp(a: Array, b: Array, ridge: float) -> Problem:
    a = _full(a)

    def loss(scores: Array) -> float:
        return np.logaddexp.reduce(scores - b)

    def softmax(scores: Array) -> Array:
        weights = np.exp(scores - b - (scores - b).max())
        return weights / weights.sum()

    def covariance(scores: Array) -> Array:
        weights = softmax(scores)
        centred = a - weights @ a
        return centred.T * weights @ centred

    return _with_ridge("log-sum-exp", a, ridge, loss, softmax, covariance, 0.5)
