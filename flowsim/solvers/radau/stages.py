"""The stage equations, and Newton's iteration on them.

The unknowns of stage s are its signals, with the drive addressed by w on the graph of the law:

    yₛ(wₛ) = Y(z + h·Σₖ aₛₖ·F(yₖ, uₖ))

Block (s, k) of their Jacobian is δₛₖ·dyₖ/dw − h·aₛₖ·Hₛ·dFₖ/dw.
"""

import math

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.linear import factor, multiply, norm, solve
from flowsim.compiled.tape import Indices
from flowsim.solvers.control import Stop
from flowsim.solvers.radau.graph import project, tangent
from flowsim.solvers.radau.tableau import COLLOCATION, NODES, interpolate
from flowsim.solvers.radau.workspace import Graph, Work
from flowsim.solvers.system import (
    EPSILON,
    System,
    calls_python,
    differentiate_field,
    differentiate_signals,
    evaluate_field,
    evaluate_signals,
    has_constant_jacobian,
)

MAX_ITERATIONS = 10


@kernel
def place(graph: Graph, s: int, shift: Array) -> None:
    """Put node s on the graph, at the w of its present channels less ``shift``."""
    law, channels, w = graph.law, graph.channels[s], graph.normal[s]
    signals = len(shift)
    for i in range(len(w), signals):
        channels[i] -= shift[i]
    for group in range(len(graph.mix)):
        c, point = graph.mix[group], graph.points[s, group]
        first, stop = group * law.group, (group + 1) * law.group
        for i in range(first, stop):
            w[i] = channels[i] + c * channels[signals + i] - shift[i]
        length = abs(w[first]) if law.group == 1 else norm(w, first, stop)
        project(law, point, c, length)
        for i in range(first, stop):
            w[i] = w[i] / length if length != 0 else 0.0
            channels[i] = point.size * w[i]
            channels[signals + i] = (point.push + point.jump) * w[i]


@inlined
def _differentiate_graph(graph: Graph, s: int, signals: int) -> None:
    law = graph.law
    for group in range(len(graph.mix)):
        c, point = graph.mix[group], graph.points[s, group]
        along_r, along_u = across_r, across_u = tangent(law, point, c)
        length = point.size + c * (point.push + point.jump)
        if law.group > 1 and length > 0:
            across_r, across_u = point.size / length, (point.push + point.jump) / length
        for i in range(group * law.group, (group + 1) * law.group):
            graph.slopes[s, i], graph.slopes[s, signals + i] = across_r, across_u
            graph.radial[s, i] = (along_r - across_r) * graph.normal[s, i]
            graph.radial[s, signals + i] = (along_u - across_u) * graph.normal[s, i]


@inlined
def _choose_mix(graph: Graph, feedback: Array, h: float, scale: float) -> None:
    """c ≈ 0.3·h·|Kᵢᵢ| makes the diagonal of the stage matrix close to 1, whatever r is."""
    law = graph.law
    push = law.jump
    for k in range(len(law.terms)):
        push += law.terms[k, 0] * scale ** law.terms[k, 1]
    for group in range(len(graph.mix)):
        strength = 0.0
        for i in range(group * law.group, (group + 1) * law.group):
            for j in range(len(feedback)):
                strength = max(strength, abs(feedback[j, i]) * (1.0 if i == j else 0.01))
        c = 0.3 * h * strength if strength > 0 else 1e-8 * scale / push
        # A norm law has one c for stiff and slow directions alike, and the slow ones matter.
        graph.mix[group] = max(c if law.group == 1 else min(c, scale / push), 1e-305)


@inlined
def _predict(graph: Graph, work: Work, h: float) -> None:
    """Extrapolate the last step's channels, and project them onto the graph."""
    last_h = work.progress[0].last_h
    for i in range(len(work.y_scratch)):
        work.y_scratch[i] = 0.0
    for s in range(1, 4):
        for j in range(graph.channels.shape[1]):
            graph.channels[s, j] = (
                interpolate(work.last_channels, j, 1 + NODES[s] * h / last_h)
                if 0 < h < 10 * last_h
                else graph.channels[0, j]
            )
        for group in range(len(graph.mix)):
            graph.points[s, group] = graph.points[s - 1, group]
        place(graph, s, work.y_scratch)


@inlined
def has_stage_jacobians(system: System) -> bool:
    return not (has_constant_jacobian(system) or calls_python(system))


@inlined
def _evaluate_stages(system: System, graph: Graph, work: Work, h: float, fresh: bool) -> None:
    """The velocities, moves, signals and residual of the unknowns; if ``fresh``, Jacobians too."""
    progress, z, velocity = work.progress[0], work.z, work.velocity
    point, lost, signals = work.z_scratch[0], work.z_scratch[1], len(work.noise)
    for s in range(1, 4):
        evaluate_field(system.field, progress.t + NODES[s] * h, graph.channels[s], velocity[s])
        if fresh:
            differentiate_field(system.field, work.field_slopes[s])
    for s in range(1, 4):
        for i in range(len(z)):
            move = 0.0
            for k in range(3):
                move += h * COLLOCATION[s - 1, k] * velocity[k + 1, i]
            work.moves[s, i] = move
            point[i] = z[i] + (move + work.z_low[i])
            lost[i] = (z[i] - point[i]) + (move + work.z_low[i])
        evaluate_signals(system, progress.t + NODES[s] * h, point, work.signals[s])
        if fresh and has_stage_jacobians(system):
            differentiate_signals(system.gradient, system.signals, work.hessian, work.jacobians[s])
        multiply(work.jacobians[0], lost, work.y_scratch)
        for i in range(signals):
            work.signals[s, i] += work.y_scratch[i]
            work.residual[(s - 1) * signals + i] = graph.channels[s, i] - work.signals[s, i]
    progress.evaluations += 3


@inlined
def _residual_size(graph: Graph, work: Work, tolerance: float, scale: float) -> float:
    """The largest residual, in units of what is allowed. NaN if any is not finite."""
    m, signals = len(work.feedback), len(work.noise)
    others = norm(graph.channels[3], m, signals) if signals > m else 0.0
    worst = total = 0.0
    for i in range(signals):
        allowed = tolerance * (scale if i < m else others)
        if i < m and work.feedback[i, i] < 0:
            # However small, a component that feeds its own growth decides when a saddle is left.
            own = max(abs(graph.channels[0, i]), abs(graph.channels[3, i]))
            allowed = min(allowed, tolerance * own) if own > 0 else allowed
        floor = 2 * work.noise[i] + 1e-305
        for j in range(len(work.z)):
            floor += 8 * EPSILON * abs(work.jacobians[0, j, i] * work.moves[3, j])
        for s in range(3):
            size = abs(work.residual[s * signals + i]) / (allowed + floor)
            worst, total = max(worst, size), total + 0 * work.residual[s * signals + i]
    return worst + total


@kernel
def _assemble(entries: Indices, graph: Graph, work: Work, h: float, per_stage: bool) -> None:
    matrix, signals, m = work.matrix, len(work.noise), len(work.feedback)
    for j in range(len(matrix)):
        for i in range(len(matrix)):
            matrix[j, i] = 0.0
    for k in range(3):
        _differentiate_graph(graph, k + 1, signals)
        radial_velocity = work.z_scratch[0]
        for i in range(len(radial_velocity)):
            radial_velocity[i] = 0.0
        for e in range(len(entries)):
            row, channel = entries[e, 0], entries[e, 1]
            if channel == signals + m:  # time
                continue
            slope = h * work.field_slopes[k + 1, e]
            radial_velocity[row] += slope * graph.radial[k + 1, channel]
            column = matrix[k * signals + (channel if channel < signals else channel - signals)]
            for s in range(3):
                weight = COLLOCATION[s, k] * slope * graph.slopes[k + 1, channel]
                source, block = (
                    work.jacobians[s + 1 if per_stage else 0, row],
                    column[s * signals :],
                )
                for i in range(signals):
                    block[i] -= weight * source[i]
        for i in range(signals):
            # The extra keeps the matrix regular when dependent components slide together.
            matrix[k * signals + i, k * signals + i] += graph.slopes[k + 1, i] + 1e-14
        for s in range(3 if graph.law.group > 1 else 0):
            change = work.y_scratch
            multiply(work.jacobians[s + 1 if per_stage else 0], radial_velocity, change)
            for i in range(signals):
                change[i] = (graph.radial[k + 1, i] if s == k else 0.0) - COLLOCATION[
                    s, k
                ] * change[i]
            for j in range(m):
                block = matrix[k * signals + j, s * signals :]
                for i in range(signals):
                    block[i] += graph.normal[k + 1, j] * change[i]


@inlined
def solve_stages(
    system: System, graph: Graph, work: Work, h: float, tolerance: float, scale: float
) -> int:
    """Returns GOING once the residual is below ``tolerance``·``scale``, or why it is not."""
    _choose_mix(graph, work.feedback, h, scale)
    _predict(graph, work, h)
    signals, last, fresh = len(work.noise), math.inf, True
    for iteration in range(MAX_ITERATIONS):
        _evaluate_stages(system, graph, work, h, fresh)
        size = _residual_size(graph, work, tolerance, scale)
        if math.isnan(size):
            return Stop.NON_FINITE.value
        if iteration > 0 and size <= 1:
            return Stop.GOING.value
        if iteration > 2 and size > last:
            break
        # Keep the factors while, at the present rate, two more iterations would do.
        if iteration == 0 or size * (size / last) ** 2 > 1:
            _assemble(system.field.entries, graph, work, h, has_stage_jacobians(system))
            factor(work.matrix, work.pivots, work.progress[0].dgetrf)
        solve(work.matrix, work.pivots, work.residual)
        for s in range(3):
            place(graph, s + 1, work.residual[s * signals : (s + 1) * signals])
        last, fresh = size, iteration >= 2
    return Stop.STALLED.value
