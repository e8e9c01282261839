"""The limits of AdamW and Lion. A bounded speed and a weight decay λ draw x into a box."""

import math
from typing import Any

import numpy as np

from flowsim.core.arguments import number
from flowsim.core.bounds import Envelope
from flowsim.definitions.flows.declaration import Flow, Guarantee, State
from flowsim.definitions.flows.law import Law
from flowsim.definitions.flows.registry import register_flow

_EARLIEST = 1e-9  # Adam's clock starts here, since its corrections for bias are 0/0 at 0


def _into_box(speed: float, decay: float) -> Guarantee | None:
    """For ẋ = w − λx with |wᵢ| ≤ speed, the distance to ‖x‖∞ ≤ speed/λ decays as exp(−λt)."""

    def distance(s: State) -> float:
        return math.hypot(*np.maximum(np.abs(s.x) - speed / decay, 0))

    if decay == 0 or speed == math.inf:
        return None
    return Guarantee(
        lambda _mu, n: Envelope(rate=decay),
        distance,
        needs="nothing",
        scale=distance,
        source=f"the distance to the box |x| <= {speed / decay:.6g}",
        proved=True,
    )


def _decay(value: float) -> float:
    return number("weight_decay", value, 0) if value else 0.0


@register_flow("adamw")
def adamw(a: float = 100, b: float = 1, epsilon: float = 1e-8, weight_decay: float = 0.01) -> Flow:
    """The limit of AdamW with step h and betas (1 − a·h, 1 − b·h), after Barakat and Bianchi."""
    a, b, epsilon = number("a", a, 0), number("b", b, 0), number("epsilon", epsilon, 1e-30)
    decay = _decay(weight_decay)

    def field(s: State, _u: Any) -> Any:
        m = s.m / (1 - math.e ** (-a * (s.t + _EARLIEST)))
        v = s.v / (1 - math.e ** (-b * (s.t + _EARLIEST)))
        root = (v * v + (1e-3 * epsilon) ** 4) ** 0.25  # √v, with a finite slope at the start
        return -m / (epsilon + root) - decay * s.x, a * (s.g - s.m), b * (s.g * s.g - s.v)

    # By the Cauchy-Schwarz inequality on the two averages, m̂² ≤ v̂·a²/(b·(2a − b)).
    speed = a / math.sqrt(b * (2 * a - b)) if b < 2 * a else math.inf
    return Flow(
        Law([(1, 1)], by_norm=True),
        lambda s: (s.g, s.m),
        field,
        ("m", "v"),
        _into_box(speed, decay),
        "x' = -m̂/(ε + √v̂) - λx,  m' = a(g - m),  v' = b(g² - v)",
        horizon=100,
    )


@register_flow("lion")
def lion(
    a: float = 10, gamma: float = 10, epsilon: float = 0.01, weight_decay: float = 0.1
) -> Flow:
    """The limit of Lion, after Chen et al."""
    a, gamma, decay = number("a", a, 0), number("gamma", gamma, 0), _decay(weight_decay)
    epsilon = number("epsilon", epsilon, 0, 1 / gamma)

    def change(s: State) -> Any:
        return -a * s.g - gamma * s.m

    return Flow(
        Law([(1, 0)]),
        # The gradient is part of the drive only so that a run does not count as settled without it.
        lambda s: (s.m + epsilon * change(s), s.g),
        lambda s, u: (u[0] - decay * s.x, change(s)),
        ("m",),
        _into_box(1, decay),
        "x' = sign(m + εm') - λx,  m' = -a g - γm",
        horizon=100,
    )
