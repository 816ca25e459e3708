"""Tail probabilities at large counts, from the likeliest data set that reaches a given statistic.

With the two fits held, the statistic is linear in the data, and tilting a hypothesis's Asimov
data along it is the cheapest way to change it. Tilting and refitting in turn finds the saddle
point. If that lies at the deviance z² from the hypothesis, the tail holds Φ(−z), as long as the
surface of equal statistic is flat there. Noisy copies of the saddle point measure how it bends.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.model import Model
from muhat.fitting.minimise import NEAREST
from muhat.frequentist.problem import Problem
from muhat.models.binned.model import BinnedModel

_MOST_ROUNDS, _MOST_STEPS = 8, 20
_SETTLED, _REACHED = 0.01, 1e-3  # in standard deviations
_COPIES = (24, 200)  # a step between the two can miss the rare copies that cross a bend
_LEAST_MEAN = 1e-9


class NoSaddle(Exception):
    """The search did not settle, so the problem is far from Gaussian."""


def settled_mean(draw: Callable[[int], Floats], tolerance: float) -> tuple[float, float]:
    """The mean of `draw(copies)` and twice its error, with more copies if few leave it in doubt."""
    for copies in _COPIES:
        values = draw(copies)
        mean, margin = float(values.mean()), 2 * float(values.std()) / math.sqrt(copies)
        if not abs(mean) - margin < tolerance or margin < tolerance / 4:
            break
    return mean, margin


class Fits(NamedTuple):
    """The free fit, and that at the tested value."""

    free: Floats
    held: Floats


class Saddle(NamedTuple):
    """`data` have this `statistic`, which the hypothesis reaches with the probability Φ(−z)."""

    z: float
    statistic: float
    data: Floats
    slope: "_Slope"


def mean_shift(model: Model, fits: Floats, truths: Floats) -> float:
    """How much larger the mean ln L(fits[0])/L(fits[1]) is at one truth than at the other."""
    heights = np.array([model.evaluate_each(fits, model.asimov(x)[None])[0] for x in truths])
    return float(np.diff(heights[0] - heights[1])[0]) if np.isfinite(heights).all() else math.nan


def ratio_width(model: Model, fits: Floats) -> float:
    """The standard deviation of 2 ln L(fits[0])/L(fits[1]); NaN if one rules out the other."""
    shift = mean_shift(model, fits, fits)
    return 2 * math.sqrt(shift) if shift > 0 else math.nan


class _Slope:
    """The statistic with two fits held, in units of its `width`, and the tilt that changes it."""

    def __init__(self, model: BinnedModel, counts: Flags, fits: Fits) -> None:
        self._model, self._counts, self.fits = model, counts, fits
        self.width = ratio_width(model, np.array(fits))
        if math.isnan(self.width):
            raise NoSaddle
        means = np.array([model.asimov(x) for x in fits])
        free, held = np.where(counts, np.log(np.maximum(means, _LEAST_MEAN)), means)
        self._direction = 2 * (free - held) / self.width

    def statistic(self, datasets: Floats) -> Floats:
        points, twice = np.repeat(self.fits, len(datasets), axis=0), np.vstack([datasets] * 2)
        free, held = self._model.evaluate_each(points, twice)[0].reshape(2, -1)
        if not np.isfinite(free + held).all():
            raise NoSaddle
        return np.asarray(2 * (held - free))

    def to_statistic(self, datasets: Floats, statistic: float) -> tuple[Floats, Floats]:
        return self.tilted(
            datasets, lambda _, rows: (self.statistic(rows) - statistic) / self.width
        )

    def tilted(
        self, datasets: Floats, miss: Callable[[Floats, Floats], Floats]
    ) -> tuple[Floats, Floats]:
        """The tilts, and data sets, at which `miss` of the two is zero. Its slope is about 1."""
        tilts, slopes, last = np.outer([0, 1, np.inf], np.ones(len(datasets)))
        for _ in range(_MOST_STEPS):
            moves = np.outer(tilts, self._direction)
            scaled = datasets * np.exp(np.minimum(moves, 50))
            moved = np.where(self._counts, scaled, datasets + moves)
            misses = miss(tilts, moved)
            if not np.isfinite(misses).all():
                break
            if np.abs(misses).max() < _REACHED:
                return tilts, moved
            slopes = np.clip(slopes * (1 - misses / last), 0.1, 10)  # the secant's
            tilts, last = tilts - misses / slopes, np.where(misses == 0, np.inf, misses)
        raise NoSaddle


class Saddles:
    def __init__(self, problem: Problem, model: BinnedModel) -> None:
        self.problem, self.model = problem, model
        counts = np.zeros(len(model.data), dtype=bool)
        counts[model.layout.count_entries] = True
        self._counts, self._slope = counts, partial(_Slope, model, counts)
        self._noise = cache(self._drawn_noise)

    def reaching(self, truth: Floats, statistic: float, start: Fits) -> Saddle:
        """The likeliest data at `truth` that have this statistic."""
        found = self._search(truth, start, lambda slope, data: slope.to_statistic(data, statistic))
        return found._replace(z=found.z + (statistic - found.statistic) / found.slope.width)

    def at_depth(self, truth: Floats, z: float, start: Fits) -> Saddle:
        """The data with the most extreme statistic among those at the deviance z² from `truth`."""

        def miss(tilts: Floats, data: Floats) -> Floats:
            return np.array([self._depth(truth, tilts[0], data[0]) - z])

        return self._search(truth, start, lambda slope, data: slope.tilted(data, miss))

    def bends(self, saddle: Saddle, copies: int) -> Floats:
        """For each noisy copy, an estimate of how much bending lowers z.

        The copies' statistics exceed those with the fits held, which shifts and widens the
        distribution. All saddles get the same noise, so that it cancels between hypotheses.
        """
        z, statistic, data, slope = saddle
        noisy = data + self._noise(copies) * np.sqrt(np.where(self._counts, data, 1.0))
        np.maximum(noisy, 0, out=noisy, where=self._counts)
        level = slope.to_statistic(noisy, statistic)[1]
        values = self.problem.values(slope.fits.held[None], level, slope.fits.free)[:, 0]
        excess = (values - statistic) / slope.width
        return np.asarray(excess + z * (excess - excess.mean()) ** 2 / 2)

    def _search(
        self, truth: Floats, start: Fits, move: Callable[[_Slope, Floats], tuple[Floats, Floats]]
    ) -> Saddle:
        centre, slope = self.model.asimov(truth)[None], self._slope(start)
        for _ in range(_MOST_ROUNDS):
            (tilt,), data = move(slope, centre)
            predicted, slope = slope.statistic(data)[0], self._refitted(slope.fits, data)
            statistic = float(slope.statistic(data)[0])
            if abs(statistic - predicted) < _SETTLED * slope.width:
                return Saddle(self._depth(truth, tilt, data[0]), statistic, data[0], slope)
        raise NoSaddle

    def _refitted(self, fits: Fits, data: Floats) -> _Slope:
        region = self.problem.asymptotics.region
        free = self.model.descend(fits.free[None], data, region, NEAREST)
        held = self.model.descend(fits.held[None], data, region.fixing(self.problem.index), NEAREST)
        if not (free.converged[0] and held.converged[0]):
            raise NoSaddle
        return self._slope(Fits(free.points[0], held.points[0]))

    def _depth(self, truth: Floats, tilt: float, data: Floats) -> float:
        return math.copysign(math.sqrt(2 * max(self.model.evaluate(truth, data)[0], 0)), tilt)

    def _drawn_noise(self, copies: int) -> Floats:
        """In units of the root of each count, and as drawn for the Gaussian auxiliary data."""
        generator, null = np.random.default_rng(0), self.problem.truth(0.0)
        drawn = self.model.draw(np.tile(null, (copies, 1)), generator, auxiliary=True)
        normal = generator.standard_normal(drawn.shape)
        return np.where(self._counts, normal, drawn - self.model.asimov(null))
