"""What kind of critical point a run ended at."""

import numpy as np

from flowsim.arguments import Array
from flowsim.problems.curvature import equilibrated
from flowsim.results.run import Endpoint
from flowsim.solvers.system import System, jacobian_error


def classify(system: System, hessian: Array, governed: bool) -> Endpoint:
    """``governed`` is false where the Hessian vanishes at the end, so its small part means nothing."""
    used = np.zeros(len(hessian), dtype=bool)  # f is constant in the other variables
    used[system.gradient.entries[:, 0]] = True
    if not used.all():
        hessian = hessian[np.ix_(used, used)]
    if hessian.size == 0 or not np.isfinite(hessian).all():
        return Endpoint.UNKNOWN
    eigenvalues = np.linalg.eigvalsh(equilibrated(hessian)[0] if governed else hessian)
    noise = (100 * jacobian_error(system) if governed else 1e-6) * max(
        -eigenvalues[0], eigenvalues[-1]
    )
    if eigenvalues[0] < -noise:
        return Endpoint.SADDLE
    if system.gradient.constant or (governed and eigenvalues[0] > noise):
        return Endpoint.MINIMUM
    return Endpoint.UNKNOWN
