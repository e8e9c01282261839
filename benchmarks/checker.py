"""Whether the checker raises false alarms, and whether its search matches a fine grid.

python -m benchmarks.checker [the number of random valid cases]
"""

import collections
import sys
from concurrent.futures import ProcessPoolExecutor

import flowsim as fs
from tests.verification.test_verify import random_valid_case
from tests.verification.test_worst_case import grid_time

SEEDS = 10**6  # apart from those of the tests


def verdict(seed):
    report = fs.verify(*random_valid_case(seed))
    if report.verdict != "holds":
        print(seed, report.setup.heading, report.verdict, report.message, flush=True)
    return str(report.verdict)


def against_grid(n, name, p, q, seed):
    """The search tries all distances. The grid spends a hundred times its runs on the farthest."""
    flow, problem = fs.flow(name, p=p, q=q), fs.problem("quadratic", n=n, seed=seed)
    report = fs.worst_case(flow, problem, farthest=1e12)
    runs = report.search.runs
    ratio = report.slowest.run.settling_time / grid_time(flow, problem, 100 * runs)
    return f"n = {n}, {flow}: {runs} runs; their time over the grid's is 1 {ratio - 1:+.1e}"


def main(cases=10_000):
    flows = [("genflow", 10, 1.98), ("genflow-m", 3, 1.5), ("fxts-gf", 2.1, 1.9)]
    grids = [(n, *flow, 100 + k) for n in (2, 3) for k, flow in enumerate(flows)]
    with ProcessPoolExecutor(2) as pool:
        seeds = range(SEEDS, SEEDS + int(cases))
        print(collections.Counter(pool.map(verdict, seeds, chunksize=50)), flush=True)
        print(*pool.map(against_grid, *zip(*grids, strict=True)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
