"""Writing a file so that it is either whole or absent, and never replaces another unasked."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FileName = str | os.PathLike[str]


def check_target(file: FileName, overwrite: bool) -> None:
    """Fail now, if writing ``file`` after the work would."""
    path = Path(file)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists already; choose another name, or ask to overwrite it")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"{path} cannot be written: its folder is read-only")


@contextmanager
def atomic_writer(file: FileName, overwrite: bool) -> Iterator[BinaryIO]:
    check_target(file, overwrite)
    path = Path(file).resolve()
    partial = path.with_name(f".flowsim-{secrets.token_hex(8)}.tmp")
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        check_target(file, overwrite)  # it may have appeared meanwhile
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
