"""Compiled code is never run after a source that it came from has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import flowsim as fs

ENTRY = """
from flowsim.compiled.jit import entry
from flowsim.core.callee import (
    doubled,
)

@entry
def answer():
    return doubled()
"""
CALLEE = """
from flowsim.compiled.jit import kernel
from flowsim.core import constant

@kernel
def doubled():
    return 2 * constant.VALUE
"""


@pytest.mark.slow
def test_an_edit_two_imports_away_in_any_folder(tmp_path):
    package = tmp_path / "flowsim"
    shutil.copytree(Path(fs.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "analyses/caller.py").write_text(ENTRY)
    (package / "core/callee.py").write_text(CALLEE)

    def answer(value):
        (package / "core/constant.py").write_text(f"VALUE = {value}")
        program = "from flowsim.analyses.caller import answer; print(answer())"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", program]
        ended = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return int(ended.stdout), "compiling" in ended.stderr

    assert [answer(value) for value in (1, 1, 3)] == [(2, True), (2, False), (6, True)]
