"""The point between two steps: setting up the first, and making a step's end the next."""

import math

from flowsim.compiled.callback import allow_drift, drift
from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import fill, lane, load, norms, store
from flowsim.compiled.patterns import Pattern, multiply, slots
from flowsim.compiled.tape import Tape, differentiate, slope
from flowsim.core.arguments import Array
from flowsim.solvers.control import NEGLIGIBLE_MOVE, NOISE, growth_per_step, rounding_share, slack
from flowsim.solvers.growth import resolves_growth
from flowsim.solvers.radau.graph import POINT_ROWS, SIZE, STRENGTH
from flowsim.solvers.radau.stages import place
from flowsim.solvers.radau.workspace import Work
from flowsim.solvers.system import (
    System,
    chain_rule,
    differentiate_tapes,
    evaluate_field,
    evaluate_signals,
    is_finite,
    jacobian_error,
)


@kernel
def is_stable(
    system: System, work: Work, feedback: Array, points: Array, channels: Array, h: float
) -> bool:
    """Whether a step of ``h`` follows all that grows at the point in lane 3."""
    inertia = work.scratch.per_signal[: system.drive_length]
    for i in range(len(inertia)):
        point = points[i if len(points) > 1 else 0]
        inertia[i] = point[SIZE, 3] / point[STRENGTH, 3] if channels[i, 3] != 0 else -1.0
    span = h / growth_per_step(work.progress[0].rtol)
    return resolves_growth(work.growth, feedback, inertia, span, slack(system))


@kernel
def _find_feedback(
    field: Tape, of_h: Pattern, jacobian: Array, of_k: Pattern, feedback: Array, row: Array
) -> bool:
    """K = −H·∂F/∂u in lane 3. Returns whether H is finite. ``row`` is scratch, for the signals."""
    m = len(of_k.starts) - 1
    for i in range(m):
        for k in slots(of_k, i):
            row[of_k.columns[k]] = 0.0
        for k in slots(of_h, i):
            for e in slots(field.pattern, of_h.columns[k]):
                j = field.pattern.columns[e] - len(row)
                if 0 <= j < m:
                    row[j] -= jacobian[k] * lane(slope(field, e), 3)
        for k in slots(of_k, i):
            feedback[k] = row[of_k.columns[k]]
    return is_finite(jacobian)


@kernel
def linearise_end(system: System, work: Work) -> bool:
    """Find H and K in lane 3, and whether K is monotone. Returns whether they are finite."""
    progress, stages, row = work.progress[0], work.stages, work.scratch.per_signal
    if progress.ready:
        allow_drift(system.gradient)
    differentiate_tapes(system, 1)
    differentiate(system.field, 1)
    is_kept = drift(system.gradient) > 0 and system.signals.constant and system.field.constant
    if progress.ready and is_kept:
        return True
    chain_rule(system, work.scratch.z, stages.end_jacobian, stages.jacobians)
    of_k, inertia = work.growth.pattern, row[: system.drive_length]
    if not _find_feedback(
        system.field, system.pattern, stages.end_jacobian, of_k, stages.end_feedback, row
    ):
        return False
    for i in range(len(inertia)):
        inertia[i] = 0.0
    progress.end_monotone = resolves_growth(
        work.growth, stages.end_feedback, inertia, 1.0, slack(system)
    )
    progress.relinearised = True
    return True


@inlined
def observe_noise(system: System, work: Work) -> None:
    """Terms that cancel, as in exp(x) − 1, round by more than |H|·|z| predicts.

    That shows as a change in a signal which the trapezoid rule on H misses, on a step so short
    that curvature cannot be the cause.
    """
    start, stages, error = work.start, work.stages, jacobian_error(system) + drift(system.gradient)
    for i in range(len(start.noise) if error < 1e-5 else 0):
        defect, explained, reach = stages.signals[i, 3] - start.signals[i], start.noise[i], 0.0
        explained -= start.observed_noise[i]
        for k in slots(system.pattern, i):
            before, after = start.jacobian[k], stages.end_jacobian[k]
            move = stages.moves[system.pattern.columns[k], 3]
            defect -= 0.5 * (before + after) * move
            explained += 10 * (abs(after - before) + error * abs(after)) * abs(move)
            reach += abs(after)
        is_noise = 2 * explained < abs(defect) < 0.1 * NEGLIGIBLE_MOVE * reach
        start.observed_noise[i] = max(
            0.8 * start.observed_noise[i], abs(defect) if is_noise else 0.0
        )


@inlined
def _adopt_slopes(work: Work) -> None:
    progress, start, stages, of_k = work.progress[0], work.start, work.stages, work.growth.pattern
    progress.monotone, progress.relinearised = progress.end_monotone, False
    for k in range(len(start.jacobian)):
        start.jacobian[k] = stages.end_jacobian[k]
    for i in range(len(start.most_feedback)):
        start.most_feedback[i] = 0.0
    for i in range(len(start.own_feedback)):
        for k in slots(of_k, i):
            j, start.feedback[k] = of_k.columns[k], stages.end_feedback[k]
            start.most_feedback[j] = max(start.most_feedback[j], abs(start.feedback[k]))
            if j == i:
                start.own_feedback[i] = start.feedback[k]


@kernel
def adopt_end(pattern: Pattern, work: Work) -> None:
    """Make lane 3 the start of the next step. ``start.z`` must be there already."""
    progress, start, graph, stages = work.progress[0], work.start, work.graph, work.stages
    m, signals = len(start.own_feedback), len(start.noise)
    for j in range(len(graph.channels)):
        store(start.channels, j, load(graph.channels, j))
    for group in range(len(graph.points)):
        for row in range(POINT_ROWS):
            start.points[group, row, 3] = graph.points[group, row, 3]
    for i in range(signals):
        start.signals[i] = stages.signals[i, 3]
    for j in range(len(start.z)):
        start.velocity[j] = stages.velocity[j, 3]
        store(work.scratch.z, j, abs(NOISE * start.z[j]))
    if progress.relinearised:
        _adopt_slopes(work)
    progress.size = lane(norms(start.channels, 0, m), 3)
    # Rounding is taken row by row: ‖H‖·‖z‖ is far too large if H is graded.
    multiply(pattern, start.jacobian, work.scratch.z, work.scratch.y, True)
    for i in range(signals):
        start.noise[i] = work.scratch.y[i, 3] + start.observed_noise[i]
    progress.rounding = rounding_share(start.channels[:, 3], start.noise, m, progress.size)


@kernel
def prepare(system: System, work: Work) -> bool:
    """Evaluate the system at ``start.z``. Returns whether a step can be taken from there."""
    progress, start, graph, stages = work.progress[0], work.start, work.graph, work.stages
    is_first, reach = progress.last_h == 0, 1.0
    for i in range(len(start.z)):
        store(work.scratch.z, i, start.z[i])
        reach = max(reach, abs(start.z[i]))
    evaluate_signals(system, fill(progress.t), work.scratch.z, stages.signals, 1)
    progress.evaluations += 1
    if is_first:  # later on, the channels know a sliding u better than law(r) does
        for j in range(len(graph.channels)):
            store(graph.channels, j, stages.signals[j, 3] if j < len(start.noise) else 0.0)
        place(graph, stages.residual, 0.0)
    for j in range(0 if is_first else len(graph.channels)):  # a rejected step has left its own
        store(graph.channels, j, load(start.channels, j))
    for group in range(0 if is_first else len(graph.points)):
        for row in range(POINT_ROWS):
            graph.points[group, row, 3] = start.points[group, row, 3]
    evaluate_field(system.field, fill(progress.t), graph.channels, stages.velocity)
    finite = linearise_end(system, work)
    adopt_end(system.pattern, work)
    speed = lane(norms(stages.velocity, 0, len(start.z)), 3)
    if is_first:
        progress.decade_size = progress.size
        progress.h = 1e-3 * reach / speed if speed > 0 else 1e-3
    return finite and math.isfinite(speed + progress.size)
