"""Writing a file so that it is either whole or absent, and never replaces another unasked."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FileName = str | os.PathLike[str]


class FileInTheWay(FileExistsError):
    def __init__(self, reason: str, remedy: str = "ask to overwrite it") -> None:
        super().__init__(f"{reason}; choose another name, or {remedy}")
        self.reason = reason


def user_path(file: FileName) -> Path:
    """A file name as a user gives it: a leading ``~`` is the home folder, as in a shell."""
    # Path.expanduser would raise on a name such as "~draft.npz", which a shell leaves alone.
    return Path(os.path.expanduser(file))


def check_target(file: FileName, overwrite: bool) -> None:
    """Fail now, if writing ``file`` after the work would."""
    path = user_path(file)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file")
    if path.exists() and not overwrite:
        raise FileInTheWay(f"{path} exists already")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"{path} cannot be written: its folder is read-only")


@contextmanager
def atomic_writer(file: FileName, overwrite: bool) -> Iterator[BinaryIO]:
    check_target(file, overwrite)
    path = user_path(file).resolve()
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


class Pacer:
    """Saves a checkpoint every 2 s, or more rarely if that would take over 2% of the time."""

    def __init__(self, save: Callable[[], None]) -> None:
        self._save, self._due = save, time.monotonic() + 2

    def save_if_due(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._save()
            self._due = began + max(2, 50 * (time.monotonic() - began))
