"""Exact sums over the outcomes of a binned model, where they are few."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import product

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, ndtr, xlogy

from muhat.core.arrays import Floats, Ints
from muhat.core.parameters import Poisson
from muhat.exact import poisson
from muhat.frequentist.calculators.chooser import Unsuitable
from muhat.frequentist.calculators.known_background import known_background
from muhat.frequentist.calculators.problem import Problem
from muhat.frequentist.exclusion import NEAR_ZERO, Limits, Rule, tails_of
from muhat.model.constraints import prior_quantiles
from muhat.model.model import Model
from muhat.toys.sources import PRIOR_PREDICTIVE, Ensemble
from muhat.toys.weighted import Distribution

# A limit sums some fifty times, and a test once.
MOST_FOR_LIMIT, MOST_FOR_TEST = 3000, 100_000
_NEGLIGIBLE = 21.0  # outcomes this far below the likeliest in ln P are left out
_PRIOR_NODES = {1: 401, 2: 61}  # by the number of nuisances that are integrated
_LARGEST_COUNT = 1e6


class TooManyOutcomes(Unsuitable):
    """The outcomes are continuous, or too many to sum."""


def _log_poisson(counts: Floats, means: Floats) -> Floats:
    return np.asarray(xlogy(counts, means) - means - gammaln(counts + 1))


def _likely_counts(low: float, high: float, depth: float, most: int) -> Floats:
    """All the counts within `depth` of the likeliest in ln P, for means between two values."""
    first = max(math.floor(low - math.sqrt(2 * depth * low)), 0)
    last = math.ceil(high + math.sqrt(2 * depth * high) + 2 * depth / 3) if high > 0 else 0
    if last - first > most:
        raise TooManyOutcomes
    return np.arange(first, last + 1, dtype=float)


def _poisson_outcomes(means: Floats, depth: float, most: int) -> tuple[Floats, Floats]:
    """Rows of independent counts, and their probabilities."""
    rows, falls, peak = np.zeros((1, 0)), np.zeros(1), 0.0
    for mean in means.tolist():
        counts = _likely_counts(mean, mean, depth, most)
        logs = _log_poisson(counts, np.array(mean))
        peak += logs.max()
        if len(falls) * len(counts) > 100 * most:
            raise TooManyOutcomes
        joint = falls[:, None] + (logs.max() - logs)
        old, new = np.nonzero(joint < depth)
        if len(old) > most:
            raise TooManyOutcomes
        rows, falls = np.column_stack([rows[old], counts[new]]), joint[old, new]
    return rows, np.exp(peak - falls)


def _averaged_outcomes(
    model: Model, source: Ensemble, bins: Ints, most: int
) -> tuple[Floats, Floats]:
    """The same, averaged over the priors by the trapezoid rule in their normal scores."""
    drawn = np.flatnonzero(source.drawn())
    if (
        not model.bins
        or len(drawn) not in _PRIOR_NODES
        or len(bins) > 2
        or model.description.correlations
    ):
        raise TooManyOutcomes
    line = np.linspace(-6, 6, _PRIOR_NODES[len(drawn)])
    scores = np.array(list(product(line, repeat=len(drawn))))
    points = np.tile(source.truth, (len(scores), 1))
    for p, column in zip(drawn, scores.T, strict=True):
        points[:, p] = prior_quantiles(model.parameters.flat[p], ndtr(column))
    means, weights = (
        model.bin_means(points)[:, np.searchsorted(model.bins.entries, bins)],
        np.exp(-0.5 * (scores**2).sum(axis=1)),
    )
    valid = (means >= 0).all(axis=1)
    # The rule is accurate only where nothing cuts the prior, and the counts blur its nodes.
    roots = np.sqrt(np.abs(means)).reshape(*[len(line)] * len(drawn), -1)
    jump = max(np.abs(np.diff(roots, axis=axis)).mean() for axis in range(len(drawn)))
    if weights[~valid].sum() > 1e-6 * weights.sum() or jump > 0.3:
        raise TooManyOutcomes
    kept = valid & (weights > 1e-9)
    means, weights = means[kept], weights[kept] / weights[kept].sum()
    axes = [_likely_counts(mean.min(), mean.max(), _NEGLIGIBLE, most) for mean in means.T]
    if math.prod(map(len, axes)) > most or max(map(len, axes)) > 2000:
        raise TooManyOutcomes
    first, *rest = (np.exp(_log_poisson(n, m[:, None])) for n, m in zip(axes, means.T, strict=True))
    table = (first.T * weights) @ rest[0] if rest else weights @ first
    return np.array(list(product(*axes))), table.ravel()


def _varying_counts(problem: Problem) -> tuple[Model, Ints]:
    """The entries of a data set that the statistic depends on, which must all be counts."""
    model = problem.model
    if model.bins is None:
        raise TooManyOutcomes
    free, flat = model.region().fixing(problem.index).free, model.parameters.flat
    bins, null = model.bins.entries, problem.truth(0.0)
    if not free.any() and not model.parameters.choices:
        signal = null.copy()
        signal[problem.index] = problem.asymptotics.observed.scale
        bins = bins[np.not_equal(*model.bin_means(np.array([signal, null])))]
    constrained = [p for p in np.flatnonzero(free) if flat[p].constraint is not None]
    if flat[problem.index].constraint is not None:
        raise TooManyOutcomes
    if problem.ensemble == PRIOR_PREDICTIVE:
        return model, bins
    if not all(isinstance(flat[p].constraint, Poisson) for p in constrained):
        raise TooManyOutcomes
    return model, np.append(bins, model.assembly.bins + np.array(constrained, dtype=int))


def summed_outcomes(problem: Problem, value: float, most: int) -> Distribution:
    """Every outcome that matters to a test of `value`, under that and under no signal."""
    model, entries = _varying_counts(problem)
    tested, values, weights = problem.truth(value)[None], [], []
    # The further the data lie in a tail, the rarer the outcomes that matter.
    reaches = {0.0: problem.deficit**2} if problem.statistic.side > 0 else {}
    reaches[value] = min(max(problem.observed(value), problem.deficit**2), 1200.0)
    for hypothesis, reach in reaches.items():
        source = problem.source(hypothesis)
        if source.drawn().any():
            if problem.deficit > 3:
                raise TooManyOutcomes
            counts, probabilities = _averaged_outcomes(model, source, entries, most)
        else:
            means = model.asimov(source.truth)[entries]
            counts, probabilities = _poisson_outcomes(means, _NEGLIGIBLE + reach / 2, most)
        datasets = np.tile(problem.data, (len(counts), 1))
        datasets[:, entries] = counts
        found = problem.values(tested, datasets, source.truth)[:, 0]
        fitted = ~np.isnan(found)
        if probabilities[~fitted].sum() > 1e-9:
            raise TooManyOutcomes
        values.append(found[fitted])
        weights.append(np.outer([hypothesis == value, hypothesis == 0], probabilities[fitted]))
    return Distribution(np.concatenate(values), np.hstack(weights)[None])


def summed_limits(
    problem: Problem, rule: Rule, guesses: Floats, levels: Sequence[float], scale: float
) -> Limits:
    @cache
    def probabilities(value: float) -> Floats:
        outcomes = summed_outcomes(problem, value, MOST_FOR_LIMIT)
        seen.append(value)
        tails = tails_of(outcomes, problem.threshold(value), levels, problem.allowances(value))
        return rule.probability(tails)[0]

    def limit(row: int) -> float:
        def excess(value: float) -> float:
            return float(rule.excess(probabilities(value))[row])

        while excess(max(seen)) < 0:
            if max(seen) > 1e3 * scale + 10 * guesses[0]:
                raise TooManyOutcomes
            if max(seen) >= upper:
                return upper
            probabilities(min(1.3 * max(seen), upper))
        while not (allowed := [value for value in seen if excess(value) < 0]):
            if min(seen) < 0.1 * NEAR_ZERO * scale:
                return 0.0
            probabilities(min(seen) / 2)
        low = max(allowed)
        high = min(value for value in seen if value > low)
        return float(brentq(excess, low, high, xtol=(1e-3 if row else 1e-6) * low))

    seen: list[float] = []
    upper = problem.asymptotics.upper
    # The largest signal has the most outcomes, so it is tried first.
    probabilities(max(guesses[np.isfinite(guesses)].max(), scale))
    values = [limit(row) if guess < math.inf else guess for row, guess in enumerate(guesses)]
    table = np.array([[value, *probabilities(value)] for value in sorted(seen)])
    return Limits(
        calculation="exact",
        values=np.array(values),
        curve=table[:, :2],
        expected_curves=np.delete(table, 1, axis=1),
    )


def single_count_limits(problem: Problem, rule: Rule, levels: Sequence[float]) -> Limits:
    """The closed forms, if the model is one count with a known background and signal."""
    count, signal, background = known_background(problem)
    if max(background, count) > _LARGEST_COUNT or rule.cl <= 0.5:
        raise Unsuitable
    # A fractional count is as extreme as the last outcome at or below it.
    counts = np.append(math.floor(count + 1e-9), poisson.quantiles(levels, background))
    upper = poisson.cls_upper if rule.modified else poisson.classical_upper
    return Limits(
        calculation="exact",
        values=np.minimum(upper(counts, background, rule.cl) / signal, problem.asymptotics.upper),
        trace=partial(_count_curves, counts, signal, background, rule.modified),
    )


def _count_curves(
    counts: Floats, signal: float, background: float, modified: bool, values: Floats
) -> Floats:
    """Rows of μ, and CLs or CLs+b for each count."""
    tests = [
        [poisson.counting_cls(n, signal=signal * mu, background=background) for n in counts]
        for mu in values
    ]
    rows = [[test.cls if modified else test.clsb for test in row] for row in tests]
    return np.column_stack([values, rows])
