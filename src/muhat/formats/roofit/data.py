"""A RooDataSet or a RooDataHist as arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, require_choice
from muhat.formats.roofit.graph import Category, Variable, same_edges


class Data(NamedTuple):
    """Events, or without `columns` the bins of its variables, of which the last runs fastest."""

    variables: Mapping[str, Variable | Category]
    columns: Mapping[str, Floats] | None
    weights: Floats | None
    variances: Floats | None = None

    def edges(self, name: str) -> Floats:
        require_choice("observable in the data", name, self.variables)
        if isinstance(variable := self.variables[name], Category):
            raise InputError(f"The category {name!r} cannot be an observable of a shape.")
        return variable.edges

    def as_events(self) -> "Data":
        """A histogram's bins become weighted events at their centres."""
        if self.columns is not None:
            return self
        centres = [(e[1:] + e[:-1]) / 2 for e in map(self.edges, self.variables)]
        grid = (column.ravel() for column in np.meshgrid(*centres, indexing="ij"))
        return self._replace(columns=dict(zip(self.variables, grid, strict=True)))

    def column(self, name: str) -> Floats:
        require_choice("observable in the data", name, columns := self.as_events().columns or {})
        return columns[name]

    @property
    def counts(self) -> Floats:
        """The weight of each event or bin."""
        if self.weights is not None:
            return self.weights
        return np.ones(len(next(iter((self.columns or {}).values()), ())))

    def selected(self, category: str, index: int) -> "Data":
        kept = self.column(category) == index
        columns = {name: column[kept] for name, column in (self.columns or {}).items()}
        return Data(self.variables, columns, None if self.weights is None else self.weights[kept])

    def histogram(self, names: Sequence[str], edges: Sequence[Floats]) -> tuple[Floats, float]:
        """The counts in these bins, and the total outside them."""
        same = self.columns is None and list(names) == list(self.variables)
        if same and all(map(same_edges, map(self.edges, names), edges)):
            return self.counts, 0.0
        points = np.array([self.column(name) for name in names]).T
        counts = np.histogramdd(points, edges, weights=self.counts)[0].ravel()
        outside = (points < [e[0] for e in edges]) | (points > [e[-1] for e in edges])
        return counts, float(self.counts[outside.any(axis=1)].sum())

    def is_histogram(self, names: Sequence[str]) -> bool:
        """Whether it is one, or lists weighted bin centres as HistFactory and Combine do."""
        if self.columns is None or self.weights is None or not len(self.weights):
            return self.columns is None
        for name in names:
            variable = self.variables[name]
            if not (
                isinstance(variable, Variable) and math.isfinite(variable.upper - variable.lower)
            ):
                return False
            edges, values = variable.edges, self.column(name)
            shares = np.interp(values, edges, np.arange(len(edges)), -1, -1) % 1
            if np.abs(shares - 0.5).max() > 1e-4:
                return False
        return True
