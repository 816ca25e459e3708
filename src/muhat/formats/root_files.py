"""Histograms and other objects from local ROOT files, through uproot."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from muhat.core.errors import InputError, located, unknown
from muhat.formats.root_histograms import Histogram as Histogram
from muhat.formats.root_histograms import read_histogram
from muhat.formats.root_objects import Layouts, Record, Stored
from muhat.model.size import Tally

MAX_HISTOGRAM_BYTES = 2**28
_HISTOGRAM_CLASS = re.compile("TH[123][CSILFD]")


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
        with located(path), reading_root():
            return self._file(path).key(name) is not None

    def histogram(self, path: Path, name: str) -> Histogram:
        """The TH1, TH2 or TH3 called `name`, which may start with folders."""
        with located(path), reading_root():
            histogram = self._file(path).histogram(name)
        self._tally.add("bins read from ROOT files", histogram.values.size)
        return histogram

    def classes(self, path: Path) -> dict[str, str]:
        """The class of each record, in any folder."""
        with located(path), reading_root():
            return dict(self._file(path).top.classnames(cycle=False))

    def stored(self, path: Path, name: str, kind: str) -> Stored:
        """The object called `name`, which must be of this class."""
        with located(path), reading_root():
            if (key := (file := self._file(path)).key(name)) is None:
                raise unknown(kind, name, file.top.keys(cycle=False, filter_classname=kind))
            if key.fClassName != kind:
                raise InputError(f"{name!r} is a {key.fClassName}, not a {kind}.")
            return Stored(Record(key, file.layouts), kind, 0)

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
def reading_root() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # uproot and its decompressors raise many kinds on damage
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"Cannot read it as a ROOT file ({reason}).") from None


class _File:
    def __init__(self, top: Any) -> None:
        self.top = top
        self._folders = {"": _listed(top)}

    @cached_property
    def layouts(self) -> Layouts:
        from uproot.reading import ReadOnlyKey
        from uproot.source.cursor import Cursor

        file = self.top.file
        chunk = file.chunk(file.fSeekInfo, file.fSeekInfo + file.fNbytesInfo)
        return Layouts(ReadOnlyKey(chunk, Cursor(file.fSeekInfo), {}, file, file))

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
            raise unknown("histogram", name, self.top.keys(cycle=False))
        if not _HISTOGRAM_CLASS.fullmatch(key.fClassName):
            raise InputError(f"{name!r} is a {key.fClassName}, not a TH1, TH2 or TH3 histogram.")
        if key.fObjlen > MAX_HISTOGRAM_BYTES:
            raise InputError(f"Unpacked, {name!r} is larger than the limit of 256 MiB.")
        with located(f"histogram {name!r}"):
            return read_histogram(key)


def _listed(folder: Any) -> tuple[Any, set[str]]:
    """uproot lists a whole folder for each name that it misses, so keep the names."""
    return folder, {*folder.keys(recursive=False, cycle=False), *folder.keys(recursive=False)}
