"""Each side's fastest setting that is accurate enough, chosen after seeing the answer."""

import itertools
import json
import math
import time
from pathlib import Path

from benchmarks.peers.cases import ERROR
from benchmarks.peers.fields import by_norm
from benchmarks.peers.solvers import PEERS, Setting, methods

STORE = Path(__file__).with_name("settings.json")
RTOLS = [1e-3, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10]
ATOLS, EPSILONS = [1e-9, 1e-11, 1e-13, 1e-15], [1e-8, 1e-9, 1e-11]
OUR_RTOLS = [1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6]


def is_large(case):
    return case.starts.shape[1] > 10


def is_right(times, expected):
    """It stops at the first time that is wrong."""
    return all(t and abs(t / right - 1) <= ERROR for t, right in zip(times, expected, strict=True))


def _trial(peer, case, setting, expected, limit):
    began = time.perf_counter()
    return is_right(
        PEERS[peer](case, setting, began + limit), expected
    ), time.perf_counter() - began


def _best(peer, case, expected, limit):
    """Tolerances tighten until a run is right, or slower than the best so far."""
    best = None
    for method in methods(peer, case):
        _trial(peer, case, Setting(method, 0.5, 0.5, 1.0), expected, 0.01)  # compilation
        timeouts = 0
        for atol, epsilon in itertools.product(ATOLS, [0] if by_norm(case.flow_name) else EPSILONS):
            for rtol in RTOLS[1::2] if is_large(case) else RTOLS:
                setting = Setting(method, rtol, atol, epsilon)
                right, seconds = _trial(peer, case, setting, expected, limit)
                if right and seconds < limit:
                    best, limit = setting, seconds
                if right or seconds >= limit:
                    break
            timeouts += not right and seconds >= limit
            if timeouts >= (1 if is_large(case) else 3):
                break
    return best, limit


def search(case):
    """The right times, and a setting for each peer that gives them within the time limit."""
    expected = [case.published] if case.published else case.times(1e-6 if is_large(case) else 1e-9)
    limit, found = 0.3 + 0.03 * len(expected), {}
    limit = 20.0 if is_large(case) else 3.0 if case.objective.is_callable else limit
    for peer in PEERS:
        found[peer], seconds = _best(peer, case, expected, limit)
        limit = min(limit, 3 * seconds) if is_large(case) else limit
    return {"expected": [float(f"{t:.9g}") for t in expected], "settings": found}


def known(case, again):
    if again or case.name not in json.loads(STORE.read_text()):
        entry = search(case)
        stored = json.loads(STORE.read_text()) | {case.name: entry}
        rows = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in stored.items())
        STORE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    entry = json.loads(STORE.read_text())[case.name]
    return entry["expected"], {k: Setting(*v) for k, v in entry["settings"].items() if v}


def our_rtol(case, expected):
    return next((rtol for rtol in OUR_RTOLS if is_right(case.times(rtol), expected)), math.nan)
