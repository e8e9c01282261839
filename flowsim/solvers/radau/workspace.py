"""The memory of one run. Python owns it, so that the kernel can return at any step and resume.

Sizes: d for the state, m for the drive, M for the signals, M + m for the channels.
A leading axis of 4 runs over the start of the step and its three stages.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.arguments import Array
from flowsim.solvers.radau.graph import POINT, LawTable
from flowsim.solvers.system import System

PROGRESS = np.dtype(
    [
        ("rtol", float),
        ("budget", np.int64),
        ("dgetrf", np.int64),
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
        ("ready", np.bool_),  # what is known at node 0 fits the system
    ],
    align=True,
)
Progress = Any  # a record of that type


class Graph(NamedTuple):
    """The unknowns, and how they respond to w.

    d channels/dw is diagonal, plus for a norm law the outer product of radial and normal.
    """

    law: LawTable
    mix: Array  # c, for each group
    points: NDArray[Any]
    channels: Array
    slopes: Array
    radial: Array
    normal: Array


class Work(NamedTuple):
    progress: NDArray[Any]
    z: Array
    z_low: Array  # what z has lost to rounding: a step may be smaller than its spacing
    error: Array  # the local errors, carried along the flow
    velocity: Array
    moves: Array  # Z − z
    signals: Array  # Y(Z), which the channels must match
    jacobians: Array
    field_slopes: Array
    last_channels: Array
    feedback: Array  # K = −∂ṙ/∂u
    noise: Array
    residual: Array
    matrix: Array
    pivots: NDArray[np.int32]
    hessian: Array
    square: Array  # scratch, m × m
    z_scratch: Array
    y_scratch: Array


def allocate(system: System, law: LawTable, z: Array) -> tuple[Graph, Work]:
    n, d, m = len(system.gradient.outputs), len(z), system.drive_length
    signals, groups, zeros = len(system.signals.outputs), m // law.group, np.zeros
    graph = Graph(
        law=law,
        mix=zeros(groups),
        points=zeros((4, groups), POINT),
        channels=zeros((4, signals + m)),
        slopes=np.ones((4, signals + m)),
        radial=zeros((4, signals + m)),
        normal=zeros((4, m)),
    )
    work = Work(
        progress=zeros(1, PROGRESS),
        z=z.copy(),
        z_low=zeros(d),
        error=zeros(d),
        velocity=zeros((4, d)),
        moves=zeros((4, d)),
        signals=zeros((4, signals)),
        jacobians=zeros((4, d, signals)),
        field_slopes=zeros((4, len(system.field.entries))),
        last_channels=zeros((4, signals + m)),
        feedback=zeros((m, m)),
        noise=zeros(signals),
        residual=zeros(3 * signals),
        matrix=zeros((3 * signals, 3 * signals)),
        pivots=zeros(3 * signals + 2, np.int32),
        hessian=zeros((n, n)),
        square=zeros((m, m)),
        z_scratch=zeros((2, d)),
        y_scratch=zeros(signals),
    )
    return graph, work
