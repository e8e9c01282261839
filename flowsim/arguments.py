"""Checks on what users pass in. Every error names the argument."""

import difflib
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
T = TypeVar("T")

# The solvers use dense linear algebra, whose memory grows with the square of this.
MAX_DIMENSION = 2000


class InputError(ValueError):
    """An argument that flowsim cannot use."""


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


def array(name: str, value: Any, *ndims: int) -> Array:
    """A finite float copy of ``value``, with one of the given numbers of axes."""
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
    if not np.isfinite(result).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
    return result


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Known: {', '.join(known) or 'none'}")


def build_named(
    kind: str, builders: Mapping[str, Callable[..., T]], name: str, parameters: Mapping[str, Any]
) -> T:
    """Call the builder registered under ``name``, once its parameters are known to fit."""
    if name not in builders:
        raise unknown_name(kind, name, builders)
    signature = inspect.signature(builders[name])
    try:
        signature.bind(**parameters)
    except TypeError as error:
        accepted = ", ".join(signature.parameters) or "no parameters"
        raise InputError(f"{kind} {name!r} takes {accepted}: {error}") from None
    return builders[name](**parameters)
