"""Claims that are true hold, claims that are false are caught, and neither is overstated."""

import dataclasses
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import flowsim as fs
from tests.closed_forms import tau

each_pair = pytest.mark.parametrize(("p", "q"), [(2.1, 1.9), (3, 1.5), (10, 1.98)])
GENFLOW = fs.flow("genflow", p=3, q=1.5)
PARABOLA = "x^2/2"


def pl_ratio(problem, x, f_star):
    g = problem.gradient(x)
    return g @ g / 2 / (problem.value(x) - f_star)


@each_pair
@pytest.mark.parametrize("x0", [1e-12, 1, 1e12])
@pytest.mark.parametrize("name", ["genflow", "fxts-gf"])
def test_an_attained_bound_holds(name, p, q, x0):
    report = fs.verify(fs.flow(name, p=p, q=q), fs.expression(PARABOLA), [x0])
    assert report.checks == {"assumptions": "holds", "inequality": "holds", "time": "holds"}
    assert (report.verdict, report.scope, report.mu_source) == ("holds", "all starts", "proved")
    assert report.sharp_bound == approx(tau(x0, p, q), rel=1e-8)
    assert report.settling_time == approx(report.sharp_bound, rel=1e-6)
    assert report.bounds["supremum"] == approx(tau(math.inf, p, q), rel=1e-8)
    assert (report.bounds["lemma1"], report.bounds["sharp"]) == (
        report.lemma1_bound,
        report.sharp_bound,
    )


FIXED_TIME = ["fxts-gf", "genflow", "genflow-m", "minimax"]


def random_valid_case(seed):
    rng = np.random.default_rng(seed)
    name, n = rng.choice([*FIXED_TIME, "gradient", "sign"]), int(rng.integers(1, 6))
    gains = {"c1": 10 ** rng.uniform(-1, 1), "c2": 10 ** rng.uniform(-1, 1)}
    law = {"p": 2 + 10 ** rng.uniform(-1.5, 1.5), "q": rng.uniform(1.15, 1.99), **gains}
    games = [fs.problem("quartic-game"), fs.problem("quadratic-game", coupling=rng.normal())]
    objectives = [
        fs.problem("quadratic", n=n, condition=10 ** rng.uniform(0, 4), seed=seed),
        fs.problem("least-squares", A=rng.normal(size=(n, n + 2)), b=rng.normal(size=n)),
        *(
            fs.problem(kind, n=n, seed=seed)
            for kind in ("least-squares", "logistic", "log-sum-exp")
        ),
        fs.problem("pl-sine"),
    ]
    problem = rng.choice(games if name == "minimax" else objectives)
    distance = 10 ** rng.uniform(-4, 2 if problem.name in ("pl-sine", "quartic-game") else 8)
    flow = fs.flow(name, **(law if name in FIXED_TIME else {}))
    return flow, problem, distance * rng.normal(size=problem.dimension)


@given(st.integers(0, 2**32))
def test_no_false_alarm(seed):
    report = fs.verify(*random_valid_case(seed))
    assert report.verdict == "holds", report.message


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 150])
def test_no_false_alarm_in_a_larger_sample(first):
    verdicts = [fs.verify(*random_valid_case(seed)).verdict for seed in range(first, first + 150)]
    assert set(verdicts) <= {"holds", "inconclusive"}
    assert verdicts.count("holds") >= 0.99 * len(verdicts)


def test_v_is_the_gap_and_never_rises():
    problem = fs.problem("logistic", n=3)
    (case,) = fs.verify(GENFLOW, problem, [30, -20, 5]).cases
    early = case.t < 0.8 * case.run.time_to_tol
    gaps = [problem.value(x) - problem.f_star for x in case.run(case.t[early])]
    assert case.v[early] == approx(gaps, rel=1e-6)
    assert (np.diff(case.v) <= 0).all()


@each_pair
@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf"])
def test_rounding_hides_the_gap(name, p, q):
    flow = fs.flow(name, p=p, q=q)
    far = fs.verify(flow, fs.expression("(x - 1e9)^2 + 1e15"), [1e9 + 1])
    assert far.verdict == "holds"
    assert far.sharp_bound == approx(fs.verify(flow, fs.expression("x^2"), [1]).sharp_bound)


def test_a_stated_mu_that_is_too_large():
    problem = fs.expression(PARABOLA, mu=5)
    report = fs.verify(GENFLOW, problem, [3])
    assert (report.verdict, report.mu_source) == ("not-applicable", "stated")
    assert pl_ratio(problem, report.findings["assumptions"].point, 0) < 5
    assert report.settling_time == approx(tau(3, 3, 1.5))


def test_a_stated_mu_that_fails_only_off_the_path():
    problem = fs.expression("x^2 + 3*sin(x)^2", mu=0.18)
    report = fs.verify(GENFLOW, problem, [0.5])
    assert report.verdict == "not-applicable"
    assert pl_ratio(problem, report.findings["assumptions"].point, 0) < 0.18


def test_a_stated_mu_that_is_right_covers_these_starts_only():
    report = fs.verify(GENFLOW, fs.expression("x^2 + 3*sin(x)^2", mu=0.1755), [[5], [-40]])
    assert (report.verdict, report.scope, report.mu_source) == ("holds", "these starts", "stated")
    assert (report.settling_time < report.sharp_bound).all()


def test_a_lower_minimum_elsewhere_refutes_a_stated_mu():
    report = fs.verify(GENFLOW, fs.expression("(x^2 - 1)^2 + x/4", mu=0.01), [1.5])
    assert report.verdict == "not-applicable"


@pytest.mark.parametrize(
    "make",
    [
        lambda: fs.problem("rosenbrock", mu=1e-3),
        lambda: fs.problem("double-well", mu=1e-3),
        lambda: fs.expression("100*(y - x^2)^2 + (1 - x)^2", mu=1e-3),
        lambda: fs.expression("x^2/2 + y^4/4 - y^2/2", mu=1e-3),
    ],
)
def test_objectives_without_a_mu_never_hold_for_all_starts(make):
    report = fs.verify(GENFLOW, make(), [0.9, 1.1])
    assert (report.verdict, report.scope) == ("not-applicable", "these starts")
    assert report.settling_time > 0


def test_badly_scaled_curvatures():
    report = fs.verify(GENFLOW, fs.quadratic(np.diag([1e-8, 1e8])), [1, 1])
    assert (report.verdict, report.mu) == ("holds", approx(1e-8, rel=1e-9, abs=0))


def test_rank_deficient_least_squares():
    rng = np.random.default_rng(1)
    a, b = rng.integers(-9, 10, (8, 3)) @ rng.integers(-9, 10, (3, 5)), rng.normal(size=8)
    report = fs.verify(GENFLOW, fs.problem("least-squares", A=a, b=b), np.arange(5))
    assert (report.verdict, report.mu) == ("holds", approx(np.linalg.svd(a)[1][2] ** 2))


def test_an_estimated_mu_never_holds():
    report = fs.verify(GENFLOW, fs.quadratic([[1, 1], [1, 1 + 1e-12]]), [1, 1], t_end=5)
    assert (report.verdict, report.mu_source) == ("inconclusive", "estimated")


def test_a_game_that_orbits():
    report = fs.verify(fs.flow("minimax"), fs.expression("x*y", maximize=["y"]), [1, 0])
    assert (report.verdict, report.runs[0].status) == ("not-applicable", "budget")


def test_a_stated_modulus_of_a_game():
    def verdict(mu):
        game = fs.expression("x^2 + cos(x) + x*y - y^2", maximize=["y"], mu=mu)
        return fs.verify(fs.flow("minimax"), game, [4, 2]).verdict

    assert (verdict(1), verdict(1.01)) == ("holds", "not-applicable")


@pytest.mark.parametrize(
    ("name", "problem"), [("minimax", "quadratic"), ("genflow", "quadratic-game")]
)
def test_a_guarantee_about_another_kind_of_problem(name, problem):
    assert fs.verify(fs.flow(name), fs.problem(problem), [1, 2]).verdict == "not-applicable"


@each_pair
def test_constants_that_are_one_percent_too_good(p, q):
    flow = fs.flow("genflow", p=p, q=q)
    true = flow.guarantee.inequality(1, 1)
    claim = dataclasses.replace(true, a=1.01 * true.a, b=1.01 * true.b)
    report = fs.verify(flow, fs.expression(PARABOLA), [3], claim=claim)
    assert report.checks == {"assumptions": "holds", "inequality": "violated", "time": "holds"}
    found = report.findings["inequality"]
    assert found.point == approx(report.runs[0](found.t))
    assert fs.verify(flow, fs.expression(PARABOLA), [3], claim=true).verdict == "holds"


def test_a_time_bound_that_is_broken():
    report = fs.verify(GENFLOW, fs.expression(PARABOLA), [3], claim=fs.Lemma1(9, 9, 0.75, 1.5))
    assert report.checks["time"] == "violated"
    assert report.settling_time > report.lemma1_bound


def test_a_violation_between_steps():
    # The PL ratio dips below 0.17554 only within 0.003 of x = 2.20171.
    flow, problem = fs.flow("gradient"), fs.problem("pl-sine")
    report = fs.verify(flow, problem, [5], claim=fs.PowerDecay(2 * 0.17554, 1), rtol=1e-4)
    assert report.verdict == "violated"
    assert report.findings["inequality"].point == approx([2.20171], abs=0.003)
    assert np.abs(report.runs[0].x - 2.20171).min() > 0.003


@pytest.mark.parametrize("mu", [None, 1e-6])
def test_a_flat_minimum_does_not_hold(mu):
    report = fs.verify(GENFLOW, fs.expression("x^4", mu=mu), [1])
    assert report.verdict == ("not-applicable" if mu else "inconclusive")
    assert report.settling_time is None


def test_a_function_s_mu_is_estimated_and_never_holds():
    problem = fs.function(
        lambda x: x @ x + 3 * np.sin(x[0]) ** 2, lambda x: 2 * x + 3 * np.sin(2 * x)
    )
    report = fs.verify(GENFLOW, problem, [5])
    assert (report.verdict, report.mu_source) == ("inconclusive", "estimated")
    assert report.mu == approx(0.175531, rel=1e-5)
    assert report.sharp_bound > report.settling_time > report.time_to_tol > 0


@pytest.mark.parametrize(
    ("formula", "x0", "sharp", "scope"),
    [
        ("cosh(x)", [2], 1, "all starts"),
        ("x^2 + 3*sin(x)^2", [5], 0.175531, "a region"),
        ("x - log(x)", [5], (4 / 5) ** 2 / 2 / (4 - math.log(5)), "a region"),
        ("x^2/2 + y^4/4 - y^2/2", [0.1, 1.1], 1, "a region"),
    ],
)
def test_a_formula_s_mu_is_proved(formula, x0, sharp, scope):
    report = fs.verify(GENFLOW, fs.expression(formula), x0)
    assert (report.verdict, report.mu_source, report.scope) == ("holds", "proved", scope)
    assert 0.99 * sharp < report.mu <= sharp
    if scope == "a region":
        assert str(report.region) in report.findings["assumptions"].message
        assert ((report.region.low < x0) & (x0 < report.region.high)).all()


def test_a_saddle_below_the_start_refutes_every_mu():
    report = fs.verify(GENFLOW, fs.expression("x^2/2 + y^4/4 - y^2/2"), [2, 1.1])
    assert report.verdict == "not-applicable"
    assert report.findings["assumptions"].point == approx([0, 0], abs=1e-9)


def test_a_game_s_modulus_is_proved():
    game = fs.expression("x^2 + cos(x) + x*y - y^2", maximize=["y"])
    report = fs.verify(fs.flow("minimax"), game, [4, 2])
    assert (report.verdict, report.scope, report.mu) == ("holds", "all starts", approx(1))


def test_an_unfinished_run_is_inconclusive():
    report = fs.verify(GENFLOW, fs.expression(PARABOLA), [3], t_end=0.5)
    assert (report.verdict, report.scope) == ("inconclusive", "these starts")
    assert report.sharp_bound == approx(tau(3, 3, 1.5))


def test_many_starts_take_the_worst_verdict():
    report = fs.verify(fs.flow("genflow", p=3, q=1.05), fs.expression(PARABOLA), [[0], [1], [1e20]])
    assert [case.verdict for case in report.cases] == ["holds", "holds", "inconclusive"]
    assert report.verdict == "inconclusive"
    assert report.settling_time == approx([0, tau(1, 3, 1.05), math.nan], nan_ok=True)
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert data["settling_time"][2] is None


def test_the_findings_are_those_of_the_tightest_start():
    report = fs.verify(fs.flow("gradient"), fs.problem("pl-sine"), [[0.1], [3], [0.2]])
    assert report.findings["inequality"].margin == approx(0.175531 / 0.1755, rel=1e-5)


def test_callables_and_scipy():
    problem = fs.function(lambda x: x @ x, lambda x: 2 * x, mu=2)
    for solver in ("auto", "LSODA"):
        report = fs.verify(fs.flow("fxts-gf", p=3, q=1.5), problem, [3, 4], solver=solver)
        assert (report.verdict, report.sharp_bound) == ("holds", approx(tau(10, 3, 1.5) / 2))
