"""Reading autograd's graph."""

from collections.abc import Iterable
from typing import Any


def nodes_behind(roots: Iterable[Any]) -> set[Any]:
    """These nodes, and all that their gradients reach."""
    waiting, seen = list(roots), set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return seen


def leaves(nodes: Iterable[Any]) -> list[Any]:
    """The tensors at which gradients end."""
    return [node.variable for node in nodes if node.name().endswith("AccumulateGrad")]
