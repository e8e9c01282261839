"""Inputs that break ODE tools. The default solver is right; SciPy is right or names its failure."""

import math
import os
import signal
import threading
import time

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import quad

import flowsim as fs
from tests.closed_forms import descent_time, diagonal_time, phi, tau

PAIRS = [(2.1, 1.9), (3, 1.5), (10, 1.98)]
DESCENT_FLOWS = ["genflow", "genflow-m", "fxts-gf", "gradient", "sign"]
each_pair = pytest.mark.parametrize(("p", "q"), PAIRS)
each_flow = pytest.mark.parametrize("name", DESCENT_FLOWS)

SLOW_SOLVERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("LSODA", "BDF", "RK45")]


@pytest.fixture(params=["auto", *SLOW_SOLVERS])
def simulate(request):
    def run_it(*arguments, **options):
        if request.param == "auto":
            return fs.simulate(*arguments, **options)
        run = fs.simulate(*arguments, solver=request.param, **{"max_evaluations": 40_000} | options)
        if run.status in ("budget", "stalled", "unconfirmed"):
            assert run.settling_time is None
            pytest.skip(f"{request.param} named its failure: {run.status}")
        return run

    return run_it


@each_flow
def test_start_at_the_minimiser(simulate, name):
    run = simulate(fs.flow(name), fs.problem("rosenbrock"), [1, 1])
    assert (run.status, run.endpoint) == ("settled", "minimum")
    assert run.time_to_tol == run.settling_time == 0
    assert run.x.tolist() == [[1, 1]]
    assert run(3.0).tolist() == [1, 1]


@each_pair
def test_start_within_the_tolerance(simulate, p, q):
    run = simulate(fs.flow("genflow", p=p, q=q), fs.expression("(x - 1)^2/2"), [1 + 2**-30])
    assert run.time_to_tol == 0
    assert run.settling_time == approx(tau(2**-30, p, q), rel=1e-5)


@each_pair
@pytest.mark.parametrize(
    ("curvatures", "x0"),
    [
        ([1, 1, 1], [1e-9, 1, 1e6]),
        ([1, 1], [1e-12, 1e12]),
        ([1], [1e-12]),
        ([1e-8], [1e12]),
        ([1e8], [1e-12]),
        ([1e8], [1e12]),
        ([1e-8, 1e8], [1, 1]),
        ([1e-8, 1e8], [1e-12, 1e12]),
        ([1e-8, 1e8], [1e12, 1e-12]),
    ],
)
def test_extreme_scales(simulate, p, q, curvatures, x0):
    run = simulate(fs.flow("genflow", p=p, q=q), fs.quadratic(np.diag(curvatures)), x0)
    assert run.settling_time == approx(diagonal_time(curvatures, x0, p, q), rel=1e-5)


@each_pair
@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf"])
@pytest.mark.parametrize("offset", [2.0**-10, 1, 1e6])
def test_rounding_hides_the_gradient(simulate, name, p, q, offset):
    flow = fs.flow(name, p=p, q=q)
    far = simulate(flow, fs.expression("(x - 1e9)^2 + 1e15"), [1e9 + offset])
    near = fs.simulate(flow, fs.expression("x^2"), [offset], rtol=1e-9)
    assert far.time_to_tol == approx(near.time_to_tol, rel=1e-5)
    assert far.settling_time == approx(near.settling_time, rel=1e-5)


@each_pair
def test_rounding_hides_the_gradient_of_a_curved_objective(p, q):
    flow = fs.flow("genflow", p=p, q=q)
    far = fs.simulate(flow, fs.expression("cosh(x - 1e9) + (y - x + 1e9)^2"), [1e9 + 3, 1])
    near = fs.simulate(flow, fs.expression("cosh(x) + (y - x)^2"), [3, 1], rtol=1e-9)
    # Floats near 1e9 are 1e-7 apart. At p = 3, crossing that last gap takes 2e-4 of the time.
    allowed = max(1e-5 * near.settling_time, 2 * far.time_error)
    assert abs(far.settling_time - near.settling_time) < allowed < 1e-3 * near.settling_time


@each_pair
@pytest.mark.parametrize("scale", [1, 1e7])
def test_terms_of_the_gradient_cancel_at_the_minimiser(p, q, scale):
    flow = fs.flow("genflow", p=p, q=q)
    run = fs.simulate(flow, fs.expression(f"{scale}*(exp(x) - x)"), [1])
    exact = quad(
        lambda s: math.exp(s) / phi(scale * math.expm1(math.exp(s)), p, q),
        -600,
        0,
        points=[-100, -30, -10],
    )
    assert run.settling_time == approx(exact[0], rel=1e-5)
    waiting = fs.simulate(flow, fs.expression(f"{scale}*(exp(x) - x) + y^2/2"), [1, 1e3])
    assert waiting.settling_time == approx(tau(1e3, p, q), rel=1e-5)
    assert waiting.evaluations < 5000


@pytest.mark.parametrize(
    ("p", "q"), [(2.01, 1.5), (1000, 1.5), (3, 1.05), (3, 1.999), (2.01, 1.999), (1000, 1.05)]
)
@pytest.mark.parametrize("x0", [[1e-3, 1], [1e12, 3]])
def test_extreme_exponents(simulate, p, q, x0):
    run = simulate(fs.flow("genflow", p=p, q=q), fs.quadratic(np.diag([2, 1])), x0)
    assert run.settling_time == approx(diagonal_time([2, 1], x0, p, q), rel=1e-5)


def test_the_law_overflows_at_the_start(simulate):
    run = simulate(fs.flow("genflow", p=3, q=1.05), fs.expression("x^2"), [1e20])
    assert (run.status, run.time_to_tol, run.x.tolist()) == ("non-finite", None, [[1e20]])


@each_flow
def test_a_start_on_the_stable_manifold_ends_at_the_saddle(simulate, name):
    run = simulate(fs.flow(name), fs.problem("double-well"), [1, 0])
    assert (run.status, run.endpoint) == ("settled", "saddle")
    assert "saddle" in run.message
    assert not run.x[:, 1].any()


@each_flow
def test_the_saddle_is_left_from_just_off_it(simulate, name):
    run = simulate(fs.flow(name), fs.problem("double-well"), [1, 1e-100])
    assert (run.status, run.endpoint) == ("settled", "minimum")
    assert run.x[-1] == approx([0, 1], abs=1e-6)


@each_pair
def test_the_time_to_leave_the_saddle(simulate, p, q):
    run = simulate(fs.flow("genflow", p=p, q=q), fs.problem("double-well"), [1, 1e-100])
    whole = descent_time(lambda y, rest: y * rest * (1 + y), 0, 1, p, q)
    assert run.settling_time == approx(whole - tau(1e-100, p, q), rel=1e-5)


def test_gradient_flow_lingers_at_the_saddle(simulate):
    run = simulate(fs.flow("gradient"), fs.problem("double-well"), [1, 1e-100])
    assert run.time_to_tol == approx(math.log(1e7), rel=1e-5)
    assert run.t[-1] == approx(math.log(1e100) + math.log(1e7) / 2, rel=1e-5)


def test_t_end_while_lingering_at_the_saddle(simulate):
    run = simulate(fs.flow("gradient"), fs.problem("double-well"), [1, 1e-100], t_end=50)
    assert (run.status, run.t[-1], run.settling_time) == ("horizon", 50, None)


def test_a_saddle_away_from_the_origin_is_left():
    problem = fs.expression("x^2/2 + (y - 1)^4/4 - (y - 1)^2/2")
    run = fs.simulate(fs.flow("fxts-gf"), problem, [1, np.nextafter(1, 2)])
    assert run.x[-1] == approx([0, 2], abs=1e-6)


@each_pair
@pytest.mark.parametrize("name", ["genflow", "fxts-gf"])
@pytest.mark.parametrize("y0", [0.01, 0.5, 2.0, 4.0])
def test_a_large_component_hides_no_jump_between_basins(simulate, name, p, q, y0):
    problem = fs.expression("x^2/2 + 2*cos(3*y)")
    run = simulate(fs.flow(name, p=p, q=q), problem, [1e12, y0], rtol=1e-2)
    assert run.x[-1, 1] == approx(math.pi / 3 * (1 if y0 < 2.09 else 3), abs=1e-5)


@each_flow
def test_a_zero_hessian_and_an_unused_variable(simulate, name):
    run = simulate(fs.flow(name), fs.expression("x^4/4 - x", ["x", "unused"]), [0, 7])
    assert (run.status, run.endpoint) == ("settled", "minimum")
    assert run.x[-1] == approx([1, 7], abs=1e-6)
    assert run.settling_time is not None


@each_pair
@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf"])
def test_rank_deficient_least_squares(simulate, name, p, q):
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(8, 3)) @ rng.normal(size=(3, 5)), rng.normal(size=8)
    run = simulate(fs.flow(name, p=p, q=q), fs.problem("least-squares", A=a, b=b), np.arange(5))
    assert (run.status, run.endpoint) == ("settled", "minimum")
    assert a @ run.x[-1] == approx(a @ np.linalg.lstsq(a, b)[0], abs=1e-6)
    assert run.time_to_tol < run.settling_time < math.inf


@each_pair
def test_duplicate_columns_have_a_closed_form(simulate, p, q):
    run = simulate(fs.flow("genflow", p=p, q=q), fs.expression("(x + y - 1)^2/2"), [4, 2])
    assert run.settling_time == approx(tau(5, p, q) / 2, rel=1e-5)


@each_pair
def test_a_curve_of_minimisers(p, q):
    flow, problem = fs.flow("genflow", p=p, q=q), fs.expression("(x*y - 1)^2")
    run = fs.simulate(flow, problem, [3, 2])
    assert run.settling_time == approx(
        fs.simulate(flow, problem, [3, 2], solver="LSODA").settling_time, rel=1e-5
    )


@each_flow
@pytest.mark.parametrize(
    "formula", ["x^4", "x^4 + y^2", "(x - 1)^4", "abs(x)^3", "(x + y)^4 + (x - y)^2"]
)
def test_no_settling_time_is_invented(simulate, name, formula):
    problem = fs.expression(formula)
    flow = fs.flow(name) if name in ("gradient", "sign") else fs.flow(name, p=3, q=1.5)
    run = simulate(flow, problem, [2, 0.5][: problem.dimension])
    assert run.status == "settled"
    assert run.time_to_tol > 0
    assert run.settling_time is None
    assert "unknown" in run.message


def test_no_settling_time_is_invented_from_a_differenced_hessian():
    problem = fs.function(lambda x: x[0] ** 4, lambda x: 4 * x**3)
    assert fs.simulate(fs.flow("genflow", p=3, q=1.5), problem, [1]).settling_time is None


def test_a_hessian_that_governs_only_far_below_the_tolerance():
    run = fs.simulate(fs.flow("genflow", p=3, q=1.5), fs.expression("x^4 + 1e-8*x^2"), [1])

    def slowness(s):
        g = 4 * math.exp(3 * s) + 2e-8 * math.exp(s)
        return math.exp(s) / (g**0.5 + g**2)

    assert run.settling_time == approx(quad(slowness, -90, 0, limit=200)[0], rel=1e-5)


def test_a_dip_below_the_tolerance_is_not_settling(simulate):
    run = simulate(fs.flow("genflow"), fs.expression("x^3 + 1e-9*x"), [1])
    assert run.status != "settled"
    assert run.x[-1] < -1


@each_flow
@pytest.mark.parametrize("formula", ["-x^2", "x", "-exp(x)", "-x^4"])
def test_divergence(simulate, name, formula):
    run = simulate(fs.flow(name), fs.expression(formula), [1])
    assert (run.status, run.settling_time) == ("divergence", None)
    assert np.isfinite(run.x).all()
    assert abs(run.x[-1, 0]) > 100
    assert run.evaluations < 50_000


@pytest.mark.parametrize("q", [1.05, 1.5])
def test_divergence_in_a_finite_time(q):
    assert fs.simulate(fs.flow("genflow", q=q), fs.expression("-x^2"), [1]).status == "divergence"


@pytest.mark.parametrize("name", ["genflow", "fxts-gf", "gradient", "sign"])
@pytest.mark.parametrize("x0", [5, 1e-9, 1e6])
def test_trial_steps_may_leave_the_domain(simulate, name, x0):
    as_function = fs.function(lambda x: x[0] - np.log(x[0]), lambda x: 1 - 1 / x)
    for problem in fs.expression("x - log(x)"), as_function:
        run = simulate(fs.flow(name), problem, [x0])
        assert run.status == "settled"
        assert run.x[-1] == approx([1], abs=1e-6)


def test_a_start_outside_the_domain():
    with pytest.raises(ValueError, match=r"x0 = \[-1.0\]"):
        fs.simulate(fs.flow("genflow"), fs.expression("x - log(x)"), [-1])


@pytest.mark.parametrize("edge", [0.5, 2])
def test_a_gradient_that_turns_nan(simulate, edge):
    problem = fs.function(lambda x: x @ x, lambda x: 2 * x if x[0] > edge else x * np.nan)
    run = simulate(fs.flow("genflow"), problem, [1.0])
    assert (run.status, run.time_to_tol) == ("non-finite", None)
    assert np.isfinite(run.x).all()


def test_a_gradient_that_raises(simulate):
    def gradient(x):
        if x[0] < 0.5:
            raise ZeroDivisionError("mine")
        return 2 * x

    with pytest.raises(ZeroDivisionError, match="mine"):
        simulate(fs.flow("genflow"), fs.function(lambda x: x @ x, gradient), [1.0])


@pytest.mark.parametrize(
    "gradient", [lambda x: 2 * x[:1], lambda x: 2.0, lambda x: 2 * x if x[0] > 0.5 else x[:1]]
)
def test_a_gradient_of_the_wrong_shape(simulate, gradient):
    with pytest.raises(ValueError, match="grad must return an array of shape"):
        simulate(fs.flow("genflow"), fs.function(lambda x: x @ x, gradient), [1.0, 2.0])


def test_momentum_carries_a_run_through_the_minimiser(simulate):
    run = simulate(fs.flow("genflow-m", p=3, q=1.5), fs.expression("x^2/2"), [0], v0=[2])
    assert run.time_to_tol > 1
    assert np.abs(run.x).max() > 0.01
    assert np.linalg.norm(run.z[-1]) == approx(1e-7, rel=1e-2)


def test_a_solver_that_chatters_stops_at_its_budget():
    problem = fs.expression("x^2 + x*y + 3*y^2")
    run = fs.simulate(fs.flow("sign"), problem, [5, 1], solver="RK45", max_evaluations=3000)
    assert (run.status, run.time_to_tol, run.settling_time) == ("budget", None, None)
    assert 3000 <= run.evaluations < 3010
    assert run.t[-1] > 0.5
    assert "default solver" in run.message


def test_an_orbit_ends_at_the_budget_and_keeps_its_radius():
    run = fs.simulate(fs.flow("minimax"), fs.expression("x*y", maximize=["y"]), [1, 0])
    assert run.status == "budget"
    assert np.linalg.norm(run.x[-1]) == approx(1, rel=0.05)


def test_a_time_that_hangs_on_rounding_says_so():
    # Exactly on the fast eigenvector, but far enough for rounding to grow the slow mode.
    run = fs.simulate(
        fs.flow("fxts-gf", p=2.1, q=1.9), fs.quadratic([[10, 9], [9, 10]]), [1e12, 1e12]
    )
    exact = tau(19e12 * math.sqrt(2), 2.1, 1.9) / 19
    assert abs(run.settling_time - exact) <= 10 * run.time_error


@pytest.mark.parametrize("name", ["genflow", "fxts-gf"])
def test_a_symmetric_start_keeps_its_closed_form(name):
    run = fs.simulate(fs.flow(name, p=2.1, q=1.9), fs.expression("x^2 + x*y + y^2"), [1, 1])
    size = 3 if name == "genflow" else 3 * math.sqrt(2)
    assert run.settling_time == approx(tau(size, 2.1, 1.9) / 3, rel=1e-5)


ORBITS = {
    "compiled": lambda: fs.expression("x*y", maximize=["y"]),
    "python": lambda: fs.function(lambda x: x[0] * x[1], lambda x: x[::-1], maximize=[1]),
}


@pytest.mark.parametrize("solver", ["auto", "LSODA"])
@pytest.mark.parametrize("kind", ORBITS)
def test_ctrl_c_keeps_the_path(kind, solver):
    arguments = fs.flow("minimax"), ORBITS[kind](), [1, 0]
    fs.simulate(*arguments, t_end=1, solver=solver)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    started = time.monotonic()
    run = fs.simulate(*arguments, solver=solver, max_evaluations=10**9)
    assert time.monotonic() - started < 10  # the budget alone would take minutes
    assert run.status == "interrupted"
    assert run.t[-1] > 1
    assert np.linalg.norm(run.x[-1]) == approx(1, rel=0.2)
