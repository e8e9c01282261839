"""Flows that settle exponentially, or in a time that grows with the distance."""

import math

from flowsim.core.arguments import number
from flowsim.core.bounds import PowerDecay
from flowsim.definitions.flows.declaration import Flow, Guarantee
from flowsim.definitions.flows.law import Law
from flowsim.definitions.flows.registry import register_flow


@register_flow("gradient")
def gradient_flow(c: float = 1) -> Flow:
    """Gradient flow: under PL, V ≤ V(0)·exp(−2cμt)."""
    c = number("c", c, 0)
    guarantee = Guarantee(
        lambda mu, n: PowerDecay(2 * c * mu, 1), source="the exponential rate", proved=True
    )
    return Flow(Law([(c, 1)], by_norm=True), guarantee=guarantee, equation="x' = -c g")


@register_flow("sign")
def sign_flow(c: float = 1) -> Flow:
    """Sign flow, in Filippov's sense: under PL, V̇ = −c‖g‖₁ ≤ −c·√(2μV)."""
    c = number("c", c, 0)
    guarantee = Guarantee(
        lambda mu, n: PowerDecay(c * math.sqrt(2 * mu), 0.5),
        source="the finite-time bound",
        proved=True,
    )
    return Flow(Law([(c, 0)]), guarantee=guarantee, equation="x' = -c sign(g)")


@register_flow("normalised-gf")
def normalised_flow(c: float = 1) -> Flow:
    """Cortés's normalised flow: under PL, V̇ = −c‖g‖ ≤ −c·√(2μV)."""
    return _by_norm(c, 0, "x' = -c g/‖g‖")


@register_flow("rescaled-gf")
def rescaled_flow(p: float = 10, c: float = 1) -> Flow:
    """Romero and Benosman's rescaled flow: FxTS-GF without its term in q."""
    return _by_norm(c, 1 / (number("p", p, 2) - 1), "x' = -c g/‖g‖^((p-2)/(p-1))")


def _by_norm(c: float, exponent: float, equation: str) -> Flow:
    c, gamma = number("c", c, 0), (1 + exponent) / 2
    guarantee = Guarantee(
        lambda mu, n: PowerDecay(c * (2 * mu) ** gamma, gamma),
        source="the finite-time bound",
        proved=True,
    )
    return Flow(Law([(c, exponent)], by_norm=True), guarantee=guarantee, equation=equation)
