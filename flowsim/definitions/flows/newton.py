"""The fixed-time Newton flow of Garg and Panagou."""

from typing import Any

from flowsim.definitions.flows.declaration import Flow, Guarantee, State
from flowsim.definitions.flows.fixed_time import fixed_time_law, half_squared_gradient, lemma1
from flowsim.definitions.flows.registry import register_flow


def _newton_field(s: State, u: Any) -> Any:
    return -s.newton(u)


@register_flow("newton")
def fixed_time_newton(p: float = 10, q: float = 1.98, c1: float = 1, c2: float = 1) -> Flow:
    """ġ = −Φ(g) whatever f is, so every run attains its bound."""
    law = fixed_time_law(p, q, c1, c2, by_norm=True)
    guarantee = Guarantee(
        lambda mu, n: lemma1(law, 1),
        half_squared_gradient,
        needs="strongly-convex",
        source="the Newton flow's bound",
        proved=True,
    )
    equation = "x' = -H⁻¹ Φ(g)"
    return Flow(
        law, field=_newton_field, guarantee=guarantee, equation=equation, reads_hessian=True
    )
