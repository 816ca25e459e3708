"""The toys of a plan, summed as they arrive, so that memory does not grow with their number."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.ensembles.blocks import Runner, block_range
from muhat.frequentist.batch import require_few_failures
from muhat.frequentist.plans import Plan
from muhat.frequentist.records import Histograms
from muhat.frequentist.tails import GROUPS, Outcomes, Tails, Tally

_PLACING_TOYS = 2000  # of each source, at most, place the bins of the tallies


class _Toys(NamedTuple):
    """The fitted toys of one block at one tested value, as `Tally.add` takes them."""

    column: int
    values: Floats
    weights: Floats
    groups: Ints


class Pool:
    """`count` toys for each hypothesis, and `toys` in all.

    `tails` is indexed by (replica, observed or level, tested value). Replica 0 has all toys, and
    the rest leave out one group each.
    """

    def __init__(self, plan: Plan, runner: Runner, count: int, levels: Sequence[float]) -> None:
        self.plan, self._runner, self._levels = plan, runner, levels
        self.count, self._tallies = 0, list[Tally]()
        self._drawn, self._failures = np.zeros((2, len(plan.jobs)), dtype=int)
        self.extend(count)

    @property
    def toys(self) -> int:
        return int(self._drawn.sum())

    @property
    def failed(self) -> int:
        return int(self._failures.sum())

    def extend(self, count: int) -> None:
        """Draw toys until there are `count`. Those so far must fill whole blocks."""
        blocks = self._blocks(count)
        if not self._tallies:
            first = list(islice(blocks, len(self.plan.jobs) * -(-_PLACING_TOYS // self.plan.size)))
            self._check_failures()
            self._tallies = self._new_tallies(list(chain(*first)))
            blocks = chain(first, blocks)
        for column, values, weights, groups in chain.from_iterable(blocks):
            self._tallies[column].add(values, weights, groups)
        self._check_failures()
        self.count = count
        found = [
            [outcomes.tails(observed, self._levels) for outcomes in self._replicas(column)]
            for column, observed in enumerate(self.plan.observed)
        ]
        self.tails = Tails(*np.transpose(found, (2, 1, 3, 0)))

    def estimate(self, measure: Callable[[Tails], Floats]) -> tuple[Floats, Floats]:
        """A function of the tails, which keeps their first axis, and its jackknife error."""
        replicas = measure(self.tails)
        with np.errstate(invalid="ignore"):
            return replicas[0], replicas[1:].std(axis=0) * math.sqrt(max(len(replicas) - 2, 1))

    def histograms(self, column: int) -> Histograms:
        return self._replicas(column)[0].histograms(self._tallies[column].shown)

    def _replicas(self, column: int) -> list[Outcomes]:
        replicas = self._tallies[column].replicas(self.plan.size / self.count)
        return replicas[: 1 + max(self.count, 2)]

    def _blocks(self, count: int) -> Iterator[list[_Toys]]:
        """The blocks that are still missing, one from each source in turn."""
        plan, requests = self.plan, self.plan.requests(count)
        numbers = block_range(*requests[0])[self.count // plan.size :]
        wanted = [(job, block) for block in numbers for job in plan.jobs]
        for place, (job, block, rows) in enumerate(self._runner.blocks(wanted)):
            source, first = place % len(plan.jobs), block * job.size
            toys = requests[source][1]
            rows = rows[: toys - first]
            self._drawn[source] += len(rows)
            self._failures[source] += np.isnan(rows[:, :, 0]).any(axis=1).sum()
            rounding = job.size * count / plan.size / toys
            yield [
                _fitted(column, rows[:, i], first, rounding)
                for i, column in enumerate(plan.sources[source].columns)
            ]

    def _new_tallies(self, first: list[_Toys]) -> list[Tally]:
        tallies = []
        for column, observed in enumerate(self.plan.observed):
            here = [toys for toys in first if toys.column == column]
            weights = np.hstack([toys.weights for toys in here])
            outcomes = Outcomes(np.concatenate([toys.values for toys in here]), *weights)
            tallies.append(Tally(outcomes, observed))
        return tallies

    def _check_failures(self) -> None:
        for failed, drawn in zip(self._failures.tolist(), self._drawn.tolist(), strict=True):
            if failed > 2 or failed == drawn:
                require_few_failures(failed, drawn)


def _fitted(column: int, rows: Floats, first: int, scale: float) -> _Toys:
    """Toys whose fits failed are left out, and the others make up for their weight."""
    kept = np.flatnonzero(~np.isnan(rows[:, 0]))
    weights = rows[kept, 1:].T * (scale * len(rows) / max(len(kept), 1))
    return _Toys(column, rows[kept, 0], weights, (first + kept) % GROUPS)
