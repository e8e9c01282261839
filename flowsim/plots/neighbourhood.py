"""A disturbed run's distance from rest."""

import math

from matplotlib.axes import Axes

from flowsim.core.arguments import checks_keywords
from flowsim.plots.style import INK, axes_or_new, label, legend, required, style_of
from flowsim.results.disturbance import Disturbance


@checks_keywords()
def plot_disturbance(run: Disturbance, ax: Axes | None = None) -> Axes:
    """With the radius that it settles into, and the bound on that."""
    required(run, Disturbance, "neighbourhood", "disturb")
    ax, colour = axes_or_new(ax), style_of(run.setup).color
    ax.plot(run.t, run.distance, color=colour, linewidth=1, label=run.setup.flow_name)
    ax.set_yscale("log", nonpositive="clip")
    if run.radius > 0:
        ax.axhline(run.radius, color=INK, ls="--", lw=1, label=f"radius: {run.radius:.3g}")
        top = max(run.distance.max(), run.bound if (run.bound or 0) < math.inf and run.bound else 0)
        ax.set_ylim(1e-3 * run.radius, 10 * top)
    if run.bound and run.bound < math.inf:
        ax.axhline(run.bound, color=INK, ls=":", label=f"bound: {run.bound:.3g}")
    label(ax, run.setup, "time t", f"distance from rest, with ‖d‖ ≤ {run.size:.3g}")
    legend(ax, loc="upper right")
    return ax
