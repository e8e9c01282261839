"""Gradients that fs.train needs at its defaults, against the best setting of torchdiffeq.

    python -m benchmarks.versus_torchdiffeq [regular expression for the cases] [--seeds 3]

Each side must have the loss within 1e-3 at 20 evenly spaced times. flowsim's count includes the
solves that estimate its error. torchdiffeq gets its cheapest method and step or tolerance, chosen
after seeing the answer, and estimates nothing. The whole grid takes several hours.
"""

import argparse
import functools
import itertools
import os
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
import torchdiffeq
from torch.nn.functional import cross_entropy

import flowsim as fs

ERROR, DECAY, SAMPLES, OUTPUTS = 1e-3, 1e-3, 500, 20
MOST = 200_000  # gradients for a peer
FLOWS = {
    "gradient": ("gradient", None),
    "fxts-gf-3": ("fxts-gf", (3, 1.5)),
    "genflow-2.1": ("genflow", (2.1, 1.9)),
    "genflow-3": ("genflow", (3, 1.5)),
    "genflow-m-2.1": ("genflow-m", (2.1, 1.9)),
    "genflow-m-3": ("genflow-m", (3, 1.5)),
    "genflow-10": ("genflow", (10, 1.98)),
}
STAGES = {"euler": 1, "midpoint": 2, "heun3": 3, "rk4": 4}
LADDER = sorted({round(1.2**k) for k in range(52)})  # steps between two outputs


class Hopeless(Exception):
    pass


class Case:
    def __init__(self, activation, data, flow, horizon, seed):
        self.data = fs.dataset(
            data, os.environ.get("MNIST") if data == "mnist" else None, samples=SAMPLES
        )
        self.new_model = functools.partial(
            fs.model, "mlp", self.data[0].shape[1:], activation=activation, seed=seed
        )
        self.name, self.pq = FLOWS[flow]
        self.flow = fs.flow(self.name, **dict(zip("pq", self.pq or (), strict=False)))
        rough = {"rtol": 5e-3, "confirm": False}
        final = self.train([1e5], fs.flow("gradient"), **rough).loss[0]
        end = self.train([1e5], target_loss=1.1 * final, **rough).t[-1]
        self.times = np.linspace(0, horizon * end, OUTPUTS + 1)[1:]
        self.model, self.count, self.limit = self.new_model(), 0, MOST
        x0 = torch.nn.utils.parameters_to_vector(self.model.parameters()).detach()
        self.n, self.z0 = len(x0), torch.cat([x0, 0 * x0]) if self.name == "genflow-m" else x0

    def train(self, times, flow=None, **options):
        arguments = flow or self.flow, self.new_model(), cross_entropy, self.data
        return fs.train(*arguments, times=times, weight_decay=DECAY, **options)

    # The peer's side is written without flowsim.

    def data_loss(self, z):
        torch.nn.utils.vector_to_parameters(z[: self.n], self.model.parameters())
        return cross_entropy(self.model(self.data[0]), self.data[1])

    def loss(self, z):
        return self.data_loss(z).item() + DECAY / 2 * z[: self.n].square().sum().item()

    def law(self, r):
        if self.pq is None:
            return r
        size = (r.norm() if self.name == "fxts-gf" else r.abs()).clamp_min(1e-18)
        return r / size * sum(torch.exp2(size.log2() / (k - 1)) for k in self.pq)

    def __call__(self, t, z):
        self.count += 1
        if self.count > self.limit:
            raise Hopeless
        slopes = torch.autograd.grad(self.data_loss(z), list(self.model.parameters()))
        g, v = torch.cat([slope.flatten() for slope in slopes]) + DECAY * z[: self.n], z[self.n :]
        return torch.cat([-v - self.law(g), g - self.law(v)]) if len(v) else -self.law(g)

    def fixed_step(self, method, steps):
        z, span = self.z0, torch.tensor([0, self.times[0]])
        options = {
            "grid_constructor": lambda *_: torch.linspace(*span, steps + 1, dtype=span.dtype)
        }
        for _ in self.times:
            z = torchdiffeq.odeint(self, z, span, method=method, options=options)[1]
            yield self.loss(z)

    def adaptive(self, method, rtol):
        for outputs in (1, OUTPUTS):  # the first output alone rules out most settings cheaply
            self.count, times = 0, torch.tensor([0, *self.times[:outputs]])
            states = torchdiffeq.odeint(
                self, self.z0, times, method=method, rtol=rtol, atol=rtol / 100
            )
            yield from map(self.loss, states[1:2] if outputs == 1 else states[2:])


def reference(case, activation):
    """With ReLU, extrapolated Euler: at its kinks no higher order gains anything."""
    if activation == "tanh" and case.pq != (10, 1.98):
        tight = case.train(case.times, rtol=1e-4)
        return tight.loss if tight.status == "horizon" else None
    coarse, case.limit = np.nan, np.inf
    for steps in 50 * 2 ** np.arange(9):
        fine = np.array(list(case.fixed_step("euler", int(steps))))
        if np.abs(coarse / fine - 1).max() < ERROR / 3:
            return 2 * fine - coarse
        coarse = fine
    return None


def best_peer(case, expected):
    """Gradients, processor seconds and the setting."""
    best = (MOST, None, None)

    def succeeds(losses, setting):
        nonlocal best
        case.count, case.limit, began = 0, best[0], time.process_time()
        try:
            if all(
                abs(loss / right - 1) <= ERROR for loss, right in zip(losses, expected, strict=True)
            ):
                best = (case.count, time.process_time() - began, setting)
        except AssertionError:  # how torchdiffeq reports that it failed
            pass
        return best[2] == setting

    for method, stages in STAGES.items():
        for steps in LADDER:
            if steps * stages * OUTPUTS >= best[0] or succeeds(
                case.fixed_step(method, steps), f"{method}/{steps}"
            ):
                break
    for method in ("adaptive_heun", "bosh3", "dopri5"):
        try:
            any(
                succeeds(case.adaptive(method, rtol), f"{method}/{rtol:g}")
                for rtol in (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
            )
        except Hopeless:  # a tighter tolerance would cost more still
            continue
    return best


def measure(key):
    torch.set_num_threads(1)
    case, row = Case(*key), "/".join(map(str, key)).ljust(34)
    if (expected := reference(case, key[0])) is None:
        print(f"{row} no reference", flush=True)
        return None
    began = time.process_time()
    ours = case.train(case.times)
    seconds = time.process_time() - began
    error = np.abs(ours.loss / expected[: len(ours.loss)] - 1).max()
    gradients, their_seconds, setting = best_peer(case, expected)
    row += f"{ours.status:12}{error:8.1e}{ours.total_evaluations:7}{gradients:7}  {setting}"
    if ours.status != "horizon" or error > ERROR or setting is None:
        print(f"{row}  FAILED", flush=True)
        return None
    ratios = gradients / ours.total_evaluations, their_seconds / seconds
    print("{}  {:.1f} {:.1f}".format(row, *ratios), flush=True)
    return ratios


def main(pattern, seeds):
    grid = itertools.product(["tanh", "relu"], ["digits", "mnist"], FLOWS, [1, 8], range(seeds))
    keys = [key for key in grid if re.search(pattern, "/".join(map(str, key)))]
    print("activation/data/flow/horizon/seed, status, error, our gradients, theirs, their setting,")
    print("and their cost over ours in gradients and in processor time")
    with ProcessPoolExecutor(2) as pool:
        results = list(pool.map(measure, keys))
    groups = {}
    for key, ratios in zip(keys, results, strict=True):
        groups.setdefault((key[0], "p = 10" if key[2] == "genflow-10" else "grid"), []).append(
            ratios
        )
    for (activation, part), found in groups.items():
        means = [
            statistics.geometric_mean(column) for column in zip(*filter(None, found), strict=True)
        ]
        counts = f"{len(found)} cases, {found.count(None)} failed"
        print(f"{activation}, {part}: {counts}; geometric means {np.round(means, 1)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(epilog="MNIST, if set, names the folder of that data set.")
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--seeds", type=int, default=3)
    main(**vars(parser.parse_args()))
