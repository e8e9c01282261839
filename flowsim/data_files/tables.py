"""CSV files, read row by row into one array."""

import array
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from flowsim.core.arguments import Array, InputError
from flowsim.data_files.cells import (
    COMMAS,
    COMMENT_MARK,
    Row,
    is_comment,
    is_whole,
    number,
    rows_of,
    uncommented,
)
from flowsim.data_files.layout import TableLayout, layout_of, uneven
from flowsim.data_files.request import Request, check_size

_SAMPLE_ROWS, _SAMPLE_CELLS = 6, 10_000  # the layout is judged from at least as many
_REMARKS = ("# ", "% ", "// ")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|all", re.IGNORECASE)
_ALL_QUOTED = re.compile(r'"[^"]*"(,"[^"]*")*')
_R_LABEL = re.compile(r'"\d+",[^"]+')  # R quotes its row names, and not its numbers


def _head(rows: Iterator[Row]) -> tuple[list[Row], list[Row]]:
    """The comments at the top, and the first rows."""
    comments: list[Row] = []
    sample: list[Row] = []
    for line, cells in rows:
        row = Row(line, [cell.strip() for cell in cells])
        if not sample and is_comment(row.cells):
            comments.append(row)
        elif not _is_remark(row.cells):
            sample.append(row)
        if len(sample) >= max(_SAMPLE_ROWS, _SAMPLE_CELLS / len(cells)):
            break
    if not sample:
        raise InputError("it holds no numbers")
    return comments, sample


def _is_remark(cells: list[str]) -> bool:
    """Among the data a comment needs a space after its mark, unlike a spreadsheet's errors."""
    return cells[0].startswith(_REMARKS) and is_comment(cells)


def _bad_cell(line: int, cell: str) -> InputError:
    if number(cell) is not None:
        return InputError(f"line {line}: its data must be finite, not {cell!r}")
    if re.search(r"[;\t]|\d[, ]+-?\d", cell):
        advice = COMMAS
    else:
        advice = "only the first row may hold names, and no cell may be empty"
    return InputError(f"line {line}: {cell[:80]!r} is not a number; {advice}")


def _careful_numbers(line: int, cells: list[str]) -> Iterator[float]:
    for cell in cells:
        if (value := number(cell)) is None or not math.isfinite(value):
            raise _bad_cell(line, cell.strip())
        yield value


def _numbers(rows: Iterable[Row], layout: TableLayout, ignores_spare: bool) -> Array:
    values, columns = array.array("d"), layout.columns
    width, needed = len(layout.first.cells), layout.filled[-1] + 1
    spare = [] if ignores_spare else sorted(set(range(width)) - set(layout.filled))
    starts_with_numbers = any(number(cells[0]) is not None for _, cells in layout.rows)
    for row in rows:
        line, cells = row
        if COMMENT_MARK.match(cells[0]):
            if _is_remark(cells):
                continue
            is_meant = cells[0].startswith(_REMARKS) or number(uncommented(cells[0])) is not None
            if is_meant and starts_with_numbers:
                raise InputError(f"line {line} may be data or a comment; delete it, or its mark")
        if len(cells) != width and (len(cells) < needed or "".join(cells[width:]).strip()):
            raise uneven(row, layout.first)
        if spare and any(cells[k].strip() for k in spare if k < len(cells)):
            raise InputError(f"line {line} has a cell in a column that is empty above it")
        chosen = [cells[k] for k in columns]
        try:
            numbers = list(map(float, chosen))
        except ValueError:
            numbers = [math.nan]
        if not math.isfinite(sum(numbers)) or "_" in "".join(chosen):
            numbers = list(_careful_numbers(line, chosen))
        values.fromlist(numbers)
        check_size(len(values))
        last = row
    if _TOTAL.fullmatch(label := last.cells[layout.filled[0]].strip()):
        raise InputError(
            f"line {last.line} may be data, or a total; delete it, or rename {label!r}"
        )
    return np.frombuffer(values).reshape(-1, len(columns))


def _check_first_column(table: Array, layout: TableLayout, first_line: str) -> None:
    """In a table with no names, row labels look like data."""
    labels = [cells[layout.columns[0]] for _, cells in layout.rows]
    others = (cells[k] for _, cells in layout.rows for k in layout.columns[1:])
    enough = 5 if all(map(is_whole, others)) else 3  # a short count is easily chance
    is_count = len(table) >= enough and (np.sort(table[:, 0]) == np.arange(len(table))).all()
    if all(map(is_whole, labels)) and (is_count or _R_LABEL.fullmatch(first_line)):
        raise InputError(
            "the first column may be data, or row labels; if it is data, put a row of names above "
            "the table, and if not, save with index=False (pandas) or row.names=FALSE (R)"
        )


def read_table(file: Path, request: Request) -> Array:
    with file.open(encoding="utf-8-sig", newline="") as stream:
        first_line, second_line = stream.readline(), stream.readline()
        rows = rows_of(itertools.chain([first_line, second_line], stream))
        layout = layout_of(*_head(rows), request)
        table = _numbers(itertools.chain(layout.rows, rows), layout, bool(request.names))
    is_quoted = _ALL_QUOTED.fullmatch(first_line.strip()) and '"' not in second_line
    if is_quoted and second_line.strip() and not layout.has_names and layout.first.line == 1:
        raise InputError(
            "line 1 may be data, or names, as it alone is quoted; remove its quotes, or delete it"
        )
    if not layout.has_names and table.shape[1] not in (1, len(request.variables or ())):
        _check_first_column(table, layout, first_line)
    return table
