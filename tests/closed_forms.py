"""Exact results by quadrature, which share no code with flowsim."""

import math
from itertools import pairwise

import numpy as np
from scipy.integrate import quad


def phi(s, p, q, c1=1.0, c2=1.0):
    return c1 * s ** (1 / (p - 1)) + c2 * s ** (1 / (q - 1))


def tau(s, p, q, c1=1.0, c2=1.0):
    """∫₀ˢ dz/φ(z), in y = log z."""
    if s == 0:
        return 0.0
    theta, omega = (p - 2) / (p - 1), (2 - q) / (q - 1)

    def integrand(y):
        return math.exp(-np.logaddexp(math.log(c1) - theta * y, math.log(c2) + omega * y))

    top, knee = math.log(s), math.log(c1 / c2) / (theta + omega)
    bottom = min(top, knee) - 40 / theta
    cuts = {knee + side * 3.0**k for side in (-1, 1) for k in range(-2, 12)}
    edges = [bottom, *sorted(cut for cut in cuts if bottom < cut < top), top]
    pieces = pairwise(edges)
    return sum(quad(integrand, a, b, epsabs=0, epsrel=1e-11)[0] for a, b in pieces)


def diagonal_time(curvatures, x0, *law):
    """Of genflow on Σλᵢxᵢ²/2."""
    return max(tau(c * abs(x), *law) / c for c, x in zip(curvatures, x0, strict=True))


def descent_time(slope, start, end, p, q):
    """∫ dy/φ(|slope|) between two critical points. ``slope`` takes the distances to both."""
    width, total = abs(end - start), 0.0

    def from_start(s):
        return math.exp(s) / phi(slope(math.exp(s), width - math.exp(s)), p, q)

    def from_end(s):
        return math.exp(s) / phi(slope(width - math.exp(s), math.exp(s)), p, q)

    for part in (from_start, from_end):
        edges = math.log(width / 2) - np.array([700, 300, 100, 30, 10, 3, 0])
        total += sum(quad(part, a, b, epsrel=1e-11)[0] for a, b in pairwise(edges))
    return total
