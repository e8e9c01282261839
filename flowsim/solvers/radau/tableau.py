"""Radau IIA with three stages: order 5, L-stable and stiffly accurate.

Lane 0 is the start of the step, and lanes 1 to 3 are the stages. Each table here has rows of
four lanes.
"""

import numpy as np

from flowsim.compiled.jit import inlined
from flowsim.compiled.lanes import Lanes, Mask, lane, load
from flowsim.core.arguments import Array

_NODES = np.array([0.0, (4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])
NODES = _NODES[None]

# Row j holds the coefficient of θ^j in each Lagrange polynomial.
_BASIS = np.linalg.inv(np.vander(_NODES, increasing=True))
_STAGE_BASIS = np.linalg.inv(np.vander(_NODES[1:], increasing=True))
_BUTCHER = _NODES[1:, None] ** np.arange(1, 4) / np.arange(1, 4) @ _STAGE_BASIS

# Z = z + h·Σₖ COLLOCATION[k]·Fₖ
COLLOCATION = np.pad(_BUTCHER.T, (1, 0)).copy()

# Σₖ DENSE[k]·Fₖ holds the coefficients of θ to θ⁴ in (z(θ) − z)/h.
DENSE = (_BASIS / np.arange(1, 5)[:, None]).T.copy()
_POWERS = _BASIS.T.copy()

# F at the start, less the stages' extrapolation back to it.
DEFECT = np.append(1.0, -_STAGE_BASIS[0])[None]

# The real eigenpair of the Butcher matrix. Along it the stage matrix acts as 1 − h·γ·∂F/∂z.
_values, _vectors = np.linalg.eig(_BUTCHER)
_real = np.argmin(np.abs(_values.imag))
GAMMA = float(_values[_real].real)
FILTER = np.append(0.0, (_vectors[:, _real] / _vectors[2, _real]).real)[None]

IDENTITY = np.eye(4)


@inlined
def is_stage() -> Mask:
    return load(NODES, 0) > 0.0


@inlined
def combine(table: Array, x: Lanes) -> Lanes:
    early = load(table, 0) * lane(x, 0) + load(table, 1) * lane(x, 1)
    return early + (load(table, 2) * lane(x, 2) + load(table, 3) * lane(x, 3))


@inlined
def interpolate(samples: Lanes, theta: Lanes) -> Lanes:
    """The cubic through values at the four nodes, at four other points."""
    powers = combine(_POWERS, samples)
    return lane(powers, 0) + theta * (
        lane(powers, 1) + theta * (lane(powers, 2) + theta * lane(powers, 3))
    )
