"""Blind restarts. Unlike the kernel's, these move every parameter, free factors included."""

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.model import Effort, Model, Region
from muhat.fitting.minimise import NEAREST, Minimum, minimise, scattered

_ROUGH = NEAREST._replace(tolerance=1e-3)
_ROUGHER = NEAREST._replace(tolerance=0.03)
_SPREADS = np.linspace(0.5, 1.6, 32)
# Each further minimum that turns up suggests more, and earns this many starts.
_STARTS_PER_RIVAL = 96
_DISTINCT, _RELEVANT = 0.01, 20.0  # in −ln L


def _settling(model: Model, region: Region) -> Region:
    """Holds the signal, or else the other free factors, which would fall straight back."""
    loose = region.free & np.isnan(model.parameters.widths)
    signal = [p for p in map(model.parameters.index, model.pois[:1]) if loose[p]]
    return region.fixing(signal[0]) if signal else region._replace(free=region.free & ~loose)


def restarted(
    model: Model, minimum: Minimum, data: Floats, region: Region, effort: Effort
) -> Minimum:
    """The lowest of `minimum` and of as many descents as the model finds worth their cost."""
    if not effort.restarts:
        return minimum
    bounded = region.free & (minimum.x <= region.bounds[0])
    bounded[list(map(model.parameters.index, model.pois))] = False
    doubtful = bool(minimum.others) or bool(bounded.any())
    least, most = model.restart_budget(minimum.x, data, minimum.value, doubtful)
    if not most:
        return minimum
    centre = np.where(region.free, model.parameters.start, minimum.x)
    datasets, generator = np.tile(data, (len(_SPREADS), 1)), np.random.default_rng(0)
    settling, bounds = _settling(model, region), np.where(region.free, region.bounds, centre)
    heights = np.array([minimum.value, *(value for value, _ in minimum.others)])
    lowest, point = minimum.value - _ROUGH.tolerance, None
    for used in range(len(_SPREADS), most + 1, len(_SPREADS)):
        starts = scattered(model, centre, region, _SPREADS, generator)
        if (settling.free != region.free).any():
            starts = model.descend(starts.clip(*bounds), datasets, settling, _ROUGHER).points
        rough = model.descend(starts, datasets, region, _ROUGH)
        values = np.where(rough.converged, rough.values, np.inf)
        if values.min() < lowest:
            lowest, point = values.min(), rough.points[values.argmin()]
        heights = np.sort(np.append(heights, values))
        near = heights[heights < 2 * heights[0] + _RELEVANT]
        if used >= max(least, _STARTS_PER_RIVAL * (np.diff(near) > _DISTINCT).sum()):
            break
    if point is None:
        return minimum
    lower = minimise(model, point, data, region, effort)
    if lower.value > minimum.value - _ROUGH.tolerance:
        return minimum
    return lower._replace(others=[*lower.others, (minimum.value, minimum.x)])
