"""`iterate`: a discrete method on a test function."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, array, count, number
from flowsim.definitions.flows.methods import Method, as_method
from flowsim.definitions.flows.registry import flow
from flowsim.definitions.problems.base import Problem
from flowsim.discrete import steps as stepping
from flowsim.results.iterates import Iterates
from flowsim.results.run import Status
from flowsim.simulation.assembly import assembled
from flowsim.simulation.calls import recorded
from flowsim.simulation.settings import DEFAULT_GTOL, checked_setup, problem_and_start
from flowsim.solvers.system import signals_at

MAX_STEPS = 10**7
_KEPT = 2000  # iterates at first, and as many again from the rest
_RUNAWAY = 1e150


def _step(method: Method, system: Any, gradients: stepping.Gradients, x0: Array) -> stepping.Step:
    if method.flow is None:
        return stepping.by_torch(method, gradients, x0)
    if method.implicit:
        return stepping.implicit_euler(system, method.flow.law, gradients)
    return stepping.explicit_euler(system, method.flow.law, gradients, len(x0))


def _will_leave(method: Method, problem: Problem, x: Array) -> bool:
    """Whether x is only passing a saddle: off its stable manifold, or about to be pushed off."""
    if problem.maximize or problem.facts.mu or not np.isfinite(hessian := problem.hessian(x)).all():
        return False
    curvatures, axes = np.linalg.eigh(hessian)
    unstable = axes[:, curvatures < -1e-6 * np.abs(curvatures).max()]
    is_noisy = bool(method.noise or method.temperature)
    return bool(unstable.size and (is_noisy or (problem.gradient(x) @ unstable).any()))


def _advanced(
    method: Method, step: stepping.Step, t: float, z: Array, h: float, noise: Callable[[], Array]
) -> Array | Status:
    """The next state, or why there is none."""
    if (moved := step(t, z, h)) is None:
        return Status.STALLED
    if spread := math.sqrt(method.noise**2 + 2 * method.temperature * h):
        kick = noise()
        moved[: len(kick)] += spread * kick
    if np.abs(moved).max() < _RUNAWAY:
        return moved
    is_undefined = np.isnan(moved).any() and np.abs(z).max() < 1e15
    return Status.NON_FINITE if is_undefined else Status.DIVERGENCE


@recorded()
def iterate(
    method: Method | Mapping[str, Any],
    problem: Problem | ArrayLike | None = None,
    x0: ArrayLike | None = None,
    *,
    steps: int = 10_000,
    gtol: float | None = DEFAULT_GTOL,
    v0: ArrayLike | None = None,
) -> Iterates:
    """Take so many ``steps``, unless the drive ‖r‖ falls to ``gtol`` first, away from a saddle."""
    method, steps = as_method(method), count("steps", steps, 1, MAX_STEPS)
    chosen = method.flow or flow("gradient")
    level = -1.0 if gtol is None else number("gtol", gtol, 0)
    problem, x0 = problem_and_start(chosen, problem, x0)
    setup = checked_setup(chosen, problem, start := array("x0", x0, 1), v0=v0)
    z, n, rng = chosen.initial_state(start, v0), len(start), np.random.default_rng(method.seed)
    gradients, stride = stepping.Gradients(problem, method, n, rng), 1 + steps // _KEPT
    t, sizes, rows, states = 0.0, [], [], []
    with np.errstate(all="ignore"), assembled(chosen.form, problem, z) as (system, *_):
        problem.check_start(start)
        step = _step(method, system, gradients, start)
        for k in itertools.count():
            sizes.append(math.hypot(*signals_at(system, t, z)[: system.drive_length]))
            row, h = (k, t, gradients.cost, sizes[-1]), method.step_at(k, steps)
            outcome: Array | Status = Status.HORIZON
            if sizes[-1] <= level and not _will_leave(method, problem, z[:n]):
                outcome = Status.SETTLED
            elif k < steps:
                outcome = _advanced(method, step, t, z, h, lambda: rng.standard_normal(n))
            if k <= _KEPT or k % stride == 0 or isinstance(outcome, Status):
                rows.append(row)
                states.append(z[:n])
            if isinstance(outcome, Status):
                status = outcome
                break
            t, z = t + h, outcome
        values = np.array([problem.value(x) for x in states])
    counts, times, costs, drives = np.transpose(rows)
    return Iterates(
        setup=dataclasses.replace(setup, flow=method.label, flow_recipe=None, options={}),
        name=method.name,
        status=status,
        k=counts.astype(np.int64),
        t=times,
        evaluations=costs,
        x=np.array(states),
        value=values,
        drive=drives,
        floor=float(np.max(sizes[3 * len(sizes) // 4 :])) if status == Status.HORIZON else math.nan,
        f_star=None if problem.maximize or chosen.problem else problem.f_star,
    )
