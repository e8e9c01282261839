"""The errors on the reference cases, and how long the command and a new formula take.

python -m benchmarks.accuracy_and_start_up
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import flowsim as fs
from tests import reference

VERIFY = ["verify", "--p", "10", "--q", "1.98", "--f", "x^2 + x*y + y^2", "--x0", "1e6,-3"]
FORMULAS = {
    "Rosenbrock": "100*({y} - {x}^2)^2 + (1 - {x})^2",
    "springs": "{a}*({x} - 0.3)^2 + ({x} - {y})^4/4 + cos({x} + {y})/8",
}


def errors(**options):
    for case in reference.CASES:
        run = fs.simulate(*reference.arguments(case), **options)
        yield max(
            abs(getattr(run, key) / case[key] - 1) for key in ("time_to_tol", "settling_time")
        )


def seconds(arguments, cache):
    command, began = [sys.executable, "-m", "flowsim", *arguments], time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def formula_seconds(term, n):
    text = " + ".join(term.format(x=f"x{i}", y=f"x{i + 1}", a=1 + i / n) for i in range(n - 1))
    began = time.perf_counter()
    problem, built = fs.expression(text), time.perf_counter()
    run = fs.simulate(fs.flow("genflow"), problem, np.random.default_rng(0).standard_normal(n))
    assert run.status == "settled"
    return built - began, time.perf_counter() - built


def main():
    for name, options in {"defaults": {}, "rtol=1e-9": {"rtol": 1e-9}}.items():
        found = list(errors(**options))
        print(f"{name}: median error {statistics.median(found):.1e}, worst {max(found):.1e}")
    with tempfile.TemporaryDirectory() as cache:
        print(f"flowsim verify, first run: {seconds(VERIFY, cache):.1f} s")
        for arguments in (VERIFY, ["--help"]):
            median = statistics.median(seconds(arguments, cache) for _ in range(5))
            print(f"flowsim {arguments[0]}, median of 5: {median:.2f} s")
    for n in 10, 1000:
        for name, term in FORMULAS.items():
            built, solved = formula_seconds(term, n)
            print(f"{name}, n = {n}: {built:.2f} s from text to problem, {solved:.2f} s to solve")


if __name__ == "__main__":
    main()
