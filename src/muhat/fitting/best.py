"""The best fit: the lowest minimum, checked against the exact Hessian."""

import math
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.fits import Effort, Region
from muhat.core.hessian import Hessian
from muhat.fitting.covariance import Covariance, MeasuredCovariance
from muhat.fitting.minimise import THOROUGH, Minimum, minimise
from muhat.fitting.restarts import restarted
from muhat.model.model import Model

_MAX_SADDLES = 10


class BestFit(NamedTuple):
    minimum: Minimum
    hessian: Hessian
    at_bound: Flags
    covariance: Covariance  # with the parameters at a bound held there

    def errors(self) -> Floats:
        """For a parameter at a bound, the distance inwards over which −ln L rises by ½."""
        if isinstance(self.covariance, MeasuredCovariance):
            return self.covariance.errors.copy()
        errors = np.sqrt(self.covariance.variances)
        for index in self.at_bound.nonzero()[0].tolist():
            column = self.hessian.column(index)
            curvature = max(column[index] - column @ self.covariance.times(column), 0.0)
            slope = abs(self.minimum.gradient[index])
            rate = slope + math.sqrt(slope**2 + curvature)
            errors[index] = 1 / rate if rate > 0 else math.inf
        return errors

    def sandwich(self, variability: Floats) -> Floats:
        """H⁻¹·D·H⁻¹, the covariance when the gradient's own, D, is not the Hessian."""
        errors, inverse = self.errors(), self.covariance.matrix()
        inverse[np.isinf(inverse)] = 0
        matrix = inverse @ variability @ inverse
        for index in np.flatnonzero(self.at_bound | np.isinf(errors)).tolist():
            curvature, spread = self.hessian.column(index)[index], variability[index, index]
            ratio = spread / curvature if min(curvature, spread) > 0 else 1.0
            matrix[index, index] = errors[index] ** 2 * ratio
        return matrix


def poi_index(model: Model, poi: str | None) -> int:
    """The position of a parameter along which likelihood ratios are to be used."""
    index = sensitive_index(model, poi)
    if not model.is_calibrated(index):
        model.calibrated(index)  # raises if that is why
        name = model.parameters.labels[index]
        raise InferenceError(
            f"The likelihood of weighted events is corrected for {model.poi!r}, not for {name!r}. "
            f"Build the model with poi={name!r}."
        )
    return index


def calibrated_for(model: Model, poi: str | None) -> Model:
    """The model with its event weights, if it has any, corrected for along this parameter."""
    return model.calibrated(sensitive_index(model, poi)) if model.weighted else model


def sensitive_index(model: Model, poi: str | None) -> int:
    """The position of a parameter of interest, which must have an effect."""
    name = model.poi if poi is None else poi
    index = model.parameters.index(name)
    if model.parameters.flat[index].penalties:
        raise InputError(
            f"{name!r} is a discrete choice. Fix it to each value in turn to compare them."
        )
    if model.parameters.flat[index].constraint is None and not model.affected_by(index):
        raise InferenceError(
            f"The model has no sensitivity to {name!r}: no prediction depends on it, so no "
            "estimate or finite limit exists. Is the signal empty?"
        )
    return index


def curvature_at(model: Model, minimum: Minimum, data: Floats, region: Region) -> BestFit:
    x, hessian = minimum.x, model.hessian(minimum.x, data)
    region = model.narrowed(region, x)
    at_bound = region.free & ((x <= region.bounds[0]) | (x >= region.bounds[1]))
    return BestFit(minimum, hessian, at_bound, Covariance(hessian, region.free & ~at_bound))


def best_fit(
    model: Model, start: Floats, data: Floats, region: Region, effort: Effort = THOROUGH
) -> BestFit:
    """Minimise, and leave any saddle along its negative curvature."""
    minimum = restarted(model, minimise(model, start, data, region, effort), data, region, effort)
    found = curvature_at(model, minimum, data, region)
    for _ in range(_MAX_SADDLES):
        if (downhill := found.covariance.downhill) is None:
            break
        starts = found.minimum.x + np.outer([0.3, -0.3, 0.02, -0.02], downhill)
        minima = model.descend(starts, np.tile(data, (4, 1)), region, effort)
        values = np.where(minima.converged, minima.values, np.inf)
        if not values.min() < found.minimum.value - 1e-8:
            break
        lower = minimise(model, minima.points[values.argmin()], data, region, effort)
        sides = [(f, x) for f, x in zip(values, minima.points, strict=True) if f < np.inf]
        found = curvature_at(model, lower._replace(others=lower.others + sides), data, region)
    return found
