"""Radau IIA with three stages: order 5, L-stable and stiffly accurate.

Node 0 is the start of the step, and nodes 1 to 3 are the stages.
"""

import numpy as np

from flowsim.arguments import Array
from flowsim.compiled.jit import inlined

NODES = np.array([0.0, (4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])


def _lagrange_coefficients(nodes: Array) -> Array:
    """Row j holds the coefficient of θ^j in each Lagrange polynomial."""
    return np.linalg.inv(np.vander(nodes, increasing=True))


_STAGE_BASIS = _lagrange_coefficients(NODES[1:])
_BASIS = np.ascontiguousarray(_lagrange_coefficients(NODES))

# Z[s] = z + h·Σ COLLOCATION[s, k]·F[k], counting stages from 0.
COLLOCATION = NODES[1:, None] ** np.arange(1, 4) / np.arange(1, 4) @ _STAGE_BASIS

# z(θ) = z + h·Σ θ^(j+1)·DENSE[j, k]·F[k], over all four nodes.
DENSE = _BASIS / np.arange(1, 5)[:, None]

# F at the start, less the stages' extrapolation back to it.
DEFECT = np.concatenate([[1.0], -_STAGE_BASIS[0]])

# The real eigenpair of COLLOCATION. Along this vector the stage matrix acts as 1 − h·γ·∂F/∂z.
_values, _vectors = np.linalg.eig(COLLOCATION)
_real = np.argmin(np.abs(_values.imag))
GAMMA = float(_values[_real].real)
FILTER = np.array((_vectors[:, _real] / _vectors[2, _real]).real)


@inlined
def interpolate(samples: Array, column: int, theta: float) -> float:
    """The cubic through a column's values at the four nodes."""
    total = 0.0
    for k in range(4):
        weight = _BASIS[0, k] + theta * (
            _BASIS[1, k] + theta * (_BASIS[2, k] + theta * _BASIS[3, k])
        )
        total += weight * samples[k, column]
    return total
