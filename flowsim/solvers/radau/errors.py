"""The local error of a step, and its transport along the flow."""

import math

from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import (
    Lanes,
    all_of,
    lane,
    larger,
    largest,
    load,
    magnitude,
    norms,
    store,
    total,
)
from flowsim.compiled.patterns import multiply, slots
from flowsim.compiled.tape import Tape
from flowsim.core.arguments import Array
from flowsim.solvers.radau.graph import tangent
from flowsim.solvers.radau.krylov import solve_linear
from flowsim.solvers.radau.matrix import along_normal, apply_jacobian, respond
from flowsim.solvers.radau.tableau import DEFECT, FILTER, GAMMA, NODES
from flowsim.solvers.radau.workspace import Graph, Work
from flowsim.solvers.system import EPSILON, System


@inlined
def _find_kinks(field: Tape, graph: Graph, kinks: Array) -> None:
    """For each component of z, how far the law is from smooth on what moves it, from 0 to 1.

    It is not smooth where r changes sign, or starts or stops sliding.
    """
    signals = len(graph.channels) - len(graph.normal)
    for row in range(len(kinks)):
        kinks[row] = 0.0
        for e in slots(field.pattern, row):
            i = field.pattern.columns[e] - signals
            if 0 <= i < len(graph.normal):
                group = i if graph.law.group == 1 else 0
                share = tangent(graph.law, group, graph.points[group], graph.mix[group])[0]
                kinks[row] = max(kinks[row], (largest(share) + largest(0.0 - share)) ** 4)
                keeps_sign = all_of(load(graph.normal, i) * graph.normal[i, 0] > -0.5)
                if graph.law.group == 1 and not keeps_sign:
                    kinks[row] = max(kinks[row], 0.2)


@inlined
def _estimate(moves: Lanes, kink: float) -> float:
    """The embedded estimate from h·F at the nodes, scaled down where the step is smooth.

    The defect of the stages' polynomial is O(h⁴). That is the true order at a kink, but elsewhere
    the error is O(h⁶). Defect over spread tells the two apart: it is O(1), or else O(h²).
    The defect may also vanish by chance, so the bow of the nodes off their chord sets a floor.
    """
    rise = moves - lane(moves, 0)
    spread, bow = (
        largest(magnitude(rise)),
        largest(magnitude(rise - lane(rise, 3) * load(NODES, 0))),
    )
    if not bow > 0:
        return 0.0
    defect = total(load(DEFECT, 0) * moves)
    expected = 0.5 * bow * (bow / max(spread, 3 * math.sqrt(bow) * math.sqrt(abs(lane(moves, 0)))))
    size = max(abs(defect), expected)
    return math.copysign(GAMMA * max(size * min(1.0, 10 * size / spread), kink * bow), defect)


@kernel
def local_error(system: System, work: Work, h: float, scale: float) -> float:
    """The error in the drive relative to ``scale``, which needs neither x* nor a unit of length.

    The error in z is left in the scratch space.
    """
    start, graph, stages, estimate = work.start, work.graph, work.stages, work.scratch.per_state
    dw, signals, m = stages.residual, len(start.noise), len(start.own_feedback)
    unfiltered = work.scratch.per_signal
    _find_kinks(system.field, graph, estimate)
    for j in range(len(estimate)):
        estimate[j] = _estimate(h * load(stages.velocity, j), estimate[j])
        store(work.scratch.z, j, estimate[j])
    multiply(system.pattern, start.jacobian, work.scratch.z, dw, False)
    for i in range(signals):
        unfiltered[i] = abs(dw[i, 3])
        store(dw, i, load(FILTER, 0) * load(dw, i))
    solve_linear(system, work, dw, 0.1)  # stiff components die out within the step
    along = along_normal(graph, dw)
    for i in range(signals):
        error = magnitude(load(graph.slopes, i) * load(dw, i) + load(graph.radial, i) * along)
        # Where a component slides, dr/dw = 0 would hide the error of its arrival.
        error = larger(0.1 * min(abs(dw[i, 3]), unfiltered[i]), error)
        store(dw, i, larger(0.0, error - start.noise[i]))
    error = lane(norms(dw, 0, m), 3) / scale
    if signals > m:
        error += lane(norms(dw, m, signals), 3) / (
            largest(norms(graph.channels, m, signals)) + 1e-300
        )
    return error


@kernel
def transport_error(system: System, work: Work) -> None:
    """Add the step's error to the running total, and carry that through the linearised step.

    The sign is chosen so that nothing cancels. Rounding goes in too, in scattered directions,
    to reveal a run whose time hangs on the last bits of its state.
    """
    stages, error, local = work.stages, work.start.error, work.scratch.per_state
    dw, agreement = stages.residual, 0.0
    for i in range(len(error)):
        agreement += error[i] * local[i]
    for i in range(len(error)):
        error[i] += local[i] if agreement >= 0 else -local[i]
        if stages.moves[i, 3] != 0:
            scatter = ((work.progress[0].evaluations + i) * (i + 1) * 40503 & 65535) / 65536 - 0.5
            error[i] += EPSILON * work.start.z[i] * scatter
        store(work.scratch.z, i, error[i])
    apply_jacobian(system, work, work.scratch.z, dw)
    solve_linear(system, work, dw, 0.02)
    respond(system.field.pattern, work, dw, work.scratch.z)
    for i in range(len(error)):
        error[i] += work.scratch.z[i, 3]


@inlined
def crossing_error(system: System, work: Work) -> float:
    """The time in which r changes by as much as its error."""
    start, changes = work.start, work.scratch.z
    for j in range(len(changes)):
        store(changes, j, start.velocity[j])
        changes[j, 0] = start.error[j]
    multiply(system.pattern, start.jacobian, changes, work.scratch.y, False)
    sizes = norms(work.scratch.y, 0, system.drive_length)
    return lane(sizes, 0) / (lane(sizes, 3) + 1e-305) if lane(sizes, 0) != 0 else 0.0
