"""Find the bounded parameters along which a likelihood wiggles, and grids that resolve it."""

from collections.abc import Callable

import numpy as np

from muhat.core.arrays import Floats

# For positions of one parameter: −ln L and its slope, with the others held.
Section = Callable[[Floats], tuple[Floats, Floats]]

_FIRST_CELLS, _MOST_HALVINGS, _MOST_NODES = 8, 8, 2048
_RESOLVED = 0.1  # a cell's cubic may miss its middle by this share of the cell's own variation
_FLAT = 1e-6  # a cell that varies less may hide a feature that is narrower than the grid
_BLIND_CELLS = 256
_GRADING = 0.1  # a cell may be wider than another by this share of their distance


def resolving_grid(section: Section, lower: float, upper: float) -> Floats | None:
    """Positions between which the section is nearly cubic. None if it has a single minimum."""
    nodes = np.linspace(lower, upper, _FIRST_CELLS + 1)
    if lower > 0 and upper > 30 * lower:
        nodes = np.union1d(nodes, np.geomspace(lower, upper, 5)[1:-1])
    table = _refined(section, nodes)
    if _flat_cells(table).all():
        table = _refined(section, np.linspace(lower, upper, _BLIND_CELLS + 1))
    nodes, values, slopes = table
    flat, widths = _flat_cells(table), np.diff(nodes)
    falling = slopes[np.isfinite(values) & (slopes != 0)] < 0
    minima = np.count_nonzero(np.diff(np.r_[True, falling, False].astype(int)) < 0)
    # A plateau at one end is a parameter running out of effect. One on both sides surrounds a peak.
    if flat.all() or (minima <= 1 and not (flat[0] and flat[-1])):
        return None
    # Other data can have a feature where these have none, or wiggle where these are smooth.
    usual = max(float(np.median(widths[~flat])), (upper - lower) / _BLIND_CELLS)
    middles = nodes[:-1] + widths / 2
    graded = (widths + _GRADING * np.abs(middles - middles[:, None])).min(axis=1)
    pieces = np.round(widths / np.where(flat, np.minimum(usual, graded), graded)).astype(int)
    filled = (
        np.linspace(a, a + w, n, endpoint=False)
        for a, w, n in zip(nodes, widths, pieces, strict=False)
    )
    return np.concatenate([*filled, nodes[-1:]])


def _flat_cells(table: Floats) -> np.ndarray:
    nodes, values, slopes = table
    with np.errstate(invalid="ignore"):
        rises = np.abs(np.diff(values)) + np.diff(nodes) * (
            np.abs(slopes[1:]) + np.abs(slopes[:-1])
        )
    return np.asarray(rises < _FLAT)


def _refined(section: Section, nodes: Floats) -> Floats:
    """Rows of positions, values and slopes. A cell is halved until its middle is predictable."""
    table = np.array([nodes, *section(nodes)])
    doubtful = np.ones(len(nodes) - 1, dtype=bool)
    for _ in range(_MOST_HALVINGS):
        if not doubtful.any() or table.shape[1] + doubtful.sum() > _MOST_NODES:
            break
        (left, low, before), (right, high, after) = (
            table[:, :-1][:, doubtful],
            table[:, 1:][:, doubtful],
        )
        width, middle = right - left, (left + right) / 2
        value, slope = section(middle)
        with np.errstate(invalid="ignore", over="ignore"):
            misses = (
                value - (low + high) / 2 - width * (before - after) / 8,
                (width * (slope + (before + after) / 4) - 1.5 * (high - low)) / 4,
            )
            variation = np.ptp([low, value, high], axis=0) + _FLAT
            split = np.hypot(*misses) > _RESOLVED * variation
        cells = np.flatnonzero(doubtful)[split]
        table = np.insert(table, cells + 1, np.array([middle, value, slope])[:, split], axis=1)
        doubtful = np.zeros(table.shape[1] - 1, dtype=bool)
        doubtful[np.add.outer(cells + np.arange(len(cells)), [0, 1]).ravel()] = True
    return table
