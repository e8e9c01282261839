"""`compare`: several flows and methods on one problem."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, array
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.flows.methods import DESCENTS, OPTIMISERS, Method, as_method
from flowsim.definitions.flows.registry import FLOWS, flow
from flowsim.definitions.problems.base import Problem, checked_problem
from flowsim.discrete.iteration import iterate
from flowsim.results.iterates import Comparison, Curve
from flowsim.simulation.assembly import assembled
from flowsim.simulation.calls import recorded
from flowsim.simulation.settings import DEFAULT_GTOL, problem_setup
from flowsim.simulation.single import simulate, unless_interrupted
from flowsim.solvers.system import drives_and_rates
from flowsim.verification.lyapunov import row_lengths

Entry = Flow | Method | str | Mapping[str, Any]

_KEPT = 4000


def built_entry(entry: Entry) -> tuple[Flow | Method, str]:
    """And its label. A table is a method if it has a step."""
    table = {"name": entry} if isinstance(entry, str) else entry
    if isinstance(table, Flow):
        return table, repr(table).replace(", c1=1, c2=1)", ")")
    if isinstance(table, Mapping) and "step" not in table:
        if (name := table.get("name")) in [*DESCENTS, *OPTIMISERS] and name not in FLOWS:
            raise InputError(f"the method {name!r} needs a step")
        built = flow(str(name), **{k: v for k, v in table.items() if k not in ("name", "label")})
        return built, table.get("label") or built_entry(built)[1]
    return (method := as_method(table)), method.label


def _flow_curve(chosen: Flow, label: str, problem: Problem, x0: Array, **options: Any) -> Curve:
    run, n = unless_interrupted(simulate(chosen, problem, x0, **options)), len(x0)
    positions, t, z = run.sampled(_KEPT)
    with np.errstate(all="ignore"), assembled(chosen.form, problem, z[0]) as (system, *_):
        r = drives_and_rates(system, chosen.law, t[:, None], z)[0]
        values = np.array([problem.value(x) for x in z[:, :n]])
    # The integrator counts its gradients in all, so they are spread evenly over its steps.
    costs = np.round(run.evaluations * positions / max(run.path.steps, 1))
    drive = row_lengths(r)
    return Curve(
        label, chosen.name, run.status, run.settling_time, None, t, costs, z[:, :n], values, drive
    )


@recorded()
def compare(
    entries: Sequence[Entry],
    problem: Problem,
    x0: ArrayLike,
    *,
    gtol: float = DEFAULT_GTOL,
    t_end: float | None = None,
    steps: int = 10_000,
) -> Comparison:
    """Run each until its drive falls to ``gtol``, for one table and one figure.

    Args:
        entries: Flows and methods; or names and tables, such as ``{"name": "gd", "step": 0.1}``.
        t_end: The most time for a flow, as ``steps`` is the most for a method.
    """
    problem, start = checked_problem(problem), array("x0", x0, 1)
    if not isinstance(entries, list | tuple) or not entries:
        raise InputError(f"entries must be a list of flows and methods, not {entries!r}")
    curves = [
        _flow_curve(entry, label, problem, start, gtol=gtol, t_end=t_end)
        if isinstance(entry, Flow)
        else iterate(entry, problem, start, steps=steps, gtol=gtol).curves[0]
        for entry, label in list(map(built_entry, entries))
    ]
    f_star = None if problem.maximize else problem.f_star
    return Comparison(setup=problem_setup(problem, len(start)), entries=curves, f_star=f_star)
