"""Points on the graph of a law, addressed by w = r + c·φ(r).

φ has infinite slope at zero, but r and φ(r) are both Lipschitz functions of w. Newton's
iteration on w is therefore well behaved at r = 0 and at r = 1e12 alike. This module deals in
magnitudes; the caller supplies the sign or direction.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined, kernel
from flowsim.flows.law import Law

# With Tₖ = gainₖ·size^exponentₖ over the positive exponents:
POINT = np.dtype(
    [
        ("log", float),  # log size, which stays finite when size underflows
        ("size", float),  # |r|
        ("push", float),  # Σ Tₖ
        ("slope", float),  # its first derivative in log size
        ("bend", float),  # and its second
        ("jump", float),  # what the sign term adds to push; anything up to its gain at r = 0
    ]
)
Point = Any  # a record of that type


class LawTable(NamedTuple):
    terms: Array  # rows of (gain, exponent > 0)
    jump: float  # the gain of exponent 0
    lowest: float  # exponent
    highest: float  # exponent, or 1 if that is more
    group: int  # how many components share one magnitude


def tabulate(law: Law, drive_length: int) -> LawTable:
    return LawTable(
        terms=np.array([term for term in law.terms if term[1] > 0]).reshape(-1, 2),
        jump=law.jump,
        lowest=law.lowest_exponent,
        highest=max(1.0, *(exponent for _, exponent in law.terms)),
        group=drive_length if law.by_norm else 1,
    )


@inlined
def _evaluate(terms: Array, point: Point, log: float) -> None:
    push = slope = bend = 0.0
    for k in range(len(terms)):
        exponent = terms[k, 1]
        term = terms[k, 0] * math.exp(exponent * log)
        push += term
        slope += exponent * term
        bend += exponent * exponent * term
    point.log, point.size = log, math.exp(log)
    point.push, point.slope, point.bend = push, slope, bend


@kernel
def _least_root(terms: Array, c: float, target: float) -> float:
    """An upper bound on log size: no one term of w can exceed w."""
    log_target = least = math.log(target)
    for k in range(len(terms)):
        least = min(least, (log_target - math.log(c) - math.log(terms[k, 0])) / terms[k, 1])
    return least


@kernel
def _search(terms: Array, point: Point, c: float, target: float) -> None:
    """Newton's iteration on log w against log size. It is convex, so converges from above."""
    for _ in range(50):
        current = point.size + c * point.push
        step = math.log(target / current) * current / (point.size + c * point.slope)
        if not math.isfinite(step):
            _evaluate(terms, point, _least_root(terms, c, target))
            continue
        log = point.log + step
        _evaluate(terms, point, min(log, _least_root(terms, c, target)) if step > 1 else log)
        # What remains is of second order in this step, and the caller's own iteration takes it up.
        if (
            abs(point.size + c * point.push - target)
            <= 0.02 * min(abs(current - target), 0.01 * target) + 1e-12 * target
        ):
            return


@inlined
def project(law: LawTable, point: Point, c: float, w: float) -> None:
    """Move ``point`` to where size + c·(push + jump) = w."""
    target = w - c * law.jump
    if target <= 0:
        point.log, point.size, point.push, point.slope, point.bend = -math.inf, 0.0, 0.0, 0.0, 0.0
        point.jump = w / c if w > 0 else 0.0
        return
    point.jump = law.jump
    rate = point.size + c * point.slope
    step = (target - point.size - c * point.push) / rate
    if not abs(step) * law.highest < 5e-5:
        _search(law.terms, point, c, target)
        return
    # A Taylor step is cheaper, and free of the rounding in exp(exponent·log).
    step -= 0.5 * step * step * (point.size + c * point.bend) / rate
    point.log += step
    point.size += step * (1 + 0.5 * step) * point.size
    point.push += step * (point.slope + 0.5 * step * point.bend)
    point.slope += step * point.bend


@inlined
def tangent(law: LawTable, point: Point, c: float) -> tuple[float, float]:
    """d|r|/dw and d|u|/dw."""
    rate = point.size + c * point.slope
    if rate > 0:
        return point.size / rate, point.slope / rate
    # At the origin any split is a generalised derivative. An even one keeps the stage matrix
    # regular for a variable that nothing acts on.
    share = 0.0 if law.jump > 0 else 0.5
    return share, (1 - share) / c
