"""Tests, limits and significances from the asymptotic formulas of arXiv:1007.1727."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, require_choice
from muhat.core.records import BAND
from muhat.fitting.best import best_fit, poi_index
from muhat.fitting.minimise import NEAREST, THOROUGH, minimise
from muhat.fitting.profile import Profile, restarting
from muhat.fitting.roots import rising_root
from muhat.frequentist.calculators.gaussian import below, log_below, quantile, quantile_of_log
from muhat.frequentist.records import FrequentistLimit, Histograms, HypothesisTest, Significance
from muhat.frequentist.statistics import LEP, Q0, TEVATRON, Statistic, statistic_named
from muhat.model.model import Model

ASIMOV_KINDS = ("post-fit", "pre-fit")
_BAND_SHARES = np.array([below(sigmas) for sigmas in BAND])
_CLB_IS_ONE = 4.5  # this far above the background, in standard deviations, its fit hardly matters


class Asymptotics:
    """The profiles of the observed and the Asimov data along one parameter.

    `data` stand in for the model's. Their minima up to `rise` above the lowest are sought.
    """

    def __init__(
        self,
        model: Model,
        poi: str | None,
        statistic: Statistic,
        asimov: str = "post-fit",
        *,
        data: Floats | None = None,
        rise: float = THOROUGH.margin,
    ) -> None:
        require_choice("kind of Asimov data", asimov, ASIMOV_KINDS)
        if statistic in (LEP, TEVATRON):
            raise InputError(f"The statistic {statistic.name} needs toys: use the method cls-toys.")
        self.model, self.statistic, self.post_fit = model, statistic, asimov == "post-fit"
        self.index = poi_index(model, poi)
        self.poi = model.parameters.labels[self.index]
        self.region = statistic.region(model, self.index)
        data, effort = model.data if data is None else data, THOROUGH._replace(margin=rise)
        best = best_fit(model, model.parameters.start, data, self.region, effort).minimum
        self.observed = Profile(model, data, self.index, self.region, best)
        self.upper = float(self.region.bounds[1, self.index])
        self.ensemble = f"asymptotic ({asimov} Asimov)"

    def truth(self, value: float) -> Floats:
        """The parameters of the hypothesis `value`: nuisances fitted to the data, or nominal."""
        if self.post_fit:
            return restarting(lambda: self.observed.settled(value)).x
        return self.nominal(value)

    def nominal(self, value: float) -> Floats:
        """The start values. Those that were only guessed from the data are fitted to them."""
        model, guessed = self.model, self.model.parameters.guessed
        x = model.parameters.vector({self.poi: value})
        region = self.region._replace(free=self.region.free & guessed).fixing(self.index)
        return best_fit(model, x, self.observed.data, region).minimum.x if region.free.any() else x

    def asimov_profile(self, value: float) -> Profile:
        x = self.truth(value)
        data = self.model.asimov(x)
        best = minimise(self.model, x, data, self.region, NEAREST)
        return Profile(self.model, data, self.index, self.region, best, self.observed.basins)

    @cached_property
    def background(self) -> Profile:
        return self.asimov_profile(0.0)

    def root_statistic(self, value: float) -> tuple[float, float]:
        """The root of the observed statistic, and its slope."""
        return self.observed.root_statistic(value) if self.counts(value) else (0.0, 0.0)

    def counts(self, value: float) -> bool:
        """Whether the estimate lies on the side that is evidence against `value`."""
        return self.statistic.side * (self.observed.estimate - value) <= 0

    def deficit(self, root: float, asimov_root: float) -> float:
        """How many standard deviations the data lie below the tested hypothesis."""
        if self.statistic.bounded and root > asimov_root > 0:
            return (root**2 + asimov_root**2) / (2 * asimov_root)
        return root

    def log_tails(self, root: float, asimov_root: float) -> tuple[float, float]:
        """ln CLs+b and ln CLb."""
        deficit = self.deficit(root, asimov_root)
        return log_below(-deficit), log_below(asimov_root - deficit)

    def warnings(self, value: float = math.nan) -> tuple[str, ...]:
        """On the model, its best fit, and its fit at the `value` that decides a result."""
        at_best = self.model.remarks(self.observed.best.x)
        there = self.model.remarks(self.observed.near(value).x) if math.isfinite(value) else ()
        further = [
            f"Near {self.poi} = {value:.3g}: {text}" for text in there if text not in at_best
        ]
        return (*self.model.warnings, *at_best, *further)

    def typical_limit(self, cl: float) -> float:
        """The median expected limit, or the observed one if that is infinite."""
        median = restarting(lambda: self._expected_limit(cl, 0), self.observed.basins)
        return median if median < math.inf else self.limits(cl, band=False)[0]

    def limits(self, cl: float, *, band: bool = True) -> tuple[float, tuple[float, ...]]:
        """The observed limit and the expected band."""

        def compute() -> tuple[float, tuple[float, ...]]:
            edges = [0.0]
            for sigmas in BAND if band else (BAND[0], BAND[-1]):
                unbounded = math.isinf(edges[-1])
                edges.append(
                    math.inf if unbounded else max(self._expected_limit(cl, sigmas), edges[-1])
                )
            narrow = edges[-1] < edges[1] * (1 + 1e-4)
            if narrow and edges[1] < min(self.background.scale, self.upper):
                raise InferenceError(
                    "Without signal the fit rests on a total of zero, which any signal "
                    "turns negative. `muhat check` lists the bins without background."
                )
            return self._observed_limit(cl), tuple(edges[1:]) * band

        return restarting(compute, self.observed.basins)

    def _expected_limit(self, cl: float, sigmas: float) -> float:
        return self.background.crossing(sigmas - quantile((1 - cl) * below(sigmas)))

    def _exclusion(self, root: float, asimov_root: float) -> float:
        """Z with CLs = 2·(1 − Φ(Z)). For median data it equals the root of the statistic."""
        log_clsb, log_clb = self.log_tails(root, asimov_root)
        return -quantile_of_log(min(log_clsb - log_clb, 0.0) - math.log(2))

    def _observed_limit(self, cl: float) -> float:
        # Up to the estimate, CLs is at least a half.
        origin = max(self.observed.estimate, 0.0) if cl > 0.5 else 0.0

        def exclusion(distance: float) -> tuple[float, float]:
            root, slope = self.root_statistic(origin + distance)
            asimov_root, asimov_slope = self.background.root_statistic(origin + distance)
            step = 1e-6 * distance
            here = self._exclusion(root, asimov_root)
            beyond = self._exclusion(root + step * slope, asimov_root + step * asimov_slope)
            return here, (beyond - here) / step

        level = -quantile((1 - cl) / 2)
        guess = level * self.observed.scale if origin > 0 else self._expected_limit(cl, -1)
        if math.isinf(guess):
            guess = level * self.observed.scale
        room = self.upper - origin
        distance = rising_root(exclusion, level, guess, room)
        if distance == room < math.inf:
            return self.upper
        if distance == room:
            raise InferenceError(
                f"No value of {self.poi!r} is excluded at this level, however large: other "
                "parameters can absorb or remove the signal. No finite limit exists."
            )
        limit = origin + distance
        self.observed.confirm(limit)
        observed, asimov = (
            math.sqrt(2 * max(profile.near(limit).value - profile.best.value, 0.0))
            for profile in (self.observed, self.background)
        )
        if asimov < observed + _CLB_IS_ONE:
            self.background.confirm(limit)
        return limit


def asymptotic_limit(
    model: Model,
    *,
    cl: float,
    poi: str | None = None,
    statistic: str = "qtilde",
    asimov: str = "post-fit",
) -> FrequentistLimit:
    calculator = Asymptotics(model, poi, statistic_named(statistic), asimov)
    if calculator.statistic.side <= 0:
        raise InputError(f"An upper limit needs qtilde or q, not {calculator.statistic.name}.")
    observed, expected = calculator.limits(cl)
    return FrequentistLimit(
        method="cls-asymptotic",
        poi=calculator.poi,
        cl=cl,
        observed=observed,
        segments=((0.0, observed),),
        expected=expected,
        statistic=calculator.statistic.name,
        ensemble=calculator.ensemble,
        warnings=(*calculator.warnings(observed), *range_warnings(calculator, observed, expected)),
        trace=partial(traced, calculator, True),
    )


def traced(calculator: Asymptotics, modified: bool, values: Floats) -> Floats:
    """Rows of (μ, the observed CLs, its band), or the same for CLs+b."""
    values = values[values <= calculator.upper]
    tests = [tested(calculator, value) for value in values.tolist()]
    band = np.array([test.expected for test in tests]) * (1 if modified else _BAND_SHARES)
    return np.column_stack([values, [test.cls if modified else test.clsb for test in tests], band])


def range_warnings(
    calculator: Asymptotics, observed: float, expected: tuple[float, ...]
) -> list[str]:
    parameters, index, upper = calculator.model.parameters, calculator.index, calculator.upper
    warnings = parameters.beyond_file_range(index, observed, "The limit")
    if observed == upper:
        warnings.append(f"No value is excluded up to the bound {calculator.poi} = {upper:g}.")
    elif max(expected) == upper < math.inf:
        warnings.append(
            f"Part of the expected band rests on the bound {calculator.poi} = {upper:g}."
        )
    if observed < (lower := parameters.lower[index]):
        warnings.append(f"Every value down to the bound {calculator.poi} = {lower:g} is excluded.")
    if math.isinf(max(expected)):
        warnings.append("Part of the expected band is infinite: such data would exclude nothing.")
    return warnings


def _settled_root(profile: Profile, value: float) -> float:
    restarting(lambda: profile.settled(value))
    return profile.root_statistic(value)[0]


def asymptotic_test(
    model: Model,
    value: float,
    *,
    poi: str | None = None,
    statistic: str = "qtilde",
    asimov: str = "post-fit",
) -> HypothesisTest:
    return tested(Asymptotics(model, poi, statistic_named(statistic), asimov), value)


def tested(calculator: Asymptotics, value: float) -> HypothesisTest:
    statistic = calculator.statistic
    statistic.check(value)
    root = _settled_root(calculator.observed, value) if calculator.counts(value) else 0.0
    needs_asimov = statistic.side > 0 or (statistic.bounded and value > 0)
    asimov_root = _settled_root(calculator.background, value) if needs_asimov else 0.0
    log_clsb, log_clb = calculator.log_tails(root, asimov_root)
    p_value = math.exp(log_clsb)
    tails: dict[str, Any] = {}
    if statistic.side > 0:
        band = (math.exp(log_below(sigmas - asimov_root) - log_below(sigmas)) for sigmas in BAND)
        tails = {
            "cls": math.exp(log_clsb - log_clb),
            "clsb": p_value,
            "clb": math.exp(log_clb),
            "expected": tuple(band),
            "histograms": _histograms(calculator, root, asimov_root),
        }
    elif statistic.side == 0 and not (statistic.bounded and value == 0 and root > 0):
        p_value += below(-root)
    return HypothesisTest(
        method="cls-asymptotic" if tails else "asymptotic",
        poi=calculator.poi,
        value=value,
        observed_statistic=root**2,
        p_value=p_value,
        statistic=statistic.name,
        ensemble=calculator.ensemble,
        warnings=calculator.warnings(value),
        **tails,
    )


def _histograms(calculator: Asymptotics, root: float, asimov_root: float) -> Histograms | None:
    """The first bin holds the spike at zero."""
    if not math.isfinite(root + asimov_root):
        return None
    reach = asimov_root * (asimov_root + 6) if calculator.statistic.bounded else 0.0
    edges = np.linspace(0, max(1.1 * root**2, reach or (asimov_root + 3) ** 2), 61)
    deficits = [-math.inf, *(calculator.deficit(r, asimov_root) for r in np.sqrt(edges[1:]))]
    above = [[below(centre - deficit) for deficit in deficits] for centre in (0, asimov_root)]
    return Histograms(edges, *-np.diff(above))


def _discovery_root(profile: Profile) -> float:
    root = _settled_root(profile, 0.0)
    return math.inf if profile.model.impossible(profile.at(0.0).x, profile.data) else root


def asymptotic_significance(
    model: Model, *, poi: str | None = None, signal: float = 1.0, asimov: str = "post-fit"
) -> Significance:
    return significance_of(Asymptotics(model, poi, Q0, asimov), signal)


def significance_of(calculator: Asymptotics, signal: float) -> Significance:
    if not 0 < signal < math.inf:
        raise InputError(f"The expected signal must be positive, not {signal}.")
    warnings, expected = calculator.warnings(), None
    try:
        expected = _discovery_root(calculator.asimov_profile(signal))
    except InferenceError as error:
        warnings += (f"There is no expected significance. {error}",)
    z = _discovery_root(calculator.observed)
    return Significance(
        method="asymptotic",
        poi=calculator.poi,
        z=z,
        p_value=below(-z),
        observed_statistic=z**2,
        estimate=calculator.observed.estimate,
        signal=signal,
        expected=expected,
        statistic=Q0.name,
        ensemble=calculator.ensemble,
        warnings=warnings,
    )
