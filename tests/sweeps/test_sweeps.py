import csv
import importlib
import io
import math
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from pytest import approx

import flowsim as fs
from tests.closed_forms import tau

GENFLOW = fs.flow("genflow", p=3, q=1.5)
FORMULA = "x^2 + x*y + y^2 + cos(x)/2"
COLUMNS = [
    "status",
    "endpoint",
    "time_to_tol",
    "settling_time",
    "time_error",
    "evaluations",
    "final_x",
]


def starts(count):
    return fs.radial_starts([0, 0], np.geomspace(1e-3, 1e2, count // 10), directions=10)


def assert_same(first, second):
    for name in COLUMNS:
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def serial():
    return fs.sweep(GENFLOW, fs.expression(FORMULA), starts(600), workers=1)


@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf", "sign"])
def test_each_row_is_the_run_alone_and_no_failure_ends_the_sweep(name):
    flow, formula = fs.flow(name), "x - log(x) + (y - x)^2 + exp(y)"
    points = [[5, 1], [-1, 0], [1e-9, 3], [1, 1e3], [2, 2], [5, 1]]
    runs = fs.sweep(flow, fs.expression(formula), points)
    assert runs.status.tolist() == [
        "settled",
        "error",
        "settled",
        "non-finite",
        "settled",
        "settled",
    ]
    assert list(runs.errors) == [1]
    assert "outside the domain" in runs.errors[1]
    for row in (0, 2, 3, 4, 5):
        alone = fs.simulate(flow, fs.expression(formula), points[row])
        for column in COLUMNS:
            expected = getattr(alone, column)
            np.testing.assert_array_equal(
                getattr(runs, column)[row], math.nan if expected is None else expected
            )
        assert runs.final_x[row] == approx(alone.x[-1], abs=1e-6)


def test_a_flat_array_is_one_start():
    assert fs.sweep(GENFLOW, fs.expression("x^2 + y^2"), [1, 2]).shape == (1,)
    with pytest.raises(ValueError, match="one value for each"):
        fs.sweep(GENFLOW, fs.expression("x^2"), [1, 2])


def test_a_grid_against_the_closed_form():
    problem = fs.expression("a*x^2/2", parameters={"a": 1})
    grid = {"p": [2.5, 10], "a": [0.1, 1, 7], "q": [1.2, 1.9]}
    runs = fs.sweep(GENFLOW, problem, [[1], [-1e6]], grid=grid)
    assert (runs.shape, len(runs)) == ((2, 3, 2, 2), 24)
    rows = zip(*runs.parameters.values(), runs.x0[:, 0], strict=True)
    assert runs.settling_time == approx(
        [tau(a * abs(x), p, q) / a for p, a, q, x in rows], rel=1e-5
    )
    assert runs.settling_time.reshape(runs.shape)[1, 2, 0, 1] == approx(
        tau(7e6, 10, 1.2) / 7, rel=1e-5
    )
    assert fs.rerun(runs, 13).settling_time == runs.settling_time[13]
    assert "p varied" in str(runs)


def test_a_grid_over_a_catalogue_problem_and_a_shared_name():
    runs = fs.sweep(GENFLOW, fs.problem("quadratic", condition=5), [1, 2], grid={"seed": [1, 2]})
    alone = fs.simulate(GENFLOW, fs.problem("quadratic", condition=5, seed=2), [1, 2])
    assert runs.settling_time[0] != runs.settling_time[1] == alone.settling_time
    sign, problem = fs.flow("sign"), fs.expression("(x - c)^2", parameters={"c": 0})
    runs = fs.sweep(sign, problem, [0], grid={"flow.c": [1, 2], "problem.c": [4, 6]})
    assert runs.settling_time == approx([4, 6, 2, 3])
    with pytest.raises(ValueError, match="since both have one"):
        fs.sweep(sign, problem, [0], grid={"c": [1]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"p": [3, 2]}}, "p > 2"),
        ({"grid": {"conditon": [1]}}, "Did you mean 'condition'"),
        ({"grid": {"n": [2, 3]}}, "one value for each"),
        ({"grid": {"p": []}}, "non-empty"),
        ({"grid": [1, 2]}, "grid must map"),
        ({"grid": dict.fromkeys(["p", "c1", "c2"], np.arange(3, 2000))}, "too many"),
        ({"workers": 0}, "workers"),
        ({"workers": "all"}, "workers"),
        ({"rtol": -1}, "rtol"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fs.sweep(GENFLOW, fs.problem("quadratic"), [1, 2], **options)


def test_radial_starts():
    points = fs.radial_starts([1, 2, 3], [0.5, 1e6], directions=4, seed=1)
    assert np.linalg.norm(points - [1, 2, 3], axis=1) == approx([0.5] * 4 + [1e6] * 4)
    with pytest.raises(ValueError, match="too many"):
        fs.radial_starts([0, 0], [1], directions=10**12)


def test_csv_and_pandas_hold_the_same_table(tmp_path):
    def gradient(x):
        if x[0] > 50:
            raise RuntimeError('=1+1, "quoted"\nθ')
        return 2 * x

    runs = fs.sweep(
        GENFLOW, fs.function(lambda x: x @ x, gradient), [[1], [99]], grid={"p": [3, 4]}
    )
    runs.to_csv(file := tmp_path / "rows.csv")
    frame = runs.to_pandas()
    assert frame["p"].tolist() == [3, 3, 4, 4]
    assert frame["x0.x1"].tolist() == [1, 99, 1, 99]
    np.testing.assert_array_equal(frame["settling_time"], runs.settling_time)
    read = pd.read_csv(file).fillna({"error": ""})
    pd.testing.assert_frame_equal(read, frame, check_dtype=False, rtol=1e-12, atol=0)
    cells = [cell for row in csv.reader(io.StringIO(file.read_text("utf-8"))) for cell in row]
    assert 'RuntimeError: =1+1, "quoted"\nθ' in cells
    assert repr(float(runs.settling_time[0])) in cells
    assert not any(cell.startswith("=") for cell in cells)
    with pytest.raises(FileExistsError):
        runs.to_csv(file)


def test_progress(capsys):
    fs.sweep(GENFLOW, fs.expression(FORMULA), starts(30), progress=True)
    assert "30/30" in capsys.readouterr().err


def recording(folder, fatal_call=None):
    """A problem whose gradient notes which processes call it, and may kill the first worker."""
    formula, parent, calls = fs.expression(FORMULA), os.getpid(), []

    def gradient(x):
        if not calls or calls[-1] != os.getpid():
            calls.clear()
            (folder / str(os.getpid())).touch()
        calls.append(os.getpid())
        if len(calls) == fatal_call and os.getpid() != parent and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return formula.gradient(x)

    return fs.function(formula.value, gradient, formula.hessian)


def test_results_do_not_depend_on_the_number_of_workers(serial):
    assert (serial.status == "settled").all()
    assert_same(fs.sweep(GENFLOW, fs.expression(FORMULA), starts(600), workers=3), serial)


@pytest.mark.slow
def test_a_local_worker_is_killed(tmp_path):
    runs = fs.sweep(GENFLOW, recording(tmp_path, 3000), starts(40), workers=2)
    assert (tmp_path / "killed").exists()
    assert_same(runs, fs.sweep(GENFLOW, recording(tmp_path), starts(40), workers=1))


@pytest.mark.slow
def test_a_dask_cluster_on_which_a_worker_is_killed(tmp_path, serial):
    from distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        assert_same(fs.sweep(GENFLOW, fs.expression(FORMULA), starts(600), workers=client), serial)
        runs = fs.sweep(GENFLOW, recording(tmp_path, 3000), starts(60), workers=client)
        command = [sys.executable, "-m", "flowsim", "sweep", "--f", "x^2", "--x0", "1"]
        subprocess.run([*command, "--scheduler", cluster.scheduler_address], check=True)
    callers = {path.name for path in tmp_path.iterdir()}
    assert "killed" in callers
    assert str(os.getpid()) not in callers
    assert_same(runs, fs.sweep(GENFLOW, recording(tmp_path), starts(60), workers=1))


@pytest.mark.slow
def test_a_function_that_cannot_reach_a_worker(caplog):
    lock = threading.Lock()

    def gradient(x):
        with lock:
            time.sleep(2e-4)
            return 2 * x

    problem = fs.function(lambda x: x @ x, gradient)
    with pytest.raises(ValueError, match="workers=1"):
        fs.sweep(GENFLOW, problem, starts(10), workers=2)
    assert (fs.sweep(GENFLOW, problem, starts(30)).status == "settled").all()


def test_a_global_that_workers_would_not_see(tmp_path, monkeypatch):
    source = "SCALE = 1\ndef f(x): return SCALE * x @ x\ndef grad(x): return 2 * SCALE * x\n"
    (tmp_path / "users_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("users_module")
    module.SCALE = 5
    with pytest.raises(ValueError, match="another result"):
        fs.sweep(GENFLOW, fs.function(module.f, module.grad), starts(10), workers=2)


def test_ctrl_c_keeps_the_rows_and_the_sweep_resumes(tmp_path):
    visited, fatal = set(), [5.0]

    def gradient(x):
        visited.add(x[0])
        if x[0] in fatal:
            raise KeyboardInterrupt
        return 2 * x

    file, points = tmp_path / "sweep.npz", np.arange(1.0, 9.0)[:, None]
    arguments = GENFLOW, fs.function(lambda x: x @ x, gradient), points
    stopped = fs.sweep(*arguments, checkpoint=file, workers=1)
    assert stopped.status.tolist() == ["settled"] * 4 + ["interrupted"] * 4
    assert_same(fs.load(file), stopped)
    fatal.clear()
    visited.clear()
    resumed = fs.sweep(*arguments, checkpoint=file, workers=1)
    assert 2.0 not in visited
    assert_same(resumed, fs.sweep(*arguments, workers=1))
    assert_same(fs.load(file), resumed)


def test_a_checkpoint_of_another_sweep_is_left_alone(tmp_path):
    def problem(scale):
        return fs.function(lambda x: scale * x @ x, lambda x: 2 * scale * x)

    fs.sweep(GENFLOW, problem(1), [[1], [2]], checkpoint=(file := tmp_path / "sweep.npz"))
    before = file.read_bytes()
    for arguments in [
        (GENFLOW, problem(1), [[1], [3]]),
        (fs.flow("genflow"), problem(1), [[1], [2]]),
        (GENFLOW, problem(1.01), [[1], [2]]),
    ]:
        with pytest.raises(FileExistsError, match=r"sweep\.npz"):
            fs.sweep(*arguments, checkpoint=file)
    assert file.read_bytes() == before
    fs.sweep(GENFLOW, problem(1), [[7]], checkpoint=file, overwrite=True)
    assert fs.load(file).x0.tolist() == [[7]]


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_the_command_resumes_after_a_kill(tmp_path, blow):
    file = tmp_path / "sweep.npz"
    command = [sys.executable, "-m", "flowsim", "sweep", "--p", "3", "--q", "1.5", "--f", FORMULA]
    command += ["--distances", "1e-3:1e2:3000:log", "--directions", "10", "--workers", "2"]
    command += ["--save", str(file), "--csv", str(tmp_path / "rows.csv")]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE) as process:
        wait_until(lambda: file.exists() and (fs.load(file).status == "settled").sum() > 100)
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, blow)
        complaints = process.stderr.read()
    assert workers
    assert (process.returncode, complaints) == (130 if blow == signal.SIGINT else -blow, b"")
    assert set(fs.load(file).status) == {"settled", "interrupted"}
    subprocess.run(command, check=True)
    assert_same(fs.load(file), fs.sweep(GENFLOW, fs.expression(FORMULA), starts(30_000)))
    assert len(pd.read_csv(tmp_path / "rows.csv")) == 30_000
