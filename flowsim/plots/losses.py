"""A training run's loss and metrics."""

from typing import Any

from matplotlib.axes import Axes

from flowsim.core.arguments import InputError, checks_keywords, look_up
from flowsim.plots.columns import is_wide
from flowsim.plots.style import axes_or_new, label, legend, required, style_of
from flowsim.results.training import Training

_AXES = {"time": ("t", "flow time t"), "evaluations": ("evaluations", "gradient evaluations")}
_LINES = ["-", "--", ":", "-."]


def _curve_options(training: Training, plot: str) -> dict[str, Any]:
    required(training, Training, plot, "train")
    return {**style_of(training.setup)._asdict(), "ms": 4, "markevery": 1 + len(training.t) // 25}


@checks_keywords()
def plot_loss(training: Training, ax: Axes | None = None, against: str = "time") -> Axes:
    """The loss against "time" or "evaluations", in a band of its estimated error."""
    options, (column, title) = _curve_options(training, "loss"), look_up("axis", against, _AXES)
    ax, x, loss = axes_or_new(ax), getattr(training, column), training.loss
    note = "" if training.global_error <= training.setup.options["rtol"] else ", unconfirmed"
    (line,) = ax.plot(
        x, loss, **options, label=f"{training.setup.flow_name} ({training.method}{note})"
    )
    spread = training.error * abs(loss)
    ax.fill_between(
        x, loss - spread, loss + spread, color=line.get_color(), alpha=0.25, linewidth=0
    )
    if is_wide(loss):
        ax.set_yscale("log")
    label(ax, training.setup, title, "loss")
    legend(ax)
    return ax


@checks_keywords()
def plot_metrics(training: Training, ax: Axes | None = None) -> Axes:
    """Each metric against flow time."""
    options = _curve_options(training, "metrics")
    if not training.metrics:
        raise InputError("the metrics plot needs a run with metrics")
    ax = axes_or_new(ax)
    for k, (name, values) in enumerate(training.metrics.items()):
        text = f"{training.setup.flow_name}, {name}"
        ax.plot(
            training.t,
            values,
            **options,
            ls=_LINES[k % len(_LINES)],
            mfc="white" if k % 2 else None,
            label=text,
        )
    label(ax, training.setup, "flow time t", ", ".join(training.metrics))
    legend(ax)
    return ax
