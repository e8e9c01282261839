"""What the command prints. Neither a closed pipe nor a stored file's text can do harm here."""

import contextlib
import io
import json
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any, TextIO

from flowsim.results.printable import printable, without_controls


def _write(stream: TextIO, text: str) -> None:
    try:
        print(printable(text), file=stream, flush=True)
    except OSError:
        with open(os.devnull, "w") as nowhere:  # or the flush at exit would fail too
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def say(text: object, complain: Callable[[str], None] | None = None) -> None:
    """On standard output. A reader that has left, as ``head`` does, does not stop the work.

    If that is a file on a full disk, the text goes to standard error. The failure is then told to
    ``complain``, or else raised.
    """
    try:
        _write(sys.stdout, str(text))
    except BrokenPipeError:
        pass
    except OSError as error:
        remark(str(text))
        failure = f"standard output could not be written: {error.strerror}"
        if complain is None:
            raise OSError(failure) from None
        complain(failure)


def say_json(data: Any) -> None:
    say(json.dumps(data, indent=2, allow_nan=False))


def remark(text: str) -> None:
    """On standard error, if that can be written."""
    with contextlib.suppress(OSError):
        _write(sys.stderr, text)


class _Harmless(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_controls(super().format(record))


def prepare_console() -> None:
    """For the command's own process: what libraries print there may quote a stored file too."""
    for name in "stdout", "stderr":
        if (stream := getattr(sys, name)) is None:  # it was closed before the start
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    usual = warnings.formatwarning
    warnings.formatwarning = lambda *parts, **named: without_controls(usual(*parts, **named))
    sys.excepthook = lambda *error: remark("".join(traceback.format_exception(*error)).rstrip())
    if logging.lastResort is not None:
        logging.lastResort.setFormatter(_Harmless())
