"""Exact powers, without the roots of integers on which SymPy could spend for ever."""

import sympy

from flowsim.compiled.exact_numbers import applied, proved_sign
from flowsim.compiled.symbolic import AbsPower, Bracket, Expr


def is_small_integer(exponent: Expr) -> bool:
    return bool(exponent.is_Integer and abs(exponent) <= 1000)


def is_modulus(part: Expr) -> bool:
    return isinstance(part, AbsPower) and part.args[1] == 1


def exact_power(base: Expr, exponent: Expr) -> Expr:
    """Of a base that varies. A root of u² becomes a power of the modulus ``AbsPower(u, 1)``."""
    scale = sympy.Mul(*(part for part in sympy.Mul.make_args(base) if part.is_number))
    if exponent.is_Integer or not (sign := proved_sign(scale)):
        return Bracket(base) ** exponent
    outside = [] if scale == sign else [applied("pow", sign * scale, exponent)]
    inside = [sympy.Integer(sign)]
    for part in (part for part in sympy.Mul.make_args(base) if not part.is_number):
        u, k = part.as_base_exp()
        if k.is_Integer and k.is_even:
            outside.append((u if is_modulus(u) else AbsPower(u, 1)) ** (k * exponent))
        elif is_modulus(u) or (k.is_number and not k.is_Integer):  # so u is not negative
            outside.append(u ** (k * exponent))
        else:
            inside.append(part)
    rest = sympy.Mul(*inside)
    raised = applied("pow", rest, exponent) if rest == -1 else rest**exponent
    return sympy.Mul(*outside, raised)
