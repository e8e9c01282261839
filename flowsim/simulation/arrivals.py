"""When each coordinate reaches its point of rest.

Steps are sized for r as a whole, so a small coordinate may arrive in the middle of a long one.
Such a time is only bracketed, and a tighter run narrows the bracket.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.core.arguments import Array, InputError, checks_keywords, number
from flowsim.results.container import Tree
from flowsim.results.run import Run, Status
from flowsim.simulation.from_recipe import flow_of, problem_of
from flowsim.simulation.single import simulate

_TIGHT_RTOL = 1e-12
_RESOLVED_FALL = 3.0  # a step follows a coordinate that shrinks by less than this


class Arrivals(NamedTuple):
    times: Array
    errors: Array  # how far off each may be, beyond the run's own accuracy


def _distances(run: Run, positions: Array) -> Array:
    origins, offsets = run.path.centred_states(positions)
    return np.abs((origins[:, : run.dimension] - run.final_x) + offsets[:, : run.dimension])


def _last(condition: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The index of each column's last true entry, or 0."""
    return (condition * np.arange(len(condition))[:, None]).max(axis=0)


def _on_path(run: Run, tolerance: float | None) -> Arrivals:
    path, positions = run.path, run.path.samples(run.stop)
    level = _distances(run, np.array([run.stop])).max() if tolerance is None else tolerance
    away = _distances(run, positions) > level
    before, after = positions[_last(away)], positions[np.minimum(_last(away) + 1, len(away) - 1)]
    for _ in range(40):
        middle = (before + after) / 2
        is_away = _distances(run, middle).diagonal() > level
        before, after = np.where(is_away, middle, before), np.where(is_away, after, middle)
    # The bracket reaches back to where two steps in a row last followed the coordinate.
    nodes = _distances(run, np.arange(path.steps + 1.0))
    blur = 10 * run.setup.options["rtol"] * nodes[:-1].max(axis=1, keepdims=True, initial=0.0)
    follows = (nodes[:-1] > np.maximum(level, blur)) & (nodes[:-1] < _RESOLVED_FALL * nodes[1:])
    follows = np.vstack([nodes[:1] < 0, follows & np.roll(follows, 1, axis=0)])
    trusted = np.minimum(
        _last(follows & (np.arange(len(follows))[:, None] <= np.ceil(after))), after
    )
    times = path.times(after)
    errors = np.where(trusted < after, path.times(np.ceil(after)) - path.times(trusted), 0.0)
    cases = [away[-1], away.any(axis=0)]
    return Arrivals(np.select(cases, [math.nan, times]), np.select(cases, [math.nan, errors]))


@checks_keywords()
def arrival_times(run: Run, tolerance: float | None = None) -> Arrivals:
    """When each coordinate comes within ``tolerance`` of its point of rest, for good.

    By default that is as close as the last one is when the run meets gtol. NaN marks a coordinate
    that is still further away where the path ends. If the path is too coarse, the run is
    repeated more tightly, unless its flow or problem is Python code.
    """
    if not isinstance(run, Run) or run.status != Status.SETTLED:
        raise InputError(f"only a settled run has arrival times, not {run!r}")
    tolerance = None if tolerance is None else number("tolerance", tolerance, 0)
    coarse, setup = _on_path(run, tolerance), run.setup
    if (coarse.errors > 1e-3 * coarse.times).any() and setup.options["rtol"] > _TIGHT_RTOL:
        with contextlib.suppress(InputError):
            options: Tree = {**setup.options, "rtol": _TIGHT_RTOL, "solver": "auto"}
            tight = simulate(flow := flow_of(setup), problem_of(setup, flow), run.x0, **options)
            if tight.status == run.status and math.isclose(
                tight.stop_time, run.stop_time, rel_tol=0.01
            ):
                return _on_path(tight, tolerance)
    return coarse
