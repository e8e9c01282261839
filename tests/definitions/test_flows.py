import math

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import solve_ivp

import flowsim as fs
from flowsim.definitions.flows.registry import FLOWS
from tests.closed_forms import phi, tau

A = np.array([[2.0, 1.0], [1.0, 3.0]])
LAW = {"p": 3, "q": 1.5, "c1": 2, "c2": 0.5}


def element_wise(r):
    return np.sign(r) * phi(np.abs(r), **LAW)


def by_norm(r):
    return r / np.linalg.norm(r) * phi(np.linalg.norm(r), **LAW)


def test_the_equations():
    x, v, problem = np.array([1.0, -2.0]), np.array([0.5, 0.0]), fs.quadratic(A)
    g = A @ x

    def field(name, z, on=problem, **parameters):
        return fs.flow(name, **parameters).vector_field(on)(0, z)

    assert field("genflow", x, **LAW) == approx(-element_wise(g))
    assert field("fxts-gf", x, **LAW) == approx(-by_norm(g))
    assert field("genflow-m", [*x, *v], **LAW) == approx(
        [*(-v - element_wise(g)), *(g - element_wise(v))]
    )
    assert field("minimax", x, fs.quadratic(A, maximize=[1]), **LAW) == approx(
        -by_norm(g * [1, -1])
    )
    assert field("gradient", x, c=3) == approx(-3 * g)
    assert field("sign", x, c=3).tolist() == [0, 3]
    assert field("fxts-gf", [0, 0]).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["genflow", "genflow-m", "fxts-gf"])
def test_the_plain_field_in_another_solver(name):
    flow, problem, x0 = fs.flow(name, p=2.5, q=1.8), fs.problem("double-well"), [3, 2]
    theirs = solve_ivp(
        flow.vector_field(problem), (0, 0.4), flow.initial_state(x0), rtol=1e-11, atol=1e-13
    )
    run = fs.simulate(flow, problem, x0, t_end=0.4)
    assert (run.status, run.t[-1]) == ("horizon", 0.4)
    assert run.state(theirs.t) == approx(theirs.y.T, abs=2e-5)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"p": 2}, "p > 2"),
        ({"p": math.nan}, "p > 2"),
        ({"p": math.inf}, "p > 2"),
        ({"q": 2}, "1 < q < 2"),
        ({"q": 1}, "1 < q < 2"),
        ({"c1": 0}, "c1 > 0"),
        ({"c2": -1}, "c2 > 0"),
        ({"gain": 1}, "Known: p, q, c1, c2"),
    ],
)
def test_parameters_out_of_range(parameters, message):
    with pytest.raises(ValueError, match=message):
        fs.flow("genflow", **parameters)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": [1]}, "x0 must have one value for each"),
        ({"x0": [1, math.nan]}, "x0 must be finite"),
        ({"x0": [[1, 2]]}, "x0 must be a non-empty 1-D"),
        ({"x0": ["a", "b"]}, "x0 must be a regular array"),
        ({"v0": [1, 1]}, "no momentum"),
        ({"t_end": -1}, "t_end"),
        ({"gtol": 0}, "gtol"),
        ({"rtol": 1e-20}, "rtol"),
        ({"solver": "LSODE"}, "Did you mean 'LSODA'"),
        ({"max_evaluations": 0.5}, "max_evaluations"),
    ],
)
def test_bad_arguments_to_simulate(options, message):
    with pytest.raises(ValueError, match=message):
        fs.simulate(fs.flow("genflow"), fs.quadratic(A), **{"x0": [1, 2]} | options)


def test_a_registered_flow_runs_and_is_checked(monkeypatch):
    monkeypatch.setitem(FLOWS, "rescaled", None)  # so that it is removed afterwards
    with pytest.raises(ValueError, match="registered already"):
        fs.register_flow("rescaled")(lambda: None)

    @fs.register_flow("rescaled", replace=True)
    def rescaled(e=0.5):
        guarantee = fs.Guarantee(
            lambda mu, n: fs.PowerDecay((2 * mu) ** ((1 + e) / 2), (1 + e) / 2)
        )
        return fs.Flow(fs.Law([(1, e)], by_norm=True), guarantee=guarantee)

    report = fs.verify(fs.flow("rescaled", e=0.25), fs.quadratic(np.eye(2)), [3, 4])
    assert (report.verdict, report.scope) == ("holds", "these starts")
    assert report.settling_time == approx(5**0.75 / 0.75)
    assert report.setup.flow == "rescaled(e=0.25)"


@pytest.mark.parametrize("solver", ["auto", "LSODA"])
def test_consensus_on_the_edges_of_a_graph(solver):
    edges = np.array([[1, -1, 0], [0, 1, -1]])
    flow = fs.Flow(fs.fixed_time_law(3, 1.5), lambda s: edges @ s.x, lambda s, u: -edges.T @ u)
    run = fs.simulate(flow, fs.quadratic(np.eye(3)), [7, 3, -1], solver=solver)
    assert run.x[-1] == approx([3, 3, 3], abs=1e-6)
    assert run.settling_time == approx(tau(4, 3, 1.5), rel=1e-5)


@pytest.mark.parametrize(
    "gain", [lambda t: 2 * t, lambda t: 2 * math.fabs(t)], ids=["traced", "opaque"]
)
def test_a_field_that_depends_on_time(gain):
    flow = fs.Flow(fs.fixed_time_law(3, 1.5), field=lambda s, u: -gain(s.t) * u)
    run = fs.simulate(flow, fs.expression("x^2/2"), [5])
    assert run.settling_time == approx(math.sqrt(tau(5, 3, 1.5)), rel=1e-5)


def test_a_field_of_the_wrong_length():
    flow = fs.Flow(fs.Law([(1, 1)]), field=lambda s, u: -u[:1])
    with pytest.raises(ValueError, match="must give 2 values"):
        fs.simulate(flow, fs.quadratic(A), [1, 1])
