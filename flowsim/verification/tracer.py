"""Samples V along runs of one flow on one problem."""

import numpy as np
from numpy.typing import ArrayLike

from flowsim.compiled import tape as tapes
from flowsim.core.arguments import Array
from flowsim.core.bounds import Inequality
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem
from flowsim.results.path import SAMPLES_PER_STEP
from flowsim.results.run import Run, Status
from flowsim.simulation.assembly import assembled
from flowsim.solvers.control import NOISE
from flowsim.verification.checks import descent_ratios
from flowsim.verification.lyapunov import Trace, lyapunov_tape, rates_of, trace


class Tracer:
    """``v0`` is the initial momentum, if any is given."""

    def __init__(self, flow: Flow, problem: Problem, n: int, v0: ArrayLike | None) -> None:
        self._flow, self._problem = flow, problem
        self._z0 = flow.initial_state(np.zeros(n), v0)
        self._lyapunov = lyapunov_tape(flow.lyapunov or (lambda _: 0), flow.form, n)
        self.reads_gap = bool((self._lyapunov.pattern.columns == len(self._z0) + n + 1).any())
        # Without f*, V is known only by integrating back from where a run settles.
        self.needs_end = self.reads_gap and problem.f_star is None

    def _final_gap(self, run: Run) -> float:
        """f − f* at the end of the path, if f* is known and that is more than rounding."""
        problem, x = self._problem, run.path.states(run.path.steps)[0, : run.dimension]
        if problem.f_star is None or problem.maximize:
            return 0.0
        if run.status == Status.SETTLED and problem.facts.mu is not None:
            return 0.0
        excess = problem.value(x) - problem.f_star
        scale = abs(problem.f_star) + np.abs(x) @ np.abs(problem.hessian(x)) @ np.abs(x)
        return excess if excess > 1e9 * NOISE * scale + run.setup.options["gtol"] else 0.0

    def __call__(self, run: Run, extra: ArrayLike = ()) -> Trace:
        positions = run.path.samples(extra, run.stop)
        with assembled(self._flow.form, self._problem, run.path.start) as assembly:
            return trace(assembly, self._flow, self._lyapunov, run, positions, self._final_gap(run))

    def closer(self, run: Run, coarse: Trace, inequality: Inequality) -> Trace:
        """The trace again, with more samples around the places where the margin is least."""
        tightest = coarse.positions[np.argsort(np.add(*descent_ratios(coarse, inequality)))[:4]]
        around = tightest[:, None] + np.linspace(-1, 1, 33) / SAMPLES_PER_STEP
        return self(run, np.clip(around, 0, run.path.steps))

    def at_starts(self, x: Array, gaps: Array) -> tuple[Array, Array]:
        """V and −V̇ at time 0, for a start in each row."""
        z = np.column_stack([x, np.tile(self._z0[x.shape[1] :], (len(x), 1))])
        with assembled(self._flow.form, self._problem, z[0]) as (system, *_):
            inputs = np.column_stack([z, tapes.values(system.gradient, x), 0 * gaps, gaps])
            return rates_of(system, self._flow.law, self._lyapunov, inputs, x)[:2]
