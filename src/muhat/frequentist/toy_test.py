"""A test of one value, by formulas, exact sums or toys."""

from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from muhat.core.errors import InferenceError
from muhat.core.files import PathLike
from muhat.core.model import Model
from muhat.core.records import BAND
from muhat.ensembles.blocks import Runner
from muhat.ensembles.executors import require_toys
from muhat.ensembles.shards import Shard, StoredToys, require_shard_options, run_shard
from muhat.frequentist.asymptotic import tested
from muhat.frequentist.batch import failure_warnings
from muhat.frequentist.plans import grid_plan
from muhat.frequentist.pool import Pool
from muhat.frequentist.problem import Problem
from muhat.frequentist.records import Histograms, HypothesisTest
from muhat.frequentist.saddles import NoSaddle
from muhat.frequentist.sums import MOST_FOR_TEST, TooManyOutcomes, summed_outcomes
from muhat.frequentist.tails import Tails
from muhat.frequentist.validity import approximate_tests

_LEVELS = ndtr(BAND).tolist()
_DEFAULT_TOYS, _MOST_TOYS = 2000, 1_000_000


def _test(
    choose: bool,
    model: Model,
    value: float,
    *,
    poi: str | None = None,
    statistic: str = "qtilde",
    ensemble: str | None = None,
    asimov: str = "post-fit",
    toys: int | None = None,
    precision: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    shard: Shard | None = None,
) -> HypothesisTest | StoredToys:
    problem = Problem(model, poi, statistic, ensemble, asimov)
    problem.statistic.check(value)
    if toys is not None:
        require_toys(toys)
    if shard is not None:
        require_shard_options(shard, toys=toys, seed=seed, store=store)
    elif store is None or toys is None:
        if choose and (found := _at_large_counts(problem, value)):
            return found
        if choose or toys is None:
            with suppress(TooManyOutcomes):
                outcomes = summed_outcomes(problem, value, MOST_FOR_TEST)
                tails = outcomes.tails(problem.observed(value), _LEVELS)
                shown = outcomes.histograms(outcomes.edges(problem.observed(value)))
                return _result(problem, value, shown, tails, None)
    plan, count = grid_plan(problem, [value]), toys or _DEFAULT_TOYS
    advice = "For a quick, approximate answer use the method cls-asymptotic."
    with Runner(
        model, seed=seed, workers=workers, executor=executor, store=store, advice=advice
    ) as runner:
        if shard is not None and store is not None:
            return run_shard(runner, plan.requests(count), shard, store)
        pool = Pool(plan, runner, toys or plan.whole_blocks(count), _LEVELS)
        precise = bool(toys) or precision is None or _refined(pool, precision)
    tails, error = Tails(*np.array(pool.tails)[:, 0, :, 0]), _headline(pool)[1]
    warnings = failure_warnings(pool.failed, pool.toys)
    if not precise:
        warnings.append(f"{pool.count:,} toys for each hypothesis did not reach the precision.")
    if tails.clsb[0] == 0:
        error = 1 / pool.count
        warnings.append(f"No toy was as extreme as the data: the p-value is below {3 * error:.1g}.")
    counts = {"toys": pool.toys, "failed_fits": pool.failed, "seed": runner.seed, "mc_error": error}
    return _result(problem, value, pool.histograms(0), tails, counts, warnings)


def _at_large_counts(problem: Problem, value: float) -> HypothesisTest | None:
    if not (large := approximate_tests(problem)):
        return None
    formulas = tested(problem.asymptotics, value)
    if not large.corrected:
        return replace(formulas, warnings=(*formulas.warnings, *large.notes))
    try:
        tails = large.corrected.tails(value)
    except NoSaddle:
        return None
    if not tails.clb[0] > 0:
        return formulas
    return replace(
        formulas, method="cls-saddlepoint", ensemble=f"{problem.ensemble}, saddle points",
        p_value=float(tails.clsb[0]), **_cls_fields(tails),
    )  # fmt: skip


def _cls_fields(tails: Tails) -> dict[str, Any]:
    cls, *band = tails.cls.tolist()
    clsb, clb = float(tails.clsb[0]), float(tails.clb[0])
    return {"cls": cls, "clsb": clsb, "clb": clb, "expected": tuple(band)}


def _refined(pool: Pool, precision: float) -> bool:
    """Add toys, and say whether they reached the precision."""
    while True:
        estimate, error = _headline(pool)
        if error <= precision * estimate or pool.count >= _MOST_TOYS:
            return error <= precision * estimate
        growth = min(1.1 * (error / (precision * estimate)) ** 2, 10) if estimate > 0 else 10
        pool.extend(pool.plan.whole_blocks(min(pool.count * np.fmax(growth, 1.2), _MOST_TOYS)))


def _headline(pool: Pool) -> tuple[float, float]:
    """CLs if there is one, else the p-value; and its error."""
    has_cls = pool.plan.problem.statistic.side > 0
    estimate, error = pool.estimate(lambda tails: (tails.cls if has_cls else tails.clsb)[:, 0, 0])
    return float(estimate), float(np.nan_to_num(error, nan=1.0))


def _result(
    problem: Problem,
    value: float,
    shown: Histograms,
    tails: Tails,
    toys: dict[str, Any] | None,
    warnings: list[str] | None = None,
) -> HypothesisTest:
    method, fields, observed = "toys" if toys else "exact", toys or {}, problem.observed(value)
    if has_cls := problem.statistic.side > 0:
        if tails.clb[0] == 0:
            raise InferenceError("No background toy resembles the data. Ask for more toys.")
        method, fields = f"cls-{method}", fields | _cls_fields(tails)
    return HypothesisTest(
        method=method,
        poi=problem.poi,
        value=value,
        observed_statistic=observed,
        p_value=float(tails.clsb[0]),
        statistic=problem.statistic.name,
        ensemble=problem.ensemble + ("" if toys else ", exact sum"),
        histograms=shown if has_cls else replace(shown, background=None),
        warnings=(*problem.asymptotics.warnings(value), *(warnings or ())),
        **fields,
    )


chosen_test, toy_test = partial(_test, True), partial(_test, False)
