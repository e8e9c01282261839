"""Results that are plain records, stored field by field, with the call that made them."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np

from flowsim.arguments import Array
from flowsim.results.base import Result, json_ready
from flowsim.results.container import Tree, is_storable
from flowsim.results.setup import Setup
from flowsim.results.verdicts import Finding, Judged

P = ParamSpec("P")
R = TypeVar("R", bound=Result)

PYTHON_CODE = "<Python code>"


def encoded(value: Any, method: str = "to_tree") -> Any:
    """As a tree. A result within it is taken by its own ``method``."""
    if isinstance(value, Result | Setup):
        return getattr(value, method)()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: encoded(item, method) for key, item in value.items()}
    return [encoded(item, method) for item in value] if isinstance(value, list | tuple) else value


def decoded(kind: Any, tree: Any) -> Any:
    """The inverse of `encoded`, for a value with this annotation."""
    outer, inner = typing.get_origin(kind), typing.get_args(kind)
    if tree is None:
        return None
    if outer in (UnionType, typing.Union):
        return decoded(next(option for option in inner if option is not NoneType), tree)
    if outer is dict:
        return {key: decoded(inner[1], item) for key, item in tree.items()}
    if outer in (list, tuple):
        return outer(decoded(inner[0], item) for item in tree)
    if outer is None and hasattr(kind, "from_tree"):
        return kind.from_tree(tree)
    if outer is None and hasattr(kind, "_fields"):
        return _built(kind, tree)
    return kind(tree) if outer is None and issubclass(kind, Enum) else tree


def _built(kind: Any, tree: Tree) -> Any:
    hints = typing.get_type_hints(kind)
    return kind(**{name: decoded(hints[name], item) for name, item in tree.items()})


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


def call_as_data(function: Callable[..., Any], *arguments: Any, **named: Any) -> Tree:
    """The ``inputs`` of that call's result."""
    bound = inspect.signature(function).bind(*arguments, **named)
    bound.apply_defaults()
    given = dict(bound.arguments)
    given |= given.pop("options", {})
    given.pop("progress", None)  # it does not bear on the result
    action = function.__name__.replace("_", "-")
    return {"action": action} | {name: _as_data(value) for name, value in given.items()}


def recorded(function: Callable[P, R]) -> Callable[P, R]:
    """Have a function note its arguments in its result's ``asked``."""

    @functools.wraps(function)
    def noting(*arguments: P.args, **named: P.kwargs) -> R:
        result: Any = function(*arguments, **named)
        return dataclasses.replace(result, asked=call_as_data(function, *arguments, **named))

    return noting


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record(Result):
    setup: Setup
    asked: Tree = dataclasses.field(default_factory=dict)

    _DERIVED: typing.ClassVar[tuple[str, ...]] = ()  # properties for `to_dict` and `repr`

    @property
    def inputs(self) -> Tree:
        return self.asked

    @property
    def interrupted(self) -> bool:
        return False

    @property
    def extent(self) -> Array | None:
        """The points around which its plots draw contours."""
        return None

    def _fields(self) -> Tree:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def to_tree(self) -> Tree:
        return encoded(self._fields()) | {"setup": self.setup.to_tree(self.extent)}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return _built(cls, tree)

    def to_dict(self) -> dict[str, Any]:
        data = {"flow": self.setup.flow, "problem": self.setup.problem}
        data |= {name: getattr(self, name) for name in self._DERIVED} | self._fields()
        del data["setup"], data["asked"]
        return json_ready(encoded(data, "to_dict"))

    def __repr__(self) -> str:
        return self._brief(*self._DERIVED)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JudgedRecord(Record, Judged):
    found: dict[str, Finding]

    @property
    def findings(self) -> dict[str, Finding]:
        return self.found
