"""Lists and NAME=VALUE pairs, as they are typed in options."""

import math
from collections.abc import Callable, Sequence

from muhat.core.errors import InputError

MAX_STEPS = 100_000
Texts = Sequence[str] | None


def names(texts: Texts) -> list[str]:
    """Parse repeated A,B,... options."""
    return [name.strip() for text in texts or [] for name in text.split(",") if name.strip()]


def numbers(text: str) -> list[float]:
    """Parse 1,2,5 and FIRST:LAST:STEP, or a mixture."""
    try:
        return [value for part in text.replace(",", " ").split() or [""] for value in _steps(part)]
    except (ValueError, ArithmeticError):
        raise InputError(
            f"Expected numbers such as 0.5,1,2 or FIRST:LAST:STEP (at most {MAX_STEPS:,} steps), "
            f"not {text!r}."
        ) from None


def pieces(text: str) -> list[tuple[float, float]]:
    """Parse LOW:HIGH, or several with commas between."""
    try:
        ends = [part.split(":") for part in text.split(",")]
        return [(float(low), float(high)) for low, high in ends]
    except ValueError:
        raise InputError(f"Expected ranges such as 0:2 or 0:2,5:inf, not {text!r}.") from None


def optional_numbers(text: str | None) -> list[float] | None:
    return None if text is None else numbers(text)


def _steps(text: str) -> list[float]:
    first, *rest = map(float, text.split(":"))
    last, step = rest or (first, 1.0)
    if not 0 < (count := math.floor((last - first) / step + 1e-9) + 1) <= MAX_STEPS:
        raise ValueError
    return [float(f"{first + i * step:.12g}") for i in range(count)] if rest else [first]


def pairs(
    texts: Texts, form: str, split: Callable[[str, str], tuple[str, str, str]] = str.partition
) -> dict[str, str]:
    """Parse repeated NAME=VALUE options. `form` shows the user how to write one."""
    found = {}
    for text in texts or []:
        name, _, value = (part.strip() for part in split(text, "="))
        if not (name and value):
            raise InputError(f"Expected {form}, not {text!r}.")
        if name in found:
            raise InputError(f"{name!r} is given twice. Give each name once.")
        found[name] = value
    return found


def assignments(texts: Texts) -> dict[str, list[float]]:
    """Parse repeated NAME=NUMBER or NAME=N1,N2,... options. A name may hold "="."""
    values = {}
    for name, text in pairs(texts, "NAME=NUMBER", str.rpartition).items():
        try:
            values[name] = [float(number) for number in text.split(",")]
        except ValueError:
            raise InputError(f"Expected NAME=NUMBER, not {f'{name}={text}'!r}.") from None
    return values


def one_number_each(texts: Texts) -> dict[str, float]:
    found = assignments(texts)
    for name, values in found.items():
        if len(values) != 1:
            raise InputError(f"{name!r} takes one number, with a decimal point.")
    return {name: values[0] for name, values in found.items()}
