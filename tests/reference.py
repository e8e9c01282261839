"""The 96 reference runs, which other code computed. The benchmarks use them too."""

import functools
import json
from pathlib import Path

import flowsim as fs

DATA = json.loads((Path(__file__).parent / "data" / "settling_times.json").read_text())
CASES = DATA["cases"]


@functools.cache
def problem(name):
    entry = DATA["problems"][name]
    if "A" in entry:
        return fs.quadratic(entry["A"])
    return fs.expression(entry["expression"], entry["variables"], maximize=entry.get("maximize"))


def arguments(case):
    return fs.flow(case["flow"], **case["parameters"]), problem(case["problem"]), case["x0"]
