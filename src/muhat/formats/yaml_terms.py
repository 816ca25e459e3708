"""YAML models of the kinds unbinned, histogram, least-squares and custom."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.core.formula import names_in
from muhat.core.model import Model
from muhat.formats.root_contents import contents_of
from muhat.formats.root_files import RootFiles
from muhat.formats.schema import Items, Record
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
from muhat.formats.yaml_text import YamlDocument
from muhat.model.functions.calling import Formula
from muhat.model.functions.custom import custom
from muhat.model.functions.least_squares import least_squares
from muhat.model.parametric.shapes import Shape
from muhat.model.parametric.unbinned import binned, unbinned

MAX_FILES = 1000
# Numbers in the file, or the name of a column of `table`.
Column = Items[Number] | Number | str
Input = Annotated[Number | str, BeforeValidator(lambda entry: _number_if_any(entry))]


def _number_if_any(entry: Any) -> Any:
    try:
        return float(entry)
    except (TypeError, ValueError):
        return entry


class ShapeEntry(Record):
    shape: str
    events: Input | None = None
    fraction: Input | None = None
    mean: Input | None = None
    sigma: Input | None = None
    width: Input | None = None
    alpha: Input | None = None
    n: Input | None = None
    alpha_high: Input | None = None
    n_high: Input | None = None
    slope: Input | None = None
    coefficients: Several[Input] | None = None
    contents: Items[Number] | str | None = None
    edges: Items[Number] | None = None


class CovarianceEntry(Record):
    names: Several[str]
    covariance: Matrix


def _as_parameter(entry: Any) -> Any:
    return {"start": entry} if isinstance(entry, str) else entry


class TermFile(Record):
    version: Literal["1"] = "1"
    kind: str
    poi: Several[str] | None = None
    table: Several[str] = []
    decimal: Literal[".", ","] | None = None
    parameters: Named[Annotated[ParameterEntry, BeforeValidator(_as_parameter)]] = {}
    correlations: Section[CovarianceEntry] = []


class DensityFile(TermFile):
    shapes: Section[ShapeEntry] = []
    density: str | None = None
    extended: bool | str | None = None
    mass: Number | None = None


class UnbinnedFile(DensityFile):
    events: Column
    weights: Column | None = None
    range: tuple[Bound, Bound]


class HistogramFile(DensityFile):
    observed: Column
    edges: Items[Number] | None = None
    variances: Column | None = None


class SquaresFile(TermFile):
    x: Column
    y: Column
    yerr: Column | None = None
    covariance: Matrix | None = None
    function: str
    loss: Option[str] = "squares"


class CustomFile(TermFile):
    nll: str


def _columns(file: TermFile, folder: Path, entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries, with each column's name replaced by its numbers from all the files."""
    entries = {key: _number_if_any(entry) for key, entry in entries.items()}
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


def _options(file: TermFile) -> dict[str, Any]:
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
        "poi": file.poi,
    }


def _start(start: Mapping[str, float], name: str) -> float:
    if name not in start:
        raise InputError(f"A constraint needs the measured value of {name!r} as its start.")
    return start[name]


def _histogram(entry: Any, folder: Path) -> Any:
    if not (isinstance(entry, str) and ":" in entry):
        return entry
    path, _, name = entry.rpartition(":")
    with RootFiles() as files:
        return contents_of(files.histogram(folder / path.strip(), name.strip()))


def _density(file: DensityFile, document: YamlDocument, folder: Path, mass: float | None) -> Any:
    if bool(file.shapes) == (file.density is not None):
        raise InputError("Give either shapes or a density.")
    mass, shapes = file.mass if mass is None else mass, []
    for index, entry in enumerate(file.shapes):
        with document.at("shapes", index):
            given = {key: at_mass(v, mass) for key, v in vars(entry).items() if v is not None}
            if "contents" in given:
                given["contents"] = _histogram(given["contents"], folder)
            shapes.append(Shape(**given))
    return shapes or at_mass(file.density, mass)


def _extended(file: DensityFile) -> bool | str | None:
    words = {"true": True, "yes": True, "false": False, "no": False}
    return words.get(str(file.extended).lower(), file.extended)


def read_unbinned(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(UnbinnedFile)
    density = _density(file, document, folder, mass)
    with document.at("events"):
        data = _columns(file, folder, {"events": file.events, "weights": file.weights})
    return unbinned(
        density=density, range=file.range, extended=_extended(file), **data, **_options(file)
    )


def read_histogram(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(HistogramFile)
    density = _density(file, document, folder, mass)
    with document.at("observed"):
        entries = {"histogram": _histogram(file.observed, folder), "variances": file.variances}
        data = _columns(file, folder, entries)
    return binned(
        density=density, edges=file.edges, extended=_extended(file), **data, **_options(file)
    )


def read_least_squares(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(SquaresFile)
    if (file.yerr is None) == (file.covariance is None):
        raise InputError("Give either yerr or a covariance.")
    with document.at("x"):
        errors = file.covariance if file.yerr is None else file.yerr
        data = _columns(file, folder, {"x": file.x, "y": file.y, "yerr": errors})
    return least_squares(
        function=at_mass(file.function, mass), loss=file.loss, **data, **_options(file)
    )


class _Summed:
    """A formula of parameters and of a table's columns, summed over the rows."""

    def __init__(self, formula: Formula, columns: Mapping[str, Floats]) -> None:
        self._formula, self._columns = formula, columns

    def __call__(self, /, **values: float) -> float:
        return float(np.sum(self._formula(self._columns, **values)))


def read_custom(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(CustomFile)
    options, text = _options(file), at_mass(file.nll, mass)
    with document.at("nll"):
        others = [name for name in names_in(text) if name not in file.parameters and file.table]
        columns = _columns(file, folder, {name: name for name in others})
        formula = Formula(text, options["start"], others)
    return custom(_Summed(formula, columns), **options)
