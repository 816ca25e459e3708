"""A datacard's histograms from a table, with a row for each bin."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from muhat.core.errors import InputError, located
from muhat.formats.root_files import Histogram
from muhat.formats.table_columns import column_places
from muhat.formats.tables import read_table
from muhat.formats.tokens import is_number


class ShapeTable:
    """Its last two columns are the contents and their variances. The others say whose bin it is."""

    def __init__(self, path: Path) -> None:
        labels: list[str] = []

        def everything(header: Sequence[str]) -> Sequence[str]:
            labels.extend(header[:-2])
            return header

        self._path, self._columns = path, read_table(path, choose=everything, text=labels)
        self._labels = [[*map(_key, self._columns[name].tolist())] for name in labels]
        self._rows: dict[int, dict[tuple[float | str, ...], list[int]]] = {}

    def _find(self, address: str) -> list[int]:
        """As in Combine, an address of two labels means the systematic "nominal"."""
        words = address.partition(",")[0].split(":")
        key = tuple(map(_key, words + ["nominal"] * (len(words) < 3)))
        if len(key) not in self._rows:
            rows = self._rows[len(key)] = {}
            for row, own in enumerate(zip(*self._labels[: len(key)], strict=True)):
                rows.setdefault(own, []).append(row)
        return self._rows[len(key)].get(key, [])

    def has(self, address: str) -> bool:
        return bool(self._find(address))

    def histogram(self, address: str) -> Histogram:
        """`address` is LABEL:LABEL..., and after a comma maybe the columns CONTENTS:VARIANCES."""
        with located(self._path):
            if not (rows := self._find(address)):
                raise InputError(f"It has no rows for {address!r}.")
            header = list(self._columns)
            names = (address.partition(",")[2] or "sum_w:sum_ww").split(":")
            places = [*column_places(header, names).values()]
            if sorted(places) != [len(header) - 2, len(header) - 1]:
                raise InputError(
                    f"The contents and variances ({', '.join(names)}) must be its last two columns."
                )
            values, variances = (self._columns[header[place]][rows] for place in places)
        return Histogram(
            values, np.where(variances >= 0, variances, np.nan), (np.arange(len(rows) + 1.0),)
        )


def _key(label: object) -> float | str:
    """A mass of 125 is the same as 125.0."""
    text = str(label).strip()
    return float(text) if is_number(text) and "_" not in text else text
