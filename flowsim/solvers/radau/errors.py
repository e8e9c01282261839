"""The local error of a step, and its transport along the flow."""

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined
from flowsim.compiled.lanes import Lanes, fill, lane, larger, largest, load, magnitude, norms, store, total, where
from flowsim.compiled.tape import Tape
from flowsim.solvers.radau.blocks import solve
from flowsim.solvers.radau.stages import apply_jacobian
from flowsim.solvers.radau.tableau import COLLOCATION, DEFECT, FILTER, GAMMA, combine, is_stage
from flowsim.solvers.radau.workspace import Graph, Work
from flowsim.solvers.system import EPSILON


@inlined
def _estimate(moves: Lanes) -> float:
    """The embedded estimate from h·F at the nodes, scaled down where the step is smooth.

    It is O(h⁴). That is the true order at a kink, but elsewhere the error is O(h⁶). The defect
    over the spread of the velocities tells the two apart: it is O(1) at a kink, or else O(h²).
    """
    defect = total(load(DEFECT, 0) * moves)
    spread = largest(magnitude(moves - lane(moves, 0)))
    return GAMMA * defect * min(1.0, 10 * abs(defect) / spread) if spread > 0 else 0.0


@inlined
def _along_normal(graph: Graph, dw: Array) -> Lanes:
    result = fill(0.0)
    for i in range(len(graph.normal) if graph.law.group > 1 else 0):
        result += load(graph.normal, i) * load(dw, i)
    return result


@inlined
def local_error(work: Work, h: float, scale: float) -> float:
    """The error in the drive relative to ``scale``, which needs neither x* nor a unit of length.

    The error in z is left in the scratch space.
    """
    start, graph, stages, estimate = work.start, work.graph, work.stages, work.scratch.per_state
    dw, signals, m = stages.residual, len(start.noise), len(start.feedback)
    for j in range(len(estimate)):
        estimate[j] = _estimate(h * load(stages.velocity, j))
    for i in range(signals):
        change = 0.0
        for j in range(len(estimate)):
            change += start.jacobian[j, i] * estimate[j]
        store(dw, i, load(FILTER, 0) * change)
    solve(stages.matrix, stages.pivots, dw)  # stiff components die out within the step
    along = _along_normal(graph, dw)
    for i in range(signals):
        # Where a component slides, dr/dw = 0 would hide the error of its arrival.
        error = larger(load(graph.slopes, i), 0.1) * load(dw, i) + load(graph.radial, i) * along
        store(dw, i, larger(0.0, magnitude(error) - start.noise[i]))
    error = lane(norms(dw, 0, m), 3) / scale
    if signals > m:
        error += lane(norms(dw, m, signals), 3) / (largest(norms(graph.channels, m, signals)) + 1e-300)
    return error


@inlined
def transport_error(field: Tape, work: Work, h: float) -> None:
    """Add the step's error to the running total, and carry that through the linearised step.

    The sign is chosen so that nothing cancels. Rounding goes in too, in scattered directions,
    to reveal a run whose time hangs on the last bits of its state.
    """
    graph, stages, error, local = work.graph, work.stages, work.start.error, work.scratch.per_state
    dw, agreement = stages.residual, 0.0
    for i in range(len(error)):
        agreement += error[i] * local[i]
    for i in range(len(error)):
        error[i] += local[i] if agreement >= 0 else -local[i]
        if stages.moves[i, 3] != 0:
            scatter = ((work.progress[0].evaluations + i) * (i + 1) * 40503 & 65535) / 65536 - 0.5
            error[i] += EPSILON * work.start.z[i] * scatter
        store(work.scratch.z, i, error[i])
    for i in range(len(dw)):
        store(dw, i, where(is_stage(), apply_jacobian(stages.jacobians, work.scratch.z, i), 0.0))
    solve(stages.matrix, stages.pivots, dw)
    along = _along_normal(graph, dw)
    for e in range(len(field.entries)):
        j = field.entries[e, 1]
        if j < len(graph.channels):
            response = h * load(graph.slopes, j) * load(dw, j if j < len(dw) else j - len(dw))
            response += h * load(graph.radial, j) * along
            response = where(is_stage(), load(field.registers, field.entries[e, 2]) * response, 0.0)
            error[field.entries[e, 0]] += lane(combine(COLLOCATION, response), 3)
