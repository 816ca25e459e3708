"""Models of events, or of their histogram, from shapes or from a user's function."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.parameters import Parameter
from muhat.model.building.arrays import finite_numbers, require_same_rows
from muhat.model.building.axes import Binning
from muhat.model.building.histograms import Template, as_contents, as_template, known_errors
from muhat.model.building.options import Options, setup, stated_values
from muhat.model.functions.calling import as_curve
from muhat.model.model import TermModel
from muhat.model.parametric.guesses import shape_parameters
from muhat.model.parametric.samples import Sample
from muhat.model.parametric.shapes import Shape
from muhat.model.size import Tally

Density = Shape | Sequence[Shape] | Callable[..., Any] | str
MAX_SHAPES = 100


def unbinned(
    events: ArrayLike,
    density: Density,
    start: Mapping[str, float] | None = None,
    *,
    range: tuple[float | None, float | None],
    extended: bool | str | None = None,
    weights: ArrayLike | None = None,
    **options: Unpack[Options],
) -> TermModel:
    """The likelihood of the events that lie within `range`, whose ends may be infinite.

    density: `Shape`s, a function density(x, a, b, ...) of an array x, or a formula in x. A function
        need not be normalised.
    extended: True if the function's integral over the range is the expected number of events, or
        the name of a further parameter for that number. Shapes are extended if they have `events`.
    Further options are `bounds`, `fixed`, `constraints` and `poi`.
    """
    return _model(_event_sample(events, range, weights), density, start, extended, options)


def binned(
    histogram: Any,
    density: Density,
    start: Mapping[str, float] | None = None,
    *,
    edges: ArrayLike | None = None,
    variances: ArrayLike | None = None,
    extended: bool | str | None = None,
    **options: Unpack[Options],
) -> TermModel:
    """As `unbinned`, with the density integrated over each bin.

    histogram: counts with `edges`, the result of numpy.histogram, or a UHI histogram.
    variances: the sums of squared weights, if the events were weighted.
    """
    return _model(_bin_sample(histogram, edges, variances), density, start, extended, options)


def _model(
    sample: Sample,
    density: Density,
    start: Mapping[str, float] | None,
    extended: bool | str | None,
    options: Options,
) -> TermModel:
    stated = stated_values(start, options)
    shapes = [density] if isinstance(density, Shape) else density
    if isinstance(shapes, list | tuple):
        return _from_shapes(sample, shapes, stated, extended, options)
    from muhat.model.parametric.density import DensityTerm

    defaults = {name: Parameter(value) for name, value in stated.items() if name != extended}
    function = as_curve(density, list(defaults))
    if isinstance(extended, str):
        defaults[extended] = Parameter(
            max(sample.total, sample.event_weight), 0.0, guessed=extended not in stated
        )
    found = setup(defaults, stated, options)
    own_yield = isinstance(extended, str)
    return found.model(DensityTerm(sample, function, found.parameters, bool(extended), own_yield))


def _from_shapes(
    sample: Sample,
    shapes: Sequence[Shape],
    stated: Mapping[str, float],
    extended: bool | str | None,
    options: Options,
) -> TermModel:
    from muhat.model.parametric.mixture import MixtureTerm

    if not 0 < len(shapes) <= MAX_SHAPES or not all(isinstance(s, Shape) for s in shapes):
        raise InputError(f"Expected a list of 1 to {MAX_SHAPES} Shapes.")
    Tally().add("characters in formulas", sum(len(repr(shape)) for shape in shapes))
    found = setup(shape_parameters(shapes, sample, stated), stated, options)
    term = MixtureTerm(sample, shapes, found.parameters)
    if extended not in (None, term.extended):
        raise InputError("Shapes are extended exactly if each has its events. Leave extended out.")
    term.require_support()
    return found.model(term)


def _event_sample(events: ArrayLike, span: Any, weights: ArrayLike | None) -> Sample:
    try:
        low, high = span
        low, high = (
            -math.inf if low is None else float(low),
            math.inf if high is None else float(high),
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(f"The range is a lower and a higher number, not {span!r}.")
    require_same_rows({"events": events, "weights": weights})
    values = finite_numbers("events", events)
    factors = None if weights is None else finite_numbers("weights", weights, len(values))
    inside, notes = (values >= low) & (values <= high), []
    if outside := len(values) - int(np.count_nonzero(inside)):
        notes.append(
            f"{outside:,} of {len(values):,} events lie outside the range, and are not used."
        )
        values, factors = values[inside], None if factors is None else factors[inside]
    if factors is None or (factors == 1).all():
        return Sample(low, high, values, None, None, warnings=tuple(notes))
    return Sample(low, high, values, factors, factors**2, warnings=tuple(notes))


def _bin_sample(histogram: Any, edges: ArrayLike | None, variances: ArrayLike | None) -> Sample:
    contents = as_contents(histogram)
    template = as_template(contents._replace(errors=None), one_axis=True)
    if edges is not None:
        template = as_template(Template(contents, edges=edges))
    if template.edges is None or not np.isfinite(template.edges).all():
        raise InputError("The histogram needs finite bin edges.")
    counts: Floats = template.values
    squares: Floats | None
    if variances is not None:
        placed = Binning(contents.axes).placed(as_contents(variances, "variances"))
        squares = finite_numbers("variances", placed.values.ravel(), len(counts))
    else:
        squares = None if contents.errors is None else known_errors(contents.errors) ** 2
    if squares is not None and np.allclose(squares, counts, rtol=1e-6, atol=0):
        squares = None
    if squares is None and counts.min() < 0:
        raise InputError(f"Bin {counts.argmin()} is negative. Weighted bins need their variances.")
    if squares is not None and (squares.min() < 0 or not squares.any()):
        raise InputError("The variances must be 0 or more, and not all 0.")
    low, high = template.edges[[0, -1]].tolist()
    return Sample(low, high, np.zeros(0), counts, squares, template.edges)
