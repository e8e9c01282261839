"""Hiding a library's warnings for a while, safely in threads."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def silenced(modules: re.Pattern[str]) -> Iterator[None]:
    """Each caller adds one filter, and takes one away.

    ``catch_warnings`` puts back the whole list as it found it, which in threads brings back
    another's.
    """
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", None, Warning, modules, 0))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(entry)
