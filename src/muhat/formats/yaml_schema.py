"""The keys of a YAML model. Those of a binned model are the arguments of `Builder`'s methods."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from muhat.core.errors import InputError
from muhat.formats.schema import Item, Items, Schema
from muhat.model.description import Scheme


def at_mass(entry: Any, mass: float | None) -> Any:
    """The entry, or each of a list, with $MASS filled in."""
    if isinstance(entry, list):
        return [at_mass(item, mass) for item in entry]
    if not (isinstance(entry, str) and "$MASS" in entry):
        return entry
    if mass is None:
        raise InputError(f"{entry!r} needs a mass.")
    return entry.replace("$MASS", f"{mass:.12g}")


def _as_list(entry: Any) -> Any:
    return entry if isinstance(entry, list) else [entry]


def _as_bound(entry: Any) -> Any:
    if not isinstance(entry, str):
        return entry
    return None if entry.lower() in ("null", "none", "~") else entry.lower().replace(".inf", "inf")


def _as_fraction(entry: Any) -> Any:
    return float(entry[:-1]) / 100 if isinstance(entry, str) and entry.endswith("%") else entry


def _as_template(entry: Any) -> Any:
    if isinstance(entry, dict):
        return entry
    return {"histogram" if isinstance(entry, str) and ":" in entry else "values": entry}


def _as_option(entry: Any) -> Any:
    return entry.lower() if isinstance(entry, str) else entry


Number = Annotated[float, Field(allow_inf_nan=False)]
Several = Annotated[Items[Item], BeforeValidator(_as_list)]
Option = Annotated[Item, BeforeValidator(_as_option)]
Bound = Annotated[float | None, BeforeValidator(_as_bound)]
Matrix = Items[Items[Number]]


class TemplateEntry(Schema):
    """One of: `values` (with `errors`), a `histogram` as FILE:NAME, or `masses`."""

    values: Several[Number] | None = None
    errors: Several[Number] | None = None
    histogram: str | None = None
    masses: "dict[str, Source] | None" = None
    scale: Number = 1.0


Source = Annotated[TemplateEntry, BeforeValidator(_as_template)]


class ChannelEntry(Schema):
    observed: Source
    samples: dict[str, Source]
    edges: Items[Bound] | None = None
    statistics: Option[str] | None = None


class Selection(Schema):
    samples: Several[str]
    channels: Several[str] = ["*"]


class FactorEntry(Selection):
    name: str
    per_bin: bool | None = None


class FormulaEntry(Selection):
    formula: str | Items[str]


class RateEntry(Selection):
    name: str
    samples: Several[str] = ["*"]
    error: Annotated[Number, BeforeValidator(_as_fraction)] | None = None
    down: Number | None = None
    up: Number | None = None
    constraint: Option[str] | None = None
    scheme: Option[Scheme] | None = None


class ShapeEntry(Selection):
    name: str
    up: Source
    down: Source | None = None
    constraint: Option[str] | None = None
    scheme: Option[Scheme] | None = None


class BinByBinEntry(Selection):
    name: str
    errors: Several[Number] | None = None
    covariance: Matrix | None = None
    constraint: Option[str] | None = None


class ParameterEntry(Schema):
    start: Number | None = None
    bounds: tuple[Bound, Bound] | None = None
    fixed: bool | None = None
    error: Number | None = None
    constraint: Option[str] | None = None


class CorrelationEntry(Schema):
    names: Several[str]
    covariance: Matrix | None = None
    correlation: Matrix | None = None


# A section whose entries are all commented out is empty text.
Section = Annotated[Items[Item], BeforeValidator(lambda entry: _as_list(entry or []))]
Named = Annotated[dict[str, Item], BeforeValidator(lambda entry: entry or {})]


class BinnedFile(Schema):
    version: Literal["1"] = "1"
    kind: str = "binned"
    poi: Several[str] = ["mu"]
    mass: Number | None = None
    channels: dict[str, ChannelEntry]
    factors: Section[FactorEntry] = []
    formulas: Section[FormulaEntry] = []
    rates: Section[RateEntry] = []
    shapes: Section[ShapeEntry] = []
    bin_by_bin: Section[BinByBinEntry] = []
    parameters: Named[ParameterEntry] = {}
    correlations: Section[CorrelationEntry] = []
    functions: Named[str] = {}
    groups: Named[Several[str]] = {}
    validation: Several[str] = []


class JointFile(Schema):
    """`models` names a file for each label. The rest are options of `combine` and `edit`."""

    version: Literal["1"] = "1"
    kind: str
    models: dict[str, str]
    poi: str | None = None
    separate_pois: bool = False
    validation: Several[str] = []
    mass: Number | None = None
