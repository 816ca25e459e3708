"""CLs, or CLs+b, against the signal from toys, and the places where it falls through 1 − cl."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from muhat.core.arrays import Floats
from muhat.core.records import WORST_ERROR
from muhat.frequentist.calculators.toy_proposals import ToyPlan
from muhat.frequentist.exclusion import Rule, Tails, tails_of
from muhat.toys.blocks import Runner
from muhat.toys.weighted import WeightedToys, spread

_SUBSTEPS = 16
_UNSEEN = 0.5  # toys: those of a value's neighbours would also show a way
_CLEARLY = 3.0  # in errors
_NEIGHBOURHOOD = 0.03  # a later scan replaces earlier values this close to its range


class ExclusionCurve(NamedTuple):
    """`excess` is `Rule.excess` by (replica, value), and `probability` that of replica 0."""

    values: Floats
    excess: Floats
    probability: Floats

    def joined(self, later: "ExclusionCurve") -> "ExclusionCurve":
        """Within its range, the `later` curve replaces this one."""
        low, high = later.values[[0, -1]] * (1 - _NEIGHBOURHOOD, 1 + _NEIGHBOURHOOD)
        kept, replicas = (self.values < low) | (self.values > high), len(self.excess)
        values = np.append(self.values[kept], later.values)
        excess = np.hstack(
            [self.excess[:, kept], np.resize(later.excess, (replicas, len(later.values)))]
        )
        probability, order = np.append(self.probability[kept], later.probability), values.argsort()
        return ExclusionCurve(values[order], excess[:, order], probability[order])

    def _interpolated(self) -> tuple[Floats, Floats]:
        values, excess = self.values, self.excess.copy()
        # Below the estimate the probability jumps to 1, which says nothing of the curve above.
        for i in np.flatnonzero(self.probability[:-2] > 0.99)[::-1]:
            slope = (excess[:, i + 2] - excess[:, i + 1]) / (values[i + 2] - values[i + 1])
            line = excess[:, i + 1] - slope * (values[i + 1] - values[i])
            excess[:, i] = np.where(line < 0, line, excess[:, i])
        steps = np.arange((len(values) - 1) * _SUBSTEPS + 1) / _SUBSTEPS
        fine = np.interp(steps, np.arange(len(values)), values)
        return fine, PchipInterpolator(values, excess, axis=1)(fine)

    def limits(self) -> Floats:
        """Each replica's last rise through zero; beyond the ends, a straight line's guess."""
        fine, curves = self._interpolated()
        allowed, rows, last = curves < 0, np.arange(len(curves)), len(fine) - 1
        place = np.where(allowed.any(axis=1), last - allowed[:, ::-1].argmax(axis=1), -1)
        left = np.where(place == last, last - _SUBSTEPS, np.maximum(place, 0))
        right = np.where(place < 0, _SUBSTEPS, np.minimum(place + 1, last))
        start = np.where(place == last, last, left)
        slopes = (curves[rows, right] - curves[rows, left]) / (fine[right] - fine[left])
        reach = 2 * (fine[-1] - fine[0])
        steps = -curves[rows, start] / np.maximum(slopes, 1e-9 / reach)
        return np.asarray(fine[start] + np.clip(steps, -reach, reach))

    def overshoot(self, limit: float) -> float:
        """How far a limit lies beyond the range in which the curve can be trusted."""
        return max(limit - self.values[-1] - (self.values[-1] - self.values[-2]) / 4, 0.0)

    def gaps(self, limit: float) -> list[tuple[float, float]]:
        """The stretches below `limit` that are clearly excluded, and whose ends are known."""
        fine, curves = self._interpolated()
        curve, errors = curves[0], spread(curves)
        changes, found = np.flatnonzero(np.diff(np.append(False, curve > 0))), []
        for first, last in zip(changes[::2], changes[1::2], strict=False):
            clear = first + np.flatnonzero((curve > _CLEARLY * errors)[first:last])
            if not (len(clear) and first and fine[last] < limit):
                continue
            # An end that is known worse than this moves to where the exclusion is clear.
            ends = zip(fine[[first, last]].tolist(), fine[clear[[0, -1]]].tolist(), strict=True)
            low, high = (
                end if abs(sure / end - 1) < _CLEARLY * WORST_ERROR else sure for end, sure in ends
            )
            found.append((low, high))
        return found

    def table(self) -> Floats:
        return np.column_stack([self.values, self.probability])


class ToyScan:
    """The toys of a plan. Its rows are the observed data, then each level of the background."""

    def __init__(self, plan: ToyPlan, runner: Runner, count: int, levels: Sequence[float]) -> None:
        self.plan, self.values, self.levels = plan, plan.values, levels
        self.toys = WeightedToys(runner, plan.streams, plan.thresholds, count, size=plan.size)
        self._allowances = [plan.problem.allowances(v) for v in plan.values.tolist()]
        self._tails: tuple[int, Tails] | None = None

    @property
    def rows(self) -> range:
        return range(1 + len(self.levels))

    @property
    def tails(self) -> Tails:
        """Indexed by (replica, row, tested value)."""
        toys = self.toys
        if self._tails is None or self._tails[0] != toys.count:
            columns = zip(toys.distributions, toys.thresholds, self._allowances, strict=True)
            found = [tails_of(each, q, self.levels, allowance) for each, q, allowance in columns]
            clsb, clb = np.moveaxis(np.array(found), 0, -1)
            # A way into the tail that no toy has taken yet may still be worth about one toy.
            unseen = np.random.default_rng(0).exponential(_UNSEEN / toys.count, len(clsb) - 1)
            clsb[1:] += unseen[:, None, None] * self.plan.treacherous
            self._tails = toys.count, Tails(clsb, clb)
        return self._tails[1]

    def curve(self, rule: Rule, row: int) -> ExclusionCurve:
        probability = rule.probability(self.tails)[:, row]
        return ExclusionCurve(self.values, rule.excess(probability), probability[0])


def decided(limits: Floats) -> tuple[float, float]:
    """A limit and its error, from its replicas.

    They fall into two groups if a bump of the curve just touches 1 − cl, or if a quantile sits on
    a step of a count. The weaker limit is then taken, unless only one replica has it.
    """
    limit, error, ordered = float(limits[0]), float(spread(limits)), np.sort(limits)
    jumps = np.diff(ordered)
    if not error > WORST_ERROR * abs(limit) / 2 or jumps.max() < WORST_ERROR * abs(limit):
        return limit, error
    lower, upper = np.split(ordered, [jumps.argmax() + 1])
    group = upper if limit in upper or len(upper) > 1 else lower
    centre = limit if limit in group else float(np.median(group))
    return centre, math.sqrt(float(np.mean((group - centre) ** 2)))
