"""The deviance from the saturated model, by channel, and its distribution at large counts."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, kl_div, ndtr

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError
from muhat.core.fits import Region
from muhat.fitting.best import BestFit
from muhat.fitting.covariance import Covariance
from muhat.frequentist.calculators.ties import Ties, ties_from
from muhat.model.model import Model

_EMPTY = 1e-6  # a bin with a smaller mean holds no information
_LEAST_MEAN, _LEAST_OUTCOMES, _TOLERATED_SHIFT = 10.0, 100.0, 0.02
_NO_SATURATED_MODEL = (
    "A saturated model exists only for histograms of unweighted counts, and for plain least "
    "squares. Bin the events first."
)


def deviances(model: Model, points: Floats, values: Floats, datasets: Floats) -> Floats:
    """For each fit (rows): the total, constraints included, and then each channel's bins alone."""
    parameters = model.parameters
    # The constraint of a parameter that the model fixes is a constant, not a measurement.
    columns = [2 * values - np.nansum(parameters.pulls(points[0])[parameters.fixed] ** 2)]
    for p, parameter in enumerate(parameters.flat):  # nor is a penalty part of the deviance
        if parameter.penalties:
            columns[0] = columns[0] - 2 * np.take(parameter.penalties, points[:, p].astype(int))
    if model.bins:
        terms = 2 * kl_div(
            datasets[:, model.bins.entries], np.maximum(model.bin_means(points), 1e-300)
        )
        columns += list(np.add.reduceat(terms, model.bins.firsts[:-1], axis=1).T)
    return np.maximum(np.column_stack(columns), 0)


class ChiSquared(NamedTuple):
    """`scale` times a χ² variable, with a mean of `dof`. `holds` if the deviance follows it.

    A bin's `leverage` is the share of its fluctuation that the fit takes up.
    """

    dof: float
    scale: float
    holds: bool
    leverage: Floats | None = None

    def p_value(self, deviance: float) -> float:
        if self.dof < 1e-3:
            return 1.0
        return float(chdtrc(self.dof / self.scale, deviance / self.scale))


def large_count_laws(model: Model, best: BestFit, region: Region) -> list[ChiSquared]:
    """The total's distribution, and each channel's."""
    constrained = np.isfinite(model.parameters.widths)
    # A constraint that the user's hypothesis contradicts is one more measurement.
    held = int((constrained & ~region.free & ~model.parameters.fixed).sum())
    if region.choices:  # The choice among shapes is no χ² matter, so only toys will do.
        laws = large_count_laws(model, best, model.narrowed(region, best.minimum.x))
        return [law._replace(holds=False) for law in laws]
    loose = region.free & ~constrained
    if model.bins:
        return _channel_laws(model, model.bins.firsts, best, region, loose, held)
    if model.measurements is None:
        raise InputError(_NO_SATURATED_MODEL)
    dof = model.measurements + held - int(loose.sum())
    stopped = _stopped(best.minimum.x, best.errors(), region, loose)
    cells = model.cells(best.minimum.x[None])
    means = cells.asimov(best.minimum.x)[cells.is_count]
    return [ChiSquared(dof, 1.0, _holds(means, dof, stopped, continuous=model.is_least_squares))]


def deviance_ties(model: Model, x: Floats, total: float, leverage: Floats | None) -> Ties:
    """Those of the `total` deviance at the best fit x.

    It is smeared by the constraints, and by the bins that the fit follows, like a control region.
    """
    cells = model.cells(x[None])
    counts, means = (data[cells.is_count] for data in (cells.placed(model.data), cells.asimov(x)))
    followed = np.zeros(len(counts), dtype=bool)
    if leverage is not None and model.bins:  # the counts outside the bins are Poisson constraints
        followed = cells.is_count.copy()
        followed[model.bins.entries] = leverage > 0.5
        followed = followed[cells.is_count]
    means = np.maximum(means, _EMPTY)
    counts, means = counts[~followed], means[~followed]
    own = 2 * kl_div(counts, means)
    # The slope is taken a quarter of an event towards the fit.
    steps = 2 * np.log(
        np.maximum(counts + np.clip((means - counts) / 2, -0.25, 0.25), _EMPTY) / means
    )
    return ties_from(total - own.sum(), counts, own, steps, steps)


def _stopped(x: Floats, errors: Floats, region: Region, loose: Flags) -> float:
    """The mean number of parameters that a bound stops, and that so use no degree of freedom."""
    rooms = np.abs(region.bounds - x).min(axis=0)
    bounded = loose & np.isfinite(rooms)
    return float(ndtr(-rooms[bounded] / np.maximum(errors[bounded], 1e-300)).sum())


def _channel_laws(
    model: Model, firsts: list[int], best: BestFit, region: Region, loose: Flags, held: int
) -> list[ChiSquared]:
    """Each channel's deviance is matched to a scaled χ² (Satterthwaite).

    The residuals have the covariance M = 1 − A·Σ·Aᵀ, with A = (∂ν/∂θ)/√ν and Σ the inverse of
    the Fisher matrix. Over a channel's bins, the mean is tr M and the variance 2·tr M².
    """
    x, means = best.minimum.x, model.bin_means(best.minimum.x[None])[0]
    filled = means > _EMPTY
    slopes = _slopes(model, best, region) * (filled / np.sqrt(np.maximum(means, _EMPTY)))[:, None]
    covariance = Covariance(model.hessian(x, model.asimov(x)), region.free)
    lengths = np.linalg.norm(slopes[:, loose], axis=0)
    directions = slopes[:, loose] / np.where(lengths > 0, lengths, 1)
    fitted = int(np.linalg.matrix_rank(directions, 1e-6)) if loose.any() else 0
    dof = int(filled.sum()) + held - fitted
    stopped = _stopped(x, np.sqrt(covariance.variances), region, loose)
    leverage = np.zeros(len(means))
    laws = [ChiSquared(dof, 1.0, _holds(means[filled], dof, stopped), leverage)]
    for first, last in pairwise(firsts):
        rows, used = slopes[first:last], filled[first:last]
        residuals = np.diag(1.0 * used) - rows @ np.transpose([covariance.times(r) for r in rows])
        leverage[first:last] = used - residuals.diagonal()
        mean = max(float(np.trace(residuals)), 0.0)
        scale = float((residuals**2).sum()) / max(mean, 1e-300)
        laws.append(ChiSquared(mean, scale, _holds(means[first:last][used], mean, 0.0)))
    return laws


def _slopes(model: Model, best: BestFit, region: Region) -> Floats:
    """∂ν/∂θ by differences that stay within the bounds; zero for a fixed parameter."""
    x, errors = best.minimum.x, best.errors()
    steps = 1e-3 * np.where(np.isfinite(errors) & (errors > 0), errors, np.maximum(np.abs(x), 1))
    slopes = np.zeros((model.bin_means(x[None]).size, len(x)))
    for index in np.flatnonzero(region.free):
        points = np.tile(x, (2, 1))
        ends = np.clip(x[index] + steps[index] * np.array([-1, 1]), *region.bounds[:, index])
        points[:, index] = ends
        slopes[:, index] = np.diff(model.bin_means(points), axis=0)[0] / (ends[1] - ends[0] or 1)
    return slopes


def _holds(means: Floats, dof: float, stopped: float, *, continuous: bool = False) -> bool:
    """Each bin adds 1/6ν to the mean deviance, and takes about √(2πν) distinct values."""
    if dof < 1e-3:
        return True
    shift = (float((1 / (6 * means)).sum()) + stopped) / math.sqrt(2 * max(dof, 1))
    smooth = continuous or np.log(2 * np.pi * means).sum() / 2 > math.log(_LEAST_OUTCOMES)
    return bool(means.min(initial=math.inf) >= _LEAST_MEAN and smooth and shift < _TOLERATED_SHIFT)
