"""Columns of numbers in a text file, as spreadsheets save it or people type it."""

import csv
import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.formats.table_columns import MAX_ROWS, Columns, Wanted, name_key, require_rows

_SEPARATORS = (",", ";", "\t", "|", " ")
_HEAD_LINES = 200
_BLOCK_CELLS = 2000  # more rows at once keep the garbage collector busy
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_NO_VALUE = ("", "nan", "na", "n/a", "#n/a", "-")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_FAULTY = re.compile(r"[-+]?inf(?:inity)?|null|none|#?\S+[!?]|[\d\W]+")
_WITH_NUMBER = re.compile(r"(?:^|\s)[^\w\s]?\d")  # as in "about 125" and "125GeV"
_MARK = re.compile("[.,]")
_OTHER_MARK = {".": ",", ",": "."}
# The rest are by decimal mark. 1,234 and 1.234 are each a thousand somewhere.
_AMBIGUOUS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}
# Thousands are surely meant where a decimal mark follows, or where spaces part them.
_GROUPED = {
    mark: re.compile(
        rf"[-+]?\d{{1,3}}(?:(?:[{other}{_SPACES}]\d{{3}})+[{mark}]\d+|(?:[{_SPACES}]\d{{3}})+)"
    )
    for mark, other in _OTHER_MARK.items()
}


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]*[\d.](?:[eE][-+]?\d+)?", cell.strip()))


def _is_faulty_value(cell: str) -> bool:
    """In a single column, such a cell would pass for the header, and the header for a title."""
    text = cell.strip().lower()
    return text in _NO_VALUE or bool(_FAULTY.fullmatch(text))


def _trimmed(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _layout(lines: list[str], columns: Sequence[str] | None) -> tuple[int, str, list[str]]:
    """The header's line, the separator and the names. Titles may stand above the header."""
    wanted = {name_key(column) for column in columns or ()}
    filled = [i for i, line in enumerate(lines) if line.strip(' \t\r\n,;|"')]
    best: tuple[Any, ...] | None = None
    for i, below in zip(filled, [*filled[1:], None], strict=False):
        for separator in _SEPARATORS:
            names = _cells(lines[i].lstrip("# "), separator)
            cells = [] if below is None else _cells(lines[below], separator)
            named = [name for name in names if name.strip() and not _is_number(name)]
            numbers = sum(map(_is_number, cells))
            matched = len(wanted & {name_key(name) for name in named})
            fitting = len(names) == len(cells)
            measured = len(names) == 1 and _WITH_NUMBER.search(names[0])
            heading = numbers > 0 and not (measured or all(map(_is_faulty_value, named)))
            rank = (matched, heading, fitting, -i, numbers, separator == ";")
            if named and (best is None or rank > best[0]):
                best = rank, i, separator, names
    if best is None:
        raise InputError("It has no header. Name the columns in the first row.")
    return best[1:]


def read_delimited(path: Path, wanted: Wanted, decimal: str | None) -> Columns:
    with path.open(encoding="utf-8-sig") as file:
        head = list(islice(file, _HEAD_LINES))
    if any("\0" in line for line in head):
        raise InputError("This is not UTF-8 text. Save the file as CSV in UTF-8.")
    line, separator, header = _layout(head, wanted.columns)
    if path.stat().st_size > MAX_ROWS:
        require_rows(_count_lines(path) - line - 1)
    places = wanted.places(header)
    known_separator = separator if len(header) > 1 else None
    readers: dict[str, _Labels | _Numbers] = {
        column: _Labels(column)
        if column in wanted.text
        else _Numbers(column, decimal, known_separator, column in wanted.gaps)
        for column in places
    }
    for lines, cells in _blocks(path, line, separator, header):
        for column, place in places.items():
            readers[column].add(cells[place], lines)
    return {column: reader.result() for column, reader in readers.items()}


def _count_lines(path: Path) -> int:
    with path.open(encoding="utf-8-sig") as file:
        return sum(piece.count("\n") for piece in iter(partial(file.read, 2**20), ""))


def _blocks(
    path: Path, line: int, separator: str, header: list[str]
) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
    """Some rows' numbers in the file, and their cells by column. Empty rows are no events.

    In a single column, "" is an empty cell: that is how programs tell it from an empty row.
    """
    width, max_rows = len(header), max(_BLOCK_CELLS // len(header), 50)
    with path.open(encoding="utf-8-sig") as file:
        body = islice(file, line + 1, None)
        text = map(str.strip, body) if separator == " " or width == 1 else body
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        lines, rows = [], []
        for row in reader:
            if not (row and (row[0].strip() or "".join(row).strip() or len(row) == width == 1)):
                continue
            lines.append(line + 1 + reader.line_num)
            if len(row) != width:
                row = _fitted(row, header, lines[-1])
            rows.append(row)
            if len(rows) >= max_rows:
                yield lines, list(zip(*rows, strict=True))
                lines, rows = [], []
        if rows:
            yield lines, list(zip(*rows, strict=True))


def _fitted(row: list[str], header: list[str], line: int) -> list[str]:
    if "".join(row[len(header) :] + header[len(row) :]).strip():
        raise InputError(f"row {line}: It has {len(row)} cell(s), and the header {len(header)}.")
    return (row + [""] * len(header))[: len(header)]


class _Labels:
    """One column's text, in which equal cells share one string."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._cells: list[str] = []

    def add(self, cells: tuple[str, ...], lines: list[int]) -> None:
        labels = [sys.intern(cell.strip()) for cell in cells]
        if "" in labels:
            raise InputError(
                f"row {lines[labels.index('')]}, column {self._column!r}: It is empty."
            )
        self._cells += labels

    def result(self) -> Any:
        return np.array(self._cells, dtype=object)


class _Numbers:
    """One column's text as numbers, with one decimal mark throughout."""

    def __init__(self, column: str, decimal: str | None, separator: str | None, gaps: bool) -> None:
        """A single column has no `separator`."""
        self._column, self._parts, self._gaps = column, [np.zeros(0)], gaps
        # Spreadsheets that group thousands with points separate their cells with semicolons.
        self._doubted = ",." if separator in (";", None) else ","
        # A single column does not show its separator. If each of its cells has a point, it was
        # printed with three decimals; grouping would leave the numbers below 1,000 without one.
        self._all_with_point = separator is None
        self._mark = decimal
        self._doubt: InputError | None = None

    def add(self, cells: tuple[str, ...], lines: list[int]) -> None:
        if self._mark is None or self._doubt:
            self._learn_mark(cells, lines)
            self._all_with_point &= all("." in cell for cell in cells if re.search("[0-9]", cell))
        values = self._plain(cells)
        values = np.array([self._value(cell) for cell in cells]) if values is None else values
        if (faulty := np.isinf(values)).any():
            raise self._error(cells, lines, int(faulty.argmax()), "is not a number")
        self._parts.append(values)

    def _plain(self, cells: tuple[str, ...]) -> Floats | None:
        """The usual case, in which Python can read every cell."""
        if not re.search(f"[^-+0-9eE {self._mark or ''}]", "".join(cells)):
            with suppress(ValueError):
                return np.array([float(cell.replace(",", ".")) for cell in cells])
        return None

    def _value(self, cell: str) -> float:
        """Infinite if the cell is no number."""
        text, mark = _trimmed(cell), self._mark or "."
        if self._gaps and text.lower() in _NO_VALUE:
            return math.nan
        if _GROUPED[mark].fullmatch(text):
            text = re.sub(f"[{_OTHER_MARK[mark]}{_SPACES}]", "", text)
        valid = _OTHER_MARK[mark] not in text and _NUMBER.fullmatch(text := text.replace(",", "."))
        return float(text) if valid else math.inf

    def _learn_mark(self, cells: tuple[str, ...], lines: list[int]) -> None:
        """The first mark is taken as the decimal one, in doubt until a cell proves it."""
        for row, cell in enumerate(cells if _MARK.search("".join(cells)) else ()):
            if not (marks := _MARK.findall(cell)):
                continue
            if self._mark is None:
                problem = "may have a decimal mark or a thousands separator. Give decimal"
                self._mark, self._doubt = marks[-1], self._error(cells, lines, row, problem)
            if not (
                self._mark in self._doubted and _AMBIGUOUS[self._mark].fullmatch(_trimmed(cell))
            ):
                self._doubt = None
                return

    def _error(
        self, cells: tuple[str, ...], lines: list[int], row: int, problem: str
    ) -> InputError:
        shown = repr(cells[row][:40]) if cells[row].strip() else "An empty cell"
        return InputError(f"row {lines[row]}, column {self._column!r}: {shown} {problem}.")

    def result(self) -> Floats:
        if self._doubt and not self._all_with_point:
            raise self._doubt
        return np.concatenate(self._parts)
