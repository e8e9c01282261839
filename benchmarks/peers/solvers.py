"""The peers. Each gives the time to gtol from every start, or NaN; lazily, where it loops."""

import functools
import math
import time
from typing import NamedTuple

import CyRK
import diffrax
import jax
import numba
import numpy as np
import optimistix
import sympy
import torch
import torchdiffeq
from jax import numpy as jnp
from jax.experimental.sparse import BCSR
from scipy import sparse
from scipy.integrate import solve_ivp
from sksundae.cvode import CVODE

from benchmarks.peers import fields as given
from benchmarks.peers.cases import SAMPLE

jax.config.update("jax_enable_x64", True)

HORIZON = 1e6
STIFF = ("LSODA", "BDF", "Radau", "Kvaerno5")


class Setting(NamedTuple):
    method: str
    rtol: float
    atol: float
    epsilon: float


class OutOfTime(Exception):
    pass


def _each_start(solve):
    """``solve`` gives the final clock and state from one start, or None."""

    def times(case, setting, deadline=math.inf):
        k = given.constants(case.pq, setting.epsilon)
        for x0 in case.starts[:SAMPLE]:
            try:
                end = solve(case, given.initial_state(case.flow_name, x0), setting, k, deadline)
            except (OutOfTime, ArithmeticError, AssertionError, RuntimeError, ValueError):
                end = None
            yield (
                math.nan if end is None else end[1][-1] if given.by_norm(case.flow_name) else end[0]
            )

    return times


def _until(deadline, function):
    def guarded(*arguments):
        if time.perf_counter() > deadline:
            raise OutOfTime
        return function(*arguments)

    return function if deadline == math.inf else guarded


def _is_chain(case):
    matrix = case.objective.A
    return sparse.issparse(matrix) and not sparse.triu(matrix, 2).nnz


@functools.cache
def _in_numpy(objective, flow_name, n):
    functions = given.fields(flow_name, given.numpy_derivatives(objective)[0], n)
    return *functions, given.exact_jacobian(flow_name, objective, n)


@functools.cache
def _in_numba(objective, flow_name, n):
    """On large problems NumPy is as fast."""
    plain, matrix = _in_numpy(objective, flow_name, n), objective.A
    if n > 10:
        return plain
    if objective.expression:
        symbols, parts = given.slopes(objective)
        as_tuple = numba.njit(sympy.lambdify([symbols], tuple(parts), "math"))
        gradient = numba.njit(lambda x: np.array(as_tuple(x)))
    else:
        gradient = numba.njit(lambda x: matrix @ x)
    return *given.fields(flow_name, gradient, n, compiled=numba.njit), plain[2]


def _terminal(excess):
    def arrival(t, z):
        return excess(z)

    arrival.terminal = True
    return arrival


def _bands(jacobian):
    """A tridiagonal matrix, packed for LSODA."""
    above, below = np.append(0, jacobian.diagonal(1)), np.append(jacobian.diagonal(-1), 0)
    return np.array([above, jacobian.diagonal(), below])


@_each_start
def scipy_times(case, z0, setting, k, deadline):
    velocity, excess, jacobian = _in_numpy(case.objective, case.flow_name, case.starts.shape[1])
    options = {"rtol": setting.rtol, "atol": setting.atol, "events": _terminal(excess)}
    if setting.method == "LSODA" and sparse.issparse(case.objective.A):
        options |= {"lband": 1, "uband": 1, "jac": lambda t, z: _bands(jacobian(z, k))}
    elif setting.method in STIFF and jacobian:
        options["jac"] = lambda t, z: jacobian(z, k)
    field = _until(deadline, lambda t, z: velocity(z, k))
    found = solve_ivp(field, (0, HORIZON), z0, setting.method, **options)
    return (found.t[-1], found.y[:, -1]) if found.status == 1 else None


@_each_start
def cyrk_times(case, z0, setting, k, deadline):
    """Its interface for Numba has no events, so this is that for Python. It takes no Jacobian."""
    velocity, excess, _ = _in_numba(case.objective, case.flow_name, case.starts.shape[1])

    options = {"rtol": setting.rtol, "atol": setting.atol, "events": _terminal(excess)}
    if setting.method == "LSODA" and sparse.issparse(case.objective.A):
        options |= {"lband": 1, "uband": 1}

    def field(t, z):
        return velocity(z, k)

    def guarded(t, z):  # it ignores exceptions, but coasts quickly to the horizon
        return velocity(z, k) if time.perf_counter() < deadline else np.zeros(len(z))

    found = CyRK.pysolve_ivp(
        field if deadline == math.inf else guarded, (0.0, HORIZON), z0, setting.method, **options
    )
    return (found.t_events[0][0], found.y_events[0][:, 0]) if found.event_terminated else None


@_each_start
def cvode_times(case, z0, setting, k, deadline):
    velocity, excess, jacobian = _in_numba(case.objective, case.flow_name, case.starts.shape[1])

    def field(t, z, rate):
        if time.perf_counter() > deadline:
            raise OutOfTime
        rate[:] = velocity(z, k)

    def arrival(t, z, events):
        events[0] = excess(z)

    def fill(t, z, rate, matrix):
        matrix[:] = jacobian(z, k)

    method, _, algebra = setting.method.partition("-")
    options = {"rtol": setting.rtol, "atol": setting.atol, "max_num_steps": 10**8}
    if algebra == "band":  # three differences give its Jacobian, which in Python would be dense
        options |= {"linsolver": "band", "lband": 1, "uband": 1}
    elif algebra == "gmres":
        options |= {"linsolver": "gmres", "krylov_dim": 30}
    else:
        options |= {"linsolver": "lapackdense" if len(z0) > 99 else "dense", "jacfn": fill}
    solver = CVODE(field, method=method, eventsfn=arrival, num_events=1, **options)
    solver.init_step(0.0, z0)
    found = solver.step(HORIZON)
    return (found.t, found.y) if found.status == 2 else None


@functools.cache
def _in_torch(objective, flow_name, n):
    if objective.expression:
        symbols, parts = given.slopes(objective)
        listed = sympy.lambdify([symbols], parts, [{"sin": torch.sin, "cos": torch.cos}])
        return given.fields(flow_name, lambda x: torch.stack(listed(x)), n, torch.cat)
    return given.fields(
        flow_name, lambda x: torch.from_numpy(objective.A @ x.numpy()), n, torch.cat
    )


@_each_start
def torchdiffeq_times(case, z0, setting, k, deadline):
    velocity, excess = _in_torch(case.objective, case.flow_name, case.starts.shape[1])
    t, states = torchdiffeq.odeint_event(
        _until(deadline, lambda t, z: velocity(z, k)),
        torch.from_numpy(z0),
        torch.zeros((), dtype=torch.float64),
        event_fn=lambda t, z: excess(z),
        method=setting.method,
        rtol=setting.rtol,
        atol=setting.atol,
    )
    return float(t), states[-1].numpy()


@functools.cache
def _in_jax(objective, flow_name, n, method, is_batch):
    if objective.expression:
        listed = sympy.lambdify([given.slopes(objective)[0]], given.slopes(objective)[1], "jax")
        functions = given.fields(flow_name, lambda x: jnp.stack(listed(x)), n, jnp.concatenate)
    else:
        is_sparse = sparse.issparse(objective.A)
        matrix = BCSR.from_scipy_sparse(objective.A) if is_sparse else jnp.array(objective.A)
        functions = given.fields(flow_name, lambda x: matrix @ x, n, jnp.concatenate)

    def solve(z0, k, rtol, atol):
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, z, k: functions.velocity(z, k)),
            getattr(diffrax, method)(),
            0.0,
            HORIZON,
            None,
            z0,
            k,
            stepsize_controller=diffrax.PIDController(rtol, atol),
            event=diffrax.Event(
                lambda t, y, args, **_: functions.excess(y),
                optimistix.Bisection(1e-7, 1e-8, flip=True),
            ),
            adjoint=diffrax.ForwardMode(),
            max_steps=1000 if method in STIFF else 10_000,  # it cannot be stopped by a clock
            throw=False,
        )
        t = found.ys[0, -1] if given.by_norm(flow_name) else found.ts[0]
        return jnp.where(found.event_mask, t, jnp.nan)

    return jax.jit(jax.vmap(solve, (0, None, None, None)) if is_batch else solve)


def diffrax_times(case, setting, deadline=math.inf):
    z0 = np.array([given.initial_state(case.flow_name, x0) for x0 in case.starts[:SAMPLE]])
    is_batch, k = len(z0) > 1, given.constants(case.pq, setting.epsilon)
    solve = _in_jax(case.objective, case.flow_name, case.starts.shape[1], setting.method, is_batch)
    return np.ravel(np.asarray(solve(z0 if is_batch else z0[0], k, setting.rtol, setting.atol)))


PEERS = {
    "CyRK": cyrk_times,
    "SciPy": scipy_times,
    "CVODE": cvode_times,
    "diffrax": diffrax_times,
    "torchdiffeq": torchdiffeq_times,
}


def methods(peer, case):
    """Those that can run the case without a dense matrix of 10,000 rows."""
    if case.objective.is_callable:
        return ["DOP853", "RK45", "LSODA", "BDF"] if peer == "SciPy" else []
    every = {
        "CyRK": ["DOP853", "Tsit5", "LSODA", "BDF", "Radau"],
        "SciPy": ["DOP853", "RK45", "LSODA", "BDF", "Radau"],
        "CVODE": ["BDF", "Adams", *(["BDF-gmres"] if case.starts.shape[1] > 10 else [])],
        "diffrax": ["Tsit5", "Kvaerno5"],
        "torchdiffeq": ["dopri5"],
    }[peer]
    if not sparse.issparse(case.objective.A):
        return every
    fitting = [name for name in every if name not in (*STIFF, "Adams")]
    if _is_chain(case) and not given.by_norm(case.flow_name):
        banded = {"CyRK": ["LSODA"], "SciPy": ["LSODA", "BDF"], "CVODE": ["BDF-band"]}
        return banded.get(peer, []) + fitting
    return fitting
