"""What all steppers share: goals, reasons to stop, and the safeguards on a step."""

import math
from enum import IntEnum
from typing import NamedTuple, Protocol

from flowsim.compiled.jit import inlined
from flowsim.compiled.lanes import all_of, load, magnitude, store
from flowsim.compiled.patterns import Pattern, multiply
from flowsim.core.arguments import Array
from flowsim.results.path import Piece
from flowsim.solvers.system import EPSILON, System, jacobian_error

NOISE = 2 * EPSILON  # the rounding error of a signal, over |H|·|z|
NEGLIGIBLE_MOVE = 1e-9  # no basin is taken to be narrower


class Stop(IntEnum):
    GOING = 0
    BELOW = 1  # ‖r‖ fell to the goal's level
    ABOVE = 2  # ‖r‖ rose over its ceiling
    SWAMPED = 3  # rounding in z makes up too much of r
    HORIZON = 4
    BUDGET = 5
    RUNAWAY = 6
    NON_FINITE = 7
    STALLED = 8


class Goal(NamedTuple):
    """Where a stepper should hand back control."""

    level: float  # a negative level lets r pass through zero, or slide on it
    ceiling: float
    rounding: float  # the largest share of r that may be rounding error
    horizon: float
    radius: float  # on ‖z‖
    mark: float  # a level at which to stop exactly, or -1


class Stepper(Protocol):
    """A solver in the middle of a run."""

    t: float
    z: Array
    signals: Array
    velocity: Array
    size: float  # ‖r‖
    rounding: float  # the share of r that is rounding error
    error: Array  # an estimate of the error in z
    monotone: bool  # it is known that no mode grows here, whatever the law's gain
    evaluations: int
    pieces: list[Piece]
    overshoot: float  # the share of the last step that lies beyond the goal's mark
    crossing_error: float  # an estimate of the error in the time at which ‖r‖ met that mark

    def advance(self, goal: Goal) -> Stop: ...

    def close(self) -> None:
        """It is used no more, so another run may have its memory."""

    def recentre(self, system: System, origin: Array, z: Array) -> None:
        """Go on with another description of the same state, whose z counts from ``origin``."""


@inlined
def reason_to_stop(goal: Goal, t: float, radius: float, size: float, rounding: float) -> int:
    if size <= max(goal.level, goal.mark):
        return Stop.BELOW.value
    if radius > goal.radius:
        return Stop.RUNAWAY.value
    if size > goal.ceiling:
        return Stop.ABOVE.value
    if t >= goal.horizon:
        return Stop.HORIZON.value
    if rounding > goal.rounding:
        return Stop.SWAMPED.value
    return Stop.GOING.value


@inlined
def rounding_share(y: Array, noise: Array, length: int, size: float) -> float:
    """A component that is already smaller than its noise can spoil no more than its own size."""
    worst = 0.0
    for i in range(length):
        worst = max(worst, min(noise[i], abs(y[i])))
    return worst / size if size > 0 else 0.0


@inlined
def stays_in_basin(
    pattern: Pattern,
    jacobian: Array,
    moves: Array,
    before: Array,
    after: Array,
    noise: Array,
    scratch: Array,
) -> bool:
    """Whether every signal changed almost linearly, in lanes 1 to 3.

    Error control alone would let a large component hide a small one's jump to another basin.
    A signal that starts at exactly zero has no scale yet, and is exempt. So is a defect that a
    negligible move would explain, since a signal may round by more than its known noise.
    ``scratch`` has rows for two signals and a state.
    """
    linear, scale, sizes = scratch, scratch[len(noise) :], scratch[2 * len(noise) :]
    for j in range(len(moves)):
        store(sizes, j, magnitude(load(moves, j)) + NEGLIGIBLE_MOVE)
    multiply(pattern, jacobian, moves, linear, False)
    multiply(pattern, jacobian, sizes, scale, True)
    for i in range(len(noise)):
        store(linear, i, load(after, i) - before[i] - load(linear, i))
        linear[i, 0] = scale[i, 0] = 0.0
        allowed = 0.1 * (load(scale, i) + abs(before[i])) + 4 * noise[i]
        if before[i] != 0 and not all_of(magnitude(load(linear, i)) <= allowed):
            return False
    return True


@inlined
def growth_per_step(rtol: float) -> float:
    """How many e-folds an unstable mode may grow in one step of a fifth-order method."""
    return min(0.5, math.pow(7200 * rtol, 0.2))


@inlined
def slack(system: System) -> float:
    """The share of its diagonal to add to K, lest a singular K seem indefinite."""
    return 1e-10 + 30 * jacobian_error(system)


@inlined
def next_step_factor(error: float, last_error: float, last_ratio: float) -> float:
    """Gustafsson's controller, for errors in units of the tolerance.

    It follows a trend in the step size, and these flows shrink or grow it by a steady ratio.
    ``last_ratio`` is the accepted step over the one before.
    """
    factor = 0.8 * math.pow(max(error, 1e-10), -0.2)
    if error > 1e-4 and last_error > 1e-4:
        factor *= min(1.5, last_ratio * math.pow(last_error / error, 0.2))
    return min(5.0, max(0.2, factor))
