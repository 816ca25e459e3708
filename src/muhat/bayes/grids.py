"""Grids that are fine in the bulk of a density, and still reach its far tails and its edges."""

import math

import numpy as np

from muhat.core.arrays import Floats, Ints


def stretched(centre: float, width: float, lower: float, upper: float, spacing: float) -> Floats:
    """From `lower` to `upper`, in steps of spacing·width near the centre and geometric beyond."""
    ends = [math.asinh((end - centre) / width) for end in (lower, upper)]
    count = max(math.ceil((ends[1] - ends[0]) / spacing), round(1 / spacing)) + 1
    nodes = centre + width * np.sinh(np.linspace(ends[0], ends[1], count))
    nodes[[0, -1]] = lower, upper
    return nodes


def distinct(*parts: Floats) -> Floats:
    """The values in order, without those that differ from a neighbour only by rounding."""
    values = np.unique(np.concatenate(parts))
    kept = values[np.append(np.diff(values) > 1e-13 * np.abs(values[1:]), True)]
    kept[0] = values[0]
    return kept


def refined(nodes: Floats, parts: int) -> Floats:
    """Each cell cut into equal parts, and the first also geometrically, for a singular prior."""
    fine = np.interp(np.arange((len(nodes) - 1) * parts + 1) / parts, np.arange(len(nodes)), nodes)
    first = fine[min(8, len(fine) - 1)] - fine[0]
    return distinct(fine, fine[0] + first * np.geomspace(1e-16, 0.9, 100))


def interpolated(nodes: Floats, values: Floats, cells: Ints, positions: Floats) -> Floats:
    """`values` at positions in the given cells: a parabola in each, which cannot ring.

    Its curvature is the harmonic mean of those at the cell's ends, or zero if their signs differ.
    """
    steps = np.diff(nodes)
    slopes = np.diff(values) / steps
    bends = np.zeros(len(steps))
    if len(steps) > 1:
        at_nodes = np.diff(slopes) / (steps[1:] + steps[:-1])
        left, right = np.append(at_nodes[0], at_nodes), np.append(at_nodes, at_nodes[-1])
        same = np.sign(left) * np.sign(right) > 0
        bends[same] = 2 / (1 / left[same] + 1 / right[same])
        # Where a cell drops too steeply to be resolved, nothing may overshoot its higher end.
        most = (np.abs(slopes) + 1 / steps) / steps
        bends = np.clip(bends, -most, most)
    offsets = positions - nodes[cells]
    return values[cells] + offsets * (slopes[cells] + bends[cells] * (offsets - steps[cells]))


def cells_of(nodes: Floats, positions: Floats) -> Ints:
    return np.clip(np.searchsorted(nodes, positions, side="right") - 1, 0, len(nodes) - 2)


def gauss_points(edges: Floats) -> Floats:
    """Two rows: the points of Gauss's two-point rule in each cell."""
    return edges[:-1] + (0.5 + np.array([[-1.0], [1.0]]) / math.sqrt(12)) * np.diff(edges)


def log_integrals(edges: Floats, logs: Floats) -> Floats:
    """ln of each cell's integral, from the integrand's logarithms at the `gauss_points`."""
    logs = np.logaddexp(*logs) + np.log(np.diff(edges) / 2)
    return np.where(logs < np.inf, logs, -np.inf)
