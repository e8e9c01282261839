"""What can be chosen by name."""

import contextlib
import inspect
import tomllib
from collections.abc import Callable

from flowsim.core.arguments import InputError
from flowsim.definitions.flows.methods import DESCENTS, OPTIMISERS
from flowsim.definitions.flows.registry import FLOWS, flow
from flowsim.definitions.problems.catalogue import PROBLEMS
from flowsim.interface.studies.scenario import bundled_scenarios
from flowsim.results.summary import Row
from flowsim.solvers.catalogue import SOLVERS


def _parameters(builder: Callable[..., object]) -> str:
    parameters = inspect.signature(builder).parameters.values()
    return ", ".join(
        p.name if p.default in (None, p.empty) else f"{p.name}={p.default}" for p in parameters
    )


def _flow_row(name: str) -> Row:
    equation = source = ""
    with contextlib.suppress(InputError):  # a user's flow need have no defaults
        built = flow(name)
        equation, source = built.equation, built.guarantee.source if built.guarantee else ""
    parameters = _parameters(FLOWS[name])
    return {"name": name, "equation": equation, "parameters": parameters, "guarantee": source}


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
        "scenarios": [
            {"name": name, "title": tomllib.loads(file.read_text("utf-8")).get("title", "")}
            for name, file in bundled_scenarios().items()
        ],
    }
