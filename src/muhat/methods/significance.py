"""Significances."""

from concurrent.futures import Executor

from muhat.core.files import PathLike
from muhat.fitting.best import calibrated_for
from muhat.frequentist.records import Significance
from muhat.methods.dispatch import run_method
from muhat.model.model import Model

METHODS = {
    "auto": "frequentist.discovery.calibrated_significance",
    "asymptotic": "frequentist.calculators.asymptotic.asymptotic_significance",
    "toys": "frequentist.discovery.toy_significance",
}


def significance(
    model: Model,
    *,
    method: str = "auto",
    poi: str | None = None,
    signal: float = 1.0,
    asimov: str | None = None,
    ensemble: str | None = None,
    precision: float | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> Significance:
    """The significance of an excess, and the one expected if the parameter equals `signal`.

    method: "auto" uses the asymptotic formula only where it holds, else an exact sum or toys.
    ensemble: "frequentist" (the default) or "prior-predictive".
    precision: the relative Monte Carlo error of the p-value to reach. The default is 2% up to
    2.5σ, and rises to 8% at 5σ.
    """
    result: Significance = run_method(
        "significance", METHODS, method, calibrated_for(model, poi),
        poi=poi, signal=signal, asimov=asimov, ensemble=ensemble, precision=precision, toys=toys,
        seed=seed, workers=workers, executor=executor, store=store,
    )  # fmt: skip
    return result
