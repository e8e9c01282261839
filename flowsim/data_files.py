"""Users' numbers, from CSV, NumPy, MATLAB and Matrix Market files."""

import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from flowsim.arguments import Array, InputError, array, look_up, under
from flowsim.matrices import Matrix, densified
from flowsim.results.files import FileName

MAX_ENTRIES = 2 * 10**8


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace("−", "-"))
    except ValueError:
        return None


def _bad_cell(line: int, cell: str) -> InputError:
    if re.search(r"[;\t]|\d[, ]+-?\d", cell):
        advice = "separate cells with commas, and write numbers as 1234.5"
    else:
        advice = "only the first row may hold names, and no cell may be empty"
    return InputError(f"line {line}: {cell!r} is not a number; {advice}")


def _header(line: int, cells: list[str], rest: list[tuple[int, list[str]]]) -> list[str] | None:
    """The names in the first row, unless it is data."""
    if len(cells) > 1 and not cells[0]:
        raise InputError(f"line {line}: the first column has no name; save without row labels")
    has_decimals = any("." in cell for _, row in rest for cell in row)
    if len(cells) > 1 and cells == list(map(str, range(len(cells)))) and has_decimals:
        raise InputError(
            f"line {line} may be data, or the numbers of the columns; delete it, or write 0 as 0.0"
        )
    is_text = not any(re.match(r"[-+−.]*\d", cell) or _number(cell) is not None for cell in cells)
    return cells if is_text else None


def _read_csv(file: Path, names: Sequence[str], order: Sequence[str]) -> Array:
    with file.open(encoding="utf-8-sig", newline="") as stream:
        reader = csv.reader(stream, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    if not (rows := [(line, cells) for line, cells in rows if any(cells)]):
        raise InputError("it holds no numbers")
    used = {k for _, cells in rows for k, cell in enumerate(cells) if cell}
    rows = [(line, [cell for k, cell in enumerate(cells) if k in used]) for line, cells in rows]
    first, width, header = rows[0][0], len(rows[0][1]), _header(*rows[0], rows[1:])
    if not names and header and sorted(header) == sorted(order):
        names = order
    places = {name: k for k, name in enumerate(header or ())}
    if twice := [name for name in names if (header or []).count(name) > 1]:
        raise InputError(f"two columns are named {twice[0]!r}")
    columns = [look_up("column", name, places) for name in names] or range(width)
    table = []
    for line, cells in rows[bool(header) :]:
        if len(cells) != width:
            raise InputError(
                f"line {line} has {len(cells)} cells, but line {first} has {width}; the file must "
                "be one table, with no title, commas between cells, and points in decimals"
            )
        table.append([_number(cells[k]) for k in columns])
        if None in table[-1]:
            raise _bad_cell(line, cells[columns[table[-1].index(None)]])
    return np.array(table)


def _read_mat(file: Path, names: Sequence[str], _order: Sequence[str]) -> Matrix:
    from scipy.io import loadmat

    try:
        variables = {name: item for name, item in loadmat(file).items() if name[0] != "_"}
    except NotImplementedError:
        raise InputError("this is MATLAB's format 7.3; save it with the option -v7") from None
    if len(chosen := names or list(variables)) != 1:
        raise InputError(f"name one of its variables: {', '.join(variables)}")
    return look_up("variable", chosen[0], variables)


def _read_npy(file: Path, *_: Any) -> Array:
    return np.lib.format.open_memmap(file, "r")  # no pickle, and no memory before it is checked


def _read_mtx(file: Path, *_: Any) -> Matrix:
    from scipy.io import mminfo, mmread

    if max(mminfo(file)[:3]) > MAX_ENTRIES:
        raise InputError(f"it has more than {MAX_ENTRIES:,} rows, columns or entries")
    return mmread(file)


_READERS: dict[str, Callable[..., Matrix]] = {
    ".csv": _read_csv,
    ".mat": _read_mat,
    ".npy": _read_npy,
    ".mtx": _read_mtx,
}


def read_array(file: FileName, *names: str, order: Sequence[str] = ()) -> Matrix:
    """The numbers in a .csv, .npy, .mat or .mtx file. A single row or column gives a vector.

    Args:
        names: The columns to take from a CSV file, or the variable from a MATLAB one.
        order: If the columns of a CSV file have exactly these names, they are put in this order.
    """
    path = Path(file)
    with under(str(path)):
        reader = look_up("kind of file", path.suffix.lower(), _READERS)
        if names and reader in (_read_npy, _read_mtx):
            raise InputError("this kind of file has no names to choose from")
        path.stat()  # a missing file is no damaged one
        try:
            found = reader(path, names, order)
        except InputError:
            raise
        except UnicodeDecodeError as error:
            raise InputError(f"save the file as UTF-8 text ({error})") from None
        except Exception as error:  # each library has errors of its own
            raise InputError(f"it is damaged, or cut short ({error})") from error
        if found.size > MAX_ENTRIES:
            raise InputError(f"it has more than {MAX_ENTRIES:,} entries")
        if sparse.issparse(found) and 1 not in found.shape:
            return sparse.csr_array(found)
        values = array("its data", found.toarray() if sparse.issparse(found) else found, 1, 2)
        return values.ravel() if 1 in values.shape else values


def read_named(text: str, folder: Path, order: Sequence[str] = ()) -> Matrix:
    """From FILE or FILE:NAME,NAME, which counts from ``folder``."""
    file, *names = re.split(r"(?<=\.\w{3}):", text, maxsplit=1)
    listed = [name.strip() for part in names for name in part.split(",")]
    return read_array(folder / Path(file).expanduser(), *listed, order=order)


def read_starts(text: str, folder: Path, variables: Sequence[str]) -> Array:
    """One in each row. A vector is one start, unless the problem has just one variable."""
    starts = densified(read_named(text, folder, variables))
    return starts[:, None] if len(variables) == 1 < len(starts) and starts.ndim == 1 else starts
