"""The plain records that pass between a model and the methods that fit it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints

Rows = int | slice | Ints | Flags


class Region(NamedTuple):
    """Where a fit may go. A parameter that is not free keeps its start value."""

    free: Flags
    bounds: Floats  # (lower, upper)
    choices: tuple[int, ...] = ()  # the discrete parameters whose every value is tried

    def fixing(self, index: int | slice | Flags) -> "Region":
        held = np.zeros(len(self.free), dtype=bool)
        held[index] = True
        return Region(self.free & ~held, self.bounds, tuple(p for p in self.choices if not held[p]))

    def allowing(self, index: int, lower: float, upper: float) -> "Region":
        free, bounds = self.free.copy(), self.bounds.copy()
        free[index], bounds[:, index] = True, (lower, upper)
        return Region(free, bounds, self.choices)


class Effort(NamedTuple):
    """How hard a fit tries."""

    tolerance: float  # on −ln L
    margin: float  # other minima up to this much higher are sought; if negative, none are
    restarts: int  # at most, where parameters may make a minimum jointly


class Budget(NamedTuple):
    """Numbers of blind starts. Beyond the least, they go on while new minima turn up."""

    least: int = 0
    most: int = 0
    moving: Flags | None = None  # the parameters that they scatter, if not all


class Cells(NamedTuple):
    """Data sets in one fixed layout, so that they can be compared and changed entry by entry.

    Events become counts in narrow bins. Entries that are no counts are Gaussian, or constant.
    """

    is_count: Flags
    asimov: Callable[[Floats], Floats]  # the expectation at a point
    placed: Callable[[Floats], Floats]  # any of the model's data sets, in this layout
    draw: Callable[[Floats, np.random.Generator], Floats]  # a random one for each point


class Bins(NamedTuple):
    """Of a model whose data are all Poisson counts in bins, besides the auxiliary ones."""

    entries: Ints  # each one's place in a data set
    channels: tuple[str, ...]
    firsts: list[int]  # channel c has the bins firsts[c]:firsts[c + 1]


class Minima(NamedTuple):
    """One row for each data set. `others` are higher stationary points of the last."""

    points: Floats
    values: Floats
    converged: Flags
    gradients: Floats
    others: list[tuple[float, Floats]]

    def adopt(self, rows: Rows, fits: "Minima", chosen: Rows = slice(None)) -> None:
        """Overwrite these rows with the `chosen` rows of other fits."""
        self.points[rows], self.values[rows] = fits.points[chosen], fits.values[chosen]
        self.converged[rows], self.gradients[rows] = fits.converged[chosen], fits.gradients[chosen]
