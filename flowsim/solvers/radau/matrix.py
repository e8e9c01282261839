"""The stage equations' derivative, δₛₖ·dyₖ/dw − h·aₛₖ·Hₛ·dFₖ/dw, as blocks or as a product."""

from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import Lanes, fill, lane, load, store, where
from flowsim.compiled.patterns import Pattern, multiply, slots
from flowsim.compiled.tape import Tape, slope
from flowsim.core.arguments import Array
from flowsim.solvers.radau.blocks import open_row
from flowsim.solvers.radau.graph import SIZE, STRENGTH, tangent
from flowsim.solvers.radau.tableau import COLLOCATION, IDENTITY, combine, is_stage
from flowsim.solvers.radau.workspace import Graph, Work
from flowsim.solvers.system import System, has_stage_jacobians

_EXTRA = 1e-14  # on the diagonal, which stays regular when dependent components slide together


@inlined
def differentiate_graph(graph: Graph, signals: int) -> None:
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
def _differentiate_field(field: Tape, graph: Graph, work: Work, h: float) -> None:
    """How h·F responds to w: slot by slot, and under a norm law also along the normal."""
    for row in range(len(field.outputs)):
        radial = fill(0.0)
        for e in slots(field.pattern, row):
            channel, gain = field.pattern.columns[e], fill(0.0)
            if channel < len(graph.channels):  # the last input is time
                step = where(is_stage(), h * slope(field, e), 0.0)
                gain = step * load(graph.slopes, channel)
                radial += step * load(graph.radial, channel)
            store(work.stages.gains, e, gain)
        store(work.stages.radial_gains, row, radial)


@inlined
def update(system: System, work: Work, h: float) -> None:
    """To the present channels, and the field's last Jacobian."""
    differentiate_graph(work.graph, len(work.stages.residual))
    _differentiate_field(system.field, work.graph, work, h)


@inlined
def _entry(work: Work, by_stage: bool, k: int) -> Lanes:
    """Slot k of H, in each stage."""
    found = load(work.stages.jacobians, k) if by_stage else fill(work.start.jacobian[k])
    return where(is_stage(), found, 0.0)


@kernel
def apply_jacobian(system: System, work: Work, z: Array, y: Array) -> None:
    """y = H·z, each stage with its own H if there is one."""
    by_stage = has_stage_jacobians(system)
    if not by_stage:
        multiply(system.pattern, work.start.jacobian, z, y, False)
    for i in range(len(y)):
        result = fill(0.0) if by_stage else load(y, i)
        for k in slots(system.pattern, i) if by_stage else range(0):
            result += load(work.stages.jacobians, k) * load(z, system.pattern.columns[k])
        store(y, i, where(is_stage(), result, 0.0))


@inlined
def along_normal(graph: Graph, dw: Array) -> Lanes:
    result = fill(0.0)
    for i in range(len(graph.normal) if graph.law.group > 1 else 0):
        result += load(graph.normal, i) * load(dw, i)
    return result


@kernel
def respond(field: Pattern, work: Work, dw: Array, moves: Array) -> None:
    """How far a change in w moves the stages."""
    along, gains, unknowns = along_normal(work.graph, dw), work.stages.gains, work.unknowns
    for row in range(len(moves)):
        change = load(work.stages.radial_gains, row) * along
        for e in slots(field, row):
            change += load(gains, e) * load(dw, unknowns[e])
        store(moves, row, combine(COLLOCATION, where(is_stage(), change, 0.0)))


@inlined
def apply(system: System, work: Work, dw: Array, product: Array) -> None:
    graph = work.graph
    respond(system.field.pattern, work, dw, work.krylov.moves)
    apply_jacobian(system, work, work.krylov.moves, product)
    along = along_normal(graph, dw)
    for i in range(len(product)):
        own = (load(graph.slopes, i) + _EXTRA) * load(dw, i) + load(graph.radial, i) * along
        store(product, i, where(is_stage(), own - load(product, i), 0.0))


@inlined
def _add_radial(system: System, work: Work, i: int) -> None:
    """The outer product with the normal, in row i of a full matrix."""
    radial, normal, values = work.graph.radial, work.graph.normal, work.blocks.values
    first = second = third = fill(0.0)
    for k in slots(system.pattern, i):
        rows = _entry(work, has_stage_jacobians(system), k)
        gains = load(work.stages.radial_gains, system.pattern.columns[k])
        first += rows * lane(gains, 1)
        second += rows * lane(gains, 2)
        third += rows * lane(gains, 3)
    for s, part in enumerate((first, second, third)):
        change = load(IDENTITY, s + 1) * radial[i, s + 1] - load(COLLOCATION, s + 1) * part
        for j in range(len(normal)):
            place = 3 * (i * len(work.blocks.pivots) + j) + s
            store(values, place, load(values, place) + change * normal[j, s + 1])


@kernel
def assemble(system: System, work: Work) -> None:
    """Those blocks that the pattern has."""
    blocks, by_stage, field = work.blocks, has_stage_jacobians(system), system.field.pattern
    values, slot_of, unknowns, gains = (
        blocks.values,
        blocks.slot_of,
        work.unknowns,
        work.stages.gains,
    )
    for k in range(len(values)):
        store(values, k, 0.0)
    for i in range(len(slot_of)):
        open_row(blocks, i, True)
        for s in range(3):
            own = load(IDENTITY, s + 1) * (work.graph.slopes[i, s + 1] + _EXTRA)
            store(values, 3 * blocks.plan.diagonal[i] + s, own)
        for source in slots(blocks.plan.sources, i):
            k = blocks.plan.sources.columns[source]
            rows = _entry(work, by_stage, k)
            for e in slots(field, system.pattern.columns[k]):
                target, gain = slot_of[unknowns[e]] - 1, load(gains, e)
                for s in range(3 if target >= 0 else 0):
                    change = rows * (load(COLLOCATION, s + 1) * lane(gain, s + 1))
                    store(values, 3 * target + s, load(values, 3 * target + s) - change)
        if work.graph.law.group > 1 and blocks.plan.is_full:
            _add_radial(system, work, i)
        open_row(blocks, i, False)
