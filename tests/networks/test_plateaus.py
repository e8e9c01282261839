"""Training across plateaus, against closed forms and against SciPy on gradients by hand."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import solve_ivp
from torch import nn
from torch.nn.functional import cross_entropy

import flowsim as fs
from flowsim.results.files import Pacer
from tests.networks.test_training import GENFLOW, GRADIENT, digits, fit, follow, mlp

S, EYE = np.array([5, 1, 0.01]), np.eye(3)
slow = pytest.mark.slow


def half_squares(outputs, targets):
    return ((outputs - targets) ** 2).sum() / 2


def deep_linear(layers, dtype=torch.float32):
    model = nn.Sequential(*(nn.Linear(*layer.T.shape, bias=False) for layer in layers)).to(dtype)
    model.load_state_dict({f"{k}.weight": torch.tensor(w) for k, w in enumerate(layers)})
    return model


def train(model, times, flow=GRADIENT, loss=half_squares, **options):
    return fs.train(flow, model, loss, (EYE, np.diag(S)), times=times, **options)


def two_layer_loss(start, times):
    """Each mode follows the logistic curve of Saxe, McClelland and Ganguli."""
    u = S / (1 + (S / np.square(start) - 1) * np.exp(-2 * np.outer(times, S)))
    return ((u - S) ** 2).sum(axis=1) / 2


def reference_loss(model, times, pace=lambda size: 1):
    """``pace`` is the flow's speed over gradient flow's, by the size of the gradient."""
    layers = [weight.detach().double().numpy() for weight in model.parameters()]
    ends = np.cumsum([layer.size for layer in layers])[:-1]

    def loss_and_gradient(x):
        parts = [p.reshape(w.shape) for p, w in zip(np.split(x, ends), layers, strict=True)]
        inputs, slopes = [EYE], []
        for part in parts:
            inputs.append(part @ inputs[-1])
        back = miss = inputs.pop() - np.diag(S)
        for part, before in zip(parts[::-1], inputs[::-1], strict=True):
            slopes.insert(0, back @ before.T)
            back = part.T @ back
        return (miss**2).sum() / 2, np.concatenate(slopes, axis=None)

    def field(_, state):  # on gradient flow's clock
        g = loss_and_gradient(state[1:])[1]
        return np.append(1 / pace(np.linalg.norm(g)), -g)

    events = [lambda _, state, t=t: state[0] - t for t in times]
    events[-1].terminal = True
    start = np.append(0, np.concatenate(layers, axis=None))
    path = solve_ivp(field, (0, 1e5), start, "DOP853", events=events, rtol=1e-10, atol=1e-22)
    return np.array([loss_and_gradient(states[0, 1:])[0] for states in path.y_events])


def assert_right(result, expected):
    floor = result.epsilon**0.75 * abs(result.initial_loss)
    assert (result.status, result.loss) == ("horizon", approx(expected, rel=1e-3, abs=1e-3 * floor))


@pytest.mark.parametrize(
    ("start", "times", "dtype"),
    [
        ([1e-6] * 3, [22], torch.float32),
        ([1.5, 1e-4, 1e-4], [7], torch.float32),  # the loss never shows the plateau's end
        pytest.param([1e-6] * 3, [22], torch.float64, marks=slow),
        pytest.param([1e-6] * 3, np.linspace(1, 30, 30), torch.float32, marks=slow),
        pytest.param([1e-6] * 3, [22, 1e5], torch.float64, marks=slow),
        pytest.param([1e-12] * 3, [35], torch.float32, marks=slow),
        pytest.param([1.5, 1e-6, 1e-6], [13, 18], torch.float64, marks=slow),
    ],
)
def test_two_linear_layers_learn_each_mode_on_time(start, times, dtype):
    model = deep_linear([np.diag(start)] * 2, dtype)
    memory = [weight.data_ptr() for weight in model.parameters()]
    assert_right(result := train(model, times), two_layer_loss(start, times))
    assert [(w.data_ptr(), w.dtype) for w in model.parameters()] == [(m, dtype) for m in memory]
    assert result.evaluations[-1] == result.total_evaluations


@slow
@pytest.mark.parametrize("solver", ["inertial", "bosh3", "dopri5", "midpoint"])
def test_every_kind_of_solver_follows_a_hidden_mode(solver):
    start, times = [1.5, 1e-9, 1e-9], [19, 20]
    result = train(deep_linear([np.diag(start)] * 2), times, solver=solver)
    assert_right(result, two_layer_loss(start, times))


@slow
def test_a_step_size_that_delays_a_hidden_mode_is_not_confirmed():
    start = [2.2, 1e-20, 1e-20]
    result = train(deep_linear([np.diag(start)] * 2), [44], solver="euler", step_size=0.19)
    assert result.loss != approx(two_layer_loss(start, [44]), rel=1e-3)
    assert result.status == "unconfirmed"


@slow
@settings(max_examples=8)
@given(st.integers(0, 999), st.floats(-7, -4), st.integers(3, 12), st.floats(0.6, 1.4))
def test_small_gaussian_weights(seed, power, width, share):
    rng = np.random.default_rng(seed)
    model = deep_linear([10**power * rng.normal(size=s) for s in ((width, 3), (3, width))])
    times = share * -np.log(10**power) * np.array([0.2, 0.9, 1.1])
    expected = reference_loss(model, times)
    assert_right(train(model, times), expected)


@slow
@pytest.mark.parametrize("start", [[1.5, 1e-3, 1e-3], [1e-3] * 3])
def test_three_layers_leave_their_flat_saddle(start):
    model = deep_linear([np.diag(start)] * 3)
    expected = reference_loss(model, [1100])
    assert_right(train(model, [1100]), expected)
    assert expected < 1e-4


@slow
@pytest.mark.parametrize(("start", "times"), [([1.5, 1e-6, 1e-6], [3]), ([1e-6] * 3, [2, 3])])
def test_a_fixed_time_flow_of_the_norm(start, times):
    model = deep_linear([np.diag(start)] * 2)
    expected = reference_loss(model, times, lambda size: size**-0.5 + size)
    assert_right(train(model, times, fs.flow("fxts-gf", p=3, q=1.5)), expected)


@slow
def test_genflow_follows_tiny_weights_of_three_layers():
    """While w is tiny, ẇ = √(s·w²): two modes are learnt by t = 17, and the last is not."""
    result = train(deep_linear([1e-7 * EYE] * 3), [18], GENFLOW)
    assert_right(result, [S[2] ** 2 / 2])


@slow
def test_symmetric_matrix_factorisation():
    """P = U·Uᵀ solves a Riccati equation: P⁻¹ = A⁻¹ + E·(P₀⁻¹ − A⁻¹)·E, with E = exp(−2·A·t)."""
    rng, times = np.random.default_rng(1), [1, 5, 6, 7]
    axes, values = np.linalg.qr(rng.normal(size=(3, 3)))[0], np.array([4, 1, 0.05])
    model = deep_linear([1e-5 * rng.normal(size=(3, 3))])
    start = axes.T @ model[0].weight.detach().double().numpy().T

    def exact(t):
        inverse, decay = np.diag(1 / values), np.diag(np.exp(-2 * values * t))
        product = inverse + decay @ (np.linalg.inv(start @ start.T) - inverse) @ decay
        return ((np.linalg.inv(product) - np.diag(values)) ** 2).sum() / 2

    data = EYE, axes @ np.diag(values) @ axes.T
    result = fs.train(GRADIENT, model, lambda u, a: half_squares(u @ u.T, a), data, times=times)
    assert_right(result, [exact(t) for t in times])


@slow
def test_a_model_that_cannot_run_in_float64():
    start, fixed = [1.5, 1e-4, 1e-4], torch.eye(3)
    result = train(
        deep_linear([np.diag(start)] * 2), [7], loss=lambda o, y: half_squares(o @ fixed, y)
    )
    assert_right(result, two_layer_loss(start, [7]))


@slow
def test_a_callback_hears_only_of_right_weights():
    start, times, heard = [1.5, 1e-6, 1e-6], [10, 14, 16, 18], []

    def callback(t, model):
        heard.append(float(half_squares(model(torch.eye(3)), torch.tensor(np.diag(S)))))

    train(deep_linear([np.diag(start)] * 2), times, callback=callback)
    assert heard == approx(two_layer_loss(start, times), rel=1e-3)


@slow
def test_a_target_beyond_a_plateau_is_met_on_time():
    start = [1.5, 1e-6, 1e-6]
    target = two_layer_loss(start, [14])[0]
    result = train(deep_linear([np.diag(start)] * 2), [20], target_loss=target)
    assert (result.status, result.final_time) == ("target", approx(14, rel=1e-3))


@slow
@settings(max_examples=5)
@given(st.integers(0, 999), st.integers(30, 90))
def test_a_hidden_direction_is_found_wherever_it_points(seed, n):
    """Among n others that are learnt at once, one coefficient b² grows logistically."""
    axes = torch.tensor(np.linalg.qr(np.random.default_rng(seed).normal(size=(n + 1, n + 1)))[0])
    curvatures, model = torch.logspace(0, -2, n), nn.Linear(n + 1, 1, bias=False).double()
    model.weight.data[0] = axes @ torch.tensor([*[1.0] * n, 1e-6], dtype=torch.float64)

    def loss(outputs, _):
        return (
            (curvatures * outputs[:n, 0] ** 2).sum() / 2
            + (outputs[n, 0] ** 2 - 1) ** 2 / 4000
            + 1e-5
        )

    # Without confirmation, a single careful solve is enough to tell.
    result = fs.train(GRADIENT, model, loss, (axes.T, axes), times=[2e4], rtol=0.05, confirm=False)
    assert result.loss == approx([1e-5], rel=0.05)


@slow
def test_a_game_leaves_its_plateau():
    def f(x, y):
        return (x**2 - 1) ** 2 / 4 - 2 * (y - 1) ** 2 + 1

    result, _ = follow(GRADIENT, [1e-10, 0.0], f, [22, 23], game=True)
    squares = 1 / (1 + 1e20 * np.exp(-2 * result.t))
    assert_right(result, (squares - 1) ** 2 / 4 + 1)


@slow
@pytest.mark.parametrize("solver", ["auto", "inertial", "bosh3"])
def test_a_careful_run_resumes_to_the_same_result(tmp_path, monkeypatch, solver):
    def run(loss, **more):
        return train(
            deep_linear([np.diag([1.5, 1e-4, 1e-4])] * 2), [7], loss=loss, solver=solver, **more
        )

    def counting(*pair):
        if next(calls) == fuse:
            raise KeyboardInterrupt
        return half_squares(*pair)

    calls, fuse = iter(range(10**6)), None
    whole, file = run(counting), tmp_path / "run.npz"
    calls, fuse = iter(range(10**6)), next(calls) - 100
    monkeypatch.setattr(Pacer, "save_if_due", lambda pacer: pacer._save())
    assert run(counting, checkpoint=file).status == "interrupted"
    assert run(half_squares, checkpoint=file).to_dict() == whole.to_dict()


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_ordinary_training_is_not_taken_for_a_plateau(activation):
    """A careful solve would take most of its gradients in float64."""
    kinds = []

    def loss(outputs, targets):
        kinds.append(outputs.dtype == torch.float64)
        return cross_entropy(outputs, targets)

    fs.train(GRADIENT, mlp(activation=activation), loss, digits(), times=[30], weight_decay=1e-3)
    assert np.mean(kinds) < 0.4


@slow
def test_relu_with_momentum_for_a_long_time():
    """The reference is the graded midpoint rule of the benchmark, with 48,000 steps."""
    known = np.loadtxt(Path(__file__).parents[1] / "data/relu-genflow-m-seed-3.csv", delimiter=",")
    model, flow = mlp(hidden=[32], activation="relu", seed=3), fs.flow("genflow-m", p=3, q=1.5)
    result = fs.train(
        flow,
        model,
        cross_entropy,
        digits(500),
        times=known[:, 0],
        weight_decay=1e-3,
        max_evaluations=50_000,
    )
    assert result.status == "unconfirmed" or result.loss == approx(known[:, 1], rel=1e-3)


def test_the_chebyshev_solver_is_gone_and_its_results_open(tmp_path):
    with pytest.raises(fs.InputError, match=r"removed.*'inertial'"):
        fit(solver="chebyshev")
    file = shutil.copy(Path(__file__).parents[1] / "data/checkpoints/0.3.0-chebyshev.npz", tmp_path)
    stored = fs.load(file)
    assert (stored.method, stored.loss) == ("chebyshev", approx(np.exp([-2, -6]), rel=3e-3))
