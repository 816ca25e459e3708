"""The binned model's metric: the Jacobian of the bins' totals, and the diagonal curvature."""

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.simd import LANES, load, store
from muhat.kernels.constraints import poisson_weight
from muhat.kernels.formulas import Formulas
from muhat.kernels.linear import add_multiple, copy, fill
from muhat.kernels.minimiser.descent import LAST_SOFTNESS
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.templates.effects import add_rate_curvature, bend
from muhat.kernels.templates.likelihood import nudged, wall
from muhat.kernels.templates.state import Grid, Intermediates, Knobs, Scalars, Templates


@inner
def add_levers(blocks: Ints, block: int, slope: float, lever: Floats, row: Floats) -> None:
    """Add to `row` what the bins gain when the logarithm of a block's factor gains `slope`."""
    cell, first, size = blocks[block, 0], blocks[block, 1], blocks[block, 2]
    # Unsigned indices spare the checks for negative ones, which cost as much as the sum.
    if size < LANES:
        for i in range(size):
            row[np.uint64(first + i)] += slope * lever[np.uint64(cell + i)]
    else:
        add_multiple(slope, lever[cell : cell + size], row[first : first + size])


@inner
def _add_slope(metric: Metric, column: int, row: int, slope: float) -> None:
    if column >= 0:
        metric.jacobian[column, row] += slope
    else:
        metric.local_slope[-1 - column] += slope


@inner
def _per_bin_slopes(grid: Grid, memory: Intermediates, x: Floats, metric: Metric) -> None:
    """The slopes in per-bin factors and pools. Also fills the levers."""
    lever = memory.lever
    for c in range(0, lever.size, LANES):
        store(lever, c, load(memory.cell_scale, c) * load(memory.template, c))
    for i in range(grid.links.shape[0]):
        p = grid.links[i, 2]
        _add_slope(metric, grid.column[p], grid.links[i, 1], lever[grid.links[i, 0]] / nudged(x[p]))
    for i in range(grid.pools.shape[0]):
        p = grid.pools[i, 0]
        _add_slope(metric, grid.column[p], grid.pools[i, 1], memory.pool_width[i])
        for m in range(grid.pools[i, 2], grid.pools[i, 3]):
            error = memory.block_factor[grid.members[m, 0]] * grid.member_error[m]
            lever[grid.members[m, 1]] += x[p] * error * error / memory.pool_width[i]


@inner
def _shape_slopes(
    shapes: Knobs, column: Ints, memory: Intermediates, x: Floats, softness: float, jacobian: Floats
) -> None:
    width = memory.expected.size
    for k in range(shapes.parameter.size):
        p = shapes.parameter[k]
        _, t1, t2 = bend(shapes.scheme[k], shapes.width[k], x[p], softness)
        memory.curvature[p] += t2 * memory.shape_bend[k]
        row_start = 0
        for tile in range(shapes.tiles[k], shapes.tiles[k + 1]):
            c = shapes.at[tile]
            while c - row_start >= width:
                row_start += width
            odd = load(shapes.coefficients, 2 * LANES * tile)
            even = load(shapes.coefficients, 2 * LANES * tile + LANES)
            slopes = load(memory.cell_scale, c) * load(memory.template_slope, c) * (odd + t1 * even)
            at = column[p] * jacobian.shape[1] + c - row_start
            store(jacobian, at, load(jacobian, at) + slopes)


@inner
def _shrink(grid: Grid, memory: Intermediates, warp: int, growth: float, row: Floats) -> None:
    """Take from `row` what a renormalisation does when its template's total gains `growth`."""
    if warp >= 0 and grid.warp_total[warp] > 0:
        block, share = grid.warped[warp, 0], growth / grid.warp_total[warp]
        for i in range(grid.blocks[block, 2]):
            c = grid.blocks[block, 0] + i
            row[grid.blocks[block, 1] + i] -= share * memory.cell_scale[c] * memory.template[c]


@inner
def _renormalising_slopes(state: Templates, x: Floats, softness: float, jacobian: Floats) -> None:
    shapes, grid, memory = state.shapes, state.grid, state.memory
    for k in range(shapes.parameter.size):
        p = shapes.parameter[k]
        t1, row = (
            bend(shapes.scheme[k], shapes.width[k], x[p], softness)[1],
            jacobian[grid.column[p]],
        )
        warp, growth = -1, 0.0
        for tile in range(shapes.tiles[k], shapes.tiles[k + 1]):
            for lane in range(LANES):
                c = shapes.at[tile] + lane
                if grid.cell_warp[c] != warp:
                    _shrink(grid, memory, warp, growth, row)
                    warp, growth = grid.cell_warp[c], 0.0
                shift = shapes.coefficients[tile, 0, lane] + t1 * shapes.coefficients[tile, 1, lane]
                growth += shift * memory.template_slope[c]
        _shrink(grid, memory, warp, growth, row)


@inner
def _side_by_side(blocks: Ints, first: int) -> bool:
    """Whether a tile's blocks are eight neighbouring bins of one row."""
    last = first + LANES - 1
    if last >= blocks.shape[0] or blocks[last, 2] > 1:
        return False
    cells, bins = blocks[last, 0] - blocks[first, 0], blocks[last, 1] - blocks[first, 1]
    return bool(cells == bins == LANES - 1)


@inner
def _scalar_slopes(
    grid: Grid,
    rates: Knobs,
    scalars: Scalars,
    formulas: Formulas,
    memory: Intermediates,
    jacobian: Floats,
) -> None:
    for k in range(rates.parameter.size):
        row = jacobian[grid.column[rates.parameter[k]]]
        for tile in range(rates.tiles[k], rates.tiles[k + 1]):
            if _side_by_side(grid.blocks, rates.at[tile]):
                cell, b = grid.blocks[rates.at[tile], 0], grid.blocks[rates.at[tile], 1]
                gains = load(memory.rate_slope, LANES * tile) * load(memory.lever, cell)
                store(row, b, load(row, b) + gains)
                continue
            for lane in range(LANES):
                slope = memory.rate_slope[LANES * tile + lane]
                if slope != 0:
                    add_levers(grid.blocks, rates.at[tile] + lane, slope, memory.lever, row)
    for i in range(scalars.uses.shape[0]):
        block, f = scalars.uses[i, 0], scalars.uses[i, 1]
        register = scalars.register[f]
        for k in range(formulas.slopes_from[register], formulas.slopes_from[register + 1]):
            row = jacobian[grid.column[formulas.parameter[k]]]
            slope = formulas.first[k] / memory.scalar_value[f]
            add_levers(grid.blocks, block, slope, memory.lever, row)


@inner
def _bin_weight(observed: float, expected: float, floor: float, softness: float) -> float:
    if expected < wall(observed, floor, softness):
        return 1 / max(softness, LAST_SOFTNESS)
    return poisson_weight(observed, expected, softness) if expected >= floor else 0.0


@kernel
def linearise(state: Templates, x: Floats, softness: float, metric: Metric) -> int:
    """Fill the bins' rows, which start as zeros, and the diagonal."""
    grid, memory, formulas = state.grid, state.memory, state.formulas
    fill(metric.local_slope, 0.0)
    fill(memory.curvature, 0.0)
    _per_bin_slopes(grid, memory, x, metric)
    _shape_slopes(state.shapes, grid.column, memory, x, softness, metric.jacobian)
    # Shifts usually sum to zero. Where they did here, a descent can do without this.
    if memory.renormalised[0] or (softness == 0 and grid.warped.size):
        _renormalising_slopes(state, x, softness, metric.jacobian)
    _scalar_slopes(grid, state.rates, state.scalars, formulas, memory, metric.jacobian)
    add_rate_curvature(
        state.rates, x, softness, memory.rate_slope, memory.block_weight, memory.curvature
    )
    for b in range(grid.bins):
        metric.weight[b] = _bin_weight(
            memory.observed[b], memory.expected[b], grid.bin_floor[b], softness
        )
    copy(memory.curvature, metric.diagonal)
    for f in range(state.scalars.register.size if state.scalars.curved.size else 0):
        register = state.scalars.register[f]
        for k in range(formulas.slopes_from[register], formulas.slopes_from[register + 1]):
            metric.diagonal[formulas.parameter[k]] += memory.scalar_weight[f] * formulas.second[k]
    return 0
