"""Matrix Market files.

SciPy reads the header, and NumPy's table reader the entries. SciPy's `mmread` would keep the part
of a number or a line that it understands, drop the rest, and fill a short triangle with zeros.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
from scipy import sparse

from flowsim.core.arguments import Array, InputError
from flowsim.core.matrices import Matrix
from flowsim.data_files.request import check_size

_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}


def _entries(stream: TextIO, width: int) -> Array:
    """The lines after that of the sizes, as rows."""
    place, text = 0, ""

    def lines() -> Iterator[str]:
        nonlocal place, text
        for place, text in enumerate(stream, 1):  # noqa: B007
            if text.lstrip()[:1] not in ("", "%"):
                yield text.replace("D", "e").replace("d", "e")  # Fortran's exponents

    # A row of zeros stands in for the sizes, and holds every line to its width.
    rows = itertools.chain(["0 " * width], itertools.islice(lines(), 1, None))
    try:
        return np.loadtxt(rows, comments="%", ndmin=2)[1:]
    except ValueError:
        wanted = ("a number", "a row and a column", "a row, a column and a number")[width - 1]
        fault = f"line {place} must hold just {wanted}, not {text.strip()[:80]!r}"
        raise InputError(f"{fault}; write numbers as 1234.5 or 1.2345e3") from None


def _from_columns(values: Array, shape: tuple[int, int], sign: int) -> Array:
    if not sign:
        return values.reshape(shape, order="F")
    matrix, taken = np.zeros(shape), 0
    for column in range(shape[0]):
        top = column + (sign < 0)
        part = values[taken : (taken := taken + shape[0] - top)]
        matrix[top:, column], matrix[column, top:] = part, sign * part
    return matrix


def _from_coordinates(entries: Array, shape: tuple[int, int], sign: int) -> Matrix:
    places = entries[:, :2]
    is_inside = ((places >= 1) & (places <= shape) & (places == places.round())).all(axis=1)
    if not is_inside.all():
        row, column = places[is_inside.argmin()]
        raise InputError(
            f"a {shape[0]} × {shape[1]} matrix has no entry ({row:.15g}, {column:.15g}); "
            "rows and columns are whole numbers that count from 1"
        )
    rows, columns = places.T.astype(np.int32) - 1
    values = entries[:, 2] if entries.shape[1] > 2 else np.ones(len(entries))
    given = sparse.csr_array((values, (rows, columns)), shape)
    if not sign:
        return given
    if sign < 0 and given.diagonal().any():
        raise InputError("it is declared skew-symmetric, but its diagonal is not zero")
    mirrored = (sparse.tril(given, -1) + sparse.triu(given, 1)).T
    if len(twice := np.transpose(given.astype(bool).multiply(mirrored).nonzero())):
        row, column = twice[0] + 1
        raise InputError(
            f"it gives both ({row}, {column}) and ({column}, {row}), though its first line says "
            "that one follows from the other; keep one triangle, or declare it 'general'"
        )
    return given + sign * mirrored


def read_matrix_market(file: Path) -> Matrix:
    from scipy.io import mminfo

    with file.open(encoding="latin-1") as stream:  # only comments go beyond ASCII
        rows, columns, count, layout, field, symmetry = mminfo(file)
        check_size(rows, columns, count)
        sign, is_dense = _MIRROR_SIGNS[symmetry], layout == "array"
        if field == "complex":
            raise InputError("it holds complex numbers, and flowsim needs real numbers")
        if sign and rows != columns:
            raise InputError(f"it is declared {symmetry}, but is {rows} × {columns}")
        entries = _entries(stream, 1 if is_dense else 2 if field == "pattern" else 3)
    if is_dense and sign:
        count = rows * (rows + sign) // 2
    if len(entries) != count:
        raise InputError(
            f"it is damaged, or cut short: it holds {len(entries):,} entries, "
            f"but its header calls for {count:,}"
        )
    if "integer" in field and len(broken := entries[entries[:, -1] != entries[:, -1].round(), -1]):
        raise InputError(f"it is declared {field}, but holds {broken[0]}; declare it 'real'")
    if is_dense:
        return _from_columns(entries[:, 0], (rows, columns), sign)
    return _from_coordinates(entries, (rows, columns), sign)
