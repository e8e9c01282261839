"""What can be chosen by name."""

import inspect
from collections.abc import Callable

from flowsim.flows.methods import DESCENTS, OPTIMISERS
from flowsim.flows.registry import FLOWS, flow
from flowsim.problems.catalogue import PROBLEMS
from flowsim.results.summary import Row
from flowsim.solvers.catalogue import SOLVERS


def _parameters(builder: Callable[..., object]) -> str:
    parameters = inspect.signature(builder).parameters.values()
    return ", ".join(
        p.name if p.default in (None, p.empty) else f"{p.name}={p.default}" for p in parameters
    )


def _flow_row(name: str) -> Row:
    built = flow(name)
    source = built.guarantee.source if built.guarantee else ""
    return {
        "name": name,
        "equation": built.equation,
        "parameters": _parameters(FLOWS[name]),
        "guarantee": source,
    }


def listings() -> dict[str, list[Row]]:
    return {
        "flows": [_flow_row(name) for name in FLOWS],
        "problems": [
            {
                "name": name,
                "objective": inspect.getdoc(builder) or "",
                "parameters": _parameters(builder),
            }
            for name, builder in PROBLEMS.items()
        ],
        "solvers": [
            {"name": name, "method": solver.description} for name, solver in SOLVERS.items()
        ],
        "methods": [
            {"name": name, "method": text}
            for name, text in ({k: v[0] for k, v in DESCENTS.items()} | OPTIMISERS).items()
        ],
    }
