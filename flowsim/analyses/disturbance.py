"""`disturb`: ż = F + d, and the neighbourhood that the run settles into."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, count, number
from flowsim.definitions.flows.declaration import Flow, State, descend, joined
from flowsim.definitions.flows.fixed_time import momentum_field
from flowsim.definitions.flows.law import Law
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.systems.maps import Opaque, from_function, from_text, with_time
from flowsim.results.disturbance import Disturbance
from flowsim.results.path import Path
from flowsim.results.run import Run, Status
from flowsim.results.summary import snapped
from flowsim.simulation.assembly import assembled
from flowsim.simulation.calls import recorded
from flowsim.simulation.driver import FAILURES
from flowsim.simulation.settings import problem_and_start
from flowsim.simulation.single import simulate, unless_interrupted
from flowsim.solvers.catalogue import SOLVERS
from flowsim.solvers.control import Goal, Stepper, Stop
from flowsim.solvers.system import drives_and_rates
from flowsim.verification.constants.estimates import Side
from flowsim.verification.constants.proofs import global_curvature
from flowsim.verification.lyapunov import row_lengths

_SLICES = 400  # no step is longer than one of these, lest it pass over a pulse
_KEPT = 4000  # samples


def _as_map(d: Any, variables: Sequence[str], length: int) -> Callable[[Any, Any], Any]:
    """d as a function of (x, t), with a value for each component of the state."""
    if callable(d):
        function = with_time(d, alone="t")
        given = from_function(function, variables) or Opaque(function)
    else:
        texts = [d] if isinstance(d, str) or np.ndim(d) == 0 else np.array(d, dtype=object).tolist()
        given = from_text("d", texts, variables, {})[0]
    n, size = len(variables), len(given(np.ones(len(variables)), 0.0))
    if size not in (1, n, length):
        raise InputError(f"d must have one value, or one for each of the {n} variables, not {size}")
    return lambda x, t: np.append(
        np.resize(given(x, t), max(n, size)), [0] * (length - max(n, size))
    )


def _balance(law: Law, components: int, size: float) -> float:
    """The ‖r‖ beyond which r·law(r) exceeds ‖r‖·size, by the power-mean inequalities."""
    from scipy.optimize import brentq

    def excess(log: float) -> float:
        spread = 1 if law.by_norm else components
        terms = [(gain * min(1, spread ** ((1 - e) / 2)), e) for gain, e in law.terms]
        return float(sum(gain * np.exp(e * log) for gain, e in terms) - size)

    if excess(-640) >= 0 or not excess(230) > 0:
        return 0.0 if excess(-640) >= 0 else math.inf
    return math.exp(brentq(lambda log: min(excess(log), 1e300), -640, 230, xtol=1e-12))


def _bound(flow: Flow, problem: Problem, rest: Array, size: float) -> float | None:
    """V falls while ‖r‖ is above the balance; and under PL, μ·distance²/2 ≤ V ≤ ‖r‖²/(2m)."""
    guarantee = flow.guarantee
    is_descent = flow.field is descend or flow.field is momentum_field
    if not (guarantee and guarantee.proved and guarantee.needs == "pl" and is_descent):
        return None
    if problem.maximize or problem.facts.no_mu:
        return None
    curvature = global_curvature(problem, Side.whole(len(rest)), rest) or 0.0
    mu = problem.stated_mu or problem.facts.proved_mu or curvature
    # Along a valley of minimisers, a run may drift any distance from its point of rest.
    if mu <= 0 or (problem.is_quadratic(len(rest)) and curvature <= 0):
        return None
    m = min(1, mu) if flow.blocks else mu
    return _balance(flow.law, len(rest) * (1 + len(flow.blocks)), size) / math.sqrt(m * mu)


def _follow(stepper: Stepper, scale: float, end: float) -> Status:
    """Above ``scale``, errors are relative to r. Below it, r may cross zero or slide there."""
    for horizon in np.linspace(0, end, _SLICES + 1)[1:].tolist():
        while stepper.t < horizon:
            is_near = stepper.size <= 2 * scale
            level, ceiling = (-1.0, 3 * scale) if is_near else (scale, 1e305)
            stop = stepper.advance(Goal(level, ceiling, math.inf, horizon, 1e100, -1.0))
            if stop not in (Stop.BELOW, Stop.HORIZON) and not (is_near and stop == Stop.ABOVE):
                return FAILURES[stop]
    return Status.HORIZON


class _Course(NamedTuple):
    status: Status
    t: Array
    z: Array
    drive: Array  # ‖r‖
    size: float  # of d
    resolution: float  # of x


def _disturbed(flow: Flow, problem: Problem, calm: Run, d: Any, end: float, budget: int) -> _Course:
    z0, form, n, rtol = calm.path.start, flow.form, calm.dimension, calm.setup.options["rtol"]
    push = _as_map(d, calm.setup.variables, len(z0))
    size = float(np.max([math.hypot(*push(calm.final_x, t)) for t in np.linspace(0, end, 2000)]))
    if not math.isfinite(size):
        raise InputError("d must be finite at all times")

    def field(s: State, u: Any) -> Any:
        return joined(form.field(s, u)) + push(s.x, s.t)

    with assembled(dataclasses.replace(form, field=field), problem, z0) as (system, *_):
        rounding = 1e-10 * np.abs(calm.final_x).max() + 1e-30
        scale = max(
            min(_balance(flow.law, system.drive_length, size), size) or 1e-7 * size, rounding
        )
        stepper = SOLVERS["auto"].start(system, flow.law, z0, rtol, budget)
        status, path = _follow(stepper, scale, end), Path(z0, stepper.pieces)
        t, z = path.times(positions := path.samples()), path.states(positions)
        drive = row_lengths(drives_and_rates(system, flow.law, t[:, None], z)[0])
    met = (math.hypot(*push(z[k, :n], t[k])) for k in range(0, len(t), 1 + len(t) // 2000))
    return _Course(status, t, z, drive, max(size, *met), 1e-4 * rounding + 100 * rtol * scale)


@recorded()
def disturb(
    flow: Flow,
    problem: Problem | ArrayLike | None = None,
    x0: ArrayLike | None = None,
    *,
    d: Any,
    t_end: float | None = None,
    v0: ArrayLike | None = None,
    rtol: float = 1e-6,
    max_evaluations: int = 5_000_000,
) -> Disturbance:
    """Add a bounded disturbance to the flow, and measure the neighbourhood that it is held to.

    Args:
        d: Formulas in t, which may read the variables too; or a function d(t) or d(t, x). One
            value acts on every variable. Momentum is disturbed only if d is as long as the state.
        t_end: By default 20, or four times as long as the undisturbed run if that is more.
    """
    problem, x0 = problem_and_start(flow, problem, x0)
    calm = unless_interrupted(simulate(flow, problem, x0, rtol=rtol, v0=v0))
    usual = max(20.0, 4 * calm.duration if calm.status == Status.SETTLED else 0.0)
    end, budget = number("t_end", t_end or usual, 0), count("max_evaluations", max_evaluations)
    with np.errstate(all="ignore"):
        status, t, z, drive, size, resolution = _disturbed(flow, problem, calm, d, end, budget)
        x, rest = z[:, : calm.dimension], calm.final_x
        if status == Status.HORIZON:  # it may have been pushed into another basin
            other = unless_interrupted(simulate(flow, problem, x[-1], rtol=rtol)).final_x
            rest = rest if np.allclose(other, rest, 1e-9, 1e-9) else other
        distance = row_lengths(x - (rest := snapped(rest)))
        bound = _bound(flow, problem, rest, size)

    def greatest(values: Array, start: float, stop: float) -> float:
        is_met = (start * end <= t) & (t <= stop * end)
        return float(values[is_met].max()) if status == Status.HORIZON else math.nan

    radius, change = (
        greatest(distance, 0.5, 1),
        greatest(distance, 0.5, 0.75) - greatest(distance, 0.75, 1),
    )
    entries = t[np.flatnonzero(distance > 1.05 * radius + resolution) + 1]
    kept = np.append(np.arange(0, len(t) - 1, 1 + len(t) // _KEPT), -1)
    return Disturbance(
        setup=calm.setup,
        status=status,
        size=size,
        rest=rest,
        radius=radius,
        resolution=resolution,
        drive=greatest(drive, 0.5, 1),
        entry_time=float(entries.max(initial=0 * radius)),
        is_steady=bool(abs(change) <= 0.1 * radius + resolution),
        bound=bound,
        t=t[kept],
        x=x[kept],
        distance=distance[kept],
    )
