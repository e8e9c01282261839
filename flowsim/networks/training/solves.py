"""One solve of a training run: stepping through the output times until something stops it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowsim.definitions.flows.declaration import Flow
from flowsim.networks.objective.loss import Halt, Objective
from flowsim.networks.solvers.fields import block_rates
from flowsim.networks.solvers.stepper import Limits, WeightStepper
from flowsim.networks.training.plan import Options
from flowsim.networks.training.thresholds import Thresholds
from flowsim.results.container import Tree
from flowsim.results.run import Status

_MAX_READINGS = 2000


@dataclass
class SolveLog:
    """What a solve has found so far. The lists up to ``metrics`` have an entry for each time."""

    t: list[float] = field(default_factory=list)
    loss: list[float] = field(default_factory=list)
    error: list[float] = field(default_factory=list)
    evaluations: list[int] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    readings: list[list[float]] = field(default_factory=list)  # a time, then a `Reading`
    status: str = Status.INTERRUPTED
    final_time: float = 0.0
    final_slope: float = math.nan  # of the loss, where a threshold stopped the solve
    spent: int = 0
    batch: int = 0
    limits: list[Any] | None = None  # a careful solve's `Limits`

    def loss_at(self, k: int, t: float) -> float:
        """At another solve's k-th time. Thresholds stop two solves at slightly different ones."""
        if k < len(self.t) and self.t[k] == t:
            return self.loss[k]
        return self.loss[-1] + self.final_slope * (t - self.t[-1]) if self.t else math.nan


class Solve:
    def __init__(
        self,
        flow: Flow,
        objective: Objective,
        options: Options,
        stepper: WeightStepper,
        record: SolveLog,
        limit: Callable[[float, Tensor], Limits] | None,
    ) -> None:
        self._flow, self._objective, self._options = flow, objective, options
        self.stepper, self.record = stepper, record
        self._n = objective.weights.size
        self._chosen_batch, self._limit = -1, limit
        self._thresholds = Thresholds(flow, objective, options, stepper)

    def _choose_batch(self) -> float:
        """Returns when the next one is due."""
        options, samples, record = self._options, self._objective.samples, self.record
        if options.batch_size is None or options.batch_time is None:
            return math.inf
        if self.stepper.t >= (record.batch + 1 - 1e-9) * options.batch_time:
            record.batch += 1
        if record.batch != self._chosen_batch:
            batches = math.ceil(samples.size / options.batch_size)
            epoch, place = divmod(record.batch, batches)
            order = np.random.default_rng([options.seed, epoch]).permutation(samples.size)
            rows = torch.from_numpy(np.array_split(order, batches)[place]).to(
                samples.targets.device
            )
            self._objective.batch, self._chosen_batch = samples.part(rows), record.batch
        return (record.batch + 1) * options.batch_time

    def _limit_step(self) -> None:
        stepper, record = self.stepper, self.record
        if self._limit is None:
            return
        limits = Limits(*record.limits) if record.limits else None
        if limits is None or limits.steps_left <= 0 or stepper.t > 2 * limits.age:
            limits = self._limit(stepper.t, stepper.state_at(stepper.t))
            stepper.heed(limits)
        record.limits = list(limits._replace(steps_left=limits.steps_left - 1))

    def restore(self, tree: Tree) -> None:
        if self.record.limits:
            self.stepper.heed(Limits(*self.record.limits))
        self.stepper.restore(tree)

    def _note_reading(self) -> None:
        readings = self.record.readings
        readings.append([self.stepper.t, *self.stepper.reading])
        if len(readings) > _MAX_READINGS:
            del readings[1:-1:2]

    def _run(self, output: Callable[[float, Tensor], None], pause: Callable[[], None]) -> Status:
        stepper, record, times = self.stepper, self.record, self._options.times
        start = stepper.t
        while True:
            met = (
                self._thresholds.first(start, min(stepper.t, times[-1]), record.readings)
                if stepper.t > start or not stepper.t
                else None
            )
            end = met[0] if met else stepper.t
            while len(record.t) < len(times) and (t := times[len(record.t)]) <= end:
                output(t, stepper.state_at(t))
            if met:
                self._stop_at(end, output)
                return met[1]
            if len(record.t) == len(times):
                return Status.HORIZON
            pause()
            start, limit = stepper.t, times[len(record.t)]
            due = self._choose_batch()
            self._limit_step()
            stepper.step(due if due < limit * (1 - 1e-12) else limit)
            self._note_reading()

    def _stop_at(self, t: float, output: Callable[[float, Tensor], None]) -> None:
        z = self.stepper.state_at(t)
        g, signs = self._objective.gradient(z[: self._n])[1], self._objective.weights.signs
        velocity = block_rates(self._flow, self._flow.form.state(t, z, g))[0]
        self.record.final_slope = self._objective.agreed(
            velocity @ (g if signs is None else signs * g)
        )
        if t not in self.record.t[-1:]:
            output(t, z)

    def run(self, output: Callable[[float, Tensor], None], pause: Callable[[], None]) -> None:
        """``output`` adds an entry to the record. ``pause`` is called between steps."""
        record = self.record
        try:
            record.status = self._run(output, pause)
        except Halt as halt:
            record.status = halt.status
        except KeyboardInterrupt:
            record.status = Status.INTERRUPTED
