"""Limits from toys, placed around the asymptotic limits and moved to where the toys put them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.ensembles.blocks import Runner
from muhat.frequentist.crossings import (
    DECIDED,
    EXPECTED,
    OBSERVED,
    allowed_values,
    crossings,
    curves,
    excluded_values,
)
from muhat.frequentist.grids import MOST_VALUES, closer_where_flat, following_bends, is_flat
from muhat.frequentist.plans import Plan, band_plan, observed_plan
from muhat.frequentist.pool import Pool
from muhat.frequentist.problem import Problem
from muhat.frequentist.rules import NEAR_ZERO, Limits, Rule

DEFAULT_PRECISION = 0.02
# For each hypothesis. Of a fixed number, only the pilot toys run until they confirm the values.
_FIRST_TOYS, _USUAL_TOYS, _PILOT_TOYS, _MOST_TOYS = 200, 600, 2000, 4_000_000
# At the default precision the band stops at this many toys or blocks, whichever is more. A
# quantile of a count can sit on a step, where no number of toys settles it.
_MOST_BAND_TOYS, _MOST_BAND_BLOCKS = 1500, 20
_OBSERVED_ALLOWANCE, _GAP_ALLOWANCE = 10, 4  # times as many: alone, and past a gap
_MOST_MOVES = 12
_BEYOND = np.array([1.4, 4.0])  # where to look for more of the interval, in units of the limit


@dataclass
class ToySearch:
    """`scale` is a typical limit. With `toys` the number is fixed, and `precision` is not used."""

    problem: Problem
    runner: Runner
    rule: Rule
    scale: float
    precision: float
    toys: int | None
    _pools: list[Pool] = field(default_factory=list)

    def limits(self, guesses: Floats, levels: Sequence[float]) -> Limits:
        """The observed limit and those at `levels`. An infinite guess stays infinite."""
        finite = np.flatnonzero(np.isfinite(guesses[1:]))
        usual = self.toys or round(_USUAL_TOYS * self._effort)
        self.runner.progress.expected = usual * (4 if len(finite) else 2)
        found, band = np.array([guesses, np.zeros(len(guesses))]), None
        if len(finite):
            wanted = np.array(levels)[finite].tolist()
            band = self._settled(self._band_plan, guesses[1 + finite], wanted)
            self._refine(band, slice(None) if self._serves_observed(band) else EXPECTED)
        served = band and self._serves_observed(band) and self._is_precise(band)
        pool = self._past_gaps(band if band and served else self._converged(guesses[0]), band)
        found[:, 0] = np.array(crossings(pool, self.rule))[:, 0]
        if band:
            found[:, 1 + finite] = np.array(crossings(band, self.rule))[:, EXPECTED]
        return Limits(
            found[0],
            found[1],
            sum(each.toys for each in self._pools),
            sum(each.failed for each in self._pools),
            curves(pool, self.rule, OBSERVED),
            curves(band, self.rule, EXPECTED) if band else None,
            notes=tuple(self._notes(pool)),
        )

    def _past_gaps(self, pool: Pool, wide: Pool | None) -> Pool:
        """`pool`, or the toys at the end of a second stretch that is not excluded."""
        beyond, problem = self._limit(pool) * _BEYOND, self.problem
        if not wide and beyond[0] > 0 and (problem.basins or is_flat(problem, *beyond)):
            plan = self._band_plan(beyond)
            wide = self._pool(plan, self._count(plan, _USUAL_TOYS), [])
        if not wide or not (allowed_values(wide, self.rule, DECIDED) > beyond[0]).any():
            return pool
        self._refine(wide, OBSERVED, _GAP_ALLOWANCE)
        if not (allowed_values(wide, self.rule) > beyond[0]).any():
            return pool
        return wide if self._covers(wide, OBSERVED) else self._converged(self._limit(wide))

    def _notes(self, pool: Pool) -> Iterator[str]:
        excluded = np.concatenate([excluded_values(each, self.rule) for each in self._pools])
        if (gap := excluded.min(initial=math.inf)) * _BEYOND[0] < self._limit(pool):
            yield (
                f"Values near {gap:.3g} are excluded, but some larger ones are not. "
                "The limit is the end of that second stretch."
            )
        if not self.toys and self._shortfall(pool, OBSERVED) > 2:
            yield "The exclusion changes so little with the signal that the limit is ill defined."

    def _converged(self, guess: float) -> Pool:
        """Toys around the observed limit alone, until it has its precision."""
        pool = self._settled(self._observed_plan, np.array([guess]), [])
        most = self._most(pool.plan, _OBSERVED_ALLOWANCE)
        for _ in range(3 * _MOST_MOVES):
            resembled = pool.tails.clb[0, 0].all() or not self.rule.modified
            spent = self.toys or pool.count >= most
            if resembled and not self._covers(pool, OBSERVED, 0.2):
                plan = self._observed_plan(self._next_guesses(pool, OBSERVED))
                pool = self._pool(plan, self._count(plan, pool.count / 2), [])
            elif resembled and (spent or self._is_precise(pool)):
                return pool
            elif spent:
                break
            else:
                self._grow(pool, self._shortfall(pool, OBSERVED) if resembled else 2.0, most)
        raise InferenceError(
            f"{pool.toys:,} toys did not fix the limit: too few of them resemble the data. "
            "Ask for more toys, or use cls-asymptotic."
        )

    def _refine(self, pool: Pool, rows: slice, allowance: int = 1) -> None:
        most = self._most(pool.plan, allowance)
        while pool.count < most and (shortfall := self._shortfall(pool, rows)) > 1:
            self._grow(pool, shortfall, most)

    def _grow(self, pool: Pool, shortfall: float, most: int) -> None:
        """The first errors are themselves rough, so the toys at most triple."""
        growth = min(max(shortfall**2, 1.15), 3.0)
        pool.extend(self._count(pool.plan, min(pool.count * growth, most)))

    def _most(self, plan: Plan, allowance: int) -> int:
        toys = max(_MOST_BAND_TOYS / plan.heaviness, _MOST_BAND_BLOCKS * plan.size)
        return self._count(plan, toys * allowance * self._effort)

    def _shortfall(self, pool: Pool, rows: slice) -> float:
        """The largest error, in units of the precision."""
        limits, errors = np.array(crossings(pool, self.rule))[:, rows]
        # A classical limit can be zero, and then has no relative error.
        least = (1e-9 if self.rule.modified else 0.3) * self.scale
        return float((errors / np.maximum(limits, least)).max() / self.precision)

    def _is_precise(self, pool: Pool) -> bool:
        return bool(self.toys) or self._shortfall(pool, OBSERVED) <= 1

    def _serves_observed(self, band: Pool) -> bool:
        """Whether the observed data are like some of the band's toys."""
        return bool(band.tails.clb[0, 0].min() > 0.05) and self._covers(band, OBSERVED)

    def _limit(self, pool: Pool) -> float:
        return float(crossings(pool, self.rule)[0][0])

    @property
    def _effort(self) -> float:
        return (DEFAULT_PRECISION / self.precision) ** 2

    def _count(self, plan: Plan, toys: float) -> int:
        return self.toys or plan.whole_blocks(min(max(toys, _FIRST_TOYS), _MOST_TOYS))

    def _pool(self, plan: Plan, count: int, levels: list[float]) -> Pool:
        self._pools.append(Pool(plan, self.runner, count, levels))
        return self._pools[-1]

    def _next_guesses(self, pool: Pool, rows: slice) -> Floats:
        return np.maximum(crossings(pool, self.rule)[0][rows], pool.plan.values[0] / 2)

    def _settled(
        self, planned: Callable[[Floats], Plan], guesses: Floats, levels: list[float]
    ) -> Pool:
        """A pool whose tested values enclose the limits, as its first toys see them."""
        rows = EXPECTED if levels else OBSERVED
        for _ in range(_MOST_MOVES):
            plan = planned(guesses)
            count = min(self._count(plan, 0), plan.whole_blocks(_PILOT_TOYS))
            pool = self._pool(plan, count, levels)
            if self._covers(pool, rows, 0.1) or not pool.tails.clb[0, rows].all():
                if self.toys and pool.count < self.toys:
                    pool.extend(self.toys)
                return pool
            # The band's range only widens, so that rough first toys cannot move it to and fro.
            guesses = np.append(guesses if levels else [], self._next_guesses(pool, rows))
        raise InferenceError(
            f"The toys exclude no value of {self.problem.poi!r} near the asymptotic limit, or all: "
            "other parameters may absorb the signal. Compare with cls-asymptotic."
        )

    def _covers(self, pool: Pool, rows: slice, slack: float = 0.0) -> bool:
        values, limits = pool.plan.values, crossings(pool, self.rule)[0][rows]
        low, high = values[0] - slack * (values[1] - values[0]), values[-1]
        if not self.rule.modified and values[0] < 1.1 * NEAR_ZERO * self.scale:
            low = -math.inf
        return bool(low <= limits.min() and limits.max() <= high + slack * (high - values[-2]))

    @property
    def _step(self) -> float:
        """Between tested values, in ln μ. Interpolation errs by far less than the precision."""
        return 0.3 * min(max(self.precision / DEFAULT_PRECISION, 0.1), 1.0) ** 0.5

    def _observed_plan(self, guesses: Floats) -> Plan:
        guess = float(guesses[0])
        origin = min(max(self.problem.asymptotics.observed.estimate, 0.0), 0.999 * max(guess, 0.0))
        width = self._step * max(guess - origin, 0.0 if self.rule.modified else 0.7 * self.scale)
        # The formulas more often fall short than overshoot.
        lowest = max(guess - 0.7 * width, 0.0 if self.rule.modified else NEAR_ZERO * self.scale)
        grid = lowest + width * np.array([0, 0.9, 2.1])
        return observed_plan(self.problem, following_bends(self.problem, grid, self.precision))

    def _band_plan(self, guesses: Floats) -> Plan:
        problem, step = self.problem, 1.3 * self._step
        low, high = max(0.95 * guesses.min(), 0.0), 1.15 * guesses.max()
        if self.rule.modified:
            count = min(max(math.ceil(math.log(high / low) / step) + 1, 3), MOST_VALUES)
            grid, flat = closer_where_flat(problem, np.geomspace(low, high, count))
        else:
            grid, flat = np.linspace(NEAR_ZERO * self.scale, high, math.ceil(2.5 / step) + 1), []
        values = following_bends(problem, grid, self.precision)
        rugged = [any(first <= value < last for first, last in flat) for value in values]
        return band_plan(problem, values, float(np.median(guesses)), rugged)
