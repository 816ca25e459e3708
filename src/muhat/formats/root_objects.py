"""The objects inside one record of a ROOT file, decoded only when they are asked for.

uproot finds and unpacks the record, and the one that describes each class. A RooWorkspace is one
record of up to millions of objects that point at one another. Each object starts with its length,
and a pointer is a position, so nothing needs to be read in order: what a model does not use is
skipped, and no depth of nesting or cycle of pointers can trap the reader.
"""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from muhat.core.errors import InputError

_WORD, _HEADER = struct.Struct(">I").unpack_from, struct.Struct(">IH").unpack_from
_HAS_LENGTH, _NEW_CLASS, _CLASS_TAG = 0x40000000, 0xFFFFFFFF, 0x80000000
_BY_MEMBER, _REFERENCED = 0x4000, 0x10
MAX_RECORD_BYTES, _MAX_BASES = 2**30, 100
# ROOT's codes of the basic types.
_NUMBERS = {
    1: "b", 2: "h", 3: "i", 4: "q", 5: "f", 6: "i", 8: "d", 9: "f", 11: "B", 12: "H", 13: "I",
    14: "Q", 15: "I", 16: "q", 17: "Q", 18: "?",
}  # fmt: skip
_ITEMS = {"double": ">f8", "float": ">f4", "int": ">i4", "unsigned int": ">u4", "bool": "?"}

# Each takes the record and a position. One returns the value there, the other the position after.
Decoder = Callable[["Record", int], Any]
Skipper = Callable[["Record", int], int]
Field = tuple[str, Decoder | None, Skipper]  # a base class has no decoder


@contextmanager
def undamaged() -> Iterator[None]:
    """Damage shows as a position, a length or a type that makes no sense."""
    try:
        yield
    except InputError:
        raise
    except (struct.error, LookupError, ValueError, TypeError, AttributeError, ArithmeticError):
        raise InputError("The file is damaged, or this object is of an unknown version.") from None


class Record:
    """`key` is uproot's handle on it. `layouts` are the descriptions of the file's classes."""

    def __init__(self, key: Any, layouts: "Layouts | None") -> None:
        if key.fObjlen > MAX_RECORD_BYTES:
            raise InputError("Unpacked, a record is larger than the limit of 1 GiB.")
        self.data: bytes = key.get_uncompressed_chunk_cursor()[0].raw_data.tobytes()
        self._key, self._shift, self._layouts = key, key.fKeylen + 2, layouts
        self._objects: dict[int, Stored] = {}
        self._classes: dict[int, str] = {}

    def fields(self, kind: str, at: int) -> tuple[list[Field], int]:
        """Those of the class whose header is here, and the position of the first."""
        version, at = _HEADER(self.data, at)[1], at + 6
        if found := _by_hand(kind, version):
            return found, at
        if version == 0:  # a class that ROOT knows only by its checksum
            version, at = _WORD(self.data, at)[0], at + 4
        return self.layout(kind, version), at

    def layout(self, kind: str, version: int) -> list[Field]:
        if self._layouts is None:
            raise KeyError(kind)
        return self._layouts[kind, version]

    def by_uproot(self, stored: "Stored") -> Any:
        """uproot's own reading of an object that a pointer leads to, such as a tree."""
        from uproot.deserialization import read_object_any
        from uproot.source.chunk import Chunk
        from uproot.source.cursor import Cursor

        record, file = self, self._key.file

        class Known(dict[int, Any]):
            """It has not met the classes that were named earlier in the record."""

            def __contains__(self, tag: object) -> bool:
                at = int(tag) - record._shift  # type: ignore[call-overload]
                if _WORD(record.data, at)[0] == _NEW_CLASS:
                    self[at + record._shift] = file.class_named(record._class_at(at + 4))
                return super().__contains__(tag)

        start = next(at for at, known in self._objects.items() if known is stored)
        chunk, cursor = (
            Chunk.wrap(file.source, np.frombuffer(self.data, "u1")),
            Cursor(start, 2 - self._shift, Known()),
        )
        return read_object_any(
            chunk, cursor, {"breadcrumbs": (), "TKey": self._key}, file, file, self._key
        )

    def pointer(self, at: int) -> "Stored | None":
        (word,) = _WORD(self.data, at)
        if word < 2:
            return None
        at = at if word & _HAS_LENGTH else word - self._shift
        if (found := self._objects.get(at)) is None:
            (tag,) = _WORD(self.data, at + 4)
            is_new = tag == _NEW_CLASS
            kind = self._class_at(at + 8 if is_new else (tag ^ _CLASS_TAG) - self._shift + 4)
            found = self._objects[at] = Stored(self, kind, at + 8 + is_new * (len(kind) + 1))
        return found

    def _class_at(self, at: int) -> str:
        if at not in self._classes:
            self._classes[at] = self.data[at : self.data.index(0, at, at + 1000)].decode("ascii")
        return self._classes[at]

    def after_pointer(self, at: int) -> int:
        (word,) = _WORD(self.data, at)
        return at + 4 + (word ^ _HAS_LENGTH if word & _HAS_LENGTH else 0)

    def after_object(self, at: int) -> int:
        (word,) = _WORD(self.data, at)
        if not word & _HAS_LENGTH:
            raise ValueError
        return at + 4 + (word ^ _HAS_LENGTH)

    def after_tobject(self, at: int) -> int:
        return at + (12 if self.data[at + 9] & _REFERENCED else 10)

    def text(self, at: int) -> str:
        first = at + (1 if self.data[at] < 255 else 5)
        return self.data[first : self.after_text(at)].decode(errors="backslashreplace")

    def after_text(self, at: int) -> int:
        size = self.data[at]
        return at + 1 + size if size < 255 else at + 5 + _WORD(self.data, at + 1)[0]

    def numbers(self, at: int, dtype: str = ">f8", count: int | None = None) -> Any:
        """Without a `count`, they follow their own."""
        if count is None:
            count, at = _WORD(self.data, at)[0], at + 4
        found = np.frombuffer(self.data, dtype, max(count, 0), at)
        return found.astype(float if found.dtype.kind == "f" else np.int64)

    def series(self, at: int, count: int, decode: Decoder, skip: Skipper) -> tuple[list[Any], int]:
        if count > len(self.data) - at:
            raise ValueError
        found = []
        for _ in range(count):
            found.append(decode(self, at))
            at = skip(self, at)
        return found, at


# ROOT leaves this class out of a file's descriptions.
_UNDESCRIBED = {
    "FastVerticalInterpHistPdfBase::Morph": {"sum": "FastTemplate", "diff": "FastTemplate"}
}


class Layouts(dict[tuple[str, int], list[Field]]):
    """The fields of each class, by its name and its version or checksum. uproot would read all of
    a file's descriptions at once, which takes longer than a small model's limit.
    """

    def __init__(self, key: Any) -> None:
        self._stored: dict[Any, Any] = {}
        for item in _WITHOUT_HEADER["TList"][0](Record(key, None), 0):
            if item.kind == "TStreamerInfo":
                self._stored |= {(item.name, item[k]): item for k in ("fCheckSum", "fClassVersion")}

    def __missing__(self, key: tuple[str, int]) -> list[Field]:
        if key not in self._stored:
            return [(name, *_item(kind)) for name, kind in _UNDESCRIBED[key[0]].items()]
        array = self._stored[key]["fElements"]
        self[key] = [*map(_field, _WITHOUT_HEADER["TObjArray"][0](array.record, array.at))]
        return self[key]


class Stored:
    """An object, whose members are read by name."""

    __slots__ = ("_bases", "_members", "at", "kind", "record")

    def __init__(self, record: Record, kind: str, at: int) -> None:
        self.record, self.kind, self.at = record, kind, at
        self._members: dict[str, tuple[Decoder, int]] = {}
        self._bases = [(kind, at)]

    @property
    def name(self) -> str:
        """Of a TNamed, which comes first in the object, after a header for each class above it."""
        record, at = self.record, self.at
        while record.data[at] & (_HAS_LENGTH >> 24):
            at += 6
        return record.text(record.after_tobject(at))

    def own_members(self, *bases: str) -> list[str]:
        """The names of those that its class has beyond these bases."""
        names, waiting = list[str](), [(self.kind, self.at)]
        for _ in range(_MAX_BASES):
            kind, at = waiting.pop()
            fields, at = self.record.fields(kind, at)
            names += (name for name, decode, _ in fields if decode)
            if not fields or fields[0][1] or fields[0][0] in bases:
                break
            waiting.append((fields[0][0], at))
        return names

    def __contains__(self, member: str) -> bool:
        members, record, scanned = self._members, self.record, 0
        while member not in members and self._bases:
            if (scanned := scanned + 1) > _MAX_BASES:
                raise ValueError
            fields, at = record.fields(*self._bases.pop())
            bases = []
            for name, decode, skip in fields:
                if decode is None:
                    bases += [(name, at)] * (name not in _OPAQUE)
                elif isinstance(decode, _Counted):
                    size = self[decode.counter] if record.data[at] else 0
                    members[name] = partial(_counted_numbers, decode.dtype, size), at
                    at += max(size, 0) * np.dtype(decode.dtype).itemsize
                else:
                    members.setdefault(name, (decode, at))
                at = skip(record, at)
            self._bases += bases[::-1]
        return member in members

    def __getitem__(self, member: str) -> Any:
        if member not in self:
            raise KeyError(member)
        decode, at = self._members[member]
        return decode(self.record, at)

    def get(self, member: str, default: Any = None) -> Any:
        return self[member] if member in self else default  # noqa: SIM401


class _Counted:
    """Marks an array whose length is an earlier member."""

    def __init__(self, dtype: str, counter: str) -> None:
        self.dtype, self.counter = dtype, counter

    def __call__(self, record: Record, at: int) -> Any:
        raise ValueError


def _counted_numbers(dtype: str, size: int, record: Record, at: int) -> Any:
    return record.numbers(at + 1, dtype, size)


def _fixed(size: int) -> Skipper:
    return lambda record, at: at + size


def _number(code: str) -> tuple[Decoder, Skipper]:
    layout = struct.Struct(">" + code)
    return (lambda record, at: layout.unpack_from(record.data, at)[0]), _fixed(layout.size)


def _field(element: Stored) -> Field:
    kind, name, typename, code = element.kind, element.name, element["fTypeName"], element["fType"]
    if kind == "TStreamerBase":
        return name, None, _inline(name)[1]
    if kind == "TStreamerBasicPointer":
        return name, _Counted(">" + _NUMBERS[code - 40], element["fCountName"]), _fixed(1)
    if kind == "TStreamerBasicType" and (size := element["fArrayLength"]):
        dtype = np.dtype(">" + _NUMBERS[code % 20])
        return name, lambda r, at: r.numbers(at, dtype.str, size), _fixed(size * dtype.itemsize)
    if kind == "TStreamerBasicType":
        return name, *_number(_NUMBERS[code])
    if kind.startswith("TStreamerSTL"):
        return name, partial(_container, _plain_type(typename)), Record.after_object
    return name, *(_POINTER if code in (64, 69) else _inline(typename.rstrip("*")))


def _plain_type(typename: str) -> str:
    """Old files spell the basic types with ROOT's own names."""
    names = {"Double_t": "double", "Float_t": "float", "Int_t": "int", "UInt_t": "unsigned int"}
    return re.sub(r"\w+_t\b", lambda word: names.get(word[0], word[0]), typename).replace(" >", ">")


def _inline(kind: str) -> tuple[Decoder, Skipper]:
    return _WITHOUT_HEADER.get(kind) or (
        lambda record, at: Stored(record, kind, at),
        Record.after_object,
    )


@cache
def _item(typename: str) -> tuple[Decoder, Skipper]:
    """Inside a container, where strings and other containers have no header."""
    if typename.endswith("*"):
        return _POINTER
    if dtype := _ITEMS.get(typename):
        return _number(np.dtype(dtype).char)
    if inner := re.fullmatch(r"vector<([\w ]+)>", typename):
        size = np.dtype(dtype := _ITEMS[inner[1]]).itemsize
        return lambda r, at: r.numbers(
            at, dtype
        ), lambda r, at: at + 4 + size * r.numbers(at, ">u4", 1)[0]
    return _inline("TString" if typename == "string" else typename)


def _container(typename: str, record: Record, at: int) -> Any:
    """A string; a list or an array; or for a map and a list of pairs, a list of pairs."""
    if typename == "string":
        return record.text(at + 6)
    inner = typename.partition("<")[2][:-1]
    if inner in _ITEMS:
        return record.numbers(at + 6, _ITEMS[inner])
    end, by_member, at = record.after_object(at), _HEADER(record.data, at)[1] & _BY_MEMBER, at + 6
    version = 0
    if by_member:  # the items' version, or 0 and a checksum
        version, at = int.from_bytes(record.data[at : at + 2]), at + 2
        version, at = (version, at) if version else (_WORD(record.data, at)[0], at + 4)
    count, at = _WORD(record.data, at)[0], at + 4
    if inner == "RooCatType" and by_member:  # its last members are a number and 256 characters
        return record.numbers(end - 260 * count, ">i4", count)
    if not ("map<" in typename or inner.startswith("pair")):
        if by_member and count:
            return _by_member(record, record.layout(inner, version), at, count)
        return record.series(at, count, *_item(inner))[0]
    sides = (inner[5:-1] if inner.startswith("pair") else inner).split(",", 1)
    if not by_member:
        (first, after_first), (second, after_second) = map(_item, sides)
        return record.series(
            at, count, lambda r, at: (first(r, at), second(r, after_first(r, at))),
            lambda r, at: after_second(r, after_first(r, at)),
        )[0]  # fmt: skip
    columns = []
    for side in sides if count else ():
        column, at = record.series(
            at + 6 * side.startswith(("string", "vector")), count, *_item(side)
        )
        columns.append(column)
    return list(zip(*columns, strict=True))


def _by_member(record: Record, fields: list[Field], at: int, count: int) -> list[dict[str, Any]]:
    """Objects that are stored as a column for each member."""
    columns = {}
    for name, decode, skip in fields:
        is_container = getattr(decode, "func", None) is _container
        reading = _item(decode.args[0]) if is_container else (decode or _nothing, skip)  # type: ignore[union-attr]
        columns[name], at = record.series(at + 6 * is_container, count, *reading)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


# The classes whose streamers are written by hand, so that the file's description is not true.


def _linked_list(record: Record, at: int) -> tuple[list[Stored], int]:
    version, at = record.data[at + 1], record.after_tobject(at + 2)
    items, at = record.series(at + 4, _WORD(record.data, at)[0], *_POINTER)
    return items, record.after_text(at) if 1 < version < 4 else at


def _after_linked_list(record: Record, at: int) -> int:
    version, at = record.data[at + 1], record.after_tobject(at + 2)
    count, at = _WORD(record.data, at)[0], at + 4
    for _ in range(count):
        at = record.after_pointer(at)
    return record.after_text(at) if 1 < version < 4 else at


def _collection(gap: int, skip: Skipper, record: Record, at: int) -> list[Stored]:
    at = record.after_text(record.after_tobject(at + 6))
    return record.series(at + 4 + gap, _WORD(record.data, at)[0], Record.pointer, skip)[0]


def _symmetric_matrix(record: Record, at: int) -> Any:
    """Its size, as any matrix stores it, and then the upper triangle."""
    size = Stored(record, "TMatrixTBase<double>", at)["fNrows"]
    values = record.numbers(record.after_object(at), ">f8", size * (size + 1) // 2)
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = values
    return matrix + np.triu(matrix, 1).T


def _after_symmetric_matrix(record: Record, at: int) -> int:
    size = len(_symmetric_matrix(record, at))
    return record.after_object(at) + 4 * size * (size + 1)


def _nothing(record: Record, at: int) -> None:
    return None


_POINTER: tuple[Decoder, Skipper] = Record.pointer, Record.after_pointer
_WITHOUT_HEADER: dict[str, tuple[Decoder, Skipper]] = {
    "TString": (Record.text, Record.after_text),
    "TObject": (_nothing, Record.after_tobject),
    "TRef": (_nothing, lambda record, at: record.after_tobject(at) + 2),
    "TArrayD": (Record.numbers, _item("vector<double>")[1]),
    "TMatrixTSym<double>": (_symmetric_matrix, _after_symmetric_matrix),
    "TMatrixDSym": (_symmetric_matrix, _after_symmetric_matrix),
    "RooLinkedList": (lambda record, at: _linked_list(record, at)[0], _after_linked_list),
    "TObjArray": (partial(_collection, 4, Record.after_pointer), Record.after_object),
    "TList": (
        partial(_collection, 0, lambda record, at: record.after_text(record.after_pointer(at))),
        Record.after_object,
    ),
}
# Bases with no member that a model needs.
_OPAQUE = {
    *_WITHOUT_HEADER,
    "RooPrintable",
    "RooAbsProxy",
    "RooAbsLValue",
    "RooDirItem",
    "RooWorkspaceHandle",
    "TNamed",
}
_DOUBLE = _number("d")
_REAL_VARIABLE: list[Field] = [
    ("RooAbsRealLValue", None, Record.after_object),
    *((name, *_DOUBLE) for name in ("_error", "_asymErrLo", "_asymErrHi")),
    ("_binning", *_POINTER),
    ("_sharedProp", _inline("RooRealVarSharedProperties")[0], _fixed(0)),
]
_INTEGER, _TEXT = _number("i"), _WITHOUT_HEADER["TString"]
_NAMED: Field = ("TNamed", None, Record.after_object)
_ELEMENT: Field = ("TStreamerElement", None, Record.after_object)
_FIXED_LAYOUTS: dict[str, list[Field]] = {
    "RooRealVar": _REAL_VARIABLE,
    "RooRefCountList": [("RooLinkedList", *_WITHOUT_HEADER["RooLinkedList"])],
    # The descriptions of classes are themselves objects of these.
    "TStreamerInfo": [
        _NAMED,
        ("fCheckSum", *_number("I")),
        ("fClassVersion", *_INTEGER),
        ("fElements", *_POINTER),
    ],
    "TStreamerElement": [
        _NAMED,
        *((name, *_INTEGER) for name in ("fType", "fSize", "fArrayLength")),
        ("fMaxIndex", _nothing, _fixed(24)),
        ("fTypeName", *_TEXT),
    ],
    "TStreamerBasicPointer": [_ELEMENT, ("fCountVersion", *_INTEGER), ("fCountName", *_TEXT)],
    "TStreamerSTLstring": [("TStreamerSTL", None, Record.after_object)],
}


def _by_hand(kind: str, version: int) -> list[Field] | None:
    if kind == "RooCategory" and version < 3:
        return [("RooAbsCategoryLValue", None, Record.after_object)]
    return _FIXED_LAYOUTS.get(kind) or ([_ELEMENT] if kind.startswith("TStreamer") else None)
