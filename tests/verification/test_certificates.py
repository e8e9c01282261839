"""Certificates hold wherever we look, and are nearly tight."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import flowsim as fs
from flowsim.verification.constants.intervals import IntervalTape, ends, interval_box

SINE = "x^2 + 3*sin(x)^2"


def ratio(problem, x, f_star=0):
    return np.sum(problem.gradient(x) ** 2) / 2 / (problem.value(x) - f_star)


def test_the_sine_example():
    certificate = fs.certify(fs.expression(SINE), (-100, 100))
    assert (certificate.verdict, certificate.mu_source) == ("holds", "proved")
    assert 0.175 <= certificate.mu <= 0.175531
    assert certificate.constants["mu"].seen == approx(0.175531, abs=1e-6)
    assert certificate.smoothness == approx(8)
    assert "[-100, 100]" in str(certificate)


@pytest.mark.parametrize(
    ("mu", "verdict"),
    [(0.175, "holds"), (0.17553, "holds"), (0.17554, "violated"), (0.18, "violated")],
)
def test_a_stated_mu_is_proved_or_refuted(mu, verdict):
    certificate = fs.certify(problem := fs.expression(SINE, mu=mu), (-100, 100))
    assert certificate.verdict == verdict
    if verdict == "violated":
        assert ratio(problem, certificate.findings["mu"].point) < mu


def test_a_dip_that_sampling_misses_is_not_certified_away():
    problem = fs.expression("x^2 + 0.001*exp(-1e8*(x - 0.7317)^2)")  # it has a second minimum
    certificate = fs.certify(problem, (-10, 10), max_boxes=1000)
    assert certificate.constants["mu"].proved is None
    assert certificate.verdict != "holds"


def test_a_stated_smoothness():
    def verdict(smoothness):
        return fs.certify(fs.expression("x^2 + x^4"), (-1, 2), smoothness=smoothness).checks["L"]

    assert (verdict(50), verdict(49.9)) == ("holds", "violated")


def test_a_saddle_refutes_every_mu_but_not_in_one_well():
    well = fs.expression("x^2/2 + y^4/4 - y^2/2")
    assert fs.certify(well, (-2, 2)).verdict == "not-applicable"
    certificate, y = fs.certify(well, level=-0.2), math.sqrt(1 - 0.2**0.5)
    assert certificate.verdict == "holds"
    assert 0.99 < certificate.mu / min(1, ratio(well, [0, y], -0.25)) <= 1


def test_the_moduli_of_a_game():
    found = fs.certify(fs.expression("x^2 + cos(x) + x*y - y^2", maximize=["y"])).constants
    assert {name: found[name].proved for name in ("mu", "mu1", "mu2")} == approx(
        {"mu": 1, "mu1": 1, "mu2": 2}
    )
    assert found["L"].seen == approx(np.linalg.norm([[3, 1], [1, -2]], 2))
    assert found["L"].proved >= found["L"].seen


def test_matrices_are_exact_and_functions_are_estimated():
    exact = fs.certify(fs.problem("quadratic", n=30, condition=50))
    assert (exact.mu, exact.smoothness, exact.verdict) == (approx(1), approx(50), "holds")
    problem = fs.function(lambda x: np.cosh(x).sum(), np.sinh)
    guess = fs.certify(problem, [(-1, 2), (-1, 1)])
    assert (guess.verdict, guess.mu_source) == ("inconclusive", "estimated")
    assert (guess.mu, guess.smoothness) == approx((1, math.cosh(2)), rel=1e-3)


@pytest.mark.slow
@settings(max_examples=6)
@given(st.integers(0, 1000))
def test_random_formulas_obey_their_certificates(seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(0.2, 2, 3).round(2)
    problem = fs.expression(f"x^2 + {a}*sin(x - y)^2 + {b}*y^2 + {c}*log(1 + x^2)")
    found = fs.certify(problem, (-4, 4), tolerance=0.02, max_boxes=1500).constants
    points = rng.uniform(-4, 4, (500, 2))
    assert 0 < found["mu"].proved <= min(ratio(problem, x) for x in points)
    assert found["L"].proved >= max(np.linalg.norm(problem.hessian(x), 2) for x in points)


@pytest.mark.parametrize(
    "formula",
    [
        *(f"{name}(x/3)" for name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf")),
        *(f"{name}(x/3)" for name in ("asin", "acos", "atan", "asinh")),
        *("log(x + 3)", "sqrt(x + 3)", "(x + 3)^1.7", "2^x", "1/(x + 3)^2", "x^7 - x^4"),
        *("abs(x)^2.5", "max(x, 0)^3"),
    ],
)
def test_intervals_enclose_each_function_and_its_derivatives(formula):
    problem, rng = fs.expression(formula), np.random.default_rng(0)
    f, g = IntervalTape(problem.provisos.value), IntervalTape(problem.provisos.gradient)
    for low, high in [*np.sort(rng.uniform(-2.5, 2.5, (10, 2, 1)), axis=1), np.ones((2, 1))]:
        box = interval_box(low, high)
        (slope,), curvatures = g.with_jacobian(box)
        enclosures = np.array([ends(x) for x in (f.values(box)[0], slope, curvatures[0, 0])])
        for x in np.linspace(low, high, 7):
            values = np.hstack([problem.value(x), problem.gradient(x), problem.hessian(x)[0]])
            assert np.clip(values, *enclosures.T) == approx(values, rel=1e-14)
    assert enclosures[:, 0] == approx(enclosures[:, 1], rel=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"box": (1, -1)}, "low < high"),
        ({"level": -1}, "least value"),
        ({"tolerance": 2}, "tolerance"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fs.certify(fs.expression(SINE), **options)
