"""Training where the gradient jumps or coordinates slide: against closed forms and small steps."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch import nn
from torch.nn.functional import cross_entropy

import flowsim as fs
from flowsim.networks.solvers.inertial import InertialStepper, _gains
from flowsim.networks.training import plan
from tests.networks.test_training import (
    DEVICES,
    GENFLOW,
    GRADIENT,
    X0,
    A,
    B,
    digits,
    fit,
    follow,
    mlp,
)


@pytest.mark.parametrize("name", ["gradient", "fxts-gf", "genflow", "genflow-m"])
def test_the_explicit_solver_matches_simulate_and_goes_on_after_settling(name):
    flow = fs.flow(name, **({} if name == "gradient" else {"p": 3, "q": 1.5}))
    problem, times = fs.problem("least-squares", A=A, b=B), [0.01, 0.1, 0.5, 3]
    result = fit(flow, times=times, solver="inertial")
    assert (result.status, result.method) == ("horizon", "inertial")
    path = fs.simulate(flow, problem, X0, gtol=1e-12)(times)
    assert result.loss == approx([problem.value(x) for x in path], rel=1e-3)


@given(st.floats(1, 300), st.floats(0, 6), st.floats(0.01, 0.99))
def test_the_filter_is_stable_up_to_its_stretch_and_no_further(stretch, damping, share):
    alpha, beta, gamma = _gains(stretch, damping)

    def growth(rate):
        x, m, a, r = np.eye(4)
        x = x + m + a / 2 + gamma * r
        r = -rate * x - m - a
        return np.abs(np.linalg.eigvals([x, m + a + alpha * r, a + beta * r, r])).max()

    assert growth(share * stretch) < 1 < growth(1.01 * stretch)


@pytest.mark.slow
def test_a_path_meets_a_kink_and_slides_along_it():
    """a − b = 4·exp(−t) − 2 until that is 0, and a + b = 4·exp(−t) throughout."""
    times = np.array([0.3, 0.6, 1, 2, 4])
    result, _ = follow(
        GRADIENT, [3.0, 1.0], lambda a, b: (a * a + b * b) / 2 + (a - b).relu(), times
    )
    apart, total = np.maximum(4 * np.exp(-times) - 2, 0), 4 * np.exp(-times)
    assert result.method == "inertial"
    expected = (apart**2 + total**2) / 4 + apart
    assert (result.status, result.loss) == ("horizon", approx(expected, rel=1e-3))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("activation", "name", "p"),
    [("relu", "genflow-m", 2.1), ("tanh", "genflow", 10), ("relu", "genflow", 10)],
)
def test_rough_fields_go_explicit_and_match_many_small_steps(activation, name, p, device):
    def run(**options):
        model = mlp(activation=activation).to(device)
        return fs.train(flow, model, cross_entropy, digits(), times=times, **options)

    flow, times = fs.flow(name, p=p, q=1.9), np.array([0.5, 1, 2]) / p
    result, expected = run(), run(solver="midpoint", step_size=times[-1] / 1000, confirm=False)
    assert (result.status, result.method) == ("horizon", "inertial")
    assert result.loss == approx(expected.loss, rel=1e-3)


class Magnitude(nn.Module):
    def forward(self, x):
        return x.abs()


@pytest.mark.parametrize(
    ("layer", "bias", "method"),
    [
        *((layer(), 50, "inertial") for layer in (nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.ReLU6)),
        (nn.MaxPool1d(1), 50, "inertial"),
        (Magnitude(), 0, "inertial"),
        *((layer(), 0, "bdf") for layer in (nn.GELU, nn.SiLU, nn.Softplus, nn.ELU)),
    ],
)
def test_kinks_are_found_by_their_layer_or_by_their_jumps(layer, bias, method):
    nn.init.constant_((first := mlp(hidden=[]))[1].bias, bias)
    model = nn.Sequential(first, layer)
    assert fs.train(GRADIENT, model, cross_entropy, digits(400), times=[1e-3]).method == method


@pytest.mark.slow
@pytest.mark.parametrize("astray", [0, 1, 2])
def test_with_kinks_three_solves_must_agree(monkeypatch, astray):
    def run():
        return fs.train(GENFLOW, mlp(activation="relu"), cross_entropy, digits(), times=[0.5])

    def stepper(objective, law, *arguments):
        solves.append(1.05 if len(solves) == astray else 1)
        faster = fs.Law([(solves[-1] * gain, exponent) for gain, exponent in law.terms])
        return InertialStepper(objective, faster, *arguments)

    expected, solves = run(), []
    monkeypatch.setattr(plan, "InertialStepper", stepper)
    assert run().loss == approx(expected.loss, rel=1e-3)
    assert len(solves) > 3


def test_two_later_solves_that_share_a_wrong_branch_are_not_believed(monkeypatch):
    """On this loss a law that is faster by 1 + e lowers the result by the share e."""

    def stepper(objective, law, coupling, z, fineness, has_kinks):
        faster = fs.Law([(1 + next(offsets, 0), 1)])
        return InertialStepper(objective, faster, coupling, z, 0.02, has_kinks)

    offsets = iter([0, -1.2e-3, 0, 1.3e-3, 1.3e-3])
    monkeypatch.setattr(plan, "InertialStepper", stepper)
    result, _ = follow(GRADIENT, [1.0], lambda x: x.relu() ** 2 / 2, [0.5])
    assert (result.status, result.loss) == ("horizon", approx([np.exp(-1) / 2], rel=1e-3))


@pytest.mark.slow
@pytest.mark.skipif("FLOWSIM_TEST_DATA" not in os.environ, reason="needs MNIST")
@pytest.mark.parametrize(
    ("name", "flow"),
    [
        ("relu/mnist/gradient/2/long", GRADIENT),  # a hidden unit starts close to a fork
        ("relu/mnist/fxts-gf-3/2/long", fs.flow("fxts-gf", p=3, q=1.5)),  # chatter sets the clock
        ("relu/mnist/genflow-10/2/short", fs.flow("genflow", p=10, q=1.98)),
        ("tanh/mnist/genflow-10/1/short", fs.flow("genflow", p=10, q=1.98)),
    ],
)
def test_hard_networks_match_the_midpoint_rule(name, flow):
    known = json.loads((Path(__file__).parents[2] / "benchmarks/training_cases.json").read_text())
    activation, _, _, seed, _ = name.split("/")
    data = fs.dataset("mnist", Path(os.environ["FLOWSIM_TEST_DATA"]) / "mnist", samples=500)
    model = fs.model("mlp", (1, 28, 28), activation=activation, seed=int(seed))
    times = torch.linspace(0, known[name]["end"], 21)[1:]
    result = fs.train(flow, model, cross_entropy, data, times=times, weight_decay=1e-3)
    assert (result.status, result.loss) == ("horizon", approx(known[name]["losses"], rel=1e-3))
