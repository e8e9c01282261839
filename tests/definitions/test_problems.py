import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import iv
from pytest import approx
from scipy.optimize import approx_fprime, rosen, rosen_der, rosen_hess
from scipy.special import logsumexp

import flowsim as fs

each_problem = pytest.mark.parametrize("name", fs.problem_names())


@each_problem
def test_derivatives(name):
    problem = fs.problem(name)
    x = np.random.default_rng(0).normal(size=problem.dimension)
    assert problem.gradient(x) == approx(approx_fprime(x, problem.value), rel=1e-5)
    differenced = np.atleast_2d(approx_fprime(x, problem.gradient))
    assert problem.hessian(x) == approx(differenced, rel=1e-5, abs=1e-6)


@each_problem
def test_known_facts(name):
    problem = fs.problem(name)
    for point in (problem.solution, *problem.saddles):
        assert problem.gradient(point) == approx(0, abs=1e-12)
    assert problem.value(problem.solution) == approx(problem.f_star)
    for x in 3 * np.random.default_rng(0).normal(size=(200, problem.dimension)):
        if problem.maximize:
            assert (problem.hessian(x).diagonal() * [1, -1] >= problem.mu * (1 - 1e-12)).all()
        else:
            g = problem.gradient(x)
            assert 0 <= (problem.value(x) - problem.f_star) * 2 * (problem.mu or 0) <= g @ g


def test_objectives_against_scipy():
    rng = np.random.default_rng(0)
    a, b, x = rng.normal(size=(9, 5)), rng.normal(size=9), rng.normal(size=5)
    valley = fs.problem("rosenbrock", n=5)
    assert (valley.value(x), valley.gradient(x)) == (approx(rosen(x)), approx(rosen_der(x)))
    assert valley.hessian(x) == approx(rosen_hess(x))
    soft = fs.problem("log-sum-exp", A=a, b=b, ridge=2)
    assert soft.value(1e4 * x) == approx(logsumexp(1e4 * a @ x - b) + 1e8 * x @ x)
    logistic = fs.problem("logistic", A=a, b=b > 0, ridge=2)
    assert logistic.value(x) == approx(np.log1p(np.exp(-np.sign(b) * (a @ x))).mean() + x @ x)


def test_the_pl_constant_of_the_sine_is_proved():
    mu = fs.problem("pl-sine").mu
    # f is even. Up to 0.5, g ≥ 2x and f ≤ 4x², so the ratio g²/2f is at least 1/2. From 4 on,
    # g ≥ 2x − 3 and f ≤ x² + 3, so it is at least 25/38. Intervals cover the rest.
    assert mu < 0.5
    boxes = [iv.mpf([0.5, 4])]
    while boxes:
        x = boxes.pop()
        if not ((2 * x + 3 * iv.sin(2 * x)) ** 2 / 2 - mu * (x**2 + 3 * iv.sin(x) ** 2)).a > 0:
            assert x.delta > 1e-7, f"the PL inequality fails near {x}"
            boxes += [iv.mpf([x.a, x.mid]), iv.mpf([x.mid, x.b])]


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(0, 3))
def test_the_mu_of_a_quadratic(seed, rank, nullity):
    rng = np.random.default_rng(seed)
    factor = rng.integers(-9, 10, size=(rank, rank + nullity)) + 40 * np.eye(rank, rank + nullity)
    a = factor.T @ factor
    problem = fs.quadratic(a, b := a @ rng.integers(-5, 6, size=len(a)))
    assert problem.mu == approx(np.linalg.eigvalsh(a)[nullity])
    assert a @ problem.solution == approx(b, abs=1e-7)


@pytest.mark.parametrize(
    ("formula", "mu"),
    [
        ("x^2 + x*y + y^2", 1),
        ("1e-8*x^2/2 + 1e8*y^2/2", 1e-8),
        ("(0.1*x + 0.3*y - 1)^2", 0.2),
        ("(x - 1e9)^2 + 1e15", 2),
        ("x^2 - y^2", None),
        ("x^2 + y", None),
        ("x^2 + x^4", None),
    ],
)
def test_the_mu_of_a_formula(formula, mu):
    assert fs.expression(formula).mu == (mu and approx(mu, rel=1e-9, abs=0))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fs.quadratic([[1, 2], [0, 1]]), "symmetric"),
        (lambda: fs.quadratic([[1, 2]]), "square"),
        (lambda: fs.quadratic([[np.nan]]), "finite"),
        (lambda: fs.quadratic([[1j]]), "real"),
        (lambda: fs.quadratic(np.eye(2), [1]), "b must have"),
        (lambda: fs.quadratic(np.eye(2), maximize=[2]), "maximize"),
        (lambda: fs.problem("rosenbrok"), "Did you mean 'rosenbrock'"),
        (lambda: fs.problem("rosenbrock", m=3), "Known: n"),
        (lambda: fs.problem("rosenbrock", n=10**9), "n must be"),
        (lambda: fs.problem("logistic", A=[[1], [2]], b=[1, 2]), "labels"),
        (lambda: fs.function(np.sum, None), "grad must be a function"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("n", [2, 50])
@pytest.mark.parametrize("gradient", [lambda x: x, lambda x: -2 * x, lambda x: 2.02 * x])
def test_a_gradient_that_does_not_match(n, gradient):
    with pytest.raises(ValueError, match="grad does not match f"):
        fs.simulate(fs.flow("genflow"), fs.function(lambda x: x @ x, gradient), np.arange(1, n + 1))


def test_a_hessian_that_does_not_match():
    problem = fs.function(rosen, rosen_der, lambda x: 2 * rosen_hess(x))
    with pytest.raises(ValueError, match="hess does not match grad"):
        fs.simulate(fs.flow("genflow"), problem, [-1.2, 1])


@pytest.mark.parametrize("hessian", [rosen_hess, None])
@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf"])
def test_callables_give_the_times_of_the_formula(name, hessian):
    flow, x0 = fs.flow(name), [-1.2, 1, 0.5]
    run = fs.simulate(flow, fs.function(rosen, rosen_der, hessian), x0)
    expected = fs.simulate(flow, fs.problem("rosenbrock", n=3), x0, rtol=1e-9)
    assert run.settling_time == approx(expected.settling_time, rel=1e-5)
