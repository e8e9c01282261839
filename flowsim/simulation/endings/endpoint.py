"""What kind of critical point a run ended at."""

import math

import numpy as np

from flowsim.core.matrices import Matrix, is_positive_definite, shifted
from flowsim.results.run import Endpoint
from flowsim.solvers.system import System, jacobian_error


def classify(system: System, hessian: Matrix, governed: bool) -> Endpoint:
    """``governed`` is false where the Hessian vanishes at the end; its small part is noise."""
    sizes = np.abs(hessian.diagonal())
    if np.count_nonzero(sizes) < len(sizes):
        used = np.flatnonzero(np.diff(system.gradient.pattern.starts))
        if not len(used):
            return Endpoint.UNKNOWN
        hessian = hessian[np.ix_(used, used)]  # f is constant in the other variables
        sizes = np.where(sizes[used] > 0, sizes[used], 1.0 if governed else 0.0)
    noise = (
        sizes * (200 * jacobian_error(system)) if governed else 1e-6 * abs(hessian).max() + 1e-300
    )
    is_constant = system.gradient.constant
    if is_positive_definite(shifted(hessian, noise if is_constant else -noise)):
        return Endpoint.MINIMUM if is_constant or governed else Endpoint.UNKNOWN
    is_saddle = math.isfinite(hessian.sum()) and not is_positive_definite(shifted(hessian, noise))
    return Endpoint.SADDLE if is_saddle else Endpoint.UNKNOWN
