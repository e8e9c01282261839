"""The memory of one run. Python owns it, so that the kernel can return at any step and resume.

Sizes: d for the state, m for the drive, M for the signals, M + m for the channels.
A last axis of 4 runs over the start of the step and its three stages.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.compiled.patterns import Indices
from flowsim.compiled.records import packed
from flowsim.core.arguments import Array
from flowsim.solvers.growth import GrowthTest
from flowsim.solvers.radau.blocks import Blocks, new_blocks
from flowsim.solvers.radau.graph import POINT_ROWS, LawTable
from flowsim.solvers.radau.layout import Layout
from flowsim.solvers.system import System, has_stage_jacobians

_MOST_PRODUCTS = 80  # in one solve by GMRES

PROGRESS = np.dtype(
    [
        # The stepper reads the first eight, in this order.
        ("recorded", np.int64),  # steps in the current piece of path
        ("t", float),
        ("size", float),  # ‖r‖
        ("evaluations", np.int64),
        ("rounding", float),
        ("overshoot", float),
        ("crossing_error", float),
        ("monotone", np.bool_),  # no mode grows at the start, whatever the law's gain
        ("rtol", float),
        ("budget", np.int64),
        ("h", float),  # the step to try next
        ("last_h", float),  # 0 before the first step
        ("last_error", float),
        ("decade_size", float),  # ‖r‖ when it last completed a tenfold fall
        ("decade_age", float),  # the time since then
        ("last_decade", float),  # how long that fall took
        ("landings", np.int64),
        ("rejections", np.int64),  # in a row
        ("idle_steps", np.int64),  # likewise
        ("factorings", np.int64),
        ("products", np.int64),  # by GMRES
        ("unsolved", np.int64),  # systems on which it gave up
        ("ready", np.bool_),  # what is known of the start fits the system
        ("relinearised", np.bool_),  # the end's H and K are newer than the start's
        ("end_monotone", np.bool_),
    ],
    align=True,
)
_NO_PROGRESS = np.zeros(1, PROGRESS)[0]
Progress = Any  # a record of that type


class Start(NamedTuple):
    """What is known at the start of the step."""

    z: Array
    z_low: Array  # what z has lost to rounding: a step may be smaller than its spacing
    error: Array  # the local errors, carried along the flow
    velocity: Array
    signals: Array  # Y(z)
    noise: Array  # their rounding error
    observed_noise: Array  # the part of that which recent steps revealed
    jacobian: Array  # the slots of H
    feedback: Array  # those of K = −∂ṙ/∂u
    own_feedback: Array  # its diagonal
    most_feedback: Array  # the largest in each of its columns
    channels: Array  # of the last step, so the start's are in lane 3
    points: Array  # likewise


class Graph(NamedTuple):
    """The unknowns, and how they respond to w.

    d channels/dw is diagonal, plus for a norm law the outer product of radial and normal.
    """

    law: LawTable
    mix: Array  # c, for each group
    points: Array
    channels: Array
    slopes: Array
    radial: Array
    normal: Array


class Stages(NamedTuple):
    velocity: Array
    moves: Array  # Z − z
    signals: Array  # Y(Z), which the channels must match
    jacobians: Array  # the slots of H, if each stage has its own
    end_jacobian: Array
    end_feedback: Array
    gains: Array  # d(h·F)/dw, in the slots of the field's Jacobian
    radial_gains: Array  # and its part along the normal
    residual: Array
    floors: Array
    weights: Array


class Krylov(NamedTuple):
    basis: Array
    triangle: Array  # the projected matrix, by columns
    rotations: Array
    residual: Array
    moves: Array


class Scratch(NamedTuple):
    z: Array  # with lanes, as have the next two
    y: Array
    basin: Array  # y, y again and z, end to end
    per_state: Array
    per_signal: Array


class Work(NamedTuple):
    progress: NDArray[Any]
    start: Start
    graph: Graph
    stages: Stages
    unknowns: Indices  # the signal whose w each slot of the field depends on
    blocks: Blocks
    krylov: Krylov
    growth: GrowthTest
    scratch: Scratch


def _krylov(products: int, signals: int, d: int) -> Krylov:
    shapes = (
        (products + 1, signals, 4),
        (products, products),
        (products, 2),
        (products + 1,),
        (d, 4),
    )
    return Krylov(*(np.zeros(shape) for shape in shapes))


_NO_KRYLOV = _krylov(0, 0, 0)


def allocate(system: System, law: LawTable, layout: Layout, growth: GrowthTest) -> Work:
    d, m, zeros = len(system.field.outputs), system.drive_length, np.zeros
    signals = len(system.signals.outputs)
    slots, feedback_slots = len(system.pattern.columns), len(layout.feedback.columns)
    points, channels = (m // law.group, POINT_ROWS, 4), (signals + m, 4)
    start = Start(
        z=zeros(d),
        z_low=zeros(d),
        error=zeros(d),
        velocity=zeros(d),
        signals=zeros(signals),
        noise=zeros(signals),
        observed_noise=zeros(signals),
        jacobian=zeros(slots),
        feedback=zeros(feedback_slots),
        own_feedback=zeros(m),
        most_feedback=zeros(m),
        channels=zeros(channels),
        points=zeros(points),
    )
    graph = Graph(
        law=law,
        mix=zeros(points[0]),
        points=zeros(points),
        channels=zeros(channels),
        slopes=zeros(channels),
        radial=zeros(channels),
        normal=zeros((m, 4)),
    )
    stages = Stages(
        velocity=zeros((d, 4)),
        moves=zeros((d, 4)),
        signals=zeros((signals, 4)),
        jacobians=zeros((slots * has_stage_jacobians(system), 4)),
        end_jacobian=zeros(slots),
        end_feedback=zeros(feedback_slots),
        gains=zeros((len(layout.unknowns), 4)),
        radial_gains=zeros((d, 4)),
        residual=zeros((signals, 4)),
        floors=zeros(signals),
        weights=zeros(signals),
    )
    rows = zeros((2 * signals + d, 4))
    scratch = Scratch(rows[2 * signals :], rows[:signals], rows, zeros(d), zeros(signals))
    krylov = _NO_KRYLOV if layout.first.is_complete else _krylov(_MOST_PRODUCTS, signals, d)
    blocks = new_blocks(layout.first)
    parts = start, graph, stages, layout.unknowns, blocks, krylov, growth, scratch
    return packed(Work(np.zeros(1, PROGRESS), *parts))


def clear(work: Work) -> None:
    """All that a new run reads before it writes."""
    start, graph = work.start, work.graph
    work.progress[0] = _NO_PROGRESS
    for part in (
        start.z_low,
        start.error,
        start.observed_noise,
        graph.points,
        graph.mix,
        work.stages.residual,
    ):
        part.fill(0.0)
