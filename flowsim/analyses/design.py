"""`design`: the gains that make a flow settle within a time budget (Remark 1 of the paper).

Scaling both gains by k divides every bound by k.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import InputError, array, keywords_of, look_up, number
from flowsim.definitions.flows.declaration import Flow
from flowsim.definitions.problems.base import Problem, checked_problem
from flowsim.results.design import Design
from flowsim.results.verdicts import Verdict, worst
from flowsim.simulation.calls import recorded
from flowsim.simulation.settings import problem_and_start
from flowsim.verification.checks import check_bound
from flowsim.verification.worst_case.search import worst_case

_GAINS = ("c1", "c2")


def _least_bound(flow: Flow, mu: float, n: int) -> tuple[float, str]:
    """Of those that hold for every start."""
    assert flow.guarantee is not None
    further = flow.guarantee.further_bounds
    bounds = {"supremum": getattr(flow.guarantee.inequality(mu, n), "supremum", math.inf)}
    bounds |= further(mu, n) if further else {}
    return min((bound, name) for name, bound in reversed(bounds.items()))


def _with_best_exponents(flow: Flow, vary: Mapping[str, ArrayLike], mu: float, n: int) -> Flow:
    """The bound is not monotone in q, so a grid comes before the descent."""
    from scipy.optimize import minimize

    ranges = {name: array(f"vary[{name!r}]", ends, 1) for name, ends in vary.items()}
    for name, ends in ranges.items():
        look_up("exponent", name, {k: v for k, v in flow.parameters.items() if k not in _GAINS})
        if len(ends) != 2 or ends[0] > ends[1]:
            raise InputError(f"vary[{name!r}] must be (low, high), not {ends.tolist()}")

    def varied(values: Any) -> Flow:
        return flow.varied(dict(zip(ranges, map(float, values), strict=True)))

    def bound(values: Any) -> float:
        return _least_bound(varied(values), mu, n)[0]

    lows, highs = np.transpose(list(ranges.values()))
    start = min(itertools.product(*np.linspace(lows, highs, 9).T), key=bound)
    best = minimize(bound, start, method="L-BFGS-B", bounds=list(ranges.values())).x
    return varied(np.clip(best.round(4), lows, highs))


def _rounded_up(value: float) -> float:
    """To the six digits that are printed."""
    return float(f"{value * (1 + 5e-6):.6g}")


@recorded(*keywords_of(worst_case))
def design(
    flow: Flow,
    problem: Problem,
    time: float,
    *,
    vary: Mapping[str, ArrayLike] | None = None,
    **options: Any,
) -> Design:
    """The least gains, in their present ratio, that guarantee settling by ``time`` from any start.

    A worst-case search then confirms them.

    Args:
        vary: Ranges from which to choose the exponents that need the least gain, as in
            ``{"p": (2.1, 20), "q": (1.2, 1.99)}``.
        options: Those of `worst_case`.
    """
    problem_and_start(flow, checked_problem(problem), None)
    time = number("time", time, 0)
    if flow.guarantee is None or not flow.builder or not set(_GAINS) <= set(flow.parameters):
        raise InputError("design needs a fixed-time flow with the gains c1 and c2, such as genflow")
    if (mu := problem.mu) is None or (n := problem.dimension) is None:
        first = worst_case(flow, problem, **options)
        if first.interrupted:
            raise KeyboardInterrupt
        if first.mu is None or first.verdict == Verdict.NOT_APPLICABLE:
            raise InputError(f"no gains can guarantee a time here. {first.message}")
        mu, n = first.mu, first.runs[0].dimension
    shaped = _with_best_exponents(flow, vary, mu, n) if vary else flow
    bound, name = _least_bound(shaped, mu, n)
    tuned = shaped.varied({c: _rounded_up(shaped.parameters[c] * bound / time) for c in _GAINS})
    report = worst_case(tuned, problem, **options)
    rtol = report.setup.options["rtol"]
    punctuality = worst(check_bound(run, "budget", time, rtol) for run in report.runs)
    return Design(
        setup=report.setup,
        time=time,
        parameters=dict(tuned.parameters),
        bound=name,
        confirmation=report,
        punctuality=report.findings["time"] if report.interrupted else punctuality,
    )
