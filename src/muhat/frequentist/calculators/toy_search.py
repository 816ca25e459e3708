"""Limits from toys, placed around the asymptotic limits and moved to where the toys put them.

One wide scan serves the band. Narrow ones then go where a limit is still not known well enough.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.records import WORST_ERROR
from muhat.frequentist.calculators.problem import DEFAULT_PRECISION, Problem
from muhat.frequentist.calculators.toy_curves import ExclusionCurve, ToyScan, decided
from muhat.frequentist.calculators.toy_grids import (
    MOST_VALUES,
    closer_where_flat,
    following_bends,
    is_flat,
)
from muhat.frequentist.calculators.toy_proposals import (
    ToyPlan,
    band_plan,
    close_up_plan,
    observed_plan,
)
from muhat.frequentist.exclusion import NEAR_ZERO, Limits, Rule
from muhat.toys.blocks import Runner
from muhat.toys.weighted import spread

# For each hypothesis. Of a fixed number, only the pilot toys run until they confirm the values.
_FIRST_TOYS, _USUAL_TOYS, _PILOT_TOYS, _MOST_TOYS = 200, 600, 2000, 4_000_000
# At the default precision the wide scan stops at this many toys or blocks, whichever is more,
# and a narrow one at some times as many: for the observed limit, or for an edge of the band.
_MOST_WIDE_TOYS, _MOST_WIDE_BLOCKS, _NARROW_FACTOR, _EDGE_FACTOR = 1500, 20, 10, 3
_BAND_ERROR = 0.06  # an edge that the wide scan leaves less precise gets a narrow one
_MOST_MOVES = 12
_FARTHEST = 4.0  # a limit is followed to this many times the largest value that was first tested
_BEYOND = np.array([1.4, 4.0])  # where to look for more of the interval, in units of the limit
_CLOSE_UP = np.array([0.72, 0.83, 0.95, 1.09])  # most lie below a limit, where a bump would peak
_MOST_NAMED = 5


@dataclass
class ToySearch:
    """`scale` is a typical limit. With `toys` the number is fixed, and no precision is used."""

    problem: Problem
    runner: Runner
    rule: Rule
    scale: float
    given_precision: float | None
    toys: int | None
    _drawn: list[ToyScan] = field(default_factory=list)  # also those that missed their limit
    _wide: list[ToyScan] = field(default_factory=list)
    _narrow: list[ToyScan] = field(default_factory=list)

    def limits(self, guesses: Floats, levels: Sequence[float]) -> Limits:
        """The observed limit and those at `levels`. An infinite guess stays infinite."""
        finite = np.flatnonzero(np.isfinite(guesses[1:]))
        usual = self.toys or round(_USUAL_TOYS * self._effort)
        self.runner.progress.expected = usual * (4 if len(finite) else 2)
        wanted, served = np.array(levels)[finite].tolist(), False
        if wanted:
            self._wide.append(band := self._settled(self._band_plan, guesses[1 + finite], wanted))
            self._refine(band, band.rows[not self._serves_observed(band) :], 1)
            served = self._serves_observed(band) and self._is_precise(band)
        if not served:
            self._narrow.append(self._around_observed(guesses[0]))
        self._look_beyond()
        rows = range(1 + len(wanted))
        for row in rows if not self.toys else ():
            self._resolve(row, wanted)
        found, curves = np.array([guesses, np.zeros(len(guesses))]), list(map(self._curve, rows))
        for place, curve in zip([0, *(1 + finite)], curves, strict=True):
            limit, error = decided(self._limits(curve))
            found[:, place] = limit, math.hypot(error, curve.overshoot(limit))
        notes = list(self._withdraw_imprecise(found))
        gaps = curves[0].gaps(found[0, 0])
        band_curves = [each.probability for each in curves[1:]]
        return Limits(
            calculation="toys",
            values=found[0],
            errors=found[1],
            gaps=tuple(gaps),
            toys=sum(scan.toys.toys for scan in self._drawn),
            failed=sum(scan.toys.failed for scan in self._drawn),
            seed=self.runner.seed,
            curve=curves[0].table(),
            expected_curves=np.column_stack([curves[1].values, *band_curves]) if wanted else None,
            notes=(*notes, *self._causes(gaps, found[0, 0])),
        )

    def _curve(self, row: int) -> ExclusionCurve:
        scans = (scan for scan in [*self._wide, *self._narrow] if row in scan.rows)
        return reduce(ExclusionCurve.joined, (scan.curve(self.rule, row) for scan in scans))

    def _limits(self, curve: ExclusionCurve) -> Floats:
        return np.minimum(curve.limits(), self.problem.asymptotics.upper)

    def _own_limits(self, scan: ToyScan, rows: Sequence[int]) -> Floats:
        """By (replica, row), from one scan alone."""
        return np.transpose([self._limits(scan.curve(self.rule, row)) for row in rows])

    def _look_beyond(self) -> None:
        """Where nuisances absorb the signal, CLs can rise again beyond a limit."""
        problem, upper = self.problem, self.problem.asymptotics.upper
        beyond = self._limits(curve := self._curve(0))[0] * _BEYOND
        if curve.values[-1] < beyond[0] < upper and (problem.basins or is_flat(problem, *beyond)):
            plan = self._band_plan(beyond)
            self._wide.append(self._scan(plan, self._count(plan, _USUAL_TOYS), []))

    def _resolve(self, row: int, levels: list[float]) -> None:
        """Add toys where the weakest plausible limit of a row lies, until it is known."""
        goal = max(self.precision, _BAND_ERROR * bool(row))
        factor = _EDGE_FACTOR if row else _NARROW_FACTOR
        farthest = _FARTHEST * self._curve(row).values[-1]
        for _ in range(_MOST_MOVES):
            limits = self._limits(curve := self._curve(row))
            shortfall, place = (
                self._relative_errors(limits, row) / goal,
                float(np.quantile(limits, 0.97)),
            )
            if (shortfall <= 1 and not curve.overshoot(limits[0])) or place > farthest:
                return
            near = [s for s in self._narrow if row in s.rows and self._spans(s, place, place, 0.2)]
            if not near:
                grid = self._inside(place * _CLOSE_UP)
                plan = close_up_plan(self.problem, following_bends(self.problem, grid, 1.0))
                count = self._count(plan, self._most(plan, 1))
                self._narrow.append(self._scan(plan, count, levels))
            elif (toys := near[-1].toys).count < (most := self._most(near[-1].plan, factor)):
                growth = min(max(shortfall**2, 1.3), 3.0)
                toys.extend(self._count(near[-1].plan, min(toys.count * growth, most)))
            else:
                return

    def _withdraw_imprecise(self, found: Floats) -> Iterator[str]:
        """Blank the limits that are too rough to quote, unless roughness was asked for."""
        if self.toys or self.precision > WORST_ERROR / 2:
            return
        rough = found[1] > WORST_ERROR * np.maximum(found[0], self._least)
        cause = "the exclusion hardly changes with the signal there"
        if rough[0]:
            raise InferenceError(
                f"Toys do not fix the limit to {WORST_ERROR:.0%}, because {cause}. "
                f"{self._absorbing(found[0, 0])}Ask for a finer precision, or compare with bayes."
            )
        if rough.any():
            found[:, rough] = math.nan
            yield f"Band edges that toys do not fix to {WORST_ERROR:.0%} are left out: {cause}."

    def _causes(self, gaps: list[tuple[float, float]], limit: float) -> Iterator[str]:
        if gaps:
            excluded = " and ".join(f"{low:.3g} to {high:.3g}" for low, high in gaps)
            yield (
                f"Values from {excluded} are excluded, but some larger ones are not. "
                f"{self._absorbing((gaps[-1][1] + limit) / 2)}"
                f"The limit is the end of that {'second' if len(gaps) == 1 else 'last'} stretch."
            )

    def _absorbing(self, value: float) -> str:
        """A sentence on the nuisances that move most from the best fit to that at `value`."""
        problem, parameters = self.problem, self.problem.model.parameters
        best, point = problem.asymptotics.observed.best.x, problem.truth(value)
        # A free factor has no width, so its move counts against its size.
        sizes = np.maximum(2 * (np.abs(point) + np.abs(best)), 1e-300)
        moves = np.abs(point - best) / np.where(
            np.isnan(parameters.widths), sizes, parameters.widths
        )
        moves[problem.index] = 0
        largest = [i for i in np.argsort(-moves)[:_MOST_NAMED] if moves[i] > moves.max() / 2]
        names = ", ".join(parameters.labels[i] for i in largest)
        return f"The fit hides so large a signal by moving {names}. " if names else ""

    def _around_observed(self, guess: float) -> ToyScan:
        """Toys around the observed limit alone, until it has its precision."""
        scan = self._settled(self._observed_plan, np.array([guess]), [])
        for _ in range(3 * _MOST_MOVES):
            resembled = scan.tails.clb[0, 0].all() or not self.rule.modified
            most = self._most(scan.plan, _NARROW_FACTOR)
            spent = self.toys or scan.toys.count >= most
            if resembled and not self._covers(scan, [0], 0.2):
                plan = self._observed_plan(self._next_guesses(scan, [0]))
                scan = self._scan(plan, self._count(plan, scan.toys.count / 2), [])
            elif resembled and (spent or self._is_precise(scan)):
                return scan
            elif spent:
                break
            else:
                growth = min(max(self._shortfall(scan, [0]) ** 2, 1.15), 3.0) if resembled else 3.0
                scan.toys.extend(self._count(scan.plan, min(scan.toys.count * growth, most)))
        raise InferenceError(
            f"{scan.toys.toys:,} toys did not fix the limit: too few of them resemble the data. "
            "Ask for more toys, or use cls-asymptotic."
        )

    def _refine(self, scan: ToyScan, rows: Sequence[int], factor: int) -> None:
        if not self.toys:
            scan.toys.refine(lambda: self._shortfall(scan, rows), self._most(scan.plan, factor))

    def _most(self, plan: ToyPlan, factor: int) -> int:
        toys = max(_MOST_WIDE_TOYS / plan.heaviness, _MOST_WIDE_BLOCKS * plan.size)
        return self._count(plan, toys * factor * self._effort)

    @property
    def _least(self) -> float:
        """A classical limit can be zero, and then has no relative error."""
        return (1e-9 if self.rule.modified else 0.3) * self.scale

    @property
    def _estimate(self) -> float:
        return max(self.problem.asymptotics.observed.estimate, 0.0)

    def _relative_errors(self, limits: Floats, row: int) -> float:
        """After a large excess, what matters is the observed limit's distance from the estimate."""
        size = limits[0] if row else min(limits[0], 3 * abs(limits[0] - self._estimate))
        return float(spread(limits)) / max(size, self._least)

    def _shortfall(self, scan: ToyScan, rows: Sequence[int]) -> float:
        """The largest error, in units of the precision."""
        errors = map(self._relative_errors, self._own_limits(scan, rows).T, rows)
        goals = (self.precision if row else self._observed_precision for row in rows)
        return max(error / goal for error, goal in zip(errors, goals, strict=True))

    def _is_precise(self, scan: ToyScan) -> bool:
        return bool(self.toys) or self._shortfall(scan, [0]) <= 1

    def _serves_observed(self, band: ToyScan) -> bool:
        """Whether the data are like some of its toys, and its values are close enough."""
        limit = self._own_limits(band, [0])[0, 0]
        close = limit - self._estimate > 0.6 * limit
        return bool(close and band.tails.clb[0, 0].min() > 0.05 and self._covers(band, [0]))

    @property
    def precision(self) -> float:
        return self.given_precision or DEFAULT_PRECISION

    @cached_property
    def _observed_precision(self) -> float:
        return self.problem.wanted_precision(self.given_precision)

    @property
    def _effort(self) -> float:
        return (DEFAULT_PRECISION / self.precision) ** 2

    def _count(self, plan: ToyPlan, toys: float) -> int:
        return self.toys or plan.whole_blocks(min(max(toys, _FIRST_TOYS), _MOST_TOYS))

    def _scan(self, plan: ToyPlan, count: int, levels: list[float]) -> ToyScan:
        self._drawn.append(ToyScan(plan, self.runner, count, levels))
        return self._drawn[-1]

    def _next_guesses(self, scan: ToyScan, rows: Sequence[int]) -> Floats:
        return np.maximum(self._own_limits(scan, rows)[0], scan.values[0] / 2)

    def _settled(
        self, planned: Callable[[Floats], ToyPlan], guesses: Floats, levels: list[float]
    ) -> ToyScan:
        """A scan whose tested values enclose the limits, as its first toys see them."""
        for _ in range(_MOST_MOVES):
            plan = planned(guesses)
            count = min(self._count(plan, 0), plan.whole_blocks(_PILOT_TOYS))
            scan = self._scan(plan, count, levels)
            rows = scan.rows[bool(levels) :]
            if self._covers(scan, rows, 0.1) or not scan.tails.clb[0, rows].all():
                scan.toys.extend(self.toys or 0)
                return scan
            # The band's range only widens, so that rough first toys cannot move it to and fro.
            guesses = np.append(guesses if levels else [], self._next_guesses(scan, rows))
        raise InferenceError(
            f"The toys exclude no value of {self.problem.poi!r} near the asymptotic limit, or all: "
            "other parameters may absorb the signal. Compare with cls-asymptotic."
        )

    def _covers(self, scan: ToyScan, rows: Sequence[int], slack: float = 0.0) -> bool:
        limits = self._own_limits(scan, rows)[0]
        return self._spans(scan, limits.min(), limits.max(), slack)

    def _spans(self, scan: ToyScan, least: float, most: float, slack: float) -> bool:
        """`slack` is in units of the outer steps."""
        values = scan.values
        low, high = values[0] - slack * (values[1] - values[0]), values[-1]
        if not self.rule.modified and values[0] < 1.1 * NEAR_ZERO * self.scale:
            low = -math.inf
        return bool(low <= least and most <= high + slack * (high - values[-2]))

    @property
    def _step(self) -> float:
        """Between tested values, in ln μ. Interpolation errs by far less than the precision."""
        return 0.3 * min(max(self.precision / DEFAULT_PRECISION, 0.1), 1.0) ** 0.5

    def _inside(self, grid: Floats) -> Floats:
        """The grid, shrunk if it would pass the parameter's upper bound."""
        return np.asarray(grid * min(self.problem.asymptotics.upper / grid[-1], 1.0))

    def _observed_plan(self, guesses: Floats) -> ToyPlan:
        guess = float(guesses[0])
        origin = min(self._estimate, (1 - 1e-9) * max(guess, 0.0))
        distance = guess - origin if guess < self.problem.asymptotics.upper else guess
        width = self._step * max(distance, 0.0 if self.rule.modified else 0.7 * self.scale)
        # The formulas more often fall short than overshoot.
        lowest = max(guess - 0.7 * width, 0.0 if self.rule.modified else NEAR_ZERO * self.scale)
        grid = self._inside(lowest + width * np.array([0, 0.9, 2.1]))
        return observed_plan(self.problem, following_bends(self.problem, grid, self.precision))

    def _band_plan(self, guesses: Floats) -> ToyPlan:
        problem, step = self.problem, 1.3 * self._step
        high = min(1.15 * guesses.max(), problem.asymptotics.upper)
        low = min(max(0.95 * guesses.min(), 0.0), high / 1.15 * 0.95)
        if self.rule.modified:
            count = min(max(math.ceil(math.log(high / low) / step) + 1, 3), MOST_VALUES)
            grid, flat = closer_where_flat(problem, np.geomspace(low, high, count))
        else:
            grid, flat = np.linspace(NEAR_ZERO * self.scale, high, math.ceil(2.5 / step) + 1), []
        values = following_bends(problem, grid, self.precision)
        rugged = [any(first <= value < last for first, last in flat) for value in values]
        return band_plan(problem, values, float(np.median(guesses)), rugged)
