"""Plots by name, and the one that suits each result."""

import functools
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from flowsim.core.arguments import look_up
from flowsim.plots.arrivals import plot_arrivals
from flowsim.plots.constants import plot_certificate
from flowsim.plots.curves import plot_progress, plot_rate, plot_tracks
from flowsim.plots.distance import plot_distance
from flowsim.plots.envelope import plot_envelope
from flowsim.plots.losses import plot_loss, plot_metrics
from flowsim.plots.maps import plot_map
from flowsim.plots.neighbourhood import plot_disturbance
from flowsim.plots.paths import plot_paths
from flowsim.plots.races import plot_race, plot_samples
from flowsim.plots.saddles import plot_critical_points, plot_escape
from flowsim.plots.steps import plot_step_sizes
from flowsim.plots.worst import plot_worst_case
from flowsim.results.base import PLOTS_OF, RACE_METRICS, Result, plot_request

PLOTS: dict[str, Callable[..., Axes]] = {
    "paths": plot_paths,
    "arrivals": plot_arrivals,
    "envelope": plot_envelope,
    "distance": plot_distance,
    "map": plot_map,
    "loss": plot_loss,
    "cost": functools.partial(plot_loss, against="evaluations"),
    "metrics": plot_metrics,
    "worst-case": plot_worst_case,
    "ratio": plot_certificate,
    "points": plot_critical_points,
    "escape": plot_escape,
    "flows": functools.partial(plot_escape, flows=True),
    "neighbourhood": plot_disturbance,
    "progress": plot_progress,
    "progress-cost": functools.partial(plot_progress, against="evaluations"),
    "drive": functools.partial(plot_progress, drive=True),
    "tracks": plot_tracks,
    "rate": plot_rate,
    **{
        kind: functools.partial(plot_step_sizes, quantity=kind.replace("-", "_"))
        for kind in PLOTS_OF["step-sizes"]
    },
    "race": plot_race,
    **{kind: functools.partial(plot_race, metric=kind.replace("-", " ")) for kind in RACE_METRICS},
    "samples": plot_samples,
}


def _usual_kind(result: Result) -> str:
    inputs = result.inputs
    if inputs.get("grid"):
        return "map"
    is_about_time = inputs["action"] == "verify" and "time" in (inputs["claim"] or ())
    return "paths" if is_about_time else PLOTS_OF[inputs["action"]][0]


def draw(result: Result, kind: str | None, ax: Axes | None, **options: Any) -> Axes:
    name, implied = plot_request(kind or _usual_kind(result))
    return look_up("plot", name, PLOTS)(result, ax, **implied | options)
