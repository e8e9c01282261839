"""The networks of `versus_torchdiffeq`: their horizons, reference curves and best peer settings.

    python -m benchmarks.training_cases [regular expression for the cases]

This finds them again, which takes about an hour on two cores, and updates training_cases.json.
"""

import contextlib
import functools
import itertools
import json
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torchdiffeq
from scipy.optimize import minimize
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import flowsim as fs

STORE = Path(__file__).with_suffix(".json")
ERROR, DECAY, SAMPLES, OUTPUTS, LONGER = 1e-3, 1e-3, 500, 20, 8
MOST = 60_000  # gradients for a peer
FLOWS = {
    "gradient": ("gradient", None),
    "fxts-gf-3": ("fxts-gf", (3, 1.5)),
    "genflow-2.1": ("genflow", (2.1, 1.9)),
    "genflow-3": ("genflow", (3, 1.5)),
    "genflow-m-2.1": ("genflow-m", (2.1, 1.9)),
    "genflow-m-3": ("genflow-m", (3, 1.5)),
    "genflow-10": ("genflow", (10, 1.98)),
}
STAGES = {"midpoint": 2, "euler": 1, "heun3": 3, "rk4": 4}
LADDER = sorted({round(1.2**k) for k in range(46)})  # steps between two outputs


class Hopeless(Exception):
    pass


class Case:
    """A network and a flow, and the field that torchdiffeq is given."""

    def __init__(self, activation, data, flow, seed):
        folder = os.environ.get("MNIST") if data == "mnist" else None
        self.data, self.is_smooth = fs.dataset(data, folder, samples=SAMPLES), activation == "tanh"
        self.new_model = functools.partial(
            fs.model, "mlp", self.data[0].shape[1:], activation=activation, seed=int(seed)
        )
        self.name, self.pq = FLOWS[flow]
        self.flow = fs.flow(self.name, **dict(zip("pq", self.pq or (), strict=False)))
        self.model, self.count, self.limit = self.new_model(), 0, np.inf
        x0 = parameters_to_vector(self.model.parameters()).detach()
        self.n, self.z0 = len(x0), torch.cat([x0, 0 * x0]) if self.name == "genflow-m" else x0
        self.gradient = self.by_autograd

    def train(self, times, **options):
        arguments = self.flow, self.new_model(), cross_entropy, self.data
        return fs.train(*arguments, times=times, weight_decay=DECAY, **options)

    def data_loss(self, x):
        vector_to_parameters(x, self.model.parameters())
        return cross_entropy(self.model(self.data[0]), self.data[1])

    def loss(self, z):
        x = z[: self.n]
        return self.data_loss(x).item() + DECAY / 2 * x.square().sum().item()

    def by_autograd(self, x):
        slopes = torch.autograd.grad(self.data_loss(x), list(self.model.parameters()))
        return parameters_to_vector(slopes) + DECAY * x

    def by_hand(self, x):
        """The same, several times sooner. It serves the search, and is never timed."""
        inputs, x = self.data[0].numpy().reshape(SAMPLES, -1), x.numpy()
        first, second = x[:-362].reshape(32, -1), x[-330:-10].reshape(10, 32)
        hidden = first @ inputs.T + x[-362:-330, None]
        hidden = np.tanh(hidden) if self.is_smooth else np.maximum(hidden, 0)
        logits = second @ hidden + x[-10:, None]
        misses = np.exp(logits - logits.max(axis=0))
        misses /= misses.sum(axis=0)
        misses[self.data[1].numpy(), np.arange(SAMPLES)] -= 1
        back = second.T @ misses * (1 - hidden**2 if self.is_smooth else hidden > 0)
        parts = back @ inputs, back.sum(axis=1), misses @ hidden.T, misses.sum(axis=1)
        return torch.from_numpy(np.concatenate(parts, axis=None) / SAMPLES + DECAY * x)

    def law(self, r):
        if self.pq is None:
            return r
        log = (r.norm() if self.name == "fxts-gf" else r.abs()).clamp_min(1e-18).log2_()
        p, q = self.pq
        return r * ((log * (1 / (p - 1) - 1)).exp2_() + (log * (1 / (q - 1) - 1)).exp2_())

    def __call__(self, t, z):
        self.count += 1
        if self.count > self.limit:
            raise Hopeless
        g = self.last_gradient = self.gradient(z[: self.n])
        v = z[self.n :]
        return torch.cat([-v - self.law(g), g - self.law(v)]) if len(v) else -self.law(g)

    def losses(self, times, method, fineness):
        """Lazily, so that a search can stop at the first that is wrong."""
        if method in STAGES:
            z, span = self.z0, torch.tensor([0, times[0]])
            grid = torch.linspace(*span, fineness + 1, dtype=span.dtype)
            for _ in times:
                options = {"grid_constructor": lambda *_: grid}
                z = torchdiffeq.odeint(self, z, span, method=method, options=options)[1]
                yield self.loss(z)
        else:
            tolerances = {"rtol": fineness, "atol": fineness / 100}
            span = torch.tensor([0, *times])
            states = torchdiffeq.odeint(self, self.z0, span, method=method, **tolerances)
            yield from map(self.loss, states[1:])


def output_times(end):
    return np.linspace(0, end, OUTPUTS + 1)[1:]


def short_horizon(case):
    def objective(x):
        x = torch.tensor(x, dtype=torch.float32)
        return case.loss(x), case.gradient(x).double().numpy()

    x0, options = case.z0[: case.n].numpy(), {"maxiter": 300}
    least = minimize(objective, x0, jac=True, method="L-BFGS-B", options=options).fun
    rough = case.train([1e5], target_loss=1.1 * least, rtol=2e-2, confirm=False)
    return float(f"{rough.t[-1]:.3g}")


def graded_midpoint(case, times, steps):
    """The midpoint rule, with about this many steps to the last time, and shorter ones early.

    A quarter as many more are spent on the fall of the loss, where the path forks at kinks.
    """
    z, t, losses, fall = case.z0, 0.0, [], 4 * case.loss(case.z0) / steps
    for stop in times:
        while t < stop:
            velocity = case(0, z)
            slope = abs(float(case.last_gradient @ velocity[: case.n]))
            graded = 2 * (t * times[-1]) ** 0.5 / steps + times[-1] / steps**2
            h = min(1 / (1 / graded + slope / fall), stop - t)
            z, t = z.add(case(0, z.add(velocity, alpha=h / 2)), alpha=h), min(t + h, stop)
        losses.append(case.loss(z))
    return np.array(losses)


def reference(case, times):
    """The losses, and their gap to those of twice the step. Kinks can keep that gap open."""
    if case.is_smooth and case.pq != (10, 1.98):  # a peer must then agree with it, to count
        tight = case.train(times, rtol=1e-4)
        return tight.loss, tight.error
    coarse = np.nan
    for steps in (6000, 12_000, 24_000, 48_000):
        fine = graded_midpoint(case, times, steps)
        if (gaps := np.abs(coarse / fine - 1)).max() < ERROR / 5:
            break
        coarse = fine
    return fine, gaps


def best_peer(case, times, expected):
    """The cheapest method, with its steps between outputs or its tolerance; None if none works."""
    best, cost = None, MOST

    def succeeds(*setting):
        nonlocal best, cost
        # An adaptive method cannot be stopped part way, so it must first get one output right.
        for outputs in (OUTPUTS,) if setting[0] in STAGES else (1, OUTPUTS):
            case.count, case.limit = 0, cost
            found = zip(case.losses(times[:outputs], *setting), expected, strict=False)
            try:
                if not all(abs(loss / right - 1) <= ERROR for loss, right in found):
                    return False
            except AssertionError:  # how torchdiffeq reports that it failed
                return False
        best, cost = setting, case.count
        return True

    any(succeeds("midpoint", steps) for steps in LADDER[::2] if 2 * steps * OUTPUTS < MOST)
    for method, stages in STAGES.items():  # downwards from the best so far, until two fail
        affordable, failures = [k for k in LADDER if k * stages * OUTPUTS < cost], 0
        while affordable and failures < 2:
            failures += not succeeds(method, affordable.pop())
    for method in ("adaptive_heun", "bosh3", "dopri5"):
        with contextlib.suppress(Hopeless):  # a tighter tolerance would cost more still
            any(succeeds(method, rtol) for rtol in (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5))
    return best


def survey(name):
    torch.set_num_threads(1)
    case = Case(*name.split("/"))
    case.gradient = case.by_hand
    np.seterr(all="ignore")  # steps that are too long overflow
    end = short_horizon(case)
    ends = {"short": end} if case.pq == (10, 1.98) else {"short": end, "long": LONGER * end}
    every = np.unique(np.concatenate([output_times(end) for end in ends.values()]))
    (losses, gaps), found = reference(case, every), {}
    for horizon, end in ends.items():
        places = np.searchsorted(every, times := output_times(end))
        found[f"{name}/{horizon}"] = {
            "end": end,
            "peer": best_peer(case, times, losses[places]),
            "reference_gap": float(f"{gaps[places].max():.1e}"),
            "losses": [float(f"{loss:.6g}") for loss in losses[places]],
        }
    return found


def main(pattern=""):
    grid = itertools.product("012", ["digits", "mnist"], ["tanh", "relu"], FLOWS)
    names = [f"{activation}/{data}/{flow}/{seed}" for seed, data, activation, flow in grid]
    with ProcessPoolExecutor(2) as pool:
        for found in pool.map(survey, [name for name in names if re.search(pattern, name)]):
            cases = json.loads(STORE.read_text()) | found
            rows = (f"{json.dumps(name)}: {json.dumps(cases[name])}" for name in sorted(cases))
            STORE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
            for name, entry in found.items():
                print(name, entry["end"], entry["peer"], entry["reference_gap"], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
