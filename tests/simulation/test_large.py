"""Many variables: sparse matrices, iterative solves, and Hessians that are found or kept."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from scipy.integrate import quad
from scipy.optimize import rosen, rosen_der, rosen_hess_prod
from scipy.sparse.csgraph import laplacian

import flowsim as fs
from flowsim.core.matrices import is_positive_definite
from flowsim.solvers.radau.layout import plan_layout
from tests.closed_forms import descent_time, diagonal_time, phi, tau

GENFLOW, FXTS = fs.flow("genflow", p=3, q=1.5), fs.flow("fxts-gf", p=3, q=1.5)


def normal(n, seed=0):
    return np.random.default_rng(seed).standard_normal(n)


def rotation(n):
    return np.linalg.qr(normal((n, n), 1))[0]


def graph(kind, n):
    """A Laplacian, with its nodes shuffled."""
    rng, k, side = np.random.default_rng(2), np.arange(n), math.isqrt(n)
    ends = {
        "chain": [k[:-1], k[1:]],
        "grid": np.hstack([[k[:-1], k[1:]], [k[:-side], k[side:]]]),
        "random": np.hstack([[k, np.roll(k, 1)], rng.integers(n, size=(2, 2 * n))]),
    }[kind]
    edges = sparse.coo_array((np.ones(len(ends[0])), tuple(rng.permutation(n)[ends])), (n, n))
    return sparse.csr_array(laplacian(edges + edges.T))


def norm_flow_time(matrix, x0, p, q):
    """It follows gradient flow's path, on which each mode decays by itself."""
    rates, modes = np.linalg.eigh(matrix)
    rates, sizes = rates[rates > 1e-10], (rates * (x0 @ modes))[rates > 1e-10]

    def slowness(log):
        size = np.hypot.reduce(sizes * np.exp(-rates * math.exp(log)))
        return math.exp(log) * size / phi(size, p, q) if size else 0.0

    return quad(slowness, -40, math.log(600 / rates[0]), limit=500, epsabs=0, epsrel=1e-9)[0]


@pytest.mark.parametrize("kind", ["chain", "grid", "random"])
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_a_norm_flow_on_a_graph(kind, ridge):
    matrix, x0 = graph(kind, 400) + ridge * sparse.eye_array(400), normal(400) + 1
    run = fs.simulate(FXTS, fs.quadratic(matrix), x0)
    assert (run.status, run.endpoint) == ("settled", "minimum")
    assert run.settling_time == approx(norm_flow_time(matrix.toarray(), x0, 3, 1.5), rel=1e-5)
    assert run.final_x == approx(0 if ridge else x0.mean(), abs=1e-5)


@pytest.mark.parametrize("condition", [10, 1e7])
@pytest.mark.parametrize(("p", "q"), [(2.1, 1.9), (10, 1.98)])
def test_a_norm_flow_on_a_dense_matrix(condition, p, q):
    matrix, x0 = rotation(70) * np.geomspace(1, condition, 70) @ rotation(70).T, normal(70)
    run = fs.simulate(fs.flow("fxts-gf", p=p, q=q), fs.quadratic(matrix), x0)
    assert run.settling_time == approx(norm_flow_time(matrix, x0, p, q), rel=1e-5)


@pytest.mark.parametrize("name", ["genflow", "genflow-m", "sign"])
@pytest.mark.parametrize("kind", ["chain", "random", "dense", "stiff", "singular"])
def test_iteration_matches_complete_factors(name, kind, monkeypatch):
    spectrum = {"dense": (1, 30), "stiff": (1, 1e5)}.get(kind)
    if spectrum:
        matrix = rotation(50) * np.geomspace(*spectrum, 50) @ rotation(50).T
    else:
        matrix = graph("grid", 50) if kind == "singular" else graph(kind, 50) + sparse.eye_array(50)
    arguments = fs.flow(name), fs.quadratic(matrix), normal(50)
    run = fs.simulate(*arguments)
    monkeypatch.setattr("flowsim.solvers.radau.layout._SMALL", 100)
    monkeypatch.setattr("flowsim.simulation.endings.sparse_model._SMALL", 100)
    monkeypatch.setattr("flowsim.solvers.radau.stepper.plan_layout", plan_layout.__wrapped__)
    direct = fs.simulate(*arguments, rtol=1e-7)
    assert (run.status, run.endpoint) == ("settled", "minimum")
    assert run.time_to_tol == approx(direct.time_to_tol, rel=1e-5)
    assert run.settling_time == approx(direct.settling_time, rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_many_stiff_coordinates_slide_without_stalling(seed):
    axes = np.linalg.qr(normal((50, 50), 1 + seed))[0]
    problem, x0 = fs.quadratic(axes * np.geomspace(1, 1e5, 50) @ axes.T), normal(50, seed)
    run = fs.simulate(fs.flow("sign"), problem, x0, max_evaluations=90_000)
    assert run.status == "settled"
    assert np.abs(x0).max() <= run.settling_time <= math.sqrt(2 * problem.value(x0))


def test_thousands_of_coordinates_and_their_thinned_path():
    curvatures, x0 = np.linspace(1, 3, 2100), normal(2100)
    run = fs.simulate(GENFLOW, fs.quadratic(sparse.diags_array(curvatures)), x0)
    assert run.settling_time == approx(diagonal_time(curvatures, x0, 3, 1.5), rel=1e-5)
    assert run.path.steps < run.evaluations / 30
    for t in 0.03, 0.3, 1:
        late = np.argsort(-np.abs(x0) / curvatures**0.5)[:5]
        left = [
            tau(abs(c * x), 3, 1.5) / c for c, x in zip(curvatures[late], run(t)[late], strict=True)
        ]
        whole = [
            tau(abs(c * x), 3, 1.5) / c for c, x in zip(curvatures[late], x0[late], strict=True)
        ]
        assert left == approx(np.array(whole) - t, rel=1e-3)


@pytest.mark.parametrize("name", ["genflow", "genflow-m"])
def test_independent_blocks_take_as_long_as_the_slowest(name):
    flow, block, starts = fs.flow(name), np.array([[2.0, 1], [1, 3]]), normal((150, 2))
    whole = fs.quadratic(sparse.kron(sparse.eye_array(150), block))
    alone = fs.sweep(flow, fs.quadratic(block), starts, workers=1, rtol=1e-8).settling_time
    assert fs.simulate(flow, whole, starts.ravel()).settling_time == approx(alone.max(), rel=1e-5)


def test_a_large_game():
    coupling, x0 = graph("grid", 100), normal(200)
    identity = sparse.eye_array(100)
    game = fs.quadratic(
        sparse.block_array([[identity, coupling], [coupling, -identity]]), maximize=range(100, 200)
    )
    run = fs.simulate(fs.flow("minimax", p=3, q=1.5), game, x0)
    # The coupling is skew, so ‖r‖ falls as it would with none.
    assert run.settling_time == approx(tau(np.linalg.norm(game.gradient(x0)), 3, 1.5), rel=1e-5)
    assert run.endpoint == "saddle"


def squares(n, *others):
    return " + ".join([*others, *(f"(x{i} - x{i + 1}/2)^2" for i in range(n))]) + f" + x{n}^2"


@pytest.mark.parametrize("n", [60, 2100])
def test_a_saddle_among_many_variables(n):
    problem, x0 = fs.expression(squares(n, "y^4/4 - y^2/2")), np.full(n + 2, 0.01)
    x0[-1] = 1e-100
    left = fs.simulate(GENFLOW, problem, x0)
    whole = descent_time(lambda y, rest: y * rest * (1 + y), 0, 1, 3, 1.5)
    assert (left.endpoint, left.settling_time) == ("minimum", approx(whole, rel=1e-5))
    x0[-1] = 0
    stayed = fs.simulate(GENFLOW, problem, x0)
    assert (stayed.status, stayed.endpoint) == ("settled", "saddle")


def test_no_settling_time_is_invented_among_many_variables():
    run = fs.simulate(GENFLOW, fs.expression(squares(60, "y^4")), normal(62))
    assert (run.status, run.settling_time) == ("settled", None)


@pytest.mark.parametrize("name", ["gradient", "heavy-ball", "nesterov", "lion", "genflow-epsilon"])
def test_copies_of_one_coordinate_move_as_it_does(name):
    flow = fs.flow(name)
    one, many = (fs.simulate(flow, fs.quadratic(np.eye(n)), np.ones(n), t_end=0.5) for n in (1, 60))
    assert many.final_x == approx(one.final_x[0], abs=1e-4)


def test_a_flow_that_couples_its_coordinates_is_not_taken_for_copies():
    flow = fs.Flow(fs.Law([(1, 1)]), field=lambda s, u: -u - u.sum() / len(u))
    run = fs.simulate(flow, fs.quadratic(np.eye(20)), x0 := normal(20), t_end=1)
    assert run.final_x == approx((x0 - x0.mean()) / math.e + x0.mean() / math.e**2, abs=1e-5)


def counted(function):
    def counting(*arguments):
        counting.calls += 1
        return function(*arguments)

    counting.calls = 0
    return counting


def rosen_sparse(x):
    side, middle = -400 * x[:-1], np.append(1200 * x[:-1] ** 2 - 400 * x[1:] + 2, 0)
    return sparse.diags_array(
        [side, middle + np.append(0, 200 + 0 * side), side], offsets=[-1, 0, 1]
    )


@pytest.mark.parametrize("given", [{}, {"hessp": rosen_hess_prod}, {"hess": rosen_sparse}])
def test_a_sparse_python_function_matches_its_formula(given):
    gradient, x0 = counted(rosen_der), np.zeros(40)
    run = fs.simulate(GENFLOW, fs.function(rosen, gradient, **given), x0)
    expected = fs.simulate(GENFLOW, fs.problem("rosenbrock", n=40), x0, rtol=1e-8)
    assert run.settling_time == approx(expected.settling_time, rel=1e-5)
    assert gradient.calls < 2 * run.evaluations


def test_products_with_the_hessian_of_thousands_of_variables():
    matrix, x0 = graph("chain", 2100) + sparse.eye_array(2100), normal(2100)
    problem = fs.function(lambda x: x @ (matrix @ x) / 2, matrix.dot, hessp=lambda x, v: matrix @ v)
    expected = fs.simulate(FXTS, fs.quadratic(matrix), x0).settling_time
    assert fs.simulate(FXTS, problem, x0).settling_time == approx(expected, rel=1e-5)


def test_entries_that_appear_during_the_run():
    def gradient(x):
        slope = x - 2
        slope[[0, 29]] += 10 * max(x[0] + x[29], 0) ** 2
        return slope

    problem = fs.function(
        lambda x: np.sum((x - 2) ** 2) / 2 + 10 * max(x[0] + x[29], 0) ** 3 / 3, gradient
    )
    formula = " + ".join(f"(x{i} - 2)^2/2" for i in range(30)) + " + 10*max(x0 + x29, 0)^3/3"
    run, expected = (
        fs.simulate(FXTS, each, np.linspace(-2, -1, 30))
        for each in (problem, fs.expression(formula))
    )
    assert run.settling_time == approx(expected.settling_time, rel=1e-5)


@pytest.mark.parametrize("n", [8, 60])
@pytest.mark.parametrize("flow", [GENFLOW, FXTS, fs.flow("genflow"), fs.flow("genflow-m")], ids=str)
def test_a_kept_hessian_matches_the_exact_one_past_a_hidden_saddle(n, flow):
    """Curvature along one rotated axis turns negative as another shrinks, under larger ones."""
    axes, stiffness = rotation(n), np.append([1, 0], np.geomspace(1, 100, n - 2))

    def value(x):
        y = x @ axes
        return stiffness @ y**2 / 2 + y[1] ** 4 / 4 + y[1] ** 2 * (y[0] ** 2 - 1) / 2

    def gradient(x):
        slope = stiffness * (y := x @ axes)
        slope[:2] += y[0] * y[1] ** 2, y[1] ** 3 + y[1] * (y[0] ** 2 - 1)
        return axes @ slope

    def hessian(x):
        (a, b), inner = (x @ axes)[:2], np.diag(stiffness)
        inner[:2, :2] += [[b * b, 2 * a * b], [2 * a * b, 3 * b * b + a * a - 1]]
        return axes @ inner @ axes.T

    x0, counting = axes @ np.append([2, 0.01], normal(n - 2)), counted(gradient)
    exact = fs.simulate(flow, fs.function(value, gradient, hessian), x0, rtol=1e-8)
    run = fs.simulate(flow, fs.function(value, counting), x0)
    assert (run.endpoint, run.settling_time) == ("minimum", approx(exact.settling_time, rel=1e-5))
    assert counting.calls < run.evaluations + 0.7 * n * run.path.steps


@pytest.mark.parametrize("kind", ["chain", "grid", "random"])
def test_definiteness_without_a_dominant_diagonal(kind):
    half = graph(kind, 2500) + sparse.eye_array(2500)
    matrix, identity = half @ half, sparse.eye_array(2500)  # its least eigenvalue is 1
    assert is_positive_definite(sparse.csr_array(matrix - 0.999 * identity))
    assert not is_positive_definite(sparse.csr_array(matrix - 1.001 * identity))


def test_what_needs_dense_matrices_is_refused():
    problem, x0 = fs.quadratic(sparse.eye_array(3000)), np.ones(3000)
    dense = fs.function(lambda x: x @ x / 2 + x.sum() ** 2 / 2, lambda x: x + x.sum())
    for message, call in {
        "LSODA takes at most 2,000": lambda: fs.simulate(GENFLOW, problem, x0, solver="LSODA"),
        "verify takes at most 2,000": lambda: fs.verify(GENFLOW, problem, x0),
        "must be sparse": lambda: fs.simulate(GENFLOW, dense, x0),
        "from 1 to 200,000": lambda: fs.quadratic(sparse.eye_array(200_001)),
        "symmetric": lambda: fs.quadratic(sparse.eye_array(3, k=1)),
        "hessp does not match": lambda: fs.simulate(
            GENFLOW, fs.function(rosen, rosen_der, hessp=lambda x, v: v), [2, 3]
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
