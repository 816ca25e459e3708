"""A prior for one parameter."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from muhat.bayes.density import Density, density_from
from muhat.bayes.grids import distinct, gauss_points, log_integrals, refined
from muhat.core.arrays import Floats
from muhat.core.errors import InputError

Shape = Callable[[Floats], Floats]

LANDMARKS = (1e-9, 1e-3, 0.16, 0.5, 0.84, 1 - 1e-3, 1 - 1e-9)
_FARTHEST = 1e30


@dataclass(frozen=True)
class Prior:
    """A density on [lower, upper], not normalised. `shape` gives its logarithm; None is flat.

    `landmarks` are its quantiles at LANDMARKS, which grids must resolve; a power law has none.
    `stated` says that even an infinite end of the range is the user's choice.
    """

    name: str
    lower: float = -math.inf
    upper: float = math.inf
    shape: Shape | None = None
    landmarks: tuple[float, ...] = ()
    stated: bool = False

    @property
    def proper(self) -> bool:
        return bool(self.landmarks) or self.upper - self.lower < math.inf

    def log_density(self, values: Floats) -> Floats:
        if self.shape is None:
            return np.where((values >= self.lower) & (values <= self.upper), 0.0, -np.inf)
        logs, inside = (
            np.full(values.shape, -np.inf),
            (values >= self.lower) & (values <= self.upper),
        )
        with np.errstate(all="ignore"):
            logs[inside] = self.shape(values[inside])
        return logs

    def log_masses(self, edges: Floats) -> Floats:
        """The logarithm of its integral over each cell."""
        return log_integrals(edges, self.log_density(gauss_points(edges)))

    def within(self, lower: float, upper: float) -> "Prior":
        """The same density, cut to a range."""
        lower, upper = max(self.lower, lower), min(self.upper, upper)
        if not lower < upper:
            raise InputError(f"The prior {self.name!r} has no weight within the bounds.")
        return replace(self, lower=float(lower), upper=float(upper))

    def times(self, shape: Shape) -> "Prior":
        """Multiplied by the function with this logarithm."""
        return replace(self, shape=partial(_sum, self.shape, shape) if self.shape else shape)

    @cached_property
    def table(self) -> tuple[Density, float]:
        """As a normalised density, and the logarithm of the factor that this took."""
        lower, upper = max(self.lower, -_FARTHEST), min(self.upper, _FARTHEST)
        if self.shape is None:
            return density_from(np.array([lower, upper]), np.log([upper - lower]))
        steps = np.geomspace(1 / _FARTHEST, _FARTHEST, 3000)
        anchors = [end for end in (lower, upper) if abs(end) < _FARTHEST] + [0.0]
        parts = [anchor + side * steps for anchor in anchors for side in (-1, 1)]
        parts += [np.linspace(lower, upper, 2000), np.array(self.landmarks)]
        edges = distinct(np.clip(np.concatenate(parts), lower, upper))
        for _ in range(2):
            if not np.isfinite((masses := self.log_masses(edges)).max()):
                raise InputError(f"The prior {self.name!r} has no weight in the allowed range.")
            marks = distinct(density_from(edges, masses)[0].quantiles(LANDMARKS))
            edges = distinct(edges, refined(marks, 300)) if len(marks) > 1 else edges
        return density_from(edges, self.log_masses(edges))

    def surveyed(self) -> "Prior":
        """With the landmarks and the support found numerically. An improper prior gets none."""
        density = self.table[0]
        filled = np.flatnonzero(self.log_masses(density.edges) > -np.inf)
        marks = density.quantiles(LANDMARKS)
        if density.cdf(1e5 / _FARTHEST) - density.cdf(-1e5 / _FARTHEST) > 1e-3:
            raise InputError(
                f"The prior {self.name!r} cannot be integrated at zero. Start it above zero."
            )
        # Far out, a density that has merely underflowed is no edge of the support.
        ends = density.edges[[filled[0], filled[-1] + 1]]
        sharp = density.heights[filled[[0, -1]]] > 1e-100 * density.heights.max()
        lower, upper = np.where(sharp & (np.abs(ends) < _FARTHEST), ends, [self.lower, self.upper])
        improper = np.abs(marks[[1, -2]]).max() > 1e-3 * _FARTHEST
        found = () if improper else tuple(marks.tolist())
        return replace(self, lower=float(lower), upper=float(upper), landmarks=found)


def _sum(first: Shape, second: Shape, values: Floats) -> Floats:
    return first(values) + second(values)


def _power(power: float, values: Floats) -> Floats:
    return power * np.log(values)


def power_shape(power: float) -> Shape | None:
    return partial(_power, power) if power else None
