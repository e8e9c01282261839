"""A scenario file: one or more studies, in TOML."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from flowsim.arguments import InputError, unknown_name
from flowsim.studies.actions import STUDY_KEYS, kind_of, validated_study
from flowsim.studies.schema import Study
from flowsim.studies.tables import Table, under, validated


class _Outline(Table):
    title: str | None = None
    study: list[dict[str, Any]] = Field(default_factory=list)


class Scenario(NamedTuple):
    title: str | None
    studies: dict[str, Study]  # by name


def _studies(outline: _Outline, shared: dict[str, Any], stem: str) -> dict[str, Study]:
    if not outline.study:
        study = validated_study(shared)
        return {study.name or stem: study}
    studies: dict[str, Study] = {}
    for number, own in enumerate(outline.study, 1):
        with under(f"study {own.get('name', number)!r}"):
            keys = kind_of(shared | own).model_fields
            study = validated_study({k: v for k, v in shared.items() if k in keys} | own)
            name = study.name or f"study-{number}"
            if name.casefold() in map(str.casefold, studies):  # as file names are, on some systems
                raise InputError("name: another study has the same one")
            studies[name] = study
    for key in shared:
        if not any(key in type(study).model_fields for study in studies.values()):
            raise InputError(f"{key}: none of these studies has this key")
    return studies


def read_scenario(file: Path) -> Scenario:
    """Keys at the top of the file apply to every ``[[study]]`` that can have them."""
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
        return Scenario(outline.title, _studies(outline, data, file.stem))
