"""Events from a file, a table or an array, and their classes and weights."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError, unknown
from muhat.formats.table_columns import column_places
from muhat.formats.tables import read_table
from muhat.model.building.arrays import require_same_rows
from muhat.model.building.histograms import require_unmasked

MAX_CLASSES = 50


class LabelledEvents(NamedTuple):
    """`classes` index the classifier's, in which the signal is first."""

    x: Any
    classes: Ints
    weights: Floats
    folds: Ints


@dataclass(frozen=True)
class ColumnLayout:
    """Where a sample's parts are. `label`, `weight` and `event` are columns' names, or arrays."""

    variables: Sequence[str] | None
    label: Any = None
    weight: Any = None
    event: Any = None
    ignore: Sequence[str] = ()
    decimal: str | None = None


class EventSource(NamedTuple):
    x: Any
    variables: tuple[str, ...]
    labels: Any
    weights: Floats
    ids: Any


def is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def read_sample(source: Any, layout: ColumnLayout) -> EventSource:
    roles = {"label": layout.label, "weight": layout.weight, "event": layout.event}
    named = {role: name for role, name in roles.items() if isinstance(name, str)}
    if is_file(source) or isinstance(source, Mapping | pd.DataFrame):
        table = _columns(source, layout, named)
        require_same_rows(roles | {f"column {name!r}": table[name] for name in table})
        roles |= {role: table[name] for role, name in named.items()}
        variables = tuple(name for name in table if name not in named.values())
        if not variables:
            raise InputError("No column is left to train on.")
        columns = [numbers(f"column {name!r}", table[name]) for name in variables]
        if any(column.shape != (len(columns[0]),) for column in columns):
            raise InputError("Each column must hold one number for every event.")
        x = np.stack(columns, axis=1)
    elif named:
        raise InputError(f"An array has no columns by name. Give {', '.join(named)} as an array.")
    else:
        require_same_rows({"the events": source} | roles)
        x = numbers("The events", source)
        x = x[:, None] if x.ndim == 1 else x
        variables = tuple(layout.variables or (f"x{i}" for i in range(x.shape[1] * (x.ndim == 2))))
        if x.ndim == 2 and len(variables) != x.shape[1]:
            raise InputError(f"Expected {len(variables)} variables, not {x.shape[1]}.")
    if not len(x):
        raise InputError(f"{source}: " * is_file(source) + "There are no events.")
    for role, values in roles.items():
        if values is not None and np.shape(values) != (len(x),):
            raise InputError(f"There are {len(x)} events, and {np.size(values)} values of {role}.")
    weights = np.ones(len(x)) if roles["weight"] is None else numbers("weight", roles["weight"])
    return EventSource(x, variables, roles["label"], weights.astype(float), roles["event"])


def _columns(source: Any, layout: ColumnLayout, named: dict[str, str]) -> dict[str, Any]:
    def choose(header: Sequence[str]) -> list[str]:
        special = [_spelled(name, header) for name in named.values()]
        if layout.variables is None:
            left_out = special + [_spelled(name, header) for name in layout.ignore]
            return [*(name for name in header if name not in left_out), *named.values()]
        for name in layout.variables:
            if _spelled(name, header) in special:
                raise InputError(f"The column {name!r} cannot also be a variable.")
        return [*layout.variables, *named.values()]

    if is_file(source):
        text = [named[role] for role in ("label", "event") if role in named]
        hints = [*named.values(), *(layout.variables or ())]
        try:
            return read_table(source, hints, choose=choose, text=text, decimal=layout.decimal)
        except InputError as error:
            if layout.variables is None and re.search("not a number|one number", str(error)):
                raise InputError(f"{error} If it is no variable, name it under ignore.") from None
            raise
    table = {str(name).strip(): source[name] for name in source}
    return {name: table[_spelled(name, list(table))] for name in choose(list(table))}


def _spelled(name: str, header: Sequence[str]) -> str:
    return header[column_places(header, [name])[name]]


def numbers(what: str, values: Any) -> Any:
    """Finite floats. Single precision is kept, since images are large."""
    require_unmasked(what, values)
    try:
        array = np.atleast_1d(values)
        array = array if array.dtype == np.float32 else array.astype(float, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{what}: Expected numbers.") from None
    if not np.isfinite(array).all():
        place = tuple(np.argwhere(~np.isfinite(array))[0])
        raise InputError(f"{what}, row {place[0] + 1}: {array[place]} is not a number.")
    return array


def spelling(label: Any) -> str:
    """One spelling of 1, 1.0, "1" and "1,0", and of True and "TRUE"."""
    text = str(label).strip()
    whole, _, decimals = text.replace(",", ".").partition(".")
    if whole.removeprefix("-").isdecimal() and decimals in ("", "0", "00"):
        return whole
    return text.capitalize() if text.lower() in ("true", "false") else text


def distinct(what: str, values: Any) -> tuple[Ints, list[str]]:
    """Each value's index among the distinct ones, and how those are spelled."""
    require_unmasked(what, values)
    codes, found = pd.factorize(np.asarray(values))
    if (codes < 0).any():
        raise InputError(f"row {codes.argmin() + 1}: The event has no {what}.")
    return codes, [spelling(value) for value in found]


def class_named(name: Any, classes: Sequence[str]) -> int:
    folded = [known.casefold() for known in classes]
    if spelling(name).casefold() not in folded:
        raise unknown("class", spelling(name), classes)
    return folded.index(spelling(name).casefold())


def class_names(found: list[str], signal: Any) -> tuple[str, ...]:
    """The signal, then the backgrounds in order."""
    names = sorted(set(found))
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(f"The label must have 2 to {MAX_CLASSES} classes, not {len(names):,}.")
    for i, name in enumerate(names):
        if (first := class_named(name, names)) != i:
            raise InputError(f"The classes {names[first]!r} and {name!r} differ only in case.")
    if signal is None:
        if names not in (["0", "1"], ["-1", "1"], ["False", "True"]):
            raise InputError(f"Say which class is the signal: {', '.join(names)}.")
        signal = names[1]
    return (names.pop(class_named(signal, names)), *names)


def folds_of(sample: EventSource, folds: int, seed: int) -> Ints:
    """A random fold for each event, fixed by its identifier if it has one, or else by its row."""
    if sample.ids is None:
        keys = np.arange(len(sample.x), dtype=np.uint64)
    else:
        codes, names = distinct("identifier", sample.ids)
        keys = pd.util.hash_array(np.array(names, dtype=object), categorize=False)[codes]
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return (pd.util.hash_array(keys ^ salt) % np.uint64(folds)).astype(np.int64)
