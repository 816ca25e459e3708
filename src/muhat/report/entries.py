"""The calculator's form: from what was typed to a model, or to a message for each bad entry."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from muhat.core.errors import InputError
from muhat.model.building.counting import counting

# The example of the D0 experiment's calculator.
EXAMPLE = {
    "observed": "10",
    "background": "5", "background_error": "1",
    "efficiency": "1", "efficiency_error": "0.1",
    "luminosity": "1", "luminosity_error": "0",
    "constraint": "gamma", "cl": "0.95", "cutoff": "",
}  # fmt: skip
MEASURED = ("background", "efficiency", "luminosity")
MAX_LENGTH = 40
MAX_EVENTS, MAX_LEVEL, MAX_RELATIVE_ERROR = 1e7, 0.999, 3
_SMALLEST, _LARGEST = 1e-15, 1e15


class Entries(NamedTuple):
    """`experiment` holds the arguments of `counting`. It is complete only without `messages`."""

    experiment: dict[str, Any]
    cl: float
    prior: str | None
    messages: dict[str, str]


def read_entries(typed: Mapping[str, str]) -> Entries:
    readers: dict[str, Callable[[], Any]] = {
        "observed": partial(_count, typed["observed"]),
        **{
            name: partial(_measured, name, typed[name], typed[f"{name}_error"]) for name in MEASURED
        },
        "constraint": partial(_accepted, "constraint", typed["constraint"][:MAX_LENGTH]),
        "cl": partial(_number, typed["cl"], 0.5, MAX_LEVEL, unit=1),
        "cutoff": partial(_prior, typed["cutoff"]),
    }
    values, messages = {}, {}
    for name, read in readers.items():
        try:
            values[name] = read()
        except InputError as error:
            messages[name] = str(error).removeprefix(f"{name}: ")
    cl, prior = values.pop("cl", 0.0), values.pop("cutoff", None)
    return Entries(values, cl, prior, messages)


def _number(text: str, low: float, high: float, unit: float | None = None) -> float:
    """With a `unit`, a percentage of it may be typed."""
    if len(text := text.strip()) > MAX_LENGTH:
        raise InputError(f"An entry has at most {MAX_LENGTH} characters.")
    try:
        value = float(text[:-1]) * unit / 100 if unit and text.endswith("%") else float(text)
    except ValueError:
        hint = " Use a decimal point, and no commas." if "," in text else ""
        raise InputError(
            f"{text!r} is not a number.{hint}" if text else "Enter a number."
        ) from None
    if not low <= value <= high:
        raise InputError(f"{text} is not between {low:g} and {high:g}.")
    return value


def _count(text: str) -> int:
    if (count := _number(text, 0, MAX_EVENTS)) % 1:
        raise InputError("The count must be a whole number.")
    return int(count)


def _measured(name: str, value_text: str, error_text: str) -> tuple[float, float]:
    value = _number(
        value_text, *((0, MAX_EVENTS) if name == "background" else (_SMALLEST, _LARGEST))
    )
    error = _number(error_text.strip() or "0", 0, MAX_RELATIVE_ERROR * value or _LARGEST, value)
    if value == 0 < error:
        raise InputError(
            "A background of 0 with an uncertainty does not say how likely each value is. "
            "For an empty sideband, run muhat count --sideband 0 --tau TAU."
        )
    return _accepted(name, (value, error))


def _accepted(name: str, value: Any) -> Any:
    """The library judges each entry alone, so that its message lands beside that entry."""
    counting(observed=0, **{name: value})
    return value


def _prior(text: str) -> str | None:
    return f"uniform:0:{_number(text, _SMALLEST**2, _LARGEST**2)!r}" if text.strip() else None
