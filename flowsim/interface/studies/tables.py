"""Tables of keys, checked by pydantic, with errors that name the key."""

from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from flowsim.core.arguments import Array, InputError, unknown_name

T = TypeVar("T", bound=BaseModel)

NAME_ALONE = BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)


class Table(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) and "extra" not in cls.model_config else ():
            if key not in known:
                raise unknown_name("key", key, known)
        return data


class Range(Table):
    """Evenly spaced values, with both ends."""

    low: float = Field(alias="from", allow_inf_nan=False)
    high: float = Field(alias="to", allow_inf_nan=False)
    count: int = Field(ge=1, le=10**7)
    log: bool = False

    @model_validator(mode="after")
    def _has_logarithms(self) -> "Range":
        if self.log and min(self.low, self.high) <= 0:
            raise InputError("a logarithmic range must lie above 0")
        return self


# The tags are blank so that they stay out of the keys in error messages.
Values = Annotated[
    Annotated[Range, Tag("")] | Annotated[list[int | float], Tag(" ")],
    Discriminator(lambda value: "" if isinstance(value, dict) else " "),
]


Points = Annotated[
    Annotated[str, Tag("")] | Annotated[list[Any], Tag(" ")],
    Discriminator(lambda value: "" if isinstance(value, str) else " "),
]  # or the name of a file that holds them


def expanded(values: Range | list[int | float]) -> Array:
    if isinstance(values, Range):
        return (np.geomspace if values.log else np.linspace)(values.low, values.high, values.count)
    return np.array(values)


class NamedTable(Table):
    """The arguments of `flow` or `model`, which check their own parameters."""

    model_config = ConfigDict(extra="allow")

    name: str


def validated(table: type[T], data: Any) -> T:
    """With the library's first complaint as an error that names the key."""
    try:
        return table.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
    key = ".".join(
        part
        for part in first["loc"]
        if isinstance(part, str) and part.strip() not in ("", "int", "str")
    )
    if first["type"] == "value_error":
        reason = str(first["ctx"]["error"])
    elif first["type"] == "missing":
        reason = "this key is missing"
    else:
        expected = (
            "Input should be a table"
            if first["type"] in ("model_type", "dict_type")
            else first["msg"]
        )
        reason = f"{expected}, not {first['input']!r}"
    raise InputError(f"{key}: {reason}" if key else reason)
