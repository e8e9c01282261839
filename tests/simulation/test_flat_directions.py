"""Slopes far below gtol, in directions that are flat or nearly so."""

import numpy as np
import pytest
from scipy import sparse

import flowsim as fs
from tests.closed_forms import tau
from tests.ordinary_proofs import ring

P, Q = 10, 1.5
GENFLOW = fs.flow("genflow", p=P, q=Q)
NEARLY_SINGULAR = np.array([[1, 1], [1, 1 + 1e-9]])


def least_squares(a, b):
    return fs.problem("least-squares", A=a, b=b)


def verdict(problem, x0, time):
    return fs.verify(GENFLOW, problem, x0, claim=fs.TimeBound(time)).verdict


@pytest.mark.parametrize("slope", [1e-10, 1e-30])
def test_a_constant_slope_is_followed(slope):
    problem = fs.expression(f"x^2 + {slope}*y")
    run = fs.simulate(GENFLOW, problem, [1, 50], t_end=100)
    assert (run.status, run.settling_time) == ("horizon", None)
    assert run.final_x[1] == pytest.approx(50 - 100 * slope ** (1 / (P - 1)), rel=1e-6)
    assert verdict(problem, [1, 50], 2) == "violated"
    assert list(fs.sweep(GENFLOW, problem, [[1, 50], [2, 3]]).status) == ["divergence"] * 2


def test_a_slope_is_followed_to_a_distant_minimum():
    run = fs.simulate(GENFLOW, fs.expression("x^2 + 1e-12*sqrt(1 + y^2)"), [1, 1e6])
    assert run.settling_time == pytest.approx(1e6 / 1e-12 ** (1 / (P - 1)), rel=1e-5)
    assert run.final_x == pytest.approx([0, 0], abs=1e-6)


def test_a_slow_mode_that_is_nearly_nothing_of_the_gradient():
    problem = fs.expression("1e-9*((x+y)^2 + 1e-10*(x-y)^2)")
    run = fs.simulate(fs.flow("fxts-gf", p=2.5, q=Q), problem, [1, 1.01])
    curvature, distance = 4e-19, 0.01 / 2**0.5
    exact = tau(curvature * distance, 2.5, Q) / curvature
    assert run.settling_time == pytest.approx(exact, rel=1e-2)


SLOPED = {
    "below every level": lambda: (fs.expression("x^2 + 1e-90*y"), [1, 50]),
    "slight curvature": lambda: (fs.expression("(x+y)^2 + 1e-14*y^2"), [1, 2]),
    "hidden curvature": lambda: (fs.expression("(x+y)^2 + 1e-18*y^2"), [1, 2]),
    "from a zero of the rounded gradient": lambda: (
        least_squares(NEARLY_SINGULAR, [0, 0]),
        [0.5, -0.5],
    ),
    "hidden saddle": lambda: (fs.expression("(x+y)^2 - 1e-14*y^2"), [1, 2]),
    "hidden slope": lambda: (fs.expression("(x+y)^2 + 1e-20*y"), [1, 2]),
    "slope that rounding overtakes": lambda: (fs.expression("cosh(x+y) + 1e-11*y"), [1, 2]),
    "far solution": lambda: (least_squares(NEARLY_SINGULAR, [0, 1]), [1, 2]),
    "near solution": lambda: (least_squares(NEARLY_SINGULAR, NEARLY_SINGULAR @ [5, -5]), [1, 2]),
    "sparse": lambda: (
        fs.quadratic(sparse.csr_array(ring(60)), np.full(60, 1e-11)),
        np.cos(np.arange(60)),
    ),
}


@pytest.mark.parametrize("name", SLOPED)
def test_no_time_while_a_slope_remains(name):
    problem, x0 = SLOPED[name]()
    run = fs.simulate(GENFLOW, problem, x0)
    assert (run.settling_time, run.endpoint) == (None, "unknown")
    assert "settling time is unknown" in run.message or run.status == "divergence"
    assert verdict(problem, x0, 5) != "holds"


@pytest.mark.parametrize(
    "formula", ["(x^2+y^2-1)^2", "cosh(0.1*x + pi*y)", "(x + sqrt(2)*y - 1)^2"]
)
def test_a_time_bound_tells_a_level_valley_from_one_tilted_under_rounding(formula):
    assert verdict(fs.expression(formula), [1, 2], 100) == "holds"
    assert verdict(fs.expression(formula + " + 1e-25*x"), [1, 2], 100) == "inconclusive"


def test_a_time_bound_needs_an_exact_null_space():
    assert verdict(fs.quadratic(ring(4)), [1, 2, 3, 5], 100) == "holds"
    tilted = fs.quadratic(ring(4), [1, -1, 0, 1e-17])
    assert verdict(tilted, [1, 2, 3, 5], 100) == "inconclusive"


def test_rounding_in_the_data_is_no_slope():
    """The columns are equal but for a factor, and b is nearly all residual."""
    column = np.array([3.0, -1, -2, 5, -5])
    b = 1e6 / 7 + np.array([0.1, 0.7, 0.3, 0.9, 0.2])
    run = fs.simulate(
        fs.flow("fxts-gf", p=P, q=Q), least_squares(np.outer(column, [1, 3]), b), [1, 2]
    )
    curvature, slope = 10 * column @ column, 10**0.5 * abs(7 * column @ column - column @ b)
    assert run.settling_time == pytest.approx(tau(slope, P, Q) / curvature, rel=1e-5)


def test_a_system_whose_equations_barely_contradict():
    system = fs.system({"x": "-sig(x + y)^0.5", "y": "-sig(x + y + 1e-28)^0.5"})
    run = fs.simulate(system, [1, 1])
    assert run.settling_time is None
    assert "a slope below gtol remains" in run.message


def test_a_time_is_never_negative():
    a = np.array([[2.0, -2, -2], [-1, -1, -1]]) * 2.0 ** np.array([-35, -13, 37])
    problem = fs.quadratic(a.T @ a, a.T @ [2, -2])
    for rtol in 1e-6, 1e-8:
        run = fs.simulate(fs.flow("genflow"), problem, [0, 0, 0], rtol=rtol)
        assert run.settling_time is None or run.settling_time >= run.time_to_tol > 0


@pytest.mark.parametrize("seed", range(12))
def test_a_valley_has_its_time_only_if_it_is_level(seed):
    """On (w·x − c)²/2 the normalised flow goes straight, with a curvature of ‖w‖²."""
    rng, flow = np.random.default_rng(seed), fs.flow("fxts-gf", p=P, q=Q)
    n = rng.integers(2, 6)
    w, x0, c = rng.integers(1, 9, n), rng.normal(size=n), rng.integers(-5, 6)
    valley = "(" + " + ".join(f"{k}*x{i}" for i, k in enumerate(w)) + f" - ({c}))^2/2"
    exact = tau(np.linalg.norm(w) * abs(w @ x0 - c), P, Q) / (w @ w)
    assert fs.simulate(flow, fs.expression(valley), x0).settling_time == pytest.approx(exact, 1e-5)
    for power in 1, 2:
        tilted = fs.expression(f"{valley} + 1e-{rng.integers(9, 30)}*(x0 - 50)^{power}")
        time = fs.simulate(flow, tilted, x0, max_evaluations=20_000).settling_time
        assert time is None or (power == 2 and time > 40)
