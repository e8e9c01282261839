"""torchdiffeq's methods as a `WeightStepper`.

It offers no single steps, and returns nothing when it fails. So a step here is one call of
``odeint``, over a stretch that costs a few hundred gradients.
"""

import math
import re

import torch
import torchdiffeq
from torch import Tensor

from flowsim.core.silencing import silenced
from flowsim.definitions.flows.declaration import Flow
from flowsim.networks.objective.loss import Halt, Objective
from flowsim.networks.solvers.fields import block_rates, drive, push
from flowsim.networks.solvers.stepper import Reading, WeightStepper, longest_step
from flowsim.results.container import Tree
from flowsim.results.run import Status

# With the gradients that a step of each takes.
ADAPTIVE = {
    "dopri8": 13,
    "dopri5": 6,
    "bosh3": 3,
    "fehlberg2": 2,
    "adaptive_heun": 1,
    "scipy_solver": 8,
}
FIXED_STEP = (
    "euler",
    "midpoint",
    "heun2",
    "heun3",
    "rk4",
    "explicit_adams",
    "implicit_adams",
    "fixed_adams",
)

_SILENT = re.compile(r"torchdiffeq\.|scipy\.integrate\.")  # a second solve judges the accuracy
_STRETCH = 200  # gradients for an adaptive method, and steps for the others
_CAREFUL_STRETCH = 2  # steps, so that a look at the curvature is never long overdue


def read(objective: Objective, flow: Flow, t: float, z: Tensor, loss: Tensor, g: Tensor) -> Reading:
    r = drive(flow, flow.form.state(t, z, g))
    return Reading(
        *objective.agreed(torch.stack([loss, g.norm(), r.norm(), r @ push(flow.law, r)]))
    )


class ExplicitStepper(WeightStepper):
    def __init__(
        self,
        objective: Objective,
        flow: Flow,
        method: str,
        z: Tensor,
        fineness: float,
        is_watched: bool,
    ) -> None:
        """``fineness`` is the tolerance of an adaptive method, or else the longest step.

        ``is_watched`` makes a stretch about one step, so that no threshold is passed unseen.
        """
        self._objective, self._flow, self._method = objective, flow, method
        self._fineness, self._is_watched = fineness, is_watched
        self._stretch = 2 * ADAPTIVE.get(method, 1) + 2 if is_watched else _STRETCH
        self.t, self._z, self._before = 0.0, z, (0.0, z)
        self._span = self._stretch * fineness if method in FIXED_STEP else math.nan
        self.reading, self._longest = Reading(*[math.nan] * 4), math.inf
        # Tiny initial weights must not be lost in the absolute tolerance.
        self._scale = min(0.01, objective.agreed(z.abs().max()) or 1.0)

    def _field(self, t: Tensor, z: Tensor) -> Tensor:
        flow = self._flow
        loss, g = self._objective.gradient(z[: self._objective.weights.size])
        self._last = z, loss, g
        return torch.cat(block_rates(flow, flow.form.state(t.double(), z, g)))

    def _norm(self, errors: Tensor) -> Tensor:
        return self._objective.shared(errors.square().mean().sqrt())

    def _solve(self, start: float, z: Tensor, end: float) -> Tensor:
        times = torch.tensor([start, end], dtype=torch.float64, device=z.device)
        if self._method in FIXED_STEP:
            steps = max(
                1, math.ceil((end - start) / min(self._fineness, self._longest) * (1 - 1e-9))
            )
            grid = torch.linspace(start, end, steps + 1, dtype=torch.float64, device=z.device)
            arguments: Tree = {"options": {"grid_constructor": lambda *_: grid}}
        else:
            # SciPy's default would form a dense Jacobian. The others interpolate poorly.
            options: Tree = {"max_step": self._longest} | (
                {"solver": "RK45"}
                if self._method == "scipy_solver"
                else {"step_t": times[1:], "norm": self._norm}
            )
            if self._is_watched and self._method != "scipy_solver":
                options["first_step"] = end - start
            atol = self._scale * self._fineness
            arguments = {"rtol": self._fineness, "atol": atol, "options": options}
        try:
            with silenced(_SILENT):
                states = torchdiffeq.odeint(self._field, z, times, method=self._method, **arguments)
        except AssertionError as error:
            if not str(error).startswith(("underflow in dt", "non-finite values in state")):
                raise
            is_finite = all(part.isfinite().all() for part in self._last)
            raise Halt(Status.STALLED if is_finite else Status.NON_FINITE) from None
        if len(states) < 2 or not states[1].isfinite().all():
            raise Halt(Status.NON_FINITE)
        return states[1].clone()

    def step(self, limit: float) -> None:
        if math.isnan(self._span):
            self._span = limit / (1e6 if self._is_watched else 4)
        self._longest = longest_step(self._limits, self.t)
        span = min(self._span, _CAREFUL_STRETCH * self._longest)
        end = limit if limit - self.t < 1.2 * span else self.t + span
        before = self._objective.evaluations
        self._before, self._z = (self.t, self._z), self._solve(self.t, self._z, end)
        if self._method in ADAPTIVE:
            ideal = (end - self.t) * self._stretch / (self._objective.evaluations - before)
            self._span = min(
                max(ideal, self._span) if end == limit and ideal > end - self.t else ideal,
                5 * self._span,
            )
        self.t, self.reading = end, read(self._objective, self._flow, end, *self._last)

    def state_at(self, t: float) -> Tensor:
        if t == self.t:
            return self._z
        return self._before[1] if t == self._before[0] else self._solve(*self._before, t)

    def snapshot(self) -> Tree:
        return {"t": self.t, "z": self._z.numpy(force=True), "span": self._span}

    def restore(self, tree: Tree) -> None:
        self.t, self._z, self._span = (
            tree["t"],
            torch.from_numpy(tree["z"]).to(self._z),
            tree["span"],
        )
