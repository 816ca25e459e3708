"""Integrate out the nuisance parameters, by quadrature or by sampling, and cut improper priors."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from muhat.bayes.diagnostics import Diagnostics
from muhat.bayes.laplace import Laplace
from muhat.bayes.marginal import Curve, Marginal, Summary
from muhat.bayes.priors import Prior
from muhat.bayes.problem import BayesProblem
from muhat.bayes.quadrature import MAX_NUISANCES, TooCostly, by_quadrature
from muhat.bayes.umbrella_sampling import UmbrellaSampling
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, require_choice, require_precision
from muhat.core.records import WORST_ERROR

QUADRATURE, SAMPLER = "quadrature", "sampler"
# A result is cutoff-sensitive if it moves this much between cutoffs at these multiples of a limit.
TOLERATED_SHIFT, NEAR_CUTOFF, FAR_CUTOFF = 0.01, 10.0, 1000.0
_MAX_SETTLINGS = 8  # a bulk that still grows with its cutoff by then has no end
# Laplace's approximation to a tail is trusted to within this factor.
_LAPLACE_DOUBT = 4.0
# Quadrature's budget: bins × evaluations for a binned model, and evaluations for any other.
_BINNED_BUDGET, _BUDGET, _FORCED = 1e9, 2e5, 20


class CutoffSensitive(InferenceError):
    """The result depends on where an improper prior is cut."""


class Goal(NamedTuple):
    """What is wanted of a posterior.

    `summary` gives the two ends of a range, whose length is the yardstick of `precision` and of
    the sensitivity to cutoffs. With `relative` false it gives numbers that are relative already.
    """

    summary: Summary
    precision: float
    level: float = 0.975  # the highest quantile that matters
    relative: bool = True
    smooth: bool = False  # whether it depends on the density's heights, and not only its integral
    anchors: tuple[float, ...] = ()  # where L′ must be known, however unlikely

    def yardstick(self, values: Floats) -> float:
        return float(values[1] - values[0]) if self.relative else 1.0


@dataclass(frozen=True)
class MarginalIntegral:
    """`prior` is the problem's, cut at the far cutoff if it is improper."""

    marginal: Marginal
    prior: Prior
    laplace: Laplace
    diagnostics: Diagnostics | None = None
    umbrellas: UmbrellaSampling | None = None

    @property
    def calculation(self) -> str:
        return QUADRATURE if self.diagnostics is None else SAMPLER

    @property
    def cutoff(self) -> float | None:
        return None if self.laplace.problem.prior.proper else self.prior.upper

    def curve(self) -> Curve:
        return self.marginal.curve(self.prior)

    def estimate(self, summary: Summary) -> tuple[Floats, Floats]:
        return self.marginal.estimate(self.prior, summary)


def if_precise(value: float, error: float) -> float:
    """NaN, which tables show as a dash, in place of a figure with too large an error."""
    return math.nan if error > WORST_ERROR * value else value


def cut(prior: Prior, bulk: tuple[float, float, float], factor: float) -> Prior:
    """An improper prior, cut at a multiple of the distance from its origin to the bulk's end."""
    if prior.proper:
        return prior
    low, centre, high = bulk
    origin = next((end for end in (prior.lower, prior.upper) if math.isfinite(end)), centre)
    origin = float(np.clip(origin, min(low, 0.0), max(high, 0.0)))
    return prior.within(
        origin - factor * (origin - low) if math.isinf(prior.lower) else prior.lower,
        origin + factor * (high - origin) if math.isinf(prior.upper) else prior.upper,
    )


def settled_bulk(
    marginal: Marginal, prior: Prior, bulk: tuple[float, float, float], level: float
) -> tuple[float, float, float]:
    """The bulk under the near cutoff, which in turn depends on it."""
    for _ in range(0 if prior.proper else _MAX_SETTLINGS):
        density = replace(marginal, cells=500).curve(cut(prior, bulk, NEAR_CUTOFF)).density
        low, centre, high = density.quantiles([1 - level, 0.5, level]).tolist()
        before, bulk = bulk, (low, centre, high)
        if abs((high - low) / (before[2] - before[0]) - 1) < TOLERATED_SHIFT:
            break
    return bulk


def _sensitive(laplace: Laplace, detail: str) -> CutoffSensitive:
    problem, prior = laplace.problem, laplace.problem.prior
    span = abs(laplace.centre) + max([4 * laplace.scale, *filter(math.isfinite, laplace.reach)])
    ends = {-1: prior.lower, 1: prior.upper}
    lower, upper = (
        end if math.isfinite(end) else float(f"{side * 5 * span:.1g}") for side, end in ends.items()
    )
    far = max((s * FAR_CUTOFF * span for s in ends if math.isinf(ends[s])), key=laplace.log_at)
    cause = f"the data do not rule out huge values of {problem.poi}"
    if names := laplace.culprits(far):
        cause = f"{', '.join(map(repr, names))} can remove or absorb the signal"
    return CutoffSensitive(
        f"Under the prior {prior.name!r} the result for {problem.poi} is cutoff-sensitive: "
        f"{detail}, because {cause}. Give a proper prior, such as "
        f"prior='uniform:{lower:g}:{upper:g}' (--prior), and quote it. "
        "prior_sensitivity shows the dependence."
    )


def _cut_safely(
    marginal: Marginal, laplace: Laplace, goal: Goal, tolerated: float = TOLERATED_SHIFT
) -> Prior:
    """The prior up to the far cutoff, if that makes little difference."""
    problem = laplace.problem
    if problem.prior.proper:
        return problem.prior
    bulk = laplace.bulk(marginal, goal.level)
    marginal = marginal.extrapolated(problem.prior, bulk[1])
    bulk = settled_bulk(marginal, problem.prior, bulk, goal.level)
    near, far = (cut(problem.prior, bulk, factor) for factor in (NEAR_CUTOFF, FAR_CUTOFF))
    first, last = (np.asarray(goal.summary(marginal.curve(prior))) for prior in (near, far))
    if (shift := np.abs(last - first)[:2].max() / goal.yardstick(first)) > tolerated:
        amount = f"by about {shift:.0%}" if shift < 1 else "without bound"
        detail = (
            f"it grows {amount} between cutoffs of {NEAR_CUTOFF:g} and {FAR_CUTOFF:,g} times it"
        )
        raise _sensitive(laplace, detail)
    return far


def survey(problem: BayesProblem) -> Laplace:
    laplace = Laplace(problem, 3 * FAR_CUTOFF)
    ends = problem.prior.lower, problem.prior.upper
    endless = [
        math.isinf(end) and math.isinf(r) for end, r in zip(ends, laplace.reach, strict=True)
    ]
    if any(endless) and not problem.prior.proper:
        raise _sensitive(laplace, "the likelihood does not fall")
    return laplace


def integrate(
    problem: BayesProblem, goal: Goal, calculation: str | None, seed: int
) -> MarginalIntegral:
    """By quadrature if that is quick, unless `calculation` says otherwise."""
    require_precision(goal.precision)
    goal = goal._replace(precision=min(goal.precision, WORST_ERROR))
    if calculation is not None:
        require_choice("calculation", calculation, (QUADRATURE, SAMPLER))
    count = len(problem.nuisances)
    if calculation == QUADRATURE and count > MAX_NUISANCES:
        raise InputError(
            f"Quadrature takes at most {MAX_NUISANCES} nuisance parameters, and there are {count}."
        )
    laplace = survey(problem)
    # Without nuisance parameters there is nothing to sample.
    if count <= MAX_NUISANCES and (calculation != SAMPLER or count == 0):
        forced = calculation == QUADRATURE or count == 0
        try:
            return _by_quadrature(laplace, goal, _FORCED if forced else 1)
        except TooCostly:
            if forced:
                raise
    return by_sampling(laplace, goal, seed)


def _by_quadrature(laplace: Laplace, goal: Goal, patience: float) -> MarginalIntegral:
    problem = laplace.problem
    widest = cut(problem.prior, laplace.bulk(laplace.marginal, goal.level), 2 * FAR_CUTOFF)
    budget = patience * _BUDGET
    if not problem.model.others:
        budget = patience * _BINNED_BUDGET / len(problem.data) / (1 if problem.linear else 10)
    marginal = by_quadrature(problem.under(widest), laplace, goal.anchors, budget)
    return MarginalIntegral(marginal, _cut_safely(marginal, laplace, goal), laplace)


def by_sampling(laplace: Laplace, goal: Goal, seed: int) -> MarginalIntegral:
    # A summary of heights needs the draws where the posterior has them.
    umbrellas = UmbrellaSampling(
        laplace, seed, max(goal.level, 0.9), tilted=goal.relative and not goal.smooth
    )
    prior = _cut_safely(umbrellas.marginal(), laplace, goal, _LAPLACE_DOUBT * TOLERATED_SHIFT)
    # A tail with this mass moves the result by a fraction of its error, even if misjudged.
    harmless = (1 - goal.level) * min(goal.precision, TOLERATED_SHIFT) / _LAPLACE_DOUBT
    for side, end in ((-1, prior.lower), (1, prior.upper)):
        while umbrellas.unsampled_mass(side, prior) > harmless:
            umbrellas.add(side, end)
    for anchor in goal.anchors:
        umbrellas.cover(anchor)

    def finished(marginal: Marginal) -> Marginal:
        return marginal.smoothed() if goal.smooth else marginal

    def shortfall(marginal: Marginal) -> float:
        values, errors = finished(marginal).estimate(prior, goal.summary)
        return float(errors[:2].max() / goal.yardstick(values) / goal.precision)

    diagnostics = umbrellas.refine(shortfall)
    marginal = finished(umbrellas.marginal())
    return MarginalIntegral(
        marginal, _cut_safely(marginal, laplace, goal), laplace, diagnostics, umbrellas
    )
