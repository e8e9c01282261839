"""The Python face of the compiled integrator."""

import math

import numpy as np

from flowsim.arguments import Array
from flowsim.flows.law import Law
from flowsim.results.path import Piece
from flowsim.solvers.control import Goal, Stop
from flowsim.solvers.radau.graph import tabulate
from flowsim.solvers.radau.steps import advance
from flowsim.solvers.radau.workspace import allocate
from flowsim.solvers.system import System


class RadauStepper:
    """A `Stepper`. Its arrays are views of the kernel's memory."""

    def __init__(self, system: System, law: Law, z: Array, rtol: float, budget: int) -> None:
        self._system = system
        self._work = allocate(system, tabulate(law, system.drive_length), z)
        self._progress = progress = self._work.progress[0]
        progress["rtol"], progress["budget"] = rtol, budget
        # Python sees Ctrl-C only between calls, so each call does a bounded amount of arithmetic.
        self._steps_per_call = min(256, 1 + 10**8 // len(self._work.stages.matrix) ** 3)
        self._origin: Array | None = None
        start = self._work.start
        self.z, self.error, self.velocity = start.z, start.error, start.velocity
        self.signals = start.channels[: len(system.signals.outputs), 3]
        self.pieces: list[Piece] = []
        self.t = self.size = self.rounding = self.overshoot = 0.0
        self.evaluations = 0

    def advance(self, goal: Goal) -> Stop:
        progress, reason = self._progress, 0
        progress["landings"] = progress["overshoot"] = 0
        while reason == Stop.GOING:
            times = np.empty((self._steps_per_call, 2))
            polynomials = np.empty((self._steps_per_call, 5, len(self.z)))
            progress["recorded"] = 0
            try:
                reason = advance(self._system, self._work, goal, times, polynomials)
            finally:
                if steps := int(progress["recorded"]):
                    piece = Piece(times[:steps].copy(), polynomials[:steps].copy(), self._origin)
                    self.pieces.append(piece)
                self.t, self.size = float(progress["t"]), float(progress["size"])
                self.evaluations = int(progress["evaluations"])
        self.rounding, self.overshoot = float(progress["rounding"]), float(progress["overshoot"])
        return Stop(reason)

    @property
    def crossing_error(self) -> float:
        drive = self._work.start.jacobian[:, : self._system.drive_length]
        shift = math.hypot(*(self.error @ drive))
        return shift / (math.hypot(*(self.velocity @ drive)) + 1e-305) if shift else 0.0

    def recentre(self, system: System, origin: Array, z: Array) -> None:
        self._system, self._origin = system, origin
        self.z[:] = z
        self._work.start.z_low.fill(0.0)
        self._work.start.observed_noise.fill(0.0)
        self._progress["ready"] = False
