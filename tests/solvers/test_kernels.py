"""The integrator's own arithmetic, against NumPy's."""

import numba
import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import flowsim as fs
from flowsim.compiled import lanes
from flowsim.compiled.patterns import pattern_of, rows_of
from flowsim.simulation.assembly import assembled
from flowsim.solvers.radau.blocks import factor, new_blocks, solve
from flowsim.solvers.radau.layout import plan_layout
from flowsim.solvers.smoothing import SmoothedSystem


@numba.njit
def exp_and_log(x, exps, logs):
    for i in range(len(x)):
        lanes.store(exps, i, lanes.exp(lanes.load(x, i)))
        lanes.store(logs, i, lanes.rough_log(lanes.load(exps, i)))


def test_exp_and_log():
    x = np.linspace(-708, 709, 4000).reshape(-1, 4)
    exps, logs = np.empty((2, *x.shape))
    exp_and_log(x, exps, logs)
    assert exps == approx(np.exp(x), rel=1e-15, abs=0)
    assert logs == approx(x, rel=4e-6)
    exp_and_log(np.array([[-np.inf, -740, 800, np.nan]]), exps, logs)
    assert exps[0] == approx([0, np.exp(-740), np.inf, np.nan], rel=0.02, abs=0, nan_ok=True)


@numba.njit
def factor_and_solve(blocks, vector):
    factor(blocks)
    solve(blocks, vector)


@pytest.mark.parametrize(
    ("size", "band", "diagonal"), [(5, 5, 1), (5, 5, 0), (9, 2, 1), (60, 1, 1)]
)
def test_block_elimination(size, band, diagonal):
    """A full matrix, one whose zero block needs an exchange, and shuffled bands."""
    rng = np.random.default_rng(0)
    places = rng.permutation(size)
    links = np.abs(places[:, None] - places) <= band
    dense = rng.normal(size=(size, 3, size, 3)) * links[:, None, :, None]
    dense[0, :, 0] *= diagonal
    descent = sparse.csr_array(np.eye(size, 2 * size + 1, size))
    plan = plan_layout(pattern_of(sparse.csr_array(links)), pattern_of(descent), size, False).first
    blocks, vector = new_blocks(plan), np.zeros((size, 4))
    chosen = dense[rows_of(plan.pattern), :, plan.pattern.columns]
    blocks.values[:, 1:] = chosen.transpose(0, 2, 1).reshape(-1, 3)
    vector[:, 1:] = rng.normal(size=(size, 3))
    expected = np.linalg.solve(dense.reshape(3 * size, -1), vector[:, 1:].ravel())
    factor_and_solve(blocks, vector)
    assert plan.is_complete
    assert vector[:, 1:].ravel() == approx(expected)


@pytest.mark.parametrize("name", fs.flow_names())
def test_the_jacobian_that_scipy_gets(name):
    flow = fs.flow(name)
    z = flow.initial_state([0.7, -0.4])
    with assembled(flow.form, fs.problem("double-well"), z) as assembly:
        smoothed = SmoothedSystem(assembly.system, flow.law, np.append(z, 0), np.array([0.1]), 0.01)
        state = np.full(len(z) + 1, 0.05)
        moves = 1e-6 * np.eye(len(state))
        changes = [
            smoothed.derivative(state + move) - smoothed.derivative(state - move) for move in moves
        ]
        assert smoothed.jacobian(state) == approx(np.transpose(changes) / 2e-6, rel=1e-5, abs=1e-6)
