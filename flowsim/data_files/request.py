"""What is wanted from a file, and how much of it may be read."""

from collections.abc import Sequence
from dataclasses import dataclass

from flowsim.core.arguments import InputError

MAX_ENTRIES = 2 * 10**8


@dataclass(frozen=True)
class Request:
    names: Sequence[str] = ()  # the columns, or the MATLAB variable, that the user chose
    variables: Sequence[str] | None = None  # if these are starts; empty for any number of them


def check_size(*counts: int) -> None:
    if max(counts) > MAX_ENTRIES:
        raise InputError(f"it has more than {MAX_ENTRIES:,} rows, columns or entries")
