"""CLs, classical and power-constrained limits, by formulas, exact sums or toys."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.files import PathLike
from muhat.core.model import Model
from muhat.core.records import BAND
from muhat.ensembles.blocks import Runner
from muhat.ensembles.executors import require_toys
from muhat.ensembles.shards import Shard, StoredToys, require_shard_options, run_shard
from muhat.frequentist.asymptotic import range_warnings, traced
from muhat.frequentist.batch import failure_warnings
from muhat.frequentist.crossings import EXPECTED, OBSERVED, crossings, curves
from muhat.frequentist.plans import grid_plan
from muhat.frequentist.pool import Pool
from muhat.frequentist.problem import Problem
from muhat.frequentist.records import FrequentistLimit
from muhat.frequentist.rules import Limits, Rule, asymptotic_clsb
from muhat.frequentist.sums import TooManyOutcomes, single_count_limits, summed_limits
from muhat.frequentist.toy_search import DEFAULT_PRECISION, ToySearch
from muhat.frequentist.validity import approximate_cls

MINIMUM_POWER = 0.16
_MOST_GRID_VALUES = 200


def _limit(
    family: str,
    calculation: str | None,
    model: Model,
    *,
    cl: float,
    poi: str | None = None,
    statistic: str = "qtilde",
    ensemble: str | None = None,
    asimov: str = "post-fit",
    expected: bool = True,
    grid: Sequence[float] | None = None,
    toys: int | None = None,
    precision: float = DEFAULT_PRECISION,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    shard: Shard | None = None,
) -> FrequentistLimit | StoredToys:
    """`calculation` is "asymptotic", "toys", or None to choose."""
    problem, rule = Problem(model, poi, statistic, ensemble, asimov), Rule(family == "cls", cl)
    _check(problem, calculation, toys)
    levels = [*ndtr(BAND).tolist() * expected, *[MINIMUM_POWER] * (family == "pcl")]
    advice = f"For a quick, approximate answer use the method {family}-asymptotic."
    new_runner = partial(
        Runner, model, seed=seed, workers=workers, executor=executor, store=store, advice=advice
    )
    result = partial(_result, problem, family, cl, expected)
    if shard is not None:
        require_shard_options(shard, grid=grid, toys=toys, seed=seed, store=store)
    if grid is not None and calculation != "asymptotic":
        plan, toys = grid_plan(problem, _checked_grid(grid)), toys or 1000
        with new_runner() as runner:
            if shard is not None and store is not None:
                return run_shard(runner, plan.requests(toys), shard, store)
            return result("toys", _on_grid(Pool(plan, runner, toys, levels), rule), runner.seed)
    may_sum = calculation is None or (calculation == "toys" and toys is None)
    if may_sum and (closed := single_count_limits(problem, rule, levels)):
        return result("exact", closed)
    observed, band = problem.asymptotics.limits(cl)
    formulas = np.array([observed, *band * expected])
    guesses = formulas if rule.modified else asymptotic_clsb(problem.asymptotics, cl, levels)
    large = approximate_cls(problem, cl, formulas) if calculation is None else None
    if large and large.corrected and rule.modified:
        return result("saddlepoint", Limits(large.limits, trace=large.corrected.trace))
    if calculation == "asymptotic" or (large and not large.corrected):
        trace = partial(traced, model, poi, statistic, asimov, rule.modified)
        return result(
            "asymptotic", Limits(guesses, trace=trace, notes=large.notes if large else ())
        )
    scale = band[2] if band[2] < math.inf else observed
    if may_sum:
        with suppress(TooManyOutcomes):
            return result("exact", summed_limits(problem, rule, guesses, levels, scale))
    with new_runner() as runner:
        search = ToySearch(problem, runner, rule, scale, precision, toys)
        return result("toys", search.limits(guesses, levels), runner.seed)


def _check(problem: Problem, calculation: str | None, toys: int | None) -> None:
    if problem.statistic.side <= 0:
        name = problem.statistic.name
        raise InputError(f"An upper limit needs qtilde, q, lep or tevatron, not {name}.")
    if calculation == "asymptotic" and not problem.has_formulas:
        raise InputError("The formulas describe only qtilde and q in the frequentist ensemble.")
    if toys is not None:
        require_toys(toys)


def _checked_grid(grid: Sequence[float]) -> list[float]:
    values = sorted({float(value) for value in grid})
    if not 2 <= len(values) <= _MOST_GRID_VALUES or not all(0 < v < math.inf for v in values):
        raise InputError(f"A grid is 2 to {_MOST_GRID_VALUES} different positive values.")
    return values


def _on_grid(pool: Pool, rule: Rule) -> Limits:
    values, errors = crossings(pool, rule)
    grid = pool.plan.values
    if not pool.tails.clb[0].all():
        raise InferenceError("No background toy resembles the data. Ask for more toys.")
    outside = (values > grid[-1]) | ((values < grid[0]) & (rule.modified | (values > 0)))
    if outside.any():
        which = "The observed limit" if outside[0] else "Part of the expected band"
        raise InferenceError(
            f"{which} lies outside the grid, at about {max(values[outside][0], 0):.3g}. "
            "Widen the grid" + ("." if outside[0] else ", or leave out the band (--no-expected).")
        )
    observed, band = curves(pool, rule, OBSERVED), curves(pool, rule, EXPECTED)
    return Limits(values, errors, pool.toys, pool.failed, observed, band)


def _result(
    problem: Problem,
    family: str,
    cl: float,
    expected: bool,
    calculation: str,
    found: Limits,
    seed: int | None = None,
) -> FrequentistLimit:
    values = found.values
    errors = np.zeros(len(values)) if found.errors is None else found.errors
    extra: dict[str, Any] = {}
    warnings = [
        *problem.asymptotics.warnings(values[0]),
        *failure_warnings(found.failed, found.toys),
    ]
    warnings += found.notes
    if family == "pcl":
        extra["unconstrained"] = _or_empty(values[:1])[0]
        raised = values[:-1] < values[-1]
        values, errors = (np.where(raised, each[-1], each[:-1]) for each in (values, errors))
        if raised[0]:
            warnings.append(f"The limit is the least signal with a power of {MINIMUM_POWER}.")
    if empty := bool(values[0] <= 0):
        warnings.append(
            "The interval is empty: the data lie so far below the background that every signal, "
            "even none, is excluded. CLs and Feldman-Cousins limits do not have this problem."
        )
    band = np.maximum.accumulate(values[1:])
    warnings += range_warnings(problem.asymptotics, values[0], (0.0, *band))
    ensemble = {
        "asymptotic": problem.asymptotics.ensemble,
        "saddlepoint": f"{problem.ensemble}, saddle points",
        "exact": f"{problem.ensemble}, exact sum",
    }.get(calculation, problem.ensemble)
    return FrequentistLimit(
        method=f"{family}-{calculation}",
        poi=problem.poi,
        cl=cl,
        observed=_or_empty(values[:1])[0],
        empty=empty,
        mc_error=float(errors[0]),
        expected=_or_empty(band) if expected else None,
        expected_errors=tuple(errors[1:].tolist()) if expected and found.toys else None,
        statistic=problem.statistic.name,
        ensemble=ensemble,
        toys=found.toys,
        failed_fits=found.failed,
        curve=found.curve,
        expected_curves=found.expected_curves,
        trace=found.trace,
        seed=seed,
        warnings=tuple(warnings),
        **extra,
    )


def _or_empty(limits: Floats) -> tuple[float, ...]:
    return tuple(np.where(limits > 0, limits, np.nan).tolist())


cls_limit, clsb_limit, pcl_limit = (partial(_limit, name, None) for name in ("cls", "clsb", "pcl"))
cls_toys, clsb_toys, pcl_toys = (partial(_limit, name, "toys") for name in ("cls", "clsb", "pcl"))
clsb_asymptotic, pcl_asymptotic = (partial(_limit, name, "asymptotic") for name in ("clsb", "pcl"))
