"""Tail probabilities at large counts, from the likeliest data set that reaches a given statistic.

With the two fits held, the statistic is linear in the data, and tilting a hypothesis's Asimov
data along it is the cheapest way to change it. Tilting and refitting in turn finds the saddle
point. If that lies at the deviance z² from the hypothesis, the tail holds Φ(−z), as long as the
surface of equal statistic is flat there. Noisy copies of the saddle point measure how it bends.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Cells
from muhat.fitting.minimise import NEAREST
from muhat.frequentist.calculators.chooser import Unsuitable
from muhat.frequentist.calculators.problem import Problem
from muhat.model.model import Model

_MOST_ROUNDS, _MOST_STEPS = 8, 20
_SETTLED, _REACHED = 0.01, 1e-3  # in standard deviations
_COPIES = (24, 200)  # a step between the two can miss the rare copies that cross a bend
_LEAST_MEAN = 1e-9
_SMALL_COUNT = 10.0  # below it Gaussian noise would often turn a count negative


class NoSaddle(Unsuitable):
    def __str__(self) -> str:
        return "The statistic is so far from Gaussian that it has no saddle point"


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


class _Slope:
    """The statistic with two fits held, in units of its `width`, and the tilt that changes it."""

    def __init__(self, model: Model, cells: Cells, fits: Fits) -> None:
        self._model, self._counts, self.fits = model, cells.is_count, fits
        means = np.array([cells.asimov(x) for x in fits])
        # The variance of a log-likelihood ratio is the shift of its mean between the two fits.
        shift = -float(np.diff(self.statistic(means))[0])
        if not shift > 0:
            raise NoSaddle
        self.width = math.sqrt(2 * shift)
        free, held = np.where(self._counts, np.log(np.maximum(means, _LEAST_MEAN)), means)
        self._direction = 2 * (free - held) / self.width

    def depth(self, centre: Floats, tilt: float, data: Floats) -> float:
        """The signed root of the deviance of `data`, which `tilt` made from `centre`."""
        counts = self._counts
        moved = np.array([centre, np.where(counts, centre, data)])
        gaussian = tilt * float(np.diff(self.statistic(moved))[0]) / self.width
        deviance = gaussian + 2 * float(kl_div(data[counts], centre[counts]).sum())
        return math.copysign(math.sqrt(max(deviance, 0.0)), tilt)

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
    """For signals up to about `largest`."""

    def __init__(self, problem: Problem, largest: float) -> None:
        self.problem, self.model = problem, problem.model
        self._points = np.array([problem.truth(0.0), problem.asymptotics.observed.near(largest).x])
        self._points[1, problem.index] = largest
        self._noises: dict[int, Floats] = {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cells"}

    @cached_property
    def _cells(self) -> Cells:
        return self.model.cells(self._points)

    def reaching(self, truth: Floats, statistic: float, start: Fits) -> Saddle:
        """The likeliest data at `truth` that have this statistic."""
        found = self._search(truth, start, lambda slope, data: slope.to_statistic(data, statistic))
        return found._replace(z=found.z + (statistic - found.statistic) / found.slope.width)

    def at_depth(self, truth: Floats, z: float, start: Fits) -> Saddle:
        """The data with the most extreme statistic among those at the deviance z² from `truth`."""

        def move(slope: _Slope, centre: Floats) -> tuple[Floats, Floats]:
            return slope.tilted(
                centre,
                lambda tilts, data: np.array([slope.depth(centre[0], tilts[0], data[0]) - z]),
            )

        return self._search(truth, start, move)

    def bends(self, saddle: Saddle, copies: int) -> Floats:
        """For each noisy copy, an estimate of how much bending lowers z.

        The copies' statistics exceed those with the fits held, which shifts and widens the
        distribution. All saddles get the same noise, so that it cancels between hypotheses.
        """
        z, statistic, data, slope = saddle
        level = slope.to_statistic(self._noisy(data, copies), statistic)[1]
        values = self.problem.values(slope.fits.held[None], level, slope.fits.free)[:, 0]
        excess = (values - statistic) / slope.width
        return np.asarray(excess + z * (excess - excess.mean()) ** 2 / 2)

    def _search(
        self, truth: Floats, start: Fits, move: Callable[[_Slope, Floats], tuple[Floats, Floats]]
    ) -> Saddle:
        centre, slope = self._cells.asimov(truth)[None], _Slope(self.model, self._cells, start)
        for _ in range(_MOST_ROUNDS):
            (tilt,), data = move(slope, centre)
            predicted, depth = slope.statistic(data)[0], slope.depth(centre[0], tilt, data[0])
            slope = self._refitted(slope.fits, data)
            statistic = float(slope.statistic(data)[0])
            if abs(statistic - predicted) < _SETTLED * slope.width:
                return Saddle(depth, statistic, data[0], slope)
        raise NoSaddle

    def _refitted(self, fits: Fits, data: Floats) -> _Slope:
        region = self.problem.asymptotics.region
        free = self.model.descend(fits.free[None], data, region, NEAREST)
        held = self.model.descend(fits.held[None], data, region.fixing(self.problem.index), NEAREST)
        if not (free.converged[0] and held.converged[0]):
            raise NoSaddle
        return _Slope(self.model, self._cells, Fits(free.points[0], held.points[0]))

    def _noisy(self, data: Floats, copies: int) -> Floats:
        """Copies whose entries have the mean and variance of a draw around `data`."""
        counts = self._cells.is_count
        if copies not in self._noises:
            self._noises[copies] = self._drawn_noise(copies)
        noise = self._noises[copies]
        noisy = data + noise * np.sqrt(np.where(counts, data, 1.0))
        small = counts & (data < _SMALL_COUNT)
        widths = np.sqrt(np.log1p(1 / np.maximum(data[small], _LEAST_MEAN)))
        noisy[:, small] = data[small] * np.exp(widths * noise[:, small] - widths**2 / 2)
        return np.maximum(noisy, 0, out=noisy, where=counts)

    def _drawn_noise(self, copies: int) -> Floats:
        """Standard normal for the counts, and as drawn for the Gaussian data."""
        generator, null, cells = np.random.default_rng(0), self._points[0], self._cells
        noise = np.zeros((copies, len(cells.is_count)))
        with suppress(InferenceError):  # a custom likelihood need not draw
            noise = cells.draw(np.tile(null, (copies, 1)), generator) - cells.asimov(null)
        return np.where(cells.is_count, generator.standard_normal(noise.shape), noise)
