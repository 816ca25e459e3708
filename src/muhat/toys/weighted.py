"""Weighted toys, and the tail probabilities that they give.

    toys = WeightedToys(runner, [plain(job)], [observed_statistic], count=2000)
    toys.refine(lambda: toys.tail().relative_error / precision, most=100_000)
    p_value, error = toys.tail()

Toys are summed as they arrive, so memory does not grow with their number. Errors come from
*replicas*: reweightings of the toys that scatter as independent runs would. Any function of the
tails, such as a quantile or a limit, gets its error from its spread over the replicas.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InferenceError
from muhat.toys.blocks import Job, Runner, block_range

# Statistics closer than this are tied: fits cannot tell them apart.
TIE = 1e-4
_MOST_FAILURES = 0.02  # the share of toys that may be left out because their fits failed
_REPLICAS = 64
_PLACING_TOYS = 2000  # of each stream, at most, place the bins of the statistic
_BINS, _SHOWN_BINS = 1000, 60


class Tail(NamedTuple):
    """P(statistic ≥ threshold), ties included.

    If no toy gets there the data count as one, which gives a bound with an error of 100%.
    """

    probability: float
    error: float

    @property
    def relative_error(self) -> float:
        return self.error / self.probability

    @property
    def is_bound(self) -> bool:
        return self.error == self.probability


def spread(replicas: Floats) -> Floats:
    """The error of `replicas[0]`, from the other replicas. It is zero for an exact sum."""
    with np.errstate(invalid="ignore"):
        scatter = np.hypot.reduce(replicas - replicas[0], axis=0)
    return np.asarray(np.abs(scatter) / math.sqrt(max(len(replicas) - 1, 1)))


class Distribution:
    """Values of a statistic, with `weights` indexed by (replica, hypothesis, value).

    Replica 0 is the estimate. The terms of an exact sum have no others.
    """

    def __init__(self, values: Floats, weights: Floats) -> None:
        order = np.argsort(-values, kind="stable")
        self.values, self.weights = values[order], weights[0][:, order]
        above = np.zeros((*weights.shape[:2], len(values) + 1))
        np.cumsum(weights[:, :, order], axis=2, out=above[:, :, 1:])
        # Weights add up to 1 only on average. Small tails are left alone, and large ones take up
        # the difference, so that a probability near 1 is as precise as its complement.
        total = above[:, :, -1:]
        above = above - (above / np.where(total > 0, total, 1)) ** 2 * (total - 1)
        self._above = np.clip(np.maximum.accumulate(above, axis=2), 0, 1)

    def tails(self, threshold: float | Floats) -> Floats:
        """P(statistic ≥ threshold) by (replica, hypothesis). Each replica may have its own."""
        places = np.searchsorted(-self.values, TIE - np.asarray(threshold), side="right")
        return np.asarray(self._above[np.arange(len(self._above)), :, places])

    def quantile(self, level: float, hypothesis: int) -> Floats:
        """For each replica, the largest value whose tail has reached `level`."""
        places = (self._above[:, hypothesis, 1:] < level).sum(axis=1)
        return np.asarray(self.values[np.minimum(places, len(self.values) - 1)])

    def edges(self, observed: float) -> Floats:
        """Bins to show, which span the observed value and all but 0.1% at each end."""
        weights = np.cumsum(self.weights.sum(axis=0))
        ends = self.values[np.searchsorted(weights, weights[-1] * np.array([1e-3, 1 - 1e-3]))]
        span = np.append(ends, observed)
        return np.histogram_bin_edges(span[np.isfinite(span)], _SHOWN_BINS)

    def histograms(self, edges: Floats) -> list[Floats]:
        """One for each hypothesis. The end bins take what lies beyond them."""
        inside = np.clip(self.values, edges[0], edges[-1])
        return [np.histogram(inside, edges, weights=row)[0] for row in self.weights]


class WeightHistogram:
    """The summed weights of any number of toys, in narrow bins of the statistic.

    The `first` toys place the bins: each starts at one of their values, and holds its ties. So
    does the threshold, whose tails are therefore those of the toys themselves.
    """

    def __init__(self, first: Distribution, threshold: float) -> None:
        self.shown = first.edges(threshold)
        marks = np.append(first.values[:: -(-len(first.values) // _BINS)], self.shown)
        marks = marks[(marks > threshold) | (marks < threshold - TIE)]
        self._values = np.unique([-np.inf, threshold, *marks])
        self._sums = np.zeros((len(first.weights), _REPLICAS, len(self._values)))
        self._counts = np.zeros(_REPLICAS)

    def add(self, values: Floats, weights: Floats, numbers: Ints) -> None:
        """`weights` has a row for each hypothesis. `numbers` count the toys of one stream."""
        groups = numbers % _REPLICAS
        bins = np.searchsorted(self._values - TIE, values, side="right") - 1
        for sums, row in zip(self._sums, weights, strict=True):
            np.add.at(sums.ravel(), groups * len(self._values) + bins, row)
        self._counts += np.bincount(groups, minlength=_REPLICAS)

    def distribution(self, scale: float) -> Distribution:
        """Each replica magnifies how one group of toys departs from the mean (a jackknife)."""
        used = self._counts > 0
        sums, groups = self._sums[:, used].swapaxes(0, 1), int(used.sum())
        whole, shares = sums.sum(axis=0), self._counts[used] / self._counts.sum()
        departures = (sums - shares[:, None, None] * whole) * groups / math.sqrt(max(groups - 1, 1))
        weights = np.concatenate([whole[None], np.maximum(whole + departures, 0)])
        return Distribution(self._values, scale * weights)


class Stream(NamedTuple):
    """The toys of one job, which inform the statistics numbered `columns`.

    `unpack(rows)` is indexed by (toy, column, item). The items are the statistic, NaN if a fit
    failed, and then a weight for each hypothesis. Over one block of every stream, the weights of
    a column and hypothesis add up to 1 on average.
    """

    job: Job
    columns: Sequence[int]
    unpack: Callable[[Floats], Floats] = np.asarray


def plain(job: Job, columns: int = 1) -> Stream:
    """For rows of statistics, drawn under the hypothesis itself."""
    return Stream(job, range(columns), partial(_evenly_weighted, job.size))


def _evenly_weighted(size: int, rows: Floats) -> Floats:
    values = rows.reshape(len(rows), -1)
    return np.stack([values, np.full(values.shape, 1 / size)], axis=2)


def requests(streams: Sequence[Stream], size: int, count: int) -> list[tuple[Job, int]]:
    """The toys of each job, if one block of each stands for `size` of `count` toys."""
    return [(job, -(-job.size * count // size)) for job, *_ in streams]


class _Toys(NamedTuple):
    """The fitted toys of one block in one column, as `Tally.add` takes them."""

    column: int
    values: Floats
    weights: Floats
    numbers: Ints


class WeightedToys:
    """`count` toys for each hypothesis, and `toys` in all. There is a threshold for each column.

    One block of every stream stands for `size` toys. With `keep`, the jobs' rows stay in `rows`.
    """

    def __init__(
        self,
        runner: Runner,
        streams: Sequence[Stream],
        thresholds: Sequence[float],
        count: int,
        *,
        size: int | None = None,
        keep: bool = False,
    ) -> None:
        self._runner, self._streams, self.thresholds = runner, streams, thresholds
        self.size, self.count, self._keep = size or streams[0].job.size, 0, keep
        self.rows: list[Floats] = []
        self._tallies: list[WeightHistogram] = []
        self._drawn, self._failures = np.zeros((2, len(streams)), dtype=int)
        self.extend(count)

    @property
    def toys(self) -> int:
        return int(self._drawn.sum())

    @property
    def failed(self) -> int:
        return int(self._failures.sum())

    def tail(self, column: int = 0) -> Tail:
        """At the column's threshold, under its first hypothesis."""
        return _tail(self.distributions[column], self.thresholds[column], self.count)

    def shown(self, column: int) -> Floats:
        """The edges of histograms of a column."""
        return self._tallies[column].shown

    def refine(self, shortfall: Callable[[], float], most: float) -> bool:
        """Add toys until `shortfall()`, an error over the one wanted, is 1 or less.

        Returns whether `most` toys were enough. Early errors are rough, so toys at most triple.
        """
        while not (missing := shortfall()) <= 1:
            if self.count >= most:
                return False
            wanted = min(self.count * np.fmin(max(1.1 * missing**2, 1.15), 3.0), most)
            self.extend(self.size * math.ceil(wanted / self.size))
        return True

    def extend(self, count: int) -> None:
        """Draw toys until there are `count`."""
        if count <= self.count:
            return
        blocks = self._blocks(count)
        if not self._tallies:
            first = list(islice(blocks, len(self._streams) * -(-_PLACING_TOYS // self.size)))
            self._check_failures()
            self._tallies = self._new_tallies(list(chain(*first)))
            blocks = chain(first, blocks)
        for column, values, weights, numbers in chain.from_iterable(blocks):
            self._tallies[column].add(values, weights, numbers)
        self._check_failures()
        self.count = count
        self.distributions = [tally.distribution(self.size / count) for tally in self._tallies]

    def _blocks(self, count: int) -> Iterator[list[_Toys]]:
        """The toys that are still missing, one block from each stream in turn."""
        streams, wanted = self._streams, requests(self._streams, self.size, count)
        numbers = block_range(*wanted[0])[self.count // self.size :]
        blocks = self._runner.blocks((job, block) for block in numbers for job, _ in wanted)
        for place, (job, block, rows) in enumerate(blocks):
            source = place % len(streams)
            first, toys, start = self._drawn[source], wanted[source][1], block * job.size
            if not len(rows := rows[first - start : toys - start]):
                continue
            self.rows += [rows] * self._keep
            items = streams[source].unpack(rows)
            self._drawn[source] += len(rows)
            self._failures[source] += np.isnan(items[:, :, 0]).any(axis=1).sum()
            rounding = job.size * count / self.size / toys
            yield [
                _fitted(column, items[:, i], first, rounding)
                for i, column in enumerate(streams[source].columns)
            ]

    def _new_tallies(self, first: list[_Toys]) -> list[WeightHistogram]:
        tallies = []
        for column, threshold in enumerate(self.thresholds):
            here = [toys for toys in first if toys.column == column]
            values = np.concatenate([toys.values for toys in here])
            weights = np.hstack([toys.weights for toys in here])
            tallies.append(WeightHistogram(Distribution(values, weights[None]), threshold))
        return tallies

    def _check_failures(self) -> None:
        for failed, drawn in zip(self._failures.tolist(), self._drawn.tolist(), strict=True):
            if failed > 2 or failed == drawn:
                require_few_failures(failed, drawn)


def _fitted(column: int, items: Floats, first: int, scale: float) -> _Toys:
    """Toys whose fits failed are left out, and the others make up for their weight."""
    kept = np.flatnonzero(~np.isnan(items[:, 0]))
    weights = items[kept, 1:].T * (scale * len(items) / max(len(kept), 1))
    return _Toys(column, items[kept, 0], weights, first + kept)


def _tail(distribution: Distribution, threshold: float, toys: int) -> Tail:
    replicas = distribution.tails(threshold)[:, 0]
    if not replicas[0] > 0:
        return Tail(1 / (toys + 1), 1 / (toys + 1))
    return Tail(float(replicas[0]), float(spread(replicas)))


def tail_of(values: Floats, threshold: float, weights: Floats | None = None) -> Tail:
    """The tail of toys that are at hand. `weights` average to 1. For the other tail, negate."""
    require_few_failures(int(np.isnan(values).sum()), len(values))
    items = np.column_stack([values, np.ones(len(values)) if weights is None else weights])
    _, values, weights, numbers = _fitted(0, items, 0, 1.0)
    tally = WeightHistogram(Distribution(values[:1], np.ones((1, 1, 1))), threshold)
    tally.add(values, weights, numbers)
    return _tail(tally.distribution(1 / len(items)), threshold, len(values))


def require_few_failures(failed: int, toys: int) -> None:
    if failed > _MOST_FAILURES * toys:
        raise InferenceError(
            f"The fits of {failed:,} of {toys:,} toys failed, too many to leave out. "
            "`muhat check` lists the model's suspicious spots."
        )


def failure_warnings(failed: int, toys: int) -> list[str]:
    return [f"The fits of {failed:,} of {toys:,} toys failed; they are left out."] if failed else []
