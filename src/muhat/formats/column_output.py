"""Columns of results, one row for each event or track, as a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from muhat.core.errors import InputError
from muhat.core.files import PathLike, replacing
from muhat.core.tables import Table, as_csv

_ROWS_AT_ONCE = 20_000


def require_output(path: Path | None, *sources: PathLike | None) -> None:
    """Refuse before the work a name that is not CSV's, or that would replace an input."""
    if path is None:
        return
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: The name must end in .csv.")
    if any(source and path.resolve() == Path(source).resolve() for source in sources):
        raise InputError(f"{path}: This is an input. Choose another name.")


def require_same_columns(path: Path, names: list[str]) -> None:
    """Where the inputs are not known, only an earlier output may be replaced."""
    if path.exists():
        header = as_csv([Table("", tuple(names), [])]).strip().encode()
        with path.open("rb") as stream:
            if stream.readline(len(header) + 2).strip() != header:
                raise InputError(f"{path}: This holds other columns. Choose another name.")


def write_columns(path: PathLike, columns: Mapping[str, Any]) -> None:
    """CSV with every digit, and with empty cells for NaN."""
    arrays = [np.asarray(column) for column in columns.values()]
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        stream.write(as_csv([Table("", tuple(columns), [])]))
        for first in range(0, len(arrays[0]), _ROWS_AT_ONCE):
            parts = (array[first : first + _ROWS_AT_ONCE].tolist() for array in arrays)
            cells = (["" if value != value else str(value) for value in part] for part in parts)
            stream.write(as_csv([Table("", (), list(zip(*cells, strict=True)))]))
