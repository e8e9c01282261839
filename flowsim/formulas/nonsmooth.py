"""Formulas that may have kinks and jumps: a vector field, a Lyapunov function, a disturbance."""

import ast
import inspect
from collections.abc import Callable, Mapping

import sympy

from flowsim.compiled.symbolic import Expr, SignedPower
from flowsim.core.arguments import InputError
from flowsim.formulas import kinks
from flowsim.formulas.parsing import Reader, read_formula

_FUNCTIONS: dict[str, Callable[..., Expr]] = kinks.FUNCTIONS | {
    "sgn": kinks.FUNCTIONS["sign"],
    "sig": lambda u, exponent=sympy.S.One: SignedPower(u, exponent),
    "norm": lambda *parts: sympy.Add(*(part**2 for part in parts)) ** sympy.Float(0.5),
}


class _KinkedReader(Reader):
    NON_SMOOTH = tuple(_FUNCTIONS)

    def _call(self, name: str, arguments: list[ast.expr], depth: int) -> Expr:
        if name not in _FUNCTIONS:
            return super()._call(name, arguments, depth)
        values = [self.read(argument, depth) for argument in arguments]
        try:
            inspect.signature(_FUNCTIONS[name]).bind(*values)
        except TypeError:
            raise InputError(f"{name} does not take {len(values)} arguments") from None
        if name == "sig" and not values[-1].is_number and len(values) == 2:
            raise InputError("the exponent of sig must be a number")
        return _FUNCTIONS[name](*values)

    def _power(self, base_node: ast.expr, exponent: Expr, depth: int) -> Expr:
        base = self.read(base_node, depth)
        if not exponent.is_number and base.has(*kinks.KINKS):
            raise InputError("a power of sig, sign or abs must be a number")
        if base.is_number or not exponent.is_number:
            return self._raised(base, exponent)
        if isinstance(base, SignedPower) and base.args[1] == 1:  # sig(u)^2 keeps the sign
            return SignedPower(base.args[0], exponent)
        if exponent.is_Integer:
            return self._raised(base, exponent)
        return kinks.real_power(base, exponent)


def parse_kinked(text: str, parameters: Mapping[str, float]) -> tuple[Expr, set[str]]:
    """The expression, and the names in it."""
    expression, reader = read_formula(text, parameters, _KinkedReader)
    return expression, reader.names
