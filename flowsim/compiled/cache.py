"""Compiled code on disk. Whatever is wrong with the cache costs a compilation, and no more.

Numba's own cache loads a damaged file as machine code, fails a run if it cannot write, and numbers
its files by an index that two processes can race for. Here each signature has one file, which
begins with its checksum.
"""

import contextlib
import functools
import hashlib
import logging
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import caching, compiler, serialize

from flowsim.results.files import atomic_writer, check_target, user_path

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_IMPORT = re.compile(r"^from flowsim([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def _source(file: Path) -> tuple[bytes, set[Path]]:
    """Its text as this process first saw it, and the package's files that it imports."""
    text, imported = file.read_text("utf-8"), set()
    for module, names in _IMPORT.findall(text):
        place = _PACKAGE.joinpath(*module.split("."))
        is_folder = place.is_dir()
        parts = [place / name for name in re.findall(r"\w+", names)] if is_folder else [place]
        imported |= {path for part in parts if (path := part.with_suffix(".py")).is_file()}
    return text.encode(), imported


@functools.cache
def _sources_digest(file: Path) -> str:
    """Compiled code holds the kernels and constants of all that its file imports, so all count."""
    waiting, found = [file], set()
    while waiting:
        if (source := waiting.pop()) not in found:
            found.add(source)
            waiting += _source(source)[1]
    return hashlib.sha256(b"".join(_source(source)[0] for source in sorted(found))).hexdigest()


_ROOT = user_path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("flowsim"))
_SPARE_ROOT = _PACKAGE / "__pycache__"


def _places(name: str) -> list[Path]:
    """The user's cache; and if that cannot be written, the installation too."""
    usual = _ROOT / name
    try:
        check_target(usual, overwrite=True)
    except OSError:
        return [usual, _SPARE_ROOT / name]
    return [usual]


def _intact_content(file: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("flowsim").warning(message)


class CodeCache(caching.NullCache):
    """What a Numba dispatcher asks before it compiles a function, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._sources = _sources_digest(Path(function.__code__.co_filename))

    def _files(self, signature: Any, codegen: Any) -> list[Path]:
        versions = sys.version, numba.__version__, llvmlite.__version__
        key = repr((list(map(str, signature)), codegen.magic_tuple(), versions, self._sources))
        return _places(f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for content in filter(
            None, map(_intact_content, self._files(sig, target_context.codegen()))
        ):
            stored_signature, parts = pickle.loads(content)
            if stored_signature == sig:  # unequal types can have the same name
                return compiler.CompileResult._rebuild(target_context, *parts)
        _say_once(
            "flowsim is compiling its integrator. This happens once; later runs use the cache."
        )
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        assert not cres.library.has_dynamic_globals, "an address is of no use to another process"
        content = serialize.dumps((sig, cres._reduce()))
        try:
            with atomic_writer(self._files(sig, cres.codegen)[-1], overwrite=True) as stream:
                stream.write(hashlib.sha256(content).digest() + content)
        except OSError:
            _say_once(
                f"flowsim cannot write its cache in {_ROOT}, so the next run will compile again. "
                "Make room there, or set NUMBA_CACHE_DIR to another folder."
            )
