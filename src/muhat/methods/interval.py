"""Two-sided intervals."""

from collections.abc import Mapping
from concurrent.futures import Executor

from muhat.core.files import PathLike
from muhat.core.levels import ONE_SIGMA
from muhat.core.records import Interval
from muhat.fitting.best import calibrated_for
from muhat.methods.dispatch import run_method
from muhat.model.model import Model

METHODS = {
    "auto": "frequentist.feldman_cousins.chosen_interval",
    "profile": "frequentist.profile_interval.profile_interval",
    "feldman-cousins": "frequentist.feldman_cousins.unified_interval",
    "feldman-cousins-asymptotic": "frequentist.feldman_cousins.asymptotic_unified_interval",
    "bayes": "bayes.interval.bayes_interval",
    "bayes-quadrature": "bayes.interval.quadrature_interval",
    "bayes-sampler": "bayes.interval.sampled_interval",
}


def interval(
    model: Model,
    *,
    method: str = "auto",
    cl: float = ONE_SIGMA,
    poi: str | None = None,
    prior: object = None,
    priors: Mapping[str, object] | None = None,
    central: bool = False,
    expected: bool = False,
    signal: float | None = None,
    precision: float | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> Interval:
    """An interval for the parameter of interest, or for any parameter named as `poi`.

    method: "auto" uses "profile" only where that covers, and "feldman-cousins" elsewhere.
    prior, priors: the Bayesian prior of the parameter of interest, and those of others by name.
    central: equal tails in place of the shortest Bayesian interval.
    expected: also the Bayesian interval expected if the parameter equals `signal`.
    precision: the relative Monte Carlo error to reach.
    """
    result: Interval = run_method(
        "interval", METHODS, method, calibrated_for(model, poi),
        cl=cl, poi=poi, prior=prior, priors=priors or None, central=central or None,
        expected=expected or None, signal=signal, precision=precision, toys=toys, seed=seed,
        workers=workers, executor=executor, store=store,
    )  # fmt: skip
    return result
