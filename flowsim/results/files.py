"""Writing a file so that it is either whole or absent, and never replaces another unasked."""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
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


def real_path(file: FileName) -> Path:
    """Where the bytes go: a symbolic link is written through, and stays a link."""
    return Path(os.path.realpath(user_path(file)))


def check_target(file: FileName, overwrite: bool) -> None:
    """Fail now, if writing ``file`` after the work would."""
    path, folder = user_path(file), real_path(file).parent
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file")
    if path.exists():
        if not path.is_file():
            raise FileExistsError(f"{path} is a pipe or a device; name an ordinary file")
        if not overwrite:
            raise FileInTheWay(f"{path} exists already")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"{path} cannot be written: its folder is read-only")


def draft_beside(file: FileName) -> Path:
    """An unused name on the same disk, from which `publish` takes one step."""
    return real_path(file).with_name(f".flowsim-{secrets.token_hex(8)}.tmp")


def publish(draft: Path, file: FileName, overwrite: bool) -> None:
    """Give a finished draft its name. Of two writers that may not overwrite, just one succeeds."""
    check_target(file, overwrite)  # it may have appeared meanwhile
    path = real_path(file)
    if overwrite:
        with contextlib.suppress(OSError):  # there may be no file, or no modes on this disk
            shutil.copymode(path, draft)
        draft.replace(path)
        return
    try:
        try:
            os.link(draft, path)  # unlike a rename, it fails if the name is taken
        except OSError:  # or this disk has no hard links: then claim the name first
            path.touch(exist_ok=False)
            draft.replace(path)
    except FileExistsError:
        raise FileInTheWay(f"{user_path(file)} exists already") from None


@contextlib.contextmanager
def atomic_writer(file: FileName, overwrite: bool) -> Iterator[BinaryIO]:
    check_target(file, overwrite)
    draft = draft_beside(file)
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        publish(draft, file, overwrite)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        # A full disk names no file, and the draft's name would mean nothing to the user.
        raise OSError(error.errno, error.strerror, str(user_path(file))) from None
    finally:
        draft.unlink(missing_ok=True)


class Pacer:
    """Saves a checkpoint every 2 s, or more rarely if that would take over 2% of the time."""

    def __init__(self, save: Callable[[], None]) -> None:
        self._save, self._due = save, time.monotonic() + 2

    def save_if_due(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._save()
            self._due = began + max(2, 50 * (time.monotonic() - began))
