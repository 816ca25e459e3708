"""Arrays of data as users hand them over."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, require_choice
from muhat.model.building.histograms import require_unmasked


def finite_numbers(what: str, source: Any, size: int | None = None) -> Floats:
    """A private list of finite floats, of this size if one is given."""
    require_unmasked(what, source)
    try:
        numbers = np.array(source, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers ({error}).") from None
    if numbers.ndim == 2 and numbers.shape[1] == 1:
        numbers = numbers.ravel()
    if numbers.ndim != 1 or size not in (None, len(numbers)):
        wanted = "a flat list of numbers" if size is None else f"{size} numbers"
        raise InputError(f"{what} must be {wanted}, not of shape {numbers.shape}.")
    if not (finite := np.isfinite(numbers)).all():
        raise InputError(f"{what}[{finite.argmin()}] is {numbers[finite.argmin()]}, not a number.")
    return numbers


def column_names(table: Any) -> list[str]:
    """Of a dictionary, a data frame, or a NumPy or Awkward array of records. Others have none."""
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        return list(table)
    return list(
        getattr(getattr(table, "dtype", None), "names", None) or getattr(table, "fields", ())
    )


def named_columns(table: Any, names: Sequence[str]) -> dict[str, Floats]:
    """Some of a table's columns. A plain array may stand for a single one."""
    if not (known := column_names(table)):
        if len(names) > 1:
            raise InputError(f"Expected a table with the columns {', '.join(names)}.")
        return {names[0]: finite_numbers("events", table)}
    for name in names:
        require_choice("column", name, known)
    require_same_rows({name: table[name] for name in names})
    return {name: finite_numbers(name, table[name], len(table[names[0]])) for name in names}


def require_same_rows(columns: Mapping[str, Any]) -> None:
    """Rows are paired by position, so pandas objects must not say that they pair otherwise."""
    indexed = [(what, column.index) for what, column in columns.items() if hasattr(column, "iloc")]
    for (before, known), (what, index) in pairwise(indexed):
        if len(known) == len(index) and not known.equals(index):
            raise InputError(
                f"The index of {what} differs from that of {before}. Align them with reindex, or "
                "give plain arrays to pair the rows by position."
            )
