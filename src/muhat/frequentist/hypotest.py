"""A test of one value, by formulas, exact sums or toys."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from muhat.core.errors import InferenceError
from muhat.core.files import PathLike
from muhat.core.records import BAND, WORST_ERROR
from muhat.frequentist.calculators.asymptotic import tested
from muhat.frequentist.calculators.chooser import choose, toys_asked_for
from muhat.frequentist.calculators.problem import Problem
from muhat.frequentist.calculators.sums import MOST_FOR_TEST, summed_outcomes
from muhat.frequentist.calculators.toy_curves import ToyScan
from muhat.frequentist.calculators.toy_proposals import grid_plan
from muhat.frequentist.calculators.validity import approximate_tests
from muhat.frequentist.exclusion import Tails, tails_of
from muhat.frequentist.records import Histograms, HypothesisTest
from muhat.frequentist.statistics import statistic_named
from muhat.model.model import Model
from muhat.toys.blocks import Runner, on_demand
from muhat.toys.executors import require_toys
from muhat.toys.shards import Shard, StoredToys, require_shard_options, run_shard
from muhat.toys.weighted import Distribution, Tail, failure_warnings, spread

_LEVELS = ndtr(BAND).tolist()
# For each hypothesis: at first, at most if no precision is asked for, and at most if one is.
_FIRST_TOYS, _MOST_UNASKED, _MOST_TOYS = 2000, 20_000, 1_000_000


def _test(
    freely: bool,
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
    problem = Problem.related(model, poi, statistic_named(statistic), ensemble, keep_ties=freely)
    problem.statistic.check(value)
    if toys is not None:
        require_toys(toys)
    if shard is not None:
        require_shard_options(shard, toys=toys, seed=seed, store=store)
    band = problem.for_band(asimov, chooses=freely) if problem.statistic.side > 0 else None
    advice = "For a quick, approximate answer use the method cls-asymptotic."
    with on_demand(
        model, seed=seed, workers=workers, executor=executor, store=store, advice=advice
    ) as runner:
        if shard is not None and store is not None and toys:
            plans = [grid_plan(each, [value]) for each in (problem, band) if each]
            return run_shard(runner(), (r for p in plans for r in p.requests(toys)), shard, store)
        calculations = _Calculations(problem, value, runner, precision, toys, not band)
        # A store with a number of toys may hold shards, which are then meant to be used.
        stored = store is not None and toys is not None
        found = calculations.chosen(freely, stored)
        if not band:
            return found
        other = replace(calculations, problem=band, with_band=True).chosen(freely, stored)
    return replace(
        found,
        expected=other.expected,
        toys=found.toys + other.toys,
        failed_fits=found.failed_fits + other.failed_fits,
        seed=other.seed if found.seed is None else found.seed,
        warnings=(*found.warnings, *band.notes),
    )


@dataclass
class _Calculations:
    problem: Problem
    value: float
    runner: Callable[[], Runner]
    precision: float | None
    toys: int | None
    with_band: bool

    def chosen(self, freely: bool, stored: bool) -> HypothesisTest:
        formulas = toys_asked_for if stored else self._at_large_counts
        may_sum = not stored and (freely or self.toys is None)
        return choose(
            formulas=formulas if freely else None,
            sums=self._by_sums if may_sum else None,
            toys=self._by_toys,
            keeps_ties=self.problem.keeps_ties,
        )

    def _at_large_counts(self) -> HypothesisTest:
        problem = self.problem
        large = approximate_tests(problem, band=self.with_band)
        formulas = tested(problem.asymptotics, self.value)
        formulas = replace(formulas, reason=large.reason, warnings=problem.warnings(self.value))
        if not large.corrected or not (tails := large.corrected.tails(self.value)).clb[0] > 0:
            return formulas
        return replace(
            formulas, method="cls-saddlepoint", ensemble=f"{problem.ensemble}, saddle points",
            p_value=float(tails.clsb[0]), **_cls_fields(tails),
        )  # fmt: skip

    def _by_sums(self) -> HypothesisTest:
        problem, value = self.problem, self.value
        outcomes = summed_outcomes(problem, value, MOST_FOR_TEST)
        tails = tails_of(
            outcomes, problem.threshold(value), self._levels, problem.allowances(value)
        )
        return self._result(outcomes, Tails(*np.array(tails)[:, 0]), [])

    def _by_toys(self) -> HypothesisTest:
        plan = grid_plan(self.problem, [self.value])
        count = self.toys or plan.whole_blocks(_FIRST_TOYS)
        scan, warnings = ToyScan(plan, self.runner(), count, self._levels), []
        toys, goal = scan.toys, self.precision or 0.8 * WORST_ERROR
        most = _MOST_TOYS if self.precision else _MOST_UNASKED
        reached = self.toys or toys.refine(lambda: self._headline(scan).relative_error / goal, most)
        headline, tails = self._headline(scan), Tails(*np.array(scan.tails)[:, 0, :, 0])
        if self.precision and not reached:
            warnings.append(f"{toys.count:,} toys for each hypothesis did not reach the precision.")
        if tails.clsb[0] == 0:
            warnings.append("No toy was as extreme as the data, so the p-value is only a bound.")
            tails.clsb[0] = toys.tail().probability
        warnings += failure_warnings(toys.failed, toys.toys)
        return self._result(
            toys.distributions[0], tails, warnings, toys=toys.toys, failed_fits=toys.failed,
            seed=self.runner().seed, mc_error=headline.error,
        )  # fmt: skip

    @property
    def _has_cls(self) -> bool:
        return self.problem.statistic.side > 0

    @property
    def _levels(self) -> list[float]:
        return _LEVELS * self._has_cls

    def _headline(self, scan: ToyScan) -> Tail:
        """CLs if there is one, else the p-value."""
        tail, tails = scan.toys.tail(), Tails(*np.array(scan.tails)[:, :, 0, 0])
        if not self._has_cls or not tails.clb[0] > 0:
            return tail
        if tail.is_bound:
            return Tail(*[min(tail.probability / float(tails.clb[0]), 1.0)] * 2)
        return Tail(float(tails.cls[0]), float(spread(np.nan_to_num(tails.cls, nan=1.0))))

    def _result(
        self, distribution: Distribution, tails: Tails, warnings: list[str], **toys: Any
    ) -> HypothesisTest:
        problem, method, fields = self.problem, "toys" if toys else "exact", dict(toys)
        edges = distribution.edges(observed := problem.observed(self.value))
        shown, background = distribution.histograms(edges)
        if self._has_cls:
            if tails.clb[0] == 0:
                raise InferenceError("No background toy resembles the data. Ask for more toys.")
            method, fields = f"cls-{method}", fields | _cls_fields(tails)
        return HypothesisTest(
            method=method,
            poi=problem.poi,
            value=self.value,
            observed_statistic=observed,
            p_value=float(tails.clsb[0]),
            statistic=problem.statistic.name,
            ensemble=problem.ensemble + ("" if toys else ", exact sum"),
            histograms=Histograms(edges, shown, background if self._has_cls else None),
            warnings=(*problem.warnings(self.value), *warnings),
            **fields,
        )


def _cls_fields(tails: Tails) -> dict[str, Any]:
    cls, *band = tails.cls.tolist()
    clsb, clb = float(tails.clsb[0]), float(tails.clb[0])
    return {"cls": cls, "clsb": clsb, "clb": clb, "expected": tuple(band)}


chosen_test, toy_test = partial(_test, True), partial(_test, False)
