"""flowsim beside SciPy, CyRK, CVODE, diffrax and torchdiffeq, at equal achieved error.

    python -m benchmarks.peers [SUITE ...] [--seed N] [--search] [--figure FILE]

Every side runs until ‖r‖ = 1e-7, at its fastest setting whose time is within 1e-5. flowsim is timed
at its defaults too, and always goes on to find the settling time. The peers' settings take long to
find, so they are kept in settings.json; --search, or a new seed, finds them again.
"""

import argparse
import math
import statistics
import warnings

import numpy as np

from benchmarks.peers import cases
from benchmarks.peers.diagrams import draw
from benchmarks.peers.solvers import PEERS
from benchmarks.peers.timing import measure


def _mean(ratios):
    if not ratios:
        return "no case"
    mean = statistics.geometric_mean(ratios)
    return f"{mean:.2f} ({min(ratios):.2f} to {max(ratios):.1f}, {len(ratios)} cases)"


def _summarise(suite, rows):
    finished = {name: row for name, row in rows.items() if row.peers}
    best = {name: min(row.peers.values()) / row.tuned for name, row in finished.items()}
    print(f"\n== {suite}: their time over ours, as a geometric mean")
    for peer in PEERS:
        ratios = [row.peers[peer] / row.tuned for row in rows.values() if peer in row.peers]
        print(f"{peer}: {_mean(ratios)}")
    print(f"The best of all: {_mean(list(best.values()))}")
    usual = [best[name] * row.tuned / row.default for name, row in finished.items()]
    print(f"The same, with flowsim at its defaults: {_mean(usual)}")
    print("Lost:", ", ".join(f"{name} ({r:.2f})" for name, r in best.items() if r < 1) or "none")
    print("No peer finished:", ", ".join(sorted(rows.keys() - finished.keys())) or "none", "\n")


def main(suites, seed, search, figure):
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    if figure:
        return draw(figure, seed)
    for suite in suites or cases.SUITES:
        rows = {}
        print(f"{'ms':42}", *(f"{side:>11}" for side in ["default", "tuned", *PEERS, "first call"]))
        for case in cases.SUITES[suite](seed):
            row = rows[case.name] = measure(case, search)
            seconds = [row.default, row.tuned, *(row.peers.get(peer, math.nan) for peer in PEERS)]
            cells = (f"{1e3 * each:11.3f}" for each in [*seconds, row.compilation])
            print(f"{case.name:42}", *cells, row.remark, flush=True)
        _summarise(suite, rows)
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("suites", nargs="*", help=", ".join(cases.SUITES))
    parser.add_argument("--seed", type=int, default=0, help="draws other problems")
    parser.add_argument("--search", action="store_true")
    parser.add_argument("--figure", help="draw work-precision diagrams instead")
    main(**vars(parser.parse_args()))
