"""Checks on what users pass in. Every error names the argument."""

import difflib
import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
P = ParamSpec("P")
T = TypeVar("T")

MAX_DIMENSION = 200_000
MAX_DENSE = 2000  # variables, for work whose memory grows with their square


_ORIGINS: dict[tuple[str, str], object] = {}  # of what has been registered


class InputError(ValueError):
    """An argument that flowsim cannot use."""


class UnknownKeyword(InputError, TypeError):
    """A TypeError too, as Python's own complaint would be."""


class StartOutsideDomain(InputError):
    """The objective is not defined there."""


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """``value`` as a float strictly between ``low`` and ``high``."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if low < result < high:
        return result
    if high < math.inf:
        allowed = f"a number with {low:g} < {name} < {high:g}"
    elif low > -math.inf:
        allowed = f"a finite number with {name} > {low:g}"
    else:
        allowed = "a finite number"
    raise InputError(f"{name} must be {allowed}, not {value!r}")


def count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """``value`` as a whole number from ``least`` to ``most``."""
    result = number(name, value)
    if result != int(result) or not least <= result <= most:
        limits = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}")
    return int(result)


def check_dense(n: int, work: str) -> None:
    if n > MAX_DENSE:
        raise InputError(f"{work} takes at most {MAX_DENSE:,} variables, not {n:,}")


def array(name: str, value: Any, *ndims: int) -> Array:
    """A finite float copy of ``value``, with one of the given numbers of axes."""
    if value is None:
        raise InputError(f"{name} is missing")
    try:
        result = np.array(value, ndmin=1)
        result = result.astype(
            float, order="C", casting="unsafe" if result.dtype == object else "same_kind"
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a regular array of real numbers ({error})") from None
    if result.ndim not in ndims or result.size == 0:
        axes = " or ".join(f"{ndim}-D" for ndim in ndims)
        raise InputError(f"{name} must be a non-empty {axes} array, not of shape {result.shape}")
    if np.count_nonzero(np.isfinite(result)) < result.size:
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
    return result


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    known = list(known)
    folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold(), folded)
    # Of names that are about as close, one with the same beginning is the likelier.
    nearest.sort(key=lambda option: option[:4] != str(name).casefold()[:4])
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Known: {', '.join(known) or 'none'}")


def call_checked(
    what: str, builder: Callable[..., T], parameters: Mapping[str, Any]
) -> tuple[T, dict[str, Any]]:
    """The builder's result, and its arguments with the defaults filled in."""
    signature = inspect.signature(builder)
    for name in parameters:
        if name not in signature.parameters:
            raise InputError(f"{what}: {unknown_name('parameter', name, signature.parameters)}")
    try:
        bound = signature.bind(**parameters)
    except TypeError as error:
        raise InputError(f"{what}: {error}") from None
    bound.apply_defaults()
    return builder(**parameters), dict(bound.arguments)


def keywords_of(function: Callable[..., Any]) -> set[str]:
    """The names that a function takes, with those that it passes on."""
    parameters = inspect.signature(function).parameters.values()
    own = {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    return own | getattr(function, "passed_on", set())


def check_keywords(owner: str, named: Iterable[str], known: Collection[str]) -> None:
    for name in named:
        if name not in known:
            raise UnknownKeyword(f"{owner}: {unknown_name('keyword', name, sorted(known))}")


def checks_keywords(*passed_on: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Have a function name a keyword that is neither its own nor one that it passes on."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        known = keywords_of(function) | set(passed_on)

        @functools.wraps(function)
        def checking(*arguments: P.args, **named: P.kwargs) -> T:
            check_keywords(function.__name__, named, known)
            return function(*arguments, **named)

        checking.passed_on = set(passed_on)  # type: ignore[attr-defined]
        return checking

    return decorate


def look_up(kind: str, name: str, known: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in known:
        raise unknown_name(kind, name, known)
    return known[name]


@contextmanager
def under(place: str) -> Iterator[None]:
    """Say where a bad input stands."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def missing_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. Install flowsim with its {extra} extra: in a clone, pip install '.[{extra}]'"
        ) from None


def registrar(
    kind: str,
    known: dict[str, Any],
    name: str,
    replace: bool,
    entry: Callable[[Any], Any] = lambda item: item,
) -> Callable[[T], T]:
    """A decorator that offers its subject by name. Running a definition again renews it."""
    if not isinstance(name, str):
        raise InputError(f'register_{kind} needs a name, as in @register_{kind}("my-{kind}")')

    def register(item: Any) -> Any:
        origin = getattr(item, "__module__", None), getattr(item, "__qualname__", id(item))
        if name in known and not replace and _ORIGINS.get((kind, name)) != origin:
            raise InputError(f"a {kind} named {name!r} is registered already; pass replace=True")
        known[name], _ORIGINS[kind, name] = entry(item), origin
        return item

    return register
