"""The numbers that plots take from each of a result's runs."""

import numpy as np

from flowsim.core.arguments import Array, look_up
from flowsim.plots.style import runs_of
from flowsim.results.base import Result
from flowsim.results.table import Sweep

_TITLES = {"settling_time": "settling time", "time_to_tol": "time to gtol"}


def column(result: Result, name: str) -> Array:
    if isinstance(result, Sweep):
        return getattr(result, name)
    return np.array([getattr(run, name) for run in runs_of(result, "distance")], dtype=float)


def chosen_times(result: Result, time: str | None) -> tuple[Array, str]:
    """By default the settling time, unless no run has a finite one."""
    if time is None:
        time = (
            "settling_time" if np.isfinite(column(result, "settling_time")).any() else "time_to_tol"
        )
    title = look_up("time", time, _TITLES)
    return column(result, time), title


def is_wide(values: Array) -> bool:
    """Whether the values call for a logarithmic scale."""
    finite = values[np.isfinite(values)]
    return finite.size > 0 and finite.max() > 10 * finite.min() > 0
