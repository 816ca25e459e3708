"""The compiled descent, and a careful way down from a start that is far from the minimum."""

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Floats
from muhat.core.fits import Effort, Minima, Region
from muhat.kernels.minimiser.search import minimise_each
from muhat.model.assembly import Assembly
from muhat.model.channel import owned

_ROUGH = Effort(tolerance=0.1, margin=-1.0, restarts=0)
_MAX_PARAMETERS = 30


def descend(
    assembly: Assembly, starts: Floats, datasets: Floats, region: Region, effort: Effort
) -> Minima:
    if not assembly.others:
        return _compiled(assembly, starts, datasets, region, effort)
    tolerance = max(effort.tolerance, *(channel.resolution for channel in assembly.others))
    effort = effort._replace(tolerance=tolerance)
    minima = _compiled(assembly, starts, datasets, region, effort)
    if effort.restarts and effort.margin >= 0 and len(starts) == 1:
        return _checked(assembly, minima, starts[0], datasets, region, effort)
    return minima


def _compiled(
    assembly: Assembly, starts: Floats, datasets: Floats, region: Region, effort: Effort
) -> Minima:
    state, work, search = assembly.workspace()
    points = np.array(starts, dtype=float, order="C")
    values, converged = np.empty(len(points)), np.empty(len(points), dtype=bool)
    gradients = np.empty(points.shape)
    minimise_each(
        state, work, search, owned(datasets), points, region.free, region.bounds,
        effort, values, converged, gradients,
    )  # fmt: skip
    heights = search.other_values.tolist()
    others = [(f, search.others[k].copy()) for k, f in enumerate(heights) if f < np.inf]
    return Minima(points, values, converged, gradients, others)


def _checked(
    assembly: Assembly,
    minima: Minima,
    start: Floats,
    datasets: Floats,
    region: Region,
    effort: Effort,
) -> Minima:
    """From a poor start, one step can remove a peak for good. Then come down with more care."""
    found, (lower, upper) = minima.points[0], region.bounds
    start = np.where(region.free, np.minimum(np.maximum(start, lower), upper), start)
    stopped = ((found == lower) | (found == upper)) & (found != start)
    before, after = assembly.inputs_at(np.array([start, found]))
    many = np.count_nonzero(region.free) > _MAX_PARAMETERS
    moving = region.free & np.isnan(assembly.parameters.widths) if many else region.free
    if not 2 <= np.count_nonzero(moving) <= _MAX_PARAMETERS or not (
        stopped.any()
        or not minima.converged[0]
        or any(c.may_be_lost(before[p], after[p], own) for c, p, own in assembly.split(datasets[0]))
    ):
        return minima
    start = _one_by_one(assembly, start, datasets, region._replace(free=moving))
    rival = _compiled(assembly, start[None], datasets, region, effort)
    margin = 1e-6 if minima.converged[0] else -1e-3
    return rival if rival.converged[0] and rival.values[0] < minima.values[0] - margin else minima


def _one_by_one(assembly: Assembly, start: Floats, datasets: Floats, region: Region) -> Floats:
    """Free the parameters in turn, beginning with those that gain most alone: often the yields."""

    def settled(x: Floats, moving: ArrayLike) -> Minima:
        only = np.isin(np.arange(len(x)), moving)
        return _compiled(assembly, x[None], datasets, region._replace(free=only), _ROUGH)

    free = np.flatnonzero(region.free)
    order = free[np.argsort([settled(start, index).values[0] for index in free])]
    for count in range(1, min(len(order), 4)):
        if (reached := settled(start, order[:count])).converged[0]:
            start = reached.points[0]
    return start
