"""Steps that follow the time and the loss, for the stabilised explicit methods.

Kinks and sliding coordinates make the gradient jump, so a local error estimate would see mostly
noise that hardly moves the loss. The next solve judges these steps instead. Each takes many
gradients, and waits for the device once.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from flowsim.definitions.flows.law import Law
from flowsim.networks.objective.loss import Objective
from flowsim.networks.solvers.fields import coupled_velocity, measured, push
from flowsim.networks.solvers.history import History
from flowsim.networks.solvers.stepper import (
    Reading,
    WeightStepper,
    first_span,
    keep_trying,
    longest_step,
    loss_floor,
)
from flowsim.results.container import Tree

COARSEST = 0.045  # the fineness of a first solve, at rtol 1e-3
MOST_STAGES = 200

_PROBE_EVERY = 25  # gradients
_SCALARS = ("t", "h", "floor", "curvature", "since_probe", "values")


class PacedStepper(WeightStepper):
    """A stepper, less its method. ``fineness`` is about a step's share of the time so far."""

    _margin: float  # of stability

    def __init__(
        self, objective: Objective, law: Law, coupling: float, z: Tensor, fineness: float
    ) -> None:
        self._objective, self._law, self._coupling = objective, law, coupling
        self._fineness, self._n, self._history = fineness, objective.weights.size, History(z)
        self._g, self._stiffest = z.new_zeros(self._n), z.new_zeros(self._n)
        self.t = self.h = self.floor = self.curvature = self.since_probe = 0.0
        self._push_size = 0.0  # ‖law(r)‖
        self.values: list[float] = []  # of the loss, latest first
        self.reading = Reading(*[math.nan] * 4)

    def _reach(self, rate: float) -> float:
        """The longest step that the method can take, where modes decay at up to this rate."""
        raise NotImplementedError

    def _try(self, h: float, rate: float) -> tuple[Tensor, Tensor, Tensor]:
        """A step's move, and the loss and gradient at its end."""
        raise NotImplementedError

    def _accept(self, t: float, move: Tensor) -> None:
        self._history.advance(t, move)

    def _velocity(self, z: Tensor, g: Tensor) -> Tensor:
        return coupled_velocity(self._law, self._coupling, g, z[self._n :])

    def _measure_push(self, g: Tensor, v: Tensor) -> Tensor:
        return vector_norm(torch.stack([vector_norm(push(self._law, r)) for r in (g, v)]))

    def _probe(self) -> Tensor:
        """One round of the power method on the Hessian. Returns the curvature found."""
        x, self.since_probe = self._history.z[: self._n], 0
        length = 1e-3 * vector_norm(x) + 1e-6
        change = self._objective.gradient(x.addcmul(self._stiffest, length))[1].sub_(self._g)
        size = vector_norm(change.nan_to_num_(0.0, 0.0, 0.0))
        self._stiffest = torch.where(size > 0, change.div_(size), self._stiffest)
        return size / length

    def _begin(self, limit: float) -> None:
        z = self._history.z
        loss, self._g = self._objective.gradient(z[: self._n])
        velocity = self._velocity(z, self._g)
        self.reading, span = first_span(
            self._objective, self._law, loss, self._g, z, velocity, limit
        )
        self.floor, self.values = loss_floor(self.reading.loss, z.dtype), [self.reading.loss]
        self._push_size = self._objective.agreed(self._measure_push(self._g, z[self._n :]))
        self._stiffest = torch.nn.functional.normalize(self._g, dim=0, eps=1e-30)
        self._probe()
        self.curvature, self.h = self._objective.agreed(self._probe()), 0.3 * self._fineness * span
        self._history.begin(velocity, self.h)

    def _fastest_rate(self) -> float:
        """ρ, from the law's mean gain. A gradient too small to change the loss cannot raise it."""
        reading, scale = self.reading, abs(self.reading.loss) + self.floor
        harmless = 0.01 * self._fineness * math.sqrt(self.curvature * scale) + 1e-30
        each = harmless if self._law.by_norm else harmless / math.sqrt(self._n)
        if reading.drive_size > harmless:
            gain = self._push_size**2 / (reading.dissipation + 1e-300)
        else:
            gain = self._law.strength(each) / each
        has_momentum = len(self._history.z) > self._n
        return float(self._margin * gain * max(self.curvature, has_momentum)) + 1e-300

    def _slope(self) -> float:
        """Of the loss, over the last step."""
        times, values = self._history.times, self.values
        if len(values) == 1:
            return -self.reading.dissipation
        return (values[0] - values[1]) / (times[0] - times[1])

    def _longest(self, h: float, loss: float, scale: float) -> float:
        """The step over which the loss bends by no more than the fineness allows."""
        span = self.t + h - max(self._history.times[1], 0)
        bend = abs((loss - self.values[0]) / h - self._slope()) * 2 / span
        rounding = 30 * torch.finfo(self._g.dtype).eps * scale / h**2
        return 2 * self._fineness * math.sqrt(scale / max(bend - rounding, 1e-300))

    def _attempt(self) -> bool:
        """Try a step, and set the size of the next."""
        rate, before = self._fastest_rate(), self._objective.evaluations
        h = min(self.h, self._reach(rate), longest_step(self._limits, self.t))
        self.h = 0.5 * h
        move, loss, g = self._try(h, rate)
        self.since_probe += self._objective.evaluations - before
        is_due = self.since_probe > _PROBE_EVERY or len(self.values) < 3
        probed = [self._probe()] if is_due else []
        old = self._history.z[self._n :]
        new = old + move[self._n :]
        more = torch.stack([old @ old / 2, new @ new / 2, self._measure_push(g, new), *probed])
        numbers = self._objective.agreed(torch.cat([measured(self._law, loss, g, new), more]))
        if not math.isfinite(sum(numbers)):
            raise FloatingPointError
        reading, self.curvature = Reading(*numbers[:4]), numbers[7] if is_due else self.curvature
        scale = min(abs(reading.loss), abs(self.reading.loss)) + self.floor
        longest = self._longest(h, reading.loss, scale)
        # The flow never raises its energy, so a rise beyond chatter is an instability.
        earlier, energy = self.reading.loss + numbers[4], reading.loss + numbers[5]
        slack = 0.1 * self._fineness**2 + 30 * torch.finfo(g.dtype).eps
        if energy > earlier + slack * max(scale, abs(energy)) or h > 3 * longest:
            self.since_probe = _PROBE_EVERY
            return False
        self.t, self._g, self.reading, self._push_size = self.t + h, g, reading, numbers[6]
        self._accept(self.t, move)
        self.values = [reading.loss, *self.values[:2]]
        self.h = min(1.5 * h, max(0.5 * h, longest), max(h, 1.5 * self._fineness * self.t))
        return True

    def step(self, limit: float) -> None:
        if not self._history.times:
            self._begin(limit)
        keep_trying(self._attempt, lambda: self.h > 1e-14 * self.t + 1e-100)

    def state_at(self, t: float) -> Tensor:
        return self._history.state_at(t)

    def snapshot(self) -> Tree:
        vectors = {"g": self._g.numpy(force=True), "stiffest": self._stiffest.numpy(force=True)}
        scalars = {name: getattr(self, name) for name in _SCALARS}
        return self._history.snapshot() | vectors | scalars | {"reading": np.array(self.reading)}

    def restore(self, tree: Tree) -> None:
        self._history.restore(tree)
        self._g, self._stiffest = (torch.from_numpy(tree[k]).to(self._g) for k in ("g", "stiffest"))
        self._push_size = self._objective.agreed(
            self._measure_push(self._g, self._history.z[self._n :])
        )
        self.reading = Reading(*tree["reading"].tolist())
        for name in _SCALARS:
            setattr(self, name, tree[name])
