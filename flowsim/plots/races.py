"""A race's metrics over the epochs, and the images that its generators made."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from flowsim.core.arguments import InputError, checks_keywords, look_up
from flowsim.plots.columns import is_wide
from flowsim.plots.style import axes_or_new, label, legend, required, styles_apart
from flowsim.results.race import Race


@checks_keywords()
def plot_race(race: Race, ax: Axes | None = None, metric: str | None = None) -> Axes:
    """The mean over the seeds, in a band from the least to the greatest."""
    required(race, Race, "race", "race")
    metric = metric or next(iter(race.metrics))
    ax, table = axes_or_new(ax), look_up("metric", metric, race.metrics)
    first = int(table.shape[2] > 3)  # the untrained network would flatten the rest
    epochs, table = np.arange(first, table.shape[2]), table[:, :, first:]
    for text, runs, style in zip(race.labels, table, styles_apart(race.names), strict=True):
        note = ", blew up" * bool(np.isnan(runs).any())
        ax.plot(epochs, runs.mean(axis=0), **style, ms=4, markevery=0.1, label=text + note)
        ax.fill_between(
            epochs, runs.min(axis=0), runs.max(axis=0), color=style["color"], alpha=0.15, lw=0
        )
    if "accuracy" not in metric and is_wide(table):
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    label(ax, race.setup, "epoch", metric)
    legend(ax)
    return ax


@checks_keywords()
def plot_samples(race: Race, ax: Axes | None = None) -> Axes:
    """Two rows of the digits 0 to 9 for each method."""
    required(race, Race, "samples", "race")
    if race.samples is None:
        raise InputError("the samples plot needs a race of the model 'cgan'")
    ax, side = axes_or_new(ax), race.samples.shape[-1]
    rows = [
        np.hstack(list(images[k : k + 10]))
        for images in race.samples
        for k in range(0, len(images) - 9, 10)
    ]
    ax.imshow(np.vstack(rows), cmap="gray", vmin=0, vmax=255)
    height = side * len(rows) / len(race.labels)
    ax.set_yticks(height * (np.arange(len(race.labels)) + 0.5), race.labels, parse_math=False)
    ax.set_xticks(side * (np.arange(10) + 0.5), list("0123456789"))
    label(ax, race.setup, "digit asked for", "")
    return ax
