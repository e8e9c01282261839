"""Flags as the table that a scenario would hold: reading their text, and joining their groups."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

import flowsim as fs

Table = dict[str, Any]
Command = Callable[..., None]


class StrictCommand(TyperCommand):
    """It refuses a second value for a flag that takes one, where Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for flag in typed:
            if typed.count(flag) > 1 and not (flag.multiple or flag.is_flag):
                ctx.fail(f"{flag.opts[0]} is given more than once, but {self.name} takes just one")
        return super().parse_args(ctx, args)


def option(flag: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, show_default=False)


def _number(text: str) -> float:
    text = text.replace("−", "-").strip()
    return int(text) if text.isdecimal() else float(text)


def numbers(flag: str, text: str) -> list[float]:
    try:
        return [_number(part) for part in text.strip("[]() ").split(",")]
    except ValueError:
        raise fs.InputError(
            f"{flag} must be numbers with commas between, as in 1e6,-3, not {text!r}"
        ) from None


def point_or_file(flag: str, text: str) -> list[float] | str:
    return text if re.search(r"\.[a-zA-Z]{3}", text) else numbers(flag, text)


def values(flag: str, text: str) -> list[float] | Table:
    """A list, or a range FROM:TO:COUNT, which is logarithmic if it ends in :log."""
    if ":" not in text:
        return numbers(flag, text)
    try:
        low, high, count = map(_number, text.removesuffix(":log").split(":"))
    except ValueError:
        raise fs.InputError(
            f"a range in {flag} must be FROM:TO:COUNT or FROM:TO:COUNT:log, not {text!r}"
        ) from None
    return {"from": low, "to": high, "count": count, "log": text.endswith(":log")}


def assignments(flag: str, texts: list[str] | None, read: Callable[[str, str], Any]) -> Table:
    table = {}
    for name, equals, text in (text.partition("=") for text in texts or []):
        if not equals or name.strip() in table:
            raise fs.InputError(
                f"{flag} must be NAME=..., once for each name, not {name + equals + text!r}"
            )
        table[name.strip()] = read(f"{flag} {name}", text)
    return table


def one_number(flag: str, text: str) -> float:
    if len(found := numbers(flag, text)) != 1:
        raise fs.InputError(f"{flag} must be one number, not {text!r}")
    return found[0]


def names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def given(**options: Any) -> Table:
    """The options that were typed, so that the library's defaults apply to the others."""
    return {name: value for name, value in options.items() if value is not None}


def joined(first: Table, second: Table) -> Table:
    """Both tables, where ``|`` would drop what the first says of a key in the second."""
    if key := next((key for key in first if key in second), None):
        raise fs.InputError(f"{key} is given twice, as {second[key]!r} and as {first[key]!r}")
    return first | second


def with_flags(*tables: Callable[..., Table]) -> Callable[[Command], Command]:
    """Give a command these functions' flags, and their joint table as its first argument."""
    groups = {read: inspect.signature(read).parameters for read in tables}

    def decorate(command: Command) -> Command:
        parameters = [parameter for group in groups.values() for parameter in group.values()]
        parameters += list(inspect.signature(command).parameters.values())[1:]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]

        @functools.wraps(command)
        def wrapper(**flags: Any) -> None:
            table: Table = {}
            for read, group in groups.items():
                for key, value in read(**{name: flags.pop(name) for name in group}).items():
                    table[key] = joined(table[key], value) if key in table else value
            command(table, **flags)

        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _setting(_flag: str, text: str) -> Any:
    try:
        return {"true": True, "false": False}[text] if text in ("true", "false") else _number(text)
    except ValueError:
        return text.strip()


def entry(flag: str, text: str) -> Table:
    """A flow or a method, as NAME or NAME:KEY=VALUE,KEY=VALUE."""
    name, _, settings = text.partition(":")
    return joined(assignments(flag, names(settings), _setting), {"name": name.strip()})
