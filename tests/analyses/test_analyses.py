"""Saddles, time budgets and disturbances, against closed forms."""

import io
import math

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import brentq

import flowsim as fs
from flowsim.results.base import PLOTS_OF
from flowsim.results.container import same_tree
from tests.closed_forms import phi, tau
from tests.interface.test_command import flowsim, strict_json

GENFLOW, SADDLE = fs.flow("genflow", p=3, q=1.5), fs.expression("(x^2 - y^2)/2")


def test_critical_points():
    found = fs.critical_points(fs.expression("(x^2 + y - 11)^2 + (x + y^2 - 7)^2"))
    assert sorted(found.kinds) == ["maximum", *["minimum"] * 4, *["saddle"] * 4]
    assert found.of_kind("maximum")[0] == approx([-0.270845, -0.923039], abs=1e-6)
    assert fs.critical_points(fs.expression("x^3 + y^2")).kinds == ["degenerate"]
    assert len(fs.critical_points(fs.expression("x + exp(y)"), samples=10)) == 0


@pytest.mark.parametrize(
    ("p", "q", "radius", "printed", "corrected", "verdict"),
    [
        (2.1, 1.9, 0.1, 6.093, 15.34, "violated"),
        (2.1, 1.9, 1e-6, 2.139, 6.155, "violated"),
        (3, 1.5, 0.1, 1.789, 1.258, "holds"),
        (3, 1.5, 100, 0.160, 5.401, "violated"),
    ],
)
def test_theorem_3_as_printed(p, q, radius, printed, corrected, verdict):
    flow = fs.flow("genflow", p=p, q=q)
    found = fs.escape(flow, SADDLE, [0, 0], radii=[radius], beside=["gradient"])
    assert found.longest == approx([tau(radius, p, q)], rel=1e-5)
    assert np.ravel(list(found.bounds.values())) == approx([printed, printed, corrected], rel=1e-3)
    assert found.checks == {"printed": verdict, "appendix": verdict, "corrected": "holds"}
    assert found.times[1] == approx([math.log(1e6)], rel=1e-5)
    assert found.times[0] == approx([tau(radius, p, q) - tau(1e-6 * radius, p, q)], rel=1e-3)


def random_saddle(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 4)
    rotation, spectrum = np.linalg.qr(rng.normal(size=(n, n)))[0], 10 ** rng.uniform(-1, 1, n)
    hessian = rotation * (spectrum * [-1, 1, rng.choice([-1, 1])][:n]) @ rotation.T
    terms = [f"({hessian[i, j] / 2:.4f})*x{i}*x{j}" for i in range(n) for j in range(n)]
    cubic = f" + ({rng.normal() / 10:.3f})*x0^3" * (seed % 2)
    flow = fs.flow("genflow", p=2 + 10 ** rng.uniform(-1, 1), q=rng.uniform(1.3, 1.95))
    return flow, fs.expression(" + ".join(terms) + cubic), np.zeros(n)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 12))]
)
def test_the_corrected_bound_on_random_saddles(seed):
    found = fs.escape(*random_saddle(seed), radii=[1e-4, 0.1, 10], beside=[])
    assert found.checks["corrected"] == "holds"
    assert found.longest[0] > 0


def test_estimated_constants_never_hold_and_other_flows_have_no_bound():
    problem = fs.function(SADDLE.value, SADDLE.gradient, SADDLE.hessian)
    options = {"radii": [0.1], "beside": [], "max_evaluations": 300, "rtol": 1e-3}
    assert fs.escape(GENFLOW, problem, [0, 0], **options).verdict == "inconclusive"
    well = fs.escape(fs.flow("fxts-gf"), fs.problem("double-well"), radii=[2], beside=[])
    assert (well.verdict, well.longest.tolist()) == ("not-applicable", [math.inf])


@pytest.mark.parametrize("name", ["genflow", "fxts-gf"])
def test_a_design_is_just_enough_where_the_bound_is_attained(name):
    design = fs.design(fs.flow(name, p=3, q=1.5), fs.expression("x^2"), 0.1)
    gain = tau(math.inf, 3, 1.5) / 2 / 0.1
    assert design.parameters == approx({"p": 3, "q": 1.5, "c1": gain, "c2": gain}, rel=2e-5)
    assert design.verdict == "holds"
    assert 0.09999 < design.confirmation.slowest.run.settling_time <= 0.1


def test_choosing_the_exponents_needs_less_gain():
    flow, problem = fs.flow("genflow-m", c2=2), fs.expression("cosh(x) + y^2")
    fixed = fs.design(flow, problem, 1, farthest=10)
    free = fs.design(flow, problem, 1, vary={"p": (2.1, 20), "q": (1.2, 1.99)}, farthest=10)
    assert free.parameters["c2"] == approx(2 * free.parameters["c1"], rel=1e-5)
    assert free.parameters["c1"] < fixed.parameters["c1"] / 5
    assert free.verdict == fixed.verdict == "holds"


@pytest.mark.parametrize(("p", "q"), [(3, 1.5), (10, 1.98)])
@pytest.mark.parametrize("d", [0.1, "-0.1", lambda t: 0.1 + 0 * t, lambda t: math.fabs(0.1)])
def test_a_constant_disturbance_attains_the_bound(p, q, d):
    found = fs.disturb(fs.flow("genflow", p=p, q=q), fs.expression("x^2"), [5], d=d)
    balance = math.exp(brentq(lambda log: phi(math.exp(log), p, q) - 0.1, -99, 0))
    assert (found.radius, found.bound, found.drive) == approx(
        (balance / 2, balance / 2, balance), rel=1e-3, abs=0
    )
    assert found.is_steady


def test_waves_pulses_and_what_a_sign_can_reject():
    parabola = fs.expression("x^2/2")
    wave = fs.disturb(fs.flow("gradient"), parabola, [5], d="sin(2*t)")
    assert (wave.radius, wave.bound) == approx((5**-0.5, 1), rel=1e-3)
    pulse = fs.disturb(GENFLOW, parabola, [5], d="exp(-100*(t - 17)^2)", t_end=20)
    assert (pulse.radius > 0.01, pulse.is_steady) == (True, False)
    held = fs.disturb(fs.flow("sign"), parabola, [1], d="sin(t)/2")
    assert held.radius <= held.resolution < 1e-9
    assert not fs.disturb(fs.flow("sign"), parabola, [1], d=2).is_steady


@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf"])
def test_the_bound_holds_in_several_dimensions(name):
    problem, d = fs.problem("least-squares", n=3), ["sin(t)", "sign(cos(3*t))", "tanh(x1)"]
    found = fs.disturb(fs.flow(name, p=3, q=1.5), problem, [9, -9, 1], d=d)
    assert 0.02 * found.bound < found.radius < found.bound
    assert found.rest == approx(problem.solution)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.escape(GENFLOW, fs.expression("x^2 + y^2")), "no saddle"),
        (lambda: fs.escape(GENFLOW, fs.problem("double-well"), [0, 1]), "'minimum'"),
        (lambda: fs.escape(GENFLOW, SADDLE, [0, 0], radii=[0]), "radii"),
        (lambda: fs.design(fs.flow("gradient"), fs.expression("x^2"), 1), "c1 and c2"),
        (lambda: fs.design(GENFLOW, fs.problem("double-well"), 1, farthest=1), "no gains"),
        (lambda: fs.design(GENFLOW, fs.expression("x^2"), 1, vary={"p": (1, 3)}), "p > 2"),
        (lambda: fs.disturb(GENFLOW, SADDLE, [1, 0], d=[1, 2, 3]), "d must have one value"),
        (lambda: fs.disturb(GENFLOW, SADDLE, [1, 0], d="1/t"), "finite"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


COMMANDS = {
    "verify --p 3 --q 1.5 --f x^2 --farthest 100": 0,
    "verify --field x=-k*sig(x)^0.5 --param k=1 --lyapunov x^2 --claim 2.1,0.75 --farthest 1": 3,
    "verify --field x=-sig(x)^0.5 --x0 1 --time-bound 2.5 --lyapunov x^2": 0,
    "certify --f x^2+3*sin(x)^2 --box -9,9 --mu 0.18": 3,
    "critical-points --problem double-well --box -2,2": 0,
    "escape --p 2.1 --q 1.9 --f (x^2-y^2)/2 --saddle 0,0 --radii 0.1 --beside gradient": 3,
    "design --f x^2 --time 2 --vary p=2.5,5 --farthest 100": 0,
    "disturb --f x^2+y^2 --x0 1,1 --d sin(t) --d 0": 0,
    "verify --flow nesterov --f x^2 --x0 1 --t-end 9": 0,
    "iterate --method sgd:step=0.01,schedule=cosine --problem line-fit --x0 0,0 --steps 50": 0,
    "iterate --method gd:step=3 --f x^2 --x0 1": 6,
    "linear-rate --method gd:step=0.1 --f x^2 --x0 1": 0,
    "compare --with genflow:p=3 --with lion:step=0.1,implicit=true --f x^2 --x0 1 --steps 9": 0,
    "step-sizes --f x^2 --x0 1 --steps 0.01,0.1 --max-steps 100": 0,
    "race --with adam:step=0.01 --with svrg:step=0.1 --samples 50 --epochs 2 --seeds 2": 0,
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_stores_draws_and_reruns(command, tmp_path):
    printed = flowsim(f"{command} --json --save {(file := tmp_path / 'result.npz')}")
    assert printed.exit_code == COMMANDS[command]
    loaded = fs.load(file)
    again = fs.rerun(loaded)
    assert strict_json(printed) == loaded.to_dict() == again.to_dict()
    assert (str(loaded), repr(loaded)) == (str(again), repr(again))
    assert same_tree(loaded.inputs, again.inputs)
    assert flowsim(f"{command} --save {file}").stdout == f"{loaded}\n"
    for kind in PLOTS_OF[loaded.inputs["action"]][:2]:
        ax = loaded.plot(kind)
        assert ax.has_data()
        ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)
