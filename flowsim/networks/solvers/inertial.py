"""For rough fields: x moves at a velocity that tracks the flow's through an α-β filter.

Each stage costs one gradient. With F the flow's velocity, and k the stage's length,

    x ← x + k·(m + k·a/2 + γ·r),   r ← F(x) − (m + k·a),   m ← m + k·a + α·r,   a ← a + β·r/k.

That is of order 2 for any gains, and the Adams-Bashforth method at α = β = 1, γ = 0. Lower gains
are stable up to the stretch k·ρ = (4 − 2α − β)/(α + 2γ), where ρ is the fastest rate of decay.

Under a law that is not linear, the speed along kinks depends on how a method chatters across them.
Stages that swing freely, as Runge-Kutta-Chebyshev's do, err however short they are. Here γ damps
the swing, as Nesterov's look-ahead does, so that the path is that of plain small steps.
"""

import math

import torch
from torch import Tensor

from flowsim.definitions.flows.law import Law
from flowsim.networks.objective.loss import Objective
from flowsim.networks.solvers.curvature import blocks
from flowsim.networks.solvers.fields import on_graph, push
from flowsim.networks.solvers.step_control import COARSEST, MOST_STAGES, PacedStepper
from flowsim.results.container import Tree

_LAG = 1.6  # a stage's stretch over the stages of a step, if undamped
_FALL = 0.004  # the most that a stage of a first solve takes off the loss, as a share


def _gains(stretch: float, damping: float) -> tuple[float, float, float]:
    """α, β and γ. The first two lie on Benedict and Bordner's curve, β = α²/(2 − α)."""
    undamped = stretch + 2 * damping * (stretch - 1)
    ratio = 4 / (math.sqrt(undamped**2 + 8) + undamped)
    alpha = 2 * ratio / (1 + ratio)
    return alpha, alpha * ratio, damping * alpha * (1 - 1 / stretch)


class InertialStepper(PacedStepper):
    def __init__(
        self,
        objective: Objective,
        law: Law,
        coupling: float,
        z: Tensor,
        fineness: float,
        has_kinks: bool,
    ) -> None:
        super().__init__(objective, law, coupling, z, fineness)
        exponent, refinement = min(max(law.lowest_exponent, 0.1), 1.0), COARSEST / fineness
        # A sliding coordinate's rate has no bound, so finer solves allow for faster ones. They are
        # also damped more, so that their gap shows what chatter does.
        self._margin = 1.5 / exponent**0.7 * max(refinement, 1.0) ** (1 - 0.6 * exponent**2)
        self._damping = abs(1 - law.lowest_exponent) * (2.5 * refinement**0.25 if has_kinks else 1)
        self._fall = _FALL / refinement**1.6 if has_kinks else math.inf
        # Rows of m, a and −r; with momentum also of a smoothed v and its slope.
        self._tracks = self._tried = z.new_zeros(1 + 2 * len(z) // self._n, self._n)
        self._greatest = 0.0  # |loss|

    def _begin(self, limit: float) -> None:
        super()._begin(limit)
        x_rate, *v_rate = self._velocity(self._history.z, self._g).view(-1, self._n)
        self._tracks[0] = x_rate
        if v_rate:
            self._tracks[4] = v_rate[0]

    def _reach(self, rate: float) -> float:
        return _LAG * MOST_STAGES**2 / (rate * (1 + 2 * self._damping))

    def _stage_count(self, h: float, rate: float) -> int:
        """The filter must lag by less than a step.

        A path forks at kinks while the loss falls fast, so no stage may take much of that fall.
        """
        self._greatest = max(self._greatest, abs(self.reading.loss))
        fall = min(h * abs(self._slope()) / (self._greatest + 1e-300), 1.0) / self._fall
        return math.ceil(max(MOST_STAGES * math.sqrt(h / self._reach(rate)), fall, 1))

    def _follow_momentum(self, v: Tensor, g: Tensor, k: float, alpha: float, beta: float) -> None:
        """v needs no gradient of its own, so it is implicit. At α = β = 1 this is BDF2."""
        reach = k / (alpha + beta / 2)
        for block in blocks(self._n):
            smoothed, slope = self._tried[3:, block]
            w = smoothed.add_(slope, alpha=k).add(g[block], alpha=reach * self._coupling)
            w.sub_(slope, alpha=reach)
            v[block] = w.sub_(on_graph(self._law, w, reach, 2)[0], alpha=reach)
            surprise = w.sub_(smoothed)
            smoothed.add_(surprise, alpha=alpha)
            slope.add_(surprise, alpha=beta / k)

    def _try(self, h: float, rate: float) -> tuple[Tensor, Tensor, Tensor]:
        count = self._stage_count(h, rate)
        k = min(h / count, 1e15)
        alpha, beta, gamma = _gains(max(k * rate, 1.0), self._damping)
        self._tried = self._tracks.clone()
        (m, a, excess), (x, start) = self._tried[:3], self._history.z.tensor_split([self._n])
        moves = torch.zeros_like(self._history.z)
        move, v = moves.tensor_split([self._n])
        for _ in range(count):
            move.add_(m, alpha=k).add_(a, alpha=k * k / 2).sub_(excess, alpha=k * gamma)
            loss, g = self._objective.gradient(x + move)
            torch.add(push(self._law, g), m.add_(a, alpha=k), out=excess)
            if len(v):
                self._follow_momentum(v, g, k, alpha, beta)
                excess.add_(v, alpha=self._coupling)
            m.sub_(excess, alpha=alpha)
            a.sub_(excess, alpha=beta / k)
        v.sub_(start)
        return moves, loss, g

    def _accept(self, t: float, move: Tensor) -> None:
        super()._accept(t, move)
        self._tracks = self._tried

    def snapshot(self) -> Tree:
        own = {"tracks": self._tracks.numpy(force=True), "greatest": self._greatest}
        return super().snapshot() | own

    def restore(self, tree: Tree) -> None:
        super().restore(tree)
        self._tracks.copy_(torch.from_numpy(tree["tracks"]))
        self._greatest = tree["greatest"]
