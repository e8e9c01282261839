"""Which column of a table of starts belongs to which variable."""

import re
from collections.abc import Iterator, Sequence

from flowsim.core.arguments import InputError
from flowsim.data_files.cells import counts_from

_SWEEP_PREFIX = "x0."
_UNIT = re.compile(r"\s*[(\[][^(\[]*[)\]]$")
_AT_ZERO = re.compile(r"[\W_]*(0|start|init|initial)$", re.IGNORECASE)


def _readings(names: list[str]) -> Iterator[list[str]]:
    """The names with ever more taken off: a prefix that they share, then a unit, then a 0."""
    ends = [mark.end() for mark in re.finditer(r"[\W_]+", names[0])]
    cuts = [0, *(end for end in ends if len({name[:end].casefold() for name in names}) == 1)]
    without_units = [_UNIT.sub("", name) for name in names]
    for trimmed in names, without_units, [_AT_ZERO.sub("", name) for name in without_units]:
        for cut in cuts:
            yield [name[cut:].rstrip("])") for name in trimmed]


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def matched(names: list[str], variables: Sequence[str]) -> list[int] | None:
    """The place of each variable among the names, if they pair off."""
    places = [k for k, name in enumerate(names) if name.casefold().startswith(_SWEEP_PREFIX)]
    places = places if len(places) == len(variables) else list(range(len(names)))
    if not variables or len(places) != len(variables):
        return None
    for reading in _readings([names[k] for k in places]):
        for spelling in str, _loosely:
            found = dict(zip(map(spelling, reading), places, strict=True))
            wanted = list(map(spelling, variables))
            if len(found) == len(variables) and found.keys() == set(wanted):
                return [found[name] for name in wanted]
    return None


def mentions(text: str, variables: Sequence[str]) -> bool:
    words = set(re.findall(r"\w+", text))
    words |= {_AT_ZERO.sub("", word) for word in words}
    return not set(map(_loosely, words)).isdisjoint(map(_loosely, variables))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + ", ..." * (len(names) > 12)


def check_nameless(names: list[str], variables: Sequence[str]) -> None:
    """A header that does not name the variables must say nothing of their order."""
    # pandas, R and MATLAB give such names to columns that have none.
    is_default = counts_from(0, names) or any(counts_from(1, names, v) for v in ("V", "Var"))
    is_one_start = len(variables) > 1 and names in (["x0"], ["start"])
    if not is_one_start and (not is_default or mentions(" ".join(names), variables)):
        raise InputError(
            f"its columns are named {_listed(names)}, but the variables are {_listed(variables)}; "
            "rename the columns, or choose one for each variable in turn, as in FILE:NAME,NAME"
        )
