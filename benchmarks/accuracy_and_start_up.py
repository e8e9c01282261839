"""The errors on the reference cases, and how long the command takes to answer.

python -m benchmarks.accuracy_and_start_up
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import flowsim as fs
from tests import reference

VERIFY = ["verify", "--p", "10", "--q", "1.98", "--f", "x^2 + x*y + y^2", "--x0", "1e6,-3"]


def errors(**options):
    for case in reference.CASES:
        run = fs.simulate(*reference.arguments(case), **options)
        yield max(
            abs(getattr(run, key) / case[key] - 1) for key in ("time_to_tol", "settling_time")
        )


def seconds(arguments, cache):
    command, began = [sys.executable, "-m", "flowsim", *arguments], time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    for name, options in {"defaults": {}, "rtol=1e-9": {"rtol": 1e-9}}.items():
        found = list(errors(**options))
        print(f"{name}: median error {statistics.median(found):.1e}, worst {max(found):.1e}")
    with tempfile.TemporaryDirectory() as cache:
        print(f"flowsim verify, first run: {seconds(VERIFY, cache):.1f} s")
        for arguments in (VERIFY, ["--help"]):
            median = statistics.median(seconds(arguments, cache) for _ in range(5))
            print(f"flowsim {arguments[0]}, median of 5: {median:.2f} s")


if __name__ == "__main__":
    main()
