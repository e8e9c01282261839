"""torch's float32 precision for the length of a run, and the caller's own settings afterwards.

The settings form a tree, in which "none" takes the parent's value. Beside it stand two older flags,
whose getters raise unless they agree with it. cuDNN's leaves start at a default that nothing can
set again, so they are touched only where that cannot be avoided.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import torch

T = TypeVar("T")

# The public setter of mkldnn's node writes to the root instead.
_get, _set = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
_ROOT = ("generic", "all")
_BRANCHES = [_ROOT, ("cuda", "all"), ("mkldnn", "all")]
_LEAVES = [(backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")]
_CLASH = "mix of the legacy and new APIs"


class _Settings(NamedTuple):
    tree: dict[tuple[str, str], str]  # without the leaves that are at cuDNN's default
    matmul: str
    cudnn: bool


def _cudnn_flag() -> bool:
    """While the tree says "ieee"."""
    try:
        return bool(torch.backends.cudnn.allow_tf32)
    except RuntimeError:
        return True


def _take() -> _Settings:
    """A getter shows what is inherited, so parents are cleared before their children are read."""
    tree = {}
    for node in (*_BRANCHES, *_LEAVES):
        tree[node] = _get(*node)
        if node in _BRANCHES:
            _set(*node, "none")
    _set(*_ROOT, "ieee")
    tree = {
        node: own for node, own in tree.items() if node in _BRANCHES or own in ("none", _get(*node))
    }
    for node in tree:
        _set(*node, "ieee")
    return _Settings(tree, torch.get_float32_matmul_precision(), _cudnn_flag())


def _give(settings: _Settings) -> None:
    present = _take()
    torch.set_float32_matmul_precision(settings.matmul)
    if present.cudnn != settings.cudnn or present.tree.keys() != settings.tree.keys():
        torch.backends.cudnn.allow_tf32 = settings.cudnn
    for node, value in settings.tree.items():
        _set(*node, value)


class _Runs:
    """Runs in several threads share the settings. The first takes them, and the last gives back."""

    lock = threading.Lock()
    count = 0
    callers: _Settings
    tf32 = False


def _impose(tf32: bool) -> None:
    _Runs.tf32, value = tf32, "tf32" if tf32 else "ieee"
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    for node in _Runs.callers.tree:
        _set(*node, value)


@contextmanager
def float32_precision(tf32: bool) -> Iterator[None]:
    with _Runs.lock:
        if not _Runs.count:
            _Runs.callers = _take()
        _Runs.count += 1
        _impose(tf32)
    try:
        yield
    finally:
        with _Runs.lock:
            _Runs.count -= 1
            if not _Runs.count:
                _give(_Runs.callers)


def with_older_flags(function: Callable[[], T]) -> T:
    """Call a user's code again if it reads cuDNN's older flag, as ``cudnn.flags`` does."""
    try:
        return function()
    except RuntimeError as error:
        if _CLASH not in str(error):
            raise
    torch.backends.cudnn.allow_tf32 = _Runs.tf32
    return function()


@contextmanager
def callers_precision() -> Iterator[None]:
    """For a user's code that cannot be called twice."""
    with _Runs.lock:
        is_alone = _Runs.count == 1
        if is_alone:
            _give(_Runs.callers)
    try:
        yield
    finally:
        with _Runs.lock:
            if is_alone and _Runs.count == 1:
                _Runs.callers = _take()
                _impose(_Runs.tf32)
