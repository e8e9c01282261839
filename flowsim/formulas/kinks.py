"""Powers of |u| and sign(u), however they were written, as one term for each product.

sign(x)·abs(x)^0.5, x/sqrt(abs(x)) and −sig(−x)^0.5 all become ``SignedPower(x, 0.5)``.
"""

from collections.abc import Callable
from typing import NamedTuple

import sympy

from flowsim.compiled.symbolic import AbsPower, Expr, RampPower, SignedPower

KINKS = (AbsPower, SignedPower)


class _Power(NamedTuple):
    """scale·|base|^exponent, times sign(base) if it is odd."""

    scale: Expr
    base: Expr
    exponent: float
    is_odd: bool

    def written(self) -> Expr:
        exponent = round(self.exponent, 12)
        if exponent == 0 and not self.is_odd:
            return self.scale
        kind = SignedPower if self.is_odd else AbsPower
        return self.scale * kind(self.base, sympy.Float(exponent) if exponent else 0)


def real_power(base: Expr, exponent: Expr) -> Expr:
    """For a fractional exponent: the real root, as of x^(2/3), or else sig(base)^exponent."""
    if base.is_nonnegative or isinstance(base, AbsPower):
        return base ** sympy.Float(exponent)
    is_even = exponent.is_Rational and exponent.p % 2 == 0 and exponent.q < 100
    return (AbsPower if is_even else SignedPower)(base, sympy.Float(exponent))


def _standard(base: Expr, exponent: float, is_odd: bool) -> _Power:
    """With one of u and −u as the base, so that both ends of a graph's edge share it."""
    scale, base = base.as_coeff_Mul()
    terms = [term.as_coeff_Mul() for term in base.args] if base.is_Add else []
    if terms and max(terms, key=lambda term: sympy.default_sort_key(term[1]))[0] < 0:
        scale, base = -scale, sympy.Add(*(-term for term in base.args))
    size = sympy.S.One if abs(scale) == 1 else sympy.Float(abs(scale)) ** exponent
    return _Power(size * sympy.sign(scale) if is_odd else size, base, exponent, is_odd)


def _as_power(factor: Expr) -> _Power:
    base, k = factor.as_base_exp()
    if isinstance(base, KINKS) and k.is_number and (k.is_Integer or isinstance(base, AbsPower)):
        is_odd = isinstance(base, SignedPower) and k % 2 == 1
        return _standard(base.args[0], float(base.args[1] * k), is_odd)
    return _standard(base, float(k), k % 2 == 1) if k.is_Integer else _standard(factor, 1.0, True)


def _is_kink(factor: Expr) -> bool:
    base = factor.as_base_exp()[0]
    return isinstance(base, KINKS) and _as_power(factor).base == base.args[0]


def _product(factors: tuple[Expr, ...]) -> Expr:
    powers = {factor: _as_power(factor) for factor in factors if not factor.is_number}
    bases = {power.base for power in powers.values()}
    kinked = {power.base for factor, power in powers.items() if _is_kink(factor)}
    for factor in factors:  # as in sign(x)·(|x|^a + |x|^b)
        if factor.is_Add and any(kink.args[0] in bases for kink in factor.atoms(*KINKS)):
            rest = [other for other in factors if other != factor]
            products = (sympy.Mul(term, *rest) for term in factor.args)
            return sympy.Add(*(_product(sympy.Mul.make_args(term)) for term in products))
    merged = [factor for factor in factors if factor.is_number or powers[factor].base not in kinked]
    for base in kinked:
        scales, _, exponents, odd = zip(
            *(p for p in powers.values() if p.base == base), strict=True
        )
        merged.append(_Power(sympy.Mul(*scales), base, sum(exponents), sum(odd) % 2 == 1).written())
    return sympy.Mul(*merged)


def collected(expression: Expr) -> Expr:
    if not expression.args:
        return expression
    parts = [collected(part) for part in expression.args]
    if isinstance(expression, sympy.Abs):
        return _standard(parts[0], 1.0, False).written()
    if isinstance(expression, KINKS):
        return _standard(parts[0], float(parts[1]), expression.func is SignedPower).written()
    rebuilt = expression.func(*parts)
    return _product(sympy.Mul.make_args(rebuilt)) if rebuilt.is_Mul or rebuilt.is_Pow else rebuilt


def larger(first: Expr, second: Expr) -> Expr:
    return second + RampPower(first - second, 1)


# What formulas and NumPy both offer, by their common name.
FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "abs": lambda u: AbsPower(u, 1),
    "sign": lambda u: SignedPower(u, 0),
    "sqrt": lambda u: real_power(u, sympy.Rational(1, 2)),
    "cbrt": lambda u: real_power(u, sympy.Rational(1, 3)),
    "max": larger,
    "min": lambda first, second: -larger(-first, -second),
}
