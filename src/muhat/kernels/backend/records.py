"""Records of arrays that kernels take by address.

Numba unpacks a NamedTuple on every call from Python, and copies all its fields at every call
between kernels. For a model's hundred arrays that costs more than a small fit.
"""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, dataclass_transform

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

# For each field: its name, its first word, and a number's type, (dtype, ndim) or a record's kind.
Members = tuple[tuple[str, int, Any], ...]

_WORD = ir.IntType(64)
_NUMBERS = {"b": types.boolean, "i": types.int64, "f": types.float64}


class _Kind(types.Type):
    def __init__(self, instance_class: type, members: Members) -> None:
        self.instance_class, self.members = instance_class, members
        # Machine code is found by its types' names, on disk and in the linker. So two layouts
        # must never share a name.
        layout = hashlib.sha256(repr((instance_class, members)).encode()).hexdigest()[:12]
        super().__init__(f"{instance_class.__name__}_{layout}")

    @property
    def key(self) -> Any:
        return self.instance_class, self.members

    def member(self, name: str) -> tuple[int, Any]:
        """A field's first word, and its Numba type."""
        first, kind = next(member[1:] for member in self.members if member[0] == name)
        if isinstance(kind, tuple):
            return first, types.Array(from_dtype(np.dtype(kind[0])), kind[1], "C")
        return first, _NUMBERS.get(kind, kind)


_kind: Any = cache(_Kind)


def _laid_out(record: Any, names: Any, words: list[int]) -> _Kind:
    """Append a record's words: an array's address and shape, a number's bits."""
    start, members = len(words), []
    kind: Any
    for name in names:
        value, first = getattr(record, name), len(words) - start
        if isinstance(value, np.ndarray):
            assert value.flags.c_contiguous, name
            words += (value.__array_interface__["data"][0], *value.shape)
            kind = value.dtype.char, value.ndim
        elif isinstance(value, int):
            kind = "b" if isinstance(value, bool) else "i"
            words.append(value)
        elif isinstance(value, Record):
            words += value._table[1].tolist()
            kind = value._numba_type_
        elif isinstance(value, tuple):
            kind = _laid_out(value, value._fields, words)  # type: ignore[attr-defined]
        else:
            kind = np.asarray(value).dtype.kind
            words.append(int(np.float64(value).view(np.int64) if kind == "f" else value))
        members.append((name, first, kind))
    return _kind(type(record), tuple(members))


@dataclass_transform(frozen_default=True)
class Record:
    """A frozen record of arrays, numbers and NamedTuples of those. Subclasses list their fields."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    @cached_property
    def _table(self) -> tuple[_Kind, Any]:
        words: list[int] = []
        return _laid_out(self, type(self).__annotations__, words), np.array(words, dtype=np.int64)

    @cached_property
    def _numba_type_(self) -> _Kind:
        return self._table[0]

    @cached_property
    def address(self) -> int:
        """It holds for as long as this record lives."""
        return int(self._table[1].__array_interface__["data"][0])

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has arrays at other addresses, so it makes its own table."""
        return type(self), tuple(getattr(self, name) for name, _, _ in self._numba_type_.members)


@register_model(_Kind)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Kind) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(_Kind)
def _unbox(_: _Kind, record: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(record, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Kind

    def generic_resolve(self, kind: _Kind, name: str) -> Any:
        return kind.member(name)[1]


@lower_getattr_generic(_Kind)
def _read_field(context: Any, builder: Any, kind: _Kind, table: Any, name: str) -> Any:
    first, member = kind.member(name)

    def word(offset: int, as_type: Any = _WORD) -> Any:
        place = builder.gep(table, [_WORD(first + offset)])
        value = builder.load(builder.bitcast(place, as_type.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(member, _Kind):
        return builder.gep(table, [_WORD(first)])
    if member == types.boolean:
        return builder.icmp_signed("!=", word(0), _WORD(0))
    if not isinstance(member, types.Array):
        return word(0, context.get_value_type(member))
    item = context.get_data_type(member.dtype)
    shape = [word(1 + axis) for axis in range(member.ndim)]
    strides = [_WORD(context.get_abi_sizeof(item))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(member)(context, builder)
    data = word(0, item.as_pointer())
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()
