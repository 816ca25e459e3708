"""A channel's density at one point of its parameters: values, projections and quadrature grids."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.errors import InferenceError
from muhat.kernels.likelihood import CURVATURE
from muhat.model.channel import NO_WALL
from muhat.model.parametric import steps
from muhat.model.parametric.algebra import Axis
from muhat.model.parametric.data import Pieces, inside
from muhat.model.parametric.likelihood import DensityPrograms, as_window
from muhat.model.parametric.programs import Plan

if TYPE_CHECKING:
    from muhat.model.parametric.channel import ParametricLikelihood

# The nodes of a grid in all observables, and the rows that stand for the given ones.
_MOST_NODES, _GRID_ROWS, _PROJECTION_ROWS, _PANEL_ROWS = 400_000, 16, 200, 5
_GOOD_GRID, _POOR_GRID = 1e-4, 0.05  # its error, in standard deviations
_EVEN_PANELS = 48  # at least, in one observable, so that events can be counted at the nodes


class QuadratureGrid(NamedTuple):
    """Gauss-Legendre nodes in the own observables, for each typical row of the given ones."""

    points: Floats  # (observable, node)
    weights: Floats
    lines: list[Floats]  # the nodes in each own observable
    rows: Floats
    is_given: Flags

    def nearest(self, events: Floats) -> Ints:
        number = np.zeros(events.shape[1], dtype=np.int64)
        for values, line in zip(events[~self.is_given], self.lines, strict=True):
            number = number * len(line) + np.searchsorted((line[1:] + line[:-1]) / 2, values)
        gaps = (events[self.is_given][:, :, None] - self.rows[:, None]) / (
            self.rows.std(axis=1) + 1e-300
        )[:, None, None]
        found: Ints = number * self.rows.shape[1] + np.minimum(gaps**2, 1e300).sum(axis=0).argmin(
            axis=1
        )
        return found


def subdivided(edges: Floats, pieces: int) -> Floats:
    starts = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(pieces) / pieces)
    return np.append(starts, edges[-1])


def every_pair(first: Floats, second: Floats) -> Floats:
    """The rows of both, with a column for each pair of their columns."""
    return np.vstack([np.repeat(first, second.shape[1], axis=1), np.tile(second, first.shape[1])])


class FittedDensity:
    """Results are in events, and have a row for each component. If `checked`, NaN is an error."""

    def __init__(
        self, channel: "ParametricLikelihood", programs: DensityPrograms, x: Floats
    ) -> None:
        self.channel, self.programs, self.x = channel, programs, x
        self.is_given = np.array([axis.is_given for axis in programs.axes])

    def run(self, plan: Plan, columns: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return plan.memory(self.channel.settings).results_at(self.x, columns)

    def _events(self, plan: Plan, columns: Floats, checked: bool) -> Floats:
        sizes, densities = np.split(self.run(plan, columns), 2)
        if checked and np.isnan(densities).any():
            raise self.channel.undefined_at(self.x)
        return sizes * densities * self.channel.events_per_unit

    def _data_plan(self, factors: bool = False) -> tuple[Plan, Floats]:
        description, plan = self.channel.description, self.programs.at_data(factors)
        if description.is_binned:
            return plan, description.bins
        return plan, np.vstack([description.events[~self.is_given], self.channel.given_rows])

    def at_data(self, checked: bool = True) -> Floats:
        """At each observed event, or in each bin."""
        return self._events(*self._data_plan(), checked)

    def shapes_at_data(self) -> tuple[Floats, Floats]:
        """There, each component's size and its density of integral 1."""
        sizes, densities = np.split(self.run(*self._data_plan()), 2)
        return sizes, densities

    def vanishes(self) -> Flags:
        """Whether every shape is zero at each event or bin, and not merely underflows."""
        return np.asarray(~self.run(*self._data_plan(True)).any(axis=0))

    def typical_rows(
        self, most: int, window: Mapping[str, Pieces] | None = None
    ) -> tuple[Floats, Floats]:
        """Values of the given observables that stand for the data's, and the share of each."""
        rows, weights = self.channel.given_rows, self.channel.description.weights
        if not len(rows):
            return np.zeros((0, 1)), np.ones(1)
        if not rows.shape[1]:
            raise InferenceError(f"No events give the distribution of {self.programs.given[0]!r}.")
        shares = (
            np.full(rows.shape[1], 1 / rows.shape[1])
            if weights is None
            else weights / weights.sum()
        )
        for name, values in zip(self.programs.given, rows, strict=True):
            shares = shares * inside(values, window[name]) if window and name in window else shares
        distinct, which = np.unique(rows, axis=1, return_inverse=True)
        shares = np.bincount(which.ravel(), shares).astype(float)
        if len(shares) <= most:
            return distinct, shares
        # Groups of equal weight, each with its middle row.
        ends = np.cumsum(np.abs(shares))
        marks = np.searchsorted(ends, ends[-1] * np.arange(2 * most) / (2 * most))
        firsts, kept = np.unique(marks[::2], return_index=True)
        return distinct[:, marks[1::2][kept]], np.add.reduceat(shares, firsts)

    def projected(
        self,
        points: Mapping[str, Floats],
        bins: Mapping[str, Floats] | None = None,
        window: Mapping[str, Pieces] | None = None,
        checked: bool = True,
    ) -> Floats:
        """At points in some observables, and in bins (two rows of edges) in others.

        The rest are integrated over their `window` or their range. Given observables that are not
        among the points are averaged over the data.
        """
        programs, bins, window = self.programs, bins or {}, window or {}
        own = tuple(name for name in programs.own if name in points)
        columns = [
            *(points[name] for name in own),
            *(edges for pair in bins.values() for edges in pair),
        ]
        count = max(map(len, (*points.values(), *columns)), default=1)
        reach = {
            name: np.array(values).ravel()
            for name, values in (*points.items(), *bins.items(), *window.items())
        }
        axes = tuple(_reaching(axis, reach.get(axis.name, ())) for axis in programs.axes)
        plan = programs.components(
            own, tuple(bins), as_window(window), axes if axes != programs.axes else ()
        )
        if all(name in points for name in programs.given):
            table = np.array([*columns, *(points[name] for name in programs.given)]).reshape(
                -1, count
            )
            return self._events(plan, table, checked)
        rows, shares = self.typical_rows(_PROJECTION_ROWS, window)
        table = every_pair(np.array(columns).reshape(-1, count), rows)
        for k, name in enumerate(programs.given, len(columns)):
            table[k] = np.repeat(points[name], len(shares)) if name in points else table[k]
        found: Floats = self._events(plan, table, checked).reshape(-1, count, len(shares)) @ shares
        return found

    def sizes(self, checked: bool = True) -> Floats:
        """Each component's events in the range."""
        return self.projected({}, checked=checked)[:, 0]

    def panels(self, name: str) -> Floats:
        """Edges between which the density is smooth, and outside which it is negligible."""
        plan, axis = (
            self.programs.traced(name),
            next(a for a in self.programs.axes if a.name == name),
        )
        rows = self.typical_rows(_PANEL_ROWS)[0]
        if np.isnan(self.run(plan, rows)).any():
            raise self.channel.undefined_at(self.x)
        ends = np.clip(np.ravel(axis.pieces), *axis.span)
        return np.union1d(steps.trails(plan.memory(self.channel.settings)), ends)

    def grid(self, densities: Sequence["FittedDensity"]) -> QuadratureGrid:
        """One that resolves these: in several observables, the first that a finer confirms."""
        axes = [axis for axis in self.programs.axes if not axis.is_given]
        edges = [np.unique(np.hstack([d.panels(axis.name) for d in densities])) for axis in axes]
        typical = self.typical_rows(_GRID_ROWS)
        if len(axes) == 1:
            even = np.linspace(*axes[0].span, _EVEN_PANELS + 1)
            return self._grid([np.union1d(subdivided(edges[0], 2), even)], 8, *typical)
        trials = []
        for step, order in product((1, 2, 4), (3, 4, 6, 8)):
            cuts = [
                np.union1d([*e[::step], e[-1]], np.clip(np.ravel(axis.pieces), *axis.span))
                for e, axis in zip(edges, axes, strict=True)
            ]
            nodes = math.prod(order * (len(c) - 1) for c in cuts) * len(typical[1])
            trials += [(nodes, order, cuts)] * (nodes <= _MOST_NODES)
        # A component that is absent here counts as 100 events, so that it is resolved too.
        spreads = [np.sqrt(np.abs(d.sizes()) + 100) for d in densities]
        grid, error, last = None, math.inf, np.zeros(0)
        for _, order, cuts in sorted(trials, key=lambda trial: trial[0]):
            trial = self._grid(cuts, order, *typical)
            integrals = np.array([density._integrals_on(trial) for density in densities])
            if (missed := float(np.max(np.abs(integrals - 1) * spreads))) < _POOR_GRID:
                scores = np.array([density._scores_on(trial) for density in densities])
                if grid and max(error, np.abs(scores - last).max()) < _GOOD_GRID:
                    break
                grid, error, last = trial, missed, scores
        if grid is None:
            raise InferenceError(
                "The density has too many observables with narrow features for a grid of the "
                "expected data. Fits, profile intervals and Bayesian methods need none."
            )
        return grid

    def _scores_on(self, grid: QuadratureGrid) -> Floats:
        """The slopes of −ln L on the expected data, in standard deviations."""
        data = self.channel.packed(grid.points, self.means_on(grid))
        with np.errstate(all="ignore"):
            found = self.channel.evaluate(self.x, data, NO_WALL, CURVATURE)
            scores = found.gradient / np.sqrt(found.curvature().diagonal())
        return np.where(np.isfinite(scores), scores, 0.0)

    def _integrals_on(self, grid: QuadratureGrid) -> Floats:
        columns = np.vstack([grid.points[~self.is_given], grid.points[self.is_given]])
        plan = self.programs.components(tuple(self.programs.own), (), ())
        return np.asarray(np.split(self.run(plan, columns), 2)[1] @ grid.weights)

    def _grid(
        self, edges: Sequence[Floats], order: int, rows: Floats, shares: Floats
    ) -> QuadratureGrid:
        axes = [axis for axis in self.programs.axes if not axis.is_given]
        shares = np.maximum(shares, 0)
        positions, rule = np.polynomial.legendre.leggauss(order)
        points, weights, lines = np.zeros((0, 1)), np.ones(1), []
        for axis, cuts in zip(axes, edges, strict=True):
            half = np.diff(cuts)[:, None] / 2
            kept = inside(cuts[:-1] + half[:, 0], axis.pieces)
            lines.append((cuts[:-1, None] + half * (1 + positions))[kept].ravel())
            points, weights = (
                every_pair(points, lines[-1][None]),
                np.outer(weights, (half * rule)[kept]).ravel(),
            )
        table = np.empty((len(self.is_given), len(weights) * len(shares)))
        table[np.argsort(self.is_given, kind="stable")] = every_pair(points, rows)
        return QuadratureGrid(
            table, np.outer(weights, shares / shares.sum()).ravel(), lines, rows, self.is_given
        )

    def means_on(self, grid: QuadratureGrid) -> Floats:
        """The events that each node stands for."""
        points = dict(zip((axis.name for axis in self.programs.axes), grid.points, strict=True))
        means: Floats = np.maximum(self.projected(points).sum(axis=0), 0) * grid.weights
        return means


def _reaching(axis: Axis, values: Sequence[float] | Floats) -> Axis:
    """With a span that holds the values, since tables end where it does."""
    finite = np.asarray(values)[np.isfinite(values)]
    return axis._replace(
        span=(float(finite.min(initial=axis.span[0])), float(finite.max(initial=axis.span[1])))
    )
