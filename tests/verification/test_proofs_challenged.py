"""Formulas and matrices drawn to be hard. Whatever is proved of them must survive a referee.

The referee shares no code with flowsim: it runs the formula's text on mpmath's numbers, and takes
a matrix as exact fractions.
"""

import re
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy
from scipy import sparse

import flowsim as fs
from flowsim.results.region import Region

mp = mpmath.mp.clone()
mp.dps = 120
FUNCTIONS = {
    name: getattr(mp, name)
    for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "asin", "tanh", "cosh", "mpf")
}

# Each is undefined at u = 0, or on one side of it.
BROKEN = ["1/{u}^2", "{u}^(-4)", "1/{u}", "atan(1/{u})", "{u}/{u}", "{u}^3/{u}", "1/(1/{u})"]
BROKEN += ["(-log({u}^2))", "(-log({u}))", "(-sqrt({u}))", "sqrt({u})^4", "{u}^2.5", "exp(1/{u}^2)"]
BROKEN += ["(log({u}) - log({u}))", "1/abs({u})^1.5", "1/sin({u})^2", "1/(exp({u}) - 1)^2"]
BROKEN += ["exp(-1/{u}^2)", "(asin(1 - {u}^2) + 1/{u} - 1/{u})", "({u}^x - {u}^x)"]
WHOLE = ["sin(3*{u})", "cosh({u})", "exp({u})", "{u}^4", "{u}^3", "abs({u})^2.5", "max({u}, 0)^2"]
WHOLE += ["1/(1 + {u}^2)", "exp(-400*{u}^2)", "sqrt(1 + {u}^2)", "log(1 + exp({u}))", "tanh({u})"]
WHOLE += ["(-exp({u} - 800))", "(exp({u}) - exp(2*{u})/1e9)", "1/exp({u})", "tan({u})^2"]
WHOLE += ["(-sqrt(abs({u})^2))", "1e-200*1e-200*{u}^3"]
WHOLE += ["max({u}, 0)^(1 + 1e-17)", "(-exp(-800)*exp({u}))", "abs({u})^(2 - 1e-20)"]
# Floats would get each of these wrong in its first digit.
CANCELLING = ["(cos(1e-9) - 1)*1e18", "(1 - cos(1.1e-8))/1.1e-8^2", "(sqrt(1e16 + 3) - 1e8)*1e8"]
CANCELLING += ["(tanh(30) - 1)*1e25", "(1.00000000000000000003 - 1)*1e19", "log(1 + 1e-30)*1e30"]
CANCELLING += ["(2^1e-20 - 1)*1e20", "(4*atan(1) - 3.141592653589793)*1e15", "exp(-800)*1e300*1e47"]


def drawn_formula(rng):
    """Its text, and pairs of a variable's index and a value at which it is undefined."""
    n = 1 + int(rng.random() < 0.25)
    terms, holes = [f"({name} - {rng.integers(-2, 3)})^2" for name in "xy"[:n]], []
    for pool in [BROKEN] * int(rng.random() < 0.6) + [WHOLE] * int(rng.integers(1, 3)):
        k, place = rng.integers(n), float(rng.choice([-30, -3.5, -1.25, 0.75, 4, 50]))
        term = rng.choice(pool).format(u=f"({'xy'[k]} - {place})")
        weight = rng.choice(CANCELLING if rng.random() < 0.25 else [1, 0.3, 1e-3, 1e-12])
        terms.append(f"{weight}*{term}")
        holes += [(k, place)] * (pool is BROKEN)
    return " + ".join(terms), holes


def in_high_precision(formula):
    source = re.sub(r"(\d[\d.]*(e-?\d+)?)", r"mpf('\1')", formula).replace("^", "**")
    return eval(f"lambda x, y=0: {source}", dict(FUNCTIONS))


def jet(f, x):
    """f, ‖g‖², and the Hessian's eigenvalues, by differences."""
    h, axes = mp.mpf(10) ** -30, np.eye(len(x), dtype=int)

    def at(move):
        value = f(*(mp.mpf(a) + h * int(b) for a, b in zip(x, move, strict=True)))
        assert isinstance(value, mp.mpf), f"the formula is not real at {x}"
        return value

    hessian = [
        [(at(u + v) - at(u - v) - at(v - u) + at(-u - v)) / (2 * h) ** 2 for u in axes]
        for v in axes
    ]
    slope = sum(((at(u) - at(-u)) / (2 * h)) ** 2 for u in axes)
    return at(0 * axes[0]), slope, list(mp.eigsy(mp.matrix(hessian), eigvals_only=True))


def sample(rng, region, holes):
    """Evenly, at every scale, and crowding towards the places where features are put."""
    low, high = np.maximum(region.low, -1000), np.minimum(region.high, 1000)
    shape = (90, len(low))
    scales = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-9, 1, shape)
    places = rng.choice([-30, -3.5, -1.25, 0.75, 4, 50, *(place for _, place in holes)], shape)
    points = np.vstack([rng.uniform(low, high, shape), rng.uniform(-6, 6, shape), places + scales])
    return points[((low <= points) & (points <= high)).all(axis=1)]


def challenge_formula(seed):
    """Whether a μ was proved."""
    rng = np.random.default_rng(seed)
    formula, holes = drawn_formula(rng)
    box = [None, (-3, 3), (-1, 0.5), (-40, 60)][rng.integers(4)]
    found = fs.certify(fs.expression(formula), box, max_boxes=200, tolerance=0.05)
    region, mu, smoothness = found.region, found.constants["mu"].proved, found.constants["L"].proved
    if mu is None and smoothness is None:
        return False
    assert not any(region.low[k] <= place <= region.high[k] for k, place in holes), formula
    f = in_high_precision(formula)
    least = f(*map(mp.mpf, found.solution))
    for x in sample(rng, region, holes):
        value, slope, curvatures = jet(f, x)
        if mu is not None:
            assert value >= least - 1e-12 * (1 + abs(least)), (formula, x)
            assert slope / 2 >= mu * (value - least) * (1 - mp.mpf(10) ** -20), (formula, x)
        if smoothness is not None:
            assert max(map(abs, curvatures)) <= smoothness * (1 + mp.mpf(10) ** -20), (formula, x)
    return mu is not None


def challenge_region(seed):
    """Whether `verify` proved a μ around a start."""
    rng = np.random.default_rng(seed)
    formula, holes = drawn_formula(rng)
    problem, f = fs.expression(formula), in_high_precision(formula)
    x0 = rng.uniform(-3, 3, problem.dimension)
    if not np.isfinite(problem.value(x0)):
        return False
    report = fs.verify(fs.flow("gradient"), problem, x0, max_evaluations=20_000)
    if report.mu_source != "proved":
        return False
    space = np.full(len(x0), np.inf)
    region, least = report.region or Region(-space, space), f(*map(mp.mpf, report.runs[0].final_x))
    assert report.region or not holes, formula
    for x in sample(rng, region, holes):
        value, slope, _ = jet(f, x)
        if value <= region.level:
            gap, rounding = value - least, 1e-12 * (1 + abs(least))
            assert -rounding <= gap <= slope / (2 * report.mu) + rounding, (formula, x)
        for k in range(len(x)) if report.scope == "a region" else ():
            for corner in region[:2]:
                on_face = np.where(np.arange(len(x)) == k, corner, x)
                assert f(*map(mp.mpf, on_face)) > region.level, (formula, on_face)
    return True


def challenge_coefficients(seed):
    """Whether a μ was proved, for a quadratic whose constants cancel."""
    rng = np.random.default_rng(seed)
    weights = [f"({rng.choice(['', '-'])}{c})" for c in rng.choice([*CANCELLING, "1", "2"], 3)]
    formula = "(x + {}*y)^2 + {}*{}*y^2 + {}*x*y".format(
        weights[0], rng.choice([0, 1, 1e-25]), weights[1], rng.choice(["0", "0", weights[2]])
    )
    mu, smoothness = (c.proved for c in fs.certify(fs.expression(formula)).constants.values())
    low, high = sorted(jet(in_high_precision(formula), [0, 0])[2])
    assert smoothness >= max(-low, high), formula
    assert mu is None or mu <= (high if abs(low) < 1e-70 else low), formula
    return mu is not None


def drawn_rows(rng):
    """Of low rank or nearly so, with rows and columns in any units."""
    m, n = rng.integers(1, 6, 2)
    rank = rng.integers(1, min(m, n) + 1)
    a = (rng.integers(-4, 5, (m, rank)) @ rng.integers(-4, 5, (rank, n))).astype(float)
    spoilers = [
        lambda: a * 2.0 ** rng.integers(-60, 60, n),
        lambda: a * 2.0 ** rng.integers(-30, 30, (m, 1)),
        lambda: a * rng.random(n),
        lambda: a + 10.0 ** rng.integers(-18, -3) * rng.normal(size=(m, n)),
        lambda: a + 10.0 ** rng.integers(3, 17) * (rng.random(n) < 0.5),
        lambda: a * (rng.random((m, n)) < 0.6),
        lambda: a * 2.0 ** rng.choice([-400, 400]),
    ]
    for k in rng.choice(len(spoilers), rng.integers(3), replace=False):
        a = spoilers[k]()
    return a


def exactly(a):
    return sympy.Matrix(np.frompyfunc(Fraction, 1, 1)(a).tolist())


def spectrum(symmetric):
    """Increasing, with those that are exactly zero left out."""
    with mp.workdps(700):
        rows = [[mp.mpf(entry.p) / entry.q for entry in row] for row in symmetric.tolist()]
        values = sorted(mp.eigsy(mp.matrix(rows), eigvals_only=True), key=abs)
    return sorted(values[len(values) - symmetric.to_DM().to_field().rank() :])


def disguised(rng, symmetric):
    """As it is; or changed by less than making it symmetric floats would undo."""
    draw, (i, j) = rng.random(), rng.integers(len(symmetric), size=2)
    if draw < 0.12 and symmetric[i, j]:
        symmetric = symmetric.copy()
        symmetric[i, j] = np.nextafter(symmetric[i, j], rng.choice([-np.inf, np.inf]))
    elif draw < 0.4 and np.abs(symmetric).max() < 2**11 and (symmetric % 1 == 0).all():
        symmetric = symmetric.astype(np.int64) * 2**51
        symmetric[i, j] = symmetric[j, i] = symmetric[i, j] + rng.choice([-1, 1])
    return symmetric


def check_minimum(problem, hessian, b, constant):
    """Of xᵀ·hessian·x/2 − bᵀx + constant."""
    best, free = hessian.gauss_jordan_solve(b)
    depth = b.dot(best.xreplace(dict.fromkeys(free, 0))) / 2
    x, allowed = exactly(problem.solution), (depth + constant) / 10**4 + sympy.Rational(1e-300)
    assert abs(sympy.Rational(problem.f_star) - (constant - depth)) <= allowed
    assert x.dot(hessian * x) / 2 - b.dot(x) + depth <= allowed


def challenge_matrix(seed):
    """Whether a μ was proved that is nearly sharp."""
    rng = np.random.default_rng(seed)
    a, kind = (
        drawn_rows(rng),
        rng.choice(["least squares", "quadratic", "game"], p=[0.4, 0.45, 0.15]),
    )
    given = sparse.csr_array if rng.random() < 0.3 else np.array
    if kind == "least squares":
        problem = fs.problem("least-squares", A=given(a), b=(b := rng.normal(size=len(a))))
        linear, constant = exactly(a).T * exactly(b), exactly(b).dot(exactly(b)) / 2
        hessian, is_bounded = exactly(a).T * exactly(a), True
    else:
        a = np.triu(a.T @ a) + np.triu(a.T @ a, 1).T
        b = a @ rng.integers(-3, 4, len(a))
        b[0] += rng.choice([0, 0, 1e-20, 1e-12, 1]) * np.abs(b).max()
        a = a if kind == "game" else disguised(rng, a)
        hessian, linear, constant = (exactly(a) + exactly(a).T) / 2, exactly(b), 0
        is_bounded = hessian.row_join(exactly(b)).to_DM().to_field().rank() == len(
            spectrum(hessian)
        )
        problem = fs.quadratic(given(a), b)
    if kind == "game":
        ones = np.ones((len(a), 1))
        problem = fs.quadratic(np.block([[a, ones], [ones.T, -1]]), maximize=[len(a)])
        hessian = sympy.diag(hessian, 1)
        is_bounded = len(spectrum(hessian)) == hessian.rows
    facts, values = problem.facts, spectrum(hessian)
    has_mu = is_bounded and min(values, default=1) > 0
    assert not (facts.no_mu and has_mu), facts.no_mu
    if facts.curvature:
        every = values + [0] * (hessian.rows - len(values))
        assert facts.curvature[0] <= min(every) <= max(every) <= facts.curvature[1]
    if facts.mu is None or facts.doubt:
        return False
    assert has_mu
    assert 0 < facts.mu <= values[0] * (1 + mp.mpf(10) ** -100)
    if kind != "game" and facts.solution is not None:
        check_minimum(problem, hessian, linear, constant)
    return facts.mu > 0.999 * values[0]


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(100, 170), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_formulas(seeds):
    assert sum(map(challenge_formula, seeds)) >= 0.15 * len(seeds)


@pytest.mark.parametrize(
    "seeds",
    [range(150), pytest.param(range(150, 1200), marks=pytest.mark.slow)],
    ids=["few", "many"],
)
def test_matrices(seeds):
    assert sum(map(challenge_matrix, seeds)) >= 0.4 * len(seeds)


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 80), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_coefficients(seeds):
    assert sum(map(challenge_coefficients, seeds)) >= 0.25 * len(seeds)


@pytest.mark.slow
def test_regions():
    assert sum(map(challenge_region, range(25))) >= 8
