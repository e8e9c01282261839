import copy

import numpy as np
import pytest
import torch
from pytest import approx

import flowsim as fs
from flowsim.optim import FxTSGF, FxTSGFM, GenFlow, GenFlowM
from tests.closed_forms import phi
from tests.networks.test_training import DEVICES, digits, mlp, weights

each_optimiser = pytest.mark.parametrize("kind", [GenFlow, GenFlowM, FxTSGF, FxTSGFM])


def parameter(values, gradient=None):
    tensor = torch.nn.Parameter(torch.tensor(values, dtype=torch.float64))
    tensor.grad = None if gradient is None else torch.tensor(gradient, dtype=torch.float64)
    return tensor


@pytest.mark.parametrize(
    ("kind", "name"), [(GenFlow, "genflow"), (GenFlowM, "genflow-m"), (FxTSGF, "fxts-gf")]
)
def test_steps_converge_to_the_flow_at_first_order(kind, name):
    problem, law = fs.expression("x^2 + x*y + y^2"), {"p": 3, "q": 1.5, "c1": 2, "c2": 0.5}
    exact = fs.simulate(fs.flow(name, **law), problem, [3, 1], rtol=1e-10)(0.1)

    def error(steps):
        x, y = parameter(3.0), parameter([1.0])
        optimiser = kind([{"params": [x]}, {"params": [y]}], lr=0.1 / steps, **law)
        for _ in range(steps):
            optimiser.zero_grad()
            (x**2 + x * y + y**2).backward()
            optimiser.step()
        return np.linalg.norm([x.item(), y.item()] - exact)

    assert error(100) / error(400) == approx(4, rel=0.1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning"
)  # from torch's compiler
def test_a_large_tensor_in_any_layout(device, compiled):
    g = torch.randn(64, 50, 8, 8, generator=torch.Generator().manual_seed(0)) ** 9
    g[::3] = 0
    x = torch.nn.Parameter(torch.zeros_like(g, device=device).to(memory_format=torch.channels_last))
    x.grad = g.to(device)
    GenFlow([x], lr=0.5, compiled=compiled).step()
    expected = -0.5 * np.sign(g.numpy()) * phi(np.abs(g.double().numpy()), 10, 1.98)
    normal = (g.abs() > 1e-37).numpy() | (g == 0).numpy()
    np.testing.assert_allclose(x.numpy(force=True)[normal], expected[normal], rtol=1e-5)


def test_the_baseline_with_momentum():
    x, other = parameter([1.0, 2.0], [3.0, 4.0]), parameter([0.0], [100.0])
    optimiser, u, expected = FxTSGFM([x, other]), np.zeros(2), np.array([1.0, 2.0])
    for _ in range(3):
        optimiser.step()
        w = 0.3 * u + 0.7 * np.array([3, 4])
        u = w / np.linalg.norm(w) * phi(np.linalg.norm(w), 20, 1.98, 0.9, 0.9)
        expected -= 1e-3 * u
    assert x.tolist() == approx(expected, rel=1e-12)


def test_groups_schedulers_decay_and_ascent():
    a, b, idle = parameter([1.0], [4.0]), parameter([1.0], [4.0]), parameter([1.0])
    groups = [{"params": [a, idle]}, {"params": [b], "p": 5, "maximize": True, "weight_decay": 1}]
    optimiser = GenFlow(groups, lr=0.1, p=3, q=1.5)
    torch.optim.lr_scheduler.LambdaLR(optimiser, lambda _: 0.5)
    optimiser.step()
    assert [a.item(), b.item(), idle.item()] == approx(
        [1 - 0.05 * 18, 1 + 0.05 * phi(3, 5, 1.5), 1]
    )


def closure_of(model, optimiser):
    images, labels = digits()

    def closure():
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images.to(model[1].weight.dtype)), labels)
        loss.backward()
        return loss

    return closure


@each_optimiser
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_closures_train_and_state_dicts_resume(kind, dtype):
    optimiser = kind((model := mlp().to(dtype)).parameters(), lr=0.03)
    losses = [optimiser.step(closure_of(model, optimiser)).item() for _ in range(20)]
    assert losses[-1] < losses[0] - 0.05
    resumed = kind((twin := copy.deepcopy(model)).parameters(), lr=1, p=3)
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    optimiser.step(closure_of(model, optimiser))
    resumed.step(closure_of(twin, resumed))
    assert weights(twin.float()).tolist() == weights(model.float()).tolist()


@each_optimiser
def test_a_gradient_scaler(kind):
    def after(scale, factor=1.0):
        x, scaler = torch.nn.Parameter(torch.ones(2)), torch.amp.GradScaler("cpu", scale)
        scaler.scale(factor * (x**2).sum()).backward()
        scaler.step(kind([x], lr=0.1))
        return x.tolist()

    assert after(1024) == after(1) != [1, 1]
    assert after(1024, factor=1e38) == [1, 1]


@each_optimiser
def test_no_gradient_a_zero_gradient_and_bad_arguments(kind):
    x = parameter([1.0, 2.0])
    kind([x]).step()
    x.grad = torch.zeros_like(x)
    kind([x]).step()
    assert x.tolist() == [1, 2]
    for options, message in [({"p": 2}, "p > 2"), ({"lr": -1}, "lr"), ({"c2": 0}, "c2")]:
        with pytest.raises(ValueError, match=message):
            kind([{"params": [x], **options}])
