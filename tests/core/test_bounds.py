import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import flowsim as fs


def constants(name, mu, n, **parameters):
    return fs.flow(name, **parameters).guarantee.inequality(mu, n)


@pytest.mark.parametrize(
    ("p", "q", "lemma1", "supremum"),
    [(3, 1.5, 3.086, 2.418399), (2.1, 1.9, 20.01, 15.744727), (10, 1.98, 50.19, 49.040625)],
)
def test_known_values(p, q, lemma1, supremum):
    inequality = constants("genflow", 1, 1, p=p, q=q)
    assert inequality.bound == approx(lemma1, rel=3e-4)
    assert inequality.clock(math.inf) == approx(supremum, rel=1e-6)
    assert inequality.clock(0) == 0


@pytest.mark.parametrize("mu", [0.3, 4])
def test_the_constants_of_each_theorem(mu):
    alpha, beta, n, m = 0.75, 1.5, 5, min(1, mu)
    expected = {
        "fxts-gf": (2 * (2 * mu) ** alpha, 7 * (2 * mu) ** beta),
        "genflow": (2 * (2 * mu) ** alpha, 7 * n ** (1 - beta) * (2 * mu) ** beta),
        "genflow-m": (2 * (2 * m) ** alpha, 7 * (2 * n) ** (1 - beta) * (2 * m) ** beta),
        "minimax": (2 * mu * 2**alpha, 7 * mu * 2**beta),
    }
    for name, (a, b) in expected.items():
        found = constants(name, mu, n, p=3, q=1.5, c1=2, c2=7)
        assert (found.a, found.b, found.gamma1, found.gamma2) == approx((a, b, alpha, beta))


@given(
    st.floats(0.1, 10),
    st.floats(0.1, 10),
    st.floats(0.5, 0.99),
    st.floats(1.005, 4),
    st.floats(-600, 600),
)
def test_the_sharp_bound_against_quadrature(a, b, gamma1, gamma2, log_v):
    def slowness(s):
        return 1 / (a * mpmath.exp((gamma1 - 1) * s) + b * mpmath.exp((gamma2 - 1) * s))

    cuts = [cut for cut in (-300, -100, -30, -10, 0, 10, 30, 100, 300) if cut < log_v]
    scale = slowness(min(log_v, 0))  # mpmath's tolerance is absolute
    exact = scale * mpmath.quad(lambda s: slowness(s) / scale, [-mpmath.inf, *cuts, log_v])
    inequality = fs.Lemma1(a, b, gamma1, gamma2)
    assert inequality.clock(math.exp(log_v)) == approx(float(exact), rel=1e-9, abs=0)
    assert exact < inequality.bound


def test_power_decay():
    assert fs.PowerDecay(2, 0.5).bounds(9) == {"sharp": 3}
    assert fs.PowerDecay(2, 1).bounds(9) == {"sharp": math.inf}
    assert np.diff(fs.PowerDecay(2, 1).clock([1, math.e])) == approx(0.5)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((0, 1, 0.5, 2), "a"),
        ((1, -1, 0.5, 2), "b"),
        ((1, 1, 1, 2), "gamma1"),
        ((1, 1, 0.5, 1), "gamma2"),
    ],
)
def test_constants_out_of_range(arguments, name):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        fs.Lemma1(*arguments)
