"""The saved form of channels that are not templates. It exists since version 2."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, TypeAdapter, ValidationError

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice
from muhat.formats.schema import Items, Schema, first_problem
from muhat.kernels.losses import LOSSES
from muhat.model.building.arrays import finite_numbers, named_columns
from muhat.model.description import OtherChannel
from muhat.model.functions.custom import CustomChannel
from muhat.model.functions.least_squares import PointChannel, as_points
from muhat.model.parametric.data import Observable, ParametricChannel, WeightErrors, inside
from muhat.model.parametric.shapes import MAX_NESTING, Shape, bound
from muhat.model.parametric.unbinned import as_pieces

_Numbers = Items[Annotated[float, Field(allow_inf_nan=False)]]


class _Observable(Schema):
    name: str
    pieces: tuple[tuple[float, float], ...]
    edges: _Numbers | None = None


class _WeightErrors(Schema):
    moves: Items[_Numbers]
    slopes: Items[_Numbers]
    covariance: Items[_Numbers]


class _Parametric(Schema):
    kind: Literal["parametric"]
    name: str
    observables: Annotated[tuple[_Observable, ...], Field(min_length=1)]
    shape: dict[str, Any]  # the arguments of `Shape`
    events: Items[_Numbers]
    weights: _Numbers | None = None
    variances: _Numbers | None = None
    weight_errors: _WeightErrors | None = None
    centred: tuple[Annotated[int, Field(ge=0)], ...] = ()


class _Points(Schema):
    kind: Literal["least-squares"]
    name: str
    function: str
    x: _Numbers
    y: _Numbers
    errors: _Numbers
    colouring: Items[_Numbers] | None = None
    loss: str


class _Custom(Schema):
    kind: Literal["custom"]
    name: str
    nll: str
    columns: dict[str, _Numbers]


_CHANNEL: TypeAdapter[Any] = TypeAdapter(
    Annotated[_Parametric | _Points | _Custom, Discriminator("kind")]
)


def _shape_fields(value: Any) -> Any:
    if isinstance(value, Shape):
        return {"shape": value.kind} | {
            key: _shape_fields(item) for key, item in value.given.items()
        }
    return list(map(_shape_fields, value)) if isinstance(value, tuple) else value


def channel_fields(channel: OtherChannel) -> dict[str, Any]:
    match channel:
        case ParametricChannel() if all(shape.kind != "function" for shape in channel.shape.walk()):
            fields = {
                key: getattr(channel, key) for key in _Parametric.model_fields if key != "kind"
            }
            return {"kind": "parametric", **fields, "shape": _shape_fields(channel.shape)}
        case PointChannel(name=name, function=str(function)):
            own = {"function": function, "loss": channel.loss, **channel.points._asdict()}
            return {"kind": "least-squares", "name": name, **own}
        case CustomChannel(name=name, function=str(nll)):
            return {"kind": "custom", "name": name, "nll": nll, "columns": channel.columns}
    raise InputError(
        f"Channel {channel.name!r} calls a Python function, which a file cannot hold. Write it as "
        "a formula or with built-in shapes."
    )


def read_channel(fields: Any) -> OtherChannel:
    try:
        record = _CHANNEL.validate_python(fields)
    except ValidationError as error:
        raise first_problem(error)[1] from None
    with located(f"channel {record.name!r}"):
        if isinstance(record, _Parametric):
            return _parametric(record)
        if isinstance(record, _Custom):
            columns = named_columns(record.columns, list(record.columns)) if record.columns else {}
            return CustomChannel(record.name, record.nll, (), columns=columns)
        require_choice("loss", record.loss, LOSSES)
        points = as_points(record.x, record.y, record.errors)
        colouring = record.colouring and _table(
            "colouring", record.colouring, len(points.y), len(points.y)
        )
        return PointChannel(
            record.name, record.function, (), points._replace(colouring=colouring), record.loss
        )


def _table(what: str, rows: list[list[float]], height: int, width: int) -> Floats:
    if len(rows) != height or any(len(row) != width for row in rows):
        raise InputError(f"{what} must be {height} lists of {width} numbers.")
    return np.array(rows, dtype=float).reshape(height, width)


def _shape(fields: Any, depth: int = 0) -> Shape:
    if not isinstance(fields, Mapping) or "shape" not in fields or depth > MAX_NESTING:
        raise InputError(f"Expected a shape, nested at most {MAX_NESTING} deep.")
    try:
        given: dict[str, Any] = {
            k: _shape(v, depth + 1) if k in ("resolution", "efficiency") else v
            for k, v in fields.items()
        }
        if "shapes" in given:
            given["shapes"] = [_shape(part, depth + 1) for part in given["shapes"]]
        return Shape(**given)
    except (TypeError, IndexError):
        raise InputError(
            f"An argument of the shape {fields['shape']!r:.40} is of the wrong kind."
        ) from None


def _parametric(record: _Parametric) -> ParametricChannel:
    observables = tuple(
        Observable(o.name, as_pieces(o.pieces), None if o.edges is None else np.array(o.edges))
        for o in record.observables
    )
    shape = _shape(record.shape)
    binned = [
        o.edges is not None and len(o.edges) > 1 and (np.diff(o.edges) > 0).all()
        for o in observables
    ]
    if shape.kind != "sum" or any(o.edges is not None for o in observables) != all(binned):
        raise InputError(
            "It needs a sum of shapes, and rising edges for all observables or for none."
        )
    count = len(record.events[0]) if record.events else 0
    events = _table("events", record.events, len(observables), count)
    if not all(
        inside(values, o.pieces).all() for values, o in zip(events, observables, strict=True)
    ):
        raise InputError("An event lies outside the range.")
    channel = ParametricChannel(
        record.name, observables, bound(shape, [o.name for o in observables]), events
    )
    count = len(channel.bins.T) if channel.is_binned else count
    weights, variances = (
        None if values is None and not needed else finite_numbers(what, values or [], count)
        for what, values, needed in (
            ("weights", record.weights, channel.is_binned or record.variances is not None),
            ("variances", record.variances, False),
        )
    )
    errors = None
    if given := record.weight_errors:
        size = len(given.covariance)
        heights = {"moves": count, "slopes": count, "covariance": size}
        errors = WeightErrors(
            *(_table(key, getattr(given, key), n, size) for key, n in heights.items())
        )
    if any(k >= len(shape.given["shapes"]) * channel.is_binned for k in record.centred):
        raise InputError("centred must number shapes of a binned channel's sum.")
    return ParametricChannel(
        record.name,
        observables,
        channel.shape,
        events,
        weights,
        variances,
        errors,
        None,
        record.centred,
    )
