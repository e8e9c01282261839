"""V and V̇ along a run, with their numerical errors.

V̇ comes from the vector field at each sampled state, never from differences along the path.
f − f* is the integral of the gradient back from the end of the run, so that it does not cancel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sympy

from flowsim.compiled import tape as tapes
from flowsim.compiled.symbolic import derivatives, symbol_array, symbolic_tape
from flowsim.compiled.tape import Tape
from flowsim.core.arguments import Array, InputError
from flowsim.definitions.flows.declaration import Flow, Form, State
from flowsim.definitions.flows.law import Law
from flowsim.results.run import Run
from flowsim.simulation.assembly import Assembly
from flowsim.solvers.control import NOISE
from flowsim.solvers.system import System, drives_and_rates, jacobian_error

_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(3)


class Trace(NamedTuple):
    """One entry for each sampled position on the path."""

    positions: Array
    t: Array
    z: Array
    gradient_size: Array
    gap: Array  # f − f*, or less if the run did not reach f*
    gap_error: Array
    v: Array
    v_error: Array
    descent: Array  # −V̇
    noise: Array  # the relative error of the gradient
    descent_error: Array


def lyapunov_tape(lyapunov: Callable[[State], Any], form: Form, n: int) -> Tape:
    """V as a function of (z, g, t, gap)."""
    d = n * (1 + len(form.blocks))
    inputs = symbol_array("s", d + n + 2)
    state = form.state(inputs[-2], inputs[:d], inputs[d:-2])
    state.gap = inputs[-1]
    try:
        v = [sympy.sympify(np.asarray(lyapunov(state)).item(), strict=True)]
        return symbolic_tape(v, list(inputs), derivatives(v, list(inputs)))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"lyapunov must give one number, using only + - * / ** @ and sums ({error})"
        ) from None


def row_lengths(rows: Array) -> Array:
    return np.hypot.reduce(rows, axis=1, initial=0.0)


def _hessian_products(gradient: Tape, x: Array, moves: Array, sizes: Array) -> tuple[Array, Array]:
    """H·move and |H|·size at each x, a few at a time to bound the memory."""
    if gradient.constant:
        hessian = tapes.jacobians(gradient, x[0])
        return moves @ hessian.T, sizes @ np.abs(hessian).T
    products, bounds = np.empty_like(moves), np.empty_like(sizes)
    for rows in np.array_split(
        np.arange(len(x)), 1 + min(len(x) - 1, x.size * x.shape[1] // 10**6)
    ):
        hessians = tapes.jacobians(gradient, x[rows])
        products[rows] = np.einsum("kij,kj->ki", hessians, moves[rows])
        bounds[rows] = np.einsum("kij,kj->ki", np.abs(hessians), sizes[rows])
    return products, bounds


def _rises(gradient: Tape, x: Array, g: Array, noise: Array) -> tuple[Array, Array]:
    """f(xₖ) − f(x_last) and its error, by Gauss's rule on each chord against Simpson's."""
    chords = x[:-1] - x[1:]
    slopes = np.array(
        [
            np.sum(tapes.values(gradient, x[1:] + (1 + node) / 2 * chords) * chords, axis=1)
            for node in _GAUSS_NODES
        ]
    )
    gauss = _GAUSS_WEIGHTS @ slopes / 2
    simpson = (np.sum((g[:-1] + g[1:]) * chords, axis=1) + 4 * slopes[1]) / 6
    errors = np.abs(gauss - simpson) + np.sum((noise[:-1] + noise[1:]) * np.abs(chords), axis=1)
    rises, total_errors = (np.append(np.cumsum(part[::-1])[::-1], 0.0) for part in (gauss, errors))
    return rises, total_errors


class Rates(NamedTuple):
    v: Array
    descent: Array  # −V̇
    drive_size: Array
    slopes: Array  # of V, in each input
    scales: Array  # the size of the terms in each input's own rate


def rates_of(system: System, law: Law, lyapunov: Tape, inputs: Array, x: Array) -> Rates:
    """For rows of (z, g, t, gap). The Hessian is taken at ``x``."""
    n = x.shape[1]
    g, t, d = inputs[:, -2 - n : -2], inputs[:, -2], inputs.shape[1] - 2 - n
    r, velocity = drives_and_rates(system, law, t[:, None], inputs[:, :d], g)
    slopes = tapes.jacobians(lyapunov, inputs)[:, 0]
    speed, turning, ones = velocity[:, :n], np.zeros((2, *g.shape)), np.ones(len(t))
    if slopes[:, d:-2].any():
        turning = np.array(_hessian_products(system.gradient, x, speed, np.abs(speed)))
    rates = np.column_stack([velocity, turning[0], ones, np.sum(g * speed, axis=1)])
    scales = np.column_stack(
        [np.abs(velocity), turning[1], ones, np.sum(np.abs(g * speed), axis=1)]
    )
    v, descent = tapes.values(lyapunov, inputs)[:, 0], -np.sum(slopes * rates, axis=1)
    return Rates(v, descent, row_lengths(r), slopes, scales)


def _blur(system: System, law: Law, lyapunov: Tape, inputs: Array, x: Array) -> Array:
    """The rounding of V and V̇, as it shows when the last bits of the state change.

    A user's formulas may cancel inside. One sample can agree by chance, so its neighbours count.
    """
    from scipy.ndimage import maximum_filter1d

    jitters = 1 + 4 * NOISE * np.random.default_rng(0).uniform(-1, 1, (4, *inputs.shape))
    found = [rates_of(system, law, lyapunov, inputs * jitter, x)[:2] for jitter in jitters]
    return 2 * maximum_filter1d(np.nan_to_num(np.ptp(found, axis=0)), 5, axis=1)


def trace(
    assembly: Assembly, flow: Flow, lyapunov: Tape, run: Run, positions: Array, final_gap: float
) -> Trace:
    """``positions`` increase, and include the end of the path and the start of its centred part."""
    system, n = assembly.system, run.dimension
    t = run.path.times(positions)
    origins, offsets = run.path.centred_states(positions)
    z = origins + offsets
    join = np.searchsorted(positions, run.path.centred_from) if assembly.drives_gradient else len(z)
    plain = slice(0, join + 1)

    x, sizes = z[:, :n].copy(), np.abs(z[:, :n])
    g = tapes.values(system.gradient, x)
    if join < len(z):
        x[join:], sizes[join:] = origins[join, :n], np.abs(offsets[join:, :n])
    modelled, noise = _hessian_products(system.gradient, x, offsets[:, :n], NOISE * sizes)
    gap, gap_error = np.zeros((2, len(z)))
    gap[plain], gap_error[plain] = _rises(system.gradient, z[plain, :n], g[plain], noise[plain])
    if join < len(z):
        delta = offsets[join:, :n]
        gap[join:] = np.sum(modelled[join:] * delta, axis=1) / 2
        gap_error[join:] = np.sum(noise[join:] * np.abs(delta), axis=1)
        gap[:join] += gap[join]
        gap_error[:join] += np.abs(g[join] - modelled[join]) @ np.abs(delta[0]) + NOISE * np.abs(
            g[join]
        ) @ np.abs(z[join, :n])
        g[join:] = modelled[join:]
        # What is left of the origin where the solution is 0 would hide the offsets.
        z[join:] = np.where(
            np.abs(origins[join:]) < 0.01 * np.abs(offsets[join]).max(), offsets[join:], z[join:]
        )
    gap += final_gap

    inputs = np.column_stack([z, g, t, gap])
    v, descent, drive_size, slopes, scales = rates_of(system, flow.law, lyapunov, inputs, x)
    errors = np.column_stack([NOISE * np.abs(z), noise, 0 * t, gap_error])
    relative = row_lengths(noise) / drive_size if noise.any() else 0 * t
    relative += 10 * jacobian_error(system)
    v_blur, descent_blur = (
        (0.0, 0.0) if assembly.drives_gradient else _blur(system, flow.law, lyapunov, inputs, x)
    )
    steepest = 1 + max(exponent for _, exponent in flow.law.terms)
    return Trace(
        positions=positions,
        t=t,
        z=z,
        gradient_size=row_lengths(g),
        gap=gap,
        gap_error=gap_error,
        v=v,
        v_error=np.nansum(np.abs(slopes) * errors, axis=1)
        + v_blur
        + 10 * jacobian_error(system) * np.abs(v),
        descent=descent,
        noise=row_lengths(noise) / row_lengths(g),
        descent_error=steepest * relative * np.abs(descent)
        + jacobian_error(system) * np.nansum(np.abs(slopes) * scales, axis=1)
        + descent_blur,
    )
