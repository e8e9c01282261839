"""The stage equations, and Newton's iteration on them.

The unknowns of stage s are its signals, with the drive addressed by w on the graph of the law:

    yₛ(wₛ) = Y(z + h·Σₖ aₛₖ·F(yₖ, uₖ))
"""

import math

from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import (
    all_of,
    fill,
    lane,
    larger,
    largest,
    load,
    magnitude,
    norms,
    store,
    total,
    where,
)
from flowsim.compiled.patterns import Pattern, multiply
from flowsim.compiled.tape import differentiate
from flowsim.core.arguments import Array
from flowsim.solvers.control import Stop
from flowsim.solvers.radau import matrix
from flowsim.solvers.radau.blocks import factor
from flowsim.solvers.radau.graph import POINT_ROWS, SIZE, STRENGTH, project, strength
from flowsim.solvers.radau.krylov import solve_linear
from flowsim.solvers.radau.tableau import COLLOCATION, DEFECT, NODES, combine, interpolate, is_stage
from flowsim.solvers.radau.workspace import Graph, Stages, Start, Work
from flowsim.solvers.system import (
    EPSILON,
    System,
    chain_rule,
    differentiate_tapes,
    evaluate_field,
    evaluate_signals,
    has_stage_jacobians,
)

MAX_ITERATIONS = 10


@kernel
def place(graph: Graph, shift: Array, slack: float) -> None:
    """Put the channels on the graph, at their present w less ``shift``."""
    law, channels, w, signals = graph.law, graph.channels, graph.normal, len(shift)
    for i in range(len(w), signals):
        store(channels, i, load(channels, i) - load(shift, i))
    for group in range(len(graph.mix)):
        c, point = graph.mix[group], graph.points[group]
        first, stop = group * law.group, (group + 1) * law.group
        for i in range(first, stop):
            store(w, i, load(channels, i) + c * load(channels, signals + i) - load(shift, i))
        length = magnitude(load(w, first)) if law.group == 1 else norms(w, first, stop)
        project(law, group, point, c, length, slack)
        for i in range(first, stop):
            direction = where(length <= 0.0, 0.0, load(w, i) / length)
            store(w, i, direction)
            store(channels, i, load(point, SIZE) * direction)
            store(channels, signals + i, load(point, STRENGTH) * direction)


@inlined
def _choose_mix(graph: Graph, start: Start, h: float, scale: float) -> None:
    """c ≈ 0.3·h·|Kᵢᵢ| makes the diagonal of the stage matrix close to 1, whatever r is."""
    law = graph.law
    for group in range(len(graph.mix)):
        own = 0.0
        for i in range(group * law.group, (group + 1) * law.group):
            own = max(own, abs(start.own_feedback[i]), 0.01 * start.most_feedback[i])
        c = 0.3 * h * own
        if law.group > 1 or own == 0:
            push = strength(law, group, scale)
            # A norm law has one c for stiff and slow directions alike, and the slow ones matter.
            c = min(c, scale / push) if own > 0 else 1e-8 * scale / push
        graph.mix[group] = max(c, 1e-305)


@inlined
def _predict(work: Work, h: float) -> None:
    """Extrapolate the last step's channels."""
    start, graph, last_h = work.start, work.graph, work.progress[0].last_h
    theta = 1.0 + load(NODES, 0) * (h / last_h)
    for j in range(len(graph.channels)):
        past = load(start.channels, j)
        guess, spread = interpolate(past, theta), largest(magnitude(past - lane(past, 0)))
        is_smooth = h < 10 * last_h and abs(total(load(DEFECT, 0) * past)) < 0.2 * spread
        usable = is_stage() & (magnitude(guess) < (math.inf if is_smooth else 0.0))
        store(graph.channels, j, where(usable, guess, start.channels[j, 3]))
    for group in range(len(graph.mix)):
        for row in range(POINT_ROWS):
            store(graph.points[group], row, start.points[group, row, 3])
    for i in range(len(work.stages.residual)):
        store(work.stages.residual, i, 0.0)


@inlined
def _evaluate(system: System, work: Work, h: float) -> None:
    """The velocities, moves, signals and residual that follow from the channels."""
    start, stages, point = work.start, work.stages, work.scratch.z
    t = work.progress[0].t + load(NODES, 0) * h
    evaluate_field(system.field, t, work.graph.channels, stages.velocity)
    for i in range(len(point)):
        move = combine(COLLOCATION, h * load(stages.velocity, i))
        store(stages.moves, i, move)
        store(point, i, start.z[i] + (move + start.z_low[i]))
    evaluate_signals(system, t, point, stages.signals, 1)
    for i in range(len(point)):  # what the rounding of each point lost
        store(point, i, (start.z[i] - load(point, i)) + (load(stages.moves, i) + start.z_low[i]))
    multiply(system.pattern, start.jacobian, point, work.scratch.y, False)
    for i in range(len(stages.signals)):
        signal = load(stages.signals, i) + load(work.scratch.y, i)
        store(stages.signals, i, signal)
        store(stages.residual, i, where(is_stage(), load(work.graph.channels, i) - signal, 0.0))
    work.progress[0].evaluations += 3


@inlined
def _set_allowances(pattern: Pattern, work: Work, tolerance: float, scale: float) -> None:
    """For each signal, the residual that rounding explains, and the weight of any more."""
    start, channels, floors, weights = (
        work.start,
        work.graph.channels,
        work.stages.floors,
        work.stages.weights,
    )
    m, signals, change = len(start.own_feedback), len(start.noise), 0.0
    others = largest(norms(channels, m, signals)) if signals > m else 0.0
    for j in range(len(start.z)):
        store(work.scratch.z, j, magnitude(load(work.stages.moves, j)))
    multiply(pattern, start.jacobian, work.scratch.z, work.scratch.y, True)
    for i in range(signals):
        reach = work.scratch.y[i, 3]
        change = max(change, reach)
        floors[i] = 2 * start.noise[i] + 8 * EPSILON * (reach + abs(channels[i, 0]))
    for i in range(signals):
        size = scale if i < m else others
        if i < m and start.own_feedback[i] < 0:
            # However small, a component that feeds its own growth decides when a saddle is left.
            own = largest(magnitude(load(channels, i)))
            size = min(size, own) if own > 0 else size
        # On a very short step any u would pass the tolerance, and the steps would chatter.
        allowed = min(tolerance * size, 1e-4 * change) if change > 0 else tolerance * size
        weights[i] = 1 / (allowed + 1e-305)


@inlined
def _residual_size(stages: Stages) -> tuple[float, float]:
    """In units of what is allowed: the part beyond rounding, or NaN if not finite; and all."""
    beyond = whole = poison = fill(0.0)
    for i in range(len(stages.residual)):
        residual = magnitude(load(stages.residual, i))
        beyond = larger((residual - stages.floors[i]) * stages.weights[i], beyond)
        whole = larger(residual * stages.weights[i], whole)
        poison += 0.0 * residual
    return largest(beyond) if all_of(poison <= 0.0) else math.nan, largest(whole)


@kernel
def _refactor(system: System, work: Work, h: float) -> None:
    if has_stage_jacobians(system):
        differentiate_tapes(system, 1)
        chain_rule(system, work.scratch.z, work.stages.end_jacobian, work.stages.jacobians)
    differentiate(system.field, 1)
    matrix.update(system, work, h)
    matrix.assemble(system, work)
    factor(work.blocks)
    work.progress[0].factorings += 1


@kernel
def solve_stages(system: System, work: Work, h: float, tolerance: float, scale: float) -> int:
    """Returns GOING once the residual is below ``tolerance``·``scale``, or why it is not."""
    graph, stages = work.graph, work.stages
    last, gain, fresh, damping = math.inf, 1.0, True, 1.0
    # Where several components start or stop sliding at once, the iteration can cycle among their
    # states, however short the step. So once shortening has failed, it is damped and goes on.
    persists = work.progress[0].rejections >= 3
    _choose_mix(graph, work.start, h, scale)
    _predict(work, h)
    for iteration in range(MAX_ITERATIONS * (6 if persists else 1)):
        place(graph, stages.residual, 0.002)
        _evaluate(system, work, h)
        if iteration == 0:
            _set_allowances(system.pattern, work, tolerance, scale)
        size, whole = _residual_size(stages)
        if math.isnan(size):
            return Stop.NON_FINITE.value
        if iteration > 0 and size * gain <= 1:
            return Stop.GOING.value
        if iteration > 2 and fresh and size > last:
            if not persists:
                break
            damping = max(0.5 * damping, 0.1)
        else:
            damping = min(1.5 * damping, 1.0)
        # Keep the factors while they converge fast, and two more iterations would do.
        fresh = iteration == 0 or size > 0.1 * last or size * gain * (size / last) ** 2 > 1
        if fresh:
            _refactor(system, work, h)
        solve_linear(system, work, stages.residual, min(0.1, max(0.2 / (whole * gain), 3e-3)))
        # If the matrix is ill-conditioned, a small residual is still a large error.
        last, gain = size, max(1.0, min(_residual_size(stages)[1] / (whole + 1e-300), 1e6))
        for i in range(len(stages.residual) if damping < 1 else 0):
            store(stages.residual, i, damping * load(stages.residual, i))
    return Stop.STALLED.value
