"""A channel's density at one point of its parameters: values, projections and quadrature grids."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.errors import InferenceError
from muhat.model.parametric import steps
from muhat.model.parametric.algebra import Axis
from muhat.model.parametric.data import Pieces, inside
from muhat.model.parametric.likelihood import DensityPrograms, as_window
from muhat.model.parametric.programs import Plan

if TYPE_CHECKING:
    from muhat.model.parametric.channel import Events

# The nodes of a grid in all observables, and the rows that stand for the given ones.
_MOST_NODES, _GRID_ROWS, _PROJECTION_ROWS, _PANEL_ROWS = 400_000, 16, 200, 5
_EVEN_PANELS = 48  # at least, in one observable, so that events can be counted at the nodes


class Grid(NamedTuple):
    """Gauss-Legendre nodes in the channel's own observables, for each typical row of the given ones."""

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

    def __init__(self, channel: "Events", programs: DensityPrograms, x: Floats) -> None:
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

    def _data_plan(self) -> tuple[Plan, Floats]:
        description, own = self.channel.description, tuple(self.programs.own)
        if description.is_binned:
            return self.programs.components((), own, ()), description.bins
        columns = np.vstack([description.events[~self.is_given], self.channel.given_rows])
        return self.programs.components(own, (), ()), columns

    def at_data(self, checked: bool = True) -> Floats:
        """At each observed event, or in each bin."""
        return self._events(*self._data_plan(), checked)

    def shapes_at_data(self) -> tuple[Floats, Floats]:
        """There, each component's size and its density of integral 1."""
        sizes, densities = np.split(self.run(*self._data_plan()), 2)
        return sizes, densities

    def vanishes(self) -> Flags:
        """Whether every shape is zero at each event or bin, and not merely too small for a float."""
        factors = self.run(self.programs.factors(), self._data_plan()[1])
        return np.asarray(~factors.any(axis=0))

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
        shares = 1.0 * np.bincount(which.ravel(), shares)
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

    def grid(self, densities: Sequence["FittedDensity"]) -> Grid:
        """One that resolves all of these. In many observables it makes do with fewer nodes."""
        rows, shares = self.typical_rows(_GRID_ROWS)
        axes = [axis for axis in self.programs.axes if not axis.is_given]
        edges = [np.unique(np.hstack([d.panels(axis.name) for d in densities])) for axis in axes]
        if len(axes) == 1:
            edges = [
                np.union1d(subdivided(edges[0], 2), np.linspace(*axes[0].span, _EVEN_PANELS + 1))
            ]
        order = 8
        while math.prod(order * (len(e) - 1) for e in edges) * len(shares) > _MOST_NODES:
            k = int(np.argmax(list(map(len, edges))))
            ends = np.clip(np.ravel(axes[k].pieces), *axes[k].span)
            if len(fewer := np.union1d(np.append(edges[k][::2], edges[k][-1]), ends)) < len(
                edges[k]
            ):
                edges[k] = fewer
            elif (order := order - 1) == 0:
                raise InferenceError(
                    "There are too many observables for a grid of the expected data."
                )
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
        return Grid(
            table, np.outer(weights, np.maximum(shares, 0)).ravel(), lines, rows, self.is_given
        )

    def means_on(self, grid: Grid) -> Floats:
        """The events that each node stands for."""
        points = dict(zip((axis.name for axis in self.programs.axes), grid.points, strict=True))
        means: Floats = np.maximum(self.projected(points).sum(axis=0), 0) * grid.weights
        if len(grid.lines) > 1:
            total = float(self.sizes().sum())
            if abs(means.sum() - total) > 0.02 * math.sqrt(abs(total)) + 1e-3 * abs(total) * len(
                grid.rows
            ):
                raise InferenceError(
                    "The density has too many observables with narrow features for a grid of the "
                    "expected data. Fits, profile intervals and Bayesian methods need none."
                )
        return means


def _reaching(axis: Axis, values: Sequence[float] | Floats) -> Axis:
    """With a span that holds the values, since tables end where it does."""
    finite = np.asarray(values)[np.isfinite(values)]
    return axis._replace(
        span=(float(finite.min(initial=axis.span[0])), float(finite.max(initial=axis.span[1])))
    )
