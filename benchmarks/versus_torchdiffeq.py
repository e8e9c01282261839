"""Gradients that fs.train needs at its defaults, against the best setting of torchdiffeq.

    python -m benchmarks.versus_torchdiffeq [regular expression for the cases]

Each side must have the loss within 1e-3 at 20 evenly spaced times. flowsim's count includes the
solves that estimate its error. torchdiffeq gets the setting that `training_cases` chose after
seeing the answer, and estimates nothing. The variable MNIST may name the folder of that data set.
"""

import json
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

from benchmarks.training_cases import ERROR, STORE, Case, output_times

CASES = json.loads(STORE.read_text())


def timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def measure(name):
    """Their cost over ours, in gradients and in processor time; None for a failure."""
    torch.set_num_threads(1)
    case, known = Case(*name.split("/")[:4]), CASES[name]
    times = output_times(known["end"])
    ours, seconds = timed(lambda: case.train(times))
    error = np.abs(ours.loss / known["losses"][: len(ours.loss)] - 1).max(initial=0)
    row = f"{name:36}{ours.method:24}{ours.status:12}{error:8.1e}{ours.total_evaluations:7}"
    if ours.status != "horizon" or error > ERROR + known["reference_gap"] or not known["peer"]:
        print(f"{row}  FAILED{' SILENTLY' * (ours.status == 'horizon')}", flush=True)
        return None
    their_seconds = timed(lambda: list(case.losses(times, *known["peer"])))[1]
    ratios = case.count / ours.total_evaluations, their_seconds / seconds
    print(f"{row}{case.count:7}  {ratios[0]:5.2f} {ratios[1]:5.2f}  {known['peer']}", flush=True)
    return ratios


def main(pattern=""):
    names, groups = [name for name in CASES if re.search(pattern, name)], {}
    print("activation/data/flow/seed/horizon, our method, status, error and gradients; theirs;")
    print("their cost over ours in gradients and in processor time; their setting")
    with ProcessPoolExecutor(2) as pool:
        for name, ratios in zip(names, pool.map(measure, names), strict=True):
            activation, data, flow, _, horizon = name.split("/")
            parts = ["p = 10"] if flow == "genflow-10" else ["all", f"{data}, {horizon}"]
            for part in parts:
                groups.setdefault(f"{activation}, {part}", []).append(ratios)
    for group, found in sorted(groups.items()):
        print(f"{group}: {len(found)} cases, {found.count(None)} failed", end="")
        for column in zip(*filter(None, found), strict=True):
            mean = statistics.geometric_mean(column)
            print(f"; {mean:.2f} ({min(column):.2f} to {max(column):.2f})", end="")
        print()


if __name__ == "__main__":
    main(*sys.argv[1:])
