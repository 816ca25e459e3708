"""Blind restarts. Unlike the kernel's, these move every parameter, free factors included."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Budget, Effort, Region
from muhat.fitting.minimise import NEAREST, Minimum, minimise, scattered
from muhat.model.model import Model

_ROUGH = NEAREST._replace(tolerance=1e-3)
_ROUGHER = NEAREST._replace(tolerance=0.03)
_SPREADS = np.linspace(0.5, 1.6, 32)
# Each further minimum that turns up suggests more, and earns this many starts.
_STARTS_PER_RIVAL = 96
_POLISHED = 8
_DISTINCT, _RELEVANT = 0.01, 20.0  # in −ln L


def _settling(model: Model, region: Region, moving: Flags) -> list[Region]:
    """Batches take turns to hold the signal or all free factors, which would fall straight back."""
    loose = moving & np.isnan(model.parameters.widths)
    signals = [p for p in map(model.parameters.index, model.pois) if loose[p]]
    return [*map(region.fixing, signals[:1]), region._replace(free=region.free & ~loose)]


def _rough_minima(
    model: Model, x: Floats, data: Floats, region: Region, moving: Flags
) -> Iterator[list[tuple[float, Floats]]]:
    """Endless batches of them, which are the same on every call."""
    datasets, generator = np.tile(data, (len(_SPREADS), 1)), np.random.default_rng(0)
    centre = np.where(moving, model.parameters.start, x)
    bounds = np.where(moving, region.bounds, centre)
    for settling in cycle(_settling(model, region, moving)):
        starts = scattered(model, centre, region, _SPREADS, generator).clip(*bounds)
        if (settling.free != region.free).any():
            starts = model.descend(starts, datasets, settling, _ROUGHER).points
        rough = model.descend(starts, datasets, region, _ROUGH)
        yield [(rough.values[i], rough.points[i]) for i in np.flatnonzero(rough.converged)]


def _budget(model: Model, minimum: Minimum, data: Floats, region: Region) -> Budget:
    bounded = region.free & (minimum.x <= region.bounds[0])
    bounded[list(map(model.parameters.index, model.pois))] = False
    doubtful = bool(minimum.others) or bool(bounded.any())
    return model.restart_budget(minimum.x, data, minimum.value, doubtful)


def restarted(
    model: Model, minimum: Minimum, data: Floats, region: Region, effort: Effort
) -> Minimum:
    """The lowest of `minimum` and of as many descents as the model finds worth their cost."""
    least, most, moving = _budget(model, minimum, data, region) if effort.restarts else Budget()
    if not most:
        return minimum
    moving = region.free if moving is None else region.free & moving
    batches = _rough_minima(model, minimum.x, data, region, moving)
    found = [(minimum.value, minimum.x), *minimum.others]
    for used in range(len(_SPREADS), most + 1, len(_SPREADS)):
        found = distinct(found + next(batches), -math.inf, _DISTINCT)
        rivals = sum(value < 2 * found[0][0] + _RELEVANT for value, _ in found[1:])
        if used >= max(least, _STARTS_PER_RIVAL * rivals):
            break
    # Behind a soft wall a rough minimum can look lower than it is.
    for value, x in found[:_POLISHED]:
        if value < minimum.value - _ROUGH.tolerance:
            with suppress(InferenceError):
                lower = minimise(model, x, data, region, effort)
                if lower.value < minimum.value - _ROUGH.tolerance:
                    minimum = lower._replace(others=[*lower.others, (minimum.value, minimum.x)])
    return minimum


def distinct(
    rivals: list[tuple[float, Floats]], height: float, gap: float
) -> list[tuple[float, Floats]]:
    """The minima above `height`, lowest first, told apart by a `gap` between their heights."""
    kept = []
    for value, x in sorted(rivals, key=lambda rival: rival[0]):
        if value > height + gap:
            kept.append((height := value, x))
    return kept
