"""From a file's name to checked numbers, whatever its kind."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from flowsim.core.arguments import Array, InputError, array, checks_keywords, look_up, under
from flowsim.core.matrices import Matrix, densified
from flowsim.data_files.matrix_market import read_matrix_market
from flowsim.data_files.request import Request, check_size
from flowsim.data_files.tables import read_table
from flowsim.results.files import FileName, user_path


def _read_mat(file: Path, request: Request) -> Matrix:
    from scipy.io import loadmat

    with file.open("rb") as stream:
        if stream.read(2) == b"# ":
            raise InputError("this is Octave's text format; save it with the option -v7")
    try:
        variables = {name: item for name, item in loadmat(file).items() if name[0] != "_"}
    except NotImplementedError:
        raise InputError("this is MATLAB's format 7.3; save it with the option -v7") from None
    if len(chosen := request.names or list(variables)) != 1:
        raise InputError(f"name one of its variables: {', '.join(variables)}")
    return look_up("variable", chosen[0], variables)


def _read_npy(file: Path, _: Request) -> Array:
    check_size(np.lib.format.open_memmap(file, "r").size)  # takes no memory, and allows no pickle
    return np.load(file, allow_pickle=False)


_READERS: dict[str, Callable[[Path, Request], Matrix]] = {
    ".csv": read_table,
    ".mat": _read_mat,
    ".npy": _read_npy,
    ".mtx": lambda file, _: read_matrix_market(file),
}


def _finite_floats(values: np.ndarray) -> Array:
    """With no copy of what is in order already, since it may fill the memory."""
    is_plain = values.dtype.kind in "biuf" and values.ndim in (1, 2) and values.size
    if is_plain and math.isfinite(values.min()) and math.isfinite(values.max()):
        return np.ascontiguousarray(values, float)
    return array("its data", values, 1, 2)


def _read(file: FileName, request: Request) -> Matrix:
    path = user_path(file)
    with under(str(path)):
        reader = look_up("kind of file", kind := path.suffix.lower(), _READERS)
        if request.names and kind in (".npy", ".mtx"):
            raise InputError("this kind of file has no names to choose from")
        try:
            path.stat()  # a missing file is no damaged one
            found = reader(path, request)
        except (InputError, MemoryError, FileNotFoundError, PermissionError):
            raise
        except IsADirectoryError:
            raise InputError("this is a folder; name a file") from None
        except UnicodeDecodeError as error:
            raise InputError(f"save the file as UTF-8 text ({error})") from None
        except Exception as error:  # each library has errors of its own
            raise InputError(f"it is damaged, or cut short ({error})") from error
        check_size(found.size, *found.shape)
        if sparse.issparse(found) and 1 not in found.shape:
            matrix = sparse.csr_array(found)
            matrix.data = _finite_floats(matrix.data) if matrix.nnz else np.zeros(0)
            return matrix
        values = _finite_floats(densified(found))
        return values.ravel() if 1 in values.shape else values


@checks_keywords()
def read_array(file: FileName, *names: str, order: Sequence[str] | None = ()) -> Matrix:
    """The numbers in a .csv, .npy, .mat or .mtx file. A single row or column gives a vector.

    Args:
        names: The columns to take from a CSV file, or the variable from a MATLAB one.
        order: For starts, the problem's ``variables``. The columns of a CSV file are matched to
            them by name, and a header that does not name them is an error.
    """
    return _read(file, Request(names, order or None))


def _file_and_names(text: str, folder: Path) -> tuple[Path, list[str]]:
    file, *names = re.split(r"(?<=\.\w{3}):", text, maxsplit=1)
    return folder / user_path(file), [name.strip() for part in names for name in part.split(",")]


def read_named(text: str, folder: Path) -> Matrix:
    """From FILE or FILE:NAME,NAME, which counts from ``folder``."""
    file, names = _file_and_names(text, folder)
    return _read(file, Request(names))


def read_starts(text: str, folder: Path, variables: Sequence[str]) -> Array:
    """One in each row. A vector is one start, unless the problem has just one variable."""
    file, names = _file_and_names(text, folder)
    starts = densified(_read(file, Request(names, variables)))
    return starts[:, None] if len(variables) == 1 < len(starts) and starts.ndim == 1 else starts
