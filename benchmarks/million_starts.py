"""A sweep of a million 2-D starts, on one core and on two.

    python -m benchmarks.million_starts [starts]

Each sweep runs in a process of its own, with a checkpoint, and is timed from its launch. Memory
is the peak of the resident sets summed over that process and its workers, which counts shared
libraries more than once. Every row is then compared with `simulate` from the same start.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import flowsim as fs

FORMULA, DIRECTIONS = "x^2 + x*y + y^2", 1000
COLUMNS = [
    "status",
    "endpoint",
    "time_to_tol",
    "settling_time",
    "time_error",
    "evaluations",
    "final_x",
]


def measure(starts, workers, file):
    """Seconds, processor seconds, and peak bytes."""
    command = [sys.executable, "-m", "flowsim", "sweep", "--f", FORMULA, "--save", file]
    command += ["--distances", f"1e-3:1e9:{starts // DIRECTIONS}:log"]
    command += ["--directions", str(DIRECTIONS), "--workers", str(workers)]
    began, used, peak = time.perf_counter(), os.times().children_user, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"the sweep ended with exit code {process.returncode}")
    return time.perf_counter() - began, os.times().children_user - used, peak


def rows_unlike_a_run_alone(file, half):
    runs, flow, problem = fs.load(file), fs.flow("genflow"), fs.expression(FORMULA)
    columns, unlike = [getattr(runs, name) for name in COLUMNS], 0
    for row in range(len(runs) - 1 - half, -1, -2):  # in another order than the sweep's
        alone = fs.simulate(flow, problem, runs.starts[row])
        pairs = zip(COLUMNS, columns, strict=True)
        unlike += not all(np.array_equal(getattr(alone, name), c[row]) for name, c in pairs)
    return unlike


def main(starts=10**6):
    fs.simulate(fs.flow("genflow"), fs.expression(FORMULA), [1, 1])  # fills the compile cache
    with tempfile.TemporaryDirectory() as folder:
        files, seconds = {k: Path(folder, f"{k}.npz") for k in (1, 2)}, {}
        for workers, file in files.items():
            seconds[workers], used, peak = measure(int(starts), workers, file)
            cost = f"{seconds[workers]:.1f} s, {used:.1f} s of processor time, {peak / 1e6:.0f} MB"
            print(f"{workers} worker(s): {cost}", flush=True)
        print(f"Two cores are {seconds[1] / seconds[2]:.2f} times faster than one.")
        one, two = (fs.load(file) for file in files.values())
        print(
            f"Both give the same {len(one)} rows: {one.rows.tobytes() == two.rows.tobytes()}",
            flush=True,
        )
        with ProcessPoolExecutor(2) as pool:
            unlike = sum(pool.map(rows_unlike_a_run_alone, [files[2]] * 2, [0, 1]))
        print(f"Rows that differ in any bit from the run alone: {unlike}")


if __name__ == "__main__":
    main(*sys.argv[1:])
