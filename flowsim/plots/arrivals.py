"""When each coordinate reaches its point of rest."""

import math

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import checks_keywords
from flowsim.plots.style import INK, axes_or_new, label, legend, runs_of, style_of
from flowsim.results.base import Result
from flowsim.simulation.arrivals import arrival_times

_MAX_NAMED = 20


@checks_keywords()
def plot_arrivals(result: Result, ax: Axes | None = None, tolerance: float | None = None) -> Axes:
    """`arrival_times`, beside the settling time. Of several runs, the slowest that settled."""
    run = max(runs_of(result, "arrivals"), key=lambda run: (run.status == "settled", run.stop_time))
    times, errors = arrival_times(run, tolerance)
    names, style = run.setup.variables, style_of(run.setup)
    ax, places = axes_or_new(ax), np.arange(1, len(names) + 1)
    is_few = len(names) <= _MAX_NAMED
    ax.hlines(places, 0, times, color=style.color, linewidth=1.5 if is_few else 0.4)
    ax.plot(
        times,
        places,
        ls="",
        **style._asdict(),
        ms=6 if is_few else 2,
        label=f"arrival, {run.setup.flow_name}",
    )
    if (wide := errors > 0.002 * run.stop_time).any():
        ax.errorbar(
            times[wide],
            places[wide],
            xerr=errors[wide],
            fmt="none",
            ecolor=INK,
            capsize=4,
            label="error",
        )
    if run.settling_time is not None and run.settling_time < math.inf:
        ax.axvline(run.settling_time, color=INK, linestyle="-.", linewidth=1, label="settling time")
    if is_few:
        ax.set_yticks(places, names, parse_math=False)
    # The space below the last coordinate is for the legend.
    ax.set(
        xlim=(0, 1.05 * ax.dataLim.x1 if ax.dataLim.x1 > 0 else 1),
        ylim=(1.15 * len(names) + 0.5, 0.5),
    )
    label(ax, run.setup, "time t", "coordinate")
    legend(ax, loc="lower left", ncols=3)
    return ax
