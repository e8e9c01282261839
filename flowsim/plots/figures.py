"""Several plots as one figure, in a file."""

import io
import math
import textwrap
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from flowsim.core.arguments import InputError
from flowsim.results.base import Result
from flowsim.results.files import atomic_writer

_PANEL_INCHES = (5.0, 3.9)
# TrueType rather than Type 3 fonts, which journals refuse; and the same bytes from the same plot.
_SETTINGS: Any = {"pdf.fonttype": 42, "svg.hashsalt": "flowsim"}
_SETTINGS_LOCK = threading.Lock()  # they are the whole process's, so threads take turns
_METADATA = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def figure_of(panels: Sequence[tuple[Result, str | None]], title: str | None) -> Figure:
    """A panel for each result and kind of plot. One that cannot be drawn says why."""
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]), layout="constrained")
    for place, (result, kind) in enumerate(panels, 1):
        ax = figure.add_subplot(rows, columns, place)
        try:
            result.plot(kind, ax=ax)
        except InputError as error:
            ax.set_axis_off()
            ax.text(0.5, 0.5, textwrap.fill(str(error), 50), ha="center", parse_math=False)
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def save_figure(figure: Figure, file: Path, overwrite: bool = False) -> None:
    kind = file.suffix[1:].lower()
    with _SETTINGS_LOCK, matplotlib.rc_context(_SETTINGS), atomic_writer(file, overwrite) as stream:
        figure.savefig(stream, format=kind, dpi=130, metadata=_METADATA[kind])


def save_small(figure: Figure, file: Path) -> None:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    reduced = Image.open(picture).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    with atomic_writer(file, overwrite=True) as stream:
        reduced.save(stream, "PNG", optimize=True)
