"""The Python face of the compiled integrator."""

import functools
import math
from collections.abc import Hashable
from typing import cast

import numpy as np

from flowsim.core.arguments import MAX_DENSE, Array
from flowsim.definitions.flows.law import Law
from flowsim.results.path import Piece
from flowsim.solvers.control import Goal, Stop
from flowsim.solvers.growth import GrowthGuard
from flowsim.solvers.path_compression import thinned
from flowsim.solvers.radau.blocks import new_blocks
from flowsim.solvers.radau.graph import tabulate
from flowsim.solvers.radau.layout import Layout, plan_layout
from flowsim.solvers.radau.steps import advance
from flowsim.solvers.radau.workspace import Work, allocate, clear
from flowsim.solvers.system import System, calls_python

# Python sees Ctrl-C only between calls, so each does about this many products of blocks.
_COST_OF_A_CALL = 1e8


_MOST_SPARE = 48  # components of the state, in a workspace that is kept for another run


@functools.lru_cache(maxsize=64)
def _spares(system: Hashable, law: Law) -> list[tuple[Layout, GrowthGuard, Work]]:
    return []


def _workspace(system: System, law: Law) -> tuple[Layout, GrowthGuard, Work]:
    table = tabulate(law, system.drive_length)
    layout = plan_layout(system.pattern, system.field.pattern, system.drive_length, table.group > 1)
    growth = GrowthGuard(layout.feedback)
    return layout, growth, allocate(system, table, layout, growth.test)


class RadauStepper:
    """A `Stepper`. Its arrays are views of the kernel's memory, and valid until it is closed."""

    def __init__(self, system: System, law: Law, z: Array, rtol: float, budget: int) -> None:
        self._system = system
        is_kept = len(z) <= _MOST_SPARE and not calls_python(system)
        self._spares = _spares(cast(Hashable, system), law) if is_kept else []
        try:
            self._memory = self._spares.pop()
        except IndexError:
            self._memory = _workspace(system, law)
        layout, self._growth, self._work = self._memory
        self._layout, self._progress = layout, self._work.progress[0]
        clear(self._work)
        self._progress["rtol"], self._progress["budget"], self._work.start.z[:] = rtol, budget, z
        self._origin: Array | None = None
        self._thinning = min(2000 * rtol, 2e-3) if len(system.gradient.outputs) > MAX_DENSE else 0.0
        start = self._work.start
        self.z, self.error, self.velocity = start.z, start.error, start.velocity
        self.signals = start.channels[: len(system.signals.outputs), 3]
        self.pieces: list[Piece] = []
        self.t = self.size = self.rounding = self.overshoot = self.crossing_error = 0.0
        self.evaluations, self.monotone = 0, False
        self._pace(layout.complete_cost if layout.first.is_complete else 40 * layout.product_cost)

    def close(self) -> None:
        self._spares.append(self._memory)

    def _pace(self, step_cost: float) -> None:
        most = 256 if self._work.blocks.plan.is_complete else 32
        self._steps_per_call = min(most, 1 + int(_COST_OF_A_CALL / (step_cost + 300 * len(self.z))))

    def _weigh_factors(self) -> None:
        """Change to complete factors, if GMRES just now cost more than they would, or failed."""
        layout, progress = self._layout, self._progress
        factorings, cost = max(int(progress["factorings"]), 1), layout.complete_cost
        is_slow = int(progress["products"]) * layout.product_cost > 1.5 * factorings * cost
        fails = progress["unsolved"] > factorings / 2 or factorings > 6 * progress["recorded"] + 30
        if is_slow or (fails and cost < math.inf):
            self._work = self._work._replace(blocks=new_blocks(layout.complete()))
            self._pace(layout.complete_cost)
        progress["products"] = progress["factorings"] = progress["unsolved"] = 0

    def advance(self, goal: Goal) -> Stop:
        progress, reason = self._progress, 0
        progress["landings"] = progress["overshoot"] = 0
        while not reason:
            times = np.empty((self._steps_per_call, 2))
            polynomials = np.empty((self._steps_per_call, 5, len(self.z)))
            progress["recorded"] = 0
            try:
                reason = advance(self._system, self._work, goal, times, polynomials)
            finally:
                steps, self.t, self.size, self.evaluations, *rest = progress.item()
                if steps:
                    piece = Piece(times[:steps].copy(), polynomials[:steps].copy(), self._origin)
                    self.pieces.append(thinned(piece, self._thinning) if self._thinning else piece)
            self._growth.reraise()
            if self._work.blocks.plan is self._layout.first and progress["products"]:
                self._weigh_factors()
        self.rounding, self.overshoot, self.crossing_error, self.monotone = rest[:4]
        return Stop(reason)

    def recentre(self, system: System, origin: Array, z: Array) -> None:
        self._system, self._origin = system, origin
        self.z[:] = z
        self._work.start.z_low.fill(0.0)
        self._work.start.observed_noise.fill(0.0)
        self._progress["ready"] = False
