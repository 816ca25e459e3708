"""What toys and exact sums share: the hypotheses, and the statistic of any data set."""

import math
from functools import cached_property

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.model import Model
from muhat.ensembles.sources import FREQUENTIST, Ensemble, ensemble_named
from muhat.fitting.minimise import NEAREST
from muhat.fitting.profile import restarting
from muhat.frequentist.asymptotic import Asymptotics
from muhat.frequentist.batch import TOY_EFFORT, statistic_values
from muhat.frequentist.statistics import LEP, QTILDE, TEVATRON, statistic_named

_DEEPEST_DEFICIT = 30.0  # in standard deviations; beyond it probabilities underflow
_MOST_BASINS = 5
_LEAN = 2.5  # the tilt from a hypothesis to the data that exclude it at the band's lower edge
_TRIAL, _SMALL_CHANGE, _RARE = 100, 0.05, 0.005


class Problem:
    """A model, statistic and ensemble. `asymptotics` supplies its fits and first guesses."""

    def __init__(
        self,
        model: Model,
        poi: str | None,
        statistic: str,
        ensemble: str | None,
        asimov: str = "post-fit",
    ) -> None:
        self.model, self.statistic = model, statistic_named(statistic)
        self.ensemble = ensemble_named(ensemble or FREQUENTIST)
        self.profiled = self.statistic not in (LEP, TEVATRON)
        nearest = self.statistic if self.profiled else QTILDE
        self.asymptotics = Asymptotics(model, poi, nearest, asimov)
        self.index, self.poi = self.asymptotics.index, self.asymptotics.poi

    @property
    def has_formulas(self) -> bool:
        return self.profiled and self.ensemble == FREQUENTIST

    @property
    def basins(self) -> tuple[Floats, ...]:
        """The starts of the other minima met so far."""
        return tuple(self.asymptotics.observed.basins[:_MOST_BASINS])

    def basins_for(self, tested: Floats) -> tuple[Floats, ...]:
        """No basins if they hardly matter in a trial, since each costs every toy a fit."""
        if not self.basins:
            return ()
        null, model = self.source(0.0), self.model
        points = np.resize(np.vstack([tested, [null.truth] * len(tested)]), (_TRIAL, len(tested.T)))
        datasets = null.draw_at(points, np.random.default_rng(0))
        plain = statistic_values(model, self.statistic, self.index, tested, datasets, null.truth)
        changes = np.abs(plain - self.values(tested, datasets, null.truth))
        return () if (changes < _SMALL_CHANGE).mean() > 1 - _RARE else self.basins

    def truth(self, value: float) -> Floats:
        """The fit to the observed data at `value`."""
        return restarting(lambda: self.asymptotics.observed.settled(value)).x

    def source(self, value: float) -> Ensemble:
        return Ensemble(self.ensemble, self.model, self.index, self.truth(value))

    def values(self, tested: Floats, datasets: Floats, start: Floats) -> Floats:
        model, statistic = self.model, self.statistic
        return statistic_values(
            model, statistic, self.index, tested, datasets, start, basins=self.basins
        )

    def observed(self, value: float) -> float:
        """The observed statistic, by the code that gives the toys theirs."""
        tested = self.truth(value)[None]
        start = self.asymptotics.observed.best.x if self.profiled else self.truth(0.0)
        found = statistic_values(
            self.model, self.statistic, self.index, tested, self.model.data[None], start,
            TOY_EFFORT._replace(tolerance=1e-9), self.basins,
        )  # fmt: skip
        if math.isnan(found[0, 0]):
            raise InferenceError(f"The observed data have no statistic at {self.poi} = {value:g}.")
        return float(found[0, 0])

    @cached_property
    def deficit(self) -> float:
        """By how many standard deviations the data prefer a negative signal to none."""
        if self.asymptotics.observed.estimate > 0:
            return 0.0
        null, region = self.truth(0.0), self.model.region().allowing(self.index, -math.inf, 0.0)
        # The depth only steers the toys, so a fit that stops short on a wall will do.
        lowest = self.model.descend(null[None], self.model.data[None], region, NEAREST).values[0]
        fall = self.model.evaluate(null, self.model.data)[0] - lowest
        return min(math.sqrt(2 * fall), _DEEPEST_DEFICIT) if fall > 0 else 0.0

    def overlaps(self, value: float) -> bool:
        """Whether background toys resemble downward fluctuations of `value`.

        They do not if the data pull the nuisances differently under the two hypotheses.
        """
        background = self.asymptotics.background
        nearest = restarting(lambda: background.at(value)).value
        return self.model.evaluate(self.truth(value), background.data)[0] < nearest + 0.5

    def below(self, value: float, sigmas: float, refit: bool = True) -> Floats:
        """A point with less signal, even negative, whose toys fall about `sigmas` short of `value`.

        The nuisances either make up for the signal as far as they can, or stay put.
        """
        model, index, point = self.model, self.index, self.truth(value)
        data, region = model.asimov(point), model.region().fixing(index)
        lowest, near, far = model.evaluate(point, data)[0], 0.0, math.inf
        for _ in range(30):
            step = (near + far) / 2 if far < math.inf else 2 * near or self._scale
            x = point.copy()
            x[index] = value - step
            if refit and np.isfinite(model.evaluate(x, data)[0]):
                x = model.descend(x[None], data[None], region, NEAREST).points[0]
            rise = 2 * (model.evaluate(x, data)[0] - lowest)
            if not rise < 1.2 * sigmas**2:
                far = step
                continue
            point, near = x, step
            if rise > 0.8 * sigmas**2:
                break
        return point

    def leaning(self, deficit: Floats, value: float) -> Floats:
        """The point `deficit`, with its nuisances moved to where its toys exclude `value` more.

        After a deficit the fit at `value` lowers the signal's efficiency, so auxiliary data that
        raise it count against `value`. Without such nuisances nothing moves.
        """
        model, held = self.model, self.model.region().fixing(self.index)
        background, null = self.asymptotics.background, self.truth(0.0)
        starts = np.array([null, restarting(lambda: background.at(value)).x])
        fits = model.descend(starts, np.tile(model.asimov(deficit), (2, 1)), held, NEAREST)
        moved = deficit - _LEAN * np.diff(fits.points - starts, axis=0)[0]
        moved = np.where(held.free, np.clip(moved, *held.bounds), deficit)
        usable = fits.converged.all() and np.isfinite(model.evaluate(moved, model.asimov(moved))[0])
        return moved if usable else deficit

    @cached_property
    def _scale(self) -> float:
        return float(f"{self.asymptotics.background.scale:.2g}")
