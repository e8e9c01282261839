"""The loss that is reported is the user's, or the model is refused by name."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn.functional import mse_loss

import flowsim as fs
from tests.networks.test_training import GRADIENT

_RNG = torch.Generator().manual_seed(0)
X, Y = torch.randn(24, 4, generator=_RNG), torch.randn(24, 2, generator=_RNG)
END = 0.2


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def train(model, loss=mse_loss, data=(X, Y), **options):
    return fs.train(GRADIENT, model, loss, data, **{"times": [0, END]} | options)


def by_small_steps(model, loss_of):
    """The loss at 0 and at the end, by torch's own SGD, extrapolated to steps of no length."""
    ends = []
    for steps in (20, 40):
        optimiser = torch.optim.SGD((twin := copy.deepcopy(model)).parameters(), END / steps)
        for _ in range(steps):
            optimiser.zero_grad()
            loss_of(twin).backward()
            optimiser.step()
        ends.append(loss_of(twin).item())
    return [loss_of(copy.deepcopy(model)).item(), 2 * ends[1] - ends[0]]


class Net(nn.Module):
    """``inner(net, hidden)`` acts between two layers."""

    def __init__(self, inner=lambda net, hidden: hidden):
        super().__init__()
        self.first, self.second, self.inner = nn.Linear(4, 6), nn.Linear(6, 2), inner
        self.register_buffer("mean", torch.zeros(6))
        self.kept, self.calls = None, 0

    def forward(self, inputs):
        return self.second(self.inner(self, self.first(inputs).tanh()))


def keep_penalty(net, hidden):
    net.kept = hidden.square().mean()
    return hidden


def test_a_penalty_kept_on_the_module_is_that_of_all_the_data(monkeypatch):
    def loss(outputs, targets):
        return mse_loss(outputs, targets) + model.kept

    model = Net(keep_penalty)
    expected = by_small_steps(model, lambda net: mse_loss(net(X), Y) + net.kept)
    with pytest.raises(fs.InputError, match="left behind"):
        train(model, loss, chunk_size=5)
    monkeypatch.setattr("flowsim.networks.objective.chunks._CHUNK_BYTES", 500)
    assert train(model, loss).loss == approx(expected, rel=1e-3)


def test_a_kept_penalty_that_begins_at_zero_is_found_later():
    def keep_excess(net, hidden):
        net.kept = (hidden.abs() - 0.9).relu().square().mean()
        return hidden

    model = Net(keep_excess)
    model.first.weight.data *= 0.3
    with pytest.raises(fs.InputError, match="left behind"):
        train(model, lambda o, y: mse_loss(o, 5 * y) + model.kept, chunk_size=5, times=[3])


@pytest.mark.parametrize(
    "inner",
    [
        lambda net, hidden: hidden.cumsum(0),
        lambda net, hidden: hidden / len(hidden),
        lambda net, hidden: hidden + X[: len(hidden), :1],
        lambda net, hidden: hidden + X[:, :1],
        lambda net, hidden: hidden + 1e-3 * hidden.mean(0),
    ],
)
@pytest.mark.parametrize("scale", [1, 0])
def test_outputs_that_depend_on_other_samples_are_not_chunked(inner, scale):
    (model := Net(inner)).second.weight.data *= scale
    nn.init.zeros_(model.second.bias)
    with pytest.raises(fs.InputError, match="each sample alone"):
        train(model, chunk_size=8)


class Encoder(nn.Module):
    def __init__(self, **masks):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
        self.encoder, self.head, self.masks = (
            nn.TransformerEncoder(layer, 1),
            nn.Linear(4, 2),
            masks,
        )

    def forward(self, inputs):
        return self.head(self.encoder(inputs, **self.masks).mean(1))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "masks",
    [
        {"mask": X[:4]},
        {"src_key_padding_mask": torch.arange(4) >= torch.tensor([[2], [3], [4]] * 2)},
    ],
)
def test_a_transformer_with_masks(masks, training):
    model, inputs = Encoder(**masks).train(training), X.view(6, 4, 4)
    expected = by_small_steps(model, lambda net: mse_loss(net(inputs), Y[:6]))
    assert train(model, data=(inputs, Y[:6])).loss == approx(expected, rel=1e-3)


class Autocast(Net):
    def forward(self, inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(inputs).float()


@pytest.mark.parametrize("is_nested", [False, True])
def test_autocast_inside_forward_trains(is_nested):
    expected = by_small_steps(model := Autocast(), lambda net: mse_loss(net(X), Y))
    with torch.autocast("cpu", enabled=is_nested):
        result = train(model, rtol=1e-2)
    assert (result.status, result.loss) == ("horizon", approx(expected, rel=1e-2))
    assert result.loss[1] < 0.97 * result.loss[0]


def running_mean(net, hidden):
    if net.training:
        net.mean.lerp_(hidden.detach().mean(0), 0.1)
    return hidden - net.mean


def clip(net, hidden):
    net.second.weight.data.clamp_(-0.45, 0.45)  # no weight starts beyond 0.41
    return hidden


def anneal(net, hidden):
    net.calls += 1
    return hidden * (1 if net.calls < 40 else 2)


def keep_product(net, hidden):
    net.kept = 2 * net.first.bias if net.kept is None else net.kept
    return hidden + net.kept


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: nn.utils.spectral_norm(nn.Linear(4, 2)), "weight_u"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 30)), r"weight\.0\._u"),
        (lambda: Net(running_mean), r"state \(mean\)"),
        (lambda: Net(keep_product), "computed from first.bias"),
    ],
)
def test_state_that_forward_changes_is_refused_and_left_as_it_was(build, named):
    before = copy.deepcopy((model := build()).state_dict())
    with pytest.raises(fs.InputError, match=named):
        train(model, lambda outputs, y: mse_loss(outputs[:, :2], y))
    assert all(torch.equal(model.state_dict()[name], old) for name, old in before.items())


@pytest.mark.parametrize(
    ("inner", "named"), [(clip, r"weights \(second.weight\)"), (anneal, "changed during the run")]
)
def test_changes_that_begin_during_the_run(inner, named):
    with pytest.raises(fs.InputError, match=named):
        train(Net(inner), data=(X, 5 * Y), times=[2])


@pytest.mark.parametrize("scale", [2, 0.01])
def test_an_embedding_with_a_greatest_norm(scale):
    (model := nn.Embedding(3, 2, max_norm=1)).weight.data *= scale
    with pytest.raises(fs.InputError, match=r"weights \(weight\)"):
        train(model, data=(torch.arange(3), torch.full((3, 2), 2.0)), times=[5])


def test_a_callback_that_changes_the_loss():
    model = Net(lambda net, hidden: hidden - net.mean)
    with pytest.raises(fs.InputError, match=r"state \(mean\)"):
        train(model, times=[0.1, 0.2], callback=lambda t, net: net.mean.add_(1e-4))


def test_a_module_keeps_its_mode_unless_it_is_random():
    def shifted(net, hidden):
        return hidden + net.training

    def seldom_dropped(net, hidden):
        return 0 * hidden if net.training and torch.rand(()) < 0.01 else hidden

    for inner, training in ((shifted, True), (seldom_dropped, False)):
        model = Net(inner)
        expected = by_small_steps(copy.deepcopy(model).train(training), lambda n: mse_loss(n(X), Y))
        assert train(model).loss == approx(expected, rel=1e-3)
        assert model.training


@pytest.mark.parametrize("options", [{}, {"chunk_size": 5}])
def test_torch_s_dropout_functions_are_off_in_training_mode(options):
    def inner(net, hidden):
        return nn.functional.dropout(hidden + net.training, net.rate, net.training)

    (model := Net(inner)).rate = 0
    expected, model.rate = by_small_steps(model, lambda n: mse_loss(n(X), Y)), 0.3
    before = torch.get_rng_state()
    assert train(model, **options).loss == approx(expected, rel=1e-3)
    assert torch.equal(torch.get_rng_state(), before)


def test_dropout_inside_a_model_s_own_checkpoint():
    def inner(net, hidden):
        def block(hidden):
            return nn.functional.dropout(hidden, 0.3, net.training).tanh()

        return torch.utils.checkpoint.checkpoint(block, hidden, use_reentrant=False)

    model = Net(inner)
    expected = by_small_steps(copy.deepcopy(model).eval(), lambda n: mse_loss(n(X), Y))
    assert train(model).loss == approx(expected, rel=1e-3)


def test_only_the_modules_that_draw_numbers_leave_training_mode(caplog):
    class Noise(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x) if self.training else x

    net = Net(lambda net, hidden: hidden + net.training)
    expected = by_small_steps(net, lambda n: mse_loss(n(X), Y))
    assert train(nn.Sequential(net, Noise())).loss == approx(expected, rel=1e-3)
    assert caplog.text.strip().endswith("numbers: Noise")


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_variance, self.dropout = nn.Parameter(torch.zeros(())), nn.Dropout()

    def forward(self, outputs, targets):
        return (
            mse_loss(self.dropout(outputs), targets) / self.log_variance.exp() + self.log_variance
        )


def test_parameters_of_the_loss_are_named_or_trained():
    loss, model = Weighted(), Net()
    with pytest.raises(fs.InputError, match=r"loss_fn\.log_variance"):
        train(model, loss)
    with pytest.raises(fs.InputError, match="not the model's"):
        train(model, lambda *pair: mse_loss(*pair) + loss.log_variance)
    model.loss = loss
    assert train(model, loss).status == "horizon"
    assert loss.log_variance != 0
    assert train(Net(), loss.requires_grad_(False)).status == "horizon"


_SETTINGS = """
import json, sys, torch, flowsim as fs
b = torch.backends
def settings():
    found = []
    for read in (lambda: b.cudnn.allow_tf32, torch.get_float32_matmul_precision):
        try: found.append(read())
        except RuntimeError: found.append(None)
    root = b.fp32_precision
    for b.fp32_precision in (root, "ieee", "tf32", root):  # what is pinned does not follow
        nodes = b.cudnn, b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul, b.mkldnn.conv
        found.append([node.fp32_precision for node in nodes])
    return found
def flagged(*pair):
    with b.cudnn.flags(enabled=False):
        return torch.nn.functional.mse_loss(*pair)
def run(loss, **more):
    data = torch.ones(3, 2), torch.ones(3, 1)
    return fs.train(fs.flow("gradient"), torch.nn.Linear(2, 1), loss, data, times=[0.1], **more)
pairs = []
for setting in sys.argv[2:]:
    exec(setting)
    before = settings()
    if sys.argv[1] == "flags":
        run(flagged, metrics={"m": lambda m: flagged(m.bias, m.bias)})
    run(torch.nn.functional.mse_loss, tf32=len(pairs) % 2, callback=lambda *_: settings())
    pairs.append([before, settings()])
print(json.dumps(pairs))
"""


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["plain", "flags"])
def test_precision_settings_are_left_as_they_were(loss):
    settings = [
        "pass" if loss == "plain" else "b.cudnn.allow_tf32 = True",  # as `flags` itself would
        "b.fp32_precision = 'tf32'",
        "b.fp32_precision = 'none'; b.cudnn.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('medium')",
        "b.cuda.matmul.allow_tf32 = False",
        "b.cudnn.allow_tf32 = False",
        "b.cudnn.conv.fp32_precision = 'tf32'",
        "b.mkldnn.conv.fp32_precision = 'bf16'",
    ]
    output = subprocess.check_output([sys.executable, "-c", _SETTINGS, loss, *settings])
    before, after = zip(*json.loads(output), strict=True)
    assert after == before


def test_cudnn_s_flags_in_a_loss():
    def loss(*pair):
        with torch.backends.cudnn.flags(enabled=False):
            return mse_loss(*pair)

    expected = by_small_steps(model := Net(), lambda net: mse_loss(net(X), Y))
    assert train(model, loss).loss == approx(expected, rel=1e-3)


_RANKS = """
import json, sys, torch, torch.distributed as dist, flowsim as fs
from tests.networks.test_model_is_function import X, Y, GRADIENT, mse_loss, partly_frozen
rank = int(sys.argv[1])
dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
def loss(*pair):
    value = mse_loss(*pair)
    return value + rank * 2e-7 * value.detach()
found = []
for solver in ("bdf", "inertial", "bosh3"):
    model, times = partly_frozen(rank), [0, 0.2, 5, 6]
    stop = lambda t, _: rank == 1 and t == 5
    result = fs.train(
        GRADIENT, model, loss, (X, Y), times=times, solver=solver, callback=stop, distributed=True
    )
    found.append([result.to_dict(), [value.tolist() for value in model.state_dict().values()]])
print(json.dumps(found))
dist.destroy_process_group()
"""


def partly_frozen(seed):
    torch.manual_seed(seed)
    model = Net(lambda net, hidden: hidden - net.mean)
    model.first.requires_grad_(False)
    model.mean.normal_()
    return model


@pytest.mark.slow
def test_processes_share_all_the_state_and_decide_alike(tmp_path, monkeypatch, request):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", _RANKS, rank, tmp_path / "meeting"],
            stdout=subprocess.PIPE,
            cwd=request.config.rootpath,
        )
        for rank in "01"
    ]
    try:
        first, second = (json.loads(rank.communicate(timeout=200)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    expected = by_small_steps(partly_frozen(0), lambda net: mse_loss(net(X), Y))
    assert first == second
    for result, _ in first:
        assert (result["status"], result["loss"][:2]) == ("stopped", approx(expected, rel=1e-3))
        assert np.diff(result["loss"]).max() < 0
