"""One case, timed on every side."""

import functools
import math
import os
import time
from typing import NamedTuple

import flowsim as fs
from benchmarks.peers import tuning
from benchmarks.peers.cases import SAMPLE
from benchmarks.peers.solvers import PEERS


class Row(NamedTuple):
    """In seconds."""

    default: float
    tuned: float
    peers: dict  # those that were right
    compilation: float  # the longest that a peer's first call took beyond its later ones
    remark: str


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def best_times(calls, rounds=9):
    """Interleaved, so that a busy moment hits every side alike. A slow side is repeated less."""
    best, spent = dict.fromkeys(calls, math.inf), dict.fromkeys(calls, 0.0)
    for _ in range(rounds):
        for side, call in calls.items():
            if spent[side] < 0.3:
                seconds = timed(call)[1]
                best[side], spent[side] = min(best[side], seconds), spent[side] + seconds
    return best


def _ours(case, **options):
    arguments = case.flow, case.objective.problem
    if len(case.starts) == 1:
        return [fs.simulate(*arguments, case.starts[0], **options).time_to_tol]
    return fs.sweep(*arguments, case.starts, **options).time_to_tol[:SAMPLE]


def _theirs(peer, case, setting):
    return list(PEERS[peer](case, setting))


def _gradient_calls(case, call):
    case.objective.calls = 0
    call()
    return case.objective.calls


def measure(case, search):
    expected, settings = tuning.known(case, search)
    rtol = tuning.our_rtol(case, expected)
    calls, first = {"tuned": functools.partial(_ours, case, rtol=rtol)}, {}
    for peer, setting in settings.items():
        times, first[peer] = timed(call := functools.partial(_theirs, peer, case, setting))
        calls |= {peer: call} if tuning.is_right(times, expected) else {}
    times, default = timed(usual := functools.partial(_ours, case))
    if not tuning.is_right(times, expected):
        raise SystemExit(f"flowsim's defaults are wrong on {case.name}")
    best = {"default": default} | best_times(calls | ({"default": usual} if default < 0.3 else {}))
    # A sweep is scaled up from its sample, as if the peer used every core with no loss.
    scale = len(case.starts) / SAMPLE / os.cpu_count() if len(case.starts) > 1 else 1
    peers = {peer: scale * best[peer] for peer in PEERS if peer in best}
    remark = f"rtol={rtol:g}"
    if case.objective.is_callable:
        counts = (f"{side} {_gradient_calls(case, call)}" for side, call in calls.items())
        remark += f"; gradients: {', '.join(counts)}"
    compilation = max((first[peer] - best[peer] for peer in peers), default=0.0)
    return Row(best["default"], best["tuned"], peers, compilation, remark)
