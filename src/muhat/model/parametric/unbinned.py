"""Models of events, or of their histogram, from shapes or from a user's function."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError, located, require_choice
from muhat.core.formula import names_in, quoted
from muhat.core.parameters import Parameter
from muhat.model.building.arrays import column_names, finite_numbers, require_same_rows
from muhat.model.building.axes import Binning
from muhat.model.building.histograms import Template, as_contents, as_template, known_errors
from muhat.model.building.options import DEFAULT_CHANNEL, Options, setup, stated_values
from muhat.model.model import Model
from muhat.model.parametric.data import (
    Observable,
    ParametricChannel,
    Pieces,
    WeightErrors,
    bins_within,
    within_range,
)
from muhat.model.parametric.guesses import penalties, shape_parameters
from muhat.model.parametric.shapes import Shape, bound, sizes_of

Density = Shape | Sequence[Shape] | Callable[..., Any] | str
MAX_OBSERVABLES, MAX_PIECES = 8, 100


def unbinned(
    events: Any,
    density: Density | Mapping[Any, Density],
    start: Mapping[str, float] | None = None,
    *,
    range: Any,
    extended: bool | str | None = None,
    weights: Any = None,
    categories: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Model:
    """The likelihood of the events that lie within `range`.

    events: an array, whose observable is called x; or a table of columns, such as a dictionary.
    range: (low, high), whose ends may be infinite; or a list of such pieces. For a table, a
        dictionary with one for each observable.
    density: `Shape`s, a function density(x, a, b, ...) of arrays, or a formula. A function or
        formula need not be normalised. With `categories`, a dictionary with one for each.
    extended: True if the function's integral over the range is the expected number of events, or
        the name of a further parameter for that number. Shapes are extended if they have `events`.
    weights: one for each event, or a component of `muhat.sweights`.
    categories: a label for each event. Each category becomes a channel.
    Further options are `bounds`, `fixed`, `constraints`, `functions` and `poi`.
    """
    densities = density if isinstance(density, Mapping) else {DEFAULT_CHANNEL: density}
    if isinstance(density, Mapping) != (categories is not None):
        raise InputError(
            "Categories need both a label for each event and a density for each label."
        )
    ranges = _ranges(column_names(events), range, list(densities.values()))
    observables = tuple(Observable(*entry) for entry in ranges.items())
    require_same_rows({"events": events, "weights": weights, "categories": categories})
    table, kept, notes = within_range(events, observables)
    count = len(kept)
    factors = None if weights is None else finite_numbers("weights", weights, count)
    channels = [
        _event_channel(
            str(label),
            observables,
            table,
            factors,
            getattr(weights, "errors", None),
            kept & members,
        )
        for label, members in _members(categories, densities, count).items()
    ]
    return _model(channels, list(densities.values()), start, extended, options, notes)


def binned(
    histogram: Any,
    density: Density,
    start: Mapping[str, float] | None = None,
    *,
    edges: Any = None,
    variances: ArrayLike | None = None,
    range: Any = None,
    extended: bool | str | None = None,
    **options: Unpack[Options],
) -> Model:
    """As `unbinned`, with the density integrated over each bin.

    histogram: counts with `edges`, the result of numpy.histogram, or a UHI histogram. With several
        axes, these need names, or `edges` is a dictionary by observable.
    variances: the sums of squared weights, if the events were weighted.
    range: the pieces whose bins are used. Their ends must be bin edges.
    """
    axes, counts, squares = _bin_contents(histogram, edges, variances)
    ranges = (
        range if isinstance(range, Mapping) else {} if range is None else dict.fromkeys(axes, range)
    )
    for name in ranges:
        require_choice("observable", name, axes)
    observables = tuple(
        Observable(n, _on_edges(ranges.get(n, (None, None)), e), e) for n, e in axes.items()
    )
    used = np.ix_(*(bins_within(axes[name], pieces) for name, pieces, _ in observables))
    sizes = [len(e) - 1 for e in axes.values()]
    counts = counts.reshape(sizes)[used].ravel()
    squares = None if squares is None else squares.reshape(sizes)[used].ravel()
    channel = ParametricChannel(
        DEFAULT_CHANNEL, observables, _NO_SHAPE, np.zeros((len(axes), 0)), counts, squares
    )
    return _model([channel], [density], start, extended, options, [])


_NO_SHAPE = Shape("uniform")


def _model(
    channels: list[ParametricChannel],
    densities: list[Density],
    start: Mapping[str, float] | None,
    extended: bool | str | None,
    options: Options,
    notes: list[str],
) -> Model:
    stated, functions = stated_values(start, options), dict(options.get("functions") or {})
    defaults: dict[str, Parameter | None] = {}
    for k, (channel, density) in enumerate(zip(channels, densities, strict=True)):
        shape = _as_sum(density, channel.variables(), stated, extended)
        channels[k] = channel = replace(channel, shape=shape)
        if channel.is_binned and (given := [axis.name for axis in channel.axes if axis.is_given]):
            raise InputError(f"No shape is a density in the histogram's axis {given[0]!r}.")
        found = shape_parameters(channel, stated, functions)
        if not isinstance(density, Shape | list | tuple):  # as its own, in the order of `start`
            found = {
                name: found[name] for name in stated if name in found and name != extended
            } | found
        defaults |= {name: defaults.get(name) or parameter for name, parameter in found.items()}
    known = {name: parameter for name, parameter in defaults.items() if parameter}
    if missing := [name for name in defaults if name not in known]:
        variables = " or ".join(channels[0].variables())
        raise InputError(
            f"{missing[0]!r} appears only in formulas or functions, so it needs a start value. "
            f"The observable is called {variables}."
        )
    choices = {
        shape.given["index"]: shape
        for c in channels
        for shape in c.shape.walk()
        if shape.kind == "choice"
    }
    indices = {names_in(text)[0]: shape for text, shape in choices.items()}
    prepared = setup(known, stated, options, discrete=indices)
    definitions: Any = dict(prepared.parameters.definitions)
    free = {
        name for name, p in definitions.items() if not (p.fixed or p.constraint or name in indices)
    }
    for name, shape in indices.items():
        require_choice("parameter", name, definitions)
        definitions[name] = definitions[name]._replace(penalties=penalties(shape, free, functions))
    return prepared.model(channels, definitions, notes)


def _as_sum(
    density: Density,
    observables: tuple[str, ...],
    stated: Mapping[str, float],
    extended: bool | str | None,
) -> Shape:
    if isinstance(density, Shape | list | tuple):
        parts = [density] if isinstance(density, Shape) else density
        if not all(isinstance(part, Shape) for part in parts):
            raise InputError(
                "Expected a list of Shapes. Give a function or formula to Shape first."
            )
        total = _bound_sum(tuple(parts), observables)
        if extended not in (None, sizes_of(total)[1]):
            raise InputError(
                "Shapes are extended exactly if each has its events. Leave extended out."
            )
        return total
    events = quoted(extended) if isinstance(extended, str) else True if extended else None
    if isinstance(density, str):
        return _bound_sum((Shape("formula", formula=density, events=events),), observables)
    if not callable(density):
        raise InputError(f"Expected shapes, a function or a formula, not {density!r:.60}.")
    arguments = {name: quoted(name) for name in stated if name != extended}
    shape = Shape(
        "function", function=density, arguments=arguments, leading=observables, events=events
    )
    return bound(Shape("sum", shapes=[shape]), observables)


@lru_cache(maxsize=64)
def _bound_sum(parts: tuple[Shape, ...], observables: tuple[str, ...]) -> Shape:
    """What a sum of yields does to all its shapes, it does to each."""
    if len(parts) == 1 and (whole := parts[0]).kind == "sum" and "events" not in whole.given:
        shared = {
            key: whole.given[key] for key in ("resolution", "efficiency") if key in whole.given
        }
        if not shared:
            return bound(whole, observables)
        if sizes_of(whole)[1] and not any(
            shared.keys() & part.given.keys() for part in whole.given["shapes"]
        ):
            shapes = [part.changed(**shared) for part in whole.given["shapes"]]
            return bound(whole.changed(shapes=shapes, **dict.fromkeys(shared)), observables)
    return bound(Shape("sum", shapes=parts), observables)


def as_pieces(given: Any) -> Pieces:
    """A range, or a list of ranges that do not overlap."""
    try:
        pairs = [given] if not np.iterable(given[0]) else given
        pieces = sorted(
            (-math.inf if low is None else float(low), math.inf if high is None else float(high))
            for low, high in pairs
        )
    except (TypeError, ValueError, IndexError, KeyError):
        pieces = []
    ends = [end for piece in pieces for end in piece]
    if (
        not 0 < len(pieces) <= MAX_PIECES
        or not all(a < b for a, b in pieces)
        or ends != sorted(ends)
    ):
        raise InputError(
            f"The range is a lower and a higher number, or up to {MAX_PIECES} such pieces that do "
            f"not overlap, not {given!r:.80}."
        )
    return tuple(pieces)


def _ranges(listed: list[str], ranges: Any, densities: list[Density]) -> dict[str, Pieces]:
    """By observable. A column of the table that the shapes name needs none."""
    if not listed:
        listed = list(ranges) if isinstance(ranges, Mapping) else ["x"]
    if not isinstance(ranges, Mapping):
        if len(listed) > 1:
            raise InputError(f"Give the range by observable, as in {{{listed[0]!r}: (0, 10)}}.")
        ranges = {listed[0]: ranges}
    found = {}
    for name, given in ranges.items():
        require_choice("column", name, listed)
        with located(name):
            found[name] = as_pieces(given)
    named = [name for density in densities for name in _names_in(density) if name in listed]
    found |= {name: as_pieces((None, None)) for name in named if name not in found}
    if not 0 < len(found) <= MAX_OBSERVABLES:
        raise InputError(f"A model has from 1 to {MAX_OBSERVABLES} observables.")
    return found


def _names_in(density: Density) -> list[str]:
    if isinstance(density, str):
        return list(names_in(density))
    parts = (
        [density]
        if isinstance(density, Shape)
        else density
        if isinstance(density, list | tuple)
        else []
    )
    shapes = [shape for part in parts if isinstance(part, Shape) for shape in part.walk()]
    named = [name for shape in shapes for _, text in shape.formulas() for name in names_in(text)]
    return named + [name for shape in shapes for name in shape.get("observable", ())]


def _members(
    categories: ArrayLike | None, densities: Mapping[Any, Any], count: int
) -> dict[Any, Any]:
    if categories is None:
        return dict.fromkeys(densities, True)
    labels = np.asarray(categories)
    if labels.shape != (count,):
        raise InputError(f"categories must be {count} labels, not of shape {labels.shape}.")
    members = {label: labels == label for label in densities}
    if not (known := np.logical_or.reduce(list(members.values()))).all():
        raise InputError(
            f"Event {known.argmin()} is of the category {labels.tolist()[known.argmin()]!r}, "
            "which has no density."
        )
    return members


def _event_channel(
    name: str,
    observables: tuple[Observable, ...],
    table: Floats,
    weights: Floats | None,
    errors: WeightErrors | None,
    kept: Flags,
) -> ParametricChannel:
    chosen: Any = slice(None) if kept.all() else kept
    channel = ParametricChannel(
        name, observables, _NO_SHAPE, table[:, chosen], kept=None if kept.all() else kept
    )
    if weights is None or (weights[chosen] == 1).all():
        return channel
    if errors is not None:
        errors = errors._replace(moves=errors.moves[chosen], slopes=errors.slopes[chosen])
    return replace(
        channel, weights=weights[chosen], variances=weights[chosen] ** 2, weight_errors=errors
    )


def _on_edges(given: Any, edges: Floats) -> Pieces:
    ends = np.clip(as_pieces(given), edges[0], edges[-1])
    nearest = edges[np.abs(ends[:, :, None] - edges).argmin(axis=2)]
    if (off := np.abs(nearest - ends) > 1e-6 * np.diff(edges).min()).any():
        raise InputError(
            f"The range ends at {ends[off][0]:g}, inside a bin. "
            f"The nearest edge is {nearest[off][0]:g}."
        )
    return as_pieces(nearest.tolist())


def _bin_contents(
    histogram: Any, edges: Any, variances: ArrayLike | None
) -> tuple[dict[str, Floats], Floats, Floats | None]:
    """Each observable's edges, the contents, and their variances unless they are counts."""
    contents = as_contents(histogram)
    named = edges if isinstance(edges, Mapping) else None
    axes: dict[str, Any]
    if contents.values.squeeze().ndim > 1 or len(named or ()) > 1:
        axes = dict(named or {axis.name: axis.edges for axis in contents.axes})
        axes = {
            name: None if e is None else finite_numbers(f"The edges of {name}", e)
            for name, e in axes.items()
        }
        sizes = tuple(
            0 if e is None or np.diff(e).min(initial=1) <= 0 else len(e) - 1 for e in axes.values()
        )
        if not all(axes) or sizes != contents.values.shape or len(axes) > MAX_OBSERVABLES:
            raise InputError(
                f"A histogram of shape {contents.values.shape} needs a name and rising edges for "
                "each axis, as in edges={'m': [...], 't': [...]}."
            )
        counts = as_template(contents.values.ravel()).values
    else:
        template = as_template(contents._replace(errors=None), one_axis=True)
        name, edges = next(iter(named.items())) if named else ("x", edges)
        if edges is not None:
            template = as_template(Template(contents, edges=edges))
        if template.edges is None or not np.isfinite(template.edges).all():
            raise InputError("The histogram needs finite bin edges.")
        axes, counts = {name: template.edges}, template.values
    squares: Floats | None
    if variances is not None:
        placed = Binning(contents.axes).placed(as_contents(variances, "variances"))
        squares = finite_numbers("variances", placed.values.ravel(), len(counts))
    else:
        squares = None if contents.errors is None else known_errors(contents.errors).ravel() ** 2
    if squares is not None and np.allclose(squares, counts, rtol=1e-6, atol=0):
        squares = None
    if squares is None and counts.min() < 0:
        raise InputError(f"Bin {counts.argmin()} is negative. Weighted bins need their variances.")
    if squares is not None and (squares.min() < 0 or not squares.any()):
        raise InputError("The variances must be 0 or more, and not all 0.")
    return axes, counts, squares
