"""The flows beside the paper's, against closed forms and torch's optimisers."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import j1

import flowsim as fs
from tests.closed_forms import tau

BOWL, X0 = fs.expression("x^2 + x*y + y^2"), [1.0, -2.0]


def test_normalised_and_rescaled_flows_attain_their_bounds():
    ball = fs.quadratic(4 * np.eye(2))
    for flow, time in ((fs.flow("normalised-gf", c=2), 2.5), (fs.flow("rescaled-gf", p=3), 5**0.5)):
        report = fs.verify(flow, ball, [3, 4])
        assert report.verdict == "holds"
        assert (report.settling_time, report.sharp_bound) == approx((time, time))


@pytest.mark.parametrize(
    "problem", [BOWL, fs.expression("cosh(x) + x*y + 9*y^2"), fs.problem("logistic")]
)
def test_newton_s_time_depends_on_the_gradient_alone(problem):
    report = fs.verify(fs.flow("newton", p=3, q=1.5), problem, X0)
    assert report.settling_time == approx(tau(np.linalg.norm(problem.gradient(X0)), 3, 1.5))
    assert report.verdict == "holds"


def test_heavy_ball_and_nesterov_on_a_parabola():
    parabola, t = fs.expression("2*x^2"), np.linspace(0.01, 5, 20)
    ball = fs.simulate(fs.flow("heavy-ball", mu=4), parabola, [1])
    assert ball(t)[:, 0] == approx((1 + 2 * t) * np.exp(-2 * t), abs=1e-6)
    assert ball.settling_time == np.inf
    run = fs.simulate(fs.flow("nesterov"), parabola, [1])
    assert (run.status, run.t[-1]) == ("horizon", 100)
    assert run(20 * t)[:, 0] == approx(j1(40 * t) / (20 * t), abs=1e-5)


def test_adamw_is_the_limit_of_torch_s():
    run = fs.simulate(fs.flow("adamw", a=5, b=2, weight_decay=0.3), BOWL, X0, t_end=2)
    errors = []
    for h in (4e-3, 2e-3):
        x = torch.tensor(X0, dtype=torch.float64)
        optimiser = torch.optim.AdamW([x], h, (1 - 5 * h, 1 - 2 * h), weight_decay=0.3)
        for _ in range(round(2 / h)):
            x.grad = torch.tensor(BOWL.gradient(x.numpy()))
            optimiser.step()
        errors.append(np.abs(x.numpy() - run.final_x).max())
    assert errors[1] == approx(errors[0] / 2, rel=0.1)
    assert errors[1] < 0.01


def test_lion_is_the_limit_of_its_update():
    run, h = fs.simulate(fs.flow("lion"), BOWL, X0, t_end=2.5), 1e-4
    x, m = np.array(X0), np.zeros(2)
    for _ in range(25_000):
        change = -10 * np.array([2 * x[0] + x[1], x[0] + 2 * x[1]]) - 10 * m
        x, m = x + h * (np.sign(m + 0.01 * change) - 0.1 * x), m + h * change
    assert run.path.states(run.path.locate(np.array([2.5])))[0, :2] == approx(x, abs=2e-3)


@settings(max_examples=25)
@given(
    st.sampled_from(["normalised-gf", "rescaled-gf", "heavy-ball", "nesterov", "adamw", "lion"]),
    st.integers(0, 999),
)
def test_each_guarantee_holds(name, seed):
    rng = np.random.default_rng(seed)
    problem = fs.problem("quadratic", n=3, condition=10 ** rng.uniform(0, 2), seed=seed)
    end = {} if name.endswith("-gf") else {"t_end": 10}
    report = fs.verify(fs.flow(name), problem, 10 ** rng.uniform(-1, 3) * rng.normal(size=3), **end)
    assert (report.verdict, report.scope) == ("holds", "all starts"), report.message


@pytest.mark.parametrize(
    ("name", "better"),
    [
        ("heavy-ball", {"rate": 2.5}),
        ("nesterov", {"power": 3.5}),
        ("lion", {"rate": 0.2}),
        ("adamw", {"rate": 0.02}),
    ],
)
def test_a_rate_that_is_too_good_is_caught(name, better):
    flow = fs.flow(name)
    guarantee = dataclasses.replace(flow.guarantee, inequality=lambda *_: fs.Envelope(**better))
    report = fs.verify(
        dataclasses.replace(flow, guarantee=guarantee), fs.expression("x^2/2"), [1e4]
    )
    assert report.checks == {"assumptions": "holds", "envelope": "violated"}


@pytest.mark.parametrize(
    ("name", "formula"),
    [("nesterov", "x^2 + 3*sin(x)^2"), ("heavy-ball", "x^2/3"), ("newton", "x^2 + 3*sin(x)^2")],
)
def test_a_guarantee_needs_its_convexity(name, formula):
    assert (
        fs.verify(fs.flow(name), fs.expression(formula), [0.2], t_end=1).verdict == "not-applicable"
    )


def test_an_epsilon_removes_the_settling_time():
    flow, parabola = fs.flow("genflow-epsilon", p=3, q=1.5, epsilon=1e-3), fs.expression("x^2/2")
    near, nearer = (fs.simulate(flow, parabola, [1], gtol=gtol) for gtol in (1e-20, 1e-30))
    assert near.settling_time == np.inf
    assert nearer.time_to_tol - near.time_to_tol == approx(1e-3 * np.log(1e10), rel=1e-3)
