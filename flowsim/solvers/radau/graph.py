"""Points on the graph of a law, addressed by w = r + c·φ(r).

φ has infinite slope at zero, but r and φ(r) are both Lipschitz functions of w. Newton's
iteration on w is therefore well behaved at r = 0 and at r = 1e12 alike. This module deals in
magnitudes; the caller supplies the sign or direction.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from flowsim.compiled.jit import inlined
from flowsim.compiled.lanes import (
    Lanes,
    all_of,
    exp,
    fill,
    larger,
    load,
    magnitude,
    rough_log,
    smaller,
    store,
    where,
)
from flowsim.core.arguments import Array
from flowsim.definitions.flows.law import Law

# The rows of a point, with Tₖ = gainₖ·size^exponentₖ over the positive exponents.
LOG = 0  # log size, which stays finite when size underflows
SIZE = 1  # |r|
PUSH = 2  # Σ Tₖ
SLOPE = 3  # its first derivative in log size
BEND = 4  # and its second
STRENGTH = 5  # |u|: the push, plus the sign term, which is anything up to its gain at r = 0
POINT_ROWS = 6


class LawTable(NamedTuple):
    terms: Array  # for each group, or once for all: rows of (gain, exponent > 0)
    jumps: Array  # likewise, the gain of exponent 0
    lowest: float  # exponent
    highest: float  # exponent, or 1 if that is more
    group: int  # how many components share one magnitude


@functools.lru_cache(maxsize=64)
def tabulate(law: Law, drive_length: int) -> LawTable:
    listed = np.array(law.component_terms())
    is_jump = listed[:, :, 1] == 0
    powers = np.where(is_jump[:, :, None], [0.0, 1.0], listed)[:, ~is_jump.all(axis=0)]
    return LawTable(
        terms=np.ascontiguousarray(powers),
        jumps=np.sum(listed[:, :, 0] * is_jump, axis=1),
        lowest=law.lowest_exponent,
        highest=max(1.0, *(exponent for _, exponent in law.terms)),
        group=drive_length if law.by_norm else 1,
    )


@inlined
def terms_of(law: LawTable, group: int) -> tuple[Array, float]:
    row = min(group, len(law.jumps) - 1)
    return law.terms[row], law.jumps[row]


@inlined
def strength(law: LawTable, group: int, size: float) -> float:
    terms, push = terms_of(law, group)
    for k in range(len(terms)):
        push += terms[k, 0] * size ** terms[k, 1]
    return push


@inlined
def _powers(terms: Array, log: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    push = slope = bend = fill(0.0)
    for k in range(len(terms)):
        exponent = terms[k, 1]
        term = terms[k, 0] * exp(exponent * log)
        push, slope, bend = push + term, slope + exponent * term, bend + exponent * exponent * term
    return push, slope, bend


@inlined
def _least_root(terms: Array, c: float, target: Lanes) -> Lanes:
    """An upper bound on log size: no one term of w can exceed w."""
    log_target = least = rough_log(target)
    for k in range(len(terms)):
        least = smaller(
            (log_target - (math.log(c) + math.log(terms[k, 0])) + 1e-5) / terms[k, 1], least + 1e-5
        )
    return least


@inlined
def project(law: LawTable, group: int, point: Array, c: float, w: Lanes, slack: float) -> None:
    """Move ``point`` to where size + c·strength = w, or to within ``slack`` of the distance.

    This is Halley's iteration on log w against log size. That is convex, so it converges.
    """
    terms, jump = terms_of(law, group)
    target = w - c * jump
    at_zero = target <= 1e-307
    log, size = load(point, LOG), load(point, SIZE)
    push, slope, bend = load(point, PUSH), load(point, SLOPE), load(point, BEND)
    allowed = slack * smaller(magnitude(target - size - c * push), 0.1 * target)
    for iteration in range(30):
        current, per_rate = size + c * push, 1.0 / (size + c * slope)
        step, curvature = (target - current) * per_rate, (size + c * bend) * per_rate
        if all_of(at_zero | (magnitude(step) * law.highest < 5e-5)):
            # A Taylor step is cheaper, and free of the rounding in exp(exponent·log).
            step -= 0.5 * step * step * curvature
            log, size = log + step, size + step * (1.0 + 0.5 * step) * size
            push, slope = push + step * (slope + 0.5 * step * bend), slope + step * bend
            break
        if iteration > 0 and all_of(at_zero | (magnitude(target - current) <= allowed)):
            break
        step = rough_log(target / current) * (current * per_rate)
        correction = 0.5 * step * (curvature - 1.0 / (current * per_rate))
        step = step / (1.0 + smaller(larger(correction, -0.3), 0.3))
        log += step
        if not all_of(at_zero | ((step < 1.0) & (log > -1e300))):
            bound = _least_root(terms, c, target)
            log = where(log > -1e300, smaller(log, bound), bound)
        size = exp(log)
        push, slope, bend = _powers(terms, log)
    store(point, LOG, where(at_zero, -math.inf, log))
    store(point, SIZE, where(at_zero, 0.0, size))
    store(point, PUSH, where(at_zero, 0.0, push))
    store(point, SLOPE, where(at_zero, 0.0, slope))
    store(point, BEND, where(at_zero, 0.0, bend))
    store(point, STRENGTH, where(at_zero, smaller(w / c, jump), push + jump))


@inlined
def tangent(law: LawTable, group: int, point: Array, c: float) -> tuple[Lanes, Lanes]:
    """d|r|/dw and d|u|/dw."""
    size, slope = load(point, SIZE), load(point, SLOPE)
    rate = size + c * slope
    # At the origin any split is a generalised derivative. An even one keeps the stage matrix
    # regular for a variable that nothing acts on.
    share = 0.0 if terms_of(law, group)[1] > 0 else 0.5
    return where(rate > 0.0, size / rate, share), where(rate > 0.0, slope / rate, (1 - share) / c)
