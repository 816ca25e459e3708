"""The shapes of a YAML model. Their keys are the arguments of `Shape`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from muhat.formats.root_contents import contents_of
from muhat.formats.root_files import RootFiles
from muhat.formats.schema import Items, Schema
from muhat.formats.yaml_schema import Matrix, Number, Several, at_mass
from muhat.model.parametric.shapes import Shape


def number_if_any(entry: Any) -> Any:
    try:
        return float(entry)
    except (TypeError, ValueError):
        return entry


Input = Annotated[Number | str, BeforeValidator(number_if_any)]


def _as_shape(entry: Any) -> Any:
    return {"shape": "formula", "formula": entry} if isinstance(entry, str) else entry


class DensityEntry(Schema):
    shape: str
    name: str | None = None
    observable: Several[str] | None = None
    events: Input | None = None
    fraction: Input | None = None
    mean: Input | None = None
    sigma: Input | None = None
    sigma_high: Input | None = None
    width: Input | None = None
    alpha: Input | None = None
    n: Input | None = None
    alpha_high: Input | None = None
    n_high: Input | None = None
    gamma: Input | None = None
    delta: Input | None = None
    slope: Input | None = None
    lifetime: Input | None = None
    sides: str | None = None
    power: Input | None = None
    endpoint: Input | None = None
    curvature: Input | None = None
    coefficients: Several[Input] | None = None
    knots: Items[Number] | None = None
    values: Items[Input] | None = None
    contents: Items[Input] | Items[Any] | str | None = None
    edges: Items[Number] | Matrix | None = None
    formula: str | None = None
    shapes: "Items[DensityEntry] | None" = None
    recursive: bool | None = None
    index: str | None = None
    penalty: Several[Number] | None = None
    resolution: "Annotated[DensityEntry, BeforeValidator(_as_shape)] | None" = None
    efficiency: "Annotated[DensityEntry, BeforeValidator(_as_shape)] | None" = None


def histogram_in(entry: Any, folder: Path) -> Any:
    """The histogram at FILE:NAME. Anything else is left as it is."""
    if not (isinstance(entry, str) and ":" in entry):
        return entry
    path, _, name = entry.rpartition(":")
    with RootFiles() as files:
        return contents_of(files.histogram(folder / path.strip(), name.strip()))


def _numbers(entry: Any) -> Any:
    return list(map(_numbers, entry)) if isinstance(entry, list) else number_if_any(entry)


def shape_of(entry: DensityEntry, folder: Path, mass: float | None) -> Shape:
    given = {key: at_mass(value, mass) for key, value in vars(entry).items() if value is not None}
    if "contents" in given:
        given["contents"] = _numbers(histogram_in(given["contents"], folder))
    if str(given.get("events")).lower() == "true" and entry.shape == "formula":
        given["events"] = True
    if entry.shapes is not None:
        given["shapes"] = [shape_of(part, folder, mass) for part in entry.shapes]
    for key in {"resolution", "efficiency"} & given.keys():
        given[key] = shape_of(given[key], folder, mass)
    return Shape(**given)
