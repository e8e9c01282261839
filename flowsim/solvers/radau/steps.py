"""The compiled loop: choose a step, solve it, judge it and record it."""

import math

from flowsim.compiled.callback import drift
from flowsim.compiled.jit import entry, inlined, kernel
from flowsim.compiled.lanes import all_of, lane, load, norms, store
from flowsim.compiled.patterns import multiply
from flowsim.core.arguments import Array
from flowsim.solvers.control import Goal, Stop, next_step_factor, reason_to_stop, stays_in_basin
from flowsim.solvers.radau.errors import crossing_error, local_error, transport_error
from flowsim.solvers.radau.nodes import adopt_end, is_stable, linearise_end, observe_noise, prepare
from flowsim.solvers.radau.stages import solve_stages
from flowsim.solvers.radau.tableau import DENSE, NODES, combine, interpolate
from flowsim.solvers.radau.workspace import Progress, Work
from flowsim.solvers.system import EPSILON, System, has_constant_jacobian


@inlined
def _is_linear(system: System) -> bool:
    return has_constant_jacobian(system) and system.field.constant


@inlined
def _limit_step(system: System, work: Work, goal: Goal) -> float:
    progress, start = work.progress[0], work.start
    h = min(progress.h, goal.horizon - progress.t)
    if goal.level >= 0:
        for j in range(len(start.z)):
            store(work.scratch.z, j, h * start.velocity[j])
        multiply(system.pattern, start.jacobian, work.scratch.z, work.scratch.y, False)
        folds = 0.0  # by how many e-folds ‖r‖ would fall, at its present rate
        for i in range(system.drive_length):
            folds -= start.channels[i, 3] / progress.size * work.scratch.y[i, 3]
        folds /= progress.size
        # At exponent e, r would arrive after 1/(1 − e) such e-folds. Stop short of that.
        most = min(2.3, 0.85 / max(1 - work.graph.law.lowest, 1e-3)) if progress.last_h > 0 else 0.1
        if folds > most:
            h *= most / folds
    while h > 0 and not (
        progress.monotone
        or is_stable(system, work, start.feedback, start.points, start.channels, h)
    ):
        h *= 0.7
    return h


@inlined
def _tolerance(progress: Progress) -> float:
    """An error in r shifts the time by as much of the present time scale.

    So once that scale is a small share of the time elapsed, the tolerance can be relaxed.
    """
    recent = progress.last_decade + progress.decade_age
    relaxed = progress.rtol * 0.3 * progress.t / recent if progress.t > 0 else 0.0
    return max(progress.rtol, min(relaxed, 1e-3))


@kernel
def _crossing(channels: Array, level: float, r: Array) -> float:
    """The share of the step after which ‖r‖ first meets ``level``, given that a stage does."""
    theta = load(NODES, 0)
    for _ in range(30):
        for i in range(len(r)):
            store(r, i, interpolate(load(channels, i), theta))
        sizes, first = norms(r, 0, len(r)), 1
        while first < 3 and lane(sizes, first) > level:
            first += 1
        before, after = lane(theta, first - 1), lane(theta, first)
        theta = before + (after - before) * load(NODES, 0)
    return lane(theta, 3)


@inlined
def _lands_well(work: Work, goal: Goal, h: float) -> bool:
    """Interpolation is most accurate near the step's end, so a step that overshoots is redone."""
    progress, m = work.progress[0], len(work.start.own_feedback)
    progress.overshoot = 0.0
    if all_of(norms(work.graph.channels, 0, m) > goal.mark):
        return True
    share = _crossing(work.graph.channels, goal.mark, work.stages.residual[:m])
    if share < 0.97 and progress.landings < 4:
        progress.landings += 1
        progress.h = h * share * 1.005
        return False
    progress.overshoot = 1 - share
    return True


@inlined
def _judge_end(system: System, work: Work, h: float) -> int:
    """Linearise at the step's end, and make sure that it is no spurious root."""
    graph, feedback = work.graph, work.stages.end_feedback
    if not (_is_linear(system) or linearise_end(system, work)):
        return Stop.NON_FINITE.value
    if work.progress[0].end_monotone or is_stable(
        system, work, feedback, graph.points, graph.channels, 0.5 * h
    ):
        return Stop.GOING.value
    return Stop.STALLED.value


@kernel
def _attempt(system: System, work: Work, goal: Goal, h: float) -> int:
    """Try a step, and set the size of the next. Returns GOING if it is good."""
    progress, start, stages = work.progress[0], work.start, work.stages
    tolerance = _tolerance(progress)
    scale = progress.size if goal.level >= 0 else goal.ceiling
    progress.h = 0.4 * h
    outcome = solve_stages(system, work, h, 0.1 * tolerance, scale)
    if outcome != Stop.GOING.value:
        return outcome
    size = lane(norms(work.graph.channels, 0, system.drive_length), 3)
    if goal.level >= 0 and size < 0.01 * progress.size:
        return Stop.STALLED.value
    error = local_error(system, work, h, max(scale, size)) / tolerance
    if not error <= 1:
        progress.h = h * max(0.2, 0.8 * error**-0.25) if math.isfinite(error) else 0.2 * h
        return Stop.STALLED.value
    if not has_constant_jacobian(system) and not stays_in_basin(
        system.pattern,
        start.jacobian,
        stages.moves,
        start.signals,
        stages.signals,
        start.noise,
        work.scratch.basin,
    ):
        progress.h = 0.6 * h
        return Stop.STALLED.value
    if not _lands_well(work, goal, h):
        return Stop.STALLED.value
    outcome = _judge_end(system, work, h)
    if outcome == Stop.GOING.value:
        ratio = h / progress.last_h if progress.last_h > 0 else 1.0
        progress.h = h * next_step_factor(error, progress.last_error, ratio)
        progress.last_error = error
        # On a step that changes r by little more than its rounding, whatever slides chatters, and
        # keeps the next step as short.
        is_idle = abs(size - progress.size) < 100 * progress.rounding * size < 1e-6 * size
        progress.idle_steps = progress.idle_steps + 1 if is_idle else 0
        if progress.idle_steps % 30 == 29 and error < 1e-3:
            progress.h = 1e4 * h
    return outcome


@inlined
def _record(work: Work, h: float, times: Array, polynomials: Array) -> None:
    progress = work.progress[0]
    step = progress.recorded
    times[step, 0], times[step, 1] = progress.t, h
    for i in range(len(work.start.z)):
        coefficients = combine(DENSE, h * load(work.stages.velocity, i))
        polynomials[step, 0, i] = work.start.z[i]
        for j in range(4):
            polynomials[step, j + 1, i] = lane(coefficients, j)
    progress.recorded += 1


@inlined
def _accept(system: System, work: Work, goal: Goal, h: float) -> None:
    progress, z, z_low = work.progress[0], work.start.z, work.start.z_low
    progress.t = goal.horizon if h >= goal.horizon - progress.t else progress.t + h
    progress.last_h = h
    for i in range(len(z)):
        before, move = z[i], work.stages.moves[i, 3] + z_low[i]
        z[i] = before + move
        z_low[i] = (before - z[i]) + move
    if not has_constant_jacobian(system):
        observe_noise(system, work)
    adopt_end(system.pattern, work)
    progress.decade_age += h
    if progress.size < 0.1 * progress.decade_size:
        progress.last_decade, progress.decade_age = progress.decade_age, 0.0
        progress.decade_size = progress.size


@inlined
def _barely_moves(work: Work, h: float) -> bool:
    for i in range(len(work.start.z)):
        if abs(h * work.start.velocity[i]) > 4 * EPSILON * abs(work.start.z[i]):
            return False
    return True


@entry
def advance(system: System, work: Work, goal: Goal, times: Array, polynomials: Array) -> int:
    """Step until there is a reason to stop. GOING means that it should be called again."""
    progress = work.progress[0]
    usable, failure = True, Stop.STALLED.value
    if not progress.ready:
        usable = progress.ready = prepare(system, work)
    pause = progress.evaluations + 30 * len(times)  # rejected steps take time too
    while True:
        radius = 0.0
        for value in work.start.z:
            radius = max(radius, abs(value))
        reason = reason_to_stop(goal, progress.t, radius, progress.size, progress.rounding)
        if not usable and reason != Stop.BELOW.value:
            return Stop.NON_FINITE.value
        if reason != Stop.GOING.value:
            return reason
        if progress.evaluations >= progress.budget:
            return Stop.BUDGET.value
        if progress.recorded == len(times) or progress.evaluations > pause:
            return Stop.GOING.value
        h = _limit_step(system, work, goal)
        if not 1e-315 < h < math.inf:
            return failure
        outcome = _attempt(system, work, goal, h)
        if outcome == Stop.GOING.value:
            progress.rejections = 0
            transport_error(system, work)
            _record(work, h, times, polynomials)
            _accept(system, work, goal, h)
            if progress.overshoot > 0 or progress.size <= max(goal.level, goal.mark):
                progress.crossing_error = crossing_error(system, work)
                return Stop.BELOW.value
        else:
            failure = outcome
            if outcome == Stop.NON_FINITE.value and _barely_moves(work, h):
                return failure
            progress.rejections += 1
            if (
                progress.rejections == 4 and progress.last_h > 0 and drift(system.gradient) > 0
            ):  # H may be to blame
                progress.ready = False
                return Stop.GOING.value
