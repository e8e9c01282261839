"""Where a table's numbers are: its names, comments and labels, judged from its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flowsim.core.arguments import InputError, look_up
from flowsim.data_files.cells import (
    COMMAS,
    Row,
    are_names,
    counts_from,
    is_whole,
    is_word,
    number,
    uncommented,
)
from flowsim.data_files.request import Request
from flowsim.data_files.variables import check_nameless, matched, mentions

# The names that a table's row labels get when it is read and saved again.
_LABELS = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.1|row\.?names")
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)*|#)?")
_CHOOSE = "choose the columns by name, as in FILE:NAME,NAME"


@dataclass(frozen=True)
class TableLayout:
    first: Row  # which sets the width
    rows: list[Row]  # the first ones that hold data
    filled: list[int]  # the columns that are not empty
    columns: list[int]  # to read, in order
    has_names: bool


def _is_header(cells: list[str], request: Request) -> bool:
    if are_names(cells) or any(map(_LABELS.fullmatch, cells)):
        return True
    labels = cells[next((k for k, cell in enumerate(cells) if cell), 0) :]
    is_mixed = any(map(is_word, labels)) and all(is_word(c) or is_whole(c) for c in labels)
    is_chosen = bool(request.names) and set(request.names) <= set(cells)
    return (is_mixed or counts_from(0, labels)) and (is_chosen or not cells[0])


def _commented_names(comments: list[Row], width: int, request: Request) -> Row | None:
    """The last comment with a name for each column, or rather one with the names wanted."""
    found = []
    for line, cells in comments:
        names = [uncommented(cells[0]), *cells[1:]]
        while len(names) > width and not names[-1]:
            names.pop()
        if len(names) == 1 < width and (request.names or request.variables is not None):
            names = re.split(r"[;\s]+", names[0])
        if len(names) == width and are_names(names):
            found.append(Row(line, names))

    def is_wanted(row: Row) -> bool:
        if request.names:
            return set(request.names) <= set(row.cells)
        return matched(row.cells, request.variables or ()) is not None

    return max(reversed(found), key=is_wanted, default=None)


def _check_first_row(rows: list[Row], filled: list[int], variables: Sequence[str]) -> None:
    """pandas numbers the columns that have no names, and those numbers look like data."""
    first, *rest = ([cells[k] for k in filled if k < len(cells)] for _, cells in rows)
    if not rest or not all(map(is_whole, first)):
        return
    if len(first) == 1 and len(rows) == len(variables):
        return  # one start, which needs every row
    labels = sorted(map(int, first))
    is_run = len(first) > 1 and labels == list(range(abs(labels[0]), labels[0] + len(first)))
    stands_out = len(rest) > 2 and not any(is_whole(cell) for cells in rest for cell in cells)
    rises = len(rest) >= 10 and labels[0] >= 0 and list(map(int, first)) == sorted(set(labels))
    if counts_from(0, first) or (stands_out and (is_run or rises)):
        raise InputError(
            f"line {rows[0].line} may be data, or the numbers of the columns, as pandas writes "
            f"them; if it is data, write {first[0]} as {first[0]}.0, and if not, delete it "
            "or save with header=False"
        )


def _check_header(header: Row, below: Row) -> None:
    """Before a title, or a whole line that was not split, is taken for names."""
    if any(
        mark in "".join(header.cells) and mark in "".join(below.cells) for mark in ";\t"
    ) and all(number(cell) is None for cell in below.cells):
        raise InputError(f"line {below.line}: {COMMAS}")
    if are_names(below.cells):
        raise InputError(
            f"line {below.line} holds no number, and only the first row may hold names; "
            "delete any title or row of units, or begin it with '# '"
        )


def _chosen(header: Row, filled: list[int], wanted: Sequence[str]) -> list[int]:
    names = {k: header.cells[k] for k in filled}
    places = {name: k for k, name in names.items() if name}
    counts = Counter(names.values())
    # The first name of a header in a comment may be asked for with its mark, or without.
    wanted = [name if name in places else uncommented(name) for name in wanted]
    if twice := [name for name in wanted if counts[name] > 1]:
        raise InputError(f"two columns are named {twice[0]!r}")
    return [look_up("column", name, places) for name in wanted]


def _is_labels(name: str, cells: list[str], header: Row, variables: Sequence[str]) -> bool:
    """Whether a column to the left of all data holds the names of the rows."""
    if _UNNAMED.fullmatch(name):
        if all(is_word(cell) and mentions(cell, variables) for cell in cells):
            raise InputError(
                "its rows are named after the variables, but starts lie one in each row; "
                "transpose the table"
            )
        could_be = all(is_whole(cell) or (cell and number(cell) is None) for cell in cells)
        if _LABELS.fullmatch(name) or (could_be and header.cells[-1]):
            return True
        raise InputError(
            f"line {header.line}: a column with no name may be data, or row labels; "
            f"name every column, or {_CHOOSE}"
        )
    # These are given to row labels, but are also fine names for data.
    from_pandas = re.fullmatch(r"index|level_\d+", name) and all(map(is_whole, cells))
    from_r = re.fullmatch(r"X(\.\d+)?", name) and counts_from(1, cells) and "Y" not in header.cells
    if (from_pandas or from_r) and min(len(cells), len(header.cells)) > 1 and not variables:
        raise InputError(f"the column {name!r} may be data, or row labels; {_CHOOSE}")
    return False


def _without_labels(
    header: Row, rows: list[Row], filled: list[int], variables: Sequence[str]
) -> list[int]:
    names = Row(header.line, [header.cells[k] for k in filled])
    kept: list[int] = []
    for k, name in zip(filled, names.cells, strict=True):
        column = (cells[k] for _, cells in rows if k < len(cells))
        if (kept or not _is_labels(name, list(column), names, variables)) and not _LABELS.fullmatch(
            name
        ):
            kept.append(k)
    if not kept:
        raise InputError("it holds only row labels")
    return kept


def _check_comments(comments: list[Row], variables: Sequence[str]) -> None:
    """Before starts are taken by position."""
    for line, cells in comments:
        if mentions(",".join(cells), variables):
            raise InputError(
                f"line {line} speaks of the variables, but is not the table's header; "
                "give just their names there, with commas between, or delete it"
            )


def layout_of(comments: list[Row], rows: list[Row], request: Request) -> TableLayout:
    """From the comments at the top of a file, and the first rows below them."""
    first, variables = rows[0], request.variables or ()
    filled = sorted({k for _, cells in rows for k, cell in enumerate(cells) if cell})
    if len(first.cells) <= filled[-1]:
        raise uneven(next(row for row in rows if any(row.cells[len(first.cells) :])), first)
    header: Row | None
    if _is_header([first.cells[k] for k in filled], request):
        header, rows = first, rows[1:]
    elif header := _commented_names(comments, filled[-1] + 1, request):
        filled = sorted({*filled, *(k for k, name in enumerate(header.cells) if name)})
    if not rows:
        raise InputError("it holds no numbers")
    if header is first:
        _check_header(header, rows[0])
    if header is None:
        if request.names:
            raise InputError(f"line {first.line} holds no names of columns to choose from")
        _check_first_row(rows, filled, variables)
        _check_comments(comments, variables)
        return TableLayout(first, rows, filled, filled, has_names=False)
    if request.names:
        return TableLayout(
            first, rows, filled, _chosen(header, filled, request.names), has_names=True
        )

    columns = _without_labels(header, rows, filled, variables)
    names = [header.cells[k] for k in columns]
    if request.variables is not None:
        variables = variables or [f"x{k + 1}" for k in range(len(names))]
        if (places := matched(names, variables)) is None:
            check_nameless(names, variables)
            _check_comments(comments, variables)
        else:
            columns = [columns[k] for k in places]
    elif len(set(names) - {""}) < len(names) or (header is not first and " " in "".join(names)):
        _check_first_row(rows, columns, ())  # since this header may be only a title
    return TableLayout(first, rows, filled, columns, has_names=True)


def uneven(row: Row, first: Row) -> InputError:
    return InputError(
        f"line {row.line} has {len(row.cells)} cells, but line {first.line} has "
        f"{len(first.cells)}; the file must be one table, with no title, a name for every column "
        "or for none, commas between cells, and points in decimals"
    )
