"""What a user's registered flows and problems do, as a few numbers that a result can store.

A result holds such a definition by its name alone. These numbers show whether the name still
means the same when the result is computed again.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flowsim.core.arguments import Array
from flowsim.definitions.flows.declaration import Flow, joined
from flowsim.definitions.flows.methods import Method, as_method
from flowsim.definitions.flows.registry import FLOWS, flow
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.catalogue import PROBLEMS

DEFINED = {"flow", "problem", "method", "methods", "entries", "beside"}  # arguments that name them

_SCALES = (1e-3, 0.1, 1.0, 30.0)
_MU = 0.7
_NETWORK_SIZE = 3  # stands in for a model's weights, which have no names


def _is_a_user_s(builder: Callable[..., Any] | None) -> bool:
    return builder is not None and not str(builder.__module__).startswith("flowsim.")


def _wave(n: int, phase: float) -> Array:
    return np.sin(phase + 2.4 * np.arange(n))


def _marks(*readers: Callable[[], Any]) -> list[float]:
    """One number for each reader. A user's code need not be defined at made-up points."""
    marks = [np.nan] * len(readers)
    for k, read in enumerate(readers):
        with np.errstate(all="ignore"), contextlib.suppress(Exception):
            values = np.asarray(read(), dtype=float).ravel()
            marks[k] = float(values @ (2 + _wave(len(values), 0)))
    return marks


@functools.lru_cache(maxsize=16)
def _flow_marks(flow: Flow, n: int) -> list[float]:
    def state(scale: float) -> Any:
        z = scale * _wave(n * (1 + len(flow.blocks)), 1)
        found = flow.form.state(scale, z, scale * _wave(n, 2))
        vars(found).update(gap=scale, offset=found.x, newton=lambda u: u / 3)
        return found

    def rate(scale: float) -> Array:
        return flow.form.field_at(s := state(scale), flow.law(joined(flow.drive(s))))

    guarantee: Any = flow.guarantee
    return _marks(
        *(functools.partial(rate, scale) for scale in _SCALES),
        lambda: [*np.ravel(flow.law.terms), flow.law.by_norm, flow.horizon or 0],
        lambda: list(vars(guarantee.inequality(_MU, n)).values()),
        lambda: guarantee.lyapunov(state(1.0)),
    )


@functools.lru_cache(maxsize=16)
def _problem_marks(problem: Problem, n: int) -> list[float]:
    points = [scale * _wave(n, 1) for scale in _SCALES] + [2 + _wave(n, 1)]
    return _marks(
        *(functools.partial(problem.value, x) for x in points),
        lambda: [*problem.signs(n), problem.stated_mu or 0],
    )


def _flow_of(entry: Any) -> Flow | None:
    """Of a flow or a method, given as itself, by name or as a table."""
    table = {"name": entry} if isinstance(entry, str) else entry
    if not isinstance(table, Mapping):
        return entry.flow if isinstance(entry, Method) else entry
    if not _is_a_user_s(FLOWS.get(table.get("name", ""))):
        return None
    if "step" in table:
        return as_method(table).flow
    return flow(**{key: value for key, value in table.items() if key != "label"})


def _marks_of_one(subject: Any, n: int) -> list[float]:
    if isinstance(subject, Problem):
        builder = PROBLEMS.get((subject.recipe or {}).get("name", ""))
        return _problem_marks(subject, n) if _is_a_user_s(builder) else []
    own = _flow_of(subject)
    return _flow_marks(own, n) if isinstance(own, Flow) and _is_a_user_s(own.builder) else []


def listed(argument: Any) -> Sequence[Any]:
    return argument if isinstance(argument, list | tuple) else [argument]


def marks_of(arguments: Mapping[str, Any], variables: Sequence[str]) -> dict[str, list[float]]:
    """For each argument that holds a definition of a user's."""
    marks: dict[str, list[float]] = {}
    for key in arguments.keys() & DEFINED:
        for subject in listed(arguments[key]):
            if own := _marks_of_one(subject, len(variables) or _NETWORK_SIZE):
                marks[key] = marks.get(key, []) + own
    return dict(sorted(marks.items()))
