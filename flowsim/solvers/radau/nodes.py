"""The point between two steps: setting up the first, and making a step's end the next."""

import math

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import fill, lane, load, norms, store
from flowsim.compiled.tape import Tape, differentiate
from flowsim.solvers.control import (
    NEGLIGIBLE_MOVE,
    growth_per_step,
    measure_noise,
    resolves_growth,
    rounding_share,
    slack,
)
from flowsim.solvers.radau.graph import POINT_ROWS, SIZE, STRENGTH
from flowsim.solvers.radau.stages import place
from flowsim.solvers.radau.workspace import Work
from flowsim.solvers.system import (
    System,
    differentiate_signals,
    evaluate_field,
    evaluate_signals,
    jacobian_error,
)


@inlined
def is_stable(
    system: System, work: Work, feedback: Array, points: Array, channels: Array, h: float
) -> bool:
    """Whether a step of ``h`` follows all that grows at the point in lane 3."""
    inertia = work.scratch.per_signal[: len(feedback)]
    for i in range(len(inertia)):
        point = points[i if len(points) > 1 else 0]
        inertia[i] = point[SIZE, 3] / point[STRENGTH, 3] if channels[i, 3] != 0 else -1.0
    span = h / growth_per_step(work.progress[0].rtol)
    return resolves_growth(feedback, inertia, span, slack(system), work.scratch.square)


@inlined
def _find_feedback(field: Tape, jacobians: Array, feedback: Array) -> bool:
    """K = −H·∂F/∂u in lane 3. Returns whether H is finite."""
    m, signals, poison = len(feedback), jacobians.shape[1], 0.0
    for j in range(m):
        for i in range(m):
            feedback[j, i] = 0.0
    for e in range(len(field.entries)):
        j, slope = field.entries[e, 1] - signals, field.registers[field.entries[e, 2], 3]
        for i in range(m if 0 <= j < m else 0):
            feedback[j, i] -= jacobians[field.entries[e, 0], i, 3] * slope
    for j in range(len(jacobians)):
        for i in range(signals):
            poison += 0 * jacobians[j, i, 3]
    return poison == 0


@inlined
def linearise_end(system: System, work: Work) -> tuple[bool, bool]:
    """Find H and K in lane 3. Returns whether they are finite, and whether K is monotone."""
    scratch = work.scratch
    differentiate_signals(system, scratch.hessian, work.stages.jacobians, 1)
    differentiate(system.field, 1)
    finite = _find_feedback(system.field, work.stages.jacobians, scratch.feedback)
    inertia = scratch.per_signal[: len(scratch.feedback)]
    for i in range(len(inertia)):
        inertia[i] = 0.0
    return finite, resolves_growth(scratch.feedback, inertia, 1.0, slack(system), scratch.square)


@inlined
def observe_noise(system: System, work: Work) -> None:
    """Terms that cancel, as in exp(x) − 1, round by more than |H|·|z| predicts.

    That shows as a change in a signal which the trapezoid rule on H misses, on a step so short
    that curvature cannot be the cause.
    """
    start, stages = work.start, work.stages
    for i in range(len(start.noise)):
        defect, explained, reach = stages.signals[i, 3] - start.signals[i], start.noise[i], 0.0
        explained -= start.observed_noise[i]
        for j in range(len(start.z)):
            before, after, move = (
                start.jacobian[j, i],
                stages.jacobians[j, i, 3],
                stages.moves[j, 3],
            )
            defect -= 0.5 * (before + after) * move
            explained += (
                10 * (abs(after - before) + jacobian_error(system) * abs(after)) * abs(move)
            )
            reach += abs(after)
        is_noise = 2 * explained < abs(defect) < 0.1 * NEGLIGIBLE_MOVE * reach
        start.observed_noise[i] = max(
            0.8 * start.observed_noise[i], abs(defect) if is_noise else 0.0
        )


@inlined
def adopt_end(work: Work, relinearised: bool) -> None:
    """Make lane 3 the start of the next step. ``start.z`` must be there already."""
    progress, start, graph, stages = work.progress[0], work.start, work.graph, work.stages
    m, signals = len(start.feedback), len(start.noise)
    for j in range(len(graph.channels)):
        store(start.channels, j, load(graph.channels, j))
    for group in range(len(graph.points)):
        for row in range(POINT_ROWS):
            start.points[group, row, 3] = graph.points[group, row, 3]
    for i in range(signals):
        start.signals[i] = stages.signals[i, 3]
    for j in range(len(start.z)):
        start.velocity[j] = stages.velocity[j, 3]
        for i in range(signals if relinearised else 0):
            start.jacobian[j, i] = stages.jacobians[j, i, 3]
    for j in range(m if relinearised else 0):
        for i in range(m):
            start.feedback[j, i] = work.scratch.feedback[j, i]
    progress.size = lane(norms(start.channels, 0, m), 3)
    measure_noise(start.jacobian, start.z, start.noise)
    for i in range(signals):
        start.noise[i] += start.observed_noise[i]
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
    evaluate_field(system.field, fill(progress.t), graph.channels, stages.velocity)
    finite, progress.monotone = linearise_end(system, work)
    adopt_end(work, True)
    speed = lane(norms(stages.velocity, 0, len(start.z)), 3)
    if is_first:
        progress.decade_size = progress.size
        progress.h = 1e-3 * reach / speed if speed > 0 else 1e-3
    return finite and math.isfinite(speed + progress.size)
