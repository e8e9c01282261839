"""Flows by name."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from flowsim.arguments import InputError, build_named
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
    built = build_named("flow", FLOWS, name, parameters)
    if not isinstance(built, Flow):
        raise InputError(f"the function registered as {name!r} must return a flowsim.Flow")
    bound = inspect.signature(FLOWS[name]).bind(**parameters)
    bound.apply_defaults()
    return dataclasses.replace(built, name=name, parameters=dict(bound.arguments))
