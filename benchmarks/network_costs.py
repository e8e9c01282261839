"""The solver's memory and an optimiser's step, on the paper's network for MNIST (2.8M weights).

    python -m benchmarks.network_costs [the folder of MNIST] [--device cuda]

Memory is the peak of torch's allocations during fs.train, less the peak of one plain gradient.
"""

import argparse
import itertools
import math
import time

import torch
from torch.nn.functional import cross_entropy
from torch.profiler import ProfilerActivity, profile

import flowsim as fs

SOLVERS, HORIZONS = ("inertial", "bdf"), (0.0002, 0.02)


def peak_bytes(work, device):
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    return changes.cumsum(0).max().item()


def memory(data, device):
    def network():
        return fs.model("mnist-cnn", (1, 28, 28)).to(device)

    model = network()
    copy = sum(parameter.nbytes for parameter in model.parameters())
    plain = peak_bytes(lambda: cross_entropy(model(data[0]), data[1]).backward(), device)
    for solver, name, end in itertools.product(SOLVERS, ("genflow", "genflow-m"), HORIZONS):
        flow, model, runs = fs.flow(name, p=2.1, q=1.9), network(), []
        options = {"times": [end / 2, end], "solver": solver}

        def work(flow=flow, model=model, options=options, runs=runs):
            runs.append(fs.train(flow, model, cross_entropy, data, **options))

        copies = (peak_bytes(work, device) - plain) / copy
        cost = f"{runs[0].total_evaluations} gradients, {copies:.1f} copies"
        print(f"{solver}, {name} to t = {end}: {cost}", flush=True)


def step_times(data, device):
    model = fs.model("mnist-cnn", (1, 28, 28)).to(device)
    cross_entropy(model(data[0]), data[1]).backward()
    optimisers = {
        "fused Adam": torch.optim.Adam(model.parameters(), 1e-9, fused=True),
        "GenFlow": fs.optim.GenFlow(model.parameters(), 1e-9),
        "GenFlow, compiled": fs.optim.GenFlow(model.parameters(), 1e-9, compiled=True),
    }
    best = dict.fromkeys(optimisers, math.inf)
    for _ in range(200):
        for name, optimiser in optimisers.items():
            began = time.perf_counter()
            optimiser.step()
            torch.get_device_module(device).synchronize()
            best[name] = min(best[name], time.perf_counter() - began)
    for name, seconds in best.items():
        print(f"{name}: {1e3 * seconds:.2f} ms, {seconds / best['fused Adam']:.1f} times Adam's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    batch = [
        part.to(arguments.device) for part in fs.dataset("mnist", arguments.folder, samples=64)
    ]
    step_times(batch, arguments.device)
    memory(tuple(batch), arguments.device)
