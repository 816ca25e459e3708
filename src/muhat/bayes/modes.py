"""The minima around which the posterior has weight, and their shapes."""

import numpy as np

from muhat.bayes.problem import BayesProblem
from muhat.core.arrays import Floats
from muhat.core.fits import Region
from muhat.fitting.best import BestFit, best_fit
from muhat.fitting.minimise import NEAREST, THOROUGH, scattered
from muhat.model.model import Model

HIGHEST_MODE = 8.0  # a minimum this much higher in −ln L can still carry weight
_EFFORT = THOROUGH._replace(margin=HIGHEST_MODE / 2, restarts=8)
_ROUGH = NEAREST._replace(tolerance=1e-4)
_RESTART_SPREADS, _MOST_RESTARTED = np.linspace(1, 2, 48), 60  # parameters
_MAX_MODES, _APART = 12, 0.3  # in errors


def fit_with_modes(problem: BayesProblem, start: Floats) -> tuple[BestFit, list[Floats]]:
    """The best fit, and the other minima that may carry weight, lowest first."""
    model, region = problem.model, problem.fitting_region()
    fit = best_fit(model, start, problem.data, region, _EFFORT)
    rivals = fit.minimum.others + _restarts(problem, start)
    rivals.sort(key=lambda rival: rival[0])
    if rivals and rivals[0][0] < fit.minimum.value - 0.01:
        rivals.append((fit.minimum.value, fit.minimum.x))
        fit = best_fit(model, rivals[0][1], problem.data, region, _EFFORT)
    modes = [fit.minimum.x]
    weighty = [x for value, x in rivals if value < fit.minimum.value + HIGHEST_MODE]
    if weighty:
        widths = np.fmin(fit.errors(), model.parameters.widths)
        for x in weighty:
            if all((np.abs(x - mode) > _APART * widths).any() for mode in modes):
                modes.append(x)
    return fit, modes[1:_MAX_MODES]


def _restarts(problem: BayesProblem, start: Floats) -> list[tuple[float, Floats]]:
    """A fit's own search looks only for lower minima. In a small model, look everywhere."""
    model, region = problem.model, problem.fitting_region()
    if not model.is_interpolated or region.free.sum() > _MOST_RESTARTED:
        return []
    centre = np.where(region.free, model.parameters.start, start)
    starts = scattered(model, centre, region, _RESTART_SPREADS, np.random.default_rng(0))
    fits = model.descend(starts, np.tile(problem.data, (len(starts), 1)), region, _ROUGH)
    return [(float(fits.values[row]), fits.points[row]) for row in np.flatnonzero(fits.converged)]


def rough_widths(model: Model, region: Region, fit: BestFit) -> Floats:
    """About each parameter's posterior width."""
    lower, upper = region.bounds
    widths = np.fmin(np.fmin(fit.errors(), (upper - lower) / 3), 2 * model.parameters.widths)
    return np.where(np.isfinite(widths) & (widths > 0), widths, np.abs(fit.minimum.x) + 1)


def thinness(model: Model, region: Region, fit: BestFit) -> float:
    """The largest ratio of a parameter's width to its width with the others held."""
    widths, loose = rough_widths(model, region, fit), np.isnan(model.parameters.widths)
    # Along a level valley an error says nothing, and a free factor's size takes its place.
    widths = np.where(loose, np.minimum(widths, np.abs(fit.minimum.x)), widths)
    return float(np.sqrt((fit.hessian.dense().diagonal() * widths**2)[region.free].max(initial=1)))
