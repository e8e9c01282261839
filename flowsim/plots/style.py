"""What all plots share: a colour and a marker for each flow, titles, and the axes."""

import itertools
import textwrap
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from flowsim.core.arguments import Array, InputError
from flowsim.results.group import RunGroup
from flowsim.results.report import Report
from flowsim.results.run import Run
from flowsim.results.setup import Setup

INK = "0.25"  # for bounds and other marks that belong to no flow


class Style(NamedTuple):
    color: str
    marker: str


# Okabe and Ito's palette, which colour-blind readers can tell apart; then Tol's muted one.
_STYLES = {
    "genflow": Style("#0072B2", "o"),
    "genflow-m": Style("#D55E00", "s"),
    "fxts-gf": Style("#009E73", "D"),
    "minimax": Style("#CC79A7", "P"),
    "gradient": Style("#56B4E9", "v"),
    "sign": Style("#E69F00", "p"),
    "genflow-epsilon": Style("#88CCEE", "8"),
    "normalised-gf": Style("#DDCC77", "H"),
    "rescaled-gf": Style("#44AA99", "^"),
    "newton": Style("#000000", "*"),
    "heavy-ball": Style("#AA4499", "X"),
    "nesterov": Style("#CC6677", "1"),
    "adamw": Style("#661100", "2"),
    "lion": Style("#777777", "3"),
}
_OTHER_STYLES = [
    Style("#332288", "<"),
    Style("#882255", ">"),
    Style("#999933", "h"),
    Style("#117733", "d"),
]


def named_style(name: str) -> Style:
    return _STYLES.get(name, _OTHER_STYLES[zlib.crc32(name.encode()) % len(_OTHER_STYLES)])


def styles_apart(names: Sequence[str]) -> list[dict[str, Any]]:
    """For curves in one plot: a flow's own style the first time, and otherwise one that is free."""
    own = [_STYLES.get(name) if name not in names[:k] else None for k, name in enumerate(names)]
    palette = [*list(_STYLES.values())[:6], *_OTHER_STYLES]
    free = itertools.cycle([style for style in palette if style not in own] or palette)
    return [(style or next(free))._asdict() for style in own]


def style_of(setup: Setup) -> Style:
    return named_style(setup.flow_name)


def required(result: Any, kind: type, plot: str, maker: str) -> None:
    if not isinstance(result, kind):
        raise InputError(f"the {plot} plot needs the result of {maker}, not {result!r}")


def runs_of(result: Any, plot: str) -> Sequence[Run]:
    if isinstance(result, Run):
        return [result]
    if isinstance(result, RunGroup | Report):
        return result.runs
    raise InputError(f"the {plot} plot needs whole runs, from simulate or verify, not {result!r}")


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(5.2, 4), layout="constrained")[1]


def plain_log_ticks(axis: Any, values: Array) -> None:
    if values.max() < 1000 * values.min():
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 3, 5) if values.max() < 100 * values.min() else (1, 3))
        )
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def label(ax: Axes, setup: Setup, x: str, y: str) -> None:
    """Title and axis labels. A user's text is never read as mathematics."""
    lines = [setup.flow.replace(", c1=1, c2=1)", ")"), setup.problem]
    lines = [
        line if len(line) <= 56 else textwrap.fill(line, 56, max_lines=1, placeholder=" ...")
        for line in lines
        if line
    ]
    earlier = ax.get_title().split("\n")
    if earlier != [""]:  # in an overlay, keep what the plots have in common
        lines = [line for line in lines if line in earlier] or [" "]
    ax.set_title("\n".join(lines), fontsize="medium", parse_math=False)
    if ax.get_yscale() == "log" and (limits := np.array(ax.get_ylim())).max() < 100 * limits.min():
        plain_log_ticks(ax.yaxis, limits)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def legend(ax: Axes, **options: Any) -> None:
    """With each label once."""
    handles, labels = ax.get_legend_handles_labels()
    if not handles:
        return
    unique = dict(zip(labels, handles, strict=True))
    for text in ax.legend(
        unique.values(), unique.keys(), fontsize="small", framealpha=0.95, **options
    ).get_texts():
        text.set_parse_math(False)


def mark_untimed(ax: Axes, places: Array, colour: str, text: str) -> None:
    """Crosses along the top edge, so that a failed run is never simply missing."""
    if len(places):
        top = ax.get_xaxis_transform()
        ax.plot(
            places,
            np.ones(len(places)),
            "x",
            color=colour,
            transform=top,
            clip_on=False,
            label=text,
        )
