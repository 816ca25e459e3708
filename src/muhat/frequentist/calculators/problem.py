"""What toys and exact sums share: the hypotheses, and the statistic of any data set."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, require_choice
from muhat.core.fits import Effort
from muhat.fitting.best import poi_index
from muhat.fitting.minimise import NEAREST, THOROUGH, minimise_each
from muhat.fitting.profile import restarting
from muhat.frequentist.calculators.asymptotic import ASIMOV_KINDS, Asymptotics
from muhat.frequentist.calculators.batch import (
    TOY_EFFORT,
    TRIAL_TOYS,
    ToyStatistic,
    sufficient_effort,
)
from muhat.frequentist.calculators.ties import Ties, ties_of
from muhat.frequentist.statistics import LEP, QTILDE, TEVATRON, Statistic
from muhat.model.model import Model
from muhat.model.related import related_part
from muhat.toys.sources import FREQUENTIST, Ensemble, ensemble_named
from muhat.toys.weighted import TIE

# Beyond this significance the absence of signal is ruled out, however its tail is calculated.
OVERWHELMING = 8.0
BEST_FIT = "best fit"
RULED_OUT = (
    "The data rule out the absence of signal, so the band takes its nuisances from the best fit."
)
DEFAULT_PRECISION, _FINE_PRECISION = 0.02, 0.007
_SMALL_MODEL = 30  # entries of its data, and parameters
_DEEPEST_DEFICIT = 30.0  # in standard deviations; beyond it probabilities underflow
_MOST_BASINS, _NEAREST_TOYS = 5, 3
# Other basins are left out if all but this share of trial statistics change by less than this.
_RARE, _SMALL_CHANGE = 0.005, 0.05
_LEAN = 2.5  # the tilt from a hypothesis to the data that exclude it at the band's lower edge
_PRECISE = TOY_EFFORT._replace(tolerance=1e-9)


class Problem:
    """A model, statistic and ensemble. `asymptotics` supplies its fits and first guesses.

    With `keep_ties`, thresholds are lowered as `ties` explains; without, they are the convention's.
    `data` stand in for the model's, and `label` then keeps their stored toys apart.
    """

    def __init__(
        self,
        model: Model,
        poi: str | None,
        statistic: Statistic,
        ensemble: str | None = None,
        *,
        keep_ties: bool,
        data: Floats | None = None,
        label: tuple[str, ...] = (),
        rise: float = THOROUGH.margin,
    ) -> None:
        self.model, self.statistic, self.label = model, statistic, label
        self.ensemble = ensemble_named(ensemble or FREQUENTIST)
        self.profiled = statistic not in (LEP, TEVATRON)
        nearest = statistic if self.profiled else QTILDE
        self.asymptotics = Asymptotics(model, poi, nearest, data=data, rise=rise)
        self.index, self.poi = self.asymptotics.index, self.asymptotics.poi
        self._remarks = model.warnings
        self.notes = (RULED_OUT,) if BEST_FIT in label else ()
        self.data = self.asymptotics.observed.data
        # Ties are only ever split by redrawn measurements of refitted nuisances.
        refitted = statistic != LEP and model.region().fixing(self.index).free.any()
        self.keeps_ties = bool(keep_ties and refitted and self.ensemble == FREQUENTIST)

    @classmethod
    def related(cls, model: Model, poi: str | None, *arguments: Any, **options: Any) -> "Problem":
        """For the part of the model that bears on the parameter."""
        name = model.parameters.labels[poi_index(model, poi)]
        problem = cls(related_part(model, name), name, *arguments, **options)
        problem._remarks = model.warnings
        return problem

    def warnings(self, value: float = math.nan) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._remarks, *self.asymptotics.warnings(value)]))

    def on_asimov(self, x: Floats, label: str) -> "Problem":
        """The same problem, for an experiment that sees exactly what x predicts."""
        return Problem(
            self.model, self.poi, self.statistic, self.ensemble,
            keep_ties=self.keeps_ties, data=self.model.asimov(x), label=(label,),
        )  # fmt: skip

    def for_band(self, asimov: str, *, chooses: bool) -> "Problem | None":
        """The problem whose band stands for this one's, if the fit without signal will not do.

        A blind analysis may not use that fit. And where the data rule out the absence of signal,
        it pulls the nuisances absurdly far, which only a named convention accepts.
        """
        require_choice("kind of Asimov data", asimov, ASIMOV_KINDS)
        if asimov == "pre-fit":
            return self.on_asimov(self.asymptotics.nominal(0.0), asimov)
        if not (chooses and self.rules_out_background and self.has_formulas):
            return None
        x = self.asymptotics.observed.best.x.copy()
        x[self.index] = 0
        return self.on_asimov(x, BEST_FIT)

    @cached_property
    def rules_out_background(self) -> bool:
        observed = self.asymptotics.observed
        if observed.estimate <= 0:
            return False
        return restarting(lambda: observed.root_statistic(0.0))[0] > OVERWHELMING

    def wanted_precision(self, given: float | None) -> float:
        """For an observed result. A small binned model's toys are so cheap that it gets more."""
        small = len(self.data) + len(self.model.parameters) <= _SMALL_MODEL
        cheap = small and self.model.bins is not None and not self.model.calls_python
        return given or (_FINE_PRECISION if cheap else DEFAULT_PRECISION)

    @property
    def has_formulas(self) -> bool:
        return self.profiled and self.ensemble == FREQUENTIST

    @property
    def basins(self) -> tuple[Floats, ...]:
        """The starts of the other minima met so far."""
        return tuple(self.asymptotics.observed.basins[:_MOST_BASINS])

    @property
    def values(self) -> ToyStatistic:
        """With every known basin, and no blind restarts."""
        return ToyStatistic(self.model, self.statistic, self.index, TOY_EFFORT, self.basins)

    def for_toys(self, tested: Floats, truths: Floats) -> ToyStatistic:
        """The cheapest search that finds the minima which matter, in a trial at the `truths`."""
        source = Ensemble(self.ensemble, self.model, self.index, start := truths[-1])
        points = np.resize(truths, (TRIAL_TOYS, len(start)))
        datasets = source.draw_at(points, np.random.default_rng(0))
        if (found := self.values).basins:
            plain = replace(found, basins=())
            changes = np.abs(plain(tested, datasets, start) - found(tested, datasets, start))
            found = plain if (changes < _SMALL_CHANGE).mean() > 1 - _RARE else found

        def statistics(effort: Effort) -> Floats:
            """Each toy at one of the tested points."""
            fit, columns = replace(found, effort=effort), len(tested)
            return np.vstack(
                [
                    fit(x[None], datasets[i::columns], start)
                    for i, x in enumerate(tested[:TRIAL_TOYS])
                ]
            )

        effort = sufficient_effort(statistics)
        return replace(
            found, effort=effort, wary=self.profiled and bool(self.basins or effort.restarts)
        )

    def truth(self, value: float) -> Floats:
        """The fit to the observed data at `value`."""
        return self.asymptotics.truth(value)

    def source(self, value: float) -> Ensemble:
        return Ensemble(self.ensemble, self.model, self.index, self.truth(value))

    def observed(self, value: float) -> float:
        """The observed statistic, by the code that gives the toys theirs."""
        tested = self.truth(value)[None]
        start = self.asymptotics.observed.best.x if self.profiled else self.truth(0.0)
        found = float(replace(self.values, effort=_PRECISE)(tested, self.data[None], start)[0, 0])
        if math.isnan(found):
            raise InferenceError(f"The observed data have no statistic at {self.poi} = {value:g}.")
        return found

    def ties(self, value: float) -> Ties:
        """Those of the observed statistic."""
        held = self.truth(value)
        free = self.asymptotics.observed.best.x if self.profiled else self.truth(0.0)
        return ties_of(self.model, self.data, free, held, [self.index])

    def threshold(self, value: float) -> float:
        """The least statistic that counts as being as extreme as the data."""
        observed = self.observed(value)
        return observed - self.ties(value).allowance if self.keeps_ties and observed else observed

    def allowances(self, value: float, signal: float = 0.0) -> Callable[[float], float]:
        """How far to lower a quantile of the statistic at `value`, if `signal` is true.

        That is as far as for the trial toys whose statistics are nearest to it.
        """
        if not self.keeps_ties:
            return lambda _: 0.0
        model, region = self.model, self.asymptotics.region
        held = region.fixing(self.index)
        rough = replace(self.values, effort=TOY_EFFORT._replace(margin=-1.0), basins=())

        @cache
        def trial() -> tuple[Floats, Floats]:
            datasets = self.source(signal).draw(np.random.default_rng(0), TRIAL_TOYS)
            statistics = rough(self.truth(value)[None], datasets, self.truth(signal))[:, 0]
            return datasets, np.nan_to_num(statistics, nan=1e300, posinf=1e300)

        @cache
        def of_toy(row: int) -> float:
            data = trial()[0][row]
            free, there = (
                minimise_each(model, self.truth(at)[None], data[None], where, NEAREST).points[0]
                for at, where in ((signal, region if self.profiled else held), (value, held))
            )
            return ties_of(model, data, free, there, [self.index]).allowance

        def allowance(quantile: float) -> float:
            # The weights fade to zero at the next toy, so that no small change of toys matters.
            distances = np.abs(trial()[1] - quantile)
            *nearest, beyond = np.argsort(distances, kind="stable")[: _NEAREST_TOYS + 1].tolist()
            weights = (1 - distances[nearest] / (distances[beyond] + TIE)) ** 2
            return float(np.average(list(map(of_toy, nearest)), weights=weights))

        return allowance

    @cached_property
    def deficit(self) -> float:
        """By how many standard deviations the data prefer a negative signal to none."""
        if self.asymptotics.observed.estimate > 0:
            return 0.0
        null, region = self.truth(0.0), self.model.region().allowing(self.index, -math.inf, 0.0)
        # The depth only steers the toys, so a fit that stops short on a wall will do.
        lowest = self.model.descend(null[None], self.data[None], region, NEAREST).values[0]
        fall = self.model.evaluate(null, self.data)[0] - lowest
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
