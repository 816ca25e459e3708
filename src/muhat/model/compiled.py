"""The primitives of any model whose likelihood is a kernel state."""

import threading
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.model import Effort, Minima, Model, Region
from muhat.kernels.minimiser.descent import Descent, new_descent
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.minimiser.search import (
    Search,
    evaluate_each,
    linearise_at,
    minimise_each,
    new_search,
)
from muhat.kernels.primitives import State


class Workspace(NamedTuple):
    state: State
    descent: Descent
    search: Search


class CompiledModel(Model):
    def __init__(self) -> None:
        self._per_thread = threading.local()

    @abstractmethod
    def new_state(self) -> State:
        """The kernels' view of the model, with scratch arrays of its own."""

    def workspace(self) -> Workspace:
        """This thread's arrays."""
        if not hasattr(self._per_thread, "workspace"):
            descent, search = new_descent(*self.new_metric()), new_search(len(self.parameters))
            self._per_thread.workspace = Workspace(self.new_state(), descent, search)
        workspace: Workspace = self._per_thread.workspace
        return workspace

    def state(self) -> State:
        return self.workspace().state

    def metric_at(self, x: Floats, data: Floats, softness: float = 0.0) -> Metric:
        state, descent, _ = self.workspace()
        linearise_at(state, owned(data), owned(x), softness, descent.gradient, descent.metric)
        return descent.metric

    def evaluate_each(self, points: Floats, datasets: Floats) -> tuple[Floats, Floats]:
        values, gradients = np.empty(len(points)), np.empty(points.shape)
        evaluate_each(
            self.workspace().state, owned(datasets), owned(points), 0.0, values, gradients
        )
        return values, gradients

    def descend(self, starts: Floats, datasets: Floats, region: Region, effort: Effort) -> Minima:
        state, descent, search = self.workspace()
        points = np.array(starts, dtype=float, order="C")
        values, converged = np.empty(len(points)), np.empty(len(points), dtype=bool)
        gradients = np.empty(points.shape)
        minimise_each(
            state, descent, search, owned(datasets), points, region.free, region.bounds,
            effort, values, converged, gradients,
        )  # fmt: skip
        heights = search.other_values.tolist()
        others = [(f, search.others[k].copy()) for k, f in enumerate(heights) if f < np.inf]
        return Minima(points, values, converged, gradients, others)


def owned(array: Floats) -> Floats:
    """The one array type that kernels are compiled for: writable, contiguous floats."""
    usable = array.flags.carray and array.dtype == np.float64
    return array if usable else np.array(array, dtype=float, order="C")
