"""SciPy's methods as a `Stepper`, driven one step at a time so that a failure keeps its path.

Tolerances and smoothing are relative to r, which spans many decades. So the method restarts,
with new ones, whenever r has changed thirtyfold.
"""

import inspect
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from flowsim.compiled.jit import entry
from flowsim.compiled.patterns import full_pattern
from flowsim.compiled.tape import widen
from flowsim.core.arguments import Array, check_dense
from flowsim.core.silencing import silenced
from flowsim.definitions.flows.law import Law
from flowsim.results.path import Piece
from flowsim.solvers import control
from flowsim.solvers.control import Goal, Stop
from flowsim.solvers.growth import GrowthGuard, resolves_growth
from flowsim.solvers.smoothing import SmoothedSystem
from flowsim.solvers.system import System, field_at, field_jacobians, linearise

_RESCALE = 30.0
_RESTART_STEPS = 400  # LSODA can get stuck in its non-stiff mode

# Each step's interpolant is stored as the polynomial through these points of it.
_SAMPLES = (1 - np.cos(np.linspace(0, np.pi, 7))) / 2
_FIT = np.linalg.inv(np.vander(_SAMPLES, increasing=True))

# SciPy's failures become statuses, so its warnings of them say nothing new.
_SILENT = re.compile(r"scipy\.(integrate|linalg|_lib)\.|flowsim\.solvers\.")

_stays_in_basin = entry(control.stays_in_basin)
_resolves_growth = entry(resolves_growth)


class _Abandon(Exception):
    """Leaves a method in the middle of a step, where it could otherwise loop for ever."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class ScipyStepper:
    def __init__(
        self, method: str | type, system: System, law: Law, z: Array, rtol: float, budget: int
    ) -> None:
        import scipy.integrate

        self._method: Any = getattr(scipy.integrate, method) if isinstance(method, str) else method
        self._takes_jacobian = "jac" in inspect.signature(self._method).parameters
        self._law, self._rtol, self._budget = law, rtol, budget
        self._max_step, self._m = math.inf, system.drive_length
        self._last_step = self._turn = 0.0  # in τ; r changes wholly in one turn
        self.pieces: list[Piece] = []
        self.t = self.overshoot = self.crossing_error = 0.0
        self.evaluations, self.monotone = 0, False
        check_dense(len(system.gradient.outputs), f"the solver {self._method.__name__}")
        self._growth = GrowthGuard(full_pattern(self._m, self._m))
        self.error: Array = np.zeros(len(z))
        self.recentre(system, None, z)

    def close(self) -> None:
        pass

    def recentre(self, system: System, origin: Array | None, z: Array) -> None:
        self._system, self._origin = system, origin
        self._move_to(self.t, z.copy(), lambda y: self._law(y[: self._m]))

    def _move_to(self, t: float, z: Array, push: Callable[[Array], Array]) -> None:
        self.t, self.z = float(t), z
        self.signals, self._jacobian, *_ = linearise(self._system, self.t, z)
        self.velocity = field_at(self._system, self.t, self.signals, u := push(self.signals))
        self._feedback = (
            -self._jacobian[: self._m] @ field_jacobians(self._system, self.t, self.signals, u)[1]
        )
        self._noise = control.NOISE * (np.abs(self._jacobian) @ np.abs(z))
        self.size = math.hypot(*self.signals[: self._m])
        self.rounding = float(control.rounding_share(self.signals, self._noise, self._m, self.size))
        self.evaluations += 1

    def advance(self, goal: Goal) -> Stop:
        stop = self._reason(goal)
        with silenced(_SILENT):
            while stop == Stop.GOING:
                stop = self._run_at_this_scale(goal)
        return stop

    def _reason(self, goal: Goal) -> Stop:
        reason = Stop(
            control.reason_to_stop(goal, self.t, math.hypot(*self.z), self.size, self.rounding)
        )
        if reason != Stop.BELOW and not math.isfinite(
            self.size + self.velocity.sum() + self._jacobian.sum()
        ):
            return Stop.NON_FINITE
        return Stop.BUDGET if reason == Stop.GOING and self.evaluations >= self._budget else reason

    def _growing(self) -> Array:
        """|r| where it feeds its own growth, and so matters however small it is; elsewhere inf."""
        r = np.abs(self.signals[: self._m])
        return np.where((self._feedback.diagonal() < 0) & (r > 0), r, np.inf)

    def _scales(self, size: float) -> tuple[Array, Array]:
        """How far each component of z can move before r changes wholly, and each rᵢ's own scale."""
        slopes = np.abs(self._jacobian[: self._m])
        row_sizes = np.minimum(size, self._growing())
        lengths = np.fmin(
            (row_sizes[:, None] / slopes).min(axis=0), np.maximum(np.abs(self.z), 1.0)
        )
        return lengths, np.minimum(row_sizes, slopes @ lengths + np.abs(self.signals[: self._m]))

    def _start(self, goal: Goal) -> tuple[SmoothedSystem, Any]:
        size = self.size if goal.level >= 0 else goal.ceiling
        lengths, scales = self._scales(size)
        smoothing = max(3 * self._rtol, 1e-11)
        epsilon = (
            smoothing * (np.array([size / _RESCALE]) if self._law.by_norm else scales) + 1e-300
        )
        least_size = smoothing * size / _RESCALE if goal.level >= 0 else size
        smoothed = SmoothedSystem(
            self._system, self._law, np.append(self.z, self.t), epsilon, least_size
        )
        origin = np.zeros(len(smoothed.base))
        rates = np.abs(smoothed.derivative(origin))
        self._turn = turn = min(1 / (rates[:-1] / lengths).max(), 1e100)
        tolerance = max(0.03 * self._rtol, 3e-14)
        # BDF and Radau iterate to √tolerance of atol, and that much must still be above rounding.
        margin = 0.3 / math.sqrt(tolerance) if self._method.__name__ in ("BDF", "Radau") else 1.0
        floors = margin * np.append(
            control.NOISE * np.abs(self.z), self.rounding * rates[-1] * turn
        )
        atol = tolerance * np.append(lengths, self.t + rates[-1] * turn) + floors + 1e-305
        options: dict[str, Any] = {"rtol": tolerance, "atol": atol, "max_step": self._max_step}
        options["first_step"] = self._last_step = min(self._max_step, 1e-4 * turn)
        if self._takes_jacobian:
            options["jac"] = self._guarded(smoothed.jacobian, Stop.NON_FINITE)
        return smoothed, self._method(
            self._guarded(smoothed.derivative, None), 0.0, origin, 1e300, **options
        )

    def _guarded(
        self, function: Callable[[Array], Array], if_not_finite: Stop | None
    ) -> Callable[[float, Array], Array]:
        def guarded(_tau: float, state: Array) -> Array:
            if self.evaluations >= self._budget:
                raise _Abandon(Stop.BUDGET)
            self.evaluations += 1
            result = function(state)
            if if_not_finite is not None and not np.isfinite(result).all():
                raise _Abandon(if_not_finite)
            return result

        return guarded

    def _run_at_this_scale(self, goal: Goal) -> Stop:
        size, growing = self.size, self._growing()
        try:
            smoothed, solver = self._start(goal)
            for steps in range(_RESTART_STEPS if self._max_step == math.inf else 20):
                solver.step()
                if solver.status != "running" or not solver.step_size > 0:
                    return Stop.GOING if steps > 4 else Stop.STALLED  # a fresh start often helps
                self._last_step = solver.step_size
                if not np.isfinite(solver.y).all():
                    raise _Abandon(Stop.NON_FINITE)
                stop = self._take(smoothed, solver, goal)
                now = self._growing()
                rescale = goal.level >= 0 and not size / _RESCALE < self.size < size * _RESCALE
                has_grown = ((now > _RESCALE * growing) & (now < np.inf)).any()
                if stop != Stop.GOING or rescale or has_grown:
                    break
        except _Abandon as abandoned:
            return self._retry_shorter(abandoned.stop)
        self._max_step = 4 * self._max_step if self._max_step < 10 * self._last_step else math.inf
        return stop

    def _retry_shorter(self, failure: Stop) -> Stop:
        """A step that was unsafe, or left the domain, fails the run only if it was tiny."""
        self._max_step = 0.4 * self._last_step
        shortest = 1e-12 * self._turn if failure == Stop.NON_FINITE else 1e-300
        return Stop.GOING if failure != Stop.BUDGET and self._max_step > shortest else failure

    def _take(self, smoothed: SmoothedSystem, solver: Any, goal: Goal) -> Stop:
        """Adopt the solver's last step as far as the goal allows, unless it is unsafe."""
        from scipy.optimize import brentq

        dense, start, span = solver.dense_output(), solver.t_old, solver.t - solver.t_old

        def size_at(share: float) -> float:
            return math.hypot(*smoothed.signals(dense(start + share * span))[: self._m]) - goal.mark

        def time_to_spare(share: float) -> float:
            return goal.horizon - smoothed.base[-1] - dense(start + share * span)[-1]

        share, met = 1.0, None
        for event in (size_at, time_to_spare) if goal.mark > 0 else (time_to_spare,):
            if event(share) <= 0:
                share, met = brentq(event, 0.0, share, xtol=1e-14) if event(0.0) > 0 else 0.0, event
        samples = dense(start + share * span * _SAMPLES).T
        coefficients = _FIT @ (samples - samples[0])
        coefficients[0] = np.append(self.z, self.t)
        end, before = smoothed.base + samples[-1], dict(vars(self))
        self._move_to(
            goal.horizon if met is time_to_spare else max(end[-1], self.t), end[:-1], smoothed.push
        )
        if not self._is_safe(before, smoothed, samples[-1, -1] - samples[0, -1]):
            failure = Stop.STALLED if np.isfinite(self.signals).all() else Stop.NON_FINITE
            vars(self).update(before, evaluations=self.evaluations)
            raise _Abandon(failure)
        self.pieces.append(
            Piece(coefficients[None, :, -1], coefficients[None, :, :-1], self._origin)
        )
        if met is size_at:
            self.size = min(self.size, goal.mark)  # despite the rounding of z
        return self._reason(goal)

    def _is_safe(self, before: dict[str, Any], smoothed: SmoothedSystem, h: float) -> bool:
        slopes, moves = before["_jacobian"], widen(self.z - before["z"])
        changes = before["signals"], widen(self.signals), before["_noise"]
        scratch = np.empty((2 * len(slopes) + len(moves), 4))
        if not _stays_in_basin(
            full_pattern(*slopes.shape), slopes.ravel(), moves, *changes, scratch
        ):
            return False
        magnitudes = smoothed.magnitudes(self.signals)
        inertia = np.where(
            self.signals[: self._m] != 0, magnitudes / self._law.strength(magnitudes), -1.0
        )
        span, slack = (
            max(h, 1e-305) / control.growth_per_step(self._rtol),
            control.slack(self._system),
        )
        resolves = _resolves_growth(self._growth.test, self._feedback.ravel(), inertia, span, slack)
        self._growth.reraise()
        return resolves
