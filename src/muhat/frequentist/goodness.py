"""Goodness of fit against the saturated model, overall and by channel."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, require_choice, require_precision
from muhat.core.files import PathLike
from muhat.core.fits import Effort, Region
from muhat.core.parameters import Values
from muhat.core.result import UNEXPORTED, Result, Table, number
from muhat.fitting.best import best_fit
from muhat.fitting.minimise import minimise_each
from muhat.frequentist.calculators.batch import TOY_EFFORT, TRIAL_TOYS, sufficient_effort
from muhat.frequentist.calculators.chooser import Unsuitable, choose, toys_asked_for
from muhat.frequentist.deviances import deviance_ties, deviances, large_count_laws
from muhat.frequentist.records import Basis, probability_cell
from muhat.model.model import Model
from muhat.toys.blocks import Job, Runner, block_size
from muhat.toys.sources import FREQUENTIST
from muhat.toys.weighted import WeightedToys, failure_warnings, plain

METHODS = ("auto", "asymptotic", "toys")
_FIRST_TOYS = 2000
# `precision` is reached for p-values down to this. Smaller ones get the same number of toys.
_SMALLEST_REFINED = 0.05


@dataclass(frozen=True)
class ChannelFit:
    """One channel's bins at the fit to all channels. `dof` is the mean deviance at large counts."""

    name: str
    bins: int
    deviance: float
    dof: float
    p_value: float
    mc_error: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GoodnessOfFit(Basis, Result):
    """`deviance` is the sum of any `channels` and `constraints`. `p_asymptotic` is from χ²(`dof`).

    `toy_deviances` has a row for each toy: the total, and then each channel's.
    """

    deviance: float
    dof: int
    p_value: float
    mc_error: float
    p_asymptotic: float
    constraints: float
    channels: tuple[ChannelFit, ...]
    toy_deviances: Floats | None = field(default=None, metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        p_value = probability_cell(self.p_value, self.mc_error)
        row = (self.method, number(self.deviance), str(self.dof), p_value, self.basis())
        header = ("method", "deviance", "dof", "p-value", "basis")
        rows: list[tuple[str, ...]] = [
            (c.name, str(c.bins), number(c.deviance, 4), f"{c.dof:.2f}", _p_cell(c))
            for c in self.channels
        ]
        if self.constraints:
            rows.append(("(constraints)", "", number(self.constraints, 4), "", ""))
        parts = Table("By channel", ("channel", "bins", "deviance", "dof", "p-value"), rows)
        return [Table("Goodness of fit", header, [row]), *([parts] if len(rows) > 1 else [])]


def _p_cell(channel: ChannelFit) -> str:
    p_value, error = channel.p_value, channel.mc_error
    return probability_cell(p_value, error) if error else number(p_value, 3)


@dataclass(frozen=True)
class _Calibration:
    """The p-value of the total and of each channel, with their errors."""

    method: str
    ensemble: str
    p_values: list[float]
    errors: list[float]
    rows: Floats | None = None
    failed: int = 0
    seed: int | None = None
    warnings: tuple[str, ...] = ()
    reason: str | None = None


def goodness_of_fit(
    model: Model,
    *,
    method: str = "auto",
    fixed: Values | None = None,
    precision: float | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> GoodnessOfFit:
    """How well the best fit describes the data. `fixed={"mu": 0}` tests the background alone.

    method: "auto" uses the χ² distribution ("asymptotic") only where it holds, else "toys".
    precision: the relative Monte Carlo error of the p-value to reach (default 2%).
    """
    require_choice("goodness-of-fit method", method, METHODS)
    require_precision(precision := 0.02 if precision is None else precision)
    region = model.region()
    for name in fixed or {}:
        region = region.fixing(model.parameters.where(name))
    best = best_fit(model, model.parameters.vector(fixed), model.data, region)
    x, laws = best.minimum.x, large_count_laws(model, best, region)
    if laws[0].dof < 1:
        raise InferenceError(
            "The free parameters can match every bin, so nothing is left to test. "
            "Fix one, such as the signal strength."
        )
    observed = _fitted_deviances(model, x, region, TOY_EFFORT, model.data[None])[0]
    by_formula = [law.p_value(value) for law, value in zip(laws, observed, strict=True)]
    holds = all(law.holds for law in laws)
    if model.impossible(x, model.data):
        raise InferenceError("Events were observed where the fit predicts none, so p = 0 exactly.")
    formula = _Calibration("asymptotic", "χ²", by_formula, [0.0] * len(laws))

    def checked_formula() -> _Calibration:
        if not holds:
            raise Unsuitable("The counts are too low for χ², or a bound is too near")
        return replace(formula, reason="The counts are large and no bound is near, so χ² holds.")

    def by_toys(allowance: float) -> _Calibration:
        block = partial(_toy_block, model, x, region)
        effort = sufficient_effort(lambda e: block(e, np.random.default_rng(0), TRIAL_TOYS)[:, 0])
        held = [f"{name}={x[model.parameters.where(name)].tolist()}" for name in fixed or {}]
        job = Job(("goodness", *held), partial(block, effort), block_size(model))
        advice = "The method 'asymptotic' is quick."
        with Runner(
            model, seed=seed, workers=workers, executor=executor, store=store, advice=advice
        ) as runner:
            return _by_toys(runner, job, observed - allowance, precision, toys)

    if method == "auto":
        allowance = deviance_ties(model, x, observed[0], laws[0].leverage).allowance
        found = choose(
            formulas=checked_formula if toys is None else toys_asked_for,
            toys=partial(by_toys, allowance),
            keeps_ties=allowance > 0,
        )
    elif method == "toys":
        found = by_toys(0.0)
    else:
        doubt = "The χ² distribution may not hold at these counts. The method 'auto' checks it."
        found = formula if holds else replace(formula, warnings=(doubt,))
    parts = zip(
        observed.tolist(), (law.dof for law in laws), found.p_values, found.errors, strict=True
    )
    total, *by_channel = parts
    channels = model.predictions if model.bins else ()
    penalty = total[0] - float(observed[1:].sum()) if channels else 0.0
    return GoodnessOfFit(
        method=found.method,
        deviance=total[0],
        dof=int(total[1]),
        p_value=total[2],
        mc_error=total[3],
        p_asymptotic=by_formula[0],
        constraints=penalty if penalty > 1e-7 else 0.0,
        channels=tuple(
            ChannelFit(channel.name, len(channel.observed), *part)
            for channel, part in zip(channels, by_channel, strict=True)
        ),
        statistic="saturated",
        ensemble=found.ensemble,
        toys=0 if found.rows is None else len(found.rows),
        failed_fits=found.failed,
        toy_deviances=found.rows,
        seed=found.seed,
        reason=found.reason,
        warnings=(*model.warnings, *model.remarks(x), *found.warnings),
    )


def _fitted_deviances(
    model: Model, x: Floats, region: Region, effort: Effort, datasets: Floats
) -> Floats:
    fits = minimise_each(model, np.tile(x, (len(datasets), 1)), datasets, region, effort)
    rows = deviances(model, fits.points, fits.values, datasets)
    rows[~fits.converged] = np.nan
    return rows


def _toy_block(
    model: Model,
    x: Floats,
    region: Region,
    effort: Effort,
    generator: np.random.Generator,
    size: int,
) -> Floats:
    datasets = model.draw(np.tile(x, (size, 1)), generator, auxiliary=True)
    return _fitted_deviances(model, x, region, effort, datasets)


def _by_toys(
    runner: Runner, job: Job, thresholds: Floats, precision: float, count: int | None
) -> _Calibration:
    stream = plain(job, len(thresholds))
    toys = WeightedToys(runner, [stream], thresholds.tolist(), count or _FIRST_TOYS, keep=True)
    if count is None:
        most = 1.1 * (1 / _SMALLEST_REFINED - 1) / precision**2
        toys.refine(lambda: toys.tail().relative_error / precision, most)
    tails = [toys.tail(column) for column in stream.columns]
    bounds = {
        f"No toy fits as badly as the data, so a p-value of {tail.probability:.2g} is only a bound."
        for tail in tails
        if tail.is_bound
    }
    return _Calibration(
        "toys",
        FREQUENTIST,
        [tail.probability for tail in tails],
        [tail.error for tail in tails],
        np.concatenate(toys.rows),
        toys.failed,
        runner.seed,
        (*bounds, *failure_warnings(toys.failed, toys.toys)),
    )
