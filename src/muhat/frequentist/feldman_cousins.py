"""Feldman-Cousins intervals for any model, with the nuisance parameters profiled.

A value μ is accepted if P(t̃_μ ≥ observed | μ, θ̂(μ)) > 1 − cl, ties included, where θ̂(μ) is the
fit to the observed data at μ.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from muhat.core.arrays import Floats
from muhat.core.files import PathLike
from muhat.core.result import UNEXPORTED, number
from muhat.exact.intervals import MAX_COUNT, MAX_LEVEL, poisson_interval
from muhat.fitting.best import poi_index
from muhat.fitting.profile import restarting
from muhat.frequentist.calculators.asymptotic import tested
from muhat.frequentist.calculators.batch import ToyStatistic
from muhat.frequentist.calculators.chooser import Unsuitable, choose, toys_asked_for
from muhat.frequentist.calculators.known_background import OneCount, known_background, one_count
from muhat.frequentist.calculators.problem import Problem
from muhat.frequentist.calculators.sums import MOST_FOR_LIMIT, summed_outcomes
from muhat.frequentist.calculators.validity import RIVAL_RISE, profile_covers
from muhat.frequentist.inversion import End, Windows, farthest_accepted
from muhat.frequentist.profile_interval import interval_of, segments_below
from muhat.frequentist.records import ConfidenceInterval
from muhat.frequentist.statistics import TTILDE, ordering
from muhat.model.model import Model
from muhat.toys.blocks import Key, Runner, on_demand
from muhat.toys.mixture import Mixture, mixed_stream
from muhat.toys.sources import FREQUENTIST, Ensemble
from muhat.toys.weighted import WeightedToys, failure_warnings

_ADVICE = "The methods 'profile' and 'feldman-cousins-asymptotic' are quick."
_ASYMPTOTIC_PLAN = Windows(points=5, first_toys=1, most_toys=1, precision=2e-3)
_EXACT_PLAN = Windows(points=21, first_toys=1, most_toys=1, precision=1e-3)
_TOY_WINDOW = 7

PValues = Callable[[Floats, int], Floats]  # by (replica, value), from a number of toys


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


class _Construction:
    """The p-values of windows of values, and the interval that they give.

    If `physical`, a signal strength is kept ≥ 0 whatever its lower bound.
    """

    def __init__(self, model: Model, poi: str | None, cl: float, physical: bool = True) -> None:
        self.cl, self.level = cl, float(ndtri((1 + cl) / 2))
        statistic = ordering(model, poi_index(model, poi), physical=physical)
        rise = max(self.level**2 / 2 + 0.1, RIVAL_RISE)
        self.problem = Problem.related(model, poi, statistic, keep_ties=True, rise=rise)
        self.index, self.profile = self.problem.index, self.problem.asymptotics.observed
        self.curve: dict[float, float] = {}
        self._windows: dict[Key, WeightedToys] = {}
        self._search: ToyStatistic | None = None

    def profile_segments(self) -> list[tuple[float, float]]:
        return restarting(lambda: segments_below(self.profile, self.level), self.profile.basins)

    def by_profile(self) -> ConfidenceInterval:
        segments = self.profile_segments()
        reason = profile_covers(self.profile, segments, self.cl)
        found = interval_of(self.profile, segments, self.cl)
        warnings = tuple(dict.fromkeys(self.problem.warnings() + found.warnings))
        return replace(found, reason=reason, warnings=warnings)

    def by_formulas(self) -> UnifiedInterval:
        calculator = self.problem.asymptotics

        def p_values(values: Floats, _: int) -> Floats:
            return np.array([[tested(calculator, value).p_value for value in values.tolist()]])

        segments = _without_errors(self.segments(p_values, _ASYMPTOTIC_PLAN))
        return self.result("feldman-cousins-asymptotic", calculator.ensemble, segments)

    def by_tables(self) -> UnifiedInterval:
        ends = self._tabulated(known_background(self.problem))
        segments = [[End(end, 0.0) for end in ends]]
        return self.result("feldman-cousins", "exact, as in the paper's tables", segments)

    def _tabulated(self, count: OneCount) -> tuple[float, float]:
        unbounded = self.profile.region.bounds[:, self.index].tolist() == [0, math.inf]
        if not (unbounded and 0.5 <= self.cl <= MAX_LEVEL) or max(count) > MAX_COUNT:
            raise Unsuitable
        exact = poisson_interval(count.whole(), background=count.background, cl=self.cl)
        return (exact.low or 0.0) / count.signal, (exact.high or 0.0) / count.signal

    def by_sums(self) -> UnifiedInterval:
        problem = self.problem
        if problem.statistic is not TTILDE or self.profile.region.bounds[0, self.index] > 0:
            raise Unsuitable

        def p_values(values: Floats, _: int) -> Floats:
            sums = ((v, summed_outcomes(problem, v, MOST_FOR_LIMIT)) for v in values.tolist())
            return np.transpose([each.tails(problem.threshold(v))[:, 0] for v, each in sums])

        segments = _without_errors(self._as_tabulated(self.segments(p_values, _EXACT_PLAN)))
        return self.result("feldman-cousins", f"{FREQUENTIST}, exact sum", segments)

    def by_toys(
        self, start: Callable[[], Runner], precision: float, toys: int | None
    ) -> UnifiedInterval:
        # Enough to put some 25 in the smaller tail, and at most 30 times what a Gaussian needs.
        first = max(500, math.ceil(25 / min(self.cl, 1 - self.cl)))
        most = max(first, math.ceil(30 * max(1, 0.02 / (1 - self.cl)) / precision**2))
        plan, runner = Windows(_TOY_WINDOW, toys or first, toys or most, precision), start()
        runner.progress.expected = 2 * (3 * toys if toys else first + round(1.5 / precision**2))
        segments = self.segments(partial(self._toy_p_values, runner), plan)
        segments = segments if toys else self._as_tabulated(segments)
        return self.result("feldman-cousins", FREQUENTIST, segments, runner.seed)

    def _toy_p_values(self, runner: Runner, values: Floats, count: int) -> Floats:
        """One set of toys, drawn all over the window, is reweighted to each value."""
        problem = self.problem
        key: Key = "feldman-cousins", self.index, values[0], values[-1], len(values)
        if key not in self._windows:
            truths = np.array([problem.truth(value) for value in values.tolist()])
            middle = Ensemble(FREQUENTIST, problem.model, self.index, truths[len(truths) // 2])
            if self._search is None:  # tails as large as these need no toy searched on its own
                self._search = replace(problem.for_toys(truths, truths), wary=False)
            statistics = partial(self._search, truths, start=middle.truth)
            stream = mixed_stream(key, Mixture(middle, truths), statistics, len(values))
            thresholds = [problem.threshold(value) for value in values.tolist()]
            self._windows[key] = WeightedToys(runner, [stream], thresholds, count)
        (toys := self._windows[key]).extend(count)
        pairs = zip(toys.distributions, toys.thresholds, strict=True)
        return np.transpose([each.tails(threshold)[:, 0] for each, threshold in pairs])

    def _as_tabulated(self, segments: list[list[End]]) -> list[list[End]]:
        """The paper lengthens some intervals, so that more background never raises their end.

        An uncertainty must not undo that, so one count's interval reaches at least as far.
        """
        with suppress(Unsuitable):
            high = self._tabulated(one_count(self.problem, self.profile.best.x))[1]
            segments[-1][1] = max(segments[-1][1], segments[-1][1]._replace(distance=high))
        return segments

    def segments(self, p_values: PValues, plan: Windows) -> list[list[End]]:
        """Each segment's two ends, as positions. Those of the χ² approximation start the search."""
        rough = self.profile_segments()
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
        p_values: PValues,
        plan: Windows,
        centre: float,
        guess: float,
        limit: float,
    ) -> End:
        room = abs(limit - centre)
        if math.isinf(guess) or room < 1e-6 * self.profile.scale:
            return End(limit, 0.0)

        def positions(distances: Floats) -> Floats:
            return np.where(distances >= room, limit, centre + np.sign(limit - centre) * distances)

        def outward(distances: Floats, toys: int) -> Floats:
            found = p_values(positions(distances), toys)
            self.curve.update(zip(positions(distances).tolist(), found[0], strict=True))
            return found

        end = farthest_accepted(outward, 1 - self.cl, abs(guess - centre), room, plan)
        return End(float(positions(np.array(end.distance))), end.error)

    def result(
        self, method: str, ensemble: str, segments: list[list[End]], seed: int | None = None
    ) -> UnifiedInterval:
        low, high = segments[0][0], segments[-1][1]
        values, p_values = np.array(sorted(self.curve.items())).reshape(-1, 2).T
        toys = sum(window.toys for window in self._windows.values())
        failed = sum(window.failed for window in self._windows.values())
        upper = self.profile.region.bounds[1, self.index]
        lower = self.profile.region.bounds[0, self.index] or math.nan  # zero is no surprise
        endless = [
            f"No value is excluded towards {end.distance:g}, so the interval reaches it."
            for end in (low, high)
            if end.distance in (lower, upper)
        ]
        return UnifiedInterval(
            method=method,
            poi=self.problem.poi,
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
            statistic=self.problem.statistic.name,
            ensemble=ensemble,
            toys=toys,
            failed_fits=failed,
            seed=seed,
            warnings=(*self.problem.warnings(), *endless, *failure_warnings(failed, toys)),
        )


def _without_errors(segments: list[list[End]]) -> list[list[End]]:
    return [[end._replace(error=0.0) for end in segment] for segment in segments]


def asymptotic_unified_interval(
    model: Model, *, cl: float, poi: str | None = None
) -> UnifiedInterval:
    return _Construction(model, poi, cl).by_formulas()


def _interval(
    freely: bool,
    model: Model,
    *,
    cl: float,
    poi: str | None = None,
    precision: float | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> ConfidenceInterval:
    """If it may choose `freely`, the profile likelihood's interval where that covers."""
    construction = _Construction(model, poi, cl, physical=not freely)
    with on_demand(
        model, seed=seed, workers=workers, executor=executor, store=store, advice=_ADVICE
    ) as runner:
        by_toys = partial(
            construction.by_toys, runner, construction.problem.wanted_precision(precision), toys
        )
        if toys is not None:
            return choose(formulas=toys_asked_for if freely else None, toys=by_toys)

        def exactly() -> ConfidenceInterval:
            with suppress(Unsuitable):
                return construction.by_tables()
            return construction.by_sums()

        return choose(
            formulas=construction.by_profile if freely else None,
            sums=exactly,
            toys=by_toys,
            keeps_ties=construction.problem.keeps_ties,
        )


chosen_interval, unified_interval = partial(_interval, True), partial(_interval, False)
