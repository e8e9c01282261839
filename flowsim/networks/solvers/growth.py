"""How fast any direction grows around a state of a flow."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from flowsim.definitions.flows.declaration import Flow, State
from flowsim.definitions.flows.law import Law
from flowsim.networks.objective.loss import Objective
from flowsim.networks.solvers.fields import block_rates, drive, push
from flowsim.networks.solvers.spectrum import Spectrum
from flowsim.networks.solvers.stepper import Limits

_HIDDEN = 0.01  # error control may overlook a move of this share of the weights
_STEPS_TO_A_LOOK = 24
_LEAST_PRODUCTS = 100


def _sizes(flow: Flow, state: State) -> Tensor:
    """Of the velocity, the drive, the gradient and the weights; one at a time, to save memory."""
    speed = vector_norm(torch.stack([vector_norm(rate) for rate in block_rates(flow, state)]))
    return torch.stack([speed, *map(vector_norm, (drive(flow, state), state.g, state.x))])


def _top_gain(law: Law, objective: Objective, t: float, x: Tensor, g: Tensor) -> float:
    """An element-wise law can move a tiny weight by much of its size, on a far tinier gradient."""
    if law.by_norm or law.lowest_exponent >= 1:
        return 0.0
    u = push(law, g)
    grows = (x * g <= 0) & (u.abs() * t > _HIDDEN * x.abs())
    return float(objective.agreed(torch.where(grows, u / g, 0).max()))


class Look:
    """At the curvature. It costs at most as much as the run so far, or about 100 gradients.

    Attributes:
        gain: The flow's speed over its drive.
        rate: The fastest growth of any direction. One under ``slowest`` may be missed.
    """

    def __init__(
        self, flow: Flow, objective: Objective, t: float, z: Tensor, slowest: float
    ) -> None:
        self._objective, self._t, self._x = objective, t, z[: objective.weights.size]
        g = objective.gradient(self._x.to(objective.widest))[1]
        sizes = _sizes(flow, flow.form.state(t, z, g.to(z.dtype)))
        speed, *drives, self._size = objective.agreed(sizes)
        self.top_gain = _top_gain(flow.law, objective, t, self._x, g.to(z.dtype))
        self.gain = speed / (max(drives) + 1e-300) or 1.0
        most = max(_LEAST_PRODUCTS, objective.evaluations)
        self.spectrum = Spectrum(objective, self._x, g, slowest / self.gain, most)
        self.rate = max(-self.gain * self.spectrum.least, 0.0)

    @property
    def is_hidden(self) -> bool:
        return self.gain * self.spectrum.slope * self._t < _HIDDEN * self._size

    def fall_over_prediction(self, drop: float, lengths: int) -> float:
        """The loss's greatest fall along the growing direction, over what the curvature predicts.

        The longest move tried should lower it by ``drop``, and each other is a quarter as long.
        """
        value, bend = self._objective.value, -self.spectrum.least
        direction, ratios = self.spectrum.direction(), []
        here = value(self._x.to(direction.dtype))
        rounding = 10 * torch.finfo(direction.dtype).eps * abs(here)
        for length in math.sqrt(2 * drop / bend) / 4.0 ** np.arange(lengths):
            lowest = np.fmin.reduce([value(direction * s + self._x) for s in (length, -length)])
            predicted = self.spectrum.slope * length + bend * length**2 / 2 + rounding
            ratios.append((here - lowest) / predicted)
        return float(np.fmax.reduce(ratios))


def step_limits(
    flow: Flow, objective: Objective, growth: float, first_time: float, t: float, z: Tensor
) -> Limits:
    """For a careful solve, in which a step may span ``growth`` e-folds."""
    age = t or first_time
    look = Look(flow, objective, t, z, 1 / age)
    least, greatest = look.spectrum.least, look.spectrum.greatest
    return Limits(
        growth, max(-least, 0.0), look.gain, look.top_gain, greatest, age, _STEPS_TO_A_LOOK
    )
