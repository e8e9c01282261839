"""A step-size study."""

import numpy as np
from matplotlib.axes import Axes

from flowsim.core.arguments import checks_keywords, look_up
from flowsim.plots.style import INK, axes_or_new, label, legend, mark_untimed, required
from flowsim.results.step_sizes import StepSizes

_TITLES = {
    "error": "greatest distance from the exact path",
    "floor": "chatter: the greatest ‖r‖ late in the run",
    "steps": "steps to gtol",
    "steps_by_distance": "steps to gtol",
}


@checks_keywords()
def plot_step_sizes(study: StepSizes, ax: Axes | None = None, quantity: str = "error") -> Axes:
    """The "error", "floor" or "steps" against the step size, or "steps_by_distance"."""
    required(study, StepSizes, quantity, "step_sizes")
    ax, title = axes_or_new(ax), look_up("quantity", quantity, _TITLES)
    is_by_distance = quantity == "steps_by_distance"
    x = np.log10(study.distances)[1:] if is_by_distance else study.sizes
    for name, marker, colour in (("explicit", "o", "#0072B2"), ("implicit", "s", "#D55E00")):
        y = getattr(getattr(study, name), quantity)[-len(x) :]
        if np.isfinite(y).any():
            ax.plot(x, y, marker=marker, color=colour, ms=5, label=f"{name} Euler")
        if quantity != "floor":
            mark_untimed(ax, x[np.isnan(y)], colour, f"{name}: chatters or diverges")
    if quantity == "floor" and (study.predicted_floor > 0).any():
        ax.plot(x, study.predicted_floor, "--", color=INK, linewidth=1, label="predicted")
    ax.set_xscale("log")
    if is_by_distance:
        ax.set_xticks(x, [f"$10^{{{k:g}}}$" for k in x])
        ax.set_xticks([], minor=True)
    elif ax.dataLim.y1 > 0:
        ax.set_yscale("log")
    across = (
        f"distance of the start, at a step of {study.sizes.max():g}" if is_by_distance else "step h"
    )
    label(ax, study.setup, across, title)
    legend(ax)
    return ax
