"""Settling times over random laws, problems and starts, against their closed forms."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import flowsim as fs
from tests.closed_forms import diagonal_time, tau


def decades(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


laws = st.tuples(
    decades(-2, 2).map(lambda excess: 2 + excess),
    st.floats(1.1, 1.999),
    decades(-1, 1),
    decades(-1, 1),
)
seeds = st.integers(0, 2**32)


def flow(name, law):
    return fs.flow(name, **dict(zip(["p", "q", "c1", "c2"], law, strict=True)))


def test_the_quadrature_itself():
    known = {(3, 1.5): 1.671298, (2.1, 1.9): 8.789060, (10, 1.98): 0.783101}
    assert {law: tau(1, *law) for law in known} == approx(known, abs=1e-6)


@given(laws, decades(-3, 3), decades(-9, 12), st.sampled_from(["genflow", "fxts-gf"]))
def test_parabola(law, mu, distance, name):
    run = fs.simulate(flow(name, law), fs.quadratic([[mu]]), [-distance])
    exact = tau(mu * distance, *law) / mu
    assert run.settling_time == approx(exact, rel=1e-5)
    assert run.time_to_tol == approx(
        max(0, exact - tau(1e-7, *law) / mu), rel=1e-5, abs=1e-9 * exact
    )
    assert abs(run.settling_time - exact) <= 20 * run.time_error + 1e-9 * exact


@given(laws, decades(-2, 2), decades(-6, 10), seeds)
def test_sphere_by_norm(law, mu, distance, seed):
    x0 = distance * np.random.default_rng(seed).normal(size=4)
    run = fs.simulate(flow("fxts-gf", law), fs.quadratic(mu * np.eye(4)), x0)
    assert run.settling_time == approx(tau(mu * np.linalg.norm(x0), *law) / mu, rel=1e-5)


@given(laws, st.lists(st.tuples(decades(-4, 4), decades(-10, 8)), min_size=2, max_size=6))
def test_diagonal_element_wise(law, coordinates):
    curvatures, x0 = zip(*coordinates, strict=True)
    run = fs.simulate(flow("genflow", law), fs.quadratic(np.diag(curvatures)), x0)
    assert run.settling_time == approx(diagonal_time(curvatures, x0, *law), rel=1e-5)


@given(laws, decades(-0.5, 1), decades(-3, 8), seeds)
def test_game_with_any_coupling(law, m, distance, seed):
    rng = np.random.default_rng(seed)
    coupling, x0 = rng.normal(size=(2, 3)), distance * rng.normal(size=5)
    matrix = np.block([[m * np.eye(2), coupling], [coupling.T, -m * np.eye(3)]])
    run = fs.simulate(flow("minimax", law), fs.quadratic(matrix, maximize=[2, 3, 4]), x0)
    assert run.settling_time == approx(tau(np.linalg.norm(matrix @ x0), *law) / m, rel=1e-5)


@given(laws, decades(-2, 1))
def test_newton_flow_declared_by_a_user(law, distance):
    problem = fs.expression("x^2 + x*y + y^2 + cosh(x - y)")
    newton = fs.Flow(
        fs.fixed_time_law(*law, by_norm=True),
        field=lambda s, u: -np.linalg.solve(problem.hessian(s.x), u),
    )
    x0 = distance * np.array([1.0, 0.3])
    run = fs.simulate(newton, problem, x0)
    assert run.settling_time == approx(tau(np.linalg.norm(problem.gradient(x0)), *law), rel=1e-5)


@given(decades(-1, 1), st.lists(st.tuples(decades(-3, 3), decades(-3, 6)), min_size=1, max_size=5))
def test_sign_flow_moves_at_constant_speed(c, coordinates):
    curvatures, x0 = zip(*coordinates, strict=True)
    run = fs.simulate(fs.flow("sign", c=c), fs.quadratic(np.diag(curvatures)), x0)
    assert run.settling_time == approx(max(x0) / c, rel=1e-5)


def test_sign_flow_slides():
    # From (3, −1) both fall at speed 1 until g_y = 0 at (8/3, −4/3); then y = −x/2 slides.
    run = fs.simulate(fs.flow("sign"), fs.expression("x^2 + x*y + y^2"), [3, -1])
    assert run([1 / 3, 1, 2]) == approx(np.array([[8 / 3, -4 / 3], [2, -1], [1, -0.5]]), abs=1e-5)
    assert run.settling_time == approx(3, rel=1e-5)


@given(seeds)
def test_gradient_flow_is_the_matrix_exponential(seed):
    from scipy.linalg import expm

    problem = fs.problem("quadratic", n=4, condition=100, seed=seed)
    x0 = np.random.default_rng(seed).normal(size=4)
    run = fs.simulate(fs.flow("gradient", c=2), problem, x0)
    for t in (0.003, 0.1, 2.0):
        assert run(t) == approx(expm(-2 * t * problem.hessian(x0)) @ x0, abs=2e-5)
    assert run.settling_time == math.inf
    assert np.linalg.norm(problem.gradient(run.x[-1])) == approx(1e-7, rel=1e-3)


@pytest.mark.parametrize("rtol", [1e-4, 1e-6, 1e-8, 1e-10])
@pytest.mark.parametrize("law", [(2.1, 1.9), (3, 1.5), (10, 1.98)])
def test_error_follows_the_tolerance(law, rtol):
    curvatures, x0 = [1, 7], [5, -300]
    run = fs.simulate(
        flow("genflow", (*law, 1, 1)), fs.quadratic(np.diag(curvatures)), x0, rtol=rtol
    )
    assert run.settling_time == approx(diagonal_time(curvatures, x0, *law), rel=10 * rtol)
