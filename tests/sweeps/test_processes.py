"""Workers, signals, the compile cache, and the settings that belong to the whole process."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import psutil
import pytest
from matplotlib.figure import Figure
from threadpoolctl import threadpool_info

import flowsim as fs
from flowsim.plots.figures import save_figure
from tests.interface.test_command import python

ROOT = Path(__file__).parents[2]
FLOW = fs.flow("genflow", p=3, q=1.5)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def overlapping(work):
    """Two threads call ``work(pause)``. The first to reach ``pause`` is also the first to end."""
    first_inside, second_inside, first_done = (threading.Event() for _ in range(3))

    def pausing(announces, awaits):
        def pause():
            if not announces.is_set():
                announces.set()
                awaits.wait(1)  # in vain, if the threads take turns

        return pause

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(work, pausing(first_inside, second_inside))
        first.add_done_callback(lambda _: first_done.set())
        assert first_inside.wait(120)
        second = pool.submit(work, pausing(second_inside, first_done))
        return first.result(), second.result()


def square(on_the_way):
    def gradient(x):
        if 2 < x[0] < 3:
            on_the_way()
        return 2 * x

    return fs.function(lambda x: x @ x, gradient)


def blas_threads():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


def test_scipy_in_threads_leaves_the_warnings_on():
    alone = fs.simulate(FLOW, square(lambda: None), [7], solver="BDF")
    before = list(warnings.filters)
    runs = overlapping(lambda pause: fs.simulate(FLOW, square(pause), [7], solver="BDF"))
    assert warnings.filters == before
    assert [run.settling_time for run in runs] == [alone.settling_time] * 2


def test_a_warning_of_another_thread_is_not_lost_during_lsoda():
    outcomes = set()

    def warn_elsewhere():
        with ThreadPoolExecutor(1) as pool:
            outcomes.add(type(pool.submit(lambda: warnings.warn("mine", stacklevel=1)).exception()))

    fs.simulate(FLOW, square(warn_elsewhere), [3.5], t_end=0.1, solver="LSODA")
    assert outcomes == {UserWarning}  # the tests turn warnings into errors


SWEEPS_IN_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import distributed, scipy.linalg, threadpoolctl
import flowsim as fs
from tests.sweeps.test_processes import FLOW, blas_threads, overlapping, square

def work(pause):
    look = lambda: (pause(), during.update(blas_threads()))
    fs.sweep(FLOW, square(look), [3.5], t_end=0.1, workers=1)

fs.simulate(FLOW, square(lambda: None), [7])
problem, starts = fs.expression("x^2 + x*y + y^2"), fs.radial_starts([0, 0], [1, 9], 1000)
with ThreadPoolExecutor(1) as pool:  # a thread that has ended keeps no hold on the limit
    pool.submit(threadpoolctl.threadpool_limits, 2).result()
during = set()
overlapping(work)
print(during, blas_threads())
with distributed.Client(processes=False, threads_per_worker=4, dashboard_address=None) as client:
    rows = fs.sweep(FLOW, problem, starts, workers=client)
print(blas_threads(), rows.to_dict() == fs.sweep(FLOW, problem, starts, workers=1).to_dict())
"""


@pytest.mark.slow
def test_sweeps_in_threads_leave_blas_as_it_was():
    path = os.pathsep.join([str(ROOT), *sys.path])
    printed = python("-c", SWEEPS_IN_THREADS, PYTHONPATH=path).stdout
    assert printed.splitlines() == ["{1} {2}", "{2} True"]


def test_figures_in_threads_leave_matplotlib_as_it_was(tmp_path):
    def work(pause):
        figure = Figure((1, 1))
        figure.canvas.mpl_connect("draw_event", lambda _: pause())
        save_figure(figure, tmp_path / f"{id(pause)}.svg", True)

    before = dict(matplotlib.rcParams)
    overlapping(work)
    assert dict(matplotlib.rcParams) == before


SETTINGS = """
import gc, logging, multiprocessing, os, random, signal, sys, threading, warnings
import matplotlib, mpmath, numba, numpy as np, scipy.integrate, scipy.stats, sympy
import flowsim as fs
import flowsim.sweeps.sweeping  # importing a library may add filters for its own warnings

def settings():
    return {
        "environment": dict(os.environ),
        "warnings": (list(warnings.filters), warnings.formatwarning, sys.excepthook),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "threads": threading.enumerate(),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[2]),
        "matplotlib": (dict(dict.items(matplotlib.rcParams)), "matplotlib.pyplot" in sys.modules),
        "precision": (mpmath.mp.prec, mpmath.iv.prec),
        "numba": numba.config.CACHE_DIR,
        "python": (sys.getrecursionlimit(), gc.get_threshold(), random.getstate(), sys.path[:]),
        "logging": (logging.root.level, logging.root.handlers[:]),
    }

before, flow, problem = settings(), fs.flow("genflow"), fs.expression("x^2 + sinh(x)^2")
fs.simulate(flow, problem, [1], solver="LSODA")
fs.certify(problem, box=[-1, 1])
fs.sweep(flow, fs.expression("x^2"), [[1], [2], [3]], workers=1, progress=True)
fs.run_scenario("one.toml")
print([name for name, value in settings().items() if value != before[name]])
"""


@pytest.mark.slow
def test_the_library_leaves_the_process_as_it_was():
    Path("one.toml").write_text('flow = "genflow"\nproblem = { formula = "x^2" }\nx0 = [1]')
    assert python("-c", SETTINGS).stdout == "[]\n"


BUSY_WORKERS = """
import os, pathlib, time
import flowsim as fs

parent = os.getpid()

def gradient(x):
    if os.getpid() != parent and x[0] > 1.5:
        pathlib.Path("busy").touch()
        time.sleep(600)
    return 2 * x

fs.sweep(fs.flow("genflow"), fs.function(lambda x: x @ x, gradient), [[1], [2]], workers=2)
"""


def still_running(processes, seconds):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + seconds
    while (left := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_parent(ending):
    with subprocess.Popen([sys.executable, "-c", BUSY_WORKERS]) as parent:
        while parent.poll() is None and not Path("busy").exists():
            time.sleep(0.05)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(ending)
    for child in (left := still_running(children, 10)):
        child.kill()
    assert (parent.returncode, len(children) >= 2, left) == (-ending, True, [])


# The whole integrator takes half a minute to compile, and this one kernel a second.
ONE_KERNEL = """
import numpy as np
from flowsim.simulation.endings.kernels import largest_entry

def largest():
    return largest_entry(np.eye(2), 3 * np.eye(2), np.ones(2))
"""
PRINTS_IT = ONE_KERNEL + "print(largest())"


def _zeroed_within(content):
    third = len(content) // 3
    return content[:200] + bytes(third) + content[200 + third :]


@pytest.mark.slow
def test_a_damaged_cache_is_compiled_again(tmp_path):
    right = python("-c", PRINTS_IT, NUMBA_CACHE_DIR=str(tmp_path))
    for damage in (
        lambda _: b"",
        lambda c: c[: len(c) // 2],
        lambda c: bytes(len(c)),
        _zeroed_within,
    ):
        for file in filter(Path.is_file, list(tmp_path.rglob("*"))):
            file.write_bytes(damage(file.read_bytes()))
        again = python("-c", PRINTS_IT, NUMBA_CACHE_DIR=str(tmp_path))
        assert (again.stdout, "compiling" in again.stderr) == (right.stdout, True)
    mended = python("-c", PRINTS_IT, NUMBA_CACHE_DIR=str(tmp_path))
    assert (mended.stdout, mended.stderr) == ("3.0\n", "")


@pytest.mark.slow
def test_without_a_writable_cache_it_compiles_each_time(tmp_path):
    # A file in a folder's place stops even the superuser.
    package = tmp_path / "flowsim"
    shutil.copytree(Path(fs.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in "home", *(f.with_name("__pycache__") for f in package.rglob("__init__.py")):
        Path(blocked).touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    ended = python("-c", PRINTS_IT, **nowhere)
    assert (ended.stdout, "set NUMBA_CACHE_DIR" in ended.stderr) == ("3.0\n", True)
    (package / "__pycache__").unlink()  # now the installation can serve
    assert [bool(python("-c", PRINTS_IT, **nowhere).stderr) for _ in range(2)] == [True, False]


@pytest.mark.slow
def test_a_full_disk_under_the_cache_does_not_fail_the_run(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    ended = python("-B", "-c", limit + PRINTS_IT, NUMBA_CACHE_DIR=str(tmp_path))
    assert (ended.stdout, "cannot write its cache" in ended.stderr) == ("3.0\n", True)


# Ctrl-C at the worst moment: while LLVM has called back into Python with the finished code.
CTRL_C_IN_LLVM = """
import signal, sys
from numba.core.codegen import CPUCodeLibrary

store, pressed = CPUCodeLibrary._object_compiled_hook.__func__, []

def interrupted(cls, module, code):
    if "flowsim" in str(module) and "cpython" in str(module) and not pressed:
        pressed.append(True)
        signal.raise_signal(signal.SIGINT)
    store(cls, module, code)

CPUCodeLibrary._object_compiled_hook = classmethod(interrupted)
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.mark.slow
def test_ctrl_c_while_compiling_exits_130(tmp_path):
    program = CTRL_C_IN_LLVM + "from flowsim.interface.cli.app import main; main()"
    with pytest.raises(subprocess.CalledProcessError) as ended:
        python("-c", program, "verify", "--f", "x^2", "--x0", "1", NUMBA_CACHE_DIR=str(tmp_path))
    assert (ended.value.returncode, "Traceback" in ended.value.stderr) == (130, False)


@pytest.mark.slow
def test_after_ctrl_c_the_same_process_can_compile_again(tmp_path):
    twice = "try: largest()\nexcept KeyboardInterrupt: print('interrupted', largest())"
    ended = python("-c", CTRL_C_IN_LLVM + ONE_KERNEL + twice, NUMBA_CACHE_DIR=str(tmp_path))
    assert ended.stdout == "interrupted 3.0\n"
