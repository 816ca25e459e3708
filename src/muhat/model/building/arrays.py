"""Arrays of data as users hand them over."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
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


def require_same_rows(columns: Mapping[str, Any]) -> None:
    """Rows are paired by position, so pandas objects must not say that they pair otherwise."""
    indexed = [(what, column.index) for what, column in columns.items() if hasattr(column, "iloc")]
    for (before, known), (what, index) in pairwise(indexed):
        if len(known) == len(index) and not known.equals(index):
            raise InputError(
                f"The index of {what} differs from that of {before}. Align them with reindex, or "
                "give plain arrays to pair the rows by position."
            )
