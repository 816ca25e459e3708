"""Events or a histogram on a range, and what any density does with them."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.model import Cells
from muhat.core.parameters import Parameters
from muhat.kernels.parametric.drawing import fill_samples
from muhat.kernels.parametric.state import COUNT, HEADER, WEIGHTED
from muhat.model.constraints import poisson_constant
from muhat.model.term import Term, padded_rows

MAX_DRAWN = 100_000_000  # numbers in one block of toys
DRIVEN_TO_ZERO = "The fit drives the density to zero in part of the range."
RULE = np.array(np.polynomial.legendre.leggauss(8))
_ASIMOV_PANELS, _GUIDES = 48, 4096
_FAR = 0.15  # a start this much above the minimum for each event is nothing like the data


class Sample(NamedTuple):
    """Events with optional weights, or the contents of bins as weights."""

    low: float
    high: float
    events: Floats
    weights: Floats | None
    variances: Floats | None  # of the weights; None if there are none, or they are counts
    edges: Floats | None = None
    warnings: tuple[str, ...] = ()

    @property
    def total(self) -> float:
        return float(len(self.events) if self.weights is None else self.weights.sum())

    @property
    def event_weight(self) -> float:
        """Σw²/Σw: the weight of each of the equal events that would carry the same information."""
        if self.variances is None or self.total <= 0:
            return 1.0
        return float(self.variances.sum()) / self.total

    def span(self) -> tuple[float, float]:
        """The range, with the outermost events in place of infinite ends."""
        low = (
            self.low
            if self.low > -math.inf
            else float(self.events.min(initial=min(self.high, 1e300)))
        )
        high = self.high if self.high < math.inf else float(self.events.max(initial=low))
        if low < high:
            return low, high
        return (low, low + 1) if self.low > -math.inf else (high - 1, high)


def unpacked(data: Floats) -> tuple[Floats, Floats | None]:
    """A data set's events and weights."""
    count = int(data[COUNT])
    if not data[WEIGHTED]:
        return data[HEADER : HEADER + count], None
    return data[HEADER + count : HEADER + 2 * count], data[HEADER : HEADER + count]


def nodes_and_weights(edges: Floats, rule: Floats) -> tuple[Floats, Floats]:
    """A row for each panel."""
    half = np.diff(edges)[:, None] / 2
    return edges[:-1, None] + half * (1 + rule[0]), half * rule[1]


def subdivided(edges: Floats, pieces: int) -> Floats:
    starts = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(pieces) / pieces)
    return np.append(starts, edges[-1])


class SampleTerm(Term):
    """Σ yields − Σ w·ln ρ(x) if extended; otherwise −Σ w·ln f(x) for a density of integral 1."""

    def __init__(self, sample: Sample, parameters: Parameters, extended: bool) -> None:
        self.sample, self.parameters, self.extended = sample, parameters, extended
        self.warnings, self.total = sample.warnings, sample.total
        self.data = self._packed(sample.events, sample.weights)
        # About the information of the equivalent unweighted events, beside any other terms.
        self.weighted, self.strength = sample.variances is not None, 1 / sample.event_weight
        self.resolution = 1e-14 * abs(self.total) * self.strength
        if not extended and self.total == 0:
            raise InputError("There are no events in the range, and the model is not extended.")
        if self.weighted and self.total <= 0:
            raise InputError("The weights must have a positive sum.")

    def __repr__(self) -> str:
        edges, kind = self.sample.edges, "weighted events" if self.weighted else "events"
        return f"{len(self.sample.events)} {kind}" if edges is None else f"{len(edges) - 1} bins"

    @abstractmethod
    def density(self, x: Floats, points: Floats) -> Floats:
        """Events per unit, or a density of integral 1 if the term is not extended."""

    @abstractmethod
    def bin_integrals(self, x: Floats) -> Floats: ...

    @abstractmethod
    def panels(self, x: Floats) -> Floats:
        """Edges between which the density is smooth, and outside which it is negligible."""

    def _packed(self, events: Floats, weights: Floats | None) -> Floats:
        if weights is None:
            return np.concatenate([[len(events), 0, 0], events])
        offset = 0.0 if self.sample.edges is None else self._saturated(weights)
        return np.concatenate([[len(weights), 1, offset], weights, events])

    def _saturated(self, counts: Floats) -> Any:
        """What makes a histogram's −ln L half its deviance."""
        total = counts.sum(axis=-1)
        logs = (counts * np.log(np.where(counts > 0, counts, 1))).sum(axis=-1)
        return logs - (total if self.extended else total * math.log(self.total))

    def _events_per_unit(self) -> float:
        return 1.0 if self.extended else self.total

    def undefined_at(self, x: Floats) -> InferenceError:
        values = ", ".join(f"{n} = {v:.5g}" for n, v in zip(self.parameters.labels, x, strict=True))
        return InferenceError(f"The density has no finite, positive integral at {values}.")

    def constant(self, data: Floats) -> float:
        events, weights = unpacked(data)
        total = float(len(events) if weights is None else weights.sum())
        if self.sample.edges is None or weights is None:
            return math.lgamma(total + 1) if self.extended else 0.0
        fixed_total = 0.0 if self.extended else poisson_constant(np.array([total]))
        return poisson_constant(weights) - fixed_total

    def may_be_lost(self, start: Floats, found: Floats, data: Floats) -> bool:
        with np.errstate(all="ignore"):
            return self.value(start, data) - self.value(found, data) > _FAR * self.total

    def impossible(self, x: Floats, data: Floats) -> bool:
        events, weights = unpacked(data)
        if not self.extended or not len(events if weights is None else weights.nonzero()[0]):
            return False
        try:
            return not self.density(x, subdivided(self.panels(x), 2)).any()
        except InferenceError:
            return True

    def variability(self, x: Floats, data: Floats) -> Floats:
        """Σ w²·s·sᵀ over the observed events' scores."""
        if self.sample.variances is None:
            return self.hessian(x, data)
        # A curvature includes a small guard for yields. So many events drown it.
        factor = 1e12 / float(self.sample.variances.sum())
        squares = self._packed(self.sample.events, factor * self.sample.variances)
        return self.evaluate(x, squares, 0.0).curvature() / factor

    def _nodes(self, points: Floats) -> tuple[Floats, Floats]:
        """Quadrature points, and their widths, that resolve the density at all the `points`."""
        if self.sample.edges is not None:
            return self.sample.events, np.empty(0)
        even = np.linspace(*self.sample.span(), _ASIMOV_PANELS + 1)
        edges = np.unique(np.hstack([even, *(subdivided(self.panels(x), 2) for x in points)]))
        nodes, widths = nodes_and_weights(edges, RULE)
        return nodes.ravel(), widths.ravel()

    def _means(self, x: Floats, nodes: Floats, widths: Floats) -> Floats:
        means = self.density(x, nodes) * widths if len(widths) else self.bin_integrals(x)
        return np.maximum(means, 0) * self._events_per_unit()

    def asimov(self, x: Floats) -> Floats:
        """Quadrature points, each weighted by the events that it stands for."""
        nodes, widths = self._nodes(x[None])
        weights = self._means(x, nodes, widths)
        if not len(widths):
            return self._packed(nodes, weights)
        kept = weights > 1e-20 * max(weights.sum(), self.sample.event_weight)
        return self._packed(nodes[kept], weights[kept])

    def cells(self, points: Floats) -> Cells:
        """Events are counted at the nearest quadrature point."""
        nodes, widths = self._nodes(points)

        def packed(counts: Any) -> Floats:
            return np.concatenate([[len(counts), 1, 0], counts, nodes])

        def asimov(x: Floats) -> Floats:
            return packed(self._means(x, nodes, widths))

        def placed(data: Floats) -> Floats:
            events, weights = unpacked(data)
            nearest = np.searchsorted((nodes[1:] + nodes[:-1]) / 2, events)
            return packed(np.bincount(nearest, weights, len(nodes)) if len(widths) else weights)

        def draw(truths: Floats, generator: np.random.Generator) -> Floats:
            distinct, which = np.unique(truths, axis=0, return_inverse=True)
            rows = np.array([asimov(x) for x in distinct])[which]
            rows[:, is_count] = generator.poisson(rows[:, is_count])
            return rows

        size = len(widths) or len(self.bin_integrals(points[0]))
        is_count = np.repeat([False, True, False], [HEADER, size, len(nodes)])
        return Cells(is_count, asimov, placed, draw)

    def draw(self, points: Floats, generator: np.random.Generator, auxiliary: bool) -> Floats:
        if self.weighted:
            raise InferenceError(
                "Toys of weighted events cannot be drawn, because the model does not say how the "
                "weights arise. The asymptotic methods correct for weights; use those."
            )
        draw = self._draw_events if self.sample.edges is None else self._draw_counts
        if (points == points[0]).all():
            return draw(points[0], len(points), generator)
        return padded_rows([draw(x, 1, generator)[0] for x in points])

    def _draw_counts(self, x: Floats, toys: int, generator: np.random.Generator) -> Floats:
        means = np.maximum(self.bin_integrals(x), 0)
        if self.extended:
            counts = generator.poisson(means, (toys, len(means))).astype(float)
        else:
            counts = generator.multinomial(round(self.total), means / means.sum(), toys).astype(
                float
            )
        return np.column_stack(
            [np.tile([len(means), 1], (toys, 1)), self._saturated(counts), counts]
        )

    def _draw_events(self, x: Floats, toys: int, generator: np.random.Generator) -> Floats:
        """By the inverse of a table whose cells are finer the more events there are."""
        panels = self.panels(x)
        nodes, widths = nodes_and_weights(subdivided(panels, 2), RULE)
        mean = float(np.maximum(self.density(x, nodes.ravel()), 0) @ widths.ravel())
        mean *= self._events_per_unit()
        if mean * toys > MAX_DRAWN:
            raise InferenceError(
                f"{toys:,} toys of {mean:,.0f} events exceed the limit of {MAX_DRAWN:,} events in "
                "memory at once. Use an asymptotic method, or fit a histogram."
            )
        counts = (
            generator.poisson(mean, toys) if self.extended else np.full(toys, round(self.total))
        )
        pieces = min(max(8 * (mean * toys) ** 0.25, 64), 1024, max(2**18 // len(panels), 4))
        edges = subdivided(panels, int(pieces))
        masses = np.maximum(self.density(x, (edges[1:] + edges[:-1]) / 2), 0) * np.diff(edges)
        rows = np.zeros((toys, HEADER + counts.max()))
        if counts.any():
            shares = np.append(0.0, np.cumsum(masses))
            shares /= shares[-1]
            guide = np.searchsorted(shares, np.arange(_GUIDES) / _GUIDES, side="right") - 1
            fill_samples(edges, shares, guide, generator.random(counts.sum()), counts, rows)
        return rows
