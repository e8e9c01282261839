"""fs.simulate against expert SciPy on the reference cases, at equal achieved error.

    python -m benchmarks.versus_scipy [--search] [text that the cases' names must hold]

Each side gets its fastest setting whose time to gtol is within 1e-5, chosen after seeing the
answer. flowsim is timed at its defaults too, and always finds the settling time as well.
Finding SciPy's settings takes half an hour, so they are kept in scipy_settings.json, and
--search finds them again. So does a kept setting that is not accurate enough on this machine.
"""

import argparse
import json
import math
import statistics
import time
from pathlib import Path

import flowsim as fs
from benchmarks import expert_scipy
from tests import reference

SETTINGS_FILE = Path(__file__).with_name("scipy_settings.json")
ERROR = 1e-5
TIME_LIMITS = [0.02, 0.15, 0.6]  # seconds; a short limit first saves waiting on hopeless settings
FLOWSIM_RTOLS = [1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3]


def fastest(solve, settings, expected):
    """The quickest of the settings that are accurate enough, or None."""
    for limit in TIME_LIMITS:
        if (best := fastest_within(limit, solve, settings, expected)) is not None:
            return best
    return None


def fastest_within(limit, solve, settings, expected):
    best = None
    for setting in settings:
        seconds = math.inf
        for _ in range(2):
            start = time.perf_counter()
            result = solve(setting, 1.3 * limit)
            if result is None or abs(result / expected - 1) > ERROR:
                break
            seconds = min(seconds, time.perf_counter() - start)
        if seconds < limit:
            best, limit = setting, seconds
    return best


def best_times(calls, rounds=7):
    """Interleaved, so that a busy moment of the machine hits every side alike."""
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for i, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def measure(case, kept):
    """Seconds for flowsim's defaults, for flowsim tuned, and for SciPy; and SciPy's setting."""
    arguments, gtol = reference.arguments(case), reference.DATA["gtol"]
    functions = expert_scipy.derivatives(reference.DATA["problems"][case["problem"]])

    def ours(rtol, seconds=None):
        return fs.simulate(*arguments, rtol=rtol).time_to_tol

    def theirs(setting, seconds=math.inf):
        return expert_scipy.time_to_tol(case, functions, setting, gtol, seconds)

    if abs(fs.simulate(*arguments).time_to_tol / case["time_to_tol"] - 1) > ERROR:
        raise SystemExit(f"flowsim's defaults are wrong on {case['id']}")
    rtol = fastest(ours, FLOWSIM_RTOLS, case["time_to_tol"])
    setting = fastest(theirs, [kept] if kept else [], case["time_to_tol"])
    setting = setting or fastest(theirs, expert_scipy.settings(case["flow"]), case["time_to_tol"])
    calls = [lambda: fs.simulate(*arguments), lambda: ours(rtol)]
    if setting is None:
        return *best_times(calls), None, None
    return *best_times([*calls, lambda: theirs(setting)]), setting


def main(pattern, search):
    settings = json.loads(SETTINGS_FILE.read_text())
    groups, unfinished = {"n > 1": [], "n = 1": []}, []
    print(
        f"{'case':42} {'default':>8} {'tuned':>8} {'SciPy':>8} {'ratio':>6}  (ms; SciPy's setting)"
    )
    for case in (case for case in reference.CASES if pattern in case["id"]):
        default, tuned, scipy, setting = measure(case, None if search else settings[case["id"]])
        settings[case["id"]] = setting
        row = f"{case['id']:42} {default * 1e3:8.2f} {tuned * 1e3:8.2f}"
        if scipy is None:
            unfinished.append(case["id"])
            print(f"{row} {'failed':>8}", flush=True)
            continue
        print(f"{row} {scipy * 1e3:8.2f} {scipy / tuned:6.1f}  {setting}", flush=True)
        group = groups["n > 1" if len(case["x0"]) > 1 else "n = 1"]
        group.append((scipy / tuned, scipy / default))
    for name, ratios in groups.items():
        if ratios:
            tuned, default = zip(*ratios, strict=True)
            print(
                f"{name}, {len(ratios)} cases: {statistics.geometric_mean(tuned):.1f} times faster "
                f"at equal error (from {min(tuned):.1f} to {max(tuned):.1f}); "
                f"{statistics.geometric_mean(default):.1f} times at the defaults"
            )
    print(f"SciPy finished at no setting: {', '.join(unfinished) or 'no such case'}")
    if search:
        lines = (f" {json.dumps(name)}: {json.dumps(kept)}" for name, kept in settings.items())
        SETTINGS_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--search", action="store_true")
    main(**vars(parser.parse_args()))
