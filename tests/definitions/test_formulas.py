import math

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import flowsim as fs


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("x^2", 9),
        ("x**2", 9),
        ("1e-3*x^2", 0.009),
        ("-x^2 + 2*x^2", 9),
        ("2^x^2", 512),
        ("x^-1", 1 / 3),
        ("1/tanh((x - 2)^999)", 1 / math.tanh(1)),
        ("(2^x)^(x - 1)", 64),
        ("1/2/x", 1 / 6),
        ("x²", 9),
        ("x² − 2·x", 3),
        ("(x +\n 1)^2\t", 16),
        ("sin(pi*x/2)", -1),
        ("cos(3 - x) + cosh(-x + 3) + atan(-x + 3)", 2),
        ("exp(1e9*log(2*x/6))", 1),
        ("abs(x - 5)^3", 8),
        ("1^x + 0^pi*x + acos(cosh(0)) + sqrt(1 - sin(pi/2)^2) + x", 4),
        ("sqrt((1 - x)^2)^3 + (4*x^2)^1.5", 224),
        ("(-2*(1 - x))^0.5 + x^sqrt(4) + (-x/3)^1001", 10),
        ("max(pi, 3)*x + abs(cos(pi)) + sin(pi)*x", 3 * math.pi + 1),
        ("max(x, 0)^2 + min(x - 4, 0)^2", 10),
    ],
)
def test_values(formula, value):
    assert fs.expression(formula).value([3]) == approx(value)


@pytest.mark.parametrize("name", ["E", "I", "S", "N", "gamma", "beta", "θ", "lambda", "e", "_0"])
def test_names_are_ordinary_variables(name):
    problem = fs.expression(f"{name}^2")
    assert (problem.variables, problem.value([3]), problem.mu) == ((name,), 9, approx(2))


def test_variables_are_in_natural_order_unless_listed():
    names = [f"x{i}" for i in range(1, 12)]
    problem = fs.expression(" + ".join(f"{i}*x{i}" for i in range(11, 0, -1)))
    assert list(problem.variables) == names
    assert problem.gradient(np.zeros(11)).tolist() == list(range(1, 12))
    assert fs.expression("x + 2*y", ["y", "x"]).gradient([0, 0]).tolist() == [2, 1]


def test_parameters():
    problem = fs.expression("a*(x - b)^2", parameters={"a": 3, "b": -2})
    assert (problem.variables, problem.mu, problem.solution) == (("x",), approx(6), approx([-2]))


@pytest.mark.parametrize("x", [-2, 0, 1.5])
def test_derivatives_of_a_cubed_modulus(x):
    problem = fs.expression("abs(x)^3")
    assert problem.gradient([x]) == approx([3 * x * abs(x)])
    assert problem.hessian([x]) == approx(np.array([[6 * abs(x)]]))


formulas = st.recursive(
    st.sampled_from(["x", "y", "2", "0.3", "(y - x)", "(1 - x)"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds(
            "{}({})".format, st.sampled_from(["sin", "cos", "tanh", "atan", "erf", "asinh"]), inner
        )
        | st.builds(
            "{}(2 + sin({}))".format, st.sampled_from(["log", "sqrt", "exp", "cosh", "1/"]), inner
        )
        | st.builds("{}(cos({})/2)".format, st.sampled_from(["asin", "acos", "tan", "sinh"]), inner)
        | st.builds(
            "(2 + cos({}))**{}".format, inner, st.sampled_from(["2", "7", "-2", "1.5", "y"])
        )
    ),
    max_leaves=5,
)


@given(formulas, st.floats(-2, 2), st.floats(-2, 2))
def test_derivatives_against_numerical_ones(formula, x, y):
    import mpmath

    problem = fs.expression(formula, ["x", "y"])
    f = sympy.lambdify(["x", "y"], sympy.sympify(formula), "mpmath")
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
    found = [problem.value([x, y]), *problem.gradient([x, y]), *problem.hessian([x, y]).flat]
    assert found == approx([float(mpmath.diff(f, (x, y), k)) for k in orders], rel=1e-8, abs=1e-8)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("2x", r"write 2\*x"),
        ("x y", r"write x\*y"),
        ("(x + 1)(x - 1)", r"write \)\*\("),
        ("sin x", r"write sin\(x\)"),
        ("sin^2(x)", "write"),
        ("0,5*x^2", "decimals with a point"),
        ("abs(x)", "not differentiable"),
        ("max(x, 0)", "not differentiable"),
        ("sqrt(x^2)", "not differentiable"),
        ("sinn(x)", "Did you mean 'sin'"),
        ("exit()", "unknown function"),
        ("x.real", "only"),
        ("x[0]", "only"),
        ("x if x else 1", "operator"),
        ("x +", "cannot be read"),
        ("", "must be text"),
        ("3", "no variables"),
        ("x/0", "finite"),
        ("1e999*x", "finite"),
        ("sqrt(-1)*x", "finite"),
        ("x/sin(pi)", "finite|zero"),
        ("x/(sqrt(2)^2 - 2)", "finite|zero"),
        ("asin(1 + 1e-20)*x", "finite"),
        ("(-8)^(1/3)*x", "finite"),
        ("9^9^9^9", "finite"),
        ("(-2)^x", "varies"),
        ("x/1e-320", "overflows"),
        ("((9*x)^999)^999", "too large"),
        pytest.param("(" * 5000 + "x" + ")" * 5000, "nested", id="brackets"),
        pytest.param("-" * 5000 + "x", "nested|too many", id="signs"),
        pytest.param("x^" * 5000 + "x", "nested|too many", id="powers"),
        pytest.param("x+" * 200_000 + "x", "longer than", id="length"),
        pytest.param("*".join(f"x{i}" for i in range(500)), "too large", id="product"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(ValueError, match=message):
        fs.expression(formula)


def test_nothing_is_run(tmp_path):
    target = tmp_path / "made"
    with pytest.raises(ValueError, match="only"):
        fs.expression(f"open('{target}', 'w')")
    assert not target.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": ["x"]}, "'y', which is not in variables"),
        ({"variables": ["x", "x", "y"]}, "distinct"),
        ({"parameters": {"yy": 1}}, "Did you mean 'y'"),
        ({"parameters": {"y": math.nan}}, "finite"),
        ({"maximize": ["z"]}, "maximize"),
        ({"mu": 0}, "mu > 0"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fs.expression("x*y", **options)


def test_a_sum_of_thousands_of_terms():
    terms = "".join(f" {'+-'[k % 2]} {k}*x^2/2" for k in range(5001))
    assert fs.expression(f"max({terms}, 0)^2").value([1]) == approx(1250**2)


WORDS = [*"xy2.e+-*/^(),²", "**", " ", "0", "1e308", "1e-320", "0.5", "999", "pi", "(x)", "(x - y)"]
WORDS += [f"{name}(" for name in ("abs", "max", "min", "sqrt", "log", "exp", "tan", "asin", "sig")]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text(max_size=8))
def test_any_text_is_read_or_refused(text):
    try:
        problem = fs.expression(text + ")" * (text.count("(") - text.count(")")))
    except fs.InputError:
        return
    assert problem.gradient(np.ones(problem.dimension)).shape == (problem.dimension,)
