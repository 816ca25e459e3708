"""Search a parameter's whole range, where the likelihood has many minima along it."""

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.fits import Effort, Minima, Region
from muhat.model.model import Model

_ROUGH = Effort(tolerance=0.05, margin=-1.0, restarts=0)
# The deepest dips are always followed down, and others if they look this close to the lowest.
_ALWAYS, _MOST, _DOUBT = 2, 16, 0.5
_SUBSTEPS = 8
_DISTINCT = 1e-5  # in −ln L
_MOST_ENTRIES = 4_000_000  # of the data sets that are held in memory at once


def search_ranges(
    model: Model, minima: Minima, datasets: Floats, region: Region, effort: Effort
) -> None:
    """Replace each fit in `minima` by the lowest along the model's `search_grids`."""
    for index, nodes in model.search_grids.items():
        lower, upper = region.bounds[:, index]
        if not region.free[index] or len(grid := nodes[(nodes >= lower) & (nodes <= upper)]) < 2:
            continue
        # A fit that has switched the feature off, or shrunk it, is a poor start elsewhere.
        points = np.where(region.free, model.parameters.start, minima.points)
        rows, starts = _dips(model, points, datasets, region.fixing(index), index, grid, effort)
        found = _descend(model, starts, datasets, rows, region, effort._replace(margin=-1.0))
        _adopt_lowest(minima, rows, found, effort.margin)


def _descend(
    model: Model, starts: Floats, datasets: Floats, rows: Ints, region: Region, effort: Effort
) -> Minima:
    """From each start, on the data set that `rows` names."""
    step = max(_MOST_ENTRIES // datasets.shape[1], 1)
    parts = (slice(first, first + step) for first in range(0, len(rows), step))
    fits = [model.descend(starts[part], datasets[rows[part]], region, effort) for part in parts]
    points, values, converged, gradients = (np.concatenate([f[i] for f in fits]) for i in range(4))
    return Minima(points, values, converged, gradients, [])


def _dips(
    model: Model,
    points: Floats,
    datasets: Floats,
    held: Region,
    index: int,
    grid: Floats,
    effort: Effort,
) -> tuple[Ints, Floats]:
    """The data set and the start of each dip that is worth following down.

    The others are fitted roughly at each node, and cubics through the nodes show the dips.
    """
    starts, shape = np.repeat(points, len(grid), axis=0), (len(points), len(grid))
    starts[:, index] = np.tile(grid, len(points))
    nodes = _descend(model, starts, datasets, np.arange(len(starts)) // len(grid), held, _ROUGH)
    curves = _cubics(grid, nodes.values.reshape(shape), nodes.gradients[:, index].reshape(shape))
    padded = np.pad(curves, ((0, 0), (1, 1)), constant_values=np.inf)
    depths = np.where((curves < padded[:, :-2]) & (curves <= padded[:, 2:]), curves, np.inf)
    order = np.argsort(depths, axis=1)[:, :_MOST]
    depths = np.take_along_axis(depths, order, axis=1)
    close = (depths < depths[:, :1] + effort.margin + _DOUBT) | (np.arange(len(order.T)) < _ALWAYS)
    rows, ranks = np.nonzero(close & (depths < np.inf) | (np.arange(len(order.T)) == 0))
    steps = order[rows, ranks] / _SUBSTEPS
    starts = nodes.points[rows * len(grid) + np.round(steps).astype(int)]
    starts[:, index] = np.interp(steps, np.arange(len(grid)), grid)
    return rows, starts


def _cubics(grid: Floats, values: Floats, slopes: Floats) -> Floats:
    """Each row at `_SUBSTEPS` places in every cell. It is infinite where a node is."""
    t, widths = np.arange(_SUBSTEPS) / _SUBSTEPS, np.diff(grid)[:, None]
    low = values[:, :-1, None]
    with np.errstate(invalid="ignore", over="ignore"):
        rise = values[:, 1:, None] - low
        before, after = widths * slopes[:, :-1, None] - rise, widths * slopes[:, 1:, None] - rise
        curves = low + t * rise + t * (1 - t) * ((1 - t) * before - t * after)
    curves[:, :, :1] = low
    curves = np.hstack([curves.reshape(len(values), -1), values[:, -1:]])
    return np.where(np.isfinite(curves), curves, np.inf)


def _adopt_lowest(minima: Minima, rows: Ints, found: Minima, margin: float) -> None:
    """The last data set also keeps its other minima, as far as they are close in height."""
    values = np.where(found.converged, found.values, np.inf)
    before, last = np.where(minima.converged, minima.values, np.inf), len(minima.values) - 1
    rivals = [(float(values[i]), found.points[i]) for i in np.flatnonzero(rows == last)]
    rivals.append((float(before[last]), minima.points[last].copy()))
    order = np.lexsort((values, rows))
    lowest = order[np.searchsorted(rows[order], np.arange(len(before)))]
    lower = values[lowest] < before - _DISTINCT
    minima.adopt(lower, found, lowest[lower])
    best, top = minima.points[last], minima.values[last] + margin + _DOUBT
    minima.others.extend(
        (value, x) for value, x in rivals if value < top and not np.allclose(x, best, 1e-2, 1e-4)
    )
