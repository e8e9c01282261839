"""Solves with the stage matrix: by its factors, or by GMRES if those are incomplete.

SciPy's GMRES is written in Python, so the compiled step could not call it.
"""

import math

from flowsim.compiled.jit import inlined, kernel
from flowsim.compiled.lanes import fill, largest, load, norms, store, total
from flowsim.core.arguments import Array
from flowsim.solvers.radau.blocks import solve
from flowsim.solvers.radau.matrix import apply
from flowsim.solvers.radau.workspace import Krylov, Work
from flowsim.solvers.system import System


@inlined
def _dot(first: Array, second: Array) -> float:
    even = odd = fill(0.0)
    for i in range(len(first) // 2):
        even += load(first, 2 * i) * load(second, 2 * i)
        odd += load(first, 2 * i + 1) * load(second, 2 * i + 1)
    for i in range(len(first) // 2 * 2, len(first)):
        even += load(first, i) * load(second, i)
    return total(even + odd)


@inlined
def _add(target: Array, keep: float, weight: float, source: Array) -> None:
    for i in range(len(target)):
        change = weight * load(source, i)
        store(target, i, change + keep * load(target, i) if keep != 0 else change)


@inlined
def _rotate(space: Krylov, k: int, length: float) -> None:
    """Keep the projected matrix triangular, now that it has a column k with ``length`` below."""
    column, rotations, residual = space.triangle[k], space.rotations, space.residual
    for j in range(k):
        c, s, upper, lower = rotations[j, 0], rotations[j, 1], column[j], column[j + 1]
        column[j], column[j + 1] = c * upper + s * lower, c * lower - s * upper
    size = math.sqrt(column[k] ** 2 + length**2)
    rotations[k, 0], rotations[k, 1], column[k] = column[k] / size, length / size, size
    residual[k], residual[k + 1] = rotations[k, 0] * residual[k], -rotations[k, 1] * residual[k]


@kernel
def _gmres(system: System, work: Work, vector: Array, share: float) -> int:
    """Preconditioned from the right, with no restart. Returns the number of products."""
    blocks, space = work.blocks, work.krylov
    basis, residual, count = space.basis, space.residual, 0
    scale = largest(norms(vector, 0, len(vector)))
    if not scale > 1e-305:
        return 0
    _add(basis[0], 0.0, 1 / scale, vector)
    residual[0] = length = first = math.sqrt(_dot(basis[0], basis[0]))
    while count < len(space.triangle) and abs(residual[count]) > share * first:
        _add(basis[count], 0.0, 1 / length, basis[count])
        _add(vector, 0.0, 1.0, basis[count])
        solve(blocks, vector)
        image = basis[count + 1]
        apply(system, work, vector, image)
        for j in range(count + 1):
            space.triangle[count, j] = _dot(image, basis[j])
            _add(image, 1.0, -space.triangle[count, j], basis[j])
        length = math.sqrt(_dot(image, image))
        _rotate(space, count, length)
        count += 1
    for k in range(count - 1, -1, -1):
        weight = residual[k] / space.triangle[k, k]
        for j in range(k):
            residual[j] -= weight * space.triangle[k, j]
        _add(vector, 1.0 if k < count - 1 else 0.0, scale * weight, basis[k])
    solve(blocks, vector)
    return count


@kernel
def solve_linear(system: System, work: Work, vector: Array, share: float) -> None:
    """Overwrite ``vector`` with a solution that leaves at most about this share of it."""
    if work.blocks.plan.is_complete:
        solve(work.blocks, vector)
    else:
        progress = work.progress[0]
        # Where components slide, a small residual can still hide enough error to spoil the step.
        products = _gmres(system, work, vector, share if progress.rejections < 2 else 1e-6)
        progress.products += products
        progress.unsolved += products == len(work.krylov.triangle)
