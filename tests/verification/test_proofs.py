"""What is false is not proved, and what is ordinary still is."""

import json
import math
import signal
import sys
from pathlib import Path

import mpmath
import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import flowsim as fs
from tests import ordinary_proofs
from tests.closed_forms import tau
from tests.ordinary_proofs import GENFLOW, ring

RELEASED = json.loads((Path(__file__).parents[1] / "data" / "proved_by_0.4.0.json").read_text())
RELEASED["x^2 - log(1 - x^2) on (-0.99, 0.99)"] = 4  # f″(0); the release stopped short, at 3.87
EVERYDAY = {"x^2 + 1/exp(x)", "x - log(x) on (0, 5)", "x^2 + 1/x from [2]", "against a barrier"}


@pytest.mark.parametrize("name", ordinary_proofs.MATRICES)
def test_ordinary_matrices_are_still_proved(name):
    accuracy = 1e-3 if "mixed units" in name else 1e-6  # the release's own, on those
    assert ordinary_proofs.MATRICES[name]() == approx(RELEASED[name], rel=accuracy, abs=0)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in EVERYDAY else pytest.mark.slow)
        for name in ordinary_proofs.FORMULAS
    ],
)
def test_ordinary_formulas_are_still_proved(name):
    assert ordinary_proofs.FORMULAS[name]() == approx(RELEASED[name], rel=5e-3, abs=0)


def test_a_lower_minimum_beyond_a_pole():
    report = fs.verify(GENFLOW, problem := fs.expression("(x-1)^2 + 1/x^2"), [-2])
    assert (report.verdict, report.mu) == ("not-applicable", None)
    assert "1.38027" in report.message  # the root of x⁴ − x³ = 1
    report = fs.verify(GENFLOW, problem, [30])
    assert (report.verdict, report.scope) == ("holds", "a region")
    assert report.region.low > 0


def test_a_higher_minimum_beyond_a_pole():
    certificate = fs.certify(fs.expression("x^2 + 1/(x-50)^2"))
    assert (certificate.verdict, certificate.constants["mu"].proved) == ("not-applicable", None)
    (x,) = certificate.findings["mu"].point
    assert x * (x - 50) ** 3 == approx(1)
    stated = fs.expression("x^2 + 1/(x-50)^2", mu=1.9)
    assert fs.verify(GENFLOW, stated, [3]).verdict == "not-applicable"


@pytest.mark.parametrize(
    "term",
    [
        "tan(x)^2",
        "(x - 2)/(x - 2)",
        *(
            pytest.param(term, marks=pytest.mark.slow)
            for term in (
                "-log((x - 2)^2)",
                "atan(1/(x - 2)) + atan(x - 2)",
                "log(2 - x) - log(2 - x)",
                "sqrt(x + 2)^4",
                "(x - 2)^-2*(x - 2)^4",
                "0*tan(x)",
            )
        ),
    ],
)
def test_no_proof_crosses_a_pole_or_a_gap(term):
    problem = fs.expression(f"x^2 + {term}")
    assert problem.mu is None
    for box in (None, (-3, 3)):
        certificate = fs.certify(problem, box, max_boxes=100)
        assert certificate.verdict != "holds"
        assert [constant.proved for constant in certificate.constants.values()] == [None, None]
    assert fs.certify(problem, (-1, 1), max_boxes=100).verdict == "holds"


def test_the_precision_of_the_user_s_intervals_is_not_ours(monkeypatch):
    monkeypatch.setattr(mpmath.iv, "prec", 2)
    assert fs.certify(fs.expression("1.7*x^2 + cos(x)")).constants["mu"].proved == approx(2.4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fs.expression("(x-1e6)^2 + 1e-8*y"),
        lambda: fs.expression("(x + y - 1e9)^2 + 1e-30*y"),
        lambda: fs.quadratic([[1, 0], [0, 0]], b=[1e12, 1]),
        lambda: fs.quadratic(sparse.csr_array([[1, -1], [-1, 1]]), b=[1e13, 1 - 1e13]),
    ],
)
def test_b_outside_the_range(make):
    for flow, t_end in ((GENFLOW, 100), (fs.flow("nesterov"), 1)):
        report = fs.verify(flow, make(), [1, 1], t_end=t_end, max_evaluations=20_000)
        assert (report.verdict, report.mu) == ("not-applicable", None)
        assert "unbounded below" in report.message


def test_b_outside_the_range_by_rounding():
    report = fs.verify(GENFLOW, fs.quadratic(ring(3), b=[0.1, 0.2, -0.3]), [1, 2, 3])
    assert (report.verdict, report.mu_source, report.mu) == ("inconclusive", "estimated", approx(3))
    assert "range" in report.message


@pytest.mark.parametrize(
    "a",
    [
        np.column_stack([np.ones(5), 1.7e15 + np.arange(5)]),
        np.outer([0.1, 0.2, 0.3, 0.7, 1.1], [1, 3]),
    ],
)
def test_columns_that_only_seem_dependent(a):
    problem = fs.problem("least-squares", A=a, b=np.arange(5))
    report = fs.verify(GENFLOW, problem, [1, 1])
    assert (report.verdict, report.mu_source) == ("inconclusive", "estimated")
    assert fs.certify(problem).constants["mu"].proved is None


def test_a_large_laplacian():
    mu = ordinary_proofs.known(fs.quadratic(sparse.csr_array(ring(300))))
    assert 1 - 1e-8 < mu / (4 * math.sin(math.pi / 300) ** 2) <= 1


def test_a_slightly_concave_quadratic_is_not_proved_convex():
    report = fs.verify(fs.flow("nesterov"), fs.expression("x^2 - 1e-17*y^2"), [1, 0], t_end=3)
    assert report.verdict == "not-applicable"


def test_f_star_does_not_cancel():
    assert fs.expression("(x - 1e9)^2 + 1").f_star == approx(1)


@pytest.mark.parametrize(
    ("formula", "curvature"),
    [
        ("(1 - cos(a))/a^2*x^2", 1),
        ("(sqrt(1e16 + 3) - 1e8)*1e8*x^2 + 0*a", 3),
        ("(1.00000000000000000001 - 1)*1e20*x^2 + 0*a", 2),
        ("(pi - 3.141592653589793)*1e16*x^2 + 0*a", 4.769252867665590),
        ("exp(-800)*1e300*1e48*x^2 + 0*a", 7.335749168355374),
        ("1e60*(exp(a^4) - 1 - a^4)*x^2", 1.1**8 * 1e-4),
        ("(x + 1e20)^2 - 1e40 - 2e20*x + 0*a", 2),
    ],
)
def test_constants_that_cancel(formula, curvature):
    problem = fs.expression(formula, parameters={"a": 1.1e-8})
    certificate = fs.certify(problem)
    assert (certificate.verdict, problem.f_star) == ("holds", 0)
    assert [c.proved for c in certificate.constants.values()] == approx([curvature] * 2, rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "box"),
    [
        ("x^2 + (cos(1e-9) - 1)*1e19*x^2", None),
        ("x^2 + (tanh(30) - 1)*y^2", None),
        ("x^2 - 1e-400*y^2", None),
        ("x^2 - 1e-99999999*y^2", None),
        ("x^2 - exp(-800)*exp(x)", (-1, 1000)),
        ("x^2 + (sqrt(2) - 1.4142135623730951)*x^3", None),
        ("(x + y)^2 + pi*x + 3.141592653589793*y", None),
        ("(pi*x + y)^2 + 3.141592653589793*x + y", None),
        ("x^2 + x^1.00000000000000000001 - x", None),
    ],
)
def test_constants_that_rounding_would_hide(formula, box):
    assert fs.certify(fs.expression(formula), box, max_boxes=50).constants["mu"].proved is None


def test_an_exponent_that_rounds_to_one():
    certificate = fs.certify(fs.expression("x^2 + max(x, 0)^(1 + 1e-17)"), (-2, 2), max_boxes=50)
    assert certificate.constants["L"].proved is None


def test_rounding_in_f_refutes_nothing():
    certificate = fs.certify(fs.expression("(x + 1e20)^2 - 1e40 - 2e20*x + y^2"))
    assert (certificate.verdict, certificate.mu) == ("holds", approx(2))


@pytest.mark.parametrize(
    ("rows", "powers", "y"),
    [
        ([[-2, -1, 1], [-1, -1, 1]], [-21, 28, -14], [-2, 1]),
        ([[2, -2, -2], [-1, -1, -1]], [-35, -13, 37], [2, -2]),
    ],
)
def test_the_solution_of_a_singular_quadratic_in_mixed_units(rows, powers, y):
    a, y = rows * 2.0 ** np.array(powers), np.array(y)
    for problem, least in (
        (fs.quadratic(a.T @ a, a.T @ y), -y @ y / 2),
        (fs.problem("least-squares", A=a, b=y), 0),
    ):
        assert a @ problem.solution == approx(y)
        assert problem.f_star == approx(least)


@pytest.mark.parametrize("name", ["least-squares", "logistic", "log-sum-exp"])
@pytest.mark.parametrize("given", [np.array, sparse.csr_array])
def test_data_whose_squares_overflow(name, given):
    with pytest.raises(fs.InputError, match="1e\\+160, whose squares overflow"):
        fs.problem(name, A=given([[1e160, 1], [2, 3]]), b=[1, 0])


LONG = [[2**60, 2**60 + 1], [2**60 + 1, 2**60]]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([[1, 1 + 2**-52], [1, 1]], None),
        (sparse.csr_array([[1, 1 + 2**-52], [1, 1]]), None),
        (np.array(LONG), None),
        (sparse.csr_array(LONG), None),
        ([[2.0**70, 2**70 + 1], [2**70 + 1, 2.0**70]], None),
        ([[1, 0], [0, -5e-324]], None),
        ([[1, 1], [1, 1]], LONG[0]),
    ],
)
def test_data_that_floats_would_make_convex(a, b):
    assert fs.certify(fs.quadratic(a, b)).constants["mu"].proved is None


def test_integers_that_floats_do_not_hold(tmp_path):
    assert ordinary_proofs.fitted(np.array(LONG)) is None
    assert ordinary_proofs.known(fs.quadratic([[2**60 + 1, 0], [0, 3]])) == approx(3)
    fs.certify(fs.quadratic(LONG)).save(tmp_path / "certificate.npz")
    stored = fs.load(tmp_path / "certificate.npz").setup.problem_recipe
    assert stored["A"].tolist() == LONG


def test_a_proved_bound_is_printed_on_the_safe_side():
    assert "mu >= 0.666666 is" in fs.certify(fs.expression("x^2/3")).message
    assert "<= 0.333334" in str(fs.certify(fs.expression("x^2/6")))


def test_no_bound_on_the_drift_along_a_valley():
    found = fs.disturb(fs.flow("gradient"), fs.expression("(x - y)^2"), [1, 0], d="0.1", t_end=5)
    assert found.bound is None


@pytest.mark.parametrize(
    ("x0", "options"), [([0], {}), ([[2]] * 20 + [[0]], {}), (None, {"centre": [1], "nearest": 1})]
)
def test_the_report_shows_where_runs_end(x0, options):
    problem, options = fs.expression("(x^2-1)^2"), options and options | {"farthest": 1}
    report = fs.verify(GENFLOW, problem, x0, claim=fs.TimeBound(5), **options)
    assert report.verdict == "holds"
    shown = " ".join(str(report).split())
    for run in report.runs:
        assert ("1 minimum" if run.x0[0] else "0 saddle or maximum") in shown


def test_a_time_bound_is_about_time_alone():
    projected = fs.Flow(GENFLOW.law, drive=lambda s: s.x - np.clip(s.x - s.g / 2, 1, 2))
    problem, time = fs.expression("x^2"), tau(1, 3, 1.5)  # r = x − 1
    for bound, verdict in ((1.01 * time, "holds"), (0.99 * time, "violated")):
        assert fs.verify(projected, problem, [0], claim=fs.TimeBound(bound)).verdict == verdict
    assert fs.verify(projected, problem, claim=fs.TimeBound(5), farthest=10).verdict == "holds"


class Pressed:
    """x²/2, whose gradient calls ``press`` at one of its calls."""

    def __init__(self, at, press):
        self.calls, self._at, self._press = 0, at, press
        self.problem = fs.function(lambda x: x @ x / 2, self._gradient, mu=1)

    def _gradient(self, x):
        self.calls += 1
        if self.calls == self._at:
            self._press()
        return x

    def search(self):
        try:
            return fs.verify(GENFLOW, self.problem, centre=[0], nearest=1, farthest=1)
        except KeyboardInterrupt:
            pytest.fail("what the search had found was lost")


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def lost_ctrl_c():
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()


@pytest.fixture
def _usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.usefixtures("_usual_ctrl_c")
def test_ctrl_c_in_any_stage_of_a_search(tmp_path):
    whole = Pressed(sys.maxsize, None)
    assert whole.search().verdict == "holds"
    for share in (0.05, 0.01, 0.15, 0.4, 0.8, 1):
        pressed = Pressed(at := int(share * whole.calls), ctrl_c)
        report = pressed.search()
        assert (report.verdict, report.interrupted) == ("inconclusive", True)
        assert "interrupted" in report.message
        assert pressed.calls == at  # no more of the user's code is run
    report.save(tmp_path / "report.npz")
    assert str(fs.load(tmp_path / "report.npz")) == str(report)


@pytest.mark.usefixtures("_usual_ctrl_c")
def test_a_ctrl_c_whose_exception_is_lost():
    report = Pressed(100, lost_ctrl_c).search()
    assert (report.verdict, report.interrupted) == ("inconclusive", True)
    assert fs.simulate(GENFLOW, Pressed(100, lost_ctrl_c).problem, [1]).status == "interrupted"
