import numpy as np
import pytest
from pytest import approx

import flowsim as fs
from tests import reference

each_case = pytest.mark.parametrize("case", reference.CASES, ids=lambda case: case["id"])


def assert_times(run, case, tolerance):
    assert run.status == "settled"
    assert run.time_to_tol == approx(case["time_to_tol"], rel=tolerance)
    assert run.settling_time == approx(case["settling_time"], rel=tolerance)


@each_case
def test_default_settings(case):
    run = fs.simulate(*reference.arguments(case))
    assert_times(run, case, 1e-5)
    solution = reference.DATA["problems"][case["problem"]].get("solution", 0)
    assert np.abs(run.x[-1] - solution).max() < 1e-6
    assert run.endpoint == ("saddle" if case["flow"] == "minimax" else "minimum")
    assert (np.diff(run.t) > 0).all()
    assert run.t[-1] == run.time_to_tol
    error = abs(run.settling_time - case["settling_time"])
    assert error <= 5 * run.time_error + 5e-7 * run.settling_time
    assert run.time_error < 3e-5 * run.settling_time


@each_case
def test_tight_tolerance(case):
    assert_times(fs.simulate(*reference.arguments(case), rtol=1e-9), case, 1e-6)


@pytest.mark.parametrize("solver", ["BDF", "Radau", "DOP853", "RK45", "RK23"])
def test_each_method_of_scipy(solver):
    case = next(case for case in reference.CASES if case["flow"] == "minimax")
    assert_times(fs.simulate(*reference.arguments(case), solver=solver, rtol=1e-5), case, 1e-4)


@pytest.mark.parametrize("case", reference.CASES[::7], ids=lambda case: case["id"])
def test_scipy_agrees(case):
    assert_times(fs.simulate(*reference.arguments(case), solver="LSODA"), case, 1e-5)


@pytest.mark.slow
@each_case
@pytest.mark.parametrize("solver", ["LSODA", "BDF", "DOP853"])
def test_scipy_is_right_or_says_why_not(case, solver):
    run = fs.simulate(*reference.arguments(case), solver=solver, max_evaluations=60_000)
    if run.status == "settled":
        assert_times(run, case, 1e-5)
    else:
        assert run.status in ("budget", "stalled", "unconfirmed")
        assert run.settling_time is None
        assert solver == "DOP853" or case["flow"] in ("genflow", "genflow-m")
