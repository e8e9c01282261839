"""The search finds what a grid finds, and catches planted errors."""

import dataclasses
import math

import numpy as np
import pytest
from pytest import approx
from scipy.stats import qmc

import flowsim as fs
from tests.closed_forms import tau

GENFLOW = fs.flow("genflow", p=3, q=1.5)


@pytest.mark.parametrize(("p", "q"), [(2.1, 1.9), (3, 1.5), (10, 1.98)])
def test_the_time_levels_off_at_the_supremum(p, q):
    report = fs.verify(fs.flow("genflow", p=p, q=q), fs.expression("(x - 3)^2/2"))
    search, slowest = report.search, report.slowest.run
    assert (report.verdict, report.scope, search.growth) == ("holds", "all starts", "levels off")
    assert search.limit == approx(tau(math.inf, p, q), rel=1e-4)
    assert search.resolved[0] == 1e-6 and search.resolved[1] >= 1e12  # noqa: PT018
    assert slowest.settling_time == approx(tau(abs(slowest.x0[0] - 3), p, q), rel=1e-6)
    assert report.usage["sharp"] == approx(1, rel=1e-6)
    assert report.usage["lemma1"] == approx(slowest.settling_time / report.lemma1_bound)


def grid_time(flow, problem, directions):
    n = problem.dimension
    shares = qmc.Halton(n - 1, seed=1).random(directions)
    height = 2 * shares[:, -1:] - 1 if n == 3 else np.empty((directions, 0))
    ring = np.column_stack([np.cos(2 * np.pi * shares[:, 0]), np.sin(2 * np.pi * shares[:, 0])])
    rays = np.column_stack([ring * np.sqrt(1 - np.sum(height**2, axis=1, keepdims=True)), height])
    return fs.sweep(flow, problem, 1e12 * rays, workers=1).settling_time.max()


@pytest.mark.parametrize(
    ("n", "name", "directions"),
    [
        (2, "genflow", 300),
        *(
            pytest.param(n, name, 3000, marks=pytest.mark.slow)
            for n in (2, 3)
            for name in ("genflow", "genflow-m", "fxts-gf")
        ),
    ],
)
def test_at_least_as_slow_as_a_grid(n, name, directions):
    flow, problem = fs.flow(name, p=4, q=1.7), fs.problem("quadratic", n=n, seed=7)
    report = fs.worst_case(flow, problem, farthest=1e12)
    assert report.slowest.run.settling_time >= grid_time(flow, problem, directions) * (1 - 5e-6)
    assert report.search.runs < 350 * (n - 1)


@pytest.mark.parametrize(
    ("flow", "problem"),
    [
        (fs.flow("fxts-gf", p=3, q=1.5), fs.problem("rosenbrock")),
        (GENFLOW, fs.problem("rosenbrock")),
        (fs.flow("gradient"), fs.expression("x^2")),
        (fs.flow("sign"), fs.expression("x^2")),
    ],
)
def test_growth_without_limit(flow, problem):
    search = fs.verify(flow, problem, max_evaluations=30_000).search
    assert (search.growth, search.limit) == ("keeps growing", None)


def test_the_range_that_float64_resolves():
    search = fs.verify(fs.flow("genflow", p=3, q=1.05), fs.expression("(x - 1e9)^2")).search
    near, far = search.resolved
    assert 0.01 < near < 10
    assert 1e9 < far < 1e16
    assert np.isnan(search.times[(search.distances < near) | (search.distances > far)]).all()


def test_starts_outside_the_domain_are_passed_over():
    report = fs.verify(GENFLOW, fs.expression("x - log(x)"), farthest=100)
    assert (report.verdict, report.slowest.run.x0) == ("holds", approx([101]))


def test_a_function_needs_a_centre():
    problem = fs.function(lambda x: x @ x, lambda x: 2 * x, mu=2)
    with pytest.raises(ValueError, match="centre"):
        fs.verify(GENFLOW, problem)
    report = fs.verify(GENFLOW, problem, centre=[0], farthest=10)
    assert report.slowest.run.settling_time == approx(tau(20, 3, 1.5) / 2)


@pytest.mark.parametrize("better", ["a", "b"])
def test_a_constant_that_is_one_percent_too_good(better):
    true = GENFLOW.guarantee.inequality(1, 1)
    claim = dataclasses.replace(true, **{better: 1.01 * getattr(true, better)})
    report = fs.verify(GENFLOW, problem := fs.expression("x^2/2"), claim=claim)
    assert fs.verify(GENFLOW, problem, report.counterexample, claim=claim).verdict == "violated"


@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize("q", [1.5, 1.98])
def test_b_without_its_factor_in_n(n, q):
    flow, problem = fs.flow("genflow", p=10, q=q), fs.quadratic(np.eye(n))
    for dimension, verdict in ((1, "violated"), (n, "holds")):
        claim = flow.guarantee.inequality(1, dimension)
        assert fs.verify(flow, problem, claim=claim, farthest=1e12).verdict == verdict


def test_an_element_wise_minimax_flow():
    flow = dataclasses.replace(fs.flow("minimax", p=3, q=1.5), law=fs.fixed_time_law(3, 1.5))
    report = fs.verify(flow, game := fs.problem("quadratic-game"), farthest=100)
    assert (report.verdict, report.scope) == ("violated", "these starts")
    assert fs.verify(flow, game, report.counterexample).verdict == "violated"


def test_the_ln_n_bound():
    bounds = GENFLOW.guarantee.further_bounds
    assert bounds(1, 10**6)["log-n"] == approx(6.074, abs=1e-3)
    assert bounds(2, 1)["log-n"] == approx(tau(math.inf, 3, 1.5) / 2)
    momentum = fs.flow("genflow-m", p=3, q=1.5).guarantee.further_bounds
    assert momentum(5, 3) == bounds(1, 6)
    guarantee = dataclasses.replace(GENFLOW.guarantee, further_bounds=lambda *_: {"mine": 2.4})
    flow = dataclasses.replace(GENFLOW, guarantee=guarantee)
    assert fs.verify(flow, fs.expression("x^2/2")).checks["time"] == "violated"


def test_ctrl_c_keeps_what_was_found():
    keys = [KeyboardInterrupt]

    def gradient(x):
        if abs(x[0]) > 1e4 and keys:
            raise keys.pop()
        return x

    report = fs.verify(
        GENFLOW, fs.function(lambda x: x @ x / 2, gradient, mu=1), centre=[0], farthest=1e6
    )
    assert report.interrupted
    assert 10 < report.search.resolved[1] <= 1e4
