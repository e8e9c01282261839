"""The error of a solve's loss, from how well the solves before it agree."""

import math

import numpy as np

from flowsim.networks.training.plan import Schedule
from flowsim.networks.training.solves import SolveLog

_SLOWEST_CLOSING = 0.75  # of one gap over the last; a higher ratio is taken for chance
_FAR_OFF = 30  # times rtol; such a solve says little about the next


def estimated_error(
    earlier: list[SolveLog],
    plan: Schedule,
    k: int,
    t: float,
    loss: float,
    floor: float,
    rtol: float,
) -> float:
    """Of the next solve's k-th loss, relative to that or to ``floor``."""
    if t == 0 or len(earlier) < plan.witnesses:
        return math.nan if t else 0.0
    losses = np.array([record.loss_at(k, t) for record in earlier])
    gaps = np.abs(loss - losses[-plan.witnesses :])
    if len(earlier) == plan.witnesses:
        own = plan.caution * gaps.max()
    else:  # if gaps close slowly, the later ones add up to more than this one
        ratio = min(_SLOWEST_CLOSING, gaps[-1] / (abs(losses[-1] - losses[-2]) + 1e-300))
        own = np.maximum(max(plan.caution, ratio / (1 - ratio)) * gaps[-1], gaps[0])
    errors = earlier[-1].error
    before = min(errors[k], _FAR_OFF * rtol) if k < len(errors) else 0.0
    return max(float(own) / max(abs(loss), floor), before / plan.gain if before > 0 else 0.0)
