"""A training run as a series of solves, each finer than the last, until they agree on the loss.

Following the error along one solve would be cheaper. But that misses what a stiff iteration leaves
unsolved, and the abrupt errors of a steep law.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from flowsim.definitions.flows.declaration import Flow
from flowsim.networks.objective.loss import Halt, Objective
from flowsim.networks.objective.modes import evaluating
from flowsim.networks.objective.precision import callers_precision, with_older_flags
from flowsim.networks.objective.purity import Purity
from flowsim.networks.solvers.growth import step_limits
from flowsim.networks.solvers.stepper import Limits, loss_floor
from flowsim.networks.training.agreement import estimated_error
from flowsim.networks.training.plan import (
    SOLVERS,
    Options,
    SolverChoice,
    choose_method,
    growth_per_step,
    new_stepper,
    outgrows_sweeps,
    schedule,
)
from flowsim.networks.training.plateaus import Lookout, Plateau
from flowsim.networks.training.solves import Solve, SolveLog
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


class Refinement:
    """
    Attributes:
        records: One for each solve so far.
        abandoned: The gradients of the solves that were given up at a plateau.
        x: The weights at the end of the solve that `best` gives.
    """

    def __init__(
        self,
        flow: Flow,
        objective: Objective,
        options: Options,
        observers: Observers,
        purity: Purity,
        x0: Tensor,
    ) -> None:
        self._flow, self._objective, self._options = flow, objective, options
        self._observers, self._purity = observers, purity
        self.x0 = self.x = x0
        self.initial_loss = purity.initial_loss
        self.records: list[SolveLog] = []
        self.solve: Solve | None = None
        self._announced = 0  # the times at which the callback has been called
        self.abandoned, self._floor = 0, loss_floor(self.initial_loss, x0.dtype)
        self._passed_times = set(options.times[:-1])
        self._lookout = Lookout(flow, objective, options, self._floor)
        self._plan(choose_method(flow, options, objective, x0))

    def _plan(self, method: SolverChoice) -> None:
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
        return self.abandoned + sum(record.spent for record in self.records[:-1])

    def _is_within(self, record: SolveLog) -> bool:
        return all(error <= self._options.rtol for error in record.error)

    def _observe(self, t: float, tells: bool) -> tuple[dict[str, float], bool]:
        """The metrics, and whether the callback asks to stop."""
        (metrics, callback), model = self._observers, self._objective.model
        with evaluating(model):
            measured = {
                name: float(with_older_flags(functools.partial(metric, model)))
                for name, metric in metrics.items()
            }
            if callback is None or not tells:
                return measured, False
            with callers_precision():
                return measured, self._objective.anyone(_is_yes(callback(t, model)))

    def _output(self, t: float, z: Tensor) -> None:
        objective, (metrics, callback), record = self._objective, self._observers, self.records[-1]
        x, k = z[: len(self.x0)], len(record.t)
        if not math.isfinite(loss := objective.value(x)):
            raise Halt(Status.NON_FINITE)
        error = estimated_error(
            self.records[:-1], self._schedule, k, t, loss, self._floor, self._options.rtol
        )
        is_trusted = error <= self._options.rtol and self._is_within(record)
        is_due = callback is not None and k >= self._announced and (is_trusted or self._is_last)
        assert self.solve is not None
        self._lookout.watch(
            self.method,
            self.solve,
            t,
            z,
            loss,
            may_stand=is_trusted or self._is_last,
            is_told=is_due,
        )
        if metrics or is_due:
            objective.install(x)
        measured, wants_to_stop = self._observe(t, is_due)
        if wants_to_stop or t not in self._passed_times:
            self._purity.check_again(x)
        self._announced += is_due
        for name, value in measured.items():
            record.metrics.setdefault(name, []).append(value)
        record.evaluations.append(objective.evaluations - self._spent_before)
        record.loss.append(loss)
        record.error.append(error)
        record.t.append(t)
        if wants_to_stop:
            raise Halt(Status.STOPPED)

    def _limits(self, t: float, z: Tensor) -> Limits:
        options = self._options
        growth = growth_per_step(options, len(self.records) - 1)
        first_time = options.times[0] or options.times[1]
        limits = step_limits(self._flow, self._objective, growth, first_time, t, z)
        if outgrows_sweeps(self.method, options, limits, t):
            raise Plateau
        return limits

    def _begin_solve(self, record: SolveLog) -> Solve:
        self.records.append(record)
        flow, objective, method = self._flow, self._objective, self.method
        x0 = self.x0.to(objective.widest) if method.is_careful else self.x0
        z0 = torch.cat([x0, x0.new_zeros(len(flow.blocks) * len(x0))]) if flow.blocks else x0
        fineness = self._schedule.levels[len(self.records) - 1]
        stepper = new_stepper(method, fineness, flow, objective, self._options, z0)
        limit = self._limits if method.is_careful else None
        return Solve(flow, objective, self._options, stepper, record, limit)

    def _begin_again_with_care(self) -> None:
        self.abandoned, self.records, self.x = self._objective.evaluations, [], self.x0
        name = "inertial" if self.method.is_careful else self.method.name
        self._plan(SolverChoice(name, self.method.has_kinks, is_careful=True))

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
    def best(self) -> SolveLog:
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
            solve = self.solve = self.solve or self._begin_solve(SolveLog())
            share = _WITNESS_SHARE / self._schedule.witnesses * (budget - self.abandoned)
            is_rationed = self._is_witness and not self._is_last
            objective.budget = self._spent_before + math.ceil(share) if is_rationed else budget
            try:
                solve.run(self._output, pause)
            except Plateau:
                self.solve = None
                self._begin_again_with_care()
            finally:
                self.take_stock()
            if self.solve and solve.record.status == Status.INTERRUPTED:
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
            self.x = solve.stepper.state_at(record.final_time)[: len(self.x0)].to(
                self.x0.dtype, copy=True
            )
            objective.budget = budget
        record.spent = objective.evaluations - self._spent_before

    def snapshot(self) -> Tree:
        """Between two steps, or at the end."""
        return {
            "x0": self.x0.numpy(force=True),
            "x": self.x.numpy(force=True),
            "announced": self._announced,
            "has_kinks": self.method.has_kinks,
            "care": [self.method.is_careful, self.abandoned, self._lookout.cleared],
            "records": [dataclasses.asdict(record) for record in self.records],
            "stepper": self.solve and self.solve.stepper.snapshot(),
        }

    def restore(self, tree: Tree, method: str) -> None:
        """A run that was begun by a method that is no longer offered starts again."""
        self.x, self._announced = self.x0, tree["announced"]
        if method not in SOLVERS:
            self._plan(choose_method(self._flow, self._options, self._objective, self.x0))
        else:  # the choice depends on the weights, which may have moved on
            is_careful, self.abandoned, self._lookout.cleared = tree.get("care", (False, 0, 0.0))
            self._plan(SolverChoice(method, tree.get("has_kinks", False), is_careful))
            names = [field.name for field in dataclasses.fields(SolveLog)]
            *self.records, running = (
                SolveLog(*map(record.get, names)) for record in tree["records"]
            )
            self._objective.evaluations = self.abandoned + sum(
                r.spent for r in (*self.records, running)
            )
            self.x, self.solve = torch.from_numpy(tree["x"]).to(self.x0), self._begin_solve(running)
            self.solve.restore(tree["stepper"])
