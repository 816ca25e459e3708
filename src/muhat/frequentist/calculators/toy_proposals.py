"""Where to draw toys, so that each informs the tail probabilities at several tested values.

The tail that decides a limit is rare under the signal and common under the background, so
weighted toys from both need far fewer fits than counting does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.fitting.profile import restarting
from muhat.frequentist.calculators.batch import ToyStatistic
from muhat.frequentist.calculators.problem import Problem
from muhat.toys.blocks import Job, Key, block_size
from muhat.toys.mixture import Mixture, log_weights
from muhat.toys.weighted import Stream, requests

TYPICAL_DEPTH = 2.0  # at a limit, the data lie about this many deviations below the hypothesis
_USUAL_FITS = 40  # for one toy of each source. A heavier plan has smaller blocks, and fewer toys.
_BAND_DEFICIT, _BAND_EXCESS = 1.5, 1.6


class Proposal(NamedTuple):
    """Toys drawn at `truth`, whose statistic is found at the tested values numbered `columns`."""

    label: str
    truth: Floats
    columns: tuple[int, ...]
    share: float = 1.0  # of the number of toys asked for


@dataclass(frozen=True, eq=False)
class _Task:
    """For each toy and tested value: the statistic, and its weights for signal and background.

    The mixture's points are the background, the tested values, and then the sources. `counts` has
    the toys that a block draws at each point, in a row for each tested value.
    """

    mixture: Mixture
    own: int
    counts: Floats
    values: ToyStatistic
    size: int  # of the plan's blocks

    def __call__(self, generator: np.random.Generator, size: int) -> Floats:
        prior, points = self.mixture
        datasets, logs = self.mixture.draw_from(np.full(size, self.own), generator)
        start, tested = points[self.own], points[1 : 1 + len(self.counts)]
        if start[prior.index] < 0 and self.values.statistic.bounded:
            start = prior.truth
        weights = np.array(
            [log_weights(logs, counts)[:, [1 + i, 0]] for i, counts in enumerate(self.counts)]
        ).swapaxes(0, 1)
        values = self.values(tested, datasets, start, weights[:, :, 0] + math.log(self.size))
        return np.dstack([values, np.exp(weights)])


class ToyPlan:
    """The tested values, and the toys to draw for them.

    One block of each job stands for `size` toys: its weights add up to 1 on average. Stored toys
    are found by the `purpose`, values and labels, which together must fix all else.

    Where the profile is `flat` and has several minima, the signal's own toys can reach the tail by
    rare ways that no other source shows. Such values are `treacherous`.
    """

    def __init__(
        self,
        purpose: str,
        problem: Problem,
        values: Sequence[float],
        sources: list[Proposal],
        flat: Sequence[bool] = (),
    ) -> None:
        self.problem, self.values, self.sources = problem, np.array(values), sources
        self._tested = [problem.truth(value) for value in values]
        self._prior = problem.source(0.0 if problem.statistic.side > 0 else values[0])
        self.thresholds = [problem.threshold(value) for value in values]
        truths = [*self._tested, *[self._prior.truth] * len(values)]
        self._values = problem.for_toys(np.array(self._tested), np.array(truths))
        self.treacherous = np.array(flat or [False] * len(values)) & self._values.wary
        fits = sum(each.share * len(each.columns) for each in sources)
        fits *= 1 + len(self._values.basins)
        self.heaviness = max(round(fits / _USUAL_FITS), 1)
        self.size = max(block_size(problem.model) // self.heaviness, 1)
        labels = ",".join(source.label for source in sources)
        key: Key = purpose, problem.poi, problem.statistic.name, problem.ensemble, *values
        key += (*problem.label, labels)
        self.streams = [
            Stream(Job((*key, each.label), self._task(each), self._block(each)), each.columns)
            for each in sources
        ]

    def _block(self, source: Proposal) -> int:
        return math.ceil(source.share * self.size)

    def _task(self, source: Proposal) -> _Task:
        points = [self._prior.truth, *(self._tested[column] for column in source.columns)]
        pooled = [other for other in self.sources if set(source.columns) & set(other.columns)]
        places = {point.tobytes(): place for place, point in enumerate(points)}
        counts = np.zeros((len(source.columns), len(points) + len(pooled)))
        for other in pooled:
            if (place := places.setdefault(other.truth.tobytes(), len(points))) == len(points):
                points.append(other.truth)
            counts[np.isin(source.columns, other.columns), place] += self._block(other)
        mixture, own = Mixture(self._prior, np.array(points)), places[source.truth.tobytes()]
        return _Task(mixture, own, counts[:, : len(points)], self._values, self.size)

    def whole_blocks(self, toys: float) -> int:
        return self.size * math.ceil(toys / self.size)

    def requests(self, toys: int) -> list[tuple[Job, int]]:
        return requests(self.streams, self.size, toys)


def _at(problem: Problem, value: float, columns: Sequence[int], share: float = 1.0) -> Proposal:
    return Proposal(repr(float(value)), problem.truth(value), tuple(columns), share)


def _below(
    problem: Problem, value: float, sigmas: float, columns: Sequence[int], refit: bool = True
) -> Proposal:
    """Toys that fill the tail `sigmas` below `value`."""
    sigmas = round(sigmas, 1)
    label = f"{sigmas} below {float(value)!r}" + " held" * (not refit)
    return Proposal(label, problem.below(value, sigmas, refit), tuple(columns), 0.5)


def _deficits(problem: Problem, columns: Sequence[int], least: float) -> list[Proposal]:
    """Toys like the observed data, if those lie over `least` deviations below the background."""
    if problem.deficit < least:
        return []
    return [_below(problem, 0.0, problem.deficit, columns, refit) for refit in (True, False)]


def _like_observed(problem: Problem, value: float, columns: Sequence[int]) -> Proposal:
    """Toys as far below `value` as the observed data are."""
    root = restarting(lambda: problem.asymptotics.root_statistic(value))[0]
    return _below(problem, value, min(max(root, problem.deficit, TYPICAL_DEPTH), 30.0), columns)


def _neighbours(columns: range, column: int) -> Sequence[int]:
    return columns[max(column - 1, 0) : column + 2]


def grid_plan(problem: Problem, values: Sequence[float]) -> ToyPlan:
    """Toys at each value, which also serve its neighbours, and background toys for all."""
    columns = range(len(values))
    sources = [
        _at(problem, value, _neighbours(columns, column)) for column, value in enumerate(values)
    ]
    if problem.statistic.side > 0 and values[0] != 0:
        sources += [_at(problem, 0.0, columns), *_deficits(problem, columns, 2.5)]
        sources += [
            _like_observed(problem, value, [column])
            for column, value in enumerate(values)
            if not problem.overlaps(value)
        ]
    return ToyPlan("cls", problem, values, sources)


def observed_plan(problem: Problem, values: Sequence[float]) -> ToyPlan:
    """For a few values around the observed limit."""
    columns = range(len(values))
    sources = [_at(problem, value, [column], 0.25) for column, value in enumerate(values)]
    sources += [_at(problem, 0.0, columns), *_deficits(problem, columns, 1.3)]
    sources.append(_like_observed(problem, values[len(values) // 2], columns))
    return ToyPlan("observed", problem, values, sources)


def close_up_plan(problem: Problem, values: Sequence[float]) -> ToyPlan:
    """For a few close values whose tail is reached in ways that only the signal's own toys show."""
    columns = range(len(values))
    deficit = _below(problem, 0.0, _BAND_DEFICIT, columns)
    sources = [_at(problem, 0.0, columns, 0.5), deficit._replace(share=0.25)]
    sources += _deficits(problem, columns, 2.5)
    for column, value in enumerate(values):
        sources.append(_at(problem, value, _neighbours(columns, column)))
        sources.append(_below(problem, value, TYPICAL_DEPTH + 0.7, [column]))
    return ToyPlan("close-up", problem, values, sources, [True] * len(values))


def band_plan(
    problem: Problem, values: Sequence[float], median: float, flat: Sequence[bool]
) -> ToyPlan:
    """For values across the band. Deficits decide its lower part, and excesses its upper part.

    Where the profile is `flat`, the signal's toys reach the tail in ways of their own.
    """
    columns = range(len(values))
    middle = min(int(np.searchsorted(values, median)), len(values) - 1)
    excess = int(np.abs(np.array(values) - median * _BAND_EXCESS / TYPICAL_DEPTH).argmin())
    lower = columns[: max(middle, 1)]
    deficit = _below(problem, 0.0, _BAND_DEFICIT, lower)
    leaning = deficit._replace(label="leaning", truth=problem.leaning(deficit.truth, values[1]))
    sources = [_at(problem, 0.0, columns), deficit, leaning]
    for column, value in enumerate(values):
        served, share = (_neighbours(columns, column), 1.0) if flat[column] else ([column], 0.25)
        if column == excess:
            served, share = sorted({*served, *columns[middle:]}), max(share, 0.5)
        sources.append(_at(problem, value, served, share))
        if not problem.overlaps(value):
            depth = TYPICAL_DEPTH + 0.7 * (column < middle)
            sources.append(_below(problem, value, depth, [column]))
    return ToyPlan(f"band {[source.columns for source in sources]}", problem, values, sources, flat)
