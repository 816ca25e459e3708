"""A channel of events, or of their histogram, as plain frozen data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.parameters import Parameters
from muhat.model.building.arrays import named_columns
from muhat.model.building.histograms import as_contents
from muhat.model.description import OtherChannel
from muhat.model.parametric.algebra import Axis
from muhat.model.parametric.densities import inputs_of
from muhat.model.parametric.shapes import Shape
from muhat.model.validate import require_bins

if TYPE_CHECKING:
    from muhat.model.channel import CompiledChannel

Pieces = tuple[tuple[float, float], ...]


class Observable(NamedTuple):
    name: str
    pieces: Pieces  # of its range, rising and apart
    edges: Floats | None = None  # of a histogram's bins


class WeightErrors(NamedTuple):
    """How event weights that come from a fit would change with the events.

    One more event i adds moves[i] to some quantities, and a weight j changes by slopes[j] times
    that. `covariance` is that of those quantities.
    """

    moves: Floats
    slopes: Floats
    covariance: Floats


def inside(values: Floats, pieces: Pieces) -> Flags:
    return reduce(np.logical_or, ((values >= low) & (values <= high) for low, high in pieces))


@dataclass(frozen=True, eq=False)
class ParametricChannel(OtherChannel):
    """Events with optional weights, or the contents of the bins within the range as weights.

    `variances` are those of the weights. Without them, weights are counts. A shape of the sum is
    integrated over each bin, unless its number is in `centred`: then its value at the bin's centre
    stands for the whole bin, as in RooFit.
    """

    observables: tuple[Observable, ...]
    shape: Shape  # a sum, with all its observables spelled out
    events: Floats  # (observable, event)
    weights: Floats | None = None
    variances: Floats | None = None
    weight_errors: WeightErrors | None = None
    kept: Flags | None = None  # which of the user's events these are, if some lay outside the range
    centred: tuple[int, ...] = ()

    @property
    def identity(self) -> object:
        return self.events

    def variables(self) -> tuple[str, ...]:
        return tuple(observable.name for observable in self.observables)

    def inputs(self) -> tuple[str, ...]:
        return self._inputs

    @cached_property
    def _inputs(self) -> tuple[str, ...]:
        return inputs_of(self.shape, self.variables())

    def respelled(self, change: Callable[[str], str]) -> Self:
        return replace(self, shape=self.shape.respelled(change))

    def with_observed(self, data: Any) -> tuple[Self, list[str]]:
        """Unweighted events, or the counts in all bins."""
        plain = replace(self, weights=None, variances=None, weight_errors=None, kept=None)
        if not self.is_binned:
            table, kept, notes = within_range(data, self.observables)
            return replace(plain, events=table[:, kept]), notes
        used = [
            bins_within(edges, pieces) for _, pieces, edges in self.observables if edges is not None
        ]
        counts = as_contents(data).values.ravel()
        require_bins("The observed count", counts, math.prod(map(len, used)), signed=False)
        return replace(plain, weights=counts.reshape([*map(len, used)])[np.ix_(*used)].ravel()), []

    def compiled(self, inputs: Parameters) -> "CompiledChannel":
        from muhat.model.parametric.channel import ParametricLikelihood

        return ParametricLikelihood(self, inputs)

    @property
    def is_binned(self) -> bool:
        return self.observables[0].edges is not None

    @cached_property
    def total(self) -> float:
        return float(self.events.shape[1] if self.weights is None else self.weights.sum())

    @property
    def event_weight(self) -> float:
        """Σw²/Σw: the weight of each of the equal events that would carry the same information."""
        if self.variances is None or self.total <= 0:
            return 1.0
        return float(self.variances.sum()) / self.total

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        own = self.shape.given["observable"]
        return tuple(
            Axis(name, pieces, _span(pieces[0][0], pieces[-1][1], values), name not in own)
            for (name, pieces, _), values in zip(self.observables, self.events, strict=True)
        )

    @cached_property
    def bins(self) -> Floats:
        """The lower and the upper edge in each observable (rows), of each bin within the range."""
        if not self.is_binned:
            return np.zeros((0, 0))
        limits = [
            np.array([e[:-1], e[1:]])[:, bins_within(e, pieces)]
            for _, pieces, e in self.observables
            if e is not None
        ]
        numbers = np.indices([len(limit.T) for limit in limits]).reshape(len(limits), -1)
        return np.vstack([limit[:, number] for limit, number in zip(limits, numbers, strict=True)])


def within_range(events: Any, observables: Sequence[Observable]) -> tuple[Floats, Flags, list[str]]:
    """A user's events by observable, which lie within the range, and a remark if not all do."""
    columns = list(named_columns(events, [observable.name for observable in observables]).values())
    kept = reduce(np.logical_and, map(inside, columns, (o.pieces for o in observables)))
    outside = len(kept) - int(np.count_nonzero(kept))
    note = f"{outside:,} of {len(kept):,} events lie outside the range, and are not used."
    return (
        columns[0][None] if len(columns) == 1 else np.array(columns),
        kept,
        [note] * bool(outside),
    )


def bins_within(edges: Floats, pieces: Pieces) -> Flags:
    return inside((edges[1:] + edges[:-1]) / 2, pieces)


def _span(low: float, high: float, values: Floats) -> tuple[float, float]:
    """The range, with the outermost events in place of infinite ends."""
    first = low if low > -math.inf else float(values.min(initial=min(high, 1e300)))
    last = high if high < math.inf else float(values.max(initial=first))
    if first < last:
        return first, last
    if math.isinf(low) and math.isinf(high):
        return (first - 0.5, first + 0.5) if len(values) else (-0.5, 0.5)
    return (low, low + 1) if low > -math.inf else (high - 1, high)
