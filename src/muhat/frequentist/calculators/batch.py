"""A test statistic on many data sets at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.fits import Effort, Minima, Region
from muhat.fitting.minimise import minimise_each
from muhat.frequentist.statistics import LEP, TEVATRON, Statistic
from muhat.model.model import Model
from muhat.toys.weighted import TIE

TOY_EFFORT = Effort(tolerance=1e-5, margin=0.1, restarts=0)
TRIAL_TOYS = 100
_RESTARTS = (0, 2, 4, 8)
# Missed minima may move the roots of the statistics by this much on average, which moves a limit
# by about 0.3%. validation/toy_minima.py measures what is left.
_HARMLESS_SHIFT, _LARGEST_SHIFT = 0.005, 0.5
# For the toys that get a search of their own: two logarithms of weights, and a statistic.
_SURPRISE, _NEGLIGIBLE_WEIGHT, _LEAST_IN_TAIL = 1.5, -6.0, 2.0
_SMALL = 100  # parameters


def sufficient_effort(statistics: Callable[[Effort], Floats]) -> Effort:
    """The fewest blind restarts that give some trial toys the statistics of the most."""

    def roots(restarts: int) -> Floats:
        return np.sqrt(np.abs(statistics(TOY_EFFORT._replace(restarts=restarts))))

    best = roots(_RESTARTS[-1])
    for restarts in _RESTARTS[:-1]:
        shifts = np.minimum(np.nan_to_num(np.abs(roots(restarts) - best)), _LARGEST_SHIFT)
        if shifts.mean() < _HARMLESS_SHIFT:
            return TOY_EFFORT._replace(restarts=restarts)
    return TOY_EFFORT._replace(restarts=_RESTARTS[-1])


@dataclass(frozen=True)
class ToyStatistic:
    """`statistic_values` with its search for minima settled. A `wary` model has several."""

    model: Model
    statistic: Statistic
    index: int
    effort: Effort
    basins: tuple[Floats, ...]
    wary: bool = False

    def __call__(
        self, tested: Floats, datasets: Floats, start: Floats, log_weights: Floats | None = None
    ) -> Floats:
        """`log_weights` are the toys' weights under each tested hypothesis, which average to 1.

        A missed minimum inflates the statistic, and one toy in a thousand with that fate can fill
        a small tail. A toy that truly lies in the tail has a weight of about exp(−statistic/2).
        One that weighs far more is therefore searched with many blind starts.
        """
        fitted = partial(statistic_values, self.model, self.statistic, self.index)
        values = fitted(tested, datasets, start, self.effort, self.basins)
        if not self.wary or log_weights is None:
            return values
        heavy = log_weights > np.maximum(_SURPRISE - values / 2, _NEGLIGIBLE_WEIGHT)
        deep = self.effort._replace(restarts=32 if len(start) <= _SMALL else _RESTARTS[-1])
        for column, doubtful in enumerate((heavy & (values > _LEAST_IN_TAIL)).T):
            if doubtful.any():
                again = fitted(tested[column, None], datasets[doubtful], start, deep, self.basins)
                values[doubtful, column] = np.where(
                    np.isnan(again[:, 0]), values[doubtful, column], again[:, 0]
                )
        return values


def statistic_values(
    model: Model,
    statistic: Statistic,
    index: int,
    tested: Floats,
    datasets: Floats,
    truth: Floats,
    effort: Effort = TOY_EFFORT,
    basins: Sequence[Floats] = (),
) -> Floats:
    """The statistic of each data set (rows) for each tested value (columns); NaN if a fit failed.

    Each row of `tested` is a full point: its entry `index` is the tested value, and the rest starts
    the fit there. The free fit, which all columns share, starts at `truth`. Larger values are
    stronger evidence against the tested value. Pass the observed data through here too.
    `basins` are the starts of other minima that the model is known to have.
    """
    region = statistic.region(model, index)
    if statistic in (LEP, TEVATRON):
        return _against_background(model, statistic, index, tested, datasets, truth, effort)
    best = _fits(model, truth, datasets, region, effort)
    held = np.full((len(datasets), len(tested)), np.nan)

    def counts(column: int) -> Flags:
        offsets = best.points[:, index] - tested[column, index]
        return (statistic.side * offsets <= 0) & (offsets != 0)

    # A fit at a tested value can reveal a lower free minimum, which may change the side.
    tried = np.zeros(held.shape, dtype=bool)
    for column in 2 * list(range(len(tested))):
        rows = np.flatnonzero(counts(column) & best.converged & ~tried[:, column])
        if len(rows):
            fits = _fits(model, tested[column], datasets[rows], region.fixing(index), effort)
            for start in [best.points[rows], *basins] if len(basins) else []:
                _try_basin(model, fits, start, datasets[rows], region.fixing(index), effort)
            held[rows, column], tried[rows, column] = _heights(fits), True
            _improve(model, best, rows, fits, datasets, region, effort)
    rises = 2 * np.maximum(held - best.values[:, None], 0)
    values = np.where(np.transpose([counts(column) for column in range(len(tested))]), rises, 0.0)
    values[~best.converged] = np.nan
    return values


def _fits(model: Model, start: Floats, datasets: Floats, region: Region, effort: Effort) -> Minima:
    return minimise_each(model, np.tile(start, (len(datasets), 1)), datasets, region, effort)


def _heights(fits: Minima) -> Floats:
    return np.where(fits.converged, fits.values, np.nan)


def _try_basin(
    model: Model, fits: Minima, start: Floats, datasets: Floats, region: Region, effort: Effort
) -> None:
    """Replace the fits that a plain descent from `start` undercuts."""
    starts = np.where(region.free, start, fits.points)
    others = model.descend(starts, datasets, region, effort._replace(margin=-1.0))
    lower = others.converged & (others.values < fits.values - TIE)
    fits.adopt(lower, others, lower)


def _improve(
    model: Model,
    best: Minima,
    rows: np.ndarray,
    fits: Minima,
    datasets: Floats,
    region: Region,
    effort: Effort,
) -> None:
    """Where `fits` lie below the free fits of `rows`, free them and replace those."""
    lower = fits.values < best.values[rows] - TIE
    if lower.any():
        freed = minimise_each(model, fits.points[lower], datasets[rows[lower]], region, effort)
        best.adopt(rows[lower], freed)


def _against_background(
    model: Model,
    statistic: Statistic,
    index: int,
    tested: Floats,
    datasets: Floats,
    truth: Floats,
    effort: Effort,
) -> Floats:
    """−2 ln L(μ)/L(0), with the nuisances at their start values (LEP) or refitted (Tevatron)."""
    region = statistic.region(model, index).fixing(index)

    def heights(start: Floats, value: float) -> Floats:
        x = (model.parameters.start if statistic == LEP else start).copy()
        x[index] = value
        if statistic == LEP:
            return model.evaluate_each(np.tile(x, (len(datasets), 1)), datasets)[0]
        return _heights(_fits(model, x, datasets, region, effort))

    return 2 * (np.transpose([heights(x, x[index]) for x in tested]) - heights(truth, 0.0)[:, None])
