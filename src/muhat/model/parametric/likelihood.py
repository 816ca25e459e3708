"""The programs of one density: its −ln L, and the queries that toys, plots and yields make."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.expression import Node, call, gradient
from muhat.kernels.backend.simd import LANES, aligned
from muhat.kernels.parametric.quadrature import NEGATIVE
from muhat.kernels.parametric.sums import EventSum, events_nll
from muhat.model.channel import Variant
from muhat.model.formulas import integers
from muhat.model.parametric import steps
from muhat.model.parametric.algebra import Axis, Density, Limits, constant, landmarks_of, multiplied
from muhat.model.parametric.densities import Component, Densities, FunctionNode
from muhat.model.parametric.programs import CHUNK, PYTHON_CHUNK, Plan, SumPlan
from muhat.model.parametric.shapes import Shape, sizes_of

Window = tuple[tuple[str, tuple[tuple[float, float], ...]], ...]
_GUARDS, _MOST_FOLLOWERS = 120, 8
_SLIVER = 1e-6  # of the span: the width of the bins that guard a histogram's density
_MOST_QUERIES = 64


class Blueprint(NamedTuple):
    """All that a density's programs depend on."""

    shape: Shape  # a sum
    axes: tuple[Axis, ...]
    is_binned: bool
    centred: tuple[int, ...]
    inputs: tuple[str, ...]
    varied: tuple[bool, ...]
    choices: tuple[tuple[str, int], ...]


def _limits(densities: Densities, name: str) -> list[Limits]:
    return [(densities.graph.column(f"{name}>"), densities.graph.column(f"{name}<"))]


def _limit_names(names: Sequence[str]) -> list[str]:
    return [name + side for name in names for side in "><"]


def _whole(components: Sequence[Component]) -> Density:
    return [term for c in components for term in multiplied(constant(c.size), c.density)]


class DensityPrograms:
    def __init__(self, blueprint: Blueprint, function_node: FunctionNode | None = None) -> None:
        self.blueprint, self._function_node = blueprint, function_node
        self._chunk = CHUNK if function_node is None else PYTHON_CHUNK
        self.axes, self._queries = blueprint.axes, dict[Hashable, Any]()
        self.own = [axis.name for axis in self.axes if not axis.is_given]
        self.given = [axis.name for axis in self.axes if axis.is_given]
        densities = self._densities(blueprint.varied)
        components, graph = densities.components(blueprint.shape), densities.graph
        columns = [axis.name for axis in self.axes]
        density = _whole(self._at_data(densities, components))
        columns = _limit_names(columns) if blueprint.is_binned else columns
        yields = [c.size for c in components] if sizes_of(blueprint.shape)[1] else []
        least: dict[int, Node] = {}
        for size in yields:
            for leaf, slope in gradient(size).items():
                share = slope / call("max", size, 1.0)
                least[leaf.detail] = 1e-2 * share * share + least.get(leaf.detail, 0.0)
        expected, doubt = (
            sum(yields, graph.zero),
            sum(map(graph.node, densities.doubts), graph.zero),
        )
        self._guards, followers = self._guard_points(densities)
        cells = [doubt, *least.values(), *(node for *_, node in followers)]
        self._sum = SumPlan(
            densities.value(density), columns, len(blueprint.inputs), expected, cells, self._chunk
        )
        cell = self._sum.cell
        self._cells = (
            cell(expected),
            integers(((k, cell(node)) for k, node in least.items()), 2),
            cell(doubt),
        )
        self._followers = integers(((*place, cell(node)) for *place, node in followers), 3)
        self.acting = np.isin(np.arange(len(blueprint.inputs)), self._sum.entries[:, 1])

    def _at_data(self, densities: Densities, components: list[Component]) -> list[Component]:
        """With each density at an event, or in a bin. A `Plan` puts an observable that is given
        by two limits at their middle.
        """
        if not self.blueprint.is_binned:
            return components
        ranges = {axis.name: _limits(densities, axis.name) for axis in self.axes}
        volume = math.prod(high - low for ((low, high),) in ranges.values())
        return [
            c._replace(
                density=multiplied(c.density, constant(volume))  # type: ignore[arg-type]
                if k in self.blueprint.centred
                else densities.integrated(c.density, ranges)
            )
            for k, c in enumerate(components)
        ]

    def _densities(
        self, varied: Sequence[bool] | None = None, axes: Sequence[Axis] = ()
    ) -> Densities:
        _, own, _, _, inputs, _, choices = self.blueprint
        return Densities(
            axes or own, inputs, varied or [False] * len(inputs), dict(choices), self._function_node
        )

    def _guard_points(self, densities: Densities) -> tuple[Floats, list[tuple[int, int, Node]]]:
        """A grid that is denser towards the ends, where a polynomial swings most, and each peak."""
        each = (
            _GUARDS if len(self.axes) == 1 else max(round((3 * _GUARDS) ** (1 / len(self.axes))), 2)
        )
        shares = 0.5 - 0.5 * np.cos(np.linspace(0, np.pi, each))
        lines = []
        for axis in self.axes:
            pieces = np.clip(axis.pieces, *axis.span)
            ends = np.cumsum(np.diff(pieces))
            places = shares * ends[-1]
            number = np.minimum(np.searchsorted(ends, places), len(ends) - 1)
            lines.append(pieces[number, 1] - (ends[number] - places))
        points, followers = list(product(*lines)), []
        for name, position in list(dict.fromkeys(densities.peaks))[:_MOST_FOLLOWERS]:
            column = [axis.name for axis in self.axes].index(name)
            low, high = self.axes[column].span
            coarse = (
                line[:1] if k == column else line[[0, each // 2, -1]]
                for k, line in enumerate(lines)
            )
            for point in list(product(*coarse))[:27]:
                followers.append(
                    (column, len(points), call("min", call("max", position, low), high))
                )
                points.append(point)
        guards = np.array(points + points[:1] * (-len(points) % LANES)).T
        if not self.blueprint.is_binned:
            return guards, followers
        spans = np.array([axis.span for axis in self.axes])
        lengths = np.diff(spans)
        lows = guards - _SLIVER * (guards - spans[:, :1])
        followers = [
            (
                2 * k + side,
                point,
                node - _SLIVER * (node - spans[k, 0]) + side * _SLIVER * lengths[k, 0],
            )
            for k, point, node in followers
            for side in (0, 1)
        ]
        return np.stack([lows, lows + _SLIVER * lengths], axis=1).reshape(
            2 * len(spans), -1
        ), followers

    def new_variant(self, bins: Floats, events_per_unit: float, settings: Floats) -> Variant:
        memory = self._sum.plan.new_memory(settings.copy())
        volume = math.prod(axis.span[1] - axis.span[0] for axis in self.axes if not axis.is_given)
        scale = events_per_unit * (
            _SLIVER ** -len(self.axes) if self.blueprint.is_binned else volume
        )
        record = EventSum(
            memory.stages, self._sum.new_slopes(), bins.ravel(), *self._cells,
            memory.settings[NEGATIVE:],
            self._guards.flatten(), self._followers, scale, aligned(3, self._chunk),
        )  # fmt: skip
        return Variant(events_nll, record, memory)

    def scores(self, x: Floats, columns: Floats, settings: Floats) -> Floats:
        """∂ln ρ/∂input (rows) at each event or bin."""
        return self._sum.scores(self._sum.plan.memory(settings), x, columns)

    def _query(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if (found := self._queries.get(key)) is None:
            if len(self._queries) > _MOST_QUERIES:
                self._queries = {}
            found = self._queries[key] = make()
        return found

    def _plan(self, results: Sequence[Node], columns: Sequence[str]) -> Plan:
        return Plan(results, [*columns, *self.given], len(self.blueprint.inputs), (), self._chunk)

    def components(
        self,
        points: tuple[str, ...],
        bins: tuple[str, ...],
        window: Window,
        axes: tuple[Axis, ...] = (),
    ) -> Plan:
        """Gives each component's size, and then each one's density.

        Its columns are the observables of `points`, the two limits of each of `bins`, and the given
        observables. The others are integrated over their `window` or else their range.
        """

        def make() -> Plan:
            densities = self._densities(axes=axes)
            ranges = densities.ranges(name for name in self.own if name not in points)
            ranges |= {name: pieces for name, pieces in window if name in ranges}
            ranges |= {name: _limits(densities, name) for name in bins}
            components = densities.components(self.blueprint.shape)
            values = [densities.value(densities.integrated(c.density, ranges)) for c in components]
            results = [*(c.size for c in components), *(value.node() for value in values)]
            return self._plan(results, [*points, *_limit_names(bins)])

        plan: Plan = self._query((points, bins, window, axes), make)
        return plan

    def traced(self, name: str) -> Plan:
        """Integrates each term over one observable last, and leaves the `steps.trails`."""

        def make() -> Plan:
            densities, results = self._densities(), []
            others, axis = densities.ranges(n for n in self.own if n != name), densities.axes[name]
            for term in (t for c in densities.components(self.blueprint.shape) for t in c.density):
                marginal = densities.integrated([term], others)
                hints = densities.hints(
                    landmarks_of(f for t in marginal for f in t), name, axis.span
                )
                value, column = densities.value(marginal), densities.graph.column(name)
                results += [
                    steps.integral(value, column, *ends, hints, True).factor for ends in axis.pieces
                ]
            return self._plan(results, [])

        plan: Plan = self._query(name, make)
        return plan

    def at_data(self, factors: bool = False) -> Plan:
        """Like `components`, at events or in the data's bins. Or else it gives only the `factors`
        of their terms, which cannot underflow.
        """

        def make() -> Plan:
            densities = self._densities()
            parts = self._at_data(densities, densities.components(self.blueprint.shape))
            if factors:
                results = [densities.product(term).factor for c in parts for term in c.density]
            else:
                results = [c.size for c in parts] + [
                    densities.value(c.density).node() for c in parts
                ]
            return self._plan(
                results, _limit_names(self.own) if self.blueprint.is_binned else self.own
            )

        plan: Plan = self._query(factors, make)
        return plan

    def terms(self) -> tuple[Plan, list[list[tuple[tuple[str, ...], Plan]]], Plan]:
        """What gives each term's yield; its groups of linked observables, with what gives the
        density of each; and what gives each term's value.
        """

        def make() -> Any:
            densities, groups = self._densities(), list[Any]()
            terms = _whole(densities.components(self.blueprint.shape))
            totals = (densities.integrated([term], densities.ranges(self.own)) for term in terms)
            yields = self._plan([densities.value(total).node() for total in totals], [])
            plans: dict[Any, Plan] = {}
            for term in terms:
                groups.append([])
                for names in _linked(self.own, [factor.value.columns for factor in term]):
                    value = densities.product(
                        f for f in term if not f.value.columns.isdisjoint(names)
                    )
                    plan = plans.get((names, value)) or self._plan(value, names)
                    groups[-1].append((names, plans.setdefault((names, value), plan)))
            return (
                yields,
                groups,
                self._plan([densities.product(t).node() for t in terms], self.own),
            )

        return self._query(None, make)


def _linked(names: Sequence[str], factors: Sequence[frozenset[str]]) -> list[tuple[str, ...]]:
    groups = [{name} for name in names]
    for columns in factors:
        joined = set().union(*(group for group in groups if group & columns))
        groups = [group for group in groups if not group & columns] + [joined] * bool(joined)
    return sorted(tuple(name for name in names if name in group) for group in groups)


# Making the programs takes longer than a small fit, so a loop over samples shares them.
shared_programs = lru_cache(maxsize=64)(DensityPrograms)


def as_window(ranges: Mapping[str, Sequence[tuple[float, float]]]) -> Window:
    return tuple((name, tuple(pieces)) for name, pieces in sorted(ranges.items()))
