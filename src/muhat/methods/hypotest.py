"""Hypothesis tests."""

from concurrent.futures import Executor

from muhat.core.files import PathLike
from muhat.fitting.best import calibrated_for
from muhat.frequentist.records import HypothesisTest
from muhat.methods.dispatch import run_method
from muhat.model.model import Model

METHODS = {
    "cls": "frequentist.hypotest.chosen_test",
    **dict.fromkeys(
        ("cls-asymptotic", "asymptotic"), "frequentist.calculators.asymptotic.asymptotic_test"
    ),
    **dict.fromkeys(("cls-toys", "toys"), "frequentist.hypotest.toy_test"),
}


def hypotest(
    model: Model,
    value: float = 1.0,
    *,
    method: str = "cls",
    poi: str | None = None,
    statistic: str | None = None,
    ensemble: str | None = None,
    asimov: str | None = None,
    toys: int | None = None,
    precision: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    shard: str | tuple[int, int] | None = None,
) -> HypothesisTest:
    """Test one value of the parameter of interest.

    method: "cls" chooses between "cls-asymptotic", exact sums and "cls-toys".
    statistic: "qtilde" (the default), "q", "q0", "t", "ttilde", "lep" or "tevatron".
    toys: for each hypothesis. The default is 2,000, and more if `precision` asks for them.
    The other options are those of `limit`.
    """
    result: HypothesisTest = run_method(
        "test", METHODS, method, calibrated_for(model, poi), float(value),
        poi=poi, statistic=statistic, ensemble=ensemble, asimov=asimov, toys=toys, shard=shard,
        precision=precision, seed=seed, workers=workers, executor=executor, store=store,
    )  # fmt: skip
    return result
