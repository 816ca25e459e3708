"""muhat's own JSON format, which holds any description without Python functions exactly.

The records below are the format. They are apart from the description's classes so that files
outlive changes to those: a change here needs a new version, and a reader for the old one.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, Tag, ValidationError

from muhat.core.errors import InputError, require_choice
from muhat.core.files import PathLike, write_text
from muhat.core.parameters import Gaussian, Parameter, Poisson, Uniform
from muhat.core.result import Result, Table, plain
from muhat.formats.schema import Items, Schema, first_problem
from muhat.model.building.axes import HistogramAxis
from muhat.model.conventions import without_scan_range
from muhat.model.description import (
    BarlowBeeston,
    BinFactor,
    Channel,
    Correlation,
    Description,
    HistoSys,
    NormSys,
    OtherChannel,
    Sample,
    Scheme,
)
from muhat.model.model import Model, description_of
from muhat.model.usage import with_validation_inside, with_validation_outside

FORMAT_VERSION = 2
_OTHERS = "muhat.formats.saved_channels"  # imported on use
_CONSTRAINTS = {"gaussian": Gaussian, "poisson": Poisson, "uniform": Uniform}
_KINDS = {constraint: kind for kind, constraint in _CONSTRAINTS.items()}
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class _Gaussian(Schema):
    kind: Literal["gaussian"]
    observed: float
    sigma: float
    sigma_above: float | None = None


class _Poisson(Schema):
    kind: Literal["poisson"]
    observed: float
    rate: float
    prior_power: _Finite = 0.0


class _Uniform(Schema):
    kind: Literal["uniform"]


class _Parameter(Schema):
    start: float
    lower: float = -math.inf
    upper: float = math.inf
    constraint: Annotated[_Gaussian | _Poisson | _Uniform, Discriminator("kind")] | None = None
    fixed: bool = False
    file_range: tuple[float, float] | None = None  # since version 2
    guessed: bool = False  # since version 2
    penalties: tuple[_Finite, ...] = ()  # since version 2


_Definition = Annotated[
    Annotated[_Parameter, Tag("one")] | Annotated[Items[_Parameter], Tag("each")],
    Discriminator(lambda entry: "each" if isinstance(entry, list) else "one"),
]


class _Rate(Schema):
    parameter: str
    down: float
    up: float
    scheme: Scheme


class _Shape(Schema):
    parameter: str
    down: Items[float]
    up: Items[float]
    scheme: Scheme
    scale: float = 1.0
    smooth: float = 1.0


class _BinFactor(Schema):
    parameter: str
    bins: tuple[int, ...] | None = None
    first: int = 0


class _Pool(Schema):
    parameter: str
    bin: int
    samples: tuple[str, ...]


class _Sample(Schema):
    name: str
    nominal: Items[float]
    factors: tuple[str, ...] = ()
    formulas: tuple[str, ...] = ()
    rates: tuple[_Rate, ...] = ()
    shapes: tuple[_Shape, ...] = ()
    bin_factors: tuple[_BinFactor, ...] = ()
    errors: Items[float] | None = None
    logarithmic: bool = False
    floor: float | None = None
    renormalised: bool = False
    non_negative: bool | None = None  # since version 2
    bin_formulas: tuple[str, ...] = ()  # since version 2


class _Axis(Schema):
    size: int
    name: str = ""
    edges: Items[float] | None = None
    labels: tuple[str, ...] | None = None
    grows: bool = False
    shuffled: bool = False


class _Channel(Schema):
    name: str
    observed: Items[float]
    samples: tuple[_Sample, ...]
    pools: tuple[_Pool, ...] = ()
    floor: _Finite | None = None
    edges: Items[float] | None = None
    axes: tuple[_Axis, ...] | None = None  # since version 2


class _Correlation(Schema):
    parameters: tuple[str, ...]
    matrix: Items[Items[float]]


class _File(Schema):
    muhat_format: int
    kind: Literal["binned"] = "binned"  # only in version 1
    channels: tuple[_Channel, ...]
    parameters: tuple[tuple[str, _Definition], ...]  # pairs, because their order matters
    pois: tuple[str, ...]
    correlations: tuple[_Correlation, ...] = ()
    groups: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    functions: dict[str, str] = Field(default_factory=dict)  # since version 2
    other_channels: Items[Any] = Field(default_factory=list)  # since version 2; see saved_channels
    validation: tuple[str, ...] = ()  # since version 2; names among the channels


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Saved(Result):
    file: str
    channels: tuple[str, ...]
    pois: tuple[str, ...]
    parameters: int

    def tables(self) -> list[Table]:
        row = (str(len(self.channels)), str(self.parameters), ", ".join(self.pois))
        return [Table(f"Saved {self.file}", ("channels", "parameters", "of interest"), [row])]


def save(model: Model, file: PathLike) -> Saved:
    """Write a model without Python functions to a .json file, from which `load` gives it back."""
    description = description_of(model)
    document = {"muhat_format": FORMAT_VERSION, **_encoded(with_validation_inside(description))}
    document["validation"] = [channel.name for channel in description.validation]
    document["parameters"] = list(document["parameters"].items())
    write_json(document, file)
    return Saved(
        method=f"muhat format {FORMAT_VERSION}",
        file=str(file),
        channels=tuple(channel.name for channel in description.all_channels),
        pois=description.pois,
        parameters=len(model.parameters),
        warnings=description.warnings,
    )


def write_json(document: Mapping[str, Any], path: PathLike) -> None:
    if Path(path).suffix.lower() != ".json":
        raise InputError(f"{path}: The name must end in .json, or the file could not be loaded.")
    write_text(path, json.dumps(document, allow_nan=False) + "\n")


def _encoded(value: Any) -> Any:
    """JSON's types, with named fields and without the empty ones. Infinity becomes text."""
    if isinstance(value, str):
        return value
    if isinstance(value, np.ndarray):
        return value.tolist() if np.isfinite(value).all() else plain(value)
    if isinstance(value, OtherChannel):
        value = import_module(_OTHERS).channel_fields(value)
    if isinstance(value, Mapping):
        return {key: _encoded(item) for key, item in value.items() if item is not None}
    if isinstance(value, Description | Channel | Sample) or hasattr(value, "_asdict"):
        fields = value._asdict() if isinstance(value, tuple) else vars(value)  # type: ignore[attr-defined]
        kind = {"kind": _KINDS[type(value)]} if type(value) in _KINDS else {}
        return kind | _encoded(fields)
    return list(map(_encoded, value)) if isinstance(value, list | tuple) else plain(value)


def describe_saved(document: Mapping[str, Any]) -> Description:
    if (version := document["muhat_format"]) not in (1, 2, "1", "2"):
        raise InputError(
            f"The file has format version {version!r}, and this muhat reads versions 1 and 2. "
            "A newer muhat may read it."
        )
    try:
        file = _File.model_validate(document)
    except ValidationError as error:
        raise first_problem(error)[1] from None
    parameters = {
        name: list(map(_parameter, entry)) if isinstance(entry, list) else _parameter(entry)
        for name, entry in file.parameters
    }
    if len(parameters) != len(file.parameters):
        raise InputError("parameters: A name is defined twice.")
    description = Description(
        channels=tuple(map(_channel, file.channels)),
        parameters=parameters,
        pois=file.pois,
        correlations=tuple(map(_correlation, file.correlations)),
        groups=file.groups,
        warnings=file.warnings,
        functions=file.functions,
        other_channels=tuple(import_module(_OTHERS).read_channel(c) for c in file.other_channels),
    )
    for name in file.validation:
        require_choice("channel", name, [channel.name for channel in description.all_channels])
    description = with_validation_outside(description, file.validation)
    # Version 1 stored the upper bound of a signal strength, and every method lifted it.
    return without_scan_range(description) if file.muhat_format == 1 else description


def _fields(record: Schema, **converted: Any) -> dict[str, Any]:
    """The record's fields, with its lists of numbers as arrays."""
    return {
        name: np.array(value, dtype=float) if isinstance(value, list) else value
        for name, value in (vars(record) | converted).items()
    }


def _parameter(record: _Parameter) -> Parameter:
    constraint = None
    if record.constraint is not None:
        fields = _fields(record.constraint)
        constraint = _CONSTRAINTS[fields.pop("kind")](**fields)
    return Parameter(**_fields(record, constraint=constraint))


def _sample(record: _Sample) -> Sample:
    effects = {
        "rates": tuple(NormSys(**_fields(rate)) for rate in record.rates),
        "shapes": tuple(HistoSys(**_fields(shape)) for shape in record.shapes),
        "bin_factors": tuple(BinFactor(**_fields(factor)) for factor in record.bin_factors),
    }
    return Sample(**_fields(record, **effects))


def _channel(record: _Channel) -> Channel:
    pools = tuple(BarlowBeeston(**_fields(pool)) for pool in record.pools)
    axes = tuple(HistogramAxis(**_fields(axis)) for axis in record.axes or ()) or None
    samples = tuple(map(_sample, record.samples))
    return Channel(**_fields(record, samples=samples, pools=pools, axes=axes))


def _correlation(record: _Correlation) -> Correlation:
    if any(len(row) != len(record.matrix) for row in record.matrix):
        raise InputError("correlations: A matrix is not square.")
    return Correlation(**_fields(record))
