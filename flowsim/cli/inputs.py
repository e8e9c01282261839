"""Flags as library objects."""

from __future__ import annotations

from typing import Any

import flowsim as fs


def numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.replace("−", "-").strip("[]() ").split(",")]
    except ValueError:
        raise fs.InputError(
            f"{flag} must be numbers with commas between, as in 1e6,-3, not {text!r}"
        ) from None


def names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def assignments(flag: str, texts: list[str] | None) -> dict[str, Any]:
    values = {}
    for text in texts or []:
        name, _, value = text.partition("=")
        try:
            values[name.strip()] = int(value) if value.isdigit() else float(value)
        except ValueError:
            raise fs.InputError(f"{flag} must be NAME=NUMBER, not {text!r}") from None
    return values


def given(**options: Any) -> dict[str, Any]:
    """The options that were typed, so that the library's defaults apply to the others."""
    return {name: value for name, value in options.items() if value is not None}


def problem(
    formula: str | None,
    name: str | None,
    parameters: list[str] | None,
    variables: str | None,
    maximize: str | None,
    mu: float | None,
) -> fs.Problem:
    values = assignments("--param", parameters)
    if formula is not None and name is None:
        return fs.expression(
            formula, names(variables), parameters=values, maximize=names(maximize), mu=mu
        )
    if formula is not None or name is None:
        raise fs.InputError("give either --f FORMULA or --problem NAME")
    if variables is not None or maximize is not None:
        raise fs.InputError("--variables and --maximize go with --f, not with --problem")
    return fs.problem(name, **values | given(mu=mu))


def claim(text: str | None) -> fs.Lemma1 | None:
    if text is None:
        return None
    if len(constants := numbers("--claim", text)) != 4:
        raise fs.InputError(f"--claim must be four numbers, a,b,gamma1,gamma2, not {text!r}")
    return fs.Lemma1(*constants)
