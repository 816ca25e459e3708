"""Numbers as they are typed in datacards and XML attributes."""

import math

from muhat.core.errors import InputError
from muhat.model.validate import MAX_YIELD


def number(text: str, what: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < MAX_YIELD:
        raise InputError(f"{what} must be a number below {MAX_YIELD:g}, not {text[:40]!r}.")
    return value


def is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
