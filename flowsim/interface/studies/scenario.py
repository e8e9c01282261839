"""A scenario file: one or more studies, in TOML."""

import importlib.resources
import runpy
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from flowsim.core.arguments import InputError, look_up, under, unknown_name
from flowsim.interface.studies.actions import STUDY_KEYS, kind_of, validated_study
from flowsim.interface.studies.schema import NAME_PATTERN, Study
from flowsim.interface.studies.tables import Table, validated
from flowsim.results.files import user_path

_DATA_FOLDERS = {"mnist": "mnist", "cifar-10": "cifar-10-batches-bin"}


class _Outline(Table):
    title: str | None = None
    python: str | None = None
    shares: str | None = Field(None, pattern=NAME_PATTERN)
    sizes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    study: list[dict[str, Any]] = Field(default_factory=list)


class Scenario(NamedTuple):
    title: str | None
    studies: dict[str, Study]  # by name
    folder: str  # for its results, by default
    has_sizes: bool


def bundled_scenarios() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("flowsim.scenarios")))
    return {file.stem: file for file in sorted(folder.glob("*.toml"))}


def scenario_file(given: Path) -> Path:
    """A plain name that is no file here is that of a bundled scenario."""
    if given.is_file() or given.suffix or len(given.parts) != 1:
        return given
    return look_up("scenario", given.name, bundled_scenarios())


def _run_python(file: Path, is_allowed: bool) -> None:
    if not is_allowed:
        raise InputError(
            f"python: the scenario wants to run {file}. If you trust that file, pass "
            "--allow-python (from Python, allow_python=True)"
        )
    runpy.run_path(str(file))


def reads_files(study: Any) -> bool:
    """Whether it has a data set that comes from a folder."""
    return "data" in type(study).model_fields and study.data.name in _DATA_FOLDERS


def _study(
    own: dict[str, Any], shared: dict[str, Any], resized: dict[str, Any], data: Path | None
) -> Study:
    keys = kind_of(shared | own).model_fields
    table = {key: value for key, value in shared.items() if key in keys} | own
    for key, value in resized.items():
        if key in keys:
            present = {"name": table[key]} if isinstance(table.get(key), str) else table.get(key)
            are_tables = isinstance(value, dict) and isinstance(present, dict)
            table[key] = {**(present or {}), **value} if are_tables else value
    study: Any = validated_study(table)
    if data is not None and reads_files(study):
        study.data.folder = str((data / _DATA_FOLDERS[study.data.name]).resolve())
    return study


def _studies(
    outline: _Outline, shared: dict[str, Any], size: str | None, data: Path | None, stem: str
) -> dict[str, Study]:
    resized = look_up("size", size, outline.sizes) if size and outline.sizes else {}
    studies: dict[str, Study] = {}
    if not outline.study:
        study = _study(shared, {}, resized, data)
        studies[study.name or stem] = study
    for number, own in enumerate(outline.study, 1):
        with under(f"study {own.get('name', number)!r}"):
            study = _study(own, shared, resized, data)
            name = study.name or f"study-{number}"
            if name.casefold() in map(str.casefold, studies):  # as file names are, on some systems
                raise InputError("name: another study has the same one")
            studies[name] = study
    known = {key: None for study in studies.values() for key in type(study).model_fields}
    for key in [*shared, *resized]:
        look_up("key", key, known)
    return studies


def read_scenario(
    file: Path, size: str | None = None, folder: Path | None = None, allow_python: bool = False
) -> Scenario:
    """Keys at the top of the file apply to every ``[[study]]`` that can have them.

    Args:
        size: One of the file's ``sizes``, if it has any, whose keys replace the studies' own.
        folder: Holds the folders of the data sets.
    """
    with under(str(file)):
        try:
            data = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError as error:
            raise InputError(f"save the file as UTF-8 text ({error})") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"this is not valid TOML: {error}") from None
        for key in data:
            if key not in (known := [*_Outline.model_fields, *STUDY_KEYS]):
                raise unknown_name("key", key, known)
        outline = validated(
            _Outline, {key: data.pop(key) for key in _Outline.model_fields if key in data}
        )
        if outline.python is not None:
            _run_python(file.parent / user_path(outline.python), allow_python)
        results = (outline.shares or file.stem) + (f"-{size}" if size and outline.sizes else "")
        studies = _studies(outline, data, size, folder, file.stem)
        return Scenario(outline.title, studies, results, bool(outline.sizes))
