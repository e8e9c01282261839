"""The options of a training run, checked, and the solves that they call for."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowsim.core.arguments import InputError, array, count, look_up, number
from flowsim.definitions.flows.declaration import Flow
from flowsim.networks.objective import kinks
from flowsim.networks.objective.loss import Objective
from flowsim.networks.solvers.bdf import DEAREST_SWEEP, BdfStepper
from flowsim.networks.solvers.explicit import ADAPTIVE, FIXED_STEP, ExplicitStepper
from flowsim.networks.solvers.fields import momentum_coupling
from flowsim.networks.solvers.inertial import InertialStepper
from flowsim.networks.solvers.step_control import COARSEST
from flowsim.networks.solvers.stepper import Limits, WeightStepper, longest_step

MAX_TIMES = 100_000
_MAX_SOLVES, _MAX_REFINEMENTS = 7, 10  # for torchdiffeq's methods, and for ours
_OWN = ("bdf", "inertial")
SOLVERS = (*_OWN, *ADAPTIVE, *FIXED_STEP)
_SLIDING, _STEEP = 0.3, 0.7  # exponents of a law
_GROWTH = 0.2  # e-folds in a step of a first careful solve, at rtol 1e-3
_FEW_WEIGHTS = 100  # the implicit solver soon learns the whole Hessian of so few
_TIGHTEST_RTOL = {torch.float32: 1e-5, torch.float64: 1e-9}


def _optional(check: Any, name: str, value: Any, *limits: float) -> Any:
    return None if value is None else check(name, value, *limits)


@dataclass
class Options:
    """Those arguments of `train` that decide its result."""

    times: Any
    weight_decay: float
    rtol: float
    solver: str
    step_size: float | None
    confirm: bool
    target_loss: float | None
    gtol: float | None
    max_evaluations: int
    batch_size: int | None
    batch_time: float | None
    seed: int

    def __post_init__(self) -> None:
        times = self.times
        self.times = array(
            "times", times.tolist() if isinstance(times, Tensor) else times, 1
        ).tolist()
        if self.times[0] < 0 or (np.diff(self.times) <= 0).any() or len(self.times) > MAX_TIMES:
            raise InputError(
                f"times must increase strictly, from 0 or later, and number at most {MAX_TIMES:,}"
            )
        self.weight_decay = number("weight_decay", self.weight_decay)
        if self.weight_decay < 0:
            raise InputError(f"weight_decay must not be negative, as {self.weight_decay:g} is")
        self.rtol = number("rtol", self.rtol, 0, 0.5)
        if self.solver == "chebyshev":
            raise InputError(
                "the solver 'chebyshev' was removed, since it could settle on a wrong curve; "
                "use 'inertial', or leave the choice to 'auto'"
            )
        look_up("solver", self.solver, dict.fromkeys(["auto", *SOLVERS]))
        self.step_size = _optional(number, "step_size", self.step_size, 0)
        if self.step_size and self.solver not in FIXED_STEP:
            raise InputError(f"step_size goes with a fixed-step solver: {', '.join(FIXED_STEP)}")
        self.target_loss = _optional(number, "target_loss", self.target_loss)
        self.gtol = _optional(number, "gtol", self.gtol, 0)
        self.max_evaluations = count("max_evaluations", self.max_evaluations, 1, 10**18)
        self.batch_size = _optional(count, "batch_size", self.batch_size)
        self.batch_time = _optional(number, "batch_time", self.batch_time, 0)
        if (self.batch_size is None) != (self.batch_time is None):
            raise InputError("give both batch_size and batch_time, or neither")
        if self.batch_size and (self.gtol, self.target_loss) != (None, None):
            raise InputError(
                "gtol and target_loss need the full data; with batches, stop by a callback"
            )
        self.seed = count("seed", self.seed, 0, 2**53)


class SolverChoice(NamedTuple):
    name: str
    has_kinks: bool = False  # known only where the method needs it
    is_careful: bool = False  # once a plateau has been found

    @property
    def is_ours(self) -> bool:
        return self.name in _OWN


class Schedule(NamedTuple):
    """The solves to try, and how to judge them.

    Attributes:
        levels: The fineness of each.
        caution: A solve's error, over its gap to the one before.
        gain: The most that one refinement is believed to divide the error by. A gap that closes
            faster is a coincidence.
        patience: How many must fail alike, since a coarse one may merely be unstable.
        witnesses: How many earlier solves each is held against.
    """

    levels: list[float]
    caution: float
    gain: float
    patience: int = 2
    witnesses: int = 1


def _fixed_steps(options: Options) -> Schedule:
    if step := options.step_size:  # the step that was asked for gives the result, so it comes last
        return Schedule([step / 2, step], 2.0, math.inf)
    gaps = np.diff([0, *options.times])
    longest = min(options.times[-1] / 100, options.batch_time or math.inf, gaps.max())
    levels = [float(longest) / 2**k for k in range(2 * _MAX_SOLVES)]
    return Schedule(levels, 1.0, 16.0, patience=_MAX_SOLVES)


def _exponent(flow: Flow) -> float:
    """The lower it is, the sooner single coordinates slide."""
    return 1.0 if flow.law.by_norm else flow.law.lowest_exponent


def choose_method(flow: Flow, options: Options, objective: Objective, x0: Tensor) -> SolverChoice:
    # Our own solvers need a Hessian that is symmetric and lasts.
    is_plain = objective.weights.signs is None and not options.batch_size
    suits_ours = is_plain and momentum_coupling(flow) is not None
    if options.solver in _OWN and not suits_ours:
        raise InputError(
            f"the solver {options.solver} takes no games or mini-batches, and only flows of the "
            "form of genflow or genflow-m; use solver='auto'"
        )
    if options.solver not in ("auto", "inertial"):
        return SolverChoice(options.solver)
    if not suits_ours and flow.law.jump and not flow.law.by_norm:
        return SolverChoice("euler")  # error control would chase every switch of a sign
    if not suits_ours:
        return SolverChoice("bosh3" if options.rtol > 1e-4 else "dopri5")
    if options.solver == "auto" and options.max_evaluations < 100:
        return SolverChoice("bdf")
    has_kinks = kinks.has_kinks(objective, x0)
    if options.solver != "auto":
        return SolverChoice(options.solver, has_kinks)
    is_rough = has_kinks or (_exponent(flow) < _SLIDING and len(x0) > _FEW_WEIGHTS)
    # An explicit method's chatter would keep the gradient above gtol.
    return SolverChoice("inertial" if is_rough and not options.gtol else "bdf", has_kinks)


def outgrows_sweeps(method: SolverChoice, options: Options, limits: Limits, t: float) -> bool:
    """Whether a tiny weight has so high a gain that explicit steps follow it far more cheaply."""
    stiffness = longest_step(limits, t) / 2 * limits.curvature * limits.top_gain
    may_change = method.name == "bdf" and options.solver == "auto" and not options.gtol
    return may_change and stiffness > DEAREST_SWEEP


def check_tolerance(rtol: float, dtype: torch.dtype) -> None:
    if rtol < (tightest := _TIGHTEST_RTOL[dtype]):
        advice = "; for more, use model.double()" if dtype == torch.float32 else ""
        raise InputError(f"rtol must be at least {tightest:g} in {dtype}, not {rtol:g}{advice}")


def _paced(flow: Flow, rtol: float, has_kinks: bool) -> Schedule:
    first = min(COARSEST * math.sqrt(rtol / 1e-3), 0.2)
    levels, exponent = [first / 2**k for k in range(_MAX_REFINEMENTS)], flow.law.lowest_exponent
    if has_kinks and exponent < _SLIDING:  # forks lie so close that coarse solves often share one
        levels = levels[1:]
    # The error that chatter causes falls more slowly than the step.
    return Schedule(levels, 2.0 if exponent < _STEEP else 1.0, 4.0)


def schedule(method: SolverChoice, flow: Flow, options: Options, dtype: torch.dtype) -> Schedule:
    rtol = options.rtol
    if method.name == "bdf":
        # Under a steep law, steps shrink fast with the tolerance. Under a mild one a finer solve
        # costs little more, and must be much finer to err less where the iteration sets the steps.
        first, ratio, gain = (24, 3, 4.0) if _exponent(flow) < _STEEP else (18, 6, 6.0)
        levels = [min(first * rtol, 0.1) / ratio**k for k in range(_MAX_REFINEMENTS)]
        plan = Schedule(levels, 2.0 if _exponent(flow) < _SLIDING else 1.0, gain)
    elif method.name == "inertial":
        plan = _paced(flow, rtol, method.has_kinks)
    elif method.name in ADAPTIVE:
        levels = [rtol / 10**k for k in range(_MAX_SOLVES)]
        plan = Schedule([x for x in levels if x > 0.5 * torch.finfo(dtype).eps], 1.0, 30.0)
    else:
        plan = _fixed_steps(options)
    if method.has_kinks:  # close to a fork, any one solve takes the wrong branch by chance
        plan = plan._replace(levels=[1.1 * plan.levels[0], *plan.levels], witnesses=2)
    return plan if options.confirm else plan._replace(levels=[plan.levels[plan.witnesses]])


def growth_per_step(options: Options, place: int) -> float:
    """The e-folds that a step of a careful solve may span, by the solve's place in its schedule."""
    if options.step_size:  # the user's own steps are kept, and held against a solve that is sound
        return math.inf if place or not options.confirm else _GROWTH / 8
    return _GROWTH * (options.rtol / 1e-3) ** (1 / 3) / 2 ** (place if options.confirm else 2)


def descends(flow: Flow, objective: Objective) -> bool:
    """Whether the loss never rises."""
    return objective.weights.signs is None and momentum_coupling(flow) == 0


def new_stepper(
    method: SolverChoice,
    fineness: float,
    flow: Flow,
    objective: Objective,
    options: Options,
    z: Tensor,
) -> WeightStepper:
    if not method.is_ours:
        may_dip = options.target_loss is not None and not descends(flow, objective)
        is_watched = may_dip or options.gtol is not None
        return ExplicitStepper(objective, flow, method.name, z, fineness, is_watched)
    arguments = objective, flow.law, momentum_coupling(flow) or 0.0, z, fineness
    if method.name == "inertial":
        return InertialStepper(*arguments, method.has_kinks)
    return BdfStepper(*arguments)
