"""An objective whose gradient and Hessian are on a tape."""

from collections.abc import Callable, Sequence

from numpy.typing import ArrayLike

from flowsim.compiled import tape as tapes
from flowsim.compiled.tape import Tape
from flowsim.core.arguments import Array, check_dense
from flowsim.definitions.problems.base import Facts, Problem


class TapedProblem(Problem):
    def __init__(
        self,
        name: str,
        variables: Sequence[str],
        maximize: Sequence[int],
        mu: float | None,
        derive_facts: Callable[[], Facts],
        value: Callable[[Array], float],
        signed_gradient: Tape,
    ) -> None:
        super().__init__(name, variables, maximize, mu, derive_facts)
        self._value, self._tape, self._signs = value, signed_gradient, self.signs(len(variables))

    def value(self, x: ArrayLike) -> float:
        return float(self._value(self.point(x)))

    def gradient(self, x: ArrayLike) -> Array:
        return self._signs * tapes.values(self._tape, self.point(x))

    def hessian(self, x: ArrayLike) -> Array:
        check_dense(len(self._signs), "a full Hessian")
        return self._signs[:, None] * tapes.jacobians(self._tape, self.point(x))

    def compiled_gradient(self, n: int) -> Tape:
        return self._tape
