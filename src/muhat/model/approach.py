"""A careful way down from a start that is far from the minimum."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Floats
from muhat.core.model import Effort, Minima, Region

Descend = Callable[[Floats, Floats, Region, Effort], Minima]
_ROUGH = Effort(tolerance=0.1, margin=-1.0, restarts=0)
_MAX_PARAMETERS = 30


def one_by_one(descend: Descend, start: Floats, datasets: Floats, region: Region) -> Floats:
    """Free the parameters in turn, beginning with those that gain most alone: often the yields."""
    free = np.flatnonzero(region.free)
    if len(free) > _MAX_PARAMETERS:
        return start

    def settled(x: Floats, moving: ArrayLike) -> Minima:
        only = np.isin(np.arange(len(x)), moving)
        return descend(x[None], datasets, region._replace(free=only), _ROUGH)

    order = free[np.argsort([settled(start, index).values[0] for index in free])]
    for count in range(1, min(len(order), 4)):
        if (reached := settled(start, order[:count])).converged[0]:
            start = reached.points[0]
    return start
