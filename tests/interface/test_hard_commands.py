"""The hard inputs of test_hard_runs, test_verify and test_formulas, through the command."""

import math
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import flowsim as fs
from tests.closed_forms import descent_time, diagonal_time, tau
from tests.interface.test_command import flowsim, strict_json

MILD = "--p 3 --q 1.5"
SQUARE = tau(2, 3, 1.5) / 2  # of x² from 1


def near(value):
    return approx(value, rel=1e-5, abs=1e-7)


def settles(time):
    return {"status": "settled", "settling_time": approx(time, rel=1e-5)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


RUNS = {
    "--problem rosenbrock --x0 1,1": {"time_to_tol": 0, "settling_time": 0},
    "--f x^2 --x0 1e-9": {"time_to_tol": 0},
    "--f '(x^2 + y^2 + z^2)/2' --x0 1e-9,1,1e6": settles(tau(1e6, 3, 1.5)),
    **{
        f"--f '1e-8*x^2/2 + 1e8*y^2/2' --x0 {x},{y}": settles(
            diagonal_time([1e-8, 1e8], [x, y], 3, 1.5)
        )
        for x, y in [(1e-12, 1e12), (1e12, 1e-12)]
    },
    "--f '(x - 1e9)^2 + 1e15' --x0 1000000001": settles(SQUARE),
    **{
        f"--f x^2/2 --x0 5 --p {p} --q {q}": settles(tau(5, p, q))
        for p, q in [(2.01, 1.5), (1000, 1.5), (3, 1.05), (3, 1.999)]
    },
    "--f x^2 --x0 1e20 --q 1.05": {"status": "non-finite"},
    "--problem double-well --x0 1,0": {"endpoint": "saddle"},
    "--problem double-well --x0 1,1e-100": settles(
        descent_time(lambda y, rest: y * rest * (1 + y), 0, 1, 3, 1.5)
    ),
    "--f 'x^2/2 + 2*cos(3*y)' --x0 1e12,0.5 --rtol 1e-2": {"final_x": near([0, math.pi / 3])},
    "--f 'x^4/4 - x' --variables x,unused --x0 0,7": {"final_x": near([1, 7])},
    "--f '(x + y - 1)^2/2' --x0 4,2": settles(tau(5, 3, 1.5) / 2),
    "--f x^4 --x0 1": {"status": "settled", "settling_time": None},
    "--f -x^2 --x0 1": {"status": "divergence"},
    "--f x --x0 1": {"status": "divergence"},
    "--f 'x - log(x)' --x0 5": {"final_x": near([1])},
    "--flow genflow-m --f x^2/2 --x0 0 --v0 2 --t-end 0.5": {"status": "horizon"},
    "--p 20 --f 'x^2 + x*y + 3*y^2' --x0 5,1 --solver RK45 --max-evaluations 3000": {
        "status": "budget"
    },
    "--flow minimax --f x*y --maximize y --x0 1,0": {"status": "budget"},
    **{
        f"--f '{formula}' --x0 1": settles(SQUARE)
        for formula in ["x**2", "x²", "-x^2 + 2*x^2", "2*x^2 − x^2", "1e-3*x^2*1000"]
    },
    **{
        f"--f {name}^2 --x0 1": settles(SQUARE)
        for name in ["E", "I", "S", "N", "gamma", "beta", "θ"]
    },
    "--f '(x10 - 10)^2 + (x2 - 2)^2' --x0 0,0": {"final_x": near([2, 10])},
    "--f 'abs(x - 1)^3 + x^2' --x0 -3": {"final_x": near([(4 - 7**0.5) / 3])},
}


@pytest.mark.parametrize("flags", RUNS)
def test_runs(flags):
    exponents = [flag for flag in ("--p 3", "--q 1.5") if flag[:4] not in flags]
    found = strict_json(flowsim(f"simulate {' '.join(exponents)} {flags} --json"))
    assert {key: found[key] for key in RUNS[flags]} == RUNS[flags]


_HONEST = 2 ** (3 / 4)  # Lemma 1's a for x²/2 at p = 3

CLAIMS = {
    "--f x^2/2 --mu 5 --x0 1": {"verdict": "not-applicable"},
    "--problem rosenbrock --mu 0.01 --x0 1.1,1.2": {"verdict": "not-applicable"},
    "--problem double-well --mu 0.1 --x0 1,1.1": {"verdict": "not-applicable"},
    "--f '1e-8*x^2/2 + 1e8*y^2/2' --x0 1,1": {"verdict": "holds", "mu": approx(1e-8)},
    "--f '(x + y - 1)^2/2' --x0 4,2": {"verdict": "holds", "mu": approx(2)},
    "--f x^4 --x0 1": {"verdict": "inconclusive"},
    "--flow minimax --f x*y --maximize y --x0 1,0 --max-evaluations 9999": {
        "verdict": "not-applicable"
    },
    f"--f x^2/2 --x0 1 --claim {1.01 * _HONEST},{1.01 * _HONEST**2},0.75,1.5": {
        "checks": {"assumptions": "holds", "inequality": "violated", "time": "holds"}
    },
}


@pytest.mark.parametrize("flags", CLAIMS)
def test_claims(flags):
    found = strict_json(flowsim(f"verify {MILD} {flags} --json"))
    assert {key: found[key] for key in CLAIMS[flags]} == CLAIMS[flags]


REFUSALS = {
    "--f 'x - log(x)' --x0 -1": "x0 = [-1.0]",
    "--f x^2 --p 2": "p > 2",
    "--f x^2 --p nan": "p > 2",
    "--f x^2 --q 2": "1 < q < 2",
    "--f x^2 --q 1": "1 < q < 2",
    "--f x^2 --c1 0": "c1 > 0",
    "--f x^2 --c2 -1": "c2 > 0",
    "--f 2x": "2*x",
    "--f abs(x)": "not differentiable",
    "--f 'max(x, 0)'": "not differentiable",
    "--f exit(1)": "unknown function",
    "--f x.real": "only",
    "--f 9^9^9^9": "finite",
    f"--f {'(' * 5000}x{')' * 5000}": "nested",
    "--problem quadratic --param n=1e9": "from 1 to 2000",
}


@pytest.mark.parametrize("flags", REFUSALS, ids=lambda flags: flags[:30])
def test_refusals(flags):
    result = flowsim(f"verify {flags}" + " --x0 1" * ("--x0" not in flags))
    assert (result.exit_code, result.stdout) == (2, "")
    assert REFUSALS[flags] in result.stderr


def test_a_sweep_past_its_limit_is_refused():
    result = flowsim("sweep --f x^2 --distances 1:9:9999 --grid p=3:9:9999")
    assert (result.exit_code, "too many" in result.stderr) == (2, True)


GRADIENTS = """
import flowsim as fs

def raises(x):
    raise ZeroDivisionError("mine")

for name, gradient in {
    "nan": lambda x: 2 * x if x[0] > 0.5 else x * float("nan"),
    "short": lambda x: x[:1],
    "wrong": lambda x: 3 * x,
    "raises": raises,
}.items():
    fs.register_problem(name, replace=True)(lambda g=gradient: fs.function(lambda x: x @ x, g))
"""


def test_a_user_s_bad_gradients():
    Path("mine.py").write_text(GRADIENTS)
    command = "--python mine.py simulate --x0 1,2 --json --problem "
    assert strict_json(flowsim(command + "nan"))["status"] == "non-finite"
    assert "shape" in flowsim(command + "short").stderr
    assert "does not match" in flowsim(command + "wrong").stderr
    with pytest.raises(ZeroDivisionError, match="mine"):
        flowsim(command + "raises")


def test_one_hard_start_among_ten_thousand():
    starts = np.random.default_rng(0).uniform(0.5, 2, (10_000, 2))
    starts[[77, 78]] = [1, 1e-100], [1e200, 1]
    np.save("starts.npy", starts)
    command = f"sweep {MILD} --problem double-well --x0 starts.npy --workers 1 --save out.npz"
    assert flowsim(command).exit_code == 6
    rows, flow = fs.load("out.npz"), fs.flow("genflow", p=3, q=1.5)
    assert np.flatnonzero(rows.status != "settled").tolist() == [78]
    alone = fs.simulate(flow, fs.problem("double-well"), starts[77])
    assert rows.settling_time[77] == alone.settling_time


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_keeps_its_rows(ending):
    flags = "sweep --f x^2+x*y+y^2 --distances 1:1e9:100000:log --workers 1 --save out.npz"
    with subprocess.Popen([sys.executable, "-m", "flowsim", *flags.split()]) as process:
        done = 0
        while not done and process.poll() is None:
            time.sleep(0.2)
            done = Path("out.npz").exists() and fs.load("out.npz").has_status("settled").sum()
        process.send_signal(ending)
    assert process.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9}[ending]
    assert fs.load("out.npz").has_status("settled").sum() >= done > 0


def test_networks_and_files():
    assert "at least 1e-05" in flowsim("train --times 1 --rtol 1e-12").stderr
    Path("train-images-idx3-ubyte").write_bytes(bytes([0, 0, 8, 3, 0, 0, 0, 9, 0, 0]))
    Path("train-labels-idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 9]))
    assert "train-images" in flowsim("train --times 1 --data mnist --folder .").stderr
    Path("cut.npz").write_bytes(b"PK\3\4")
    assert "cut.npz" in flowsim("show cut.npz").stderr
