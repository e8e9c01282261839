"""The local error of a step, and its transport along the flow."""

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined
from flowsim.compiled.linear import multiply, norm, solve
from flowsim.solvers.radau.stages import has_stage_jacobians
from flowsim.solvers.radau.tableau import COLLOCATION, DEFECT, FILTER, GAMMA
from flowsim.solvers.radau.workspace import Graph, Work
from flowsim.solvers.system import EPSILON, System


@inlined
def _estimate(velocity: Array, h: float, estimate: Array) -> None:
    """The embedded estimate, scaled down where the step is smooth.

    It is O(h⁴). That is the true order at a kink, but elsewhere the error is O(h⁶). The defect
    over the spread of the velocities tells the two apart: it is O(1) at a kink, or else O(h²).
    """
    for i in range(len(estimate)):
        defect = spread = 0.0
        for k in range(4):
            defect += DEFECT[k] * (h * velocity[k, i])
            spread = max(spread, h * abs(velocity[k, i] - velocity[0, i]))
        roughness = 10 * abs(defect) / spread if spread > 0 else 0.0
        estimate[i] = GAMMA * defect * min(1.0, roughness)


@inlined
def _along_normal(graph: Graph, s: int, dw: Array) -> float:
    total = 0.0
    for i in range(graph.normal.shape[1] if graph.law.group > 1 else 0):
        total += graph.normal[s, i] * dw[i]
    return total


@inlined
def local_error(graph: Graph, work: Work, h: float, scale: float) -> float:
    """The error in the drive relative to ``scale``, which needs neither x* nor a unit of length.

    The error in z stays in the first row of ``work.moves``.
    """
    signals, m, change = len(work.noise), len(work.feedback), work.y_scratch
    _estimate(work.velocity, h, work.moves[0])
    multiply(work.jacobians[0], work.moves[0], change)
    for s in range(3):
        for i in range(signals):
            work.residual[s * signals + i] = FILTER[s] * change[i]
    solve(work.matrix, work.pivots, work.residual)  # stiff components die out within the step
    dw = work.residual[2 * signals :]
    along = _along_normal(graph, 3, dw)
    for i in range(signals):
        # Where a component slides, dr/dw = 0 would hide the error of its arrival.
        error = max(graph.slopes[3, i], 0.1) * dw[i] + graph.radial[3, i] * along
        change[i] = 0.0 if abs(error) <= work.noise[i] else abs(error) - work.noise[i]
    error = norm(change, 0, m) / scale
    if signals > m:
        others = max(norm(graph.channels[0], m, signals), norm(graph.channels[3], m, signals))
        error += norm(change, m, signals) / (others + 1e-300)
    return error


@inlined
def transport_error(system: System, graph: Graph, work: Work, h: float) -> None:
    """Add the step's error to the running total, and carry that through the linearised step.

    The sign is chosen so that nothing cancels. Rounding goes in too, in scattered directions,
    to reveal a run whose time hangs on the last bits of its state.
    """
    error, local, signals = work.error, work.moves[0], len(work.noise)
    agreement = 0.0
    for i in range(len(error)):
        agreement += error[i] * local[i]
    for i in range(len(error)):
        error[i] += local[i] if agreement >= 0 else -local[i]
        if work.moves[3, i] != 0:
            scatter = (work.progress[0].evaluations + i) * (i + 1) * 0.6180339887 % 1.0 - 0.5
            error[i] += EPSILON * work.z[i] * scatter
    for s in range(3):
        jacobian = work.jacobians[s + 1 if has_stage_jacobians(system) else 0]
        multiply(jacobian, error, work.residual[s * signals :])
    solve(work.matrix, work.pivots, work.residual)
    entries = system.field.entries
    for k in range(1, 4):
        dw = work.residual[(k - 1) * signals :]
        along = _along_normal(graph, k, dw)
        for e in range(len(entries)):
            j = entries[e, 1]
            if j < graph.channels.shape[1]:
                response = h * graph.slopes[k, j] * dw[j if j < signals else j - signals]
                response += h * graph.radial[k, j] * along
                error[entries[e, 0]] += COLLOCATION[2, k - 1] * work.field_slopes[k, e] * response
