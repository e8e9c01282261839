"""A training run as a series of solves, each finer than the last, until they agree on the loss.

Following the error along one solve would be cheaper. But that misses what a stiff iteration leaves
unsolved, and the abrupt errors of a steep law.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flowsim.flows.declaration import Flow
from flowsim.networks.modes import evaluating
from flowsim.networks.objective import Halt, Objective
from flowsim.networks.plan import SOLVERS, Method, Options, choose_method, new_stepper, schedule
from flowsim.networks.solves import Record, Solve
from flowsim.networks.stepping import loss_floor
from flowsim.results.container import Tree
from flowsim.results.run import Status
from flowsim.results.training import COMPLETE

_WITNESS_SHARE = 0.4  # of the budget, so that a finer solve gets about as far


class Observers(NamedTuple):
    metrics: Mapping[str, Callable[[nn.Module], Any]]
    callback: Callable[[float, nn.Module], Any] | None


def _is_yes(answer: Any) -> bool:
    """True in Python, NumPy or torch. A callback may well return something else by accident."""
    return (answer.tolist() if hasattr(answer, "tolist") else answer) is True


class Course:
    """
    Attributes:
        records: One for each solve so far.
        x: The weights at the end of the solve that `best` gives.
    """

    def __init__(
        self,
        flow: Flow,
        objective: Objective,
        options: Options,
        observers: Observers,
        x0: Tensor,
    ) -> None:
        self._flow, self._objective, self._options = flow, objective, options
        self._observers = observers
        self.x0 = self.x = x0
        self.initial_loss = objective.checked_start(x0)
        self.records: list[Record] = []
        self.solve: Solve | None = None
        self._announced = 0  # the times at which the callback has been called
        self._plan(choose_method(flow, options, objective, x0))

    def _plan(self, method: Method) -> None:
        self.method = method
        self._schedule = schedule(method, self._flow, self._options, self.x0.dtype)

    @property
    def _is_last(self) -> bool:
        return len(self.records) == len(self._schedule.levels)

    @property
    def _is_witness(self) -> bool:
        return len(self.records) <= self._schedule.witnesses

    @property
    def _spent_before(self) -> int:
        """The gradients of the solves before the running one."""
        return sum(record.spent for record in self.records[:-1])

    def _is_within(self, record: Record) -> bool:
        return all(error <= self._options.rtol for error in record.error)

    def _error(self, k: int, t: float, loss: float) -> float:
        """Of the running solve's k-th loss, relative to it."""
        if t == 0 or self._is_witness:
            return math.nan if t else 0.0
        plan, earlier = self._schedule, self.records[-2]
        scale = max(abs(loss), loss_floor(self.initial_loss, self.x0.dtype))
        others = self.records[:-1] if len(self.records) == plan.witnesses + 1 else [earlier]
        gap = float(np.max([abs(loss - other.loss_at(k, t)) for other in others])) / scale
        # A solve that was far off says little about the next.
        before = min(earlier.error[k], 30 * self._options.rtol) if k < len(earlier.error) else 0.0
        return max(plan.caution * gap, before / plan.gain if before > 0 else 0.0)

    def _output(self, t: float, z: Tensor) -> None:
        objective, (metrics, callback), record = self._objective, self._observers, self.records[-1]
        x, k = z[: len(self.x0)], len(record.t)
        if not math.isfinite(loss := objective.value(x)):
            raise Halt(Status.NON_FINITE)
        error = self._error(k, t, loss)
        is_trusted = error <= self._options.rtol and self._is_within(record)
        is_due = callback is not None and k >= self._announced and (is_trusted or self._is_last)
        if metrics or is_due:
            objective.install(x)
        with evaluating(objective.model):
            measured = {name: float(metric(objective.model)) for name, metric in metrics.items()}
            wants_to_stop = (
                callback is not None and is_due and _is_yes(callback(t, objective.model))
            )
        self._announced += is_due
        for name, value in measured.items():
            record.metrics.setdefault(name, []).append(value)
        record.evaluations.append(objective.evaluations - self._spent_before)
        record.loss.append(loss)
        record.error.append(error)
        record.t.append(t)
        if wants_to_stop:
            raise Halt(Status.STOPPED)

    def _begin_solve(self, record: Record) -> Solve:
        self.records.append(record)
        flow, fineness = self._flow, self._schedule.levels[len(self.records) - 1]
        z0 = (
            torch.cat([self.x0, self.x0.new_zeros(len(flow.blocks) * len(self.x0))])
            if flow.blocks
            else self.x0
        )
        stepper = new_stepper(self.method, fineness, flow, self._objective, z0)
        return Solve(flow, self._objective, self._options, stepper, record)

    def _is_over(self) -> bool:
        last = self.records[-1]
        if last.status == Status.STOPPED or self._is_last:
            return True
        if self._is_witness:
            return False
        patience = self._schedule.patience
        has_failed_alike = [r.status for r in self.records[-patience:]] == [last.status] * patience
        is_settled = self._is_within(last) and (last.status in COMPLETE or has_failed_alike)
        return is_settled or last.status == Status.BUDGET

    @property
    def best(self) -> Record:
        """The last solve, unless it was cut short after one that was not."""
        *earlier, last = self.records
        is_cut = last.status in (Status.BUDGET, Status.INTERRUPTED)
        return earlier[-1] if is_cut and earlier and earlier[-1].status in COMPLETE else last

    @property
    def status(self) -> Status:
        if self.records[-1].status == Status.INTERRUPTED:
            return Status.INTERRUPTED
        is_doubtful = self._options.confirm and not self._is_within(self.best)
        return (
            Status.UNCONFIRMED
            if is_doubtful and self.best.status in COMPLETE
            else Status(self.best.status)
        )

    def run(self, pause: Callable[[], None]) -> None:
        objective, budget = self._objective, self._options.max_evaluations
        while self.solve is not None or not self.records or not self._is_over():
            solve = self.solve = self.solve or self._begin_solve(Record())
            share = _WITNESS_SHARE / self._schedule.witnesses * budget
            is_rationed = self._is_witness and not self._is_last
            objective.budget = self._spent_before + math.ceil(share) if is_rationed else budget
            try:
                solve.run(self._output, pause)
            finally:
                self.take_stock()
            if solve.record.status == Status.INTERRUPTED:
                return
            self.solve = None
            del solve  # its memory is free before the next one begins

    def take_stock(self) -> None:
        """Bring the running solve's record, and the weights, up to date."""
        if (solve := self.solve) is None:
            return
        record, objective = solve.record, self._objective
        if record.status in COMPLETE:
            record.final_time = record.t[-1]
        else:
            record.final_time = min(solve.stepper.t, self._options.times[-1])
        if self.best is record:
            budget, objective.budget = objective.budget, math.inf
            self.x = solve.stepper.state_at(record.final_time)[: len(self.x0)].clone()
            objective.budget = budget
        record.spent = objective.evaluations - self._spent_before

    def snapshot(self) -> Tree:
        """Between two steps, or at the end."""
        return {
            "x0": self.x0.numpy(force=True),
            "x": self.x.numpy(force=True),
            "announced": self._announced,
            "has_kinks": self.method.has_kinks,
            "records": [dataclasses.asdict(record) for record in self.records],
            "stepper": self.solve and self.solve.stepper.snapshot(),
        }

    def restore(self, tree: Tree, method: str) -> None:
        """A run that was begun by a method that is no longer offered starts again."""
        self.x, self._announced = self.x0, tree["announced"]
        if method not in SOLVERS:
            self._plan(choose_method(self._flow, self._options, self._objective, self.x0))
        else:  # the choice depends on the weights, which may have moved on
            self._plan(Method(method, tree.get("has_kinks", False)))
            names = [field.name for field in dataclasses.fields(Record)]
            *self.records, running = (Record(*map(record.get, names)) for record in tree["records"])
            self._objective.evaluations = sum(r.spent for r in (*self.records, running))
            self.x, self.solve = torch.from_numpy(tree["x"]).to(self.x0), self._begin_solve(running)
            self.solve.stepper.restore(tree["stepper"])
