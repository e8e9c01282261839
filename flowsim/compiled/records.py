"""Named tuples, passed by address to and within compiled code.

Numba passes every field of every array in a tuple as an argument of its own, which for a
workspace makes hundreds.
"""

from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from flowsim.compiled.jit import entry

T = TypeVar("T")


class _Address(types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"{record.instance_class.__name__}_at")

    @property
    def key(self) -> Any:
        return self.record


@register_model(_Address)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type().as_pointer())


def _field(address: _Address, name: str) -> Any:
    kind = address.record[address.record.fields.index(name)]
    return _Address(kind) if isinstance(kind, types.BaseNamedTuple) else kind


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Address

    def generic_resolve(self, address: _Address, name: str) -> Any:
        return _field(address, name)


@lower_getattr_generic(_Address)
def _read_field(_context: Any, builder: Any, address: _Address, pointer: Any, name: str) -> Any:
    place = cgutils.gep_inbounds(builder, pointer, 0, address.record.fields.index(name))
    return place if isinstance(_field(address, name), _Address) else builder.load(place)


@intrinsic
def by_address(_context: Any, record: Any) -> Any:
    """It has the record's attributes, until the calling function returns."""
    return _Address(record)(record), lambda _c, code, _s, values: cgutils.alloca_once_value(
        code, values[0]
    )


@intrinsic
def _write(_context: Any, record: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        builder.store(values[0], builder.inttoptr(values[1], values[0].type.as_pointer()))
        return context.get_dummy_value()

    return types.void(record, address), emit


@entry
def _pack(record: Any, memory: Any) -> int:
    _write(record, memory.ctypes.data)
    return memory.ctypes.data


_KINDS: dict[type, tuple[_Address, int]] = {}  # with their sizes in bytes


class _Packed:
    def __init__(self, record: Any) -> None:
        if type(record) not in _KINDS:
            context, kind = cpu_target.target_context, numba.typeof(record)
            _KINDS[type(record)] = (
                _Address(kind),
                context.get_abi_sizeof(context.get_value_type(kind)),
            )
        self._numba_type_, size = _KINDS[type(record)]
        self.record, self._memory = record, np.empty(size, np.uint8)
        self._address = _pack(record, self._memory)
        vars(self).update(zip(record._fields, record, strict=True))

    def _replace(self, **changes: Any) -> "_Packed":
        return _Packed(self.record._replace(**changes))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, (self.record,)  # a copy has other addresses


@unbox(_Address)
def _unbox(address: _Address, packed: Any, c: Any) -> Any:
    number = c.pyapi.object_getattr_string(packed, "_address")
    pointer = c.pyapi.long_as_voidptr(number)
    c.pyapi.decref(number)
    return NativeValue(c.builder.bitcast(pointer, c.context.get_value_type(address)))


def packed(record: T) -> T:
    """It has the record's attributes, and reaches an entry point as one address.

    All records of a class must have the same types in their fields, and contiguous arrays.
    """
    return cast(T, _Packed(record))
