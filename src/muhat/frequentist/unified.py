"""Feldman-Cousins intervals for any model, with the nuisance parameters profiled.

A value μ is accepted if P(t̃_μ ≥ observed | μ, θ̂(μ)) > 1 − cl, ties included, where θ̂(μ) is the
fit to the observed data at μ.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.special import ndtri, softmax

from muhat.core.arrays import Floats
from muhat.core.files import PathLike
from muhat.core.model import Model, Region
from muhat.core.result import UNEXPORTED, number
from muhat.ensembles.blocks import Job, Key, Runner, block_size
from muhat.ensembles.sources import FREQUENTIST, Ensemble
from muhat.exact.intervals import MAX_COUNT, MAX_LEVEL, poisson_interval
from muhat.fitting.best import poi_index
from muhat.fitting.profile import restarting
from muhat.frequentist.asymptotic import Asymptotics, tested
from muhat.frequentist.batch import TIE, failure_warnings, require_few_failures, statistic_values
from muhat.frequentist.inversion import End, Plan, PValues, farthest_accepted
from muhat.frequentist.known_background import known_background
from muhat.frequentist.mixture import Mixture
from muhat.frequentist.problem import Problem
from muhat.frequentist.profile_interval import free_profile, segments_below
from muhat.frequentist.records import ConfidenceInterval
from muhat.frequentist.statistics import TTILDE, Statistic
from muhat.frequentist.sums import MOST_FOR_LIMIT, TooManyOutcomes, summed_outcomes
from muhat.models.binned.model import BinnedModel

_ADVICE = "The method 'feldman-cousins-asymptotic' is quick."
_ASYMPTOTIC_PLAN = Plan(points=5, first_toys=1, most_toys=1, precision=2e-3)
_EXACT_PLAN = Plan(points=21, first_toys=1, most_toys=1, precision=1e-3)
_TOY_WINDOW = 7


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class UnifiedInterval(ConfidenceInterval):
    """`mc_error` is the larger of the ends' errors. `p_values` are those of the `tested` values."""

    low_error: float = 0.0
    high_error: float = 0.0
    tested: Floats = field(default_factory=lambda: np.empty(0), metadata=UNEXPORTED)
    p_values: Floats = field(default_factory=lambda: np.empty(0), metadata=UNEXPORTED)

    def basis(self) -> str:
        errors = f", ends ± {number(self.low_error, 2)} and ± {number(self.high_error, 2)}"
        return super().basis() + (errors if self.mc_error else "")


class _WithinBounds(Statistic):
    """t for a parameter that is no signal strength, and so keeps its own bounds."""

    def region(self, model: Model, index: int) -> Region:
        region = model.region()
        return region.allowing(index, *region.bounds[:, index])


def ordering(model: Model, index: int) -> Statistic:
    """t̃ for a signal strength, whatever its file says. Others keep their own bounds."""
    strength = (
        isinstance(model, BinnedModel)
        and model.parameters.labels[index] in model.pois
        and model.parameters.flat[index].constraint is None
    )
    lower, upper = model.region().bounds[:, index]
    return TTILDE if strength or lower == 0 < upper else _WithinBounds("t", False, 0)


class _Construction:
    """The p-values of windows of values, and the interval that they give."""

    def __init__(self, model: Model, poi: str | None, cl: float) -> None:
        self.model, self.cl, self.index = model, cl, poi_index(model, poi)
        self.statistic = ordering(model, self.index)
        self.level = float(ndtri((1 + cl) / 2))
        self.calculator = Asymptotics(model, poi, self.statistic)
        self.profile = free_profile(model, poi, self.level**2 / 2 + 0.1, self.calculator.region)
        self.calculator.observed = self.profile
        self.curve: dict[float, float] = {}
        self.counts: dict[Key, tuple[int, int]] = {}  # each window's toys, and failures

    def by_formula(self, values: Floats, _: int) -> PValues:
        found = [tested(self.calculator, value).p_value for value in values.tolist()]
        return PValues(np.array(found), np.zeros((len(values),) * 2))

    def by_sums(self, problem: Problem, values: Floats, _: int) -> PValues:
        found = [
            summed_outcomes(problem, value, MOST_FOR_LIMIT).tails(problem.observed(value), []).clsb
            for value in values.tolist()
        ]
        return PValues(np.concatenate(found), np.zeros((len(values),) * 2))

    def by_toys(self, runner: Runner, values: Floats, toys: int) -> PValues:
        """One set of toys, drawn all over the window, is reweighted to each value."""
        truths, observed = self._observed(values)
        ensemble = Ensemble(FREQUENTIST, self.model, self.index, truths[len(truths) // 2])
        task = partial(_toy_block, Mixture(ensemble, truths), self.statistic)
        key = ("feldman-cousins", self.index, values[0], values[-1], len(values))
        rows = runner.run(Job(key, task, block_size(self.model)), toys)
        fitted = ~np.isnan(rows).any(axis=1)
        require_few_failures(failed := toys - int(fitted.sum()), toys)
        self.counts[key] = toys, failed
        statistics, log_weights = np.split(rows[fitted], 2, axis=1)
        # In a wide window, all the weights of a value can underflow.
        weights = softmax(np.maximum(log_weights, -1e300), axis=0)
        beyond = statistics >= observed - TIE
        p_values = (weights * beyond).sum(axis=0)
        influences = weights * (beyond - p_values)
        return PValues(p_values, influences.T @ influences)

    def _observed(self, values: Floats) -> tuple[Floats, Floats]:
        """The fit at each value, and the observed statistic there."""
        truths = np.array([self.calculator.truth(value) for value in values.tolist()])
        data, best = self.model.data[None], self.profile.best.x
        return truths, statistic_values(self.model, self.statistic, self.index, truths, data, best)[
            0
        ]

    def segments(self, p_values: Callable[[Floats, int], PValues], plan: Plan) -> list[list[End]]:
        """Each segment's two ends, as positions. Those of the χ² approximation start the search."""
        rough = restarting(lambda: segments_below(self.profile, self.level), self.profile.basins)
        lower, upper = self.profile.region.bounds[:, self.index].tolist()
        fences = [lower, *((left[1] + right[0]) / 2 for left, right in pairwise(rough)), upper]
        found: list[list[End]] = []
        self.curve.clear()
        for guesses, limits in zip(rough, pairwise(fences), strict=True):
            centre = self._centre(*guesses)
            low, high = (
                self._end(p_values, plan, centre, guess, limit)
                for guess, limit in zip(guesses, limits, strict=True)
            )
            if found and found[-1][1].distance == low.distance:
                found[-1][1] = high
            elif low.distance < high.distance or centre == self.profile.estimate:
                found.append([low, high])
        return found

    def _centre(self, low: float, high: float) -> float:
        minima = [self.profile.best.x, *(x for _, x in self.profile.best.others)]
        inside = (float(x[self.index]) for x in minima if low <= x[self.index] <= high)
        return next(inside, (low + high) / 2)

    def _end(
        self,
        p_values: Callable[[Floats, int], PValues],
        plan: Plan,
        centre: float,
        guess: float,
        limit: float,
    ) -> End:
        room = abs(limit - centre)
        if math.isinf(guess) or room < 1e-6 * self.profile.scale:
            return End(limit, 0.0)

        def positions(distances: Floats) -> Floats:
            return np.where(distances >= room, limit, centre + np.sign(limit - centre) * distances)

        def outward(distances: Floats, toys: int) -> PValues:
            found = p_values(positions(distances), toys)
            self.curve.update(zip(positions(distances).tolist(), found.values, strict=True))
            return found

        end = farthest_accepted(outward, 1 - self.cl, abs(guess - centre), room, plan)
        return End(float(positions(np.array(end.distance))), end.error)

    def result(
        self, method: str, ensemble: str, segments: list[list[End]], seed: int | None = None
    ) -> UnifiedInterval:
        low, high = segments[0][0], segments[-1][1]
        values, p_values = np.array(sorted(self.curve.items())).reshape(-1, 2).T
        toys, failed = map(sum, zip((0, 0), *self.counts.values(), strict=True))
        endless = [
            f"No value is excluded towards {end.distance:g}, so the interval reaches it."
            for end in (low, high)
            if math.isinf(end.distance)
        ]
        return UnifiedInterval(
            method=method,
            poi=self.calculator.poi,
            cl=self.cl,
            estimate=self.profile.estimate,
            low=low.distance,
            high=high.distance,
            segments=tuple((first.distance, last.distance) for first, last in segments),
            low_error=low.error,
            high_error=high.error,
            mc_error=max(low.error, high.error),
            tested=values,
            p_values=p_values,
            statistic=self.statistic.name,
            ensemble=ensemble,
            toys=toys,
            failed_fits=failed,
            seed=seed,
            warnings=(*self.calculator.warnings(), *endless, *failure_warnings(failed, toys)),
        )


def _toy_block(
    mixture: Mixture, statistic: Statistic, generator: np.random.Generator, size: int
) -> Floats:
    model, index, truth = mixture.ensemble.model, mixture.ensemble.index, mixture.ensemble.truth
    datasets, log_weights = mixture.draw(generator, size)
    values = statistic_values(model, statistic, index, mixture.points, datasets, truth)
    return np.hstack([values, log_weights])


def _without_errors(segments: list[list[End]]) -> list[list[End]]:
    return [[end._replace(error=0.0) for end in segment] for segment in segments]


def asymptotic_unified_interval(
    model: Model, *, cl: float, poi: str | None = None
) -> UnifiedInterval:
    construction = _Construction(model, poi, cl)
    segments = _without_errors(construction.segments(construction.by_formula, _ASYMPTOTIC_PLAN))
    ensemble = construction.calculator.ensemble
    return construction.result("feldman-cousins-asymptotic", ensemble, segments)


def unified_interval(
    model: Model,
    *,
    cl: float,
    poi: str | None = None,
    precision: float = 0.02,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> UnifiedInterval:
    """The paper's tables for a known background; else exact sums, or toys if `toys` is given."""
    construction = _Construction(model, poi, cl)
    if toys is None and (segments := _tabulated(construction)):
        return construction.result("feldman-cousins", "exact, as in the paper's tables", segments)
    if toys is None and construction.statistic is TTILDE:
        by_sums = partial(construction.by_sums, Problem(model, poi, TTILDE.name, FREQUENTIST))
        with suppress(TooManyOutcomes):
            segments = _without_errors(construction.segments(by_sums, _EXACT_PLAN))
            return construction.result("feldman-cousins", f"{FREQUENTIST}, exact sum", segments)
    # Enough toys to put some 25 in the smaller tail, and at most 30 times what a Gaussian needs.
    first = max(500, math.ceil(25 / min(cl, 1 - cl)))
    most = max(first, math.ceil(30 * max(1, 0.02 / (1 - cl)) / precision**2))
    plan = Plan(_TOY_WINDOW, toys or first, toys or most, precision)
    with Runner(
        model, seed=seed, workers=workers, executor=executor, store=store, advice=_ADVICE
    ) as runner:
        runner.progress.expected = 2 * (3 * toys if toys else first + round(1.5 / precision**2))
        segments = construction.segments(partial(construction.by_toys, runner), plan)
    return construction.result("feldman-cousins", FREQUENTIST, segments, runner.seed)


def _tabulated(construction: _Construction) -> list[list[End]] | None:
    known = known_background(construction.model, construction.index)
    if not (known and construction.statistic is TTILDE and 0.5 <= construction.cl <= MAX_LEVEL):
        return None
    if max(known.observed, known.background) > MAX_COUNT:
        return None
    exact = poisson_interval(known.observed, background=known.background, cl=construction.cl)
    return [[End((end or 0.0) / known.signal, 0.0) for end in (exact.low, exact.high)]]
