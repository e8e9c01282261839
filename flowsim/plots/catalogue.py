"""Plots by name, and the one that suits each result."""

import functools
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from flowsim.arguments import look_up
from flowsim.plots.arrivals import plot_arrivals
from flowsim.plots.distance import plot_distance
from flowsim.plots.envelope import plot_envelope
from flowsim.plots.losses import plot_loss, plot_metrics
from flowsim.plots.maps import plot_map
from flowsim.plots.paths import plot_paths
from flowsim.results.base import Result
from flowsim.results.report import Report
from flowsim.results.table import Sweep
from flowsim.results.training import Training

PLOTS: dict[str, Callable[..., Axes]] = {
    "paths": plot_paths,
    "arrivals": plot_arrivals,
    "envelope": plot_envelope,
    "distance": plot_distance,
    "map": plot_map,
    "loss": plot_loss,
    "cost": functools.partial(plot_loss, against="evaluations"),
    "metrics": plot_metrics,
}


def _usual_kind(result: Result) -> str:
    if isinstance(result, Training):
        return "loss"
    if isinstance(result, Sweep):
        return "map" if result.grid else "distance"
    return "envelope" if isinstance(result, Report) else "paths"


def draw(result: Result, kind: str | None, ax: Axes | None, **options: Any) -> Axes:
    return look_up("plot", kind or _usual_kind(result), PLOTS)(result, ax, **options)
