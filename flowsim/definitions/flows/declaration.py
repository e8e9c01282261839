"""The one declaration of a flow, from which every solver and the checker work."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from flowsim.core.arguments import Array, InputError, array, call_checked, look_up
from flowsim.core.bounds import Envelope, Inequality
from flowsim.definitions.flows.law import Law
from flowsim.definitions.problems.base import Problem
from flowsim.definitions.problems.newton import newton_for

Need = Literal["pl", "convex-concave", "strongly-convex", "convex", "nothing"]


class State(SimpleNamespace):
    """What a declaration reads: time ``t``, position ``x``, gradient ``g``, and its own blocks.

    In a game, ``g`` has its sign reversed on the maximised variables. A Lyapunov function may
    also read ``gap``, which is f − f*. The field of a flow that ``reads_hessian`` may call
    ``newton(u)``, which is H⁻¹·u.
    """


def gradient(s: State) -> Any:
    return s.g


def gradient_and_momentum(s: State) -> Any:
    return s.g, s.v


def descend(s: State, u: Any) -> Any:
    return -u


def gap(s: State) -> Any:
    return s.gap


@dataclass(frozen=True)
class Guarantee:
    """A claim that a Lyapunov function obeys an inequality along the flow.

    Args:
        inequality: Gives the inequality from the problem's modulus μ and its dimension n.
        lyapunov: V as a function of the `State`; by default f − f*.
        needs: What the problem must be. μ is the constant of the PL inequality, or the modulus.
        source: Where the claim comes from.
        proved: Whether the claim is a theorem. Only then can a verdict cover all starts.
        further_bounds: Gives more bounds on every start's settling time, by name, from μ and n.
        least_mu: The modulus of strong convexity that the claim needs.
        scale: Goes with an `Envelope` in place of the inequality: its scale, from the first
            `State`. There both V and this are evaluated on numbers, and may read ``offset``,
            which is x − x*.
    """

    inequality: Callable[[float, int], Inequality | Envelope]
    lyapunov: Callable[[State], Any] = gap
    needs: Need = "pl"
    source: str = "the flow's guarantee"
    proved: bool = False
    further_bounds: Callable[[float, int], dict[str, float]] | None = None
    least_mu: float = 0.0
    scale: Callable[[State], float] | None = None

    def __post_init__(self) -> None:
        look_up("value of needs", self.needs, dict.fromkeys(get_args(Need)))


@dataclass(frozen=True)
class Form:
    """The smooth part of a flow, which does not depend on its law."""

    drive: Callable[[State], Any]
    field: Callable[[State, Any], Any]
    blocks: tuple[str, ...]
    reads_hessian: bool = False
    newton: Callable[[Any, Any], Any] | None = None  # H(x)⁻¹·u, once the problem is known

    def on(self, problem: Problem, n: int) -> "Form":
        return (
            dataclasses.replace(self, newton=newton_for(problem, n)) if self.reads_hessian else self
        )

    def state(self, t: Any, z: Any, g: Any) -> State:
        n = len(g)
        blocks = {name: z[k * n : (k + 1) * n] for k, name in enumerate(("x", *self.blocks))}
        if self.newton is not None:
            blocks["newton"] = functools.partial(self.newton, blocks["x"])
        return State(t=t, g=g, **blocks)

    def drive_at(self, state: State) -> Array:
        return joined(self.drive(state))

    def field_at(self, state: State, u: Array) -> Array:
        """ż, for a flat u. The declaration gets u in the same parts as it gave r."""
        parts = self.drive(state)
        if isinstance(parts, tuple):
            ends = np.cumsum([np.size(part) for part in parts])
            velocity = joined(self.field(state, tuple(np.split(u, ends[:-1]))))
        else:
            velocity = joined(self.field(state, u))
        if len(velocity) != (expected := len(state.x) * (1 + len(self.blocks))):
            raise InputError(f"the flow's field must give {expected} values, not {len(velocity)}")
        return velocity


def joined(parts: Any) -> Array:
    return np.hstack(parts) if isinstance(parts, tuple) else np.ravel(parts)


@dataclass(frozen=True, eq=False)
class Flow:
    """ż = field(s, u), with u = law(drive(s)), where s is the `State`.

    Args:
        law: The only part that may be non-smooth.
        drive: The vector r, or a tuple of its parts. A run settles when it vanishes.
        field: ż, as a tuple if the state has several blocks.
        blocks: Names for further blocks of state, each as long as x and starting at zero.
        guarantee: What `verify` checks.
        equation: The flow in a line, for listings.
        reads_hessian: Whether the field calls ``s.newton``.
        horizon: For a flow that need not settle, the default ``t_end``.
    """

    law: Law
    drive: Callable[[State], Any] = gradient
    field: Callable[[State, Any], Any] = descend
    blocks: tuple[str, ...] = ()
    guarantee: Guarantee | None = None
    equation: str = ""
    name: str = "custom"
    parameters: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    reads_hessian: bool = False
    horizon: float | None = None
    # Set by the registry. A copy that `dataclasses.replace` alters does not inherit it.
    builder: Callable[..., "Flow"] | None = dataclasses.field(default=None, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.law, Law):
            raise InputError(f"law must be a flowsim.Law, not {self.law!r}")
        names = ("t", "x", "g", "gap", *self.blocks)
        if isinstance(self.blocks, str) or len(set(names)) < len(names):
            raise InputError("blocks must be a tuple of distinct names other than t, x, g and gap")

    @property
    def recipe(self) -> dict[str, Any] | None:
        """The arguments from which `flow` builds it, if it does."""
        return None if self.builder is None else {"name": self.name, **self.parameters}

    @property
    def problem(self) -> Problem | None:
        """A `system` has its own."""
        return None

    @property
    def lyapunov(self) -> Callable[[State], Any] | None:
        """The V of a claim about this flow."""
        return self.guarantee.lyapunov if self.guarantee and not self.guarantee.scale else gap

    def varied(self, changes: Mapping[str, Any]) -> "Flow":
        """With some of its parameters changed."""
        if self.builder is None:
            raise InputError("only a flow from flowsim.flow has parameters to change")
        return built_flow(self.name, self.builder, {**self.parameters, **changes})

    @functools.cached_property
    def form(self) -> Form:
        return Form(self.drive, self.field, tuple(self.blocks), self.reads_hessian)

    def initial_state(self, x0: ArrayLike, v0: ArrayLike | None = None) -> Array:
        """z(0): the start, followed by ``v0`` or zeros for the further blocks."""
        return self.state_from(array("x0", x0, 1), v0)

    def state_from(self, x: Array, v0: ArrayLike | None) -> Array:
        """The same, for a start that has been checked."""
        extra = len(x) * len(self.blocks)
        if v0 is None:
            return np.concatenate([x, np.zeros(extra)]) if extra else x
        if not extra:
            raise InputError(f"v0 was given, but the flow {self.name!r} has no momentum")
        v = array("v0", v0, 1)
        if len(v) != extra:
            raise InputError(f"v0 must have {extra} values, not {len(v)}")
        return np.concatenate([x, v])

    def vector_field(self, problem: Problem) -> Callable[[float, ArrayLike], Array]:
        """The flow as a plain ``f(t, y)``, without any smoothing, for a solver of your own."""

        def f(t: float, y: ArrayLike) -> Array:
            z = np.asarray(y, dtype=float)
            x = z[: len(z) // (1 + len(self.blocks))]
            form = self.form.on(problem, len(x))
            state = form.state(t, z, problem.signs(len(x)) * problem.gradient(x))
            return form.field_at(state, self.law(form.drive_at(state)))

        return f

    def __repr__(self) -> str:
        return self._label

    @functools.cached_property
    def _label(self) -> str:
        shown = {k: f"{v:.12g}" if isinstance(v, float) else v for k, v in self.parameters.items()}
        listed = ", ".join(f"{key}={value}" for key, value in shown.items())
        return f"{self.name}({listed})" if listed else self.name


def built_flow(name: str, builder: Callable[..., Flow], parameters: Mapping[str, Any]) -> Flow:
    built, arguments = call_checked(f"flow {name!r}", builder, parameters)
    if not isinstance(built, Flow):
        raise InputError(f"the function registered as {name!r} must return a flowsim.Flow")
    named = dataclasses.replace(built, name=name, parameters=arguments)
    object.__setattr__(named, "builder", builder)
    return named
