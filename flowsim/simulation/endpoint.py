"""What kind of critical point a run ended at."""

import math

import numpy as np
from scipy.linalg import lapack

from flowsim.arguments import Array
from flowsim.problems.curvature import equilibrated
from flowsim.results.run import Endpoint
from flowsim.solvers.system import System, jacobian_error


def classify(system: System, hessian: Array, governed: bool) -> Endpoint:
    """``governed`` is false where the Hessian vanishes at the end; its small part is noise."""
    rows = system.gradient.entries[:, 0]
    if len(rows) < hessian.size and len(used := np.unique(rows)) < len(hessian):
        hessian = hessian[np.ix_(used, used)]  # f is constant in the other variables
    if hessian.size == 0 or not math.isfinite(hessian.sum()):
        return Endpoint.UNKNOWN
    eigenvalues = lapack.dsyev(equilibrated(hessian)[0] if governed else hessian, compute_v=False)[
        0
    ]
    noise = (100 * jacobian_error(system) if governed else 1e-6) * max(
        -eigenvalues[0], eigenvalues[-1]
    )
    if eigenvalues[0] < -noise:
        return Endpoint.SADDLE
    if system.gradient.constant or (governed and eigenvalues[0] > noise):
        return Endpoint.MINIMUM
    return Endpoint.UNKNOWN
