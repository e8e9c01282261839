"""The memory of one run. Python owns it, so that the kernel can return at any step and resume.

Sizes: d for the state, m for the drive, M for the signals, M + m for the channels.
A last axis of 4 runs over the start of the step and its three stages.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.arguments import Array
from flowsim.solvers.radau.graph import POINT_ROWS, LawTable
from flowsim.solvers.system import System

PROGRESS = np.dtype(
    [
        ("rtol", float),
        ("budget", np.int64),
        ("t", float),
        ("h", float),  # the step to try next
        ("last_h", float),  # 0 before the first step
        ("last_error", float),
        ("size", float),  # ‖r‖
        ("rounding", float),
        ("decade_size", float),  # ‖r‖ when it last completed a tenfold fall
        ("decade_age", float),  # the time since then
        ("last_decade", float),  # how long that fall took
        ("overshoot", float),
        ("landings", np.int64),
        ("evaluations", np.int64),
        ("recorded", np.int64),  # steps in the current piece of path
        ("ready", np.bool_),  # what is known of the start fits the system
        ("monotone", np.bool_),  # no mode grows there, whatever the law's gain
    ],
    align=True,
)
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
    jacobian: Array  # H, by columns
    feedback: Array  # K = −∂ṙ/∂u, by columns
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
    jacobians: Array
    residual: Array
    floors: Array
    weights: Array
    matrix: Array
    pivots: NDArray[np.intp]


class Scratch(NamedTuple):
    z: Array  # with lanes
    hessian: Array
    feedback: Array  # at the end of the step
    square: Array  # m × m
    per_state: Array
    per_signal: Array


class Work(NamedTuple):
    progress: NDArray[Any]
    start: Start
    graph: Graph
    stages: Stages
    scratch: Scratch


def allocate(system: System, law: LawTable, z: Array) -> Work:
    n, d, m = len(system.gradient.outputs), len(z), system.drive_length
    signals, groups, zeros = len(system.signals.outputs), m // law.group, np.zeros
    points, channels = (groups, POINT_ROWS, 4), (signals + m, 4)
    start = Start(
        z=z.copy(),
        z_low=zeros(d),
        error=zeros(d),
        velocity=zeros(d),
        signals=zeros(signals),
        noise=zeros(signals),
        observed_noise=zeros(signals),
        jacobian=zeros((d, signals)),
        feedback=zeros((m, m)),
        channels=zeros(channels),
        points=zeros(points),
    )
    graph = Graph(
        law=law,
        mix=zeros(groups),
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
        jacobians=zeros((d, signals, 4)),
        residual=zeros((signals, 4)),
        floors=zeros(signals),
        weights=zeros(signals),
        matrix=zeros((signals, 3 * signals, 4)),
        pivots=zeros(signals, np.intp),
    )
    scratch = Scratch(
        zeros((d, 4)), zeros((n, n, 4)), zeros((m, m)), zeros((m, m)), zeros(d), zeros(signals)
    )
    return Work(zeros(1, PROGRESS), start, graph, stages, scratch)
