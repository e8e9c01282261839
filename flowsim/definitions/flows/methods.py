"""Discrete methods, as data. `iterate` runs them on test functions, and `race` on networks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from flowsim.core.arguments import InputError, count, look_up, number, unknown_name
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.flows.registry import FLOWS, flow

# The factor on the step, from the steps so far over the period, and the share of the run.
SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "constant": lambda periods, share: 1.0,
    "inverse": lambda periods, share: 1 / (1 + periods),
    "inverse-sqrt": lambda periods, share: 1 / math.sqrt(1 + periods),
    "halving": lambda periods, share: 0.5 ** math.floor(periods),
    "cosine": lambda periods, share: (1 + math.cos(math.pi * share)) / 2,
}

# Euler's method on gradient flow, with these defaults.
DESCENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "gd": ("x ← x − η·g", {}),
    "sgd": ("the same on a sample's gradient, or a mini-batch's", {"batch_size": 1}),
    "noisy-gd": ("x ← x − η·g + noise·ξ, with ξ standard normal", {"noise": 0.01}),
    "langevin": ("x ← x − η·g + √(2·temperature·η)·ξ", {"temperature": 0.01}),
}

OPTIMISERS = {
    "adam": "torch's Adam",
    "adamw": "torch's AdamW",
    "rmsprop": "torch's RMSprop",
    "adagrad": "torch's Adagrad",
    "sgd-momentum": "torch's SGD, with momentum 0.9",
    "svrg": "stochastic variance-reduced gradient",
    "fxts-gf-m": "the FxTS-GF(M) baseline",
    "remark-4": "GenFlow(M) as Remark 4 of the paper prints it, which does not converge",
}


@dataclass(frozen=True, eq=False)
class Method:
    """Euler's method on ``flow``; or, without one, the torch optimiser ``name``."""

    name: str
    step: float
    flow: Flow | None
    parameters: Mapping[str, Any]  # of that optimiser
    implicit: bool
    schedule: str
    period: float
    batch_size: int | None
    noise: float
    temperature: float
    seed: int
    label: str
    recipe: dict[str, Any] | None

    def step_at(self, k: int, steps: int) -> float:
        return self.step * SCHEDULES[self.schedule](k / self.period, k / steps)

    def __repr__(self) -> str:
        return self.label


def _label(name: str, given: Mapping[str, Any]) -> str:
    shown = (f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v}" for k, v in given.items())
    return f"{name}({', '.join(shown)})"


def method(name: str | Flow, step: float, *, label: str | None = None, **given: Any) -> Method:
    """A discrete method, such as ``method("sgd", 0.01, batch_size=8)``.

    Args:
        name: "gd", "sgd", "noisy-gd" or "langevin"; an optimiser, such as "adam" or "svrg"; or a
            flow, for Euler's method on it.
        step: The learning rate.
        given: The flow's or the optimiser's parameters, and any of ``implicit``, ``schedule``,
            ``period``, ``batch_size``, ``noise``, ``temperature`` and ``seed``.
    """
    if not isinstance(name, Flow) and name not in (known := [*DESCENTS, *OPTIMISERS, *FLOWS]):
        raise unknown_name("method", name, dict.fromkeys(known))
    step, title = number("step", step, 0), name.name if isinstance(name, Flow) else name
    rest = (DESCENTS[name][1] if isinstance(name, str) and name in DESCENTS else {}) | given
    implicit, batch_size = bool(rest.pop("implicit", False)), rest.pop("batch_size", None)
    look_up("schedule", schedule := rest.pop("schedule", "constant"), SCHEDULES)
    period, seed = (
        number("period", rest.pop("period", 100), 0),
        count("seed", rest.pop("seed", 0), 0),
    )
    noise, heat = (
        number(k, rest.pop(k), 0) if k in rest else 0.0 for k in ("noise", "temperature")
    )
    chosen, base = None, {"name": name}
    if isinstance(name, Flow):
        chosen = name.varied(rest) if rest else name
        base = {} if name.name in OPTIMISERS or name.problem else name.recipe or {}
    elif name not in OPTIMISERS:
        chosen = flow("gradient" if name in DESCENTS else name, **rest)
    if implicit and (chosen is None or batch_size):
        raise InputError("implicit goes with a flow or gd, on the whole gradient")
    return Method(
        name=title,
        step=step,
        flow=chosen,
        parameters={} if chosen else rest,
        implicit=implicit,
        schedule=schedule,
        period=period,
        batch_size=None if batch_size is None else count("batch_size", batch_size),
        noise=noise,
        temperature=heat,
        seed=seed,
        label=_label(title, {"step": step, **given}) if label is None else str(label),
        recipe={**base, "step": step, "label": label, **given} if base else None,
    )


def as_method(given: Any) -> Method:
    """From itself, or from a table of the arguments of `method`."""
    if isinstance(given, Mapping) and {"name", "step"} <= set(given):
        return method(**given)
    if not isinstance(given, Method):
        raise InputError(
            f"a method needs a name and a step, as in method('gd', 0.1), not {given!r}"
        )
    return given
