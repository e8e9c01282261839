"""The slowest start at each distance from a centre, and how its time grows with the distance."""

import contextlib
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from flowsim.core.arguments import Array, StartOutsideDomain
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.results.run import Run, Status
from flowsim.results.search import Growth
from flowsim.results.setup import Setup
from flowsim.simulation.single import run_from, unless_interrupted
from flowsim.verification.worst_case.ascent import climb, random_directions, unit

_HIDDEN = 1e-10  # of the centre's size: a nearer start is mostly rounding
_BUDGET = "A run's budget ran out at t = {:.6g}; it grows with effort, up to max_evaluations."


class Timed(NamedTuple):
    time: float  # for a run that did not settle, as far as it got; −inf outside the domain
    offset: Array
    failure: str = ""
    run: Run | None = None


def trend(distances: Array, times: Array) -> tuple[Growth, float | None]:
    """From the time gained for each decade of distance: does that die away geometrically?"""
    decades = np.log10(distances[-5:])
    gains = np.diff(times[-5:]) / np.diff(decades)
    if len(gains) < 3:
        return Growth.UNKNOWN, None
    if np.abs(np.diff(times[-2:])).max() <= 1e-5 * times[-1]:
        return Growth.LEVELS_OFF, float(times[-1])
    if (gains <= 0).any():
        return Growth.UNKNOWN, None
    if gains[-1] >= 0.9999 * gains[-2]:
        return Growth.KEEPS_GROWING, None
    from scipy.optimize import brentq

    def decay(first: int) -> float:
        """The s for which limit − c·exp(−s·decades) fits three times in a row."""
        (near, far), ratio = np.diff(decades)[first:][:2], gains[first + 1] / gains[first]

        def misfit(s: float) -> float:
            return -math.expm1(-s * far) / far / (math.expm1(s * near) / near) - ratio

        return brentq(misfit, 1e-9, 600 / near) if ratio < 0.9999 else 0.0

    # A time that grows as log log distance also gains ever less, with s in inverse proportion.
    slowing = math.sqrt(max(decades[1] / decades[-2], 0.3)) if decades[1] > 0 else 0.8
    if not (s := decay(len(gains) - 2)) >= slowing * decay(0) > 0:
        return Growth.UNKNOWN, None
    rest = (times[-1] - times[-2]) / math.expm1(s * (decades[-1] - decades[-2]))
    return Growth.LEVELS_OFF, float(times[-1] + rest)


class Explorer:
    """
    Attributes:
        slowest: For each distance so far, the slowest run that settled, or else any.
        stuck: Likewise, the longest that did not.
        latest: The last run, which Ctrl-C may have cut short.
    """

    def __init__(
        self, flow: Flow, problem: Problem, setup: Setup, centre: Array, effort: int, seed: int
    ) -> None:
        self.flow, self.problem, self._setup, self.centre = flow, problem, setup, centre
        self._effort, self._rng = effort, np.random.default_rng(seed)
        self.slowest: dict[float, Timed] = {}
        self.stuck: dict[float, Timed] = {}
        self.latest: Run | None = None
        self.runs = self.untimed = self._dearest = 0
        self._telling = self._telling_directions()

    def _telling_directions(self) -> Array:
        """The axes, the diagonal, and the directions in which the problem curves least and most."""
        n = len(self.centre)
        directions = [*np.eye(n)[:6], np.ones(n)]
        with contextlib.suppress(ValueError, ArithmeticError):
            directions += list(np.linalg.eigh(self.problem.hessian(self.centre))[1].T[[0, -1]])
        both = unit(np.vstack([directions, np.negative(directions)]))
        return np.unique(both[np.isfinite(both).all(axis=1)], axis=0)

    def sparing(self, setup: Setup, factor: int = 1) -> Setup:
        """A run that fails spends its whole budget, so that follows the runs that have settled."""
        usual = factor * self._effort * max(20_000, 10 * self._dearest)
        budget = min(setup.options["max_evaluations"], usual)
        return dataclasses.replace(setup, options=setup.options | {"max_evaluations": budget})

    def _time(self, offset: Array) -> Timed:
        try:
            run = run_from(self.flow, self.problem, self.sparing(self._setup), self.centre + offset)
        except (StartOutsideDomain, ArithmeticError) as error:
            return Timed(-math.inf, offset, str(error))
        self.runs, self.latest = self.runs + 1, run
        self.untimed += unless_interrupted(run).status != Status.SETTLED
        if run.status != Status.SETTLED:
            return Timed(
                run.duration,
                offset,
                _BUDGET.format(run.stop_time) if run.status == Status.BUDGET else run.message,
            )
        self._dearest = max(self._dearest, run.evaluations)
        return Timed(run.duration, offset, run=run)

    def _note(self, distance: float, timed: Timed) -> float:
        table = self.stuck if timed.failure else self.slowest
        if distance not in table or timed.time > table[distance].time:
            table[distance] = timed
        return -math.inf if timed.failure else timed.time

    def _leaders(self) -> list[Array]:
        ranked = sorted(self.slowest.values(), key=lambda timed: -timed.time)
        return [unit(timed.offset) for timed in ranked]

    def survey(self, distance: float) -> None:
        """Try a few directions, unless the first ones nearly all fail."""
        if distance < _HIDDEN * np.abs(self.centre).max():
            message = "Rounding hides so small an offset from the centre."
            self.stuck[distance] = Timed(-math.inf, 0 * self.centre, message)
            return
        fresh = random_directions(len(self.centre), 4 * self._effort, self._rng)
        telling = self._rng.permutation(self._telling)[: 6 * self._effort]
        failures = 0
        for k, direction in enumerate(_distinct([*self._leaders()[:1], *fresh, *telling]), 1):
            timed = self._time(distance * direction)
            self._note(distance, timed)
            failures += bool(timed.failure) and timed.time > -math.inf
            if failures >= 3 and 2 * failures > k:
                break
        if 2 * failures > k:
            self.slowest.pop(distance, None)

    def refine(self) -> None:
        """At the slowest distance, screen many directions and climb from the best few."""
        if not self.slowest:
            return
        n, longest = len(self.centre), max(timed.time for timed in self.slowest.values())
        distance = max(d for d, timed in self.slowest.items() if timed.time >= (1 - 1e-5) * longest)
        fresh = random_directions(n, min(30 * (n - 1) ** 2, 200) * self._effort, self._rng)
        directions = _distinct([*self._leaders(), *self._telling, *fresh])
        limit = self.untimed + 10 * self._effort  # a run that fails has spent its whole budget

        def score(offset: Array) -> float:
            return self._note(distance, self._time(offset)) if self.untimed < limit else -math.inf

        scores = [score(distance * direction) for direction in directions]
        peaks: list[Array] = []
        for direction in directions[np.argsort(np.negative(scores))]:
            if len(peaks) < 3 * self._effort and all(direction @ peak < 0.95 for peak in peaks):
                peaks.append(direction)
        inner = None if distance == max(self.slowest) else (min(self.slowest), max(self.slowest))
        for peak in peaks:
            climb(score, distance * peak, 45 * min(n, 8) - 50 + 60 * bool(inner), self._rng, inner)

    def along_slowest(self) -> tuple[Array, Array]:
        """Distances, and the times there in the slowest direction."""
        direction, distances = self._leaders()[0], sorted(self.slowest)
        times = np.array([self._note(d, self._time(d * direction)) for d in distances])
        return np.array(distances)[times > 0], times[times > 0]


def _distinct(directions: list[Array]) -> Array:
    rows = np.array(directions)
    return rows[np.sort(np.unique(rows.round(9) + 0.0, axis=0, return_index=True)[1])]
