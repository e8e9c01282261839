"""Each method as a function that takes one step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flowsim.core.arguments import Array, InputError
from flowsim.definitions.flows.law import Law
from flowsim.definitions.flows.methods import Method
from flowsim.definitions.problems.base import Problem
from flowsim.solvers.implicit_euler import ImplicitEuler
from flowsim.solvers.system import System, drives_and_rates

Step = Callable[[float, Array, float], Array | None]  # from t, z and h; None if it cannot be solved


class Gradients:
    """Of the objective or of a random batch, with the cost so far in whole gradients."""

    def __init__(self, problem: Problem, method: Method, n: int, rng: np.random.Generator) -> None:
        self._problem, self._rng, self._signs = problem, rng, problem.signs(n)
        self.batch_size, self.cost = (
            method.batch_size or (1 if method.name == "svrg" else None),
            0.0,
        )
        self.terms = problem.terms.size if problem.terms else 1
        if self.batch_size and problem.terms is None:
            raise InputError(
                f"{method.name} with batches needs a sum over samples, such as the problems "
                "'least-squares', 'line-fit' and 'logistic'"
            )
        if (self.batch_size or 0) > self.terms:
            raise InputError(f"batch_size must be at most the {self.terms} samples")

    def draw(self) -> Any:
        if self.batch_size is None:
            return None
        return self._rng.choice(self.terms, self.batch_size, replace=False)

    def __call__(self, x: Array, rows: Array | None) -> Array:
        if rows is None or self._problem.terms is None:
            self.cost += 1
            return self._signs * self._problem.gradient(x)
        self.cost += len(rows) / self.terms
        return self._problem.terms.gradient(x, rows)


def explicit_euler(system: System, law: Law, gradients: Gradients, n: int) -> Step:
    def step(t: float, z: Array, h: float) -> Array:
        g = gradients(z[:n], gradients.draw())
        return z + h * drives_and_rates(system, law, np.array([t]), z, g)[1]

    return step


def implicit_euler(system: System, law: Law, gradients: Gradients) -> Step:
    solver = ImplicitEuler(system, law)

    def step(t: float, z: Array, h: float) -> Array | None:
        found = solver.step(t, z, h)
        gradients.cost = solver.evaluations
        return found

    return step


def by_torch(method: Method, gradients: Gradients, x0: Array) -> Step:
    from flowsim.networks.races.optimisers import SVRG, optimiser_for, torch  # slow, and optional

    x = torch.tensor(x0, requires_grad=True)
    optimiser, taken = optimiser_for(method, [x]), 0

    def closure(rows: Array | None) -> Any:
        x.grad = torch.from_numpy(gradients(x.detach().numpy(), rows))

    def step(_t: float, z: Array, h: float) -> Array:
        nonlocal taken
        x.detach().copy_(torch.from_numpy(z))
        if (
            isinstance(optimiser, SVRG)
            and taken % math.ceil(gradients.terms / (gradients.batch_size or 1)) == 0
        ):
            optimiser.snapshot(lambda: closure(None))
        optimiser.param_groups[0]["lr"], rows, taken = h, gradients.draw(), taken + 1
        optimiser.step(lambda: closure(rows))
        return x.detach().numpy().copy()

    return step
