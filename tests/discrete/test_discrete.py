"""Discrete methods against their formulas, and the step-size study against theory."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import flowsim as fs

GENFLOW, PARABOLA, FIT = (
    fs.flow("genflow", p=3, q=1.5),
    fs.expression("x^2/2"),
    fs.problem("line-fit"),
)
A = np.array([[2.0, 1.0], [1.0, 3.0]])


def test_gradient_descent_with_each_schedule():
    k = np.arange(30)
    factors = {
        "constant": k**0,
        "inverse": 1 / (1 + k / 10),
        "inverse-sqrt": (1 + k / 10) ** -0.5,
        "halving": 0.5 ** (k // 10),
        "cosine": np.cos(np.pi * k / 60) ** 2,
    }
    for name, factor in factors.items():
        run = fs.iterate(fs.method("gd", 0.1, schedule=name, period=10), PARABOLA, [1], steps=30)
        assert run.x[1:, 0] == approx(np.cumprod(1 - 0.1 * factor))
        assert (run.status, run.t[-1], run.evaluations[-1]) == (
            "horizon",
            approx(0.1 * factor.sum()),
            30,
        )


@settings(max_examples=30)
@given(
    st.sampled_from(["genflow", "genflow-m", "fxts-gf", "gradient", "heavy-ball", "newton"]),
    st.floats(-3, 1),
    st.floats(-2, 8),
)
def test_each_euler_step_solves_its_equation(name, log_step, log_distance):
    flow, problem, h = fs.flow(name), fs.quadratic(A), 10**log_step
    x0, field = 10**log_distance * np.array([1, -0.3]), flow.vector_field(problem)
    explicit = fs.iterate(fs.method(flow, h), problem, x0, steps=1).x[1]
    assert explicit == approx(x0 + h * field(0, flow.initial_state(x0))[:2])
    implicit = fs.iterate(fs.method(flow, h, implicit=True), problem, x0, steps=1).x[1]
    if not flow.blocks and np.abs(A @ implicit).min() > 1e-6 * np.abs(x0).max():
        assert implicit - h * field(h, implicit) == approx(x0, rel=1e-6)
    assert problem.value(implicit) < problem.value(x0)


@pytest.mark.parametrize("name", ["genflow-m", "sign", "nesterov", "lion"])
def test_both_methods_converge_to_the_flow(name):
    flow, problem = fs.flow(name), fs.problem("double-well")
    exact = fs.simulate(flow, problem, [2, 0.3], t_end=0.4).final_x
    for implicit in (False, True):
        run = fs.iterate(fs.method(flow, 0.004, implicit=implicit), problem, [2, 0.3], steps=100)
        assert run.x[-1] == approx(exact, abs=0.01)


@pytest.mark.parametrize("problem", [FIT, fs.problem("logistic")])
def test_batches_are_unbiased_and_seeded(problem):
    x, size = np.array([0.3, -1.0]), problem.terms.size
    singles = [problem.terms.gradient(x, [row]) for row in range(size)]
    assert np.mean(singles, axis=0) == approx(problem.gradient(x))

    def end(name, **options):
        return fs.iterate(fs.method(name, 0.003, **options), problem, x, steps=20)

    assert end("sgd", batch_size=size).x == approx(end("gd").x)
    assert end("sgd").x.tolist() == end("sgd").x.tolist() != end("sgd", seed=1).x.tolist()
    assert end("sgd", batch_size=2).evaluations[-1] == approx(40 / size)


def test_langevin_samples_the_gibbs_distribution():
    bowl, options = fs.quadratic(4 * np.eye(30)), {"steps": 1500, "gtol": None}
    run = fs.iterate(fs.method("langevin", 0.01, temperature=0.5), bowl, np.zeros(30), **options)
    assert run.x[200:].var() == approx(0.5 / 4, rel=0.08)
    noisy = fs.iterate(fs.method("noisy-gd", 0.01, noise=0.1), bowl, np.zeros(30), **options)
    assert noisy.x == approx(run.x)


def test_passing_a_saddle_is_not_settling():
    def end(name, y):
        return fs.iterate(
            fs.method(name, 0.2), fs.problem("double-well"), [1, y], gtol=1e-3, steps=400
        ).x[-1]

    assert end("gd", 0) == approx([0, 0], abs=1e-3)
    assert end("gd", 1e-12) == approx([0, 1], abs=1e-3)
    assert abs(end("noisy-gd", 0)[1]) == approx(1, abs=0.1)


def test_svrg_converges_where_sgd_stalls():
    svrg, sgd = (
        fs.iterate(fs.method(name, 0.002), FIT, [0, 0], steps=3000) for name in ("svrg", "sgd")
    )
    assert (svrg.status, svrg.x[-1]) == (
        "settled",
        approx(np.polyfit(x := np.linspace(0, 2, 20), x**2, 1)),
    )
    assert sgd.floor > 1
    assert svrg.evaluations[20] == approx(3)


def test_adam_is_torch_s():
    x = torch.tensor([1.0], dtype=torch.float64)
    optimiser = torch.optim.Adam([x], 0.1, betas=(0.5, 0.9))
    for _ in range(5):
        x.grad = x.clone()
        optimiser.step()
    run = fs.iterate(fs.method("adam", 0.1, betas=(0.5, 0.9)), PARABOLA, [1], steps=5)
    assert run.x[-1] == approx(x.numpy())


def test_remark_4_drives_a_parabola_away_from_its_minimum():
    run = fs.iterate(fs.method("remark-4", 0.01), PARABOLA, [1], steps=4000)
    assert run.x[-1] == approx([-6.472], abs=1e-3)


def test_the_step_size_study_agrees_with_theory():
    h, curvature = np.array([0.002, 0.004, 0.1]), 4
    study = fs.step_sizes(GENFLOW, fs.expression("2*x^2"), [10], steps=h, gtol=1e-9)
    assert study.explicit.floor[:2] == approx((h[:2] * curvature / 2) ** 2, rel=1e-3)
    assert study.predicted_floor[:2] == approx(study.explicit.floor[:2], rel=1e-3)
    assert np.isnan([*study.explicit.steps, study.explicit.error[2]]).all()
    assert study.safe_step == approx(2 * 40 / (curvature * (40**0.5 + 40**2)), rel=1e-3)
    assert study.predicted_safe_step == approx(2 / (curvature * 40))
    assert study.implicit.error[1] / study.implicit.error[0] == approx(2, rel=0.2)
    # Far out a step takes x to about √x, so each squaring of the distance costs one more.
    assert np.diff(study.implicit.steps_by_distance)[-4:].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("problem", "step", "verdict"),
    [
        (fs.quadratic(A), 0.2, "holds"),
        (fs.quadratic(A), 0.56, "not-applicable"),
        (fs.quadratic(A, mu=2), 0.2, "not-applicable"),
        (fs.expression("x^2 + 3*sin(x)^2 + y^2"), 0.1, "holds"),
        (fs.function(lambda x: x @ x, lambda x: 2 * x), 0.1, "inconclusive"),
    ],
)
def test_the_linear_rate(problem, step, verdict):
    assert fs.verify(fs.method("gd", step), problem, [3, -1]).verdict == verdict


def test_the_linear_rate_is_attained_and_can_fail(monkeypatch):
    report = fs.verify(fs.method("gd", 0.3), PARABOLA, [3])
    assert report.gap == approx(report.envelope, rel=1e-9)
    monkeypatch.setattr(fs.Certificate, "mu", 1.01)
    assert fs.verify(fs.method("gd", 0.3), PARABOLA, [3]).checks["rate"] == "violated"


def test_a_comparison_holds_each_run_as_it_is_alone(tmp_path):
    found = fs.compare([GENFLOW, "gradient", {"name": "gd", "step": 0.5}], PARABOLA, [1], gtol=1e-3)
    flow, gradient, descent = found.curves
    assert flow.settling_time == approx(fs.simulate(GENFLOW, PARABOLA, [1]).settling_time, rel=1e-5)
    assert (gradient.t[-1], gradient.drive[-1]) == approx((math.log(1e3), 1e-3), rel=1e-5)
    assert (descent.k[-1], descent.evaluations[-1], descent.t[-1]) == (10, 10, 5)
    assert found.plot("tracks@2").lines[2].get_ydata().tolist() == [1, 0.5, 0.25]
    assert found.plot("progress-cost").lines[2].get_xdata().tolist() == list(range(11))


def test_a_race_is_plain_training_and_tunes_every_method_alike():
    images, labels = fs.dataset(samples=60)
    model = fs.model("mlp", (1, 8, 8), seed=1)
    optimiser = torch.optim.SGD(model.parameters(), 0.5, weight_decay=0.01)
    for _ in range(3):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    loss = torch.nn.functional.cross_entropy(model(images), labels).item()
    loss += 0.005 * sum(x.square().sum().item() for x in model.parameters())
    methods = [fs.method("gd", 0.5), fs.method("svrg", 0.5), fs.method("gd", 1e30)]
    race = fs.race(
        methods, data={"samples": 60}, epochs=3, seeds=2, weight_decay=0.01, tune=[1e-3, 1]
    )
    assert race.steps[:2].tolist() == [0.5, 0.5]
    assert race.metrics["training loss"][:2, 1, -1] == approx([loss, loss], rel=1e-5)
    assert "blew up" in str(race)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.method("adma", 0.1), "Did you mean 'adam'"),
        (lambda: fs.method("gd", 0), "step > 0"),
        (lambda: fs.method("gd", 1, schedule="cos"), "cosine"),
        (lambda: fs.method("gd", 1, batch=2), "parameter 'batch'"),
        (lambda: fs.method("adam", 1, implicit=True), "implicit"),
        (lambda: fs.iterate(fs.method("sgd", 1), PARABOLA, [1]), "sum over samples"),
        (lambda: fs.iterate(fs.method("adam", 1, beta=3), PARABOLA, [1]), "beta"),
        (lambda: fs.compare(["gd"], PARABOLA, [1]), "needs a step"),
        (lambda: fs.verify(fs.method("sgd", 0.1), FIT, [1, 1]), "plain 'gd'"),
        (lambda: fs.race([fs.method("lion", 0.1)]), "no optimiser for networks"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
