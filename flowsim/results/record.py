"""Results that are plain records, stored field by field, with the call that made them."""

import dataclasses
import typing
from dataclasses import dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Self

from flowsim.core.arguments import Array
from flowsim.results.base import Result, json_ready
from flowsim.results.container import Tree
from flowsim.results.setup import Setup
from flowsim.results.verdicts import Finding, Judged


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
