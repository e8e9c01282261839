"""The rows of a CSV file, and what kind of thing a cell holds."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from flowsim.core.arguments import InputError

# What R, databases and spreadsheets write for a value that they lack.
_MISSING = re.compile(r"NA|N/A|n/a|<NA>|NULL|null|None|#N/A|#NV|#[A-Z/0]+[!?]|##+|[-–—.?]")
_SPACE_AFTER_QUOTE = re.compile(r'"[ \t]+(?=[,\r\n]|$)')
COMMAS = "separate cells with commas, and write numbers as 1234.5"
COMMENT_MARK = re.compile(r"(#+|%+|//)\s*")


class Row(NamedTuple):
    line: int
    cells: list[str]


def rows_of(stream: Iterable[str]) -> Iterator[Row]:
    """Those that are not empty. A lone ``""`` is how one column marks a missing value."""

    is_gap = False

    def lines() -> Iterator[str]:
        nonlocal is_gap
        for line in stream:
            is_gap = line.strip() == '""'
            yield _SPACE_AFTER_QUOTE.sub('"', line) if '"' in line else line

    # Unless it is strict, a stray quote swallows the rows below it.
    reader, line = csv.reader(lines(), skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if is_gap:
                raise InputError(
                    f"line {line}: its value is missing; fill it in, or delete the line"
                )
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line}: {error}; separate cells with commas, and close every quote"
        ) from None


def number(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(cell.replace("−", "-"))  # float takes 1_2 for 12
    except ValueError:
        return None


def is_whole(cell: str) -> bool:
    """Written as a label would be: 3, but not 3.0."""
    return re.fullmatch(r"-?[0-9]+", cell) is not None


def is_word(cell: str) -> bool:
    """Not a number, not even a misspelt or a missing one."""
    return bool(cell) and not (
        re.match(r"\W*\d", cell) or _MISSING.fullmatch(cell) or number(cell) is not None
    )


def are_names(cells: list[str]) -> bool:
    return any(map(is_word, cells)) and all(number(cell) is None for cell in cells)


def counts_from(first: int, cells: list[str], prefix: str = "") -> bool:
    return all(cell == f"{prefix}{k}" for k, cell in enumerate(cells, first))


def uncommented(cell: str) -> str:
    mark = COMMENT_MARK.match(cell)
    return cell[mark.end() :].strip('"') if mark else cell


def is_comment(cells: list[str]) -> bool:
    """A row such as ``#3,1.5`` or ``#N/A,2`` is none: it has a label, or lacks a value."""
    if not COMMENT_MARK.match(first := cells[0].strip()):
        return False
    if _MISSING.fullmatch(first) and first.strip("#"):
        return False
    return all(number(cell) is None for cell in cells[1:])
