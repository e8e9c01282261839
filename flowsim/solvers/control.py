"""What all steppers share: goals, reasons to stop, and the safeguards on a step."""

import math
from enum import IntEnum
from typing import NamedTuple, Protocol

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined, kernel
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
    evaluations: int
    pieces: list[Piece]
    overshoot: float  # the share of the last step that lies beyond the goal's mark

    @property
    def crossing_error(self) -> float:
        """An estimate of the error in the time at which ‖r‖ met that mark."""

    def advance(self, goal: Goal) -> Stop: ...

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
def measure_noise(jacobian: Array, z: Array, noise: Array) -> None:
    """The rounding error of each signal, row by row: ‖H‖·‖z‖ is far too large if H is graded."""
    for i in range(len(noise)):
        noise[i] = 0.0
    for j in range(len(z)):
        for i in range(len(noise)):
            noise[i] += abs(jacobian[j, i] * (NOISE * z[j]))


@inlined
def rounding_share(y: Array, noise: Array, length: int, size: float) -> float:
    """A component that is already smaller than its noise can spoil no more than its own size."""
    worst = 0.0
    for i in range(length):
        worst = max(worst, min(noise[i], abs(y[i])))
    return worst / size if size > 0 else 0.0


@inlined
def stays_in_basin(jacobian: Array, move: Array, before: Array, after: Array, noise: Array) -> bool:
    """Whether every signal changed almost linearly.

    Error control alone would let a large component hide a small one's jump to another basin.
    A signal that starts at exactly zero has no scale yet, and is exempt. So is a defect that a
    negligible move would explain, since a signal may round by more than its known noise.
    """
    for i in range(len(noise)):
        defect, scale = after[i] - before[i], abs(before[i])
        for j in range(len(move)):
            defect -= jacobian[j, i] * move[j]
            scale += abs(jacobian[j, i]) * (abs(move[j]) + NEGLIGIBLE_MOVE)
        if before[i] != 0 and not abs(defect) <= 0.1 * scale + 4 * noise[i]:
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


@kernel
def resolves_growth(
    feedback: Array, inertia: Array, span: float, margin: float, scratch: Array
) -> bool:
    """Whether no mode of ṙ = −K·u grows by more than one e-fold in the time ``span``.

    On a longer step an implicit method has a root that sticks to a saddle, unseen by error
    control. ``inertia`` is r/u for each component, or negative where r is zero and may stay so.
    """
    for j in range(len(inertia)):
        for i in range(len(inertia)):
            scratch[j, i] = feedback[j, i] if inertia[i] >= 0 and inertia[j] >= 0 else 0.0
        if inertia[j] >= 0:
            scratch[j, j] += inertia[j] / span + margin * abs(feedback[j, j]) + 1e-300
        else:
            scratch[j, j] = 1.0
    # Elimination without pivoting: Cholesky's test, where K is symmetric.
    for k in range(len(scratch)):
        if not scratch[k, k] > 0:
            return False
        for j in range(k + 1, len(scratch)):
            if scratch[j, k] != 0:
                multiplier, source, target = (
                    scratch[j, k] / scratch[k, k],
                    scratch[k, k:],
                    scratch[j, k:],
                )
                for i in range(len(target)):
                    target[i] -= multiplier * source[i]
    return True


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
