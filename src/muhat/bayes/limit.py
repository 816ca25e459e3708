"""Bayesian upper limits."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

from muhat.bayes.expected import Running
from muhat.bayes.integrate import QUADRATURE, SAMPLER, Goal, if_precise
from muhat.bayes.marginal import Curve
from muhat.bayes.prior_forms import PriorLike
from muhat.bayes.problem import NamedPriors, pose
from muhat.bayes.records import BayesianResult, observed_and_expected
from muhat.core.arrays import Floats
from muhat.core.files import PathLike
from muhat.core.records import Limit
from muhat.core.result import UNEXPORTED, Table
from muhat.model.model import Model


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BayesianLimit(Limit, BayesianResult):
    """`cl` is a credibility level. `toy_limits` are those of the pseudo-experiments."""

    signal: float | None = None
    expected_errors: tuple[float, ...] | None = None
    toy_limits: Floats | None = field(default=None, metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        band = self.expected and tuple(map(if_precise, self.expected, self.expected_errors or ()))
        return Limit.tables(replace(self, expected=band))

    def basis(self) -> str:
        toys = "" if self.toy_limits is None else f", {len(self.toy_limits):,} pseudo-experiments"
        injected = f" at {self.poi} = {self.signal:g}" if self.signal else ""
        return f"credibility, {self.provenance()}{toys}{injected}"


def _up_to_quantile(cl: float, curve: Curve) -> tuple[float, float]:
    return 0.0, curve.density.quantile(cl)


def limit_goal(cl: float, precision: float) -> Goal:
    return Goal(partial(_up_to_quantile, cl), precision, level=max(cl, 0.9))


def bayes_limit(
    model: Model,
    *,
    cl: float,
    poi: str | None = None,
    prior: PriorLike = None,
    priors: NamedPriors = None,
    precision: float = 0.01,
    seed: int | None = None,
    expected: bool = False,
    signal: float | None = None,
    toys: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    calculation: str | None = None,
) -> BayesianLimit:
    """The value below which the posterior has the probability `cl`. A `signal` implies a band."""
    problem, goal = pose(model, poi, prior, priors, least=0.0), limit_goal(cl, precision)
    signal = 0.0 if expected and signal is None else signal
    running = Running(seed, toys, workers, executor, store)
    integral, outcomes, fields = observed_and_expected(
        problem, goal, f"bayes limit {cl}", signal, 0.0, calculation, running
    )
    if outcomes:
        band, errors = outcomes.band, outcomes.band_errors
        fields["expected"] = band if toys else tuple(map(if_precise, band, errors))
        fields["expected_errors"] = errors
        fields["toy_limits"] = outcomes.values[:, 1]
    (_, value), (_, error) = integral.estimate(goal.summary)
    return BayesianLimit(cl=cl, observed=float(value), mc_error=float(error), **fields)


quadrature_limit = partial(bayes_limit, calculation=QUADRATURE)
sampled_limit = partial(bayes_limit, calculation=SAMPLER)
