"""Flows by name."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from flowsim.arguments import InputError, call_checked, look_up
from flowsim.flows.declaration import Flow

Builder = Callable[..., Flow]

FLOWS: dict[str, Builder] = {}


def register_flow(name: str, *, replace: bool = False) -> Callable[[Builder], Builder]:
    """Decorate a function that builds a `Flow` from its parameters, to offer it as ``name``."""
    if not isinstance(name, str):
        raise InputError('register_flow needs a name, as in @register_flow("my-flow")')

    def register(builder: Builder) -> Builder:
        if name in FLOWS and not replace:
            raise InputError(f"a flow named {name!r} is registered already; pass replace=True")
        FLOWS[name] = builder
        return builder

    return register


def flow_names() -> list[str]:
    """The names that `flow` accepts."""
    return sorted(FLOWS)


def flow(name: str, **parameters: Any) -> Flow:
    """The registered flow ``name``, for example ``flow("genflow", p=10, q=1.98)``."""
    return _build(name, look_up("flow", name, FLOWS), parameters)


def varied_flow(flow: Flow, changes: Mapping[str, Any]) -> Flow:
    """A registered flow with some of its parameters changed."""
    if not changes or flow.builder is None:
        return flow
    return _build(flow.name, flow.builder, {**flow.parameters, **changes})


def _build(name: str, builder: Builder, parameters: Mapping[str, Any]) -> Flow:
    built, arguments = call_checked(f"flow {name!r}", builder, parameters)
    if not isinstance(built, Flow):
        raise InputError(f"the function registered as {name!r} must return a flowsim.Flow")
    named = dataclasses.replace(built, name=name, parameters=arguments)
    object.__setattr__(named, "builder", builder)
    return named
