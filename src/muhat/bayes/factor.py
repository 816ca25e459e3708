"""The Bayes factor for a signal, against its absence."""

import math
from dataclasses import dataclass, replace
from functools import partial

from muhat.bayes.integrate import Goal, MarginalIntegral, integrate
from muhat.bayes.laplace import Laplace
from muhat.bayes.marginal import Curve
from muhat.bayes.prior_forms import PriorLike
from muhat.bayes.priors import Prior
from muhat.bayes.problem import BayesProblem, NamedPriors, pose
from muhat.bayes.records import BayesianResult, common_fields
from muhat.core.errors import InferenceError, InputError
from muhat.core.records import WORST_ERROR
from muhat.core.result import Table, number, with_error
from muhat.model.model import Model
from muhat.toys.seeds import chosen_seed


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BayesFactor(BayesianResult):
    """`value` = ∫ L′ π dμ / L′(null). No prior gives more than `upper_bound` = L′(best) / L′(null).

    The logarithms stay finite where the factors overflow.
    """

    null: float
    value: float
    mc_error: float
    log_value: float
    upper_bound: float
    upper_bound_error: float
    log_upper_bound: float
    best: float

    def tables(self) -> list[Table]:
        bound = with_error(self.upper_bound, self.upper_bound_error)
        rows = [
            (
                "Bayes factor",
                with_error(self.value, self.mc_error),
                number(self.log_value),
                self.provenance(),
            ),
            (
                "upper bound",
                bound,
                number(self.log_upper_bound),
                f"L′({number(self.best, 4)}) / L′({self.null:g}), which no prior exceeds",
            ),
        ]
        title = f"Evidence for a signal, against {self.poi} = {self.null:g}"
        return [Table(title, ("", "value", "ln", "basis"), rows)]


def _log_factor(null: float, log_norm: float, curve: Curve) -> list[float]:
    return [curve.log_integral - log_norm - float(curve.log_at(null))]


def _log_ratio(null: float, curve: Curve) -> tuple[float, float, float]:
    best = curve.density.mode()
    ratio = float(curve.log_at(best) - curve.log_at(null))
    return ratio, ratio, best


def _shows_peak(integral: MarginalIntegral, null: float) -> bool:
    """Whether the posterior is L′ itself, from the null to well beyond its top."""
    prior, density = integral.prior, integral.curve().density
    fallen = density.heights[-1] < 0.1 * density.heights.max()
    return bool(
        prior.shape is None and prior.lower == null and fallen and integral.laplace.problem.linear
    )


def _flat_over_peak(integral: MarginalIntegral, null: float) -> BayesProblem:
    """The same problem under a flat prior that holds the null and the top of L′."""
    problem = integral.laplace.problem
    lower = min(
        problem.prior.lower if problem.linear else problem.region.bounds[0, problem.index], null
    )
    upper = problem.model.parameters.upper[problem.index] if problem.linear else problem.prior.upper
    widest = problem.under(Prior("flat", lower, max(float(upper), null)))
    laplace = Laplace(widest, far=2.0)
    low, high = (
        laplace.centre + side * 1.5 * reach
        for side, reach in zip((-1, 1), laplace.reach, strict=True)
    )
    known = integral.marginal.nodes
    low, high = (end if math.isfinite(end) else known[side] for end, side in ((low, 0), (high, -1)))
    return widest.under(widest.prior.within(min(low, null), max(high, null)))


def impossible_at(problem: BayesProblem, null: float) -> bool:
    """An empty template may still be filled by a variation, on either side."""
    start = problem.model.parameters.vector({problem.poi: null})
    varied = problem.region.fixing(problem.index).free & (start == 0)
    return all(
        problem.model.impossible(start + pull * varied, problem.data) for pull in (0.1, -0.1)
    )


def _exponential(logarithm: float) -> float:
    return math.exp(logarithm) if logarithm < 709 else math.inf


def bayes_factor(
    model: Model,
    *,
    prior: PriorLike = None,
    poi: str | None = None,
    priors: NamedPriors = None,
    null: float = 0.0,
    precision: float = 0.05,
    seed: int | None = None,
    calculation: str | None = None,
) -> BayesFactor:
    """How much likelier the data are with a signal drawn from `prior` than at the value `null`.

    prior: a proper prior, such as "uniform:0:10". The result depends on its range.
    priors: priors for nuisance parameters, by name.
    precision: the relative Monte Carlo error to reach.
    calculation: "quadrature" or "sampler". By default, quadrature where that is quick.
    """
    problem, seed = pose(model, poi, prior, priors), chosen_seed(seed)
    if prior is None or not problem.prior.proper:
        raise InputError(
            "A Bayes factor needs a proper prior, such as prior='uniform:0:10' (--prior), because "
            "it falls in proportion to the prior's range."
        )
    if not math.isfinite(null):
        raise InputError(f"null must be a finite number, not {null}.")
    if impossible_at(problem, null):
        raise InferenceError(
            f"The data are impossible at {problem.poi} = {null:g}, so the Bayes factor is infinite."
        )
    summary = partial(_log_factor, null, problem.prior.table[1])
    goal = Goal(summary, precision, level=0.9, relative=False, anchors=(null,))
    integral = integrate(problem, goal, calculation, seed)
    (log_value,), (error,) = integral.estimate(summary)
    goal = goal._replace(summary=partial(_log_ratio, null), smooth=True)
    peak = replace(integral, marginal=integral.marginal.smoothed())
    if not _shows_peak(integral, null) or peak.estimate(goal.summary)[1][0] > WORST_ERROR:
        peak = integrate(_flat_over_peak(integral, null), goal, calculation, seed)
    (log_bound, _, best), (bound_error, *_) = peak.estimate(goal.summary)
    value, bound = _exponential(log_value), _exponential(log_bound)
    return BayesFactor(
        null=null, value=value, mc_error=float(error and error * value), log_value=float(log_value),
        upper_bound=bound, upper_bound_error=float(bound_error and bound_error * bound),
        log_upper_bound=float(log_bound), best=float(best),
        **common_fields(integral, seed, edge=False),
    )  # fmt: skip
