"""The profile likelihood on a grid of two parameters."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError, InputError, require_choice
from muhat.core.fits import Region
from muhat.fitting.best import poi_index
from muhat.fitting.minimise import NEAREST, THOROUGH, minimise, minimise_each
from muhat.fitting.profile import restarting
from muhat.frequentist.profile_interval import free_profile, segments_below
from muhat.frequentist.statistics import ordering
from muhat.model.model import Model

Ranges = Mapping[str, Sequence[float]]

_MARGIN = 1.2  # the grid reaches this many times the region's level
_EFFORT = THOROUGH._replace(tolerance=1e-6, restarts=0)


class Plane(NamedTuple):
    """`spans` has a row (low, high) for each parameter, which is `given` by the user or found."""

    model: Model
    region: Region
    indices: list[int]
    best: Floats
    spans: Floats
    given: Flags

    @property
    def held(self) -> Region:
        return self.region.fixing(self.indices[0]).fixing(self.indices[1])

    @property
    def bounds(self) -> Floats:
        return self.region.bounds[:, self.indices].T

    def widened(self, sides: Flags) -> "Plane | None":
        """Half as wide again on these sides; None if that changes nothing."""
        if not (sides := sides & ~self.given[:, None]).any():
            return None
        spans = self.spans + sides * np.diff(self.spans) * [-0.5, 0.5]
        return self._replace(spans=np.clip(spans, self.bounds[:, :1], self.bounds[:, 1:]))

    def surface(self, points: int) -> "Surface":
        """Each row of the grid starts from its neighbour on the side of the best fit."""
        first, second = (np.linspace(low, high, points) for low, high in self.spans)
        found, values = np.empty((points, points, len(self.best))), np.empty((points, points))
        middle = int(np.abs(first - self.best[self.indices[0]]).argmin())
        data = np.tile(self.model.data, (points, 1))
        for row in [*range(middle, points), *range(middle - 1, -1, -1)]:
            fresh = np.tile(self.best, (points, 1))
            carried = fresh if row == middle else found[row - np.sign(row - middle)].copy()
            for starts in (fresh, carried):
                starts[:, self.indices[0]], starts[:, self.indices[1]] = first[row], second
            fits = minimise_each(self.model, carried, data, self.held, _EFFORT)
            if (~fits.converged & np.isfinite(fits.values)).any():
                name = self.model.parameters.labels[self.indices[0]]
                raise InferenceError(f"A fit at {name} = {first[row]:.6g} did not converge.")
            # A basin carried from row to row may have become the wrong one.
            others = self.model.descend(fresh, data, self.held, NEAREST)
            lower = others.converged & (others.values < fits.values)
            found[row] = np.where(lower[:, None], others.points, fits.points)
            values[row] = np.where(lower, others.values, fits.values)
        values[np.isnan(values)] = np.inf
        lowest = found[np.unravel_index(values.argmin(), values.shape)]
        minima = [minimise(self.model, x, data[0], self.region) for x in (self.best, lowest)]
        best = min(minima, key=lambda minimum: minimum.value)
        return Surface(self, best.x, (first, second), found, 2 * np.maximum(values - best.value, 0))


class Surface(NamedTuple):
    plane: Plane
    best: Floats
    axes: tuple[Floats, Floats]
    points: Floats  # the fit at each point of the grid
    rises: Floats  # −2 Δln L

    def open_sides(self, inside: Flags) -> Flags:
        """The sides, laid out like `spans`, that cut the region and are no bound."""
        touched = np.array([inside[[0, -1]].any(axis=1), inside[:, [0, -1]].any(axis=0)])
        cut: Flags = touched & (self.plane.spans != self.plane.bounds)
        return cut


def pair_of(model: Model, pois: Sequence[str] | None) -> tuple[str, str]:
    names = model.pois if pois is None else pois
    if isinstance(names, str) or len(names) != 2:
        raise InputError(f"A region needs two parameters, not {names!r}. Name them.")
    if poi_index(model, names[0]) == poi_index(model, names[1]):
        raise InputError(f"A region needs two different parameters, not {names[0]!r} twice.")
    return names[0], names[1]


def plane_for(
    model: Model, names: tuple[str, str], level: float, ranges: Ranges, *, physical: bool
) -> Plane:
    """A plane around the region √(−2 Δln L) < `level`. `physical` keeps signal strengths ≥ 0."""
    if model.weighted:
        raise InferenceError("With event weights, −2 ln λ of two parameters does not follow χ².")
    for name in ranges:
        require_choice("parameter of the region", name, names)
    region, indices = model.region(), [model.parameters.index(name) for name in names]
    for index in indices:
        bounds = (ordering(model, index).region(model, index) if physical else region).bounds
        region = region.allowing(index, *bounds[:, index])
    spans, reach = [], _MARGIN * level
    for name, index in zip(names, indices, strict=True):
        profile = free_profile(model, name, reach**2 / 2, region)
        if name in ranges:
            spans.append(_checked_range(name, ranges[name], region.bounds[:, index]))
            continue
        segments = restarting(partial(segments_below, profile, reach))
        spans.append((segments[0][0], segments[-1][1]))
        if math.isinf(spans[-1][1] - spans[-1][0]):
            raise InferenceError(f"The data do not bound {name!r}. Give the grid a range for it.")
    given = np.array([name in ranges for name in names])
    return Plane(model, region, indices, profile.best.x, np.array(spans), given)


def _checked_range(name: str, span: Sequence[float], bounds: Floats) -> tuple[float, float]:
    if np.shape(span) == (2,) and np.isfinite(span).all():
        low, high = np.clip(span, *bounds).tolist()
        if low < high:
            return low, high
    raise InputError(
        f"The range of {name!r} must be two finite numbers, in order and within its bounds, "
        f"not {span!r}."
    )
