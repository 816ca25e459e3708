"""The tables from which the kernel tells where other minima may lie."""

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.parameters import Parameters
from muhat.kernels.backend.simd import LANES, padded
from muhat.kernels.templates import state
from muhat.kernels.templates.effects import tabulate_rates
from muhat.kernels.templates.state import Grid, Knobs, Nonlinearity
from muhat.model.templates.effects import RateEntries, entries, packed, rate_knobs

# Below this change, a rate bends like a shape with the same ends.
_WEAK_RATE = 0.2
# A sample whose logarithm is more uncertain than this can grow manyfold.
_LEAST_SPREAD = 0.4
_SCAN = state.SCAN_FIRST + state.SCAN_STEP * np.arange(state.SCAN_POINTS)


def _rate_curves(rates: RateEntries, chosen: Ints) -> tuple[Floats, Ints]:
    """The distinct factors among some rates over the scan, and each rate's row."""
    kinds = np.array([rates.scheme[chosen], rates.down[chosen], rates.up[chosen]]).T
    _, first, row = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
    one = chosen[first]
    columns = {name: getattr(rates, name)[one] for name in ("knob", "scheme", "down", "up")}
    knobs = rate_knobs(rates._replace(block=np.arange(len(one)), **columns))
    knobs = knobs._replace(parameter=np.zeros_like(knobs.parameter))
    factors = np.ones((len(_SCAN), padded(len(first))))
    exponents, slopes = np.zeros_like(factors), np.zeros(len(knobs.at) * LANES)
    tabulate_rates(knobs, _SCAN.reshape(-1, 1), factors, exponents, slopes)
    return (factors * np.exp(exponents))[:, : len(first)].T, row


def _floor_curves(grid: Grid, shapes: Knobs) -> tuple[Ints, Ints, Floats]:
    """The parameters and cells where a shape can reach a floor, and what the floor then adds."""
    floored = np.append(grid.warped[:, 1] == 0, False)[grid.cell_warp] & (grid.cell_floor >= 0)
    if not floored.any():
        return np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64), np.zeros((0, len(_SCAN)))
    lanes, cell, parameter = entries(shapes)
    odd, even = (shapes.coefficients[:, part].ravel()[lanes] for part in (0, 1))
    nominal = grid.base.ravel()[cell]
    near = floored[cell] & (nominal + _SCAN[-1] * (even - np.abs(odd)) < 0)
    shifted = nominal[near, None] + np.outer(odd[near], _SCAN) + np.outer(even[near], np.abs(_SCAN))
    return parameter[near], cell[near], np.maximum(-shifted, 0)


def _growth(rates: RateEntries, blocks: int, widths: Floats) -> tuple[Ints, Ints, Floats, Floats]:
    logarithms = np.log(np.maximum([rates.down, rates.up], 1e-2)).T
    largest = np.maximum(logarithms.max(axis=1), 0) * (widths[rates.parameter] == 1)
    spread = np.sqrt(np.bincount(rates.block, largest**2, blocks))
    several = np.bincount(rates.block, largest > _LEAST_SPREAD / 10, blocks) > 1
    spread[(spread < _LEAST_SPREAD) | ~several] = 0
    kept = (spread[rates.block] > 0) & (largest > spread[rates.block] / 20)
    first = np.searchsorted(rates.block[kept], np.arange(blocks + 1))
    return rates.parameter[kept], first, np.ascontiguousarray(logarithms[kept]), spread


def _sharpest_schemes(families: tuple[Knobs, ...], size: int) -> tuple[Ints, Floats]:
    scheme, width = np.full(size, state.SMOOTH), np.ones(size)
    for knobs in families:
        smooth = knobs.scheme == state.SMOOTH
        np.minimum.at(width, knobs.parameter[smooth], knobs.width[smooth])
    for sharper in (state.QUADRATIC, state.BRIDGE, state.LINEAR):
        for knobs in families:
            chosen = knobs.parameter[knobs.scheme == sharper]
            scheme[chosen], width[chosen] = sharper, 1
    return scheme, width


def bends(grid: Grid, shapes: Knobs, rates: RateEntries, parameters: Parameters) -> Nonlinearity:
    size = len(parameters)
    is_weak = np.maximum(np.abs(rates.up - 1), np.abs(rates.down - 1)) < _WEAK_RATE
    even = (rates.up + rates.down)[is_weak] / 2 - 1
    weak = packed(rates.knobs, rates.knob[is_weak], rates.block[is_weak], [even])
    strong = np.flatnonzero(~is_weak)
    rate_curves, row = _rate_curves(rates, strong)
    floor_parameter, cell, floor_curves = _floor_curves(grid, shapes)
    table = np.hstack(
        [
            [rates.block[strong], np.full(len(strong), -1), row],
            [cell, cell % grid.base.shape[1], len(rate_curves) + np.arange(len(cell))],
        ]
    ).T
    parameter = np.concatenate([rates.parameter[strong], floor_parameter])
    order = np.argsort(parameter, kind="stable")
    curves = np.ascontiguousarray(np.vstack([rate_curves, floor_curves]))
    second = np.diff(curves, 2) / state.SCAN_STEP**2
    return Nonlinearity(
        weak,
        np.ascontiguousarray(table[order]),
        np.searchsorted(parameter[order], np.arange(size + 1)),
        curves,
        np.column_stack([second.min(axis=1), second.max(axis=1)]),
        *_growth(rates, len(grid.blocks), parameters.widths),
        np.union1d(shapes.parameter, rates.parameter),
        *_sharpest_schemes((shapes, weak), size),
        np.nan_to_num(parameters.widths**-2),
    )
