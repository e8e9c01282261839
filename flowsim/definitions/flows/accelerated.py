"""Second-order flows, with the velocity v as a block of state."""

import math
from typing import Any

from flowsim.core.arguments import number
from flowsim.core.bounds import Envelope
from flowsim.definitions.flows.declaration import Flow, Guarantee, State, gradient_and_momentum
from flowsim.definitions.flows.law import Law
from flowsim.definitions.flows.registry import register_flow

_LINEAR = Law([(1, 1)], by_norm=True)
_EARLIEST = 1e-12  # Nesterov's clock starts here, since its damping is infinite at 0


@register_flow("heavy-ball")
def heavy_ball(mu: float = 1) -> Flow:
    """Polyak's heavy ball, damped for a function that is ``mu``-strongly convex."""
    root = math.sqrt(mu := number("mu", mu, 0))

    def field(s: State, _u: Any) -> Any:
        return s.v, -2 * root * s.v - s.g

    guarantee = Guarantee(
        lambda _mu, n: Envelope(rate=root),
        needs="strongly-convex",
        least_mu=mu,
        scale=lambda s: s.gap + math.hypot(*(s.v + root * s.offset)) ** 2 / 2,
        source="the accelerated rate",
        proved=True,
    )
    return Flow(_LINEAR, gradient_and_momentum, field, ("v",), guarantee, "x'' + 2√mu x' + g = 0")


def _nesterov_field(s: State, _u: Any) -> Any:
    return s.v, -3 * s.v / (s.t + _EARLIEST) - s.g


@register_flow("nesterov")
def nesterov() -> Flow:
    """The limit of Nesterov's method, after Su, Boyd and Candès."""
    guarantee = Guarantee(
        lambda _mu, n: Envelope(power=2),
        needs="convex",
        scale=lambda s: 2 * s.offset @ s.offset,
        source="the polynomial rate",
        proved=True,
    )
    equation = "x'' + 3x'/t + g = 0"
    return Flow(
        _LINEAR, gradient_and_momentum, _nesterov_field, ("v",), guarantee, equation, horizon=100
    )
