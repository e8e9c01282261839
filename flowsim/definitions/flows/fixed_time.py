"""The four fixed-time flows of Baranwal, Budhraja, Raj and Hota, with the constants of Lemma 1.

φ(s) = sign(s)·(c1·|s|^(1/(p−1)) + c2·|s|^(1/(q−1))) acts element by element, and
Φ(r) = φ(‖r‖)·r/‖r‖ by norm. Neither has an epsilon, which would remove finite-time settling.
"""

from collections.abc import Callable
from typing import Any

from flowsim.core.arguments import InputError, checks_keywords, number
from flowsim.core.bounds import Lemma1, log_n_bound
from flowsim.definitions.flows.declaration import Flow, Guarantee, State, gap, gradient_and_momentum
from flowsim.definitions.flows.law import Law
from flowsim.definitions.flows.registry import register_flow


@checks_keywords()
def fixed_time_law(p: float, q: float, c1: float = 1, c2: float = 1, by_norm: bool = False) -> Law:
    """φ, or Φ if ``by_norm``, for p > 2, 1 < q < 2 and positive gains."""
    p, q = number("p", p, 2), number("q", q, 1, 2)
    return Law([(number("c1", c1, 0), 1 / (p - 1)), (number("c2", c2, 0), 1 / (q - 1))], by_norm)


def lemma1(law: Law, mu: float, components: int = 1, factor: float = 1) -> Lemma1:
    """From V̇ ≤ −factor·Σᵢ rᵢ·φ(rᵢ) and ‖r‖² ≥ 2μV, by the power-mean inequalities."""
    (c1, low), (c2, high) = law.terms
    alpha, beta = (1 + low) / 2, (1 + high) / 2
    try:
        a = factor * c1 * (2 * mu) ** alpha
        b = factor * c2 * components * (2 * mu / components) ** beta
        return Lemma1(a, b, alpha, beta)
    except (OverflowError, InputError):
        raise InputError(
            f"Lemma 1's constants leave the range of float64 at mu = {mu:g}; "
            "rescale the objective, or move q away from 1"
        ) from None


def _element_wise(
    law: Law, modulus: Callable[[float], float], blocks: int, lyapunov: Any, source: str
) -> Guarantee:
    return Guarantee(
        lambda mu, n: lemma1(law, modulus(mu), blocks * n),
        lyapunov,
        source=source,
        proved=True,
        further_bounds=lambda mu, n: {
            "log-n": log_n_bound(lemma1(law, 1), modulus(mu), blocks * n)
        },
    )


@register_flow("genflow")
def genflow(p: float = 10, q: float = 1.98, c1: float = 1, c2: float = 1) -> Flow:
    """GenFlow: each coordinate of the gradient is rescaled by itself."""
    law = fixed_time_law(p, q, c1, c2)
    guarantee = _element_wise(law, lambda mu: mu, 1, gap, "Theorem 1")
    return Flow(law, guarantee=guarantee, equation="x' = -φ(g)")


def momentum_field(s: State, u: Any) -> Any:
    phi_g, phi_v = u
    return -s.v - phi_g, s.g - phi_v


def _energy(s: State) -> Any:
    return s.gap + s.v @ s.v / 2


@register_flow("genflow-m")
def genflow_m(p: float = 10, q: float = 1.98, c1: float = 1, c2: float = 1) -> Flow:
    """GenFlow(M): GenFlow with momentum, which must vanish too."""
    law = fixed_time_law(p, q, c1, c2)
    guarantee = _element_wise(law, lambda mu: min(1, mu), 2, _energy, "Theorem 2")
    equation = "x' = -v - φ(g),  v' = g - φ(v)"
    return Flow(law, gradient_and_momentum, momentum_field, ("v",), guarantee, equation)


@register_flow("fxts-gf")
def fxts_gf(p: float = 10, q: float = 1.98, c1: float = 1, c2: float = 1) -> Flow:
    """FxTS-GF: the gradient is rescaled by its norm."""
    law = fixed_time_law(p, q, c1, c2, by_norm=True)
    guarantee = Guarantee(lambda mu, n: lemma1(law, mu), source="Lemma 1", proved=True)
    return Flow(law, guarantee=guarantee, equation="x' = -Φ(g)")


def half_squared_gradient(s: State) -> Any:
    return s.g @ s.g / 2


@register_flow("minimax")
def minimax(p: float = 10, q: float = 1.98, c1: float = 1, c2: float = 1) -> Flow:
    """Saddle-point dynamics: descent in x and ascent in y, rescaled by one norm."""
    law = fixed_time_law(p, q, c1, c2, by_norm=True)
    guarantee = Guarantee(
        lambda mu, n: lemma1(law, 1, factor=mu),
        half_squared_gradient,
        needs="convex-concave",
        source="Theorem 4",
        proved=True,
    )
    return Flow(law, guarantee=guarantee, equation="(x, y)' = -Φ(∇ₓf, -∇ᵧf)")


@register_flow("genflow-epsilon")
def genflow_epsilon(p: float = 10, q: float = 1.98, epsilon: float = 1e-7) -> Flow:
    """GenFlow with Remark 3's constant added to its denominators. It never settles exactly."""
    (_, low), (_, high) = fixed_time_law(p, q).terms
    epsilon = number("epsilon", epsilon, 0)

    def field(_s: State, g: Any) -> Any:
        square = g * g + 1e-200  # so that the slope at g = 0 is a number
        near, far = square ** ((1 - low) / 2), square ** ((high - 1) / 2)
        return -g / (near + epsilon) - g * far / (1 + epsilon * far)

    return Flow(Law([(1, 1)]), field=field, equation="x' = -g/(|g|^θ + ε) - g/(|g|^-ω + ε)")
