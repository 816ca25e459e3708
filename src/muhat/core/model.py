"""What every statistical method may ask of a model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.errors import InferenceError, InputError
from muhat.core.hessian import Hessian
from muhat.core.parameters import Parameters, Values
from muhat.core.ranges import resolving_grid

Rows = int | slice | Ints | Flags


class Region(NamedTuple):
    """Where a fit may go. A parameter that is not free keeps its start value."""

    free: Flags
    bounds: Floats  # (lower, upper)

    def fixing(self, index: int | slice) -> "Region":
        free = self.free.copy()
        free[index] = False
        return Region(free, self.bounds)

    def allowing(self, index: int, lower: float, upper: float) -> "Region":
        free, bounds = self.free.copy(), self.bounds.copy()
        free[index], bounds[:, index] = True, (lower, upper)
        return Region(free, bounds)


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


class Model(ABC):
    """A likelihood with its observed data. It never changes, and threads may share it.

    The primitives work on flat vectors: a point x in the order of `parameters`, and a data set
    laid out like `data`, auxiliary observations included. Their values leave out `constant`.
    """

    parameters: Parameters
    pois: tuple[str, ...]
    data: Floats
    warnings: tuple[str, ...]
    # With event weights −ln L is no true likelihood; see `variability` and `calibrated`.
    weighted = False
    is_least_squares = False

    @property
    def noisy(self) -> bool:
        """Whether −ln L has more noise than rounding gives it."""
        return False

    @property
    def poi(self) -> str:
        """The first parameter of interest."""
        if not self.pois:
            raise InputError("The model has no parameter of interest. Name one with poi.")
        return self.pois[0]

    def nll(self, values: Values | None = None) -> float:
        """−ln L with all constants. Parameters that are not named take their start values."""
        x = self.parameters.vector(values)
        if self.impossible(x, self.data):
            return math.inf
        return self.evaluate(x, self.data)[0] + self.constant(self.data)

    def region(self) -> Region:
        """The fixed parameters and the bounds that a plain fit keeps."""
        parameters = self.parameters
        return Region(~parameters.fixed, np.array([parameters.lower, parameters.upper]))

    def evaluate(self, x: Floats, data: Floats) -> tuple[float, Floats]:
        """−ln L and its gradient."""
        values, gradients = self.evaluate_each(x[None], data[None])
        return float(values[0]), gradients[0]

    def along(self, points: Floats, data: Floats, index: int, positions: Floats) -> Floats:
        """−ln L with one parameter of each point set to each position, up to a constant a point."""
        moved = np.repeat(points[:1], len(positions), axis=0)
        values = np.empty((len(points), len(positions)))
        for row, point in enumerate(points):
            moved[:] = point
            moved[:, index] = positions
            values[row] = self.evaluate_each(moved, data[None])[0]
        return values

    def impossible(self, x: Floats, data: Floats) -> bool:
        """Whether L is exactly zero, which `evaluate` may replace by a tiny number."""
        return False

    def restart_budget(self, x: Floats, data: Floats, value: float, doubtful: bool) -> Budget:
        """The blind starts that are worth their cost, after a fit reached `value` at x.

        The fit is `doubtful` if it met other minima, or left a nuisance parameter on a bound.
        """
        return Budget()

    def only_scales(self, index: int) -> bool:
        """Whether a parameter is a free factor on binned yields, and acts in no other way."""
        return False

    def is_signal_strength(self, index: int) -> bool:
        return self.parameters.labels[index] in self.pois and self.only_scales(index)

    def bin_means(self, points: Floats) -> Floats | None:
        """The mean counts at each point, if the data start with them and all else is auxiliary."""
        return None

    def principal_axes(self, x: Floats, data: Floats, varied: Flags) -> tuple[Floats, float] | None:
        """Where the Hessian can fail: moves (columns) that raise −ln L by ½, and its noise."""
        return None

    def can_draw(self, x: Floats) -> bool:
        try:
            self.draw(x[None], np.random.default_rng(0), auxiliary=True)
        except InferenceError:
            return False
        return True

    def may_be_curved(self) -> Flags:
        """The parameters in which the prediction may be far from linear."""
        return np.ones(len(self.parameters), dtype=bool)

    @cached_property
    def search_grids(self) -> dict[int, Floats]:
        """Positions at which to try each free, bounded parameter that has several minima."""
        parameters, grids = self.parameters, {}
        bounded = np.isfinite(parameters.upper - parameters.lower) & ~parameters.fixed
        # Away from the start values, which may sit at a zero of some other factor.
        x = parameters.start + 0.1 * (parameters.start == 0) * ~parameters.fixed
        x = np.where(parameters.fixed, x, np.clip(x, parameters.lower, parameters.upper))

        def section(index: int, positions: Floats) -> tuple[Floats, Floats]:
            points = np.tile(x, (len(positions), 1))
            points[:, index] = positions
            values, gradients = self.evaluate_each(points, self.data[None])
            return values, gradients[:, index]

        for index in np.flatnonzero(bounded & np.isnan(parameters.widths)).tolist():
            ends = parameters.lower[index], parameters.upper[index]
            if self.may_be_curved()[index] and (
                (grid := resolving_grid(partial(section, index), *ends)) is not None
            ):
                grids[index] = grid
        return grids

    def remarks(self, x: Floats) -> tuple[str, ...]:
        """Warnings about a best fit at x."""
        return ()

    def variability(self, x: Floats, data: Floats) -> Floats:
        """The gradient's covariance over repeated experiments. Without weights, the Hessian."""
        return self.hessian(x, data).dense()

    def physical(self) -> "Model":
        """The model in which no sample turns negative, unless its author chose that it may."""
        return self

    def calibrated(self, index: int) -> "Model":
        """The model whose likelihood ratios along this parameter have their usual distribution."""
        return self

    def is_calibrated(self, index: int) -> bool:
        return True

    @abstractmethod
    def evaluate_each(self, points: Floats, datasets: Floats) -> tuple[Floats, Floats]:
        """−ln L and its gradient at each point, on a data set each or all on one."""

    @abstractmethod
    def state(self) -> Any:
        """This thread's argument for `kernels.primitives`."""

    @abstractmethod
    def new_metric(self) -> tuple[Any, int]:
        """An empty `kernels.metric.Metric`, and the number of its rows in use."""

    @abstractmethod
    def metric_at(self, x: Floats, data: Floats, softness: float = 0.0) -> Any:
        """The metric at x, in this thread's scratch arrays."""

    @abstractmethod
    def constant(self, data: Floats) -> float:
        """The part of −ln L that no parameter changes."""

    @abstractmethod
    def hessian(self, x: Floats, data: Floats) -> Hessian: ...

    @abstractmethod
    def descend(self, starts: Floats, datasets: Floats, region: Region, effort: Effort) -> Minima:
        """Fit each data set from its own start."""

    @abstractmethod
    def asimov(self, x: Floats) -> Floats:
        """The data set, auxiliary observations included, that equals its expectation at x."""

    @abstractmethod
    def cells(self, points: Floats) -> Cells:
        """A layout of the data that resolves the predictions at these points."""

    @abstractmethod
    def draw(self, points: Floats, generator: np.random.Generator, *, auxiliary: bool) -> Floats:
        """A random data set for each point. Auxiliary data are redrawn, or kept as observed."""

    @abstractmethod
    def draw_nuisances(
        self, x: Floats, free: Flags, count: int, generator: np.random.Generator
    ) -> Floats:
        """Copies of x whose free, constrained parameters are drawn from their priors."""

    @abstractmethod
    def affected_by(self, index: int) -> bool:
        """Whether the prediction depends on this parameter."""
