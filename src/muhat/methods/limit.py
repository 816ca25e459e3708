"""Upper limits."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

from muhat.core.files import PathLike
from muhat.core.records import Limit
from muhat.fitting.best import calibrated_for
from muhat.methods.dispatch import run_method
from muhat.model.model import Model

METHODS = {
    "cls": "frequentist.limits.cls_limit",
    "cls-toys": "frequentist.limits.cls_toys",
    "cls-asymptotic": "frequentist.calculators.asymptotic.asymptotic_limit",
    "clsb": "frequentist.limits.clsb_limit",
    "clsb-toys": "frequentist.limits.clsb_toys",
    "clsb-asymptotic": "frequentist.limits.clsb_asymptotic",
    "pcl": "frequentist.limits.pcl_limit",
    "pcl-toys": "frequentist.limits.pcl_toys",
    "pcl-asymptotic": "frequentist.limits.pcl_asymptotic",
    "classical": "frequentist.limits.clsb_limit",
    "power-constrained": "frequentist.limits.pcl_limit",
    "bayes": "bayes.limit.bayes_limit",
    "bayes-quadrature": "bayes.limit.quadrature_limit",
    "bayes-sampler": "bayes.limit.sampled_limit",
}


def limit(
    model: Model,
    *,
    method: str = "cls",
    cl: float = 0.95,
    poi: str | None = None,
    statistic: str | None = None,
    ensemble: str | None = None,
    asimov: str | None = None,
    prior: object = None,
    priors: Mapping[str, object] | None = None,
    expected: bool | None = None,
    signal: float | None = None,
    grid: Sequence[float] | None = None,
    toys: int | None = None,
    precision: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    shard: str | tuple[int, int] | None = None,
) -> Limit:
    """An upper limit on the parameter of interest. None means the method's default.

    method: "cls", "clsb" (classical), "pcl" (power-constrained) or "bayes". The first three choose
        between formulas, exact sums and toys; add "-asymptotic" or "-toys" to decide that.
    statistic: "qtilde" (the default), "q", "lep" or "tevatron".
    ensemble: "frequentist" (the default) or "prior-predictive".
    asimov: "post-fit" (the default) or "pre-fit".
    prior: a string such as "uniform:0:10", or a frozen SciPy distribution. The default is flat.
    priors: priors for nuisance parameters, by name.
    expected: whether to find the expected band. The default is yes, except for "bayes".
    signal: the signal injected into the pseudo-experiments of a Bayesian expected limit.
    grid: values at which to draw toys, in place of the search.
    toys: the number of pseudo-experiments for each hypothesis.
    precision: the relative Monte Carlo error to reach.
    workers, executor: a number of threads (default: all cores), or any Executor.
    store: a file that keeps finished toys, so that an interrupted run resumes.
    shard: "i/n" runs only that share of a grid's toys into `store`, and reports on that.
    """
    result: Limit = run_method(
        "limit", METHODS, method, calibrated_for(model, poi),
        cl=cl, poi=poi, statistic=statistic, ensemble=ensemble, asimov=asimov,
        grid=grid, shard=shard,
        prior=prior, priors=priors, expected=expected, signal=signal, toys=toys,
        precision=precision, seed=seed, workers=workers, executor=executor, store=store,
    )  # fmt: skip
    return result
