"""What a result was computed from: enough to label it, draw it and compute it again."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowsim.core.arguments import Array
from flowsim.results.container import Tree, is_storable

_LANDSCAPE_POINTS = 71


class Landscape(NamedTuple):
    """An objective of two variables on a grid: ``f[j, i]`` is its value at ``x[i], y[j]``."""

    x: Array
    y: Array
    f: Array


def _sampled(objective: Callable[[Any], float], points: Array) -> Landscape:
    low, high = points.min(axis=0), points.max(axis=0)
    centre, halves = low / 2 + high / 2, high / 2 - low / 2
    halves = 1.2 * np.maximum(halves, 0.5 * halves.max() or 1.0)
    x, y = np.linspace(centre - halves, centre + halves, _LANDSCAPE_POINTS).T
    f = np.full((len(y), len(x)), math.nan)
    with np.errstate(all="ignore"):
        for j, i in np.ndindex(f.shape):
            with contextlib.suppress(ValueError, ArithmeticError):  # outside the domain
                f[j, i] = objective((x[i], y[j]))
    return Landscape(x, y, f)


@dataclass(frozen=True, eq=False)
class Setup:
    """The inputs that all of a result's runs share.

    Attributes:
        flow: The flow in words, as ``problem`` is the problem.
        flow_recipe: The arguments that build the flow; None if Python code made it.
        problem_recipe: Likewise for the problem.
        options: The keyword arguments of `simulate`, with the defaults filled in.
        objective: The function itself or, in a loaded result, its values around the paths.
        definitions: Numbers that identify the user's registered flows and problems, by the
            argument that names them. None in a result of a format that did not store them.
    """

    flow: str
    problem: str
    variables: tuple[str, ...]
    flow_recipe: Tree | None
    problem_recipe: Tree | None
    options: Tree
    objective: Callable[[Any], float] | Landscape | None = None
    definitions: dict[str, list[float]] | None = dataclasses.field(default_factory=dict)

    @property
    def flow_name(self) -> str:
        return self.flow.partition("(")[0]

    @property
    def heading(self) -> str:
        return f"{self.flow}{':' if self.flow_name == 'system' else ' on'} {self.problem}"

    def landscape(self, points: Array) -> Landscape | None:
        """The objective around the points, if it has two variables."""
        if not callable(self.objective):
            return self.objective
        return _sampled(self.objective, points) if len(self.variables) == 2 else None

    def inputs(self, action: str, x0: Array | None, **more: Any) -> Tree:
        """Equal for two results if they answer the same question."""
        stored = self.to_tree()
        flow, problem = stored["flow_recipe"] or self.flow, stored["problem_recipe"] or self.problem
        return self.options | {"action": action, "flow": flow, "problem": problem, "x0": x0, **more}

    def to_tree(self, points: Array | None = None) -> Tree:
        """With the landscape around ``points``, if they are given."""
        tree = {name: item if is_storable(item) else None for name, item in vars(self).items()}
        landscape = None if points is None else self.landscape(points)
        return tree | {"objective": landscape and landscape._asdict()}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Setup":
        typed: Tree = {"variables": tuple(tree["variables"])}
        typed["objective"] = tree["objective"] and Landscape(**tree["objective"])
        typed["definitions"] = tree.get("definitions")
        return cls(**tree | typed)

    def __reduce__(self) -> tuple[Any, ...]:
        """Results can pass between a user's processes, which a closure could not."""
        kept = dataclasses.replace(self, objective=None) if callable(self.objective) else self
        return Setup, tuple(vars(kept).values())
