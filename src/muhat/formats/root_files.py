"""Histograms from local ROOT files, through uproot."""

import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, unknown
from muhat.models.binned.size import Tally

MAX_HISTOGRAM_BYTES = 2**28
_HISTOGRAM_CLASS = re.compile("TH[123][CSILFD]")
_PLAIN_TYPES = {"TH1F": ">f4", "TH1D": ">f8"}
_PLAIN_VERSIONS = (6, 7, 8)  # of TH1 in ROOT 5 and 6
_PART = struct.Struct(">IH")  # length and version
_BINNING = struct.Struct(">idd")


class Histogram(NamedTuple):
    """Bin contents without under- and overflow, flattened so that the last axis runs fastest."""

    values: Floats
    variances: Floats
    axes: tuple[Floats, ...]  # the edges along each axis

    @property
    def edges(self) -> Floats | None:
        return self.axes[0] if len(self.axes) == 1 else None


def locate(name: str, folders: Sequence[Path]) -> Path:
    """The file `name` in the first of these folders that has it, or else in the first."""
    paths = [folder / name for folder in folders]
    return next(filter(os.path.isfile, paths), paths[0])


class RootFiles:
    """Opens each file once, and closes them all at the end of a `with` block."""

    def __init__(self) -> None:
        self._files: dict[Path, _File] = {}
        self._opened = ExitStack()
        self._tally = Tally()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def has(self, path: Path, name: str) -> bool:
        with _reading(path):
            return self._file(path).key(name) is not None

    def histogram(self, path: Path, name: str) -> Histogram:
        """The TH1, TH2 or TH3 called `name`, which may start with folders."""
        with _reading(path):
            histogram = self._file(path).histogram(name)
        self._tally.add("bins read from ROOT files", histogram.values.size)
        return histogram

    def _file(self, path: Path) -> "_File":
        if path not in self._files:
            import uproot

            if not path.is_file():
                raise InputError("There is no such file. ROOT files must be on a local disk.")
            # Given an open file, uproot cannot take its name for a URL or an object's path.
            handle = self._opened.enter_context(path.open("rb"))
            top = uproot.open(handle, object_cache=None, array_cache=None)
            self._files[path] = _File(self._opened.enter_context(top))
        return self._files[path]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with located(path):
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # uproot and its decompressors raise many kinds on damage
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise InputError(f"Cannot read it as a ROOT file ({reason}).") from None


class _File:
    def __init__(self, top: Any) -> None:
        self._top = top
        self._folders = {"": _listed(top)}

    def key(self, name: str) -> Any:
        """The newest record of this name, or None."""
        path, _, leaf = "/".join(filter(None, name.split("/"))).rpartition("/")
        if path not in self._folders:
            key = self.key(path)
            if key is None or not key.fClassName.startswith("TDirectory"):
                return None
            self._folders[path] = _listed(key.get())
        folder, names = self._folders[path]
        return folder.key(leaf) if leaf in names else None

    def histogram(self, name: str) -> Histogram:
        key = self.key(name)
        if key is None:
            raise unknown("histogram", name, self._top.keys(cycle=False))
        if not _HISTOGRAM_CLASS.fullmatch(key.fClassName):
            raise InputError(f"{name!r} is a {key.fClassName}, not a TH1, TH2 or TH3 histogram.")
        if key.fObjlen > MAX_HISTOGRAM_BYTES:
            raise InputError(f"Unpacked, {name!r} is larger than the limit of 256 MiB.")
        if plain := _plain_histogram(key):
            return plain
        stored = key.get()
        return Histogram(
            np.asarray(stored.values(), dtype=float).ravel(),
            np.abs(stored.variances(), dtype=float).ravel(),
            tuple(np.asarray(axis.edges(), dtype=float) for axis in stored.axes),
        )


def _listed(folder: Any) -> tuple[Any, set[str]]:
    """uproot lists a whole folder for each name that it misses, so keep the names."""
    return folder, {*folder.keys(recursive=False, cycle=False), *folder.keys(recursive=False)}


def _plain_histogram(key: Any) -> Histogram | None:
    """A TH1F or TH1D of a known version, read without the rest of its record; otherwise None.

    A card reads thousands of histograms, and uproot spends most of its time on their titles,
    colours and unused axes. Each of those parts starts with its length, so it can be skipped.
    """
    if key.fClassName not in _PLAIN_TYPES:
        return None
    record = key.get_uncompressed_chunk_cursor()[0].raw_data
    base = _PART.size
    if _PART.unpack_from(record, base)[1] not in _PLAIN_VERSIONS:
        return None
    x_axis = _skip(record, base + _PART.size, 4) + 4  # name, line, fill, marker; number of cells
    binning = _skip(record, x_axis + _PART.size, 2)  # name, style
    bins, low, high = _BINNING.unpack_from(record, binning)
    edges = _array(record, binning + _BINNING.size)
    contours = _skip(record, x_axis, 3) + 68  # the axes; two shorts and eight sums
    variances = _array(record, contours + 4 + _array(record, contours).nbytes)
    values = _array(record, _skip(record, base, 1), _PLAIN_TYPES[key.fClassName])
    if values.size != bins + 2 or variances.size not in (0, bins + 2):
        return None
    if edges.size != bins + 1:
        edges = _even_edges(bins, low, high)
    variances = np.fmax(variances, 0) if variances.size else np.abs(values)
    return Histogram(values[1:-1], variances[1:-1], (edges,))


def _skip(record: Any, position: int, parts: int) -> int:
    for _ in range(parts):
        position += 4 + (_PART.unpack_from(record, position)[0] & 0x3FFFFFFF)
    return position


def _array(record: Any, position: int, dtype: str = ">f8") -> Floats:
    (size,) = struct.unpack_from(">I", record, position)
    return np.frombuffer(record, dtype, size, position + 4).astype(float)


def _even_edges(bins: int, low: float, high: float) -> Floats:
    edges = low + np.arange(bins + 1) * ((high - low) / bins)
    edges[-1] = high
    return edges
