"""Two-sided intervals."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from muhat.core.errors import InputError
from muhat.core.files import PathLike
from muhat.core.levels import ONE_SIGMA
from muhat.core.records import Interval
from muhat.core.result import Result, Table, percent
from muhat.fitting.best import calibrated_for
from muhat.methods.dispatch import run_method
from muhat.model.model import Model
from muhat.model.usage import Names, matching

METHODS = {
    "auto": "frequentist.feldman_cousins.chosen_interval",
    "profile": "frequentist.profile_interval.profile_interval",
    "feldman-cousins": "frequentist.feldman_cousins.unified_interval",
    "feldman-cousins-asymptotic": "frequentist.feldman_cousins.asymptotic_unified_interval",
    "bayes": "bayes.interval.bayes_interval",
    "bayes-quadrature": "bayes.interval.quadrature_interval",
    "bayes-sampler": "bayes.interval.sampled_interval",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Intervals(Result):
    """An interval for each of several parameters, by name. Each holds at `cl` on its own."""

    intervals: tuple[Interval, ...]

    def __getitem__(self, poi: str) -> Interval:
        return {interval.poi: interval for interval in self.intervals}[poi]

    def tables(self) -> list[Table]:
        tables = [interval.tables()[0] for interval in self.intervals]
        rows = [(i.poi, *table.rows[0]) for i, table in zip(self.intervals, tables, strict=True)]
        title = f"{percent(self.intervals[0].cl)} intervals"
        return [Table(title, ("parameter", *tables[0].header), rows)]

    def explanation(self) -> list[str]:
        return [f"{i.poi}: {line}" for i in self.intervals for line in i.explanation()]


def interval(
    model: Model,
    *,
    method: str = "auto",
    cl: float = ONE_SIGMA,
    poi: Names | None = None,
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
) -> Any:
    """An interval for the parameter of interest, or for any parameter named as `poi`.

    poi: with a list of names or globs, such as `model.pois`, the result holds each one's interval.
    method: "auto" uses "profile" only where that covers, and "feldman-cousins" elsewhere.
    prior, priors: the Bayesian prior of the parameter of interest, and those of others by name.
    central: equal tails in place of the shortest Bayesian interval.
    expected: also the Bayesian interval expected if the parameter equals `signal`.
    precision: the relative Monte Carlo error to reach.
    """

    def one(name: str | None, seed: int | None) -> Interval:
        result: Interval = run_method(
            "interval", METHODS, method, calibrated_for(model, name),
            cl=cl, poi=name, prior=prior, priors=priors or None, central=central or None,
            expected=expected or None, signal=signal, precision=precision, toys=toys, seed=seed,
            workers=workers, executor=executor, store=store,
        )  # fmt: skip
        return result

    if poi is None or isinstance(poi, str):
        return one(poi, seed)
    if not (names := matching("parameter", poi, model.parameters.labels)):
        raise InputError("poi is an empty list.")
    found = []
    for name in names:  # They share the first seed that any draws, so that it repeats them all.
        found.append(one(name, seed))
        seed = found[-1].seed if seed is None else seed
    notes = [f"{i.poi}: {note}" for i in found for note in i.warnings if note not in model.warnings]
    warnings = (*model.warnings, *notes)
    return Intervals(method=method, intervals=tuple(found), seed=seed, warnings=warnings)
