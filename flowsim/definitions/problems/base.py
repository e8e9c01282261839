"""What every objective offers."""

import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowsim.compiled.callback import Callback
from flowsim.compiled.symbolic import ExactTape
from flowsim.compiled.tape import Tape
from flowsim.core.arguments import (
    MAX_DIMENSION,
    Array,
    InputError,
    StartOutsideDomain,
    array,
    count,
    number,
)


@dataclass(frozen=True)
class Facts:
    """What is known of an objective. None means unknown.

    Attributes:
        mu: The PL constant; for a game, the lesser modulus of convexity and concavity.
        doubt: Why ``mu`` is only an estimate. None if it is proved.
        no_mu: Why no μ exists.
        tight_at: A point at which no larger μ would do.
        curvature: Bounds on the Hessian's eigenvalues, everywhere.
        mu_slack: The share by which ``mu`` was lowered for rounding, if that is slight.
    """

    solution: Array | None = None
    f_star: float | None = None
    mu: float | None = None
    doubt: str | None = None
    no_mu: str | None = None
    tight_at: Array | None = None
    saddles: tuple[Array, ...] = ()
    curvature: tuple[float, float] | None = None
    mu_slack: float = 0.0

    @property
    def proved_mu(self) -> float | None:
        return self.mu if self.doubt is None else None

    def bears_out(self, stated: float) -> bool:
        """Whether a stated μ is at most the proved one, but for rounding."""
        return stated <= (self.proved_mu or 0.0) * (1 + 1e-12 + self.mu_slack)


class Provisos(NamedTuple):
    """A formula as a proof must take it, with its constants unrounded.

    Attributes:
        gradient: Times the players' signs.
        restrictions: The parts that are not defined everywhere, as they were written.
    """

    value: ExactTape
    gradient: ExactTape
    restrictions: ExactTape


class Terms(NamedTuple):
    """An objective that is a sum over samples."""

    size: int
    gradient: Callable[[Array, Any], Array]  # at x, estimated without bias from these rows


class Problem(ABC):
    """A smooth objective to minimise or, if some variables are maximised, a game."""

    def __init__(
        self,
        name: str,
        variables: Sequence[str] | None,
        maximize: Sequence[int],
        mu: float | None,
        derive_facts: Callable[[], Facts] = Facts,
    ) -> None:
        self.name = name
        self.variables = None if variables is None else tuple(variables)
        self.maximize = tuple(maximize)
        self.stated_mu = None if mu is None else number("mu", mu, 0)
        self.derive_facts = derive_facts
        self.recipe: dict[str, Any] | None = None  # see recipes.py
        self.value_tape: Tape | None = None  # a formula has one, which also runs on intervals
        self.derive_provisos: Callable[[], Provisos] | None = None  # a formula's
        self.is_restricted = False  # a formula that may have poles, or gaps in its domain
        self.symbolic_hessian: Callable[[Any], Any] | None = None  # a formula's, times `signs`
        self.terms: Terms | None = None

    @abstractmethod
    def value(self, x: ArrayLike) -> float: ...

    @abstractmethod
    def gradient(self, x: ArrayLike) -> Array: ...

    @abstractmethod
    def hessian(self, x: ArrayLike) -> Array: ...

    @abstractmethod
    def compiled_gradient(self, n: int) -> Tape | Callback:
        """The gradient times `signs`, for the solvers."""

    def gradient_for_run(self, x0: Array) -> Tape | Callback:
        """The same, for one run. It may raise `PatternGrew`."""
        return self.compiled_gradient(len(x0))

    @cached_property
    def facts(self) -> Facts:
        return self.derive_facts()

    @cached_property
    def provisos(self) -> Provisos:
        assert self.derive_provisos is not None
        return self.derive_provisos()

    @property
    def dimension(self) -> int | None:
        """None if the start decides it."""
        return None if self.variables is None else len(self.variables)

    @property
    def solution(self) -> Array | None:
        return self.facts.solution

    @property
    def f_star(self) -> float | None:
        return self.facts.f_star

    @property
    def mu(self) -> float | None:
        return self.stated_mu or self.facts.mu

    @property
    def saddles(self) -> tuple[Array, ...]:
        return self.facts.saddles

    def is_quadratic(self, n: int) -> bool:
        """On all space."""
        tape = self.compiled_gradient(n)
        return isinstance(tape, Tape) and tape.constant and not self.is_restricted

    def signs(self, n: int) -> Array:
        """−1 for each maximised variable, and 1 for the others."""
        return player_signs(n, self.maximize)

    def point(self, x: ArrayLike, name: str = "x") -> Array:
        """``x`` as a vector of the right length."""
        vector = np.array(x, dtype=float, ndmin=1)
        if self.variables is not None and vector.shape != (len(self.variables),):
            listed = ", ".join(self.variables[:12]) + (", ..." if len(self.variables) > 12 else "")
            raise InputError(
                f"{name} must have one value for each of the {len(self.variables)} variables "
                f"({listed}), not {vector.size}"
            )
        return vector

    def guess(self, centre: ArrayLike | None, otherwise: Array) -> Array:
        """The user's ``centre``, or else the known solution."""
        if centre is not None:
            return self.point(array("centre", centre, 1), "centre")
        return otherwise if self.solution is None else self.solution

    def check_start(self, x0: Array) -> None:
        check_dimension(len(self.point(x0, "x0")))
        if math.isnan(self.value(x0)):
            raise StartOutsideDomain(
                f"the start x0 = {reprlib.repr(x0.tolist())} is outside the domain of the objective"
            )

    def __repr__(self) -> str:
        return f"Problem({self.name!r})"


def checked_problem(problem: Any) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(
            f"problem must be a Problem, such as flowsim.expression('x^2'), not {problem!r}"
        )
    return problem


def check_dimension(n: int) -> None:
    if not 1 <= n <= MAX_DIMENSION:
        raise InputError(f"the number of variables must be from 1 to {MAX_DIMENSION:,}, not {n:,}")


def player_signs(n: int, maximize: Sequence[int]) -> Array:
    if any(index >= n for index in maximize):
        raise InputError(f"maximize holds the index {max(maximize)}, but there are {n} variables")
    signs = np.ones(n)
    signs[list(maximize)] = -1.0
    return signs


def maximized_indices(maximize: Sequence[int] | None) -> list[int]:
    return [] if maximize is None else [count("maximize", i, 0) for i in np.ravel(maximize)]
