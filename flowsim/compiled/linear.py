"""Dense linear algebra for kernels. Matrices are stored by columns: ``matrix[j]`` is column j."""

import math

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from flowsim.arguments import Array
from flowsim.compiled.jit import call_address, inlined, kernel

DGETRF = get_cython_function_address("scipy.linalg.cython_lapack", "dgetrf")

# Below this order a plain loop beats the overhead of LAPACK.
_LAPACK_ORDER = 24


@inlined
def norm(vector: Array, start: int, stop: int) -> float:
    """‖vector[start:stop]‖, also where the squares overflow or underflow."""
    total = 0.0
    for i in range(start, stop):
        total += vector[i] * vector[i]
    return math.sqrt(total) if 1e-280 < total < 1e280 else _scaled_norm(vector, start, stop)


@kernel
def _scaled_norm(vector: Array, start: int, stop: int) -> float:
    total = 0.0
    for i in range(start, stop):
        total = math.hypot(total, vector[i])
    return total


@inlined
def multiply(matrix: Array, vector: Array, product: Array) -> None:
    for i in range(matrix.shape[1]):
        product[i] = 0.0
    for j in range(matrix.shape[0]):
        for i in range(matrix.shape[1]):
            product[i] += matrix[j, i] * vector[j]


@inlined
def _eliminate(matrix: Array, k: int) -> None:
    size = np.uintp(len(matrix))
    below = np.uintp(k + 1)  # unsigned, or the test for negative indices blocks vectorisation
    for i in range(below, size):
        matrix[k, i] /= matrix[k, k]
    for j in range(below, size):
        multiplier = matrix[j, k]
        if multiplier != 0:
            for i in range(below, size):
                matrix[j, i] -= matrix[k, i] * multiplier


@kernel
def factor(matrix: Array, pivots: NDArray[np.int32], dgetrf: int) -> None:
    """LU with row pivoting, in place and in LAPACK's format. ``pivots`` has two spare slots."""
    size = len(matrix)
    if size >= _LAPACK_ORDER:
        pivots[size] = size
        order, info = pivots[size:].ctypes.data, pivots[size + 1 :].ctypes.data
        call_address(dgetrf, (order, order, matrix.ctypes.data, order, pivots.ctypes.data, info))
        return
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            if abs(matrix[k, i]) > abs(matrix[k, best]):
                best = i
        pivots[k] = best + 1
        if best != k:
            for j in range(size):
                matrix[j, k], matrix[j, best] = matrix[j, best], matrix[j, k]
        _eliminate(matrix, k)


@kernel
def solve(matrix: Array, pivots: NDArray[np.int32], vector: Array) -> None:
    """Overwrite ``vector`` with the solution, given the result of `factor`."""
    size = len(matrix)
    for k in range(size):
        other = pivots[k] - 1
        vector[k], vector[other] = vector[other], vector[k]
    for k in range(size):
        known = vector[k]
        for i in range(np.uintp(k + 1), np.uintp(size)):
            vector[i] -= matrix[k, i] * known
    for k in range(size - 1, -1, -1):
        vector[k] = known = vector[k] / matrix[k, k]
        for i in range(k):
            vector[i] -= matrix[k, i] * known


@kernel
def has_positive_minors(matrix: Array) -> bool:
    """Whether every leading minor is positive: definiteness, if symmetric. Overwrites it."""
    for k in range(len(matrix)):
        if not matrix[k, k] > 0:
            return False
        _eliminate(matrix, k)
    return True
