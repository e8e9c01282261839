"""Work-precision diagrams: each side at its best setting, with only its rtol varied."""

import functools
import math
import time

from matplotlib.figure import Figure

from benchmarks.peers import cases, tuning
from benchmarks.peers.solvers import PEERS
from benchmarks.peers.timing import best_times
from flowsim.plots.figures import save_small

SHOWN = [
    "double-well/genflow/p3-q1.5/start0",
    "quadratic10/genflow/p10-q1.98/start0",
    "quadratic10/fxts-gf/p10-q1.98/start0",
    "dense{}-n100/genflow/p3",
]
_PATIENCE = 3.0  # seconds


def _points(solve, right):
    """Errors and milliseconds, of the runs that finish. ``solve`` takes rtol and a deadline."""
    for rtol in 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8:
        (found,) = solve(rtol, time.perf_counter() + _PATIENCE)
        if found and math.isfinite(found):
            seconds = best_times({0: functools.partial(solve, rtol, math.inf)})[0]
            yield max(abs(found / right - 1), 1e-9), 1e3 * seconds


def _sides(case):
    yield "flowsim", lambda rtol, _: case.times(rtol)
    for peer, setting in tuning.known(case, False)[1].items():

        def solve(rtol, deadline, peer=peer, setting=setting):
            return list(PEERS[peer](case, setting._replace(rtol=rtol), deadline))

        yield f"{peer} {setting.method}", solve


def draw(file, seed):
    known = {case.name: case for case in [*cases.references(seed), *cases.dense(seed)]}
    figure, colours = Figure(figsize=(10, 7.5), layout="constrained"), ["flowsim", *PEERS]
    for ax, name in zip(figure.subplots(2, 2).flat, SHOWN, strict=True):
        case = known[name.format(seed)]
        right = case.times(1e-10)[0]
        for label, solve in _sides(case):
            if points := list(_points(solve, right)):
                colour = f"C{colours.index(label.split()[0])}"
                ax.loglog(*zip(*points, strict=True), "o-", ms=4, color=colour, label=label)
        ax.axvline(cases.ERROR, color="0.7", lw=1, zorder=0)
        ax.set(title=case.name, xlabel="relative error of the time to gtol", ylabel="milliseconds")
        ax.legend(fontsize="small")
    save_small(figure, file)
