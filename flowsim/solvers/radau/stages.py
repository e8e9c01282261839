"""The stage equations, and Newton's iteration on them.

The unknowns of stage s are its signals, with the drive addressed by w on the graph of the law:

    yₛ(wₛ) = Y(z + h·Σₖ aₛₖ·F(yₖ, uₖ))

Their derivative in wₖ is δₛₖ·dyₖ/dw − h·aₛₖ·Hₛ·dFₖ/dw.
"""

import math

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined
from flowsim.compiled.lanes import (
    Lanes,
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
from flowsim.compiled.tape import Tape, differentiate
from flowsim.solvers.control import Stop
from flowsim.solvers.radau.blocks import factor, solve
from flowsim.solvers.radau.graph import POINT_ROWS, SIZE, STRENGTH, project, tangent, terms_of
from flowsim.solvers.radau.tableau import (
    COLLOCATION,
    DEFECT,
    IDENTITY,
    NODES,
    combine,
    interpolate,
    is_stage,
)
from flowsim.solvers.radau.workspace import Graph, Stages, Work
from flowsim.solvers.system import (
    EPSILON,
    System,
    calls_python,
    differentiate_signals,
    evaluate_field,
    evaluate_signals,
    has_constant_jacobian,
)

MAX_ITERATIONS = 10


@inlined
def apply_jacobian(jacobians: Array, z: Array, i: int) -> Lanes:
    """Signal i of H·z, each stage with its own H."""
    result = fill(0.0)
    for j in range(len(z)):
        result += load(jacobians[j], i) * load(z, j)
    return result


@inlined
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
def _differentiate_graph(graph: Graph, signals: int) -> None:
    law = graph.law
    for i in range(len(graph.normal), signals):
        store(graph.slopes, i, 1.0)
    for group in range(len(graph.mix)):
        c, point = graph.mix[group], graph.points[group]
        along_r, along_u = across_r, across_u = tangent(law, group, point, c)
        if law.group > 1:
            length = load(point, SIZE) + c * load(point, STRENGTH)
            across_r = where(length > 0.0, load(point, SIZE) / length, along_r)
            across_u = where(length > 0.0, load(point, STRENGTH) / length, along_u)
        for i in range(group * law.group, (group + 1) * law.group):
            store(graph.slopes, i, across_r)
            store(graph.slopes, signals + i, across_u)
            store(graph.radial, i, (along_r - across_r) * load(graph.normal, i))
            store(graph.radial, signals + i, (along_u - across_u) * load(graph.normal, i))


@inlined
def _choose_mix(graph: Graph, feedback: Array, h: float, scale: float) -> None:
    """c ≈ 0.3·h·|Kᵢᵢ| makes the diagonal of the stage matrix close to 1, whatever r is."""
    law = graph.law
    for group in range(len(graph.mix)):
        strength = 0.0
        for i in range(group * law.group, (group + 1) * law.group):
            strength = max(strength, abs(feedback[i, i]))
            for j in range(len(feedback)):
                strength = max(strength, 0.01 * abs(feedback[i, j]))
        c = 0.3 * h * strength
        if law.group > 1 or strength == 0:
            terms, push = terms_of(law, group)
            for k in range(len(terms)):
                push += terms[k, 0] * scale ** terms[k, 1]
            # A norm law has one c for stiff and slow directions alike, and the slow ones matter.
            c = min(c, scale / push) if strength > 0 else 1e-8 * scale / push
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
    for i in range(len(stages.signals)):
        signal = load(stages.signals, i)
        for j in range(len(point)):
            signal += start.jacobian[j, i] * load(point, j)
        store(stages.signals, i, signal)
        store(stages.residual, i, where(is_stage(), load(work.graph.channels, i) - signal, 0.0))
    work.progress[0].evaluations += 3


@inlined
def _set_allowances(work: Work, tolerance: float, scale: float) -> None:
    """For each signal, the residual that rounding explains, and the weight of any more."""
    start, channels, floors, weights = (
        work.start,
        work.graph.channels,
        work.stages.floors,
        work.stages.weights,
    )
    m, signals, change = len(start.feedback), len(start.noise), 0.0
    others = largest(norms(channels, m, signals)) if signals > m else 0.0
    for i in range(signals):
        reach = 0.0
        for j in range(len(start.z)):
            reach += abs(start.jacobian[j, i] * work.stages.moves[j, 3])
        change = max(change, reach)
        floors[i] = 2 * start.noise[i] + 8 * EPSILON * (reach + abs(channels[i, 0]))
    for i in range(signals):
        size = scale if i < m else others
        if i < m and start.feedback[i, i] < 0:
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


@inlined
def _add_columns(column: Array, i: int, rows: Lanes, weights: Lanes) -> None:
    """Subtract diag(rows)·A·diag(weights) from block i, where A is the Butcher matrix."""
    for k in range(3):
        change = rows * (load(COLLOCATION, k + 1) * lane(weights, k + 1))
        store(column, 3 * i + k, load(column, 3 * i + k) - change)


@inlined
def _add_diagonal(column: Array, i: int, diagonal: Lanes) -> None:
    for k in range(3):
        store(
            column,
            3 * i + k,
            load(column, 3 * i + k) + load(IDENTITY, k + 1) * lane(diagonal, k + 1),
        )


@inlined
def _assemble(field: Tape, graph: Graph, stages: Stages, radial_velocity: Array, h: float) -> None:
    matrix, signals = stages.matrix, len(stages.matrix)
    _differentiate_graph(graph, signals)
    for j in range(signals):
        for i in range(3 * signals):
            store(matrix[j], i, 0.0)
        # The extra keeps the matrix regular when dependent components slide together.
        _add_diagonal(matrix[j], j, load(graph.slopes, j) + 1e-14)
    for i in range(len(radial_velocity)):
        store(radial_velocity, i, 0.0)
    for e in range(len(field.entries)):
        row, channel = field.entries[e, 0], field.entries[e, 1]
        if channel < len(graph.channels):  # the last input is time
            slope = h * load(field.registers, field.entries[e, 2])
            store(
                radial_velocity,
                row,
                load(radial_velocity, row) + slope * load(graph.radial, channel),
            )
            column, weights = (
                matrix[channel if channel < signals else channel - signals],
                slope * load(graph.slopes, channel),
            )
            for i in range(signals):
                _add_columns(
                    column, i, where(is_stage(), load(stages.jacobians[row], i), 0.0), weights
                )
    for i in range(signals if graph.law.group > 1 else 0):
        first = second = third = fill(0.0)
        for j in range(len(radial_velocity)):
            rows = where(is_stage(), load(stages.jacobians[j], i), 0.0)
            first += rows * radial_velocity[j, 1]
            second += rows * radial_velocity[j, 2]
            third += rows * radial_velocity[j, 3]
        first = load(IDENTITY, 1) * graph.radial[i, 1] - load(COLLOCATION, 1) * first
        second = load(IDENTITY, 2) * graph.radial[i, 2] - load(COLLOCATION, 2) * second
        third = load(IDENTITY, 3) * graph.radial[i, 3] - load(COLLOCATION, 3) * third
        for j in range(len(graph.normal)):
            for k, change in enumerate((first, second, third)):
                store(
                    matrix[j],
                    3 * i + k,
                    load(matrix[j], 3 * i + k) + change * graph.normal[j, k + 1],
                )


@inlined
def solve_stages(system: System, work: Work, h: float, tolerance: float, scale: float) -> int:
    """Returns GOING once the residual is below ``tolerance``·``scale``, or why it is not."""
    graph, stages = work.graph, work.stages
    last, gain, fresh = math.inf, 1.0, True
    _choose_mix(graph, work.start.feedback, h, scale)
    _predict(work, h)
    for iteration in range(MAX_ITERATIONS):
        place(graph, stages.residual, 0.002)
        _evaluate(system, work, h)
        if iteration == 0:
            _set_allowances(work, tolerance, scale)
        size, whole = _residual_size(stages)
        if math.isnan(size):
            return Stop.NON_FINITE.value
        if iteration > 0 and size * gain <= 1:
            return Stop.GOING.value
        if iteration > 2 and fresh and size > last:
            break
        # Keep the factors while they converge fast, and two more iterations would do.
        fresh = iteration == 0 or size > 0.1 * last or size * gain * (size / last) ** 2 > 1
        if fresh:
            if not (has_constant_jacobian(system) or calls_python(system)):
                differentiate_signals(system, work.scratch.hessian, stages.jacobians, 1)
            differentiate(system.field, 1)
            _assemble(system.field, graph, stages, work.scratch.z, h)
            factor(stages.matrix, stages.pivots)
        solve(stages.matrix, stages.pivots, stages.residual)
        # If the matrix is ill-conditioned, a small residual is still a large error.
        last, gain = size, max(1.0, min(_residual_size(stages)[1] / (whole + 1e-300), 1e6))
    return Stop.STALLED.value
