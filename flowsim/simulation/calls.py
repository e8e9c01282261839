"""The call that made a result, noted in it as data."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from flowsim.core.arguments import checks_keywords
from flowsim.results.base import Result
from flowsim.results.container import Tree, is_storable
from flowsim.simulation.marks import marks_of

P = ParamSpec("P")
R = TypeVar("R", bound=Result)

PYTHON_CODE = "<Python code>"


def _as_data(value: Any) -> Any:
    if hasattr(value, "recipe"):  # a flow or a problem
        value = value.recipe or PYTHON_CODE
    elif dataclasses.is_dataclass(value):  # a claim
        value = vars(value)
    if isinstance(value, list | tuple | range):
        return list(map(_as_data, value))
    if isinstance(value, dict):
        return {str(key): _as_data(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value if is_storable(value) else PYTHON_CODE


def _by_name(function: Callable[..., Any], *arguments: Any, **named: Any) -> Tree:
    bound = inspect.signature(function).bind(*arguments, **named)
    bound.apply_defaults()
    given = dict(bound.arguments)
    given |= given.pop("options", {})
    given.pop("progress", None)  # it does not bear on the result
    return given


def call_as_data(function: Callable[..., Any], *arguments: Any, **named: Any) -> Tree:
    """The ``inputs`` of that call's result."""
    action = function.__name__.replace("_", "-")
    return {"action": action} | _as_data(_by_name(function, *arguments, **named))


def recorded(*passed_on: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Have a function note its arguments in its result's ``asked``, and check its keywords."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @checks_keywords(*passed_on)
        @functools.wraps(function)
        def noting(*arguments: P.args, **named: P.kwargs) -> R:
            result: Any = function(*arguments, **named)
            marks = marks_of(_by_name(function, *arguments, **named), result.setup.variables)
            return dataclasses.replace(
                result,
                setup=dataclasses.replace(result.setup, definitions=marks),
                asked=call_as_data(function, *arguments, **named),
            )

        return noting

    return decorate
