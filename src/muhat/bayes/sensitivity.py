"""How a Bayesian limit depends on the prior, and on where a flat prior is cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from muhat.bayes.integrate import FAR_CUTOFF, NEAR_CUTOFF, Goal, if_precise, integrate
from muhat.bayes.laplace import Laplace
from muhat.bayes.limit import bayes_limit
from muhat.bayes.marginal import Curve
from muhat.bayes.prior_forms import PriorLike
from muhat.bayes.problem import BayesProblem, NamedPriors, pose
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, require_level
from muhat.core.result import Result, Table, number, percent, with_error
from muhat.model.model import Model
from muhat.toys.seeds import chosen_seed

_MULTIPLES = np.array([1.5, 3, NEAR_CUTOFF, 30, 100, 300, FAR_CUTOFF])
MAX_CUTOFFS = 1000


@dataclass(frozen=True)
class LimitUnderPrior:
    """A limit, or the reason why this prior gives none."""

    prior: str
    limit: float | None
    mc_error: float = 0.0
    refusal: str | None = None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PriorSensitivity(Result):
    """`cutoff_limits[i]` is the limit under a flat prior from 0 to `cutoffs[i]`."""

    poi: str
    cl: float
    limits: tuple[LimitUnderPrior, ...]
    cutoffs: Floats
    cutoff_limits: Floats
    cutoff_errors: Floats

    def tables(self) -> list[Table]:
        by_prior = [
            (row.prior, with_error(row.limit, row.mc_error) if row.refusal is None else "none")
            for row in self.limits
        ]
        columns = zip(self.cutoffs, self.cutoff_limits, self.cutoff_errors, strict=True)
        by_cutoff = [
            (number(cutoff), with_error(if_precise(limit, error), error))
            for cutoff, limit, error in columns
        ]
        title = f"Upper limit on {self.poi} at {percent(self.cl)} credibility"
        return [
            Table(title, ("prior", "limit"), by_prior),
            Table("Against the cutoff of a flat prior", ("cutoff", "limit"), by_cutoff),
        ]


def _limits_below(cl: float, cutoffs: Floats, curve: Curve) -> Floats:
    return np.append(0.0, curve.density.quantiles(cl * curve.density.cdf(cutoffs)))


def _rough_limit(problem: BayesProblem, cl: float) -> float:
    laplace = Laplace(problem, far=NEAR_CUTOFF)
    if math.isinf(laplace.reach[1]) and not problem.prior.proper:
        return laplace.centre + 4 * laplace.scale
    return laplace.bulk(laplace.marginal, max(cl, 0.9))[2]


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def prior_sensitivity(
    model: Model,
    *,
    choices: Sequence[PriorLike] | None = None,
    cutoffs: Sequence[float] | None = None,
    cl: float = 0.95,
    poi: str | None = None,
    priors: NamedPriors = None,
    precision: float = 0.02,
    seed: int | None = None,
    calculation: str | None = None,
) -> PriorSensitivity:
    """The upper limit under several priors, and against the cutoff of a flat one.

    choices: priors to try. By default flat in the parameter, in its root and in its logarithm.
    cutoffs: by default from 1.5 to 1,000 times the limit.
    priors: priors for nuisance parameters, by name, which all rows share.
    """
    require_level(cl)
    problem, seed = pose(model, poi, None, priors, least=0.0), chosen_seed(seed)
    guess = _rough_limit(problem, cl)
    ends = np.array(
        [_rounded(c) for c in guess * _MULTIPLES] if cutoffs is None else cutoffs, float
    )
    if ends.ndim != 1 or not 0 < len(ends) <= MAX_CUTOFFS or not ((ends > 0) & (ends < 1e30)).all():
        raise InputError(f"Give from 1 to {MAX_CUTOFFS:,} cutoffs, each positive and finite.")
    if ends.min() <= problem.prior.lower:
        raise InputError(f"Cutoffs must lie above the lower bound of {problem.prior.lower:g}.")
    if cutoffs is None:
        ends = np.unique(np.minimum(ends, problem.prior.upper))
    if choices is None:
        high = min(_rounded(NEAR_CUTOFF * guess), problem.prior.upper)
        choices = ["flat", "sqrt", f"uniform:0:{high:g}", f"sqrt:0:{high:g}"]
        choices += [f"log:{high / span:g}:{high:g}" for span in (1e2, 1e4)]
    rows = []
    for prior in choices if isinstance(choices, list | tuple) else [choices]:
        try:
            found = bayes_limit(
                model, cl=cl, poi=poi, prior=prior, priors=priors, precision=precision, seed=seed,
                calculation=calculation,
            )  # fmt: skip
            rows.append(LimitUnderPrior(found.prior, found.observed, found.mc_error))
        except InferenceError as error:
            name = pose(model, poi, prior, priors, least=0.0).prior.name
            rows.append(LimitUnderPrior(name, None, refusal=str(error)))
    # The precision is that of the limit at the near cutoff. Farther ones get what comes with it.
    steering = np.append(min(NEAR_CUTOFF * guess, ends.max()), ends)
    goal = Goal(partial(_limits_below, cl, steering), precision, level=max(cl, 0.9))
    flat = problem.prior.within(0.0, float(ends.max()))
    limits, errors = integrate(problem.under(flat), goal, calculation, seed).estimate(goal.summary)
    refusals = tuple(row.refusal for row in rows if row.refusal)
    return PriorSensitivity(
        method="bayes", poi=problem.poi, cl=cl, limits=tuple(rows), cutoffs=ends,
        cutoff_limits=limits[2:], cutoff_errors=errors[2:], seed=seed,
        warnings=model.warnings + refusals,
    )  # fmt: skip
