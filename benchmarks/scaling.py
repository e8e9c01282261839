"""The checker, the search, saving, loading and plotting, at the usual size and at ten times it.

python -m benchmarks.scaling
"""

import functools
import io
import tempfile
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import flowsim as fs

FLOW = fs.flow("genflow", p=3, q=1.5)


def starts(*shape):
    return np.random.default_rng(0).standard_normal(shape)


JOBS = {
    "verify, starts": (20, lambda k: fs.verify(FLOW, fs.problem("quadratic"), starts(k, 2))),
    "verify, n": (10, lambda n: fs.verify(FLOW, fs.problem("quadratic", n=n), starts(n))),
    "search, n": (3, lambda n: fs.verify(FLOW, fs.problem("quadratic", n=n))),
    "sweep, starts": (1000, lambda k: fs.sweep(FLOW, fs.problem("quadratic"), starts(k, 2))),
}


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def draw(result):
    result.plot(ax=Figure().subplots()).figure.savefig(io.BytesIO())


def stages(job, size, file):
    result, running = timed(functools.partial(job, size))
    later = lambda: result.save(file, overwrite=True), lambda: fs.load(file), lambda: draw(result)
    return [running, *(timed(work)[1] for work in later), file.stat().st_size / 1e6]


def main():
    print(f"{'':24}", *(f"{title:>8}" for title in ["run, s", "save", "load", "plot", "MB"]))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.npz")
        for name, (usual, job) in JOBS.items():
            stages(job, usual, file)  # imports
            for size in usual, 10 * usual:
                print(f"{name:16}{size:8}", *(f"{x:8.3f}" for x in stages(job, size, file)))


if __name__ == "__main__":
    main()
