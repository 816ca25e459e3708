"""The significance of an excess from closed forms, exact sums or importance-sampled toys."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfcx

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.files import PathLike
from muhat.core.model import Model
from muhat.core.result import UNEXPORTED
from muhat.ensembles.blocks import Job, Runner, block_size
from muhat.ensembles.sources import FREQUENTIST, PRIOR_PREDICTIVE, Ensemble
from muhat.exact.normal import log_p_to_z
from muhat.exact.poisson import quantiles
from muhat.exact.tails import poisson_tails
from muhat.fitting.profile import Profile, restarting
from muhat.frequentist.asymptotic import asymptotic_significance
from muhat.frequentist.batch import TIE, at_least, failure_warnings, statistic_values
from muhat.frequentist.known_background import known_background
from muhat.frequentist.mixture import Mixture
from muhat.frequentist.problem import Problem
from muhat.frequentist.records import Significance
from muhat.frequentist.statistics import Q0
from muhat.frequentist.sums import MOST_FOR_TEST, TooManyOutcomes, summed_outcomes
from muhat.frequentist.validity import OVERWHELMING, significance_holds

_ADVICE = "The method 'asymptotic' is quick."
# Toys are drawn at these multiples of the estimate. The first is the hypothesis itself, which
# bounds the weights, and so guards against ways into the tail that the others miss.
_MULTIPLES = (0.0, 0.5, 0.85, 1.0, 1.2)
_PRECISION = 0.02  # on p, up to 2.5σ
_FIRST_TOYS, _MOST_TOYS, _MOST_FOR_EXPECTED = 2000, 200_000, 10_000
_WORST_ERROR = 0.25  # on p. Beyond it too few toys carry the sum for the error to be known.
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
    statistics: Floats | None = None
    weights: Floats | None = None

    @property
    def z(self) -> float:
        """Never negative, like the root of q0."""
        return log_p_to_z(self.log) if self.log < -math.log(2) else 0.0

    @property
    def z_error(self) -> float:
        """dZ = (p/φ(Z))·dp/p."""
        mills = math.sqrt(math.pi / 2) * float(erfcx(self.z / math.sqrt(2)))
        return mills * self.relative_error if self.z else 0.0


class _Toys:
    """Tails of q0 without signal, for the observed data and for the median with signal."""

    def __init__(self, problem: Problem, runner: Runner) -> None:
        self.problem, self.runner, self.calculator = problem, runner, problem.asymptotics
        self.model, self.index, self.ensemble = problem.model, problem.index, problem.ensemble
        self.toys = self.failed = 0

    def observed(self, precision: float | None, toys: int | None) -> _PValue:
        threshold = self.problem.observed(0.0)
        most = max(_MOST_TOYS, round(80 / (precision or _PRECISION) ** 2))
        return self._tail(("observed",), self.calculator.observed, threshold, precision, toys, most)

    def expected(self, signal: float, toys: int | None) -> _PValue:
        source = Ensemble(self.ensemble, self.model, self.index, self.calculator.truth(signal))
        job = self._job(("median", signal), Mixture(source, source.truth[None]))
        values = self.runner.run(job, toys or _FIRST_TOYS)[:, 0]
        self._count(values)
        median = float(np.nanquantile(values, 0.5, method="inverted_cdf"))
        profile = self.calculator.asimov_profile(signal)
        # The median itself is known to about 0.03 in Z.
        precision = 0.03 * max(math.sqrt(median), 1.0)
        return self._tail(
            ("expected", signal), profile, median, precision, toys, _MOST_FOR_EXPECTED
        )

    def _job(self, key: tuple[Any, ...], mixture: Mixture) -> Job:
        key = ("discovery", self.ensemble, self.index, str(self.calculator.post_fit), *key)
        return Job(key, partial(_toy_block, mixture), block_size(self.model))

    def _count(self, values: Floats) -> None:
        self.toys, self.failed = self.toys + len(values), self.failed + int(np.isnan(values).sum())

    def _tail(
        self,
        key: tuple[Any, ...],
        profile: Profile,
        threshold: float,
        precision: float | None,
        toys: int | None,
        most: int,
    ) -> _PValue:
        """The likeliest way into the tail is along the profile of the data that set it."""
        if threshold <= TIE:
            return _PValue(0.0)
        points = restarting(
            lambda: np.array([profile.settled(m * profile.estimate).x for m in _MULTIPLES])
        )
        source = Ensemble(self.ensemble, self.model, self.index, points[0])
        job, count = self._job(key, Mixture(source, points)), toys or _FIRST_TOYS
        # Far out, a large error on p is still a small one on Z.
        goal = precision or min(_PRECISION * max(1.0, threshold / 6.25), _WORST_ERROR / 2)
        while True:
            values, log_weights = self.runner.run(job, count).T
            found = _weighted_tail(values, log_weights, threshold)
            if toys or found.relative_error <= goal or count == most:
                break
            growth = min(1.1 * (found.relative_error / goal) ** 2, 10)
            count = min(math.ceil(count * max(growth, 1.2)), most)
        self._count(values)
        if found.relative_error > _WORST_ERROR:
            raise InferenceError(
                f"Too few of {count:,} toys reach the tail to give its probability. "
                "Ask for more toys, or use the method 'asymptotic'."
            )
        return found


def _toy_block(mixture: Mixture, generator: np.random.Generator, size: int) -> Floats:
    model, index, truth = mixture.ensemble.model, mixture.ensemble.index, mixture.ensemble.truth
    datasets, log_weights = mixture.draw(generator, size)
    null = truth.copy()
    null[index] = 0
    start = mixture.points[len(mixture.points) // 2]
    values = statistic_values(model, Q0, index, null[None], datasets, start)
    return np.column_stack([values, log_weights[:, 0]])


def _weighted_tail(values: Floats, log_weights: Floats, threshold: float) -> _PValue:
    """The weights are scaled to the largest in the tail, since they can underflow."""
    beyond = values >= threshold - TIE
    scale = float(log_weights[beyond].max(initial=-math.inf))
    if scale == -math.inf:
        return _PValue(-math.inf, math.inf)
    tail = at_least(values, threshold, np.exp(np.minimum(log_weights - scale, 0)))
    log_p = min(scale + math.log(tail.probability), 0.0)
    return _PValue(log_p, tail.error / tail.probability, values, np.exp(log_weights) / len(values))


def _revised(formula: Significance, observed: _PValue, **changes: Any) -> CalibratedSignificance:
    # Z is never negative, so p = Φ(−Z) stops at a half, as the formula's does.
    p_value = min(math.exp(observed.log), 0.5)
    found: dict[str, Any] = {
        "z": observed.z,
        "p_value": p_value,
        "mc_error": observed.z_error,
        "p_error": p_value * observed.relative_error * (p_value < 0.5),
        "z_asymptotic": formula.z,
        "statistics": observed.statistics,
        "weights": observed.weights,
    }
    return CalibratedSignificance(**(vars(formula) | found | changes))


def _closed_form(formula: Significance, model: Model, index: int) -> Significance | None:
    if (known := known_background(model, index)) is None:
        return None

    def p_value(count: float) -> _PValue:
        # All counts up to the background tie at q0 = 0.
        excess = count > known.background
        return _PValue(poisson_tails(count, known.background).log_at_least if excess else 0.0)

    median = float(quantiles(0.5, formula.signal * known.signal + known.background))
    expected = p_value(median).z
    return _revised(
        formula,
        p_value(known.observed),
        method="exact",
        ensemble=f"{FREQUENTIST}, exact sum",
        expected=expected,
    )


def _summed(problem: Problem) -> _PValue | None:
    """None where the outcomes are too many, or the sum too coarse for a tail this small."""
    try:
        outcomes = summed_outcomes(problem, 0.0, MOST_FOR_TEST)
    except TooManyOutcomes:
        return None
    p_value = float(outcomes.tails(problem.observed(0.0), []).clsb[0])
    if p_value < _SMALLEST_SUMMED[problem.ensemble]:
        return None
    return _PValue(math.log(p_value), 0.0, outcomes.values, outcomes.signal)


def _calibrated(
    formula: Significance, toys: _Toys, precision: float | None, count: int | None, may_sum: bool
) -> Significance:
    """The expected significance comes from toys even where the observed one is a sum."""
    exact = _PValue(-math.inf) if math.isinf(formula.z) else None
    exact = exact or (_summed(toys.problem) if may_sum else None)
    observed = exact or toys.observed(precision, count)
    expected, warnings = formula.expected, formula.warnings
    if expected is not None and expected < OVERWHELMING:
        try:
            expected = toys.expected(formula.signal, count).z
        except InferenceError as error:
            warnings += (f"The expected significance is the asymptotic one. {error}",)
    return _revised(
        formula, observed,
        method="exact" if exact else "toys", ensemble=toys.ensemble + ", exact sum" * bool(exact),
        expected=expected, warnings=(*warnings, *failure_warnings(toys.failed, toys.toys)),
        toys=toys.toys, failed_fits=toys.failed, seed=toys.runner.seed,
    )  # fmt: skip


def calibrated_significance(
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
    choose: bool = True,
) -> Significance:
    """By toys, unless it may `choose` the formula where that holds, or an exact sum."""
    problem = Problem(model, poi, Q0.name, ensemble, asimov)
    formula = asymptotic_significance(model, poi=poi, signal=signal, asimov=asimov)
    if choose := choose and toys is None:
        if exact := _closed_form(formula, model, problem.index):
            return exact
        if significance_holds(problem):
            return formula
        if problem.has_formulas and OVERWHELMING < formula.z < math.inf:
            note = f"Beyond {OVERWHELMING:g}σ the formula is not checked. The method 'toys' tries."
            return replace(formula, warnings=(*formula.warnings, note))
    with Runner(
        model, seed=seed, workers=workers, executor=executor, store=store, advice=_ADVICE
    ) as runner:
        runner.progress.expected = (
            3 * toys if toys else _FIRST_TOYS + round(3 / (precision or _PRECISION) ** 2)
        )
        return _calibrated(formula, _Toys(problem, runner), precision, toys, choose)


toy_significance = partial(calibrated_significance, choose=False)
