"""Limits from toys, placed around the asymptotic limits and moved to where the toys put them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.ensembles.blocks import Runner, block_size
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
_FIRST_TOYS, _USUAL_TOYS, _MOST_TOYS = 200, 600, 4_000_000  # for each hypothesis
# At the default precision the band stops at this many toys or blocks, whichever is more. A
# quantile of a count can sit on a step, where no number of toys settles it.
_MOST_BAND_TOYS, _MOST_BAND_BLOCKS = 1500, 20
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
        wanted = np.array(levels)[finite].tolist()
        usual = self._count(_USUAL_TOYS * self._effort)
        self.runner.progress.expected = usual * (4 if len(finite) else 2)
        values, errors, band = guesses.copy(), np.zeros(len(guesses)), None
        if len(finite):
            band = self._settled(self._band_plan, guesses[1 + finite], wanted)
            self._refine(band, slice(None) if self._serves_observed(band) else EXPECTED)
        pool, notes = self._observed(guesses[0], band)
        values[0], errors[0] = np.array(crossings(pool, self.rule))[:, 0]
        if band:
            values[1 + finite], errors[1 + finite] = np.array(crossings(band, self.rule))[
                :, EXPECTED
            ]
        toys, failed = np.sum([(each.toys, each.failed) for each in self._pools], axis=0).tolist()
        observed = curves(pool, self.rule, OBSERVED)
        expected = curves(band, self.rule, EXPECTED) if band else None
        return Limits(values, errors, toys, failed, observed, expected, notes=notes)

    def _observed(self, guess: float, band: Pool | None) -> tuple[Pool, tuple[str, ...]]:
        """The toys that fix the observed limit, past any second stretch that is not excluded."""
        if band and self._serves_observed(band) and self._is_precise(band):
            pool = band
        else:
            pool = self._converged(guess)
        limit, wide = self._limit(pool), band
        if (
            not wide
            and limit > 0
            and (self.problem.basins or is_flat(self.problem, *limit * _BEYOND))
        ):
            wide = self._pool(self._band_plan(limit * _BEYOND), self._count(_USUAL_TOYS), [])
        if not wide:
            return pool, ()
        if (allowed_values(wide, self.rule, DECIDED) > _BEYOND[0] * limit).any():
            self._refine(wide, OBSERVED)
        if (allowed_values(wide, self.rule) > _BEYOND[0] * limit).any():
            pool = wide if self._covers(wide, OBSERVED) else self._converged(self._limit(wide))
        gaps = np.concatenate([excluded_values(each, self.rule) for each in self._pools])
        if not len(gaps := gaps[gaps * _BEYOND[0] < self._limit(pool)]):
            return pool, ()
        return pool, (
            f"Values near {gaps.min():.3g} are excluded, but some larger ones are not. "
            "The limit is the end of that second stretch.",
        )

    def _converged(self, guess: float) -> Pool:
        """Toys around the observed limit alone, until it has its precision."""
        pool = self._settled(self._observed_plan, np.array([guess]), [])
        for _ in range(3 * _MOST_MOVES):
            resembled = pool.tails.clb[0, 0].all() or not self.rule.modified
            if resembled and not self._covers(pool, OBSERVED, 0.2):
                plan = self._observed_plan(np.array([self._limit(pool)]))
                pool = self._pool(plan, pool.count, [])
            elif resembled and self._is_precise(pool):
                return pool
            elif self.toys or pool.count >= _MOST_TOYS:
                break
            else:
                self._grow(pool, self._shortfall(pool, OBSERVED) if resembled else 2.0, _MOST_TOYS)
        raise InferenceError(
            f"{pool.toys:,} toys did not fix the limit to {self.precision:.2%}: too few of them "
            "resemble the data. Ask for more toys or a coarser precision, or use cls-asymptotic."
        )

    def _refine(self, pool: Pool, rows: slice) -> None:
        most = self._count(max(_MOST_BAND_TOYS, _MOST_BAND_BLOCKS * pool.plan.size) * self._effort)
        while pool.count < most and (shortfall := self._shortfall(pool, rows)) > 1:
            self._grow(pool, shortfall, most)

    def _grow(self, pool: Pool, shortfall: float, most: int) -> None:
        """The first errors are themselves rough, so the toys at most triple."""
        pool.extend(min(self._count(pool.count * min(max(shortfall**2, 1.15), 3.0)), most))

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

    def _count(self, toys: float) -> int:
        """Whole blocks are run anyway."""
        size = block_size(self.problem.model)
        return self.toys or size * math.ceil(min(max(toys, _FIRST_TOYS), _MOST_TOYS) / size)

    def _pool(self, plan: Plan, count: int, levels: list[float]) -> Pool:
        self._pools.append(Pool(plan, self.runner, count, levels))
        return self._pools[-1]

    def _settled(
        self, planned: Callable[[Floats], Plan], guesses: Floats, levels: list[float]
    ) -> Pool:
        """A pool whose tested values enclose the limits, as its first toys see them."""
        rows, size = EXPECTED if levels else OBSERVED, block_size(self.problem.model)
        count = min(self._count(0), size * math.ceil(2000 / size))
        for _ in range(_MOST_MOVES):
            pool = self._pool(planned(guesses), count, levels)
            if self._covers(pool, rows, 0.1) or not pool.tails.clb[0, rows].all():
                if count < self._count(0):
                    pool.extend(self._count(0))
                return pool
            found = np.maximum(crossings(pool, self.rule)[0][rows], pool.plan.values[0] / 2)
            # The band's range only widens, so that rough first toys cannot move it to and fro.
            guesses = np.append(guesses, found) if levels else found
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
