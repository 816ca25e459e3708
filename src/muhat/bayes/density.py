"""A density of one parameter, and its summaries."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Floats

Segments = tuple[tuple[float, float], ...]


class Density(NamedTuple):
    """A normalised density on a fine grid. Plot `heights` against `centres`."""

    edges: Floats
    heights: Floats
    cumulative: Floats

    @property
    def centres(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def pdf(self, values: ArrayLike) -> Floats:
        values = np.asarray(values, dtype=float)
        inside = (values >= self.edges[0]) & (values <= self.edges[-1])
        return np.where(inside, np.interp(values, self.centres, self.heights), 0.0)

    def cdf(self, values: ArrayLike) -> Floats:
        return np.interp(np.asarray(values, dtype=float), self.edges, self.cumulative)

    def quantile(self, probability: float) -> float:
        return float(np.interp(probability, self.cumulative, self.edges))

    def quantiles(self, probabilities: ArrayLike) -> Floats:
        return np.interp(np.asarray(probabilities, dtype=float), self.cumulative, self.edges)

    def mean(self) -> float:
        """The density's slope moves a cell's centre of mass by step² · slope / (12 · height)."""
        steps = np.diff(self.edges)
        tilt = np.diff(self.heights) @ (steps[1:] ** 2 + steps[:-1] ** 2) / 24
        return float(self.centres @ np.diff(self.cumulative) + tilt)

    def sd(self) -> float:
        return float(np.sqrt((self.centres - self.mean()) ** 2 @ np.diff(self.cumulative)))

    def mode(self) -> float:
        """The top of the parabola through the highest cells, or the edge if that is highest."""
        top = int(self.heights.argmax())
        if self.heights[0] >= (1 - 1e-9) * self.heights[top]:
            return float(self.edges[0])
        if top == len(self.heights) - 1:
            return float(self.edges[-1])
        x, y = self.centres[top - 1 : top + 2], self.heights[top - 1 : top + 2]
        rise, fall = np.diff(y) / np.diff(x)
        return float((x[0] + x[1] + (x[2] - x[0]) * rise / (rise - fall)) / 2)

    def central(self, level: float) -> Segments:
        return ((self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)),)

    def shortest(self, level: float) -> Segments:
        """The highest-density region that holds the probability `level`."""
        order = np.argsort(-self.heights)
        rank = int(np.searchsorted(np.cumsum(np.diff(self.cumulative)[order]), level))
        bracket = self.heights[order[np.clip([rank + 8, rank - 8], 0, len(order) - 1)]]
        for _ in range(3):
            tried = np.linspace(bracket[1], bracket[0], 5)
            held = [np.diff(self.cdf(self._above(height)))[::2].sum() for height in tried]
            step = int(np.clip(np.searchsorted(held, level), 1, len(tried) - 1))
            bracket = tried[[step, step - 1]]
        if bracket[1] - bracket[0] < 1e-12 * bracket[1] or held[step] - held[step - 1] > 0.02:
            return self._on_plateau(level)
        ends = self._above(float(np.interp(level, held, tried))).tolist()
        return tuple(zip(ends[::2], ends[1::2], strict=True))

    def _above(self, height: float) -> Floats:
        """The ends of the stretches where the density exceeds a height."""
        excess, centres = self.heights - height, self.centres
        above = excess > 0
        at = np.flatnonzero(above[1:] != above[:-1])
        shares = excess[at] / (excess[at] - excess[at + 1])
        crossings = centres[at] + shares * (centres[at + 1] - centres[at])
        first, last = self.edges[:1][above[:1]], self.edges[-1:][above[-1:]]
        return np.concatenate([first, crossings, last])

    def _on_plateau(self, level: float) -> Segments:
        """On a flat top many intervals are shortest. This is the lowest."""
        starts = np.linspace(0, 1 - level, 1001)
        lows, highs = self.quantiles(starts), self.quantiles(starts + level)
        first = int(np.argmax(highs - lows <= (1 + 1e-6) * (highs - lows).min()))
        return ((float(lows[first]), float(highs[first])),)


def density_from(edges: Floats, log_masses: Floats) -> tuple[Density, float]:
    """The density whose cells have these masses, and the logarithm of their sum."""
    top = log_masses.max()
    masses = np.exp(log_masses - top)
    sums = np.append(0, np.cumsum(masses))
    density = Density(edges, masses / sums[-1] / np.diff(edges), sums / sums[-1])
    return density, float(top + np.log(sums[-1]))
