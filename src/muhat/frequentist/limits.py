"""CLs, classical and power-constrained limits, by formulas, exact sums or toys."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.files import PathLike
from muhat.core.records import BAND
from muhat.frequentist.calculators.asymptotic import Asymptotics, range_warnings, traced
from muhat.frequentist.calculators.chooser import Unsuitable, choose
from muhat.frequentist.calculators.problem import Problem
from muhat.frequentist.calculators.sums import single_count_limits, summed_limits
from muhat.frequentist.calculators.toy_curves import ToyScan
from muhat.frequentist.calculators.toy_proposals import grid_plan
from muhat.frequentist.calculators.toy_search import ToySearch
from muhat.frequentist.calculators.validity import approximate_cls
from muhat.frequentist.exclusion import Limits, Rule, asymptotic_clsb
from muhat.frequentist.records import FrequentistLimit
from muhat.frequentist.statistics import Statistic, statistic_named
from muhat.model.model import Model
from muhat.toys.blocks import Runner, on_demand
from muhat.toys.executors import require_toys
from muhat.toys.shards import Shard, StoredToys, require_shard_options, run_shard
from muhat.toys.weighted import failure_warnings, spread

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
    precision: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    shard: Shard | None = None,
) -> FrequentistLimit | StoredToys:
    """`calculation` is "asymptotic", "toys", or None to choose."""
    rule, tested = Rule(family == "cls", cl), _checked_statistic(statistic)
    levels = [*ndtr(BAND).tolist() * expected, *[MINIMUM_POWER] * (family == "pcl")]
    if toys is not None:
        require_toys(toys)
    if shard is not None:
        require_shard_options(shard, grid=grid, toys=toys, seed=seed, store=store)
    problem = Problem.related(model, poi, tested, ensemble, keep_ties=calculation is None)
    if calculation == "asymptotic":
        if not problem.has_formulas:
            raise InputError("The formulas describe only qtilde and q in the frequentist ensemble.")
        calculator = Asymptotics(problem.model, poi, tested, asimov)
        found = _by_formulas(calculator, rule, levels)
        return _result(problem, family, cl, expected, found, calculator.ensemble)
    band = problem.for_band(asimov, chooses=calculation is None)
    parts = [(problem, []), (band, levels)] if band and levels else [(problem, levels)]
    advice = f"For a quick, approximate answer use the method {family}-asymptotic."
    with on_demand(
        model, seed=seed, workers=workers, executor=executor, store=store, advice=advice
    ) as runner:
        calculations = [_Calculations(*part, rule, runner, precision, toys) for part in parts]
        if grid is None:
            limits = [each.chosen(freely=calculation is None) for each in calculations]
        elif shard is not None and store is not None and toys:
            plans = (grid_plan(each, _checked_grid(grid)) for each, _ in parts)
            return run_shard(runner(), (r for p in plans for r in p.requests(toys)), shard, store)
        else:
            limits = [each.on_grid(_checked_grid(grid)) for each in calculations]
    found = _joined(limits[0], limits[1], parts[1][0].notes) if len(limits) > 1 else limits[0]
    described = {
        "asymptotic": f"asymptotic ({asimov} Asimov)",
        "saddlepoint": f"{problem.ensemble}, saddle points",
        "exact": f"{problem.ensemble}, exact sum",
    }
    return _result(
        problem, family, cl, expected, found, described.get(found.calculation, problem.ensemble)
    )


def _by_formulas(calculator: Asymptotics, rule: Rule, levels: Sequence[float]) -> Limits:
    if rule.modified:
        observed, band = calculator.limits(rule.cl, band=bool(levels))
        values = np.array([observed, *band])
    else:
        values = asymptotic_clsb(calculator, rule.cl, levels)
    trace = partial(traced, calculator, rule.modified)
    return Limits(calculation="asymptotic", values=values, trace=trace)


@dataclass
class _Calculations:
    """The ways to the observed limit of a problem, and to its limits at the `levels`."""

    problem: Problem
    levels: Sequence[float]
    rule: Rule
    runner: Callable[[], Runner]
    precision: float | None
    toys: int | None

    def chosen(self, *, freely: bool) -> Limits:
        """A method that names toys still gets an exact answer, unless their number is given."""
        problem, exact = self.problem, freely or self.toys is None
        return choose(
            closed_form=partial(single_count_limits, problem, self.rule, self.levels)
            if exact
            else None,
            formulas=self._at_large_counts if freely else None,
            sums=self._by_sums if exact else None,
            toys=self._by_toys,
            keeps_ties=problem.keeps_ties,
        )

    @cached_property
    def _formulas(self) -> Limits:
        return _by_formulas(self.problem.asymptotics, self.rule, self.levels)

    @cached_property
    def _scale(self) -> float:
        """A typical limit."""
        return self.problem.asymptotics.typical_limit(self.rule.cl)

    def _at_large_counts(self) -> Limits:
        """Classical limits follow the choice for CLs."""
        problem, cl, formulas = self.problem, self.rule.cl, self._formulas
        band = self.levels[: len(BAND)] if len(self.levels) >= len(BAND) else []
        cls = (
            formulas
            if self.rule.modified
            else _by_formulas(problem.asymptotics, Rule(True, cl), band)
        )
        large = approximate_cls(problem, cl, cls.values)
        if not large.corrected:
            return replace(formulas, reason=large.reason)
        if not self.rule.modified:
            raise Unsuitable("The formulas need a correction that only CLs has")
        trace = large.corrected.trace
        return Limits(
            calculation="saddlepoint", values=large.limits, trace=trace, reason=large.reason
        )

    def _by_sums(self) -> Limits:
        guesses = self._formulas.values
        return summed_limits(self.problem, self.rule, guesses, self.levels, self._scale)

    def _by_toys(self) -> Limits:
        search = ToySearch(
            self.problem, self.runner(), self.rule, self._scale, self.precision, self.toys
        )
        return search.limits(self._formulas.values, self.levels)

    def on_grid(self, grid: list[float]) -> Limits:
        scan = ToyScan(grid_plan(self.problem, grid), self.runner(), self.toys or 1000, self.levels)
        if not scan.tails.clb[0].all():
            raise InferenceError("No background toy resembles the data. Ask for more toys.")
        curves = [scan.curve(self.rule, row) for row in scan.rows]
        replicas = np.transpose([curve.limits() for curve in curves])
        values = replicas[0]
        outside = (values > grid[-1]) | ((values < grid[0]) & (self.rule.modified | (values > 0)))
        if outside.any():
            which = "The observed limit" if outside[0] else "Part of the expected band"
            raise InferenceError(
                f"{which} lies outside the grid, at about {max(values[outside][0], 0):.3g}. "
                "Widen the grid"
                + ("." if outside[0] else ", or leave out the band (--no-expected).")
            )
        return Limits(
            calculation="toys",
            values=values,
            errors=spread(replicas),
            gaps=tuple(curves[0].gaps(values[0])),
            toys=scan.toys.toys,
            failed=scan.toys.failed,
            seed=self.runner().seed,
            curve=curves[0].table(),
            expected_curves=np.column_stack([grid, *(curve.probability for curve in curves[1:])]),
        )


def _joined(observed: Limits, band: Limits, notes: tuple[str, ...]) -> Limits:
    """The observed limit of one calculation, with the band of another."""
    errors = [np.zeros(len(f.values)) if f.errors is None else f.errors for f in (observed, band)]
    reason = observed.reason
    if reason and band.calculation != observed.calculation:
        reason += f" For the band: {band.reason}"
    return replace(
        observed,
        values=np.append(observed.values[0], band.values[1:]),
        errors=np.append(errors[0][0], errors[1][1:]),
        toys=observed.toys + band.toys,
        failed=observed.failed + band.failed,
        seed=band.seed if observed.seed is None else observed.seed,
        expected_curves=band.expected_curves,
        trace=partial(_joined_trace, observed, band),
        notes=(*observed.notes, *band.notes, *notes),
        reason=reason,
    )


def _joined_trace(observed: Limits, band: Limits, values: Floats) -> Floats:
    """NaN where toys did not reach."""
    first: Any = observed.trace(values)[:, :2] if observed.trace else observed.curve
    rest: Any = np.delete(band.trace(values), 1, axis=1) if band.trace else band.expected_curves
    columns = [(table[:, 0], column) for table in (first, rest) for column in table.T[1:]]
    return np.transpose([values, *(np.interp(values, *c, np.nan, np.nan) for c in columns)])


def _checked_statistic(name: str) -> Statistic:
    if (statistic := statistic_named(name)).side <= 0:
        raise InputError(f"An upper limit needs qtilde, q, lep or tevatron, not {statistic.name}.")
    return statistic


def _checked_grid(grid: Sequence[float]) -> list[float]:
    values = sorted({float(value) for value in grid})
    if not 2 <= len(values) <= _MOST_GRID_VALUES or not all(0 < v < math.inf for v in values):
        raise InputError(f"A grid is 2 to {_MOST_GRID_VALUES} different positive values.")
    return values


def _result(
    problem: Problem, family: str, cl: float, expected: bool, found: Limits, ensemble: str
) -> FrequentistLimit:
    values = found.values
    errors = np.zeros(len(values)) if found.errors is None else found.errors
    extra: dict[str, Any] = {}
    warnings = [
        *problem.warnings(values[0]),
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
    band = np.where(np.isnan(values[1:]), np.nan, np.fmax.accumulate(values[1:]))
    warnings += range_warnings(
        problem.asymptotics, values[0], (0.0, *np.nan_to_num(band, posinf=math.inf))
    )
    ends = [0.0, *(end for gap in found.gaps for end in gap), float(values[0])]
    return FrequentistLimit(
        method=f"{family}-{found.calculation}",
        poi=problem.poi,
        cl=cl,
        observed=_or_empty(values[:1])[0],
        empty=empty,
        segments=() if empty else tuple(zip(ends[::2], ends[1::2], strict=True)),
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
        seed=found.seed,
        reason=found.reason,
        warnings=tuple(warnings),
        **extra,
    )


def _or_empty(limits: Floats) -> tuple[float, ...]:
    return tuple(np.where(limits > 0, limits, np.nan).tolist())


cls_limit, clsb_limit, pcl_limit = (partial(_limit, name, None) for name in ("cls", "clsb", "pcl"))
cls_toys, clsb_toys, pcl_toys = (partial(_limit, name, "toys") for name in ("cls", "clsb", "pcl"))
clsb_asymptotic, pcl_asymptotic = (partial(_limit, name, "asymptotic") for name in ("clsb", "pcl"))
