"""A result in words and tables, for a terminal or for Jupyter. A user's text stays text."""

import html
import io
import math
from collections.abc import Sequence

import numpy as np

from flowsim.core.arguments import Array
from flowsim.results.printable import printable

Row = dict[str, str]
Summary = Sequence[str | list[Row]]  # paragraphs and tables

MAX_ROWS = 12
_ASCII_HEAD = "    \n    \n -- \n" + "    \n" * 5  # rich's SIMPLE_HEAD, with hyphens


def number_text(value: float | None, digits: int = 7) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def snapped(point: Array) -> Array:
    """With 0 for what rounding has left of it."""
    return np.where(np.abs(point) < 1e-12, 0.0, point)


def point_text(x: Array) -> str:
    return ", ".join(f"{value:.4g}" for value in x[:3]) + (", ..." if len(x) > 3 else "")


def exact_text(x: Array) -> str:
    """To the last bit, as --x0 takes it."""
    return ",".join(map(repr, x[:20].tolist())) + (",..." if len(x) > 20 else "")


def as_text(summary: Summary) -> str:
    """Fit to print, whatever the encoding of standard output."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    text = io.StringIO()
    lines = box.SIMPLE_HEAD if printable("─") == "─" else box.Box(_ASCII_HEAD, ascii=True)
    console = Console(file=text, markup=False, emoji=False, color_system=None, force_jupyter=False)
    console.width = max(console.width, 100)  # a narrower table would split its numbers
    for block in summary:
        if isinstance(block, str):
            console.print(printable(block))
            continue
        table = Table(box=lines, pad_edge=False, collapse_padding=True)
        for heading in block[0]:
            table.add_column(printable(heading), overflow="fold")
        for row in block:
            table.add_row(*map(printable, row.values()))
        console.print(table)
    trimmed = (line.rstrip() for line in text.getvalue().splitlines())
    return "\n".join(trimmed).replace("\n\n\n", "\n\n").strip("\n")


def _html_row(cells: Sequence[str], tag: str) -> str:
    inner = "".join(f'<{tag} style="text-align: left">{html.escape(c)}</{tag}>' for c in cells)
    return f"<tr>{inner}</tr>"


def as_html(summary: Summary) -> str:
    parts = []
    for block in summary:
        if isinstance(block, str):
            parts.append(f"<p>{html.escape(block)}</p>")
        else:
            body = "".join(_html_row(list(row.values()), "td") for row in block)
            parts.append(f"<table>{_html_row(list(block[0]), 'th')}{body}</table>")
    # The classes keep MathJax from reading a user's $ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
