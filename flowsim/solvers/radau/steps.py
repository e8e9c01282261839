"""The compiled loop: choose a step, solve it, judge it and record it."""

import math

from flowsim.arguments import Array
from flowsim.compiled.jit import entry, inlined, kernel
from flowsim.compiled.linear import multiply, norm
from flowsim.compiled.tape import Indices
from flowsim.solvers.control import (
    Goal,
    Stop,
    growth_per_step,
    measure_noise,
    next_step_factor,
    reason_to_stop,
    resolves_growth,
    rounding_share,
    slack,
    stays_in_basin,
)
from flowsim.solvers.radau.errors import local_error, transport_error
from flowsim.solvers.radau.stages import place, solve_stages
from flowsim.solvers.radau.tableau import DENSE, NODES, interpolate
from flowsim.solvers.radau.workspace import Graph, Progress, Work
from flowsim.solvers.system import (
    EPSILON,
    System,
    differentiate_field,
    differentiate_signals,
    evaluate_field,
    evaluate_signals,
    has_constant_jacobian,
)


@inlined
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def _find_feedback(entries: Indices, slopes: Array, jacobian: Array, feedback: Array) -> bool:
    """K = −H·∂F/∂u. Returns whether H is finite."""
    m, signals = len(feedback), jacobian.shape[1]
    for j in range(m):
        for i in range(m):
            feedback[j, i] = 0.0
    for e in range(len(entries)):
        j = entries[e, 1] - signals
        for i in range(m if 0 <= j < m else 0):
            feedback[j, i] -= jacobian[entries[e, 0], i] * slopes[e]
    total = 0.0
    for j in range(len(jacobian)):
        for i in range(signals):
            total += 0 * jacobian[j, i]
    return total == 0


@inlined
def _resolves_growth(system: System, graph: Graph, work: Work, s: int, h: float) -> bool:
    inertia = work.y_scratch[: len(work.feedback)]
    for i in range(len(inertia)):
        point = graph.points[s, i if graph.law.group == 1 else 0]
        inertia[i] = point.size / (point.push + point.jump) if graph.channels[s, i] != 0 else -1.0
    span = h / growth_per_step(work.progress[0].rtol)
    return resolves_growth(work.feedback, inertia, span, slack(system), work.square)


@inlined
def _take_stock(graph: Graph, work: Work) -> None:
    progress, m = work.progress[0], len(work.feedback)
    progress.size = norm(graph.channels[0], 0, m)
    measure_noise(work.jacobians[0], work.z, work.noise)
    progress.rounding = rounding_share(graph.channels[0], work.noise, m, progress.size)


@inlined
def _prepare(system: System, graph: Graph, work: Work) -> bool:
    """Evaluate the system at node 0. Returns whether a step can start from there."""
    progress = work.progress[0]
    evaluate_signals(system, progress.t, work.z, work.signals[0])
    differentiate_signals(system.gradient, system.signals, work.hessian, work.jacobians[0])
    progress.evaluations += 1
    if progress.last_h == 0:  # later on, the channels know a sliding u better than law(r) does
        _copy(work.signals[0], graph.channels[0])
        for i in range(len(work.noise)):
            work.y_scratch[i] = 0.0
        for group in range(len(graph.mix)):
            graph.mix[group] = 0.0
        for j in range(len(work.noise), graph.channels.shape[1]):
            graph.channels[0, j] = 0.0
        place(graph, 0, work.y_scratch)
    evaluate_field(system.field, progress.t, graph.channels[0], work.velocity[0])
    differentiate_field(system.field, work.field_slopes[0])
    finite = _find_feedback(
        system.field.entries, work.field_slopes[0], work.jacobians[0], work.feedback
    )
    _take_stock(graph, work)
    speed = norm(work.velocity[0], 0, len(work.z))
    if progress.last_h == 0:
        progress.decade_size = progress.size
        progress.h = 1e-3 * max(norm(work.z, 0, len(work.z)), 1.0) / speed if speed > 0 else 1e-3
    return finite and math.isfinite(speed + progress.size)


@inlined
def _limit_step(system: System, graph: Graph, work: Work, goal: Goal) -> float:
    progress, m = work.progress[0], len(work.feedback)
    h = min(progress.h, goal.horizon - progress.t)
    if goal.level >= 0:
        move, change = work.z_scratch[0], work.y_scratch
        for i in range(len(move)):
            move[i] = h * work.velocity[0, i]
        multiply(work.jacobians[0], move, change)
        folds = 0.0  # by how many e-folds ‖r‖ would fall, at its present rate
        for i in range(m):
            folds -= graph.channels[0, i] / progress.size * change[i] / progress.size
        # At exponent e, r would arrive after 1/(1 − e) such e-folds. Stop short of that.
        most = min(2.3, 0.85 / max(1 - graph.law.lowest, 1e-3)) if progress.last_h > 0 else 0.1
        if folds > most:
            h *= most / folds
    while h > 0 and not _resolves_growth(system, graph, work, 0, h):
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
    """The share of the step after which ‖r‖ first meets ``level``, or 2 if it does not."""
    first = 1
    while first < 4 and norm(channels[first], 0, len(r)) > level:
        first += 1
    if first == 4:
        return 2.0
    before, after = NODES[first - 1], NODES[first]
    for _ in range(45):
        middle = 0.5 * (before + after)
        for i in range(len(r)):
            r[i] = interpolate(channels, i, middle)
        before, after = (middle, after) if norm(r, 0, len(r)) > level else (before, middle)
    return after


@inlined
def _lands_well(graph: Graph, work: Work, goal: Goal, h: float) -> bool:
    """Interpolation is most accurate near the step's end, so a step that overshoots is redone."""
    progress, m = work.progress[0], len(work.feedback)
    share = _crossing(graph.channels, goal.level, work.y_scratch[:m]) if goal.exact else 2.0
    if share < 0.97 and progress.landings < 4:
        progress.landings += 1
        progress.h = h * share * 1.005
        return False
    progress.overshoot = max(0.0, 1 - share)
    return True


@inlined
def _attempt(system: System, graph: Graph, work: Work, goal: Goal, h: float) -> int:
    """Try a step, and set the size of the next. Returns GOING if it is good."""
    progress, m = work.progress[0], len(work.feedback)
    tolerance = _tolerance(progress)
    scale = progress.size if goal.level >= 0 else goal.ceiling
    progress.h = 0.4 * h
    outcome = solve_stages(system, graph, work, h, 0.1 * tolerance, scale)
    if outcome != Stop.GOING.value:
        return outcome
    size = norm(graph.channels[3], 0, m)
    if goal.level >= 0 and size < 0.01 * progress.size:
        return Stop.STALLED.value
    error = local_error(graph, work, h, max(scale, size)) / tolerance
    if not error <= 1:
        progress.h = h * max(0.2, 0.8 * error**-0.25) if math.isfinite(error) else 0.2 * h
        return Stop.STALLED.value
    if not has_constant_jacobian(system):
        for s in range(1, 4):
            before, after = work.signals[0], work.signals[s]
            if not stays_in_basin(work.jacobians[0], work.moves[s], before, after, work.noise):
                progress.h = 0.6 * h
                return Stop.STALLED.value
    if not _lands_well(graph, work, goal, h):
        return Stop.STALLED.value
    outcome = _judge_end(system, graph, work, h)
    if outcome == Stop.GOING.value:
        ratio = h / progress.last_h if progress.last_h > 0 else 1.0
        progress.h = h * next_step_factor(error, progress.last_error, ratio)
        progress.last_error = error
    return outcome


@inlined
def _judge_end(system: System, graph: Graph, work: Work, h: float) -> int:
    """Linearise at the step's end, and make sure that it is no spurious root."""
    entries, end = system.field.entries, 0 if has_constant_jacobian(system) else 3
    if end:
        differentiate_signals(system.gradient, system.signals, work.hessian, work.jacobians[3])
    differentiate_field(system.field, work.field_slopes[3])
    if not _find_feedback(entries, work.field_slopes[3], work.jacobians[end], work.feedback):
        outcome = Stop.NON_FINITE.value
    elif not _resolves_growth(system, graph, work, 3, 0.5 * h):
        outcome = Stop.STALLED.value
    else:
        return Stop.GOING.value
    _find_feedback(entries, work.field_slopes[0], work.jacobians[0], work.feedback)
    return outcome


@inlined
def _record(work: Work, h: float, times: Array, polynomials: Array) -> None:
    progress = work.progress[0]
    step = progress.recorded
    times[step, 0], times[step, 1] = progress.t, h
    for i in range(len(work.z)):
        polynomials[step, 0, i] = work.z[i]
        for j in range(4):
            total = 0.0
            for k in range(4):
                total += DENSE[j, k] * (h * work.velocity[k, i])
            polynomials[step, j + 1, i] = total
    progress.recorded += 1


@inlined
def _accept(system: System, graph: Graph, work: Work, goal: Goal, h: float) -> None:
    """Make node 3 the start of the next step."""
    progress, z = work.progress[0], work.z
    progress.t = goal.horizon if h >= goal.horizon - progress.t else progress.t + h
    progress.last_h = h
    for i in range(len(z)):
        before, move = z[i], work.moves[3, i] + work.z_low[i]
        z[i] = before + move
        work.z_low[i] = (before - z[i]) + move
    for s in range(4):
        _copy(graph.channels[s], work.last_channels[s])
    _copy(graph.channels[3], graph.channels[0])
    _copy(work.signals[3], work.signals[0])
    _copy(work.velocity[3], work.velocity[0])
    _copy(work.field_slopes[3], work.field_slopes[0])
    for j in range(0 if has_constant_jacobian(system) else len(z)):
        _copy(work.jacobians[3, j], work.jacobians[0, j])
    for group in range(len(graph.mix)):
        graph.points[0, group] = graph.points[3, group]
    _take_stock(graph, work)
    progress.decade_age += h
    if progress.size < 0.1 * progress.decade_size:
        progress.last_decade, progress.decade_age = progress.decade_age, 0.0
        progress.decade_size = progress.size


@inlined
def _barely_moves(work: Work, h: float) -> bool:
    for i in range(len(work.z)):
        if abs(h * work.velocity[0, i]) > 4 * EPSILON * abs(work.z[i]):
            return False
    return True


@entry
def advance(
    system: System, graph: Graph, work: Work, goal: Goal, times: Array, polynomials: Array
) -> int:
    """Step until there is a reason to stop. GOING means that the path's buffers are full."""
    progress = work.progress[0]
    usable, failure = True, Stop.STALLED.value
    if not progress.ready:
        usable = progress.ready = _prepare(system, graph, work)
    pause = progress.evaluations + 30 * len(times)  # rejected steps take time too
    while True:
        radius = norm(work.z, 0, len(work.z))
        reason = reason_to_stop(goal, progress.t, radius, progress.size, progress.rounding)
        if not usable and reason != Stop.BELOW.value:
            return Stop.NON_FINITE.value
        if reason != Stop.GOING.value:
            return reason
        if progress.evaluations >= progress.budget:
            return Stop.BUDGET.value
        if progress.recorded == len(times) or progress.evaluations > pause:
            return Stop.GOING.value
        h = _limit_step(system, graph, work, goal)
        if not 1e-315 < h < math.inf:
            return failure
        outcome = _attempt(system, graph, work, goal, h)
        if outcome == Stop.GOING.value:
            transport_error(system, graph, work, h)
            _record(work, h, times, polynomials)
            _accept(system, graph, work, goal, h)
            if progress.overshoot > 0:
                return Stop.BELOW.value
        else:
            failure = outcome
            if outcome == Stop.NON_FINITE.value and _barely_moves(work, h):
                return failure
