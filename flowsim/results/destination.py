"""The file that long work goes to. A full disk or a second writer does not cost the work."""

import contextlib
import logging
import secrets
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from flowsim.results.files import FileName, check_target, draft_beside, publish, user_path

Save = Callable[[Path], None]  # writes a new file of that name
Complain = Callable[[str], None]


def warn(message: str) -> None:
    logging.getLogger("flowsim").warning("%s", message)


def _identity(path: Path) -> tuple[int, int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


class Destination:
    """It replaces only what it wrote or adopted, or at first what it may ``overwrite``.

    If another writer takes the name, the work goes to a name beside it. It is path-like, so it
    can be given as a ``checkpoint``.
    """

    def __init__(self, file: FileName, overwrite: bool, complain: Complain = warn) -> None:
        """``complain`` is told if in the end ``file`` does not hold the work."""
        self._wanted = self._path = user_path(file)
        self._overwrite, self._complain, self._has_warned = overwrite, complain, False
        self._ours: set[tuple[int, int, int] | None] = set()

    @classmethod
    def of(cls, file: FileName, overwrite: bool) -> "Destination":
        return file if isinstance(file, cls) else cls(file, overwrite)

    def __fspath__(self) -> str:
        return str(self._path)

    __str__ = __fspath__

    @property
    def is_ours(self) -> bool:
        """Whether the file is as this object last wrote or adopted it."""
        return (present := _identity(self._path)) is not None and present in self._ours

    def adopt(self) -> None:
        """Take over the file that is there. Call this before reading it to resume."""
        self._ours = {_identity(self._path)}

    def begin(self, save: Save) -> bool:
        """The first write of a checkpoint. With no work to lose yet, a file in the way raises."""
        check_target(self._path, self._overwrite)
        return self._try(save, may_move=False)

    def update(self, save: Save) -> bool:
        """Write the work so far, and return whether that succeeded. The work can go on anyway."""
        return self._try(save, may_move=True)

    def finish(self, save: Save | None) -> None:
        """Write the work, unless it is written already; failing that, to the temporary folder."""
        if save is not None:
            try:
                self._write(save, may_move=True)
            except OSError as error:
                self._complain(f"{self._failure(error)}. {self._rescue(save)}")
                return
        if self._path != self._wanted:
            self._complain(
                f"{self._wanted} was written by something else meanwhile, and is left as it is. "
                f"This one is in {self._path} instead."
            )

    def _failure(self, error: OSError) -> str:
        return f"{self._wanted} could not be written: {error.strerror or error}"

    def _try(self, save: Save, may_move: bool) -> bool:
        try:
            self._write(save, may_move)
        except OSError as error:
            if isinstance(error, FileExistsError) and not may_move:
                raise
            if not self._has_warned:
                warn(f"{self._failure(error)}. The work goes on, and flowsim will try again.")
            self._has_warned = True
            return False
        return True

    def _write(self, save: Save, may_move: bool) -> None:
        (folder := draft_beside(self._path)).mkdir(parents=True)
        try:
            save(draft := folder / self._wanted.name)
            self._ours.add(_identity(draft))  # now, since Ctrl-C may come just after the renaming
            try:
                publish(draft, self._path, self._overwrite or self.is_ours)
            except FileExistsError:
                if not may_move:
                    raise
                self._path = self._wanted.with_stem(f"{self._wanted.stem}-{secrets.token_hex(3)}")
                publish(draft, self._path, overwrite=False)
            self._overwrite = False
            self.adopt()
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _rescue(self, save: Save) -> str:
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            folder = Path(tempfile.mkdtemp(prefix="flowsim-"))
            on_failure.callback(shutil.rmtree, folder)
            save(spare := folder / self._wanted.name)
            on_failure.pop_all()
            return f"It is in {spare} instead."
        return "No copy could be kept in the temporary folder either."
