"""Checks on what users pass in. Every error names the argument."""

import difflib
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
T = TypeVar("T")

MAX_DIMENSION = 200_000
MAX_DENSE = 2000  # variables, for work whose memory grows with their square


_ORIGINS: dict[tuple[str, str], object] = {}  # of what has been registered


class InputError(ValueError):
    """An argument that flowsim cannot use."""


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
