"""Text to a SymPy expression. Only arithmetic and known functions pass, and nothing is run."""

import ast
import math
import re
from collections.abc import Mapping
from fractions import Fraction

import sympy

from flowsim.compiled.exact_numbers import ExactConstant, applied, nearest_float, proved_sign
from flowsim.compiled.symbolic import FUNCTIONS, AbsPower, Bracket, Expr, RampPower
from flowsim.core.arguments import InputError, unknown_name
from flowsim.formulas.powers import exact_power, is_modulus, is_small_integer

MAX_LENGTH = 200_000
MAX_NESTING = 30
_MAX_DIGITS = 2000  # of an exact constant

_SMOOTH = {function.__name__: function for function in FUNCTIONS}
_SMOOTH |= {"sqrt": sympy.sqrt, "ln": sympy.log}
_KINKED = ("abs", "max", "min")

_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*"})
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_TOKEN = re.compile(rf"\s*(?:(?P<number>{_NUMBER})|(?P<name>[^\W\d]\w*)|(?P<mark>\*\*|\S))")


def _regrouped(mark: str, follows_value: bool, terms: list[int]) -> str:
    """Python's parser recurses on each term of a sum, so they get brackets by the hundred."""
    if mark == "(":
        terms.append(0)
    elif mark == ")" and len(terms) > 1:
        terms.pop()
    elif mark in "+-" and follows_value:
        terms[-1] += 1
        return mark if terms[-1] % 100 else f") + ( {mark}"
    if len(terms) > MAX_NESTING + 1:
        raise _too_deep()
    return {"^": "**", "(": "((", ")": "))", ",": "),("}.get(mark, mark)


def _to_python(text: str, non_smooth: tuple[str, ...]) -> tuple[str, list[str]]:
    """Python source in which the k-th name or number of ``text`` is ``_k``, and those words.

    Python then cannot claim ``lambda``, merge look-alike letters, or round a decimal.
    """
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda m: f"^({m[0].translate(_SUPERSCRIPTS)})", text)
    words: list[str] = []
    source, previous, terms = ["("], "(", [0]  # a count for each open bracket
    for token in _TOKEN.finditer(text.translate(_TYPOGRAPHY).strip()):
        kind = token.lastgroup or "mark"
        word = token[kind]
        if kind == "mark" and word not in ("+", "-", "*", "/", "^", "**", "(", ")", ","):
            raise InputError(
                f"the formula holds {word!r}; only + - * / ^ and known functions are allowed"
            )
        after_value = previous == ")" or re.fullmatch(_NUMBER, previous)
        if (kind != "mark" or word == "(") and (
            after_value or (word != "(" and previous.isidentifier())
        ):
            fix = (
                f"{previous}({word})"
                if previous in (*_SMOOTH, *non_smooth)
                else f"{previous}*{word}"
            )
            raise InputError(
                f"the formula needs an operator between {previous!r} and {word!r}: write {fix}"
            )
        if kind == "mark":
            source.append(_regrouped(word, bool(after_value or previous.isidentifier()), terms))
        else:
            source.append(f"_{len(words)}")
            words.append(word)
        previous = word
    return " ".join([*source, ")"]), words


def _too_deep() -> InputError:
    return InputError(f"the formula is nested more than {MAX_NESTING} levels deep")


def _decimal(word: str) -> Expr:
    if len(word) > _MAX_DIGITS:
        raise InputError(f"a number in the formula has more than {_MAX_DIGITS} digits")
    digits, _, power = word.lower().partition("e")
    if abs(int(power or 0)) <= _MAX_DIGITS:
        return sympy.Rational(Fraction(word))
    return sympy.Rational(Fraction(digits)) * ExactConstant(
        "pow", *map(sympy.Integer, (10, int(power)))
    )


class Reader:
    """It rounds constants and exponents as it goes, so nothing can be proved of what it reads."""

    NON_SMOOTH: tuple[str, ...] = _KINKED

    def __init__(self, words: list[str], parameters: Mapping[str, float]) -> None:
        self._words, self._parameters = words, parameters
        self.names: set[str] = set()
        # Both are noted as they are read, since SymPy goes on to cancel x/x and sqrt(x)^2.
        self.domain: list[Expr] = []  # parts that are NaN on whole intervals
        self.poles: list[Expr] = []  # parts that only a proof must watch

    def _held(self, constant: Expr) -> Expr:
        if constant.is_Rational and constant.q.bit_length() < 3 * _MAX_DIGITS:
            return constant
        return _decimal(repr(nearest_float(constant)))

    def _real_power(self, base: Expr, exponent: Expr) -> Expr:
        """Of a base that varies, to a number that is not a small integer."""
        return base ** sympy.Float(exponent)

    def _exponential(self, base: Expr, exponent: Expr) -> Expr:
        """Of a positive number, to a power that varies."""
        return sympy.Float(base) ** exponent

    def _constant(self, value: Expr, source: str) -> Expr:
        if not math.isfinite(nearest_float(value)):
            raise InputError(f"{source} in the formula is not a finite real number")
        return self._held(value)

    def read(self, node: ast.expr, depth: int = 0) -> Expr:
        if depth > 3 * MAX_NESTING:
            raise _too_deep()
        result = self._read(node, depth + 1)
        return self._constant(result, "a constant") if result.is_number else result

    def _read(self, node: ast.expr, depth: int) -> Expr:
        match node:
            case ast.Name():
                return self._word(self._spelling(node))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op):
                return self.read(node.operand, depth) * (-1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                chain = self._chain(node, ast.Add, ast.Sub, depth)
                return sympy.Add(*(-term if inverse else term for term, inverse in chain))
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                chain = self._chain(node, ast.Mult, ast.Div, depth)
                factors = [1 / term if inverse else term for term, inverse in chain]
                self.poles += [f for f, (_, inverse) in zip(factors, chain, strict=True) if inverse]
                return sympy.Mul(*factors)
            case ast.BinOp(op=ast.Pow()):
                return self._power(node.left, self.read(node.right, depth), depth)
            case ast.Call(func=ast.Name() as name, keywords=[]):
                return self._call(self._spelling(name), node.args, depth)
            case ast.Tuple(elts=[_, *_]):
                raise InputError("the formula holds a stray comma; write decimals with a point")
        raise InputError("the formula may hold only + - * / ^ and known functions")

    def _spelling(self, node: ast.Name) -> str:
        return self._words[int(node.id[1:])]

    def _chain(
        self, node: ast.expr, op: type, inverse: type, depth: int
    ) -> list[tuple[Expr, bool]]:
        """The operands of a long sum or product, without recursion."""
        operands = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, op | inverse):
            operands.append((self.read(node.right, depth), isinstance(node.op, inverse)))
            node = node.left
        return [*operands, (self.read(node, depth), False)]

    def _word(self, word: str) -> Expr:
        if re.fullmatch(_NUMBER, word):
            if not math.isfinite(float(word)):
                raise InputError(f"{word[:80]} in the formula is not a finite real number")
            return _decimal(word)
        if word in _SMOOTH or word in self.NON_SMOOTH:
            raise InputError(
                f"{word} is a function: write {word}(x), and a power of it as {word}(x)^2"
            )
        self.names.add(word)
        if word in self._parameters:
            value = self._parameters[word]
            return value if isinstance(value, ExactConstant) else self._number(value, word)
        return sympy.Symbol(word, real=True)

    def _number(self, value: float, name: str) -> Expr:
        """The shortest decimal that gives this float, which is how it was typed."""
        is_finite = math.isfinite(value)
        return self._constant(_decimal(repr(float(value))) if is_finite else sympy.nan, name)

    def _call(self, name: str, arguments: list[ast.expr], depth: int) -> Expr:
        if name in _KINKED:
            values = [self.read(argument, depth) for argument in arguments]
            if len(values) == (1 if name == "abs" else 2) and all(v.is_number for v in values):
                if all(value.is_Rational for value in values):
                    return abs(*values) if name == "abs" else {"max": max, "min": min}[name](values)
                return applied(name, *values)
            raise not_differentiable(name)
        if name not in _SMOOTH:
            error = unknown_name("function", name, [*(_SMOOTH | dict.fromkeys(self.NON_SMOOTH))])
            raise InputError(f"{error}. For a product, write {name}*(...)")
        if len(arguments) != 1:
            raise InputError(f"{name} takes one argument, not {len(arguments)}")
        argument = self.read(arguments[0], depth)
        if argument.is_number:
            value = applied("log" if name == "ln" else name, argument)
            return self._constant(value, f"{name}({nearest_float(argument):g})")
        if name == "sqrt":
            result = self._real_power(argument, sympy.S.Half)
        else:
            result = _SMOOTH[name](Bracket(argument))
        if name in ("log", "ln", "sqrt", "asin", "acos"):
            self.domain.append(result)
        elif name == "tan":
            self.poles.append(result)
        return result

    def _power(self, base_node: ast.expr, exponent: Expr, depth: int) -> Expr:
        if (
            exponent.is_number
            and proved_sign(exponent - 1) > 0
            and (kinked := self._kink(base_node, exponent, depth)) is not None
        ):
            return kinked
        return self._raised(self.read(base_node, depth), exponent)

    def _raised(self, base: Expr, exponent: Expr) -> Expr:
        if not exponent.is_number:
            if not base.is_number:
                self.poles.append(sympy.log(Bracket(base)))
                return Bracket(base) ** Bracket(exponent)
            if proved_sign(base) <= 0:
                raise InputError(
                    f"the formula raises {nearest_float(base):g} to a power that varies"
                )
            return self._exponential(base, Bracket(exponent))
        scale = base.as_coeff_Mul()[0]
        bits = max(abs(scale.p), scale.q).bit_length() if scale.is_Rational else 0
        is_plain = is_small_integer(exponent)
        is_long = is_plain and bits * abs(exponent) > 30 * _MAX_DIGITS
        if base.is_number:
            value = base**exponent if is_plain and not is_long else applied("pow", base, exponent)
            return self._constant(value, f"({nearest_float(base):g})^({nearest_float(exponent):g})")
        if is_long:
            raise InputError("a power in the formula is too large")
        result = base**exponent if is_plain else self._real_power(base, exponent)
        if not (is_plain and scale.is_Rational):
            self.domain.append(result)
        elif exponent < 0:
            self.poles.append(result)
        return result

    def _kink(self, node: ast.expr, exponent: Expr, depth: int) -> Expr | None:
        """abs(u), max(u, 0) or min(u, 0) to a power above 1, which is differentiable."""
        if not (
            isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.keywords
        ):
            return None
        name = self._spelling(node.func)
        if name not in _KINKED:
            return None
        arguments = [self.read(argument, depth) for argument in node.args]
        varying = [argument for argument in arguments if not argument.is_number]
        if name == "abs" and len(varying) == len(arguments) == 1:
            return AbsPower(varying[0], exponent)
        if len(varying) == 1 and len(arguments) == 2 and 0 in arguments:
            if name == "max":
                return RampPower(varying[0], exponent)
            if name == "min" and exponent.is_Integer:
                return (-1) ** exponent * RampPower(-varying[0], exponent)
        return None


class _ExactReader(Reader):
    """Of an objective, whose constants may be proved. It rounds nothing."""

    def _held(self, constant: Expr) -> Expr:
        is_long = constant.is_Rational and constant.q.bit_length() >= 3 * _MAX_DIGITS
        return ExactConstant("add", constant) if is_long else constant

    def _real_power(self, base: Expr, exponent: Expr) -> Expr:
        return exact_power(base, exponent)

    def _exponential(self, base: Expr, exponent: Expr) -> Expr:
        return base if base == 1 else sympy.exp(Bracket(applied("log", base) * exponent))


def not_differentiable(name: str) -> InputError:
    return InputError(
        f"the formula is not differentiable where {name} has its kink. "
        "abs(u), max(u, 0) and min(u, 0) are allowed under a power above 1, as in abs(x)^3"
    )


def read_formula(
    text: str, parameters: Mapping[str, float], kind: type[Reader]
) -> tuple[Expr, Reader]:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"the formula must be text such as 'x^2 + y^2', not {text!r}")
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than {MAX_LENGTH} characters")
    source, words = _to_python(text, kind.NON_SMOOTH)
    try:
        tree = ast.parse(source, mode="eval")
    except SyntaxError as error:
        raise InputError(f"the formula {text[:80]!r} cannot be read: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError("the formula chains too many operators; group them in brackets") from None
    reader = kind(words, parameters)
    expression = reader.read(tree.body)
    if expression.has(sympy.I, sympy.zoo, sympy.nan, sympy.oo):
        raise InputError("the formula has no finite real value; does it divide by zero?")
    return expression, reader


def parse(text: str, parameters: Mapping[str, float]) -> tuple[Expr, Reader]:
    """An objective, and the reader that noted its names and what restricts its domain."""
    expression, reader = read_formula(text, parameters, _ExactReader)
    expression = expression.replace(
        lambda part: part.is_Pow and is_modulus(part.base) and proved_sign(part.exp - 1) > 0,
        lambda part: AbsPower(part.base.args[0], part.exp),
    )
    if expression.has(sympy.Abs) or any(map(is_modulus, expression.atoms(AbsPower))):
        raise not_differentiable("a root of a square")
    if any(part.is_number and math.isnan(nearest_float(part)) for part in reader.domain):
        raise InputError("the formula has no finite real value")
    if any(
        pole.has(sympy.zoo) or (pole.is_number and math.isnan(nearest_float(pole)))
        for pole in reader.poles
    ):
        raise InputError("the formula divides by zero")
    reader.poles = [pole for pole in reader.poles if not pole.is_number]
    return expression, reader
