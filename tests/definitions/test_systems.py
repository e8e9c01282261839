"""A user's own vector field, against closed forms; and their own claims about it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import solve_ivp

import flowsim as fs
from tests.closed_forms import tau

FIXED = "-sig({0})^0.5 - sig({0})^1.5"
RING = np.eye(5) - np.roll(np.eye(5), 1, axis=1)


def sig(x, exponent):
    return np.sign(x) * np.abs(x) ** exponent


def fixed_time(x0):
    return 2 * math.atan(abs(x0) ** 0.5)


@pytest.mark.parametrize(
    "field",
    [
        FIXED.format("x"),
        "-sign(x)*(abs(x)^0.5 + abs(x)^1.5)",
        "-x/sqrt(abs(x)) - x*abs(x)^(1/2)",
        "sig(-x, 0.5) - sgn(x)*abs(x)^1.5",
        "-sig(4*x)^0.5/2 - x*sqrt(abs(x))",
        lambda x: -sig(x, 0.5) - sig(x, 1.5),
        lambda t, x: [-sig(x[0], 0.5) - x[0] * np.sqrt(np.abs(x[0]))],
        lambda x: [-math.copysign(abs(x[0]) ** 0.5 + abs(x[0]) ** 1.5, x[0])],  # cannot be traced
    ],
)
def test_every_spelling_of_one_field(field):
    system = fs.system(field, 1) if callable(field) else fs.system({"x": field})
    for x0 in (-3, 1e6):
        assert fs.simulate(system, [x0]).settling_time == approx(fixed_time(x0), rel=1e-5)


@pytest.mark.parametrize(
    ("field", "x0", "time"),
    [
        ({v: FIXED.format(v) for v in "xyz"}, [1e-9, -1, 1e6], fixed_time(1e6)),
        ({"x": "-x^(1/3)"}, [-8], 6),
        ({"x": "-sign(x)", "y": "-sig(y)^0.99"}, [1, 1], 100),
        ({"x": "-sig(x)^0.2", "y": "-sig(y)^0.7"}, [100, 1], 100**0.8 / 0.8),
        ({"x": "-sig(x - 1000)^0.9"}, [1001], 10),
        ({"x": "-x/norm(x, y)", "y": "-y/norm(x, y)"}, [3, 4], 5),
        ({"x": "y", "y": "-2*sign(x) - sign(y)"}, [1, 0], 2**0.5 * 4 / 3 / (1 - 3**-0.5)),
        ({"x": "-2*t*sign(x)"}, [9], 3),
        ({"x": "-sig(x)^0.5"}, [0], 0),
        ({"x": "-sig(x)^0.5", "y": "-y"}, [1, 1], math.inf),
        ({"x": "y - x", "y": "x - y"}, [1, 0], math.inf),
        ({"x": "-x^3"}, [1], math.inf),
    ],
)
def test_settling_times(field, x0, time):
    run = fs.simulate(fs.system(field), x0)
    assert (run.status, run.settling_time) == ("settled", approx(time, rel=1e-5))
    assert run.evaluations < 100_000


@settings(max_examples=15)
@given(st.lists(st.tuples(st.floats(0, 0.95), st.floats(-3, 3)), min_size=1, max_size=3))
def test_coordinates_with_their_own_exponents(parts):
    system = fs.system({f"x{k}": f"-sig(x{k})^{e:.3f}" for k, (e, _) in enumerate(parts)})
    times = [10 ** (size * (1 - round(e, 3))) / (1 - round(e, 3)) for e, size in parts]
    run = fs.simulate(system, [10**size for _, size in parts])
    assert run.settling_time == approx(max(times), rel=2e-5)


def by_neighbours(x):
    rates = np.zeros_like(x)
    for i in range(len(x)):
        for j in (i - 1, (i + 1) % len(x)):
            rates[i] += sig(x[j] - x[i], 0.5) + sig(x[j] - x[i], 2)
    return rates


@pytest.mark.parametrize(
    "field", [by_neighbours, lambda x: -RING.T @ (sig(RING @ x, 0.5) + sig(RING @ x, 2))]
)
def test_consensus_on_a_ring(field):
    x0 = np.array([1e3, -3, 2, 7, 0])
    run = fs.simulate(fs.system(field, 5), x0)
    edges = fs.Flow(fs.fixed_time_law(3, 1.5), lambda s: RING @ s.x, lambda s, u: -RING.T @ u)
    expected = fs.simulate(edges, fs.quadratic(np.eye(5)), x0, rtol=1e-9)
    assert run.final_x == approx([x0.mean()] * 5, rel=1e-9)
    assert (run.settling_time, run.time_to_tol) == approx(
        (expected.settling_time, expected.time_to_tol), rel=1e-5
    )
    assert run.evaluations < 3000


def test_two_agents_have_a_closed_form():
    pull = "sig({1} - {0})^0.5 + sig({1} - {0})^2"
    system = fs.system({"a": pull.format("a", "b"), "b": pull.format("b", "a")})
    assert fs.simulate(system, [1e6, 1e6 + 4]).settling_time == approx(tau(4, 3, 1.5) / 2, rel=1e-5)


@pytest.mark.parametrize("solver", ["auto", "LSODA"])
def test_a_double_integrator_against_scipy(solver):
    system = fs.system({"x": "y", "y": "-sig(x)^(1/3) - sig(y)^0.5"})
    run = fs.simulate(system, [1, 0], t_end=3, solver=solver)
    theirs = solve_ivp(
        lambda t, z: [z[1], -sig(z[0], 1 / 3) - sig(z[1], 0.5)],
        (0, 3),
        [1, 0],
        rtol=1e-11,
        atol=1e-13,
    )
    assert run(theirs.t) == approx(theirs.y.T, abs=2e-5)


def test_sliding_holds_only_while_the_sign_can_hold_it():
    held = fs.simulate(fs.system({"x": "-sign(x) + sin(t)/2"}), [1])
    t = held.settling_time
    assert 1 - t + (1 - math.cos(t)) / 2 == approx(0, abs=1e-5)
    broken = fs.simulate(fs.system({"x": "-sign(x) + 2*sin(t)"}), [1], t_end=30)
    assert (broken.status, broken.settling_time) == ("horizon", None)
    assert fs.simulate(fs.system({"x": "-1"}), [1]).status == "divergence"


def test_a_sweep_over_a_system_s_parameter():
    system = fs.system({"x": "-k*sig(x)^0.5"}, parameters={"k": 1})
    sweep = fs.sweep(system, [[1], [4]], grid={"k": [1, 2]}, workers=1)
    assert sweep.settling_time == approx([2, 4, 1, 2], rel=1e-5)


@pytest.mark.parametrize("lyapunov", ["x^2", lambda x: x @ x])
def test_claims(lyapunov):
    system = fs.system({"x": FIXED.format("x")}, lyapunov=lyapunov)
    true, false = fs.Lemma1(2, 2, 0.75, 1.25), fs.Lemma1(2, 2.02, 0.75, 1.25)
    report = fs.verify(system, claim=true)
    assert (report.verdict, report.scope, report.counterexample) == ("holds", "these starts", None)
    assert (report.search.growth, report.search.limit) == ("levels off", approx(math.pi, rel=1e-5))
    start = fs.verify(system, claim=false).counterexample
    assert fs.verify(system, start, claim=false).checks["inequality"] == "violated"


def test_time_bounds():
    system = fs.system({v: FIXED.format(v) for v in "xy"})
    assert fs.verify(system, claim=fs.TimeBound(math.pi)).verdict == "holds"
    start = fs.verify(system, claim=fs.TimeBound(0.99 * math.pi)).counterexample
    assert fixed_time(np.abs(start).max()) > 0.99 * math.pi
    for field in ("-x", "-sig(x)^0.5", "x^3 - sig(x)^0.5"):
        assert fs.verify(fs.system({"x": field}), claim=fs.TimeBound(50)).verdict == "violated"


def test_a_violation_in_a_narrow_band_of_directions():
    field = {"x": FIXED.format("x"), "y": FIXED.format("y")}
    system, least = fs.system(field, lyapunov="x^2 + y^2"), 2 * 2**-0.25  # on the diagonals
    assert fs.verify(system, claim=fs.Lemma1(2, least, 0.75, 1.25)).verdict == "holds"
    start = fs.verify(system, claim=fs.Lemma1(2, 1.001 * least, 0.75, 1.25)).counterexample
    assert abs(start[0]) == approx(abs(start[1]), rel=0.3)


@pytest.mark.parametrize("v", ["(a - b)^2", "a^2 - 2*a*b + b^2"])
def test_rounding_in_v_raises_no_false_alarm(v):
    system = fs.system({"a": "sig(b - a)^0.5", "b": "sig(a - b)^0.5"}, lyapunov=v)
    starts = np.random.default_rng(0).normal(size=(10, 2)) * 30
    assert fs.verify(system, starts, claim=fs.PowerDecay(3.9, 0.75)).verdict != "violated"
    assert fs.verify(system, starts, claim=fs.PowerDecay(4.1, 0.75)).verdict == "violated"


def test_a_lyapunov_function_that_is_negative_somewhere():
    system = fs.system({v: FIXED.format(v) for v in "xy"}, lyapunov="x^2 + 3*x*y + y^2")
    assert fs.verify(system, claim=fs.PowerDecay(0.1, 0.75)).verdict == "not-applicable"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.system({"x": "-sig(y)"}), "field: unknown variable 'y'"),
        (lambda: fs.system({"x": "-signum(x)"}), "Did you mean 'sign'"),
        (lambda: fs.system({"x": "sig(x, 1, 2)"}), "does not take 3"),
        (lambda: fs.system({"x": "sig(x)^x"}), "must be a number"),
        (lambda: fs.system({"x": "x.real"}), "only"),
        (lambda: fs.system("-x"), "formulas by variable"),
        (lambda: fs.system({"x": "-x"}, parameters={"k": 1}), "parameter 'k'"),
        (lambda: fs.system(lambda x: -x), "give the variables"),
        (lambda: fs.system(lambda x: x[:1], 2), "must give 2 values"),
        (lambda: fs.system({"x": "-x"}, lyapunov=lambda x: max(x[0], -x[0])), "no branches"),
        (lambda: fs.simulate(fs.system({"x": "-x"}), fs.expression("x^2"), [1]), "no problem"),
        (lambda: fs.verify(fs.system({"x": "-x"}), claim=fs.PowerDecay(1, 1)), "lyapunov"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
