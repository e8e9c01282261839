"""`step_sizes`: how far Euler's methods stay from a flow, and where they stop working."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.compiled import tape as tapes
from flowsim.core.arguments import Array, InputError, array, count, number
from flowsim.definitions.flows.declaration import Flow, descend
from flowsim.definitions.flows.methods import method
from flowsim.definitions.problems.base import Problem
from flowsim.discrete.iteration import MAX_STEPS, iterate
from flowsim.results.run import Run, Status
from flowsim.results.step_sizes import Euler, StepSizes
from flowsim.simulation.assembly import assembled
from flowsim.simulation.calls import recorded
from flowsim.simulation.single import simulate, unless_interrupted
from flowsim.solvers.system import drives_and_rates
from flowsim.verification.lyapunov import row_lengths
from flowsim.verification.worst_case.ascent import random_directions, unit

_DISTANCES = 10.0 ** np.array([0, 1, 2, 4, 8, 16, 32, 64, 128])
_TRIAL_STEPS = 300


def _euler(
    flow: Flow, problem: Problem, exact: Run, sizes: Array, most: int, implicit: bool
) -> Euler:
    gtol, rows, reach = exact.setup.options["gtol"], [], np.full(len(_DISTANCES), math.nan)
    for h in sizes.tolist():
        steps = min(most, 200 + math.ceil(2 * exact.stop_time / h))
        take = functools.partial(
            iterate, method(flow, h, implicit=implicit), problem, exact.x0, steps=steps
        )
        run = take(gtol=gtol if implicit else None)
        # An explicit run may dip below gtol by chance, on its way to chattering above it.
        needed = (
            run.steps_to_tol if implicit or not run.floor <= gtol else take(gtol=gtol).steps_to_tol
        )
        is_whole = run.status == Status.SETTLED or (
            run.status == Status.HORIZON and run.t[-1] > exact.stop_time
        )
        gaps = row_lengths(run.x - exact(np.minimum(run.t, exact.stop_time)))
        error, floor = (gaps.max(), run.floor) if is_whole else (math.nan, math.nan)
        rows.append((error, floor, needed))
    way, longest = unit(exact.x0 - exact.final_x), method(flow, sizes.max(), implicit=implicit)
    for k, distance in enumerate(_DISTANCES):
        try:
            run = iterate(
                longest, problem, exact.final_x + distance * way, steps=min(most, 2000), gtol=gtol
            )
        except InputError:  # outside the domain
            break
        if run.steps_to_tol is None:
            break
        reach[k] = run.steps_to_tol
    errors, floors, counts = np.array(rows, dtype=float).T
    return Euler(errors, floors, counts, reach)


def _safe_step(flow: Flow, problem: Problem, starts: Array, guess: float) -> float:
    """The largest step under which ‖r‖ ends below its greatest initial value, from every start."""
    n, z0 = starts.shape[1], np.array([flow.initial_state(x) for x in starts])
    with assembled(flow.form, problem, z0[0]) as (system, *_):

        def are_safe(sizes: Array) -> Any:
            h, z = np.repeat(sizes, len(z0))[:, None], np.tile(z0, (len(sizes), 1))
            drives = np.empty((_TRIAL_STEPS, len(z)))
            for k in range(_TRIAL_STEPS):
                g = tapes.values(system.gradient, z[:, :n])
                r, rates = drives_and_rates(system, flow.law, k * h, z, g)
                drives[k], z = row_lengths(r), z + h * rates
            are_in = drives[_TRIAL_STEPS // 2 :].max(axis=0) < np.nanmax(drives[0]) * (1 - 1e-12)
            return are_in.reshape(len(sizes), -1).all(axis=1)

        sizes = guess * np.geomspace(1e-6, 1e6, 13)
        for _ in range(5):
            safe = np.flatnonzero(are_safe(sizes))
            if not safe.size or safe[-1] == len(sizes) - 1:
                return math.inf if safe.size else math.nan
            sizes = np.geomspace(sizes[safe[-1]], sizes[safe[-1] + 1], 9)
    return float(sizes[0])


def _predictions(flow: Flow, curvature: float, sizes: Array, radius: float) -> tuple[Array, float]:
    """Explicit Euler has a cycle of two where h·λ·law(g) = 2g: once for each extreme term."""
    (c1, low), (c2, high) = (pick(flow.law.terms, key=lambda term: term[1]) for pick in (min, max))
    if flow.field is not descend or not curvature > 0:
        return np.full(len(sizes), math.nan), math.nan
    floors = (sizes * curvature * c1 / 2) ** (1 / (1 - low)) if low < 1 else 0 * sizes
    return floors, 2 / (curvature * c2 * (curvature * radius) ** (high - 1))


@recorded()
def step_sizes(
    flow: Flow,
    problem: Problem,
    x0: ArrayLike,
    *,
    steps: ArrayLike | None = None,
    gtol: float = 1e-6,
    radius: float | None = None,
    max_steps: int = 20_000,
) -> StepSizes:
    """Explicit and implicit Euler against the exact flow, for several step sizes.

    Args:
        steps: Their sizes. By default from a thousandth to a tenth of the flow's time to ``gtol``.
        radius: Of the ball of starts for the largest safe step; by default out to ``x0``.
    """
    exact = unless_interrupted(simulate(flow, problem, x0, gtol=gtol, rtol=1e-9))
    if exact.status != Status.SETTLED or exact.stop_time == 0:
        raise InputError(f"the flow must take some time to settle from x0. {exact.message}")
    usual = [float(f"{exact.stop_time * share:.2g}") for share in np.geomspace(1e-3, 0.1, 7)]
    sizes = array("steps", usual if steps is None else steps, 1)
    most = count("max_steps", max_steps, 1, MAX_STEPS)
    number("the least of steps", sizes.min(), 0)
    centre, n = exact.final_x, exact.dimension
    radius = math.dist(exact.x0, centre) if radius is None else number("radius", radius, 0)
    with np.errstate(all="ignore"):  # runs diverge
        spectrum, axes = np.linalg.eigh(problem.hessian(centre))
        ways = [axes[:, -1], -axes[:, -1], *random_directions(n, 16, np.random.default_rng(0))]
        floors, predicted = _predictions(flow, float(spectrum[-1]), sizes, radius)
        guess = predicted if 0 < predicted < math.inf else 1e-3 * exact.stop_time
        safe = _safe_step(flow, problem, centre + radius * np.array(ways), guess)
        explicit, implicit = (
            _euler(flow, problem, exact, sizes, most, way) for way in (False, True)
        )
    return StepSizes(
        setup=exact.setup,
        sizes=sizes,
        distances=_DISTANCES.copy(),
        explicit=explicit,
        implicit=implicit,
        predicted_floor=floors,
        radius=radius,
        safe_step=safe,
        predicted_safe_step=predicted,
    )
