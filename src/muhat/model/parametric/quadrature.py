"""Adaptive integrals of a user's function over a sample's range."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.model.parametric.samples import Sample, nodes_and_weights

Function = Callable[[Floats], Floats]

NODES = 16  # in each panel
_RULE = np.array(np.polynomial.legendre.leggauss(NODES))
# A panel's two highest Legendre coefficients bound its error.
_ROUGHNESS = 15 * np.polynomial.legendre.legvander(_RULE[0], 15)[:, -2:]
_MAX_SPLITS, _MAX_ADDED, _FINE = 40, 4000, 512
_OUTWARDS = 3.0 ** np.arange(-1, 22)


class Grid(NamedTuple):
    edges: Floats
    nodes: Floats
    weights: Floats


def _grid(edges: Floats) -> Grid:
    nodes, weights = nodes_and_weights(edges, _RULE)
    return Grid(edges, nodes.ravel(), weights.ravel())


class Integrator:
    """The more events there are, the more precise it is, as far as the relative `noise` allows."""

    def __init__(self, sample: Sample, noise: float) -> None:
        self.sample = sample
        self._tolerance = min(max(1e-5 / max(sample.total / sample.event_weight, 1), 1e-12), 1e-7)
        self._tolerance = max(self._tolerance, 10 * noise)
        self._open_ends = [end for end, x in ((0, sample.low), (-1, sample.high)) if math.isinf(x)]
        self._landmarks = self._needed_edges()
        self._fine = self._even_grid(_FINE)

    def fine_integral(self, function: Function) -> float:
        return self._integral_on(function, self._fine)[1]

    def _even_grid(self, count: int) -> Grid:
        return _grid(np.union1d(np.linspace(*self.sample.span(), count + 1), self._landmarks))

    def _needed_edges(self) -> Floats:
        sample, (low, high) = self.sample, self.sample.span()
        some = np.sort(sample.events[:: max(len(sample.events) // 1000, 1)])
        parts = [some[len(some) // 8 :: len(some) // 4 + 1]]
        # A thin panel at each end shows where the function turns negative there.
        parts.append(low + (high - low) * np.array([1e-3, 1 - 1e-3]))
        parts += [] if sample.edges is None else [sample.edges]
        parts += [low - (high - low) * _OUTWARDS] * math.isinf(sample.low)
        parts += [high + (high - low) * _OUTWARDS] * math.isinf(sample.high)
        return np.concatenate(parts)

    def _integral_on(self, function: Function, grid: Grid) -> tuple[Grid, float]:
        grid, values = self.refined(function, grid, function(grid.nodes))
        return grid, float(values @ grid.weights)

    def first_grid(self, function: Function) -> Grid:
        """The coarsest grid that misses nothing which a fine one sees."""
        fine = self.fine_integral(function)
        for count in (8, 32, 128, _FINE):
            grid, integral = self._integral_on(function, self._even_grid(count))
            if not abs(integral - fine) > 10 * self._tolerance * abs(fine):
                break
        return grid

    def refined(self, function: Function, grid: Grid, values: Floats) -> tuple[Grid, Floats]:
        """Halve the panels on which the function is rough. NaN values mean no integral."""
        most = len(grid.edges) + _MAX_ADDED
        for _ in range(_MAX_SPLITS):
            masses = (values * grid.weights).reshape(-1, NODES)
            errors, integral = np.abs(masses @ _ROUGHNESS).sum(axis=1), abs(masses.sum())
            worst, allowed = errors.max(), self._tolerance * integral
            if not worst > allowed or len(grid.edges) > most:
                break
            rough = errors > allowed
            middles = (grid.edges[:-1][rough] + grid.edges[1:][rough]) / 2
            grid = _grid(np.union1d(grid.edges, middles))
            values = function(grid.nodes)
        diverges = any(abs(masses[end].sum()) > 1e-7 * integral for end in self._open_ends)
        failed = diverges or worst > max(1e-5 * integral, 10 * allowed)
        return grid, values * np.nan if failed else values
