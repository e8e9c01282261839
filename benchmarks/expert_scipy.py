"""SciPy as an expert would use it, written without flowsim.

Element-wise flows get the smoothed law r·(r² + ε²)^((e−1)/2) with its exact Jacobian and a stiff
method. Norm flows are solved as dz/dτ = −r, with t carried along.
"""

import itertools
import math
import time
import warnings

import numpy as np
import sympy
from scipy.integrate import solve_ivp


class OutOfTime(Exception):
    pass


def derivatives(entry):
    """The gradient and Hessian as plain NumPy functions, reversed on maximised variables."""
    if "A" in entry:
        matrix = np.array(entry["A"])
        return matrix.dot, lambda x: matrix
    symbols = sympy.symbols(entry["variables"])
    f = sympy.sympify(entry["expression"])
    slopes = [f.diff(s) * (-1 if s.name in entry.get("maximize", ()) else 1) for s in symbols]
    gradient = sympy.lambdify(symbols, slopes, "math")
    hessian = sympy.lambdify(symbols, sympy.Matrix(slopes).jacobian(symbols).tolist(), "math")
    return lambda x: np.array(gradient(*x.tolist())), lambda x: np.array(hessian(*x.tolist()))


def element_wise(gradient, hessian, x0, low, high, epsilon, momentum):
    n, a, b, shift = len(x0), (low - 1) / 2, (high - 1) / 2, epsilon**2
    identity = np.eye(n)

    def law(r):
        s = r * r + shift
        return r * (s**a + s**b)

    def slope(r):
        s = r * r + shift
        return s ** (a - 1) * (low * r * r + shift) + s ** (b - 1) * (high * r * r + shift)

    if not momentum:
        return (
            lambda z: -law(gradient(z)),
            lambda z: -slope(gradient(z))[:, None] * hessian(z),
            gradient,
            x0,
        )

    def drive(z):
        return np.concatenate([gradient(z[:n]), z[n:]])

    def field(z):
        r = drive(z)
        velocity = -law(r)
        velocity[:n] -= r[n:]
        velocity[n:] += r[:n]
        return velocity

    def jacobian(z):
        slopes, curvature, result = slope(drive(z)), hessian(z[:n]), np.empty((2 * n, 2 * n))
        result[:n, :n], result[:n, n:] = -slopes[:n, None] * curvature, -identity
        result[n:, :n], result[n:, n:] = curvature, -slopes[n:] * identity
        return result

    return field, jacobian, drive, np.append(x0, np.zeros(n))


def by_norm(gradient, hessian, x0, low, high):
    n = len(x0)

    def field(z):
        r, velocity = gradient(z[:n]), np.empty(n + 1)
        size = math.sqrt(r @ r)
        velocity[:n], velocity[n] = -r, size / (size**low + size**high)
        return velocity

    def jacobian(z):
        r, curvature, result = gradient(z[:n]), hessian(z[:n]), np.zeros((n + 1, n + 1))
        size = math.sqrt(r @ r)
        slope = ((1 - low) * size**low + (1 - high) * size**high) / (size**low + size**high) ** 2
        result[:n, :n], result[n, :n] = -curvature, slope / size * r @ curvature
        return result

    return field, jacobian, lambda z: gradient(z[:n]), np.append(x0, 0.0)


def settings(flow):
    """Every (method, rtol, atol, ε) to try, the likeliest first."""
    rtols, atols = [1e-6, 1e-5, 1e-7, 1e-4, 1e-8, 1e-3, 1e-9], [1e-11, 1e-9, 1e-13, 1e-15]
    if flow in ("genflow", "genflow-m"):
        grid = ["LSODA", "BDF", "Radau"], rtols, atols, [1e-8, 1e-7, 1e-9, 1e-11]
    else:
        grid = ["LSODA", "DOP853", "RK45", "BDF", "Radau"], rtols, atols, [None]
    return list(itertools.product(*grid))


def time_to_tol(case, functions, setting, gtol, seconds):
    """When ‖r‖ falls to gtol, or None if the solver fails or takes more than ``seconds``."""
    method, rtol, atol, epsilon = setting
    p, q = case["parameters"]["p"], case["parameters"]["q"]
    common = (*functions, np.array(case["x0"], dtype=float), 1 / (p - 1), 1 / (q - 1))
    if epsilon is None:
        field, jacobian, drive, z0 = by_norm(*common)
    else:
        field, jacobian, drive, z0 = element_wise(*common, epsilon, case["flow"] == "genflow-m")
    deadline = time.perf_counter() + seconds

    def timed_field(t, z):
        if time.perf_counter() > deadline:
            raise OutOfTime
        return field(z)

    def arrival(t, z):
        r = drive(z)
        return math.sqrt(r @ r) - gtol

    arrival.terminal = True
    options = {} if method in ("RK45", "DOP853") else {"jac": lambda t, z: jacobian(z)}
    try:
        with warnings.catch_warnings(action="ignore"):
            solution = solve_ivp(
                timed_field, (0, 1e6), z0, method, events=arrival, rtol=rtol, atol=atol, **options
            )
    except (OutOfTime, ValueError, ArithmeticError):
        return None
    if solution.status != 1:
        return None
    return solution.y[-1, -1] if epsilon is None else solution.t[-1]
