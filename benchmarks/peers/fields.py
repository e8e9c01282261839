"""The flows as an expert would hand them to a general solver, written without flowsim.

An element-wise flow gets the smoothed law r·(r² + ε²)^((e−1)/2). A norm flow is solved as
dz/dτ = −r, with t as a last component. Each function takes the state and k = (low, high, ε²).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sympy
from scipy import sparse

from benchmarks.peers.cases import GTOL


class Fields(NamedTuple):
    velocity: Callable
    excess: Callable  # of ‖r‖ over gtol


def by_norm(flow_name):
    return flow_name in ("fxts-gf", "minimax")


def initial_state(flow_name, x0):
    return np.append(
        x0, [0.0] if by_norm(flow_name) else 0 * x0 if flow_name == "genflow-m" else []
    )


def constants(pq, epsilon):
    return np.array([1 / (pq[0] - 1), 1 / (pq[1] - 1), epsilon**2])


def slopes(objective):
    """The variables of a formula, and its gradient, reversed on those that are maximised."""
    symbols, f = sympy.symbols(objective.variables), sympy.sympify(objective.expression)
    return symbols, [f.diff(s) * (-1 if s.name in objective.maximize else 1) for s in symbols]


@functools.cache
def numpy_derivatives(objective):
    if objective.is_callable:
        return objective.gradient, None
    if not objective.expression:
        return objective.A.dot, lambda x: objective.A
    symbols, parts = slopes(objective)
    gradient = sympy.lambdify(symbols, parts, "math")
    hessian = sympy.lambdify(symbols, sympy.Matrix(parts).jacobian(symbols).tolist(), "math")
    return lambda x: np.array(gradient(*x.tolist())), lambda x: np.array(hessian(*x.tolist()))


def fields(flow_name, gradient, n, join=np.concatenate, compiled=lambda f: f):
    """In any array library, given its way to ``join`` vectors."""

    @compiled
    def drive(z):
        return join((gradient(z[:n]), z[n:])) if flow_name == "genflow-m" else gradient(z[:n])

    @compiled
    def descent(z, k):
        r = drive(z)
        s = r * r + k[2]
        velocity = -r * (s ** ((k[0] - 1) / 2) + s ** ((k[1] - 1) / 2))
        return velocity + join((-r[n:], r[:n])) if flow_name == "genflow-m" else velocity

    @compiled
    def on_the_clock(z, k):
        r = drive(z)
        size = (r @ r) ** 0.5
        return join((-r, 0 * r[:1] + size / (size ** k[0] + size ** k[1])))

    @compiled
    def excess(z):
        r = drive(z)
        return (r @ r) ** 0.5 - GTOL

    return Fields(on_the_clock if by_norm(flow_name) else descent, excess)


def exact_jacobian(flow_name, objective, n):
    """Of the velocity, and sparse if the Hessian is. None where only the gradient is known."""
    gradient, hessian = numpy_derivatives(objective)
    identity = np.eye(n) if flow_name == "genflow-m" else None

    def slope(r, k):
        s, low, high = r * r + k[2], k[0], k[1]
        return s ** ((low - 3) / 2) * (low * r * r + k[2]) + s ** ((high - 3) / 2) * (
            high * r * r + k[2]
        )

    def descent(z, k):
        return hessian(z) * -slope(gradient(z), k)[:, None]

    def with_momentum(z, k):
        curvature, result = hessian(z[:n]), np.empty((2 * n, 2 * n))
        result[:n, :n], result[:n, n:] = -slope(gradient(z[:n]), k)[:, None] * curvature, -identity
        result[n:, :n], result[n:, n:] = curvature, -slope(z[n:], k) * identity
        return result

    def on_the_clock(z, k):
        r, curvature, (low, high, _) = gradient(z[:n]), hessian(z[:n]), k
        size = (r @ r) ** 0.5
        rate = ((1 - low) * size**low + (1 - high) * size**high) / (size**low + size**high) ** 2
        last = (rate / size * r @ curvature)[None]
        if sparse.issparse(curvature):
            return sparse.block_array([[-curvature, None], [last, np.zeros((1, 1))]])
        result = np.zeros((n + 1, n + 1))
        result[:n, :n], result[n, :n] = -curvature, last
        return result

    if hessian is None:
        return None
    return on_the_clock if by_norm(flow_name) else descent if identity is None else with_momentum
