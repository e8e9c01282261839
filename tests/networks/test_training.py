"""Training against `simulate`, closed forms and plain torch."""

import copy
import gc
import io
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.linalg import expm
from scipy.optimize import brentq
from scipy.special import j1
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils._python_dispatch import TorchDispatchMode

import flowsim as fs
from flowsim.definitions.flows.registry import related_flow
from flowsim.networks.solvers.explicit import ADAPTIVE, FIXED_STEP
from flowsim.results.files import Pacer

GRADIENT, GENFLOW = fs.flow("gradient"), fs.flow("genflow", p=3, q=1.5)
RNG = np.random.default_rng(0)
A, B, X0 = RNG.normal(size=(12, 4)) * [1, 2, 0.5, 1], RNG.normal(size=12), RNG.normal(size=4)
OF_GRADIENTS = [name for name in fs.flow_names() if name != "newton"]
LOOSER = ["adamw", "lion", "genflow-epsilon", "nesterov"]  # only torchdiffeq has their form
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def half_squares(outputs, targets):
    return ((outputs[:, 0] - targets) ** 2).sum() / 2


def linear():
    model = nn.Linear(4, 1, bias=False, dtype=torch.float64)
    model.load_state_dict({"weight": torch.tensor(X0[None])})
    return model


def fit(flow=GRADIENT, model=None, **options):
    return fs.train(
        flow, model or linear(), half_squares, (A, B), **{"times": [0, 0.1, 0.5]} | options
    )


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).numpy(force=True)


def exact_loss(t):
    solution = np.linalg.lstsq(A, B)[0]
    return np.sum((A @ (solution + expm(-t * A.T @ A) @ (X0 - solution)) - B) ** 2) / 2


def digits(samples=100):
    return fs.dataset(samples=samples)


def mlp(**parameters):
    return fs.model("mlp", (1, 8, 8), **{"hidden": 8} | parameters)


@pytest.mark.parametrize("solver", ["auto", "dopri5"])
@pytest.mark.parametrize("name", [name for name in OF_GRADIENTS if name not in LOOSER])
def test_a_linear_model_matches_simulate(name, solver):
    flow = related_flow(name, GENFLOW)
    problem, model = fs.problem("least-squares", A=A, b=B), linear()
    # An explicit method cannot go on once a coordinate slides.
    times = np.linspace(0, 2 if solver == "auto" else 0.02, 9)
    result = fit(flow, model, times=times, solver=solver, rtol=1e-6)
    path = fs.simulate(flow, problem, X0, rtol=1e-10, gtol=1e-12)(times)
    assert (result.status, result.t.tolist()) == ("horizon", times.tolist())
    assert result.loss == approx([problem.value(x) for x in path], rel=1e-6)
    assert weights(model) == approx(path[-1], abs=1e-4)
    assert (np.diff(result.evaluations) >= 0).all()
    assert result.evaluations[-1] == result.total_evaluations


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", LOOSER)
def test_flows_of_other_forms_match_simulate(name, dtype):
    flow, times = related_flow(name, GENFLOW), [0.02, 0.1]
    problem, result = (
        fs.problem("least-squares", A=A, b=B),
        fit(flow, linear().to(dtype), times=times),
    )
    path = fs.simulate(flow, problem, X0, t_end=0.1, rtol=1e-9)(times)
    assert result.status == "horizon"
    assert result.loss == approx([problem.value(x) for x in path], rel=1e-3)


@pytest.mark.parametrize(
    "solver", [slow(name) if "adams" in name else name for name in (*ADAPTIVE, *FIXED_STEP)]
)
def test_every_method_of_torchdiffeq(solver):
    from torchdiffeq._impl.odeint import SOLVERS

    assert set(SOLVERS) == {*ADAPTIVE, *FIXED_STEP}
    result = fit(solver=solver)
    assert result.status == "horizon"
    assert result.loss == approx([exact_loss(t) for t in result.t], rel=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf"])
def test_a_network_against_the_plain_field_in_scipy(name, device):
    from scipy.integrate import solve_ivp

    flow, data, model = fs.flow(name, p=2.1, q=1.9), digits(), mlp().double()

    def objective(x):
        nn.utils.vector_to_parameters(w := torch.tensor(x, requires_grad=True), model.parameters())
        model.zero_grad()
        (loss := cross_entropy(model(data[0].double()), data[1])).backward()
        g = torch.cat([p.grad.flatten() for p in model.parameters()]) + 0.01 * w.detach()
        return loss.item() + 0.005 * x @ x, g.numpy()

    field = flow.vector_field(fs.function(lambda x: objective(x)[0], lambda x: objective(x)[1]))
    z0, times = flow.initial_state(weights(model)), [1, 3, 10]
    states = solve_ivp(field, (0, 10), z0, t_eval=times, rtol=1e-6, atol=1e-7).y.T
    expected = [objective(z[: len(weights(model))])[0] for z in states]
    trained = mlp().to(device)
    result = fs.train(flow, trained, cross_entropy, data, times=times, weight_decay=0.01)
    assert (result.status, result.method) == ("horizon", "bdf")
    assert result.loss == approx(expected, rel=1e-3)
    assert next(trained.parameters()).device.type == device


class Factors(nn.Module):
    def __init__(self, *start):
        super().__init__()
        self.w = nn.ParameterList(torch.tensor(value, dtype=torch.float64) for value in start)

    def forward(self, inputs):
        return torch.stack(list(self.w)).expand(len(inputs), -1)


def follow(flow, start, f, times, **options):
    model, data = Factors(*start), (torch.zeros(1, 1), torch.zeros(1))
    if options.pop("game", False):
        options["maximize"] = model.w[1]
    return fs.train(flow, model, lambda w, _: f(*w[0]), data, times=times, **options), model


@pytest.mark.parametrize(
    ("tiny", "solver"), [(1e-3, "auto"), (1e-7, "auto"), slow(1e-3, "inertial")]
)
def test_plateaus_are_left_on_time(tiny, solver):
    def f(a, b):
        return (a**2 - 1) ** 2 / 4 + (b**2 - 0.2) ** 2 + 0.01

    times, problem = np.linspace(1, 40, 40), fs.expression("(a^2 - 1)^2/4 + (b^2 - 0.2)^2 + 0.01")
    result, _ = follow(GRADIENT, [tiny, tiny], f, times, solver=solver)
    path = fs.simulate(GRADIENT, problem, [tiny, tiny], rtol=1e-10, gtol=1e-30, t_end=40)(times)
    assert result.status == "horizon"
    assert result.loss == approx([problem.value(x) for x in path], rel=1e-3)


def test_a_game_matches_simulate():
    flow, times = fs.flow("minimax", p=3, q=1.5), [0.1, 0.3, 0.6]
    options = {"game": True, "rtol": 1e-6, "weight_decay": 0.5}
    result, model = follow(
        flow, [3.0, 1.0], lambda x, y: x**2 + 3 * x * y - y**2 / 2, times, **options
    )
    game = fs.expression("1.25*x^2 + 3*x*y - 0.75*y^2", maximize=["y"])
    path = fs.simulate(flow, game, [3, 1], rtol=1e-10)(times)
    assert result.loss == approx([game.value(x) for x in path], rel=1e-5)
    assert weights(model) == approx(path[-1], rel=1e-5)


def test_a_flow_of_another_form():
    flow = fs.Flow(fs.Law([(1, 1)]), field=lambda s, u: -2 * s.t * u)
    result = fit(flow)
    assert result.method != "bdf"
    assert result.loss == approx([exact_loss(t * t) for t in result.t], rel=1e-3)


def test_a_step_that_is_too_long_is_not_passed_off_as_accurate():
    result = fit(solver="euler", step_size=0.02)
    true_error = np.abs(result.loss / [exact_loss(t) for t in result.t] - 1).max()
    assert result.status == "unconfirmed"
    assert result.global_error == approx(true_error, rel=0.3)
    assert math.isnan(fit(confirm=False).global_error)


@pytest.mark.parametrize("solver", ["auto", slow("inertial"), "dopri5", slow("rk4")])
def test_stopping_on_the_loss_and_on_the_gradient(solver):
    model = linear()
    result = fit(model=model, target_loss=exact_loss(0.3), solver=solver, rtol=1e-5)
    assert (result.status, result.t) == ("target", approx([0, 0.1, 0.3], rel=1e-3))
    assert exact_loss(0.3) >= result.loss[-1] == approx(np.sum((A @ weights(model) - B) ** 2) / 2)
    result = fit(times=[50], gtol=0.1, solver=solver, rtol=1e-5)
    run = fs.simulate(GRADIENT, fs.problem("least-squares", A=A, b=B), X0, gtol=0.1)
    assert (result.status, result.t) == ("settled", approx([run.time_to_tol], rel=3e-3))
    assert fit(target_loss=1e9, solver=solver).t.tolist() == [0]


@pytest.mark.parametrize("times", [[50], [5], np.arange(51)])
@pytest.mark.parametrize("solver", ["auto", "dopri5"])
def test_a_target_is_met_in_the_first_dip_of_an_oscillation(times, solver):
    """Nesterov's flow on w²/2 is w = 2·J₁(t)/t, which first passes 0 near t = 3.83."""
    first = brentq(lambda t: (2 * j1(t) / t) ** 2 / 2 - 1e-4, 3, 3.83)
    options = {"target_loss": 1e-4, "solver": solver}
    result, _ = follow(fs.flow("nesterov"), [1.0], lambda w: w**2 / 2, times, **options)
    assert (result.status, result.final_time) == ("target", approx(first, rel=1e-3))


@pytest.mark.parametrize("solver", ["auto", "inertial"])
def test_a_target_in_a_dip_narrower_than_a_step(solver):
    flow, problem = fs.flow("genflow-m", p=2.1, q=1.9, c1=0.1, c2=0.1), fs.expression("w^2/2")
    path = fs.simulate(flow, problem, [1], t_end=3, rtol=1e-10)
    first = brentq(lambda t: path([t])[0, 0] - math.sqrt(2e-4), 1, 2)
    result, _ = follow(flow, [1.0], lambda w: w**2 / 2, [30], target_loss=1e-4, solver=solver)
    assert (result.status, result.final_time) == ("target", approx(first, rel=1e-3))


@pytest.mark.parametrize("solver", ["auto", "dopri5"])
def test_the_budget(solver):
    model, times = linear(), np.geomspace(1e-3, 1e3, 25)
    result = fit(model=model, times=times, max_evaluations=120, solver=solver, rtol=1e-4)
    assert (result.status, result.total_evaluations) == ("budget", 120)
    assert 0 < len(result.t) < 25
    assert np.sum((A @ weights(model) - B) ** 2) / 2 == approx(
        exact_loss(result.final_time), rel=1e-3
    )


@pytest.mark.parametrize("solver", ["auto", "inertial", "dopri5", "euler"])
def test_a_loss_that_turns_nan_leaves_the_last_good_weights(solver):
    result, model = follow(GRADIENT, [1.0], lambda x: x + 0 * x.sqrt(), [0.5, 2], solver=solver)
    assert (result.status, result.loss) == ("non-finite", approx([0.5]))
    assert 0 <= weights(model)[0] == approx(1 - result.final_time, abs=1e-6)


def test_an_exception_reaches_the_user_and_leaves_good_weights():
    def loss(outputs, targets):
        if (value := half_squares(outputs, targets)) < exact_loss(0.2):
            raise KeyError("mine")
        return value

    with pytest.raises(KeyError, match="mine"):
        fs.train(GRADIENT, model := linear(), loss, (A, B), times=[1])
    assert exact_loss(0.2) < np.sum((A @ weights(model) - B) ** 2) / 2 < exact_loss(0.1)


def test_metrics_callbacks_and_progress(capsys):
    seen = []

    def callback(t, model):
        seen.append((t, model.training))
        return torch.tensor(t) > 0.15

    metrics = {"loss": lambda model: half_squares(model(torch.tensor(A)), torch.tensor(B))}
    result = fit(
        times=[0, 0.1, 0.2, 0.3], metrics=metrics, callback=callback, progress=True, rtol=1e-6
    )
    assert seen == [(0, False), (0.1, False), (0.2, False)]
    assert (result.status, result.metrics["loss"]) == ("stopped", approx(result.loss))
    assert "solve" in capsys.readouterr().err


def test_mini_batches_follow_each_batch_in_turn():
    model, x = linear(), X0
    result = fit(model=model, times=[0.25, 0.6], batch_size=4, batch_time=0.1, seed=5, rtol=1e-6)
    for epoch in (0, 1):
        for rows in np.random.default_rng([5, epoch]).permutation(12).reshape(3, 4):
            affine = np.block(
                [[-A[rows].T @ A[rows], A[rows].T @ B[rows, None]], [np.zeros((1, 5))]]
            )
            x = (expm(0.1 * affine) @ np.append(x, 1))[:4]
    assert weights(model) == approx(x, abs=1e-5)
    assert result.loss[-1] == approx(np.sum((A @ x - B) ** 2) / 2, rel=1e-5)


class Bomb:
    def __init__(self, fuse):
        self.fuse = fuse

    def __call__(self, outputs, targets):
        self.fuse -= 1
        if self.fuse == 0:
            raise KeyboardInterrupt
        return cross_entropy(outputs, targets)


@pytest.mark.parametrize("fuse", [30, 100])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "inertial"},
        {"solver": "bosh3"},
        {"batch_size": 50, "batch_time": 0.3},
    ],
)
def test_ctrl_c_and_resumption_give_the_same_result(tmp_path, monkeypatch, options, fuse):
    monkeypatch.setattr(Pacer, "save_if_due", lambda pacer: pacer._save())  # at every step

    def run(model, loss, **more):
        flow = fs.flow("genflow-m", p=3, q=1.5)
        return fs.train(flow, model, loss, digits(), times=[0.5, 1, 2], **options, **more)

    whole, file = run(unbroken := mlp(), cross_entropy), tmp_path / "run.npz"
    model = mlp()
    assert run(model, Bomb(fuse), checkpoint=file).status == "interrupted"
    resumed = run(model if fuse == 30 else mlp(), cross_entropy, checkpoint=file)
    assert (resumed.status, resumed.loss.tolist()) == (whole.status, whole.loss.tolist())
    again = run(model := mlp(), cross_entropy, checkpoint=file)
    assert again.to_dict() == resumed.to_dict() == fs.load(file).to_dict()
    assert weights(model).tolist() == weights(unbroken).tolist()


def test_a_resumed_run_keeps_the_solver_that_it_began_with(tmp_path, monkeypatch):
    def run(loss, **more):
        return fs.train(GENFLOW, mlp(activation="relu"), loss, digits(), times=[0.5], **more)

    whole, file = run(cross_entropy), tmp_path / "run.npz"
    assert run(Bomb(40), checkpoint=file).status == "interrupted"
    monkeypatch.setattr("flowsim.networks.objective.kinks.has_kinks", lambda *_: False)
    assert run(cross_entropy, checkpoint=file).to_dict() == whole.to_dict()


@pytest.mark.parametrize("name", ["bdf", "two-methods", "two-methods-ended"])
def test_the_checkpoints_of_an_earlier_release_go_on(tmp_path, name):
    def loss(outputs, _):
        a, b = outputs[:, 0]
        return (a * a + b * b) / 2 + (2 * (a - b).relu() if solver == "auto" else 0)

    file = shutil.copy(
        Path(__file__).parents[1] / "data/checkpoints" / f"0.3.0-{name}.npz", tmp_path
    )
    stored, solver = fs.load(file), "auto" if name.startswith("two") else name
    model, data = nn.Linear(2, 1, bias=False).double(), (torch.eye(2), torch.zeros(2))
    nn.init.ones_(model.weight)
    result = fs.train(GRADIENT, model, loss, data, times=[1, 3], solver=solver, checkpoint=file)
    assert (result.status, result.loss) == ("horizon", approx(np.exp([-2, -6]), rel=1e-3))
    assert weights(model) == approx(np.exp([-3, -3]), rel=1e-3)
    assert result.method == ("inertial" if name == "two-methods" else stored.method)
    assert (result.to_dict() == stored.to_dict()) == name.endswith("ended")


def test_a_checkpoint_of_another_run_is_left_alone(tmp_path):
    fit(checkpoint=(file := tmp_path / "run.npz"))
    before, other = file.read_bytes(), nn.Linear(4, 1, bias=False, dtype=torch.float64)
    for attempt in (
        lambda: fit(checkpoint=file, weight_decay=1),
        lambda: fit(model=other, checkpoint=file),
        lambda: fs.train(
            GRADIENT, linear(), half_squares, (A, 2 * B), times=[0, 0.1, 0.5], checkpoint=file
        ),
    ):
        with pytest.raises(FileExistsError, match=r"run\.npz"):
            attempt()
    assert file.read_bytes() == before


def test_the_result_is_stored_with_its_weights_and_can_be_drawn(tmp_path):
    metrics = {"$size_$": lambda model: model.weight.norm()}
    (result := fit(model=(model := linear()), metrics=metrics)).save(tmp_path / "run.npz")
    loaded = fs.load(tmp_path / "run.npz")
    assert (loaded.to_dict(), str(loaded)) == (result.to_dict(), str(result))
    assert loaded.weights["weight"][0].tolist() == weights(model).tolist()
    for kind, x in {"loss": result.t, "cost": result.evaluations, "metrics": result.t}.items():
        ax = loaded.plot(kind)
        assert ax.lines[0].get_xdata().tolist() == x.tolist()
        ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_the_default_solvers_wait_for_the_device_at_most_once_a_gradient(monkeypatch, activation):
    waits, to_list = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda t: waits.append("tolist") or to_list(t))

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            if any(
                name in str(operation)
                for name in ("_local_scalar", "nonzero", "_check_errors", "equal")
            ):
                waits.append(operation)
            return operation(*arguments, **options or {})

    def surplus(end):
        model, data, _ = mlp(activation=activation), digits(), waits.clear()
        with Counting():
            result = fs.train(
                fs.flow("genflow-m", p=3, q=1.5),
                model,
                cross_entropy,
                data,
                times=[end],
                confirm=False,
            )
        return len(waits) - result.total_evaluations, result.total_evaluations

    (short, few), (long, many) = surplus(0.01), surplus(1)
    assert many > few + 20
    assert long <= short


@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf", "gradient"])
def test_verify_a_linear_model(name):
    flow = fs.flow(name) if name == "gradient" else fs.flow(name, p=3, q=1.5)
    result = fs.train(
        flow, mlp(hidden=[]), cross_entropy, digits(), times=[1, 10, 100], weight_decay=0.1
    )
    report = fs.verify(result)
    assert (report.verdict, report.mu, report.mu_source) == ("holds", 0.1, "proved")
    assert report.pl_ratio >= 0.1
    assert "Verdict: holds" in str(report)
    checks = fs.verify(result, claim=fs.Lemma1(500, 500, 0.75, 1.5)).checks
    assert checks["inequality"] == checks["time"] == "violated"


def test_verify_claims_no_proof_for_a_deep_network_or_an_unknown_loss():
    for model, loss in (
        (mlp(), cross_entropy),
        (mlp(hidden=[]), lambda *pair: cross_entropy(*pair)),
    ):
        report = fs.verify(fs.train(GENFLOW, model, loss, digits(), times=[1], weight_decay=0.1))
        assert (report.verdict, report.mu, report.lemma1_bound) == ("inconclusive", None, None)
        assert report.pl_ratio > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, 1]}, "times must increase"),
        ({"solver": "dopri"}, "Did you mean"),
        ({"solver": "bdf", "batch_size": 4, "batch_time": 1}, "no games or mini-batches"),
        ({"flow": fs.flow("newton")}, "only a flow of its gradient"),
        ({"step_size": 0.1}, "fixed-step"),
        ({"batch_size": 4}, "batch_time"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"maximize": nn.Linear(1, 1)}, "maximize"),
        ({"distributed": True}, "init_process_group"),
        ({"model": nn.Linear(4, 1).half()}, "float32"),
        ({"model": nn.Linear(4, 1), "rtol": 1e-12}, "at least 1e-05"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


# Inputs that break other tools.


def curve(model, data=None, loss=cross_entropy, **options):
    return fs.train(GENFLOW, model, loss, data or digits(), times=[0.2, 0.5], **options)


def test_dropout_is_frozen_and_other_randomness_is_refused():
    noisy = nn.Sequential(mlp(), nn.Dropout(0.5))
    assert curve(noisy).loss.tolist() == curve(mlp()).loss.tolist()
    assert noisy[1].training
    with pytest.raises(ValueError, match="randomness"):
        curve(mlp(), loss=lambda out, y: cross_entropy(nn.functional.dropout(out), y))


def normalised():
    return nn.Sequential(mlp(), nn.BatchNorm1d(10))


@pytest.mark.parametrize("solver", ["auto", "dopri5"])
def test_running_statistics_are_those_of_the_final_weights(solver):
    curve(model := normalised(), solver=solver)
    features = model[0](digits()[0]).detach()
    assert model[1].running_mean == approx(features.mean(0), abs=1e-6)
    assert model[1].running_var == approx(features.var(0), rel=1e-5)
    assert (model[1].num_batches_tracked, model[1].momentum, model[1].training) == (0, 0.1, True)


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(reduction="sum"),
        nn.CrossEntropyLoss(torch.arange(10.0, dtype=torch.float64)),
        lambda out, y: cross_entropy(out, y).sqrt() + out.mean(0).var(),
    ],
)
def test_any_loss_is_the_same_whatever_the_chunk_size(loss):
    options = {"times": [0.05], "solver": "euler", "step_size": 0.01, "confirm": False}
    whole, chunked = (
        fs.train(GRADIENT, mlp().double(), loss, digits(30), chunk_size=size, **options)
        for size in (None, 7)
    )
    assert chunked.loss == approx(whole.loss, rel=1e-12)
    assert whole.loss[0] < whole.initial_loss


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


def test_a_model_that_mixes_samples_is_not_chunked():
    for model in (normalised(), nn.Sequential(mlp(), Centred())):
        with pytest.raises(ValueError, match="batch normalisation"):
            curve(model, chunk_size=30)
    assert curve(normalised().eval(), chunk_size=30).status == "horizon"


def test_frozen_unused_and_tied_parameters():
    model = nn.Sequential(mlp(), nn.Linear(10, 10), nn.Tanh(), nn.Linear(10, 10))
    model[3].weight, model[0].unused = model[1].weight, nn.Parameter(torch.ones(3))
    model[1].bias.requires_grad_(False)
    before = copy.deepcopy(model)
    assert curve(model).status == "horizon"
    assert model[3].weight is model[1].weight
    assert not torch.equal(model[1].weight, before[1].weight)
    assert torch.equal(model[1].bias, before[1].bias)
    assert model[0].unused.tolist() == [1, 1, 1]
    assert torch.equal(model[0][1].weight[:, 0], before[0][1].weight[:, 0])  # a blank pixel
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("name", OF_GRADIENTS)
def test_a_gradient_of_exactly_zero(name):
    result, model = follow(
        fs.flow(name), [0.0], lambda x: x**2, [1, 1e6 if name not in LOOSER else 2]
    )
    assert (result.status, result.loss.tolist(), weights(model).tolist()) == (
        "horizon",
        [0, 0],
        [0],
    )


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_caller_s_mode_changes_nothing(mode):
    model, expected = mlp(), curve(mlp()).loss.tolist()
    with mode():
        assert curve(model).loss.tolist() == expected


def test_a_loader_is_one_fixed_objective():
    data = torch.utils.data.TensorDataset(*digits())
    shuffled = torch.utils.data.DataLoader(data, batch_size=16, shuffle=True)
    assert curve(mlp(), shuffled).loss == approx(curve(mlp(), data).loss, rel=1e-3)
    with pytest.raises(ValueError, match="one number"):
        curve(mlp(), loss=nn.CrossEntropyLoss(reduction="none"))
    with pytest.raises(ValueError, match="100 targets"):
        curve(mlp(), (digits(50)[0], digits()[1]), loss=mse_loss)


def test_tf32_is_off_unless_asked_for():
    def precision(_):
        return torch.backends.cudnn.conv.fp32_precision == "tf32"

    before = torch.backends.cudnn.conv.fp32_precision
    assert [fit(metrics={"on": precision}, tf32=on).metrics["on"][0] for on in (True, False)] == [
        1,
        0,
    ]
    assert torch.backends.cudnn.conv.fp32_precision == before


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_a_run_a_hundred_times_longer_holds_no_more_memory(activation):
    def live_values(_model):
        return sum(item.numel() for item in gc.get_objects() if type(item) is torch.Tensor)

    def held(end):
        gc.collect()
        options = {"times": [end], "weight_decay": 0.01, "metrics": {"live": live_values}}
        model = mlp(activation=activation)
        result = fs.train(GRADIENT, model, cross_entropy, digits(), rtol=1e-2, **options)
        return result.metrics["live"][0]

    assert held(1000) <= 1.02 * held(10)
