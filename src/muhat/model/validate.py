"""The checks that every description passes, whichever reader or edit made it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice, unknown
from muhat.core.formula import functions_in_order, names_in, quoted
from muhat.core.parameters import Gaussian, components, validate_parameter
from muhat.model.description import SCHEMES, Channel, Correlation, Description, Sample
from muhat.model.size import Tally
from muhat.model.usage import with_validation_inside

MAX_YIELD = 1e30


def validate(description: Description) -> None:
    if not description.all_channels:
        raise InputError(
            "The model has no channels" + " to fit" * bool(description.validation) + "."
        )
    description = with_validation_inside(description)
    require_distinct("channel", (channel.name for channel in description.all_channels))
    Tally().add_model(description)
    sizes = {name: len(components(parts)) for name, parts in description.parameters.items()}
    if twice := sizes.keys() & description.functions.keys():
        raise InputError(f"{min(twice)!r} is the name of both a parameter and a function.")
    terms = sizes | dict.fromkeys(description.functions, 1)
    for name, formula in description.functions.items():
        with located(f"function {name!r}"):
            _validate_formulas([formula], terms)
    functions_in_order(map(quoted, description.functions), description.functions)  # refuses a cycle
    for channel in description.channels:
        with located(f"channel {channel.name!r}"):
            _validate_channel(channel, sizes, terms)
    for other in description.other_channels:
        with located(f"channel {other.name!r}"):
            _validate_formulas(other.inputs(), terms)
    for name, definition in description.parameters.items():
        with located(f"parameter {name!r}"):
            for parameter in components(definition):
                validate_parameter(parameter)
                if (ends := parameter.file_range) and not ends[0] <= ends[1]:
                    raise InputError(f"The bounds {list(ends)} are not in order.")
    with located("parameter of interest"):
        for name in description.pois:
            _require_scalar(name, sizes)
            if components(description.parameters[name])[0].penalties:
                raise InputError(f"{name!r} is a discrete choice.")
    correlated = (name for group in description.correlations for name in group.parameters)
    require_distinct("correlated parameter", correlated)
    for correlation in description.correlations:
        with located(f"correlation of {', '.join(correlation.parameters[:4])}"):
            _validate_correlation(correlation, description)


def require_distinct(kind: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"The {kind} name {name!r} is used {count} times.")


def require_bins(what: str, values: Floats, size: int, *, signed: bool = True) -> None:
    """Refuse values that are not one finite number for each bin."""
    if values.shape != (size,):
        raise InputError(f"{what} has {values.size} bin(s), but the channel has {size}.")
    good = np.abs(values) < MAX_YIELD if signed else (values < MAX_YIELD) & (values >= 0)
    if np.count_nonzero(good) < size:
        first = int(np.argmin(good))
        need = f"a {'' if signed else 'non-negative '}number below {MAX_YIELD:g}"
        raise InputError(f"{what} is {values[first]} in bin {first}; it must be {need}.")


def _require_scalar(name: str, sizes: Mapping[str, int]) -> None:
    if name not in sizes:
        raise unknown("parameter", name, sizes)
    if sizes[name] != 1:
        raise InputError(f"Parameter {name!r} has {sizes[name]} components where one is needed.")


def _validate_formulas(formulas: Iterable[str], terms: Mapping[str, int]) -> None:
    for formula in formulas:
        for name in names_in(formula):
            _require_scalar(name, terms)


def _validate_channel(channel: Channel, sizes: Mapping[str, int], terms: Mapping[str, int]) -> None:
    size = channel.observed.size
    if size == 0 or not channel.samples:
        raise InputError("It needs at least one bin and one sample.")
    require_bins("The observed count", channel.observed, size, signed=False)
    require_distinct("sample", (sample.name for sample in channel.samples))
    edges = channel.edges
    if edges is not None and (edges.shape != (size + 1,) or not (np.diff(edges) > 0).all()):
        raise InputError(f"Its {size} bin(s) need {size + 1} increasing edges.")
    for sample in channel.samples:
        with located(f"sample {sample.name!r}"):
            _validate_formulas((*sample.formulas, *sample.bin_formulas), terms)
            _validate_factors(sample, sizes)
            _validate_template(sample, size, sizes)
    with_errors = {sample.name for sample in channel.samples if sample.errors is not None}
    for pool in channel.pools:
        _require_scalar(pool.parameter, sizes)
        if not (0 <= pool.bin < size and with_errors.issuperset(pool.samples)):
            raise InputError(f"{pool.parameter!r} needs a bin and samples with simulation errors.")


def _validate_factors(sample: Sample, sizes: Mapping[str, int]) -> None:
    for name in sample.factors:
        _require_scalar(name, sizes)
    for name, down, up, scheme in sample.rates:
        if sizes.get(name) != 1 or scheme not in SCHEMES:
            _require_scalar(name, sizes)
            raise unknown("interpolation scheme", scheme, SCHEMES)
        if not (abs(down) < MAX_YIELD and abs(up) < MAX_YIELD):
            raise InputError(f"The factors of {name!r} ({down}, {up}) must be finite.")
        if (down <= 0 or up <= 0) and scheme in ("pyhf", "combine"):
            raise InputError(
                f"The factors of {name!r} ({down}, {up}) must be positive, because their "
                "logarithms are interpolated. For a change of 100%, use a linear variation "
                "(histosys) or a gamma constraint (shapesys, gmN)."
            )


def _validate_template(sample: Sample, size: int, sizes: Mapping[str, int]) -> None:
    require_bins("The nominal yield", sample.nominal, size)
    if sample.errors is not None:
        require_bins("The simulation error", sample.errors, size, signed=False)
    if sample.floor is not None and not 0 <= sample.floor < MAX_YIELD:
        raise InputError(f"The floor must be a non-negative number, not {sample.floor}.")
    if sample.renormalised and not sample.nominal.sum() > 0:
        raise InputError("A renormalised template needs a positive total.")
    if sample.bin_formulas and (len(sample.bin_formulas) != size or sample.renormalised):
        raise InputError(f"It needs a formula for each of its {size} bins, and no renormalisation.")
    _validate_shapes(sample, size, sizes)
    for name, bins, first in sample.bin_factors:
        if name not in sizes:
            raise unknown("parameter", name, sizes)
        if bins is not None and not (
            len(set(bins)) == len(bins) and all(0 <= b < size for b in bins)
        ):
            raise InputError(f"The bins of {name!r} must be distinct, from 0 to {size - 1}.")
        if not 0 <= first <= sizes[name] - (size if bins is None else len(bins)):
            raise InputError(f"{name!r} has {sizes[name]} component(s), too few for its bins.")


def _validate_shapes(sample: Sample, size: int, sizes: Mapping[str, int]) -> None:
    for shape in sample.shapes:
        _require_scalar(shape.parameter, sizes)
        require_choice("interpolation scheme", shape.scheme, SCHEMES)
        if not (0 < abs(shape.scale) < math.inf and 0 < shape.smooth < math.inf):
            raise InputError(f"The scale of {shape.parameter!r} must be finite and not zero.")
    # Real models have thousands of short templates, so look at them singly only to name a fault.
    templates = [side for shape in sample.shapes for side in (shape.down, shape.up)]
    right_size = all(template.shape == (size,) for template in templates)
    if not templates or (right_size and (np.abs(np.concatenate(templates)) < MAX_YIELD).all()):
        return
    for shape in sample.shapes:
        require_bins(f"The down variation {shape.parameter!r}", shape.down, size)
        require_bins(f"The up variation {shape.parameter!r}", shape.up, size)


def _validate_correlation(correlation: Correlation, description: Description) -> None:
    size = 0
    for name in correlation.parameters:
        require_choice("parameter", name, description.parameters)
        for parameter in components(description.parameters[name]):
            constraint = parameter.constraint
            if not isinstance(constraint, Gaussian) or constraint.sigma_above is not None:
                raise InputError(f"{name!r} needs a symmetric Gaussian constraint.")
            size += 1
    matrix = correlation.matrix
    if matrix.shape != (size, size):
        raise InputError(f"The matrix must be {size} by {size}, not of shape {matrix.shape}.")
    if not (np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)):
        raise InputError("The matrix must be symmetric, with ones on its diagonal.")
    if not np.linalg.eigvalsh(matrix)[0] > 1e-12:
        raise InputError("The matrix must be positive definite.")
