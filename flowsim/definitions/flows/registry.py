"""Flows by name."""

from collections.abc import Callable, Mapping
from typing import Any

from flowsim.core.arguments import checks_keywords, look_up, registrar
from flowsim.definitions.flows.declaration import Flow, built_flow

Builder = Callable[..., Flow]

FLOWS: dict[str, Builder] = {}


@checks_keywords()
def register_flow(name: str, *, replace: bool = False) -> Callable[[Builder], Builder]:
    """Decorate a function that builds a `Flow` from its parameters, to offer it as ``name``."""
    return registrar("flow", FLOWS, name, replace)


@checks_keywords()
def flow_names() -> list[str]:
    """The names that `flow` accepts."""
    return sorted(FLOWS)


def flow(name: str, **parameters: Any) -> Flow:
    """The registered flow ``name``, for example ``flow("genflow", p=10, q=1.98)``."""
    return built_flow(name, look_up("flow", name, FLOWS), parameters)


def related_flow(other: Flow | str | Mapping[str, Any], first: Flow) -> Flow:
    """``other``, which if it is a name alone takes those of its parameters that ``first`` has."""
    if isinstance(other, Flow | Mapping):
        return other if isinstance(other, Flow) else flow(**other)
    usual = flow(other)
    return usual.varied({k: v for k, v in first.parameters.items() if k in usual.parameters})
