"""Each stepper's order of convergence, fitted on a smooth flow with a closed form.

Gradient flow on (x² − 1)²/4 has x² = 1/(1 + (1/x₀² − 1)·e^(−2t)).
"""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

import flowsim as fs
from flowsim.networks.objective.loss import Objective
from flowsim.networks.objective.samples import Samples
from flowsim.networks.objective.weights import Weights
from flowsim.networks.solvers.bdf import BdfStepper
from flowsim.networks.solvers.explicit import ExplicitStepper
from flowsim.networks.solvers.inertial import InertialStepper
from flowsim.networks.solvers.stepper import Limits

GRADIENT, WELL, START, END = fs.flow("gradient"), fs.expression("(x^2 - 1)^2/4"), 0.3, 2.0


def error_of(x):
    return abs(float(x) - (1 + (START**-2 - 1) * np.exp(-2 * END)) ** -0.5)


def fitted_order(steps, errors):
    return -np.polyfit(np.log(steps), np.log(errors), 1)[0]


def test_radau():
    tolerances = np.geomspace(1e-5, 1e-10, 11)
    runs = [fs.simulate(GRADIENT, WELL, [START], t_end=END, rtol=rtol) for rtol in tolerances]
    order = fitted_order([len(run.t) - 1 for run in runs], [error_of(r.final_x[0]) for r in runs])
    assert 4.7 < order < 6  # steps that adapt do a little better than even ones


@pytest.mark.parametrize("implicit", [False, True])
def test_euler(implicit):
    steps = [50, 100, 200]
    methods = [fs.method("gd", END / count, implicit=implicit) for count in steps]
    runs = [fs.iterate(m, WELL, [START], steps=k) for m, k in zip(methods, steps, strict=True)]
    assert fitted_order(steps, [error_of(run.x[-1, 0]) for run in runs]) == approx(1, abs=0.1)


def objective():
    model, one = nn.Linear(1, 1, bias=False).double(), torch.ones(1, 1, dtype=torch.float64)

    def loss(x, _):
        return (x**2 - 1) ** 2 / 4

    return Objective(model, Weights(model, None), loss, Samples((one,), one), 0.0, False)


STEPPERS = {
    "bdf": lambda z, h: BdfStepper(objective(), GRADIENT.law, 0.0, z, 30 * h**3),
    "inertial": lambda z, h: InertialStepper(objective(), GRADIENT.law, 0.0, z, h, False),
    "rk4": lambda z, h: ExplicitStepper(objective(), GRADIENT, "rk4", z, h, False),
}


@pytest.mark.parametrize(("name", "order"), [("bdf", 3), ("inertial", 2), ("rk4", 4)])
def test_the_steppers_for_networks(name, order):
    steps, errors = [50, 100, 200], []
    for count in steps:
        stepper = STEPPERS[name](torch.tensor([START], dtype=torch.float64), END / count)
        stepper.heed(Limits(1 / count, 0.0, 1.0, 0.0, 2.0, END, 0))  # no step beyond END / count
        with torch.no_grad():
            while stepper.t < END:
                stepper.step(END)
        errors.append(error_of(stepper.state_at(END)))
    assert fitted_order(steps, errors) == approx(order, abs=0.35)
