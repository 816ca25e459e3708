"""The significance of an excess from closed forms, exact sums or importance-sampled toys."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfcx

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.files import PathLike
from muhat.core.records import WORST_ERROR
from muhat.core.result import UNEXPORTED
from muhat.exact.normal import log_p_to_z
from muhat.exact.poisson import quantiles
from muhat.exact.tails import poisson_tails
from muhat.frequentist.calculators.asymptotic import Asymptotics, significance_of
from muhat.frequentist.calculators.chooser import Unsuitable, choose, toys_asked_for
from muhat.frequentist.calculators.known_background import known_background
from muhat.frequentist.calculators.problem import OVERWHELMING, Problem
from muhat.frequentist.calculators.sums import MOST_FOR_TEST, summed_outcomes
from muhat.frequentist.calculators.validity import significance_holds
from muhat.frequentist.records import Significance
from muhat.frequentist.statistics import Q0
from muhat.model.model import Model
from muhat.toys.blocks import Key, Runner, on_demand
from muhat.toys.mixture import Mixture, mixed_stream
from muhat.toys.sources import FREQUENTIST, PRIOR_PREDICTIVE, Ensemble
from muhat.toys.weighted import TIE, Distribution, WeightedToys, failure_warnings

_ADVICE = "The method 'asymptotic' is quick."
# Toys are drawn at these multiples of the estimate. The first is the hypothesis itself, which
# bounds the weights, and so guards against ways into the tail that the others miss.
_MULTIPLES = (0.0, 0.5, 0.85, 1.0, 1.2)
_PRECISION = 0.02  # on p, up to 2.5σ
_FIRST_TOYS, _MOST_TOYS, _MOST_FOR_EXPECTED = 2000, 200_000, 10_000
_UNKNOWN_ERROR = 0.25  # on p. Beyond it too few toys carry the sum for the error to be known.
_DEEP = 200.0  # beyond this q0, probabilities are scaled up so that they cannot underflow
_SMALLEST_SUMMED = {FREQUENTIST: 1e-200, PRIOR_PREDICTIVE: 1e-6}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CalibratedSignificance(Significance):
    """`p_error` is the Monte Carlo error of `p_value`, and `z_asymptotic` the formula's answer.

    `statistics` and `weights` are the distribution of q0 without signal.
    """

    p_error: float = 0.0
    z_asymptotic: float
    statistics: Floats | None = field(default=None, metadata=UNEXPORTED)
    weights: Floats | None = field(default=None, metadata=UNEXPORTED)


class _PValue(NamedTuple):
    log: float
    relative_error: float = 0.0
    distribution: Distribution | None = None

    @property
    def z(self) -> float:
        """Never negative, like the root of q0."""
        return log_p_to_z(self.log) if self.log < -math.log(2) else 0.0

    @property
    def z_error(self) -> float:
        """dZ = (p/φ(Z))·dp/p."""
        mills = math.sqrt(math.pi / 2) * float(erfcx(self.z / math.sqrt(2)))
        return mills * self.relative_error if self.z else 0.0


@dataclass
class _Calculations:
    """`formula` is the asymptotic result, from `calculator`, which the others revise."""

    problem: Problem
    calculator: Asymptotics
    formula: Significance
    runner: Callable[[], Runner]
    precision: float | None
    toys: int | None
    _drawn: list[WeightedToys] = field(default_factory=list)

    def closed_form(self) -> Significance:
        known = known_background(self.problem)

        def p_value(count: float) -> _PValue:
            # All counts up to the background tie at q0 = 0.
            excess = count > known.background
            return _PValue(poisson_tails(count, known.background).log_at_least if excess else 0.0)

        median = float(quantiles(0.5, self.formula.signal * known.signal + known.background))
        return self._revised(
            p_value(known.whole()),
            method="exact", ensemble=f"{FREQUENTIST}, exact sum", expected=p_value(median).z,
        )  # fmt: skip

    def at_large_counts(self) -> Significance:
        formula = self.formula
        try:
            return replace(formula, reason=significance_holds(self.problem))
        except Unsuitable:
            if not (self.problem.has_formulas and OVERWHELMING < formula.z < math.inf):
                raise
        note = f"Beyond {OVERWHELMING:g}σ the formula is not checked. The method 'toys' tries."
        reason = "The absence of signal is ruled out, however its tail is calculated."
        return replace(formula, reason=reason, warnings=(*formula.warnings, note))

    def by_sums(self) -> Significance:
        """The expected significance comes from toys even so."""
        problem = self.problem
        if math.isinf(self.formula.z):
            return self._with_expected(_PValue(-math.inf), exact=True)
        outcomes = summed_outcomes(problem, 0.0, MOST_FOR_TEST)
        p_value = float(outcomes.tails(problem.threshold(0.0))[0, 0])
        if p_value < _SMALLEST_SUMMED[problem.ensemble]:
            raise Unsuitable
        return self._with_expected(_PValue(math.log(p_value), 0.0, outcomes), exact=True)

    def by_toys(self) -> Significance:
        if math.isinf(self.formula.z):
            return self.by_sums()
        threshold, precision = self.problem.threshold(0.0), self.precision
        most = max(_MOST_TOYS, round(80 / (precision or _PRECISION) ** 2))
        # Far out, a large error on p is still a small one on Z.
        goal = precision or min(_PRECISION * max(1.0, threshold / 6.25), 0.8 * WORST_ERROR)
        self.runner().progress.expected = 3 * (self.toys or _FIRST_TOYS + round(1 / goal**2))
        return self._with_expected(self._tail(self.problem, ("observed",), threshold, goal, most))

    def _with_expected(self, observed: _PValue, exact: bool = False) -> Significance:
        expected, warnings = self.formula.expected, self.formula.warnings
        if expected is not None and expected < OVERWHELMING:
            try:
                expected = self._expected(self.formula.signal).z
            except InferenceError as error:
                warnings += (f"The expected significance is the asymptotic one. {error}",)
        toys, failed = (sum(getattr(each, n) for each in self._drawn) for n in ("toys", "failed"))
        return self._revised(
            observed,
            method="exact" if exact else "toys",
            ensemble=self.problem.ensemble + ", exact sum" * exact,
            expected=expected,
            warnings=(*warnings, *failure_warnings(failed, toys)),
            toys=toys,
            failed_fits=failed,
            seed=self.runner().seed,
        )

    def _expected(self, signal: float) -> _PValue:
        """The tail beyond the median statistic with signal, for an experiment that expects it."""
        truth = self.calculator.truth(signal)
        problem = self.problem.on_asimov(truth, "expected")
        toys = self._toys(problem, ("median", signal), truth[None], 0.0, 0.0)
        # The median is the least value that half of the toys do not exceed.
        median = float(toys.distributions[0].quantile(0.5 + 1e-9, 0)[0])
        threshold = median - problem.allowances(0.0, signal)(median)
        # The median itself is known to about 0.03 in Z.
        goal = 0.03 * max(math.sqrt(max(median, 0.0)), 1.0)
        return self._tail(problem, ("expected", signal), threshold, goal, _MOST_FOR_EXPECTED)

    def _toys(
        self, problem: Problem, key: Key, points: Floats, threshold: float, log_unit: float
    ) -> WeightedToys:
        """Toys drawn at all the points, and weighted for the first."""
        model, index, null = problem.model, problem.index, problem.truth(0.0)[None]
        start = points[len(points) // 2]
        statistics = partial(problem.for_toys(null, points), null, start=start)
        mixture = Mixture(Ensemble(problem.ensemble, model, index, points[0]), points)
        key = ("discovery", problem.ensemble, index, str(self.calculator.post_fit), *key)
        stream = mixed_stream(key, mixture, statistics, log_unit=log_unit)
        count = self.toys or _FIRST_TOYS
        self._drawn.append(WeightedToys(self.runner(), [stream], [threshold], count))
        return self._drawn[-1]

    def _tail(
        self, problem: Problem, key: Key, threshold: float, goal: float, most: int
    ) -> _PValue:
        """The likeliest way into the tail is along the profile of the data that set it."""
        if threshold <= TIE:
            return _PValue(0.0)
        estimate, log_unit = problem.asymptotics.observed.estimate, min(_DEEP - threshold, 0.0) / 2
        points = np.array([problem.truth(multiple * estimate) for multiple in _MULTIPLES])
        toys = self._toys(problem, key, points, threshold, log_unit)
        if not self.toys:
            toys.refine(lambda: toys.tail().relative_error / goal, most)
        if (tail := toys.tail()).relative_error > _UNKNOWN_ERROR:
            raise InferenceError(
                f"Too few of {toys.count:,} toys reach the tail to give its probability. "
                "Ask for more toys, or use the method 'asymptotic'."
            )
        shown = None if log_unit else toys.distributions[0]
        return _PValue(math.log(tail.probability) + log_unit, tail.relative_error, shown)

    def _revised(self, observed: _PValue, **changes: Any) -> CalibratedSignificance:
        # Z is never negative, so p = Φ(−Z) stops at a half, as the formula's does.
        p_value, shown = min(math.exp(observed.log), 0.5), observed.distribution
        found: dict[str, Any] = {
            "z": observed.z,
            "p_value": p_value,
            "mc_error": observed.z_error,
            "p_error": p_value * observed.relative_error * (p_value < 0.5),
            "z_asymptotic": self.formula.z,
            "statistics": shown and np.maximum(shown.values, 0),
            "weights": shown and shown.weights[0],
        }
        return CalibratedSignificance(**(vars(self.formula) | found | changes))


def _significance(
    freely: bool,
    model: Model,
    *,
    poi: str | None = None,
    signal: float = 1.0,
    asimov: str = "post-fit",
    ensemble: str = FREQUENTIST,
    precision: float | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> Significance:
    problem = Problem.related(model, poi, Q0, ensemble, keep_ties=freely)
    calculator = problem.asymptotics
    if asimov != "post-fit":
        calculator = Asymptotics(problem.model, problem.poi, Q0, asimov)
    formula = significance_of(calculator, signal)
    formula = replace(formula, warnings=tuple(dict.fromkeys(problem.warnings() + formula.warnings)))
    with on_demand(
        model, seed=seed, workers=workers, executor=executor, store=store, advice=_ADVICE
    ) as runner:
        ways = _Calculations(problem, calculator, formula, runner, precision, toys)
        if not freely:
            return ways.by_toys()
        if toys is not None:
            return choose(formulas=toys_asked_for, toys=ways.by_toys, keeps_ties=problem.keeps_ties)
        return choose(
            closed_form=ways.closed_form,
            formulas=ways.at_large_counts,
            sums=ways.by_sums,
            toys=ways.by_toys,
            keeps_ties=problem.keeps_ties,
        )


calibrated_significance, toy_significance = (partial(_significance, f) for f in (True, False))
