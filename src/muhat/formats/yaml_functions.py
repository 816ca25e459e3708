"""YAML models of the kinds unbinned, histogram, least-squares and custom."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from muhat.core.errors import InputError, located
from muhat.core.files import read_text
from muhat.core.formula import names_reached
from muhat.formats.schema import Items, Route, Schema
from muhat.formats.table_columns import require_rows
from muhat.formats.tables import read_table
from muhat.formats.yaml_schema import (
    Bound,
    Matrix,
    Named,
    Number,
    Option,
    ParameterEntry,
    Section,
    Several,
    at_mass,
)
from muhat.formats.yaml_shapes import DensityEntry, histogram_in, number_if_any, shape_of
from muhat.formats.yaml_text import YamlDocument
from muhat.model.functions.custom import custom
from muhat.model.functions.least_squares import least_squares
from muhat.model.model import Model
from muhat.model.parametric.unbinned import binned, unbinned

MAX_FILES = 1000
# Numbers in the file, or the name of a column of `table`.
Column = Items[Number] | Number | str
Range = tuple[Bound, Bound] | Items[tuple[Bound, Bound]]


class CovarianceEntry(Schema):
    names: Several[str]
    covariance: Matrix


def _as_parameter(entry: Any) -> Any:
    return {"start": entry} if isinstance(entry, str) else entry


class FunctionFile(Schema):
    version: Literal["1"] = "1"
    kind: str
    poi: Several[str] | None = None
    table: Several[str] = []
    decimal: Literal[".", ","] | None = None
    parameters: Named[Annotated[ParameterEntry, BeforeValidator(_as_parameter)]] = {}
    correlations: Section[CovarianceEntry] = []
    functions: Named[str] = {}


class DensityFile(FunctionFile):
    shapes: Section[DensityEntry] = []
    density: str | None = None
    extended: bool | str | None = None
    mass: Number | None = None


class SWeightsEntry(Schema):
    sweights: str  # the model whose fit gives them
    component: str
    channel: str | None = None


class UnbinnedFile(DensityFile):
    events: Column | dict[str, Column] | None = None
    weights: Column | SWeightsEntry | None = None
    range: Range | dict[str, Range]
    category: Items[str] | str | None = None
    categories: Named[Section[DensityEntry]] = {}


class HistogramFile(DensityFile):
    observed: Column | Items[Any]
    edges: Items[Number] | dict[str, Items[Number]] | None = None
    range: Range | dict[str, Range] | None = None
    variances: Column | None = None


class SquaresFile(FunctionFile):
    x: Column
    y: Column
    yerr: Column | None = None
    covariance: Matrix | None = None
    function: str
    loss: Option[str] = "squares"


class CustomFile(FunctionFile):
    nll: str


def _columns(file: FunctionFile, folder: Path, entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries, with each column's name replaced by its numbers from all the files."""
    entries = {key: number_if_any(entry) for key, entry in entries.items()}
    names = list(dict.fromkeys(entry for entry in entries.values() if isinstance(entry, str)))
    if names and not file.table:
        raise InputError(f"{names[0]!r} is no number, and there is no table with such a column.")
    if file.table and not names:
        raise InputError("No column of the table is used.")
    paths = [folder / name for name in file.table]
    if len(paths) > MAX_FILES or len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"The table is up to {MAX_FILES:,} files, each listed once.")
    tables, rows = [], 0
    for path in paths:
        tables.append(read_table(path, names, decimal=file.decimal))
        require_rows(rows := rows + len(tables[-1][names[0]]))
    found = {name: np.concatenate([table[name] for table in tables]) for name in names}
    return {
        key: found[entry] if isinstance(entry, str) else entry for key, entry in entries.items()
    }


def _options(file: FunctionFile, mass: float | None) -> dict[str, Any]:
    given = file.parameters
    start = {name: entry.start for name, entry in given.items() if entry.start is not None}
    constraints: dict[Any, Any] = {}
    for name, entry in given.items():
        with located(f"parameter {name!r}"):
            if entry.error is None and entry.constraint is not None:
                raise InputError(f"The constraint {entry.constraint!r} needs an error.")
            if entry.error is not None:
                constraints[name] = (
                    _start(start, name),
                    entry.error,
                    entry.constraint or "gaussian",
                )
    for group in file.correlations:
        constraints[tuple(group.names)] = (
            [_start(start, n) for n in group.names],
            group.covariance,
        )
    return {
        "start": start,
        "bounds": {name: entry.bounds for name, entry in given.items() if entry.bounds},
        "fixed": [name for name, entry in given.items() if entry.fixed],
        "constraints": constraints,
        "functions": {name: at_mass(text, mass) for name, text in file.functions.items()},
        "poi": file.poi,
    }


def _start(start: Mapping[str, float], name: str) -> float:
    if name not in start:
        raise InputError(f"A constraint needs the measured value of {name!r} as its start.")
    return start[name]


def _shapes(
    entries: list[DensityEntry],
    document: YamlDocument,
    route: Route,
    folder: Path,
    mass: float | None,
) -> Any:
    shapes = []
    for index, entry in enumerate(entries):
        with document.at(*route, index):
            shapes.append(shape_of(entry, folder, mass))
    return shapes


def _density(file: DensityFile, document: YamlDocument, folder: Path, mass: float | None) -> Any:
    categories = getattr(file, "categories", {})
    if bool(file.shapes) + bool(categories) + (file.density is not None) != 1:
        raise InputError("Give either shapes or a density, or else categories.")
    by_label = {
        label: _shapes(own, document, ("categories", label), folder, mass)
        for label, own in categories.items()
    }
    return (
        by_label
        or _shapes(file.shapes, document, ("shapes",), folder, mass)
        or at_mass(file.density, mass)
    )


def _sweights(entry: SWeightsEntry, folder: Path, mass: float | None) -> Any:
    from muhat.studies.sweights import sweights

    with located(path := folder / entry.sweights):
        document = YamlDocument(read_text(path))
        if isinstance(document.validated(UnbinnedFile).weights, SWeightsEntry):
            raise InputError("sWeights need a fit of unweighted events.")
        model = read_unbinned(document, path.parent, mass)
        return sweights(model, channel=entry.channel)[entry.component]


def _extended(file: DensityFile) -> bool | str | None:
    words = {"true": True, "yes": True, "false": False, "no": False}
    return words.get(str(file.extended).lower(), file.extended)


def read_unbinned(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(UnbinnedFile)
    mass = file.mass if mass is None else mass
    density = _density(file, document, folder, mass)
    names = list(file.range) if isinstance(file.range, dict) else ["x"]
    if file.events is None and not isinstance(file.range, dict):
        raise InputError("Give events: a column of the table, or a list of numbers.")
    given = (
        file.events
        if isinstance(file.events, dict)
        else {}
        if file.events is None
        else {names[0]: file.events}
    )
    entries: dict[Any, Any] = {name: name for name in names} | given
    # Two keys that no observable can have.
    entries |= {
        0: None if isinstance(file.weights, SWeightsEntry) else file.weights,
        1: file.category,
    }
    with document.at("events" if given else "range"):
        columns: dict[Any, Any] = _columns(file, folder, entries)
    weights, labels = columns.pop(0), columns.pop(1)
    if isinstance(file.weights, SWeightsEntry):
        with document.at("weights"):
            weights = _sweights(file.weights, folder, mass)
    if isinstance(file.category, str):  # a table holds only numbers
        known = {number_if_any(label): label for label in file.categories}
        labels = [known.get(value, value) for value in labels.tolist()]
    events = columns if isinstance(file.range, dict) else columns["x"]
    options: dict[str, Any] = _options(file, mass) | {
        "extended": _extended(file),
        "weights": weights,
    }
    return unbinned(events, density, range=file.range, categories=labels, **options)


def read_histogram(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(HistogramFile)
    mass = file.mass if mass is None else mass
    density = _density(file, document, folder, mass)
    with document.at("observed"):
        entries = {"histogram": histogram_in(file.observed, folder), "variances": file.variances}
        data = _columns(file, folder, entries)
    return binned(
        density=density,
        edges=file.edges,
        range=file.range,
        extended=_extended(file),
        **data,
        **_options(file, mass),
    )


def read_least_squares(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(SquaresFile)
    if (file.yerr is None) == (file.covariance is None):
        raise InputError("Give either yerr or a covariance.")
    with document.at("x"):
        errors = file.covariance if file.yerr is None else file.yerr
        data = _columns(file, folder, {"x": file.x, "y": file.y, "yerr": errors})
    return least_squares(
        function=at_mass(file.function, mass), loss=file.loss, **data, **_options(file, mass)
    )


def read_custom(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(CustomFile)
    options, text = _options(file, mass), at_mass(file.nll, mass)
    with document.at("nll"):
        used = names_reached([text], {}) - {*file.parameters, *file.functions}
        columns = _columns(file, folder, {name: name for name in sorted(used) if file.table})
    return custom(text, data=columns, **options)
