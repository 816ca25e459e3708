"""The types of nuisance row, and the parameter that each one makes."""

import math

from muhat.core.errors import InputError, unknown
from muhat.core.parameters import Gaussian, Parameter, Poisson, Uniform, lifted
from muhat.formats.datacard.card import Row, both_sides

# On histograms, Combine treats the older names that end in 2 like those without it.
_SHAPES = ("shape", "shapeN", "shape2", "shapeN2")
ARGUMENT_COUNTS = dict.fromkeys(
    ("lnN", "lnU", "gmM", "trG", "shapeU", *_SHAPES, *(f"{shape}?" for shape in _SHAPES)), 0
) | {"gmN": 1, "unif": 2}
_BY_LOWER_CASE = {kind.lower(): kind for kind in ARGUMENT_COUNTS}
_UNSUPPORTED = ("dfd", "dfd2", "shapel")

UNIT_GAUSSIAN = lifted(Parameter(0.0, -7.0, 7.0, Gaussian()))


def row_kind(word: str) -> str:
    if word.lower() in _UNSUPPORTED:
        raise InputError(f"Nuisances of type {word!r} are not supported.")
    if word.lower() not in _BY_LOWER_CASE:
        raise unknown("nuisance type", word, ARGUMENT_COUNTS)
    return _BY_LOWER_CASE[word.lower()]


def row_parameter(row: Row) -> Parameter:
    match row.kind:
        case "param":
            assert row.definition
            return row.definition
        case "shape":
            return lifted(Parameter(0.0, -4.0, 4.0, Gaussian()))
        case "lnU" | "shapeU":
            return Parameter(0.0, -1.0, 1.0, Uniform())
        case "unif":
            low, high = row.arguments
            return Parameter((low + high) / 2, low, high, Uniform())
        case "gmN":
            return _sideband_mean(row.arguments[0])
        case "gmM":
            return _gamma_factor(set(_slopes(row)))
        case "trG":
            return _truncated_gaussian(_slopes(row))
    return UNIT_GAUSSIAN


def _slopes(row: Row) -> list[float]:
    return [both_sides(entry)[1] for entry in row.entries.values()]


def _truncated_gaussian(slopes: list[float]) -> Parameter:
    """θ ends where a factor 1 + slope·θ reaches zero. Combine also stops it at ±7."""
    zeros = [-1 / slope for slope in slopes]
    lower = max((zero for zero in zeros if zero < 0), default=-math.inf)
    upper = min((zero for zero in zeros if zero > 0), default=math.inf)
    return lifted(Parameter(0.0, max(lower, -7.0), min(upper, 7.0), Gaussian()), lower, upper)


def _sideband_mean(count: float) -> Parameter:
    """λ with Pois(count | λ). Combine's range ends, in coarse steps, where that is below 1e-12."""
    if not 0 <= count < 1e12:
        raise InputError(f"The count of gmN must be from 0 to 1e12, not {count:g}.")

    def end(step: float) -> float:
        mean = count + 1
        while count * math.log(mean) - mean - math.lgamma(count + 1) > math.log(1e-12):
            mean *= step
        return mean

    lower = end(0.8) if count >= 1 else 0.0
    return lifted(Parameter(count + 1, lower, end(1.2), Poisson(count, 1.0)), lower=0.0)


def _gamma_factor(widths: set[float]) -> Parameter:
    """A factor with a gamma density of mean 1."""
    width = widths.pop()
    if widths or not 1e-9 < width <= 1:
        raise InputError("All entries of gmM must be one relative uncertainty, of at most 1.")
    shape = width**-2
    bounds = max(0.01, 1 - 5 * width), 1 + 5 * width
    return lifted(Parameter(1.0, *bounds, Poisson(shape - 1, shape)), lower=0.0)
