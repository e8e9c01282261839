"""Text that any terminal can show, and that cannot drive one."""

import re
import sys

# Control characters but the newline, and those that reverse the direction of what follows.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def without_controls(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\t", " "))


def printable(text: str) -> str:
    """With an escape, such as \\x1b or \\u03b8, for each control and what standard output lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return without_controls(text).encode(encoding, "backslashreplace").decode(encoding)
