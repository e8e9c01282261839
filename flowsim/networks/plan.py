"""The options of a training run, checked, and the solves that they call for."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowsim.arguments import InputError, array, count, look_up, number
from flowsim.flows.declaration import Flow
from flowsim.networks.bdf import BdfStepper
from flowsim.networks.dynamics import momentum_coupling
from flowsim.networks.explicit import ADAPTIVE, FIXED_STEP, ExplicitStepper
from flowsim.networks.objective import Objective
from flowsim.networks.stepping import Stepper

MAX_TIMES = 100_000
_MAX_SOLVES = 7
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
        look_up("solver", self.solver, dict.fromkeys(["auto", *ADAPTIVE, *FIXED_STEP]))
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


class Schedule(NamedTuple):
    """The fineness of each solve. Its error is ``caution`` times its gap to the one before."""

    method: str
    levels: list[float]
    caution: float
    patience: int = 2  # solves that must fail alike, since a coarse one may merely be unstable


def schedule(flow: Flow, options: Options, dtype: torch.dtype, is_game: bool) -> Schedule:
    if options.rtol < (tightest := _TIGHTEST_RTOL[dtype]):
        advice = "; for more, use model.double()" if dtype == torch.float32 else ""
        raise InputError(
            f"rtol must be at least {tightest:g} in {dtype}, not {options.rtol:g}{advice}"
        )
    method, steps, patience = options.solver, np.arange(_MAX_SOLVES), 2
    if method == "auto":
        # Curvature is learnt only where it is symmetric and lasts.
        is_implicit = momentum_coupling(flow) is not None and not (is_game or options.batch_size)
        method = "bdf" if is_implicit else "bosh3" if options.rtol > 1e-4 else "dopri5"
    if method == "bdf":
        # Where many coordinates slide, the error falls slowly from one solve to the next.
        slides = not flow.law.by_norm and flow.law.lowest_exponent < 0.3
        levels, caution = min(13 * options.rtol, 0.1) / 3.0**steps, 2.0 if slides else 0.7
    elif method in ADAPTIVE:
        levels, caution = options.rtol / 10.0**steps, 1.0
        levels = levels[levels > 0.5 * torch.finfo(dtype).eps]
    elif options.step_size:  # the step that was asked for gives the result, so it comes last
        return Schedule(
            method, [options.step_size / 2, options.step_size][not options.confirm :], 2.0
        )
    else:
        gaps = np.diff([0, *options.times])
        longest = min(
            options.times[-1] / 100, options.batch_time or math.inf, gaps[gaps > 0].max(initial=0)
        )
        levels, caution, patience = longest / 2.0 ** np.arange(2 * _MAX_SOLVES), 1.0, _MAX_SOLVES
    return Schedule(
        method, levels.tolist() if options.confirm else [float(levels[1])], caution, patience
    )


def new_stepper(
    method: str, fineness: float, flow: Flow, objective: Objective, z: Tensor
) -> Stepper:
    if method == "bdf":
        return BdfStepper(objective, flow.law, momentum_coupling(flow) or 0.0, z, fineness)
    return ExplicitStepper(objective, flow, method, z, fineness)
