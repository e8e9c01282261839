"""A training run as a series of solves, each finer than the last, until two agree on the loss.

Local errors, carried along the path, would be cheaper. But they omit what the iteration leaves
unsolved, which dominates on long runs.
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
from flowsim.networks.plan import Options, choose_method, new_stepper, schedules
from flowsim.networks.solves import Record, Solve
from flowsim.networks.stepping import loss_floor
from flowsim.results.container import Tree
from flowsim.results.run import Status
from flowsim.results.training import COMPLETE

_FIRST_SHARE = 0.4  # of the budget, so that a second solve gets about as far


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

    def _plan(self, method: str) -> None:
        self.method = method
        plans = schedules(method, self._flow, self._options, self.x0.dtype)
        self._methods = dict(zip((True, False), plans, strict=False))
        self._schedules = {lead: plans[name] for lead, name in self._methods.items()}

    def _solves(self, lead: bool) -> list[Record]:
        return [record for record in self.records if record.lead == lead]

    @property
    def _is_last(self) -> bool:
        lead = self.records[-1].lead
        return len(self._solves(lead)) == len(self._schedules[lead].levels)

    def _gap(self, k: int, t: float, loss: float, other: Record) -> float:
        scale = max(abs(loss), loss_floor(self.initial_loss, self.x0.dtype))
        return abs(loss - other.loss_at(k, t)) / scale

    def _unrest(self, lead: bool) -> float:
        """How far one method's last two solves lie apart; inf if that is unknown."""
        if len(solves := self._solves(lead)) < 2 or solves[-1].status != solves[-2].status:
            return math.inf
        entries = enumerate(zip(solves[-1].t, solves[-1].loss, strict=True))
        gaps = [self._gap(k, t, loss, solves[-2]) for k, (t, loss) in entries if t]
        return max(gaps) if gaps and math.isfinite(sum(gaps)) else math.inf

    def _is_within(self, record: Record) -> bool:
        return all(error <= self._options.rtol for error in record.error)

    def _error(self, k: int, t: float, loss: float) -> float:
        """Of the running solve's k-th loss, relative to it."""
        if t == 0 or len(self.records) == 1:
            return math.nan if t else 0.0
        lead, earlier = self.records[-1].lead, self.records[-2]
        plan, own, others = self._schedules[lead], self._solves(lead), self._solves(not lead)
        if others:  # two methods can err alike, so each must also have all but come to rest
            if min(len(own), len(others)) < 2:
                return math.nan
            theirs = others[-1].loss_at(k, t)
            unrest = self._gap(k, t, loss, own[-2]), self._gap(k, t, theirs, others[-2])
            gap = self._gap(k, t, loss, others[-1])
            return float(np.max([plan.caution * gap, *np.divide(unrest, plan.gain)]))
        # A solve that was far off says little about the next.
        before = min(earlier.error[k], 30 * self._options.rtol) if k < len(earlier.error) else 0.0
        gap = self._gap(k, t, loss, earlier)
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
        record.evaluations.append(objective.evaluations - sum(r.spent for r in self.records[:-1]))
        record.loss.append(loss)
        record.error.append(error)
        record.t.append(t)
        if wants_to_stop:
            raise Halt(Status.STOPPED)

    def _begin_solve(self, record: Record) -> Solve:
        self.records.append(record)
        fineness = self._schedules[record.lead].levels[len(self._solves(record.lead)) - 1]
        flow, ramp = self._flow, 0.0 if record.lead else self._options.times[-1] / 50
        z0 = (
            torch.cat([self.x0, self.x0.new_zeros(len(flow.blocks) * len(self.x0))])
            if flow.blocks
            else self.x0
        )
        stepper = new_stepper(self._methods[record.lead], fineness, flow, self._objective, z0, ramp)
        return Solve(flow, self._objective, self._options, stepper, record)

    def _next_record(self) -> Record:
        """Of two methods, the one that is less sure of itself goes next."""
        return Record(
            lead=max(
                self._schedules, key=lambda lead: (self._unrest(lead), -len(self._solves(lead)))
            )
        )

    def _is_over(self) -> bool:
        *earlier, last = self.records
        if last.status == Status.STOPPED or self._is_last:
            return True
        if not earlier:
            return False
        patience = self._schedules[last.lead].patience
        has_failed_alike = [r.status for r in self.records[-patience:]] == [last.status] * patience
        if self._is_within(last) and (last.status in COMPLETE or has_failed_alike):
            return True
        # Two methods that have each come to rest, far apart, will never agree.
        unrest = max(self._unrest(True), self._unrest(False))
        return last.status == Status.BUDGET or unrest < min(
            self._options.rtol, max(last.error, default=0) / 5
        )

    @property
    def best(self) -> Record:
        """The last solve, unless it was cut short after one that was not.

        The second of two methods counts only once it is close, since its first solves are unstable.
        """
        *earlier, last = (
            record
            for record in self.records
            if record.lead
            or (record.status in COMPLETE and np.max([0, *record.error]) < 30 * self._options.rtol)
        )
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
            solve = self.solve = self.solve or self._begin_solve(self._next_record())
            is_first_of_many = len(self.records) == 1 and not self._is_last
            objective.budget = math.ceil(_FIRST_SHARE * budget) if is_first_of_many else budget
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
        record.spent = objective.evaluations - sum(other.spent for other in self.records[:-1])

    def snapshot(self) -> Tree:
        """Between two steps, or at the end."""
        return {
            "x0": self.x0.numpy(force=True),
            "x": self.x.numpy(force=True),
            "announced": self._announced,
            "records": [dataclasses.asdict(record) for record in self.records],
            "stepper": self.solve and self.solve.stepper.snapshot(),
        }

    def restore(self, tree: Tree, method: str) -> None:
        self._plan(method)  # the choice depends on the weights, which may have moved on
        self.records = [Record(**record) for record in tree["records"]]
        self.x, self._announced = torch.from_numpy(tree["x"]).to(self.x0), tree["announced"]
        self._objective.evaluations = sum(record.spent for record in self.records)
        if tree["stepper"] is not None:
            self.solve = self._begin_solve(self.records.pop())
            self.solve.stepper.restore(tree["stepper"])
