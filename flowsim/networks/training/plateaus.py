"""Finding plateaus, where solves can agree and all be wrong.

Near a saddle, the direction that will end the plateau grows from an amplitude far below any
tolerance. A long step damps it, an iteration that has converged need not have moved it, and
float32 rounds it away, in every solve alike. So the solves' agreement counts only where no such
direction is found. Where one is, the run begins again with care: in float64, with steps that
follow the fastest growth, and with arithmetic that does not depend on an amplitude.
"""

import numpy as np
from torch import Tensor

from flowsim.definitions.flows.declaration import Flow
from flowsim.networks.objective.loss import Objective
from flowsim.networks.solvers.growth import Look
from flowsim.networks.training.plan import Options, SolverChoice
from flowsim.networks.training.solves import Solve

# In e-folds, at the present rate, over the time so far.
_FLAT_SADDLE = 1.0  # the plateau of L layers ends after (L − 1)/(L − 2)
_STEEP_SADDLE = 6.0  # this takes a direction from under a solver's tolerance to full size
# Of the times of two looks. The second holds where a callback is told of each time at once.
_LOOK_RATIO, _CLOSE_LOOK_RATIO = 3.0, 1.25
_ESCAPE = 10.0  # the loss falls this many times faster after a plateau than on it


class Plateau(Exception):
    """The solves so far cannot be trusted."""


def _has_escaped(readings: list[list[float]], rtol: float, floor: float) -> bool:
    """Whether the energy has fallen far faster than in some earlier stretch."""
    t, loss, gradient, drive, _ = np.array(readings).T
    energy = loss + (drive**2 - gradient**2) / 2
    marks = np.unique(np.searchsorted(t, t[-1] * 0.75 ** np.arange(80)))
    fall, span = -np.diff(energy[marks]), np.diff(t[marks])
    doubt = rtol * (np.abs(energy[marks[:-1]]) + floor)
    slowest = np.minimum.accumulate((np.abs(fall) + doubt) / span)
    return bool(((fall - doubt) / span > _ESCAPE * slowest).any())


class Lookout:
    """
    Attributes:
        cleared: The last time at which the curvature was looked at, by any solve.
    """

    def __init__(self, flow: Flow, objective: Objective, options: Options, floor: float) -> None:
        """``floor`` is the least loss that errors are relative to."""
        self._flow, self._objective, self._options, self._floor = flow, objective, options, floor
        self.cleared, chosen = 0.0, [options.times[-1]]
        for t in reversed(options.times):
            if t * _LOOK_RATIO < chosen[-1]:
                chosen.append(t)
        self._skipped = set(options.times) - set(chosen)

    def _is_near_saddle(self, method: SolverChoice, t: float, z: Tensor, loss: float) -> bool:
        # Only an iteration stays on a flat saddle, and if it has left one, that shows in the loss.
        seeks_flat = method.name == "bdf" and t not in self._options.times[:-1]
        slowest = (_FLAT_SADDLE if seeks_flat else _STEEP_SADDLE) / t
        look = Look(self._flow, self._objective, t, z, slowest)
        drop = self._options.rtol * max(abs(loss), self._floor)
        if look.rate * t > _STEEP_SADDLE:  # but a kink may bar the way
            return not method.has_kinks or look.fall_over_prediction(drop, 1) > 0.3
        # Ordinary training has this much growth too, but there the curvature does not steepen.
        return look.rate > slowest and look.is_hidden and look.fall_over_prediction(drop, 8) > 2

    def watch(
        self,
        method: SolverChoice,
        solve: Solve,
        t: float,
        z: Tensor,
        loss: float,
        *,
        may_stand: bool,
        is_told: bool,
    ) -> None:
        """Raise `Plateau` if a solve's entry for this time follows or lies on one.

        Args:
            may_stand: Whether the entry may become the result's.
            is_told: Whether a callback is about to hear of it.
        """
        options, is_chosen = self._options, t not in self._skipped
        if method.is_careful or not t or (options.step_size and not options.confirm):
            return
        if (
            method.is_ours
            and is_chosen
            and _has_escaped(solve.record.readings, options.rtol, self._floor)
        ):
            raise Plateau
        is_due = t > self.cleared if is_chosen else is_told and t > _CLOSE_LOOK_RATIO * self.cleared
        if may_stand and is_due:
            with solve.stepper.lending_memory():
                if self._is_near_saddle(method, t, z, loss):
                    raise Plateau
            self.cleared = t
