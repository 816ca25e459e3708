"""The parameter and the effect that each kind of uncertainty in the builder stands for."""

import math
from numbers import Real
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, require_choice
from muhat.core.parameters import Gaussian, Parameter, Poisson, Uniform, lifted
from muhat.model.building.histograms import as_numbers
from muhat.model.description import SCHEMES, HistoSys, NormSys, Scheme

FREE_FACTOR = Parameter(1.0, 0.0)
UNIT_PARAMETERS = {
    "gaussian": lifted(Parameter(0.0, -7.0, 7.0, Gaussian())),
    "uniform": Parameter(0.0, -1.0, 1.0, Uniform()),
}
RATE_CONSTRAINTS = ("lognormal", "gaussian", "gamma", "uniform")


def measured(value: float, error: float, constraint: str) -> Parameter:
    """A parameter known to be `value` ± `error` (for "uniform", the half-width)."""
    require_choice("constraint", constraint, ("gaussian", "gamma", "uniform"))
    if not 0 < error < math.inf:
        raise InputError(f"The error must be a positive number, not {error}.")
    if constraint == "uniform":
        return Parameter(value, value - error, value + error, Uniform())
    if constraint == "gaussian":
        return Parameter(value, constraint=Gaussian(value, error))
    if not value > 0:
        raise InputError("A gamma constraint needs a positive value. Use a control region for 0.")
    count = (value / error) * (value / error)
    # The power of −1 gives the Bayesian prior exactly this mean and width.
    return Parameter(value, 0.0, constraint=Poisson(count, count / value, -1.0))


def rate_effect(
    name: str,
    error: float | None,
    down: float | None,
    up: float | None,
    constraint: str,
    scheme: Scheme | None,
) -> tuple[Parameter, NormSys | None]:
    """A rate uncertainty. Without a `NormSys`, the parameter itself multiplies the sample."""
    require_choice("constraint", constraint, RATE_CONSTRAINTS)
    if not all(size is None or isinstance(size, Real) for size in (error, down, up)):
        raise InputError("error, down and up are single numbers.")
    if error is not None and down is None and up is None:
        if constraint == "gamma" and scheme is None:
            return measured(1.0, error, "gamma"), None
        if not 0 <= error < math.inf:
            raise InputError(
                f"The error must be 0 or more, not {error}. Use down and up for signs."
            )
        down, up = 1 / (1 + error) if constraint == "lognormal" else 1 - error, 1 + error
    elif error is not None or down is None or up is None:
        raise InputError("Give either a relative error, or both factors down and up.")
    elif not (0 <= down < math.inf and 0 <= up < math.inf):
        raise InputError(f"down and up are factors, such as 0.9 and 1.1, not {down} and {up}.")
    if constraint == "gamma":
        raise InputError("A gamma constraint takes one relative error, and no scheme.")
    scheme = scheme or _default_scheme(constraint, down, up)
    require_choice("interpolation scheme", scheme, SCHEMES)
    rate = NormSys(name, float(down), float(up), scheme)
    unit = UNIT_PARAMETERS["uniform" if constraint == "uniform" else "gaussian"]
    lower, upper = _non_negative_range(rate)
    ends = unit.file_range and (max(unit.file_range[0], lower), min(unit.file_range[1], upper))
    lower, upper = max(unit.lower, lower), min(unit.upper, upper)
    return unit._replace(lower=lower, upper=upper, file_range=ends), rate


def _default_scheme(constraint: str, down: float, up: float) -> Scheme:
    if constraint != "lognormal":
        return "linear"
    # pyhf's polynomial is κ^θ within 0.015% up to κ = 3, but 5% off at 10.
    return "pyhf" if min(down, up) >= 1 / 3 and max(down, up) <= 3 else "combine"


def _non_negative_range(rate: NormSys) -> tuple[float, float]:
    """The range of θ around 0 in which the factor does not fall below zero."""
    down, up = rate.down - 1, rate.up - 1
    if rate.scheme == "linear":
        return 1 / down if down < 0 else -math.inf, -1 / up if up < 0 else math.inf
    if rate.scheme != "quadratic":
        return -math.inf, math.inf
    roots = np.roots([(up + down) / 2, (up - down) / 2, 1])
    real = [float(root.real) for root in roots if root.imag == 0]
    lower = max((root for root in real if root < 0), default=-math.inf)
    return lower, min((root for root in real if root > 0), default=math.inf)


def shape_effects(shape: HistoSys, nominal: Floats) -> dict[str, HistoSys | NormSys]:
    """Combine's scheme treats a variation's total as a rate, apart from its shape."""
    if shape.scheme != "combine":
        return {"shapes": shape}
    if not min(nominal.sum(), shape.down.sum(), shape.up.sum()) > 0:
        raise InputError("The combine scheme needs templates with positive totals.")
    down, up = (float(side.sum() / nominal.sum()) for side in (shape.down, shape.up))
    rate = NormSys(shape.parameter, down, up, "combine")
    return {"shapes": shape._replace(down=shape.down / down, up=shape.up / up), "rates": rate}


def bin_parameters(totals: Floats, errors: Floats, constraint: str) -> list[Parameter]:
    """One factor for each bin, of relative width error/|total|; fixed where either is zero."""
    parameters = []
    for total, error in zip(totals.tolist(), errors.tolist(), strict=True):
        known = total == 0 or error == 0
        parameter = measured(1.0, 1.0 if known else error / abs(total), constraint)
        if isinstance(count := parameter.constraint, Poisson):
            parameter = parameter._replace(constraint=count._replace(prior_power=0.0))
        parameters.append(parameter._replace(lower=max(parameter.lower, 0.0), fixed=known))
    return parameters


def split_covariance(covariance: Any, size: int) -> tuple[Floats, Floats]:
    """The standard deviations and the correlation matrix."""
    matrix = as_numbers("The covariance", covariance)
    if matrix.shape != (size, size):
        raise InputError(f"The matrix must be {size} by {size}, not of shape {matrix.shape}.")
    if not (np.isfinite(matrix).all() and (np.diag(matrix) >= 0).all()):
        raise InputError("The matrix must be finite, with no negative number on its diagonal.")
    errors = np.sqrt(np.diag(matrix))
    if matrix[errors == 0].any():
        raise InputError("A row with zero variance cannot have covariances.")
    scales = np.where(errors > 0, errors, 1.0)
    correlation = matrix / np.outer(scales, scales)
    np.fill_diagonal(correlation, 1.0)
    return errors, correlation
