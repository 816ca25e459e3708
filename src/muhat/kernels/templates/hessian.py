"""The exact Hessian of the templates, the formulas and the constraints.

With w = 1 − n/ν and J = ∂ν/∂θ it is Jᵀ·diag(n/ν²)·J + Σ w·∇²ν + constraints. The metric gives J
and the second derivative of each single effect. What remains of ∇²ν are the products of two
different effects on one cell.
"""

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.backend.simd import LANES
from muhat.kernels.likelihood import (
    State,
    add_common_hessian,
    evaluate,
    linearise_templates,
    use_data,
)
from muhat.kernels.linear import ROWS_IN_CACHE, add_multiple, add_product, copy, fill
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.templates.effects import bend
from muhat.kernels.templates.likelihood import nudged
from muhat.kernels.templates.state import TINY, Grid, Intermediates, Templates


class HessianTables(Record):
    """Index tables and scratch. Each matrix has a padded column for each shared parameter."""

    row: Ints  # each parameter's in `half`: first the shared ones, then the local ones
    block: Ints  # each cell's
    links_from: Ints  # cell c has links[links_from[c]:links_from[c + 1]]
    locals_from: Ints  # likewise each bin's local parameters
    log_row: Ints  # each cell's in `log_slopes`, or −1
    scratch: Floats  # the rows of the next six, which start as zeros
    half: Floats  # among shared parameters, the Hessian has this plus its transpose
    scaling: Floats  # ∇ln of each block's factor
    shifting: Floats  # Σ cell weight·∇shift over each block
    shrinking: Floats  # ∇ln of each warped block's renormalisation
    log_slopes: Floats  # ∇shift of each cell of a logarithmic template
    outer: Floats  # the upper triangle of Σ weight·v·vᵀ,
    queue: Floats  # the vectors v and weight·v that are still to be added,
    queued: Ints  # and their number
    vector: Floats


@inner
def _flush(work: HessianTables) -> None:
    add_product(work.queue[0, : work.queued[0]], work.queue[1, : work.queued[0]], work.outer)
    work.queued[0] = 0


@inner
def _add_outer(work: HessianTables, weight: float, vector: Floats) -> None:
    if weight != 0:
        plain, weighted = work.queue[0, work.queued[0]], work.queue[1, work.queued[0]]
        for i in range(vector.size):
            plain[i], weighted[i] = vector[i], weight * vector[i]
        work.queued[0] += 1
        if work.queued[0] == ROWS_IN_CACHE:
            _flush(work)


@inner
def _add_scalar_pairs(state: Templates, work: HessianTables) -> None:
    """Pair each factor on a block with those before it, which stays exact where one is zero."""
    rates, scalars, memory = state.rates, state.scalars, state.memory
    half, scaling, formulas = work.half, work.scaling, state.formulas
    for k in range(rates.parameter.size):
        row = work.row[rates.parameter[k]]
        for tile in range(rates.tiles[k], rates.tiles[k + 1]):
            for lane in range(LANES):
                slope, block = memory.rate_slope[LANES * tile + lane], rates.at[tile] + lane
                if slope != 0:
                    add_multiple(memory.block_weight[block] * slope, scaling[block], half[row])
                    scaling[block, row] += slope
    for i in range(scalars.uses.shape[0]):
        block, f = scalars.uses[i, 0], scalars.uses[i, 1]
        register = scalars.register[f]
        for paired in range(2):
            for k in range(formulas.slopes_from[register], formulas.slopes_from[register + 1]):
                row = work.row[formulas.parameter[k]]
                slope = formulas.first[k] / memory.scalar_value[f]
                if paired:
                    scaling[block, row] += slope
                else:
                    add_multiple(memory.block_weight[block] * slope, scaling[block], half[row])


@inner
def _add_pools(grid: Grid, memory: Intermediates, x: Floats, work: HessianTables) -> None:
    """For ν += θ·σ with σ = √Σ(factor·error)². The blocks' weights hold the rest."""
    widening, by_block = work.vector, memory.block_exponent
    fill(by_block, 0.0)
    for i in range(grid.pools.shape[0]):
        p, weight = grid.pools[i, 0], memory.bin_weight[grid.pools[i, 1]]
        first, last, width = grid.pools[i, 2], grid.pools[i, 3], memory.pool_width[i]
        pulled = weight * x[p] if last - first > 1 and width > TINY else 0.0
        fill(widening, 0.0)
        for m in range(first, last):
            block = grid.members[m, 0]
            share = (memory.block_factor[block] * grid.member_error[m]) ** 2 / width
            add_multiple(share, work.scaling[block], widening)
            by_block[block] += pulled * share
        add_multiple(weight, widening, work.half[work.row[p]])
        _add_outer(work, -pulled / width, widening)
    for block in range(grid.blocks.shape[0]):
        _add_outer(work, by_block[block], work.scaling[block])


@inner
def _sum_shifts(state: Templates, x: Floats, work: HessianTables) -> None:
    """Gather the shapes' slopes by block and cell, and add their products with per-bin factors."""
    shapes, grid, memory = state.shapes, state.grid, state.memory
    for k in range(shapes.parameter.size):
        column = work.row[shapes.parameter[k]]
        t1 = bend(shapes.scheme[k], shapes.width[k], x[shapes.parameter[k]], 0.0)[1]
        for tile in range(shapes.tiles[k], shapes.tiles[k + 1]):
            for lane in range(LANES):
                shift = shapes.coefficients[tile, 0, lane] + t1 * shapes.coefficients[tile, 1, lane]
                if shift == 0:
                    continue
                c = shapes.at[tile] + lane
                block, slope = work.block[c], shift * memory.template_slope[c]
                work.shifting[block, column] += memory.cell_weight[c] * shift
                warp = grid.cell_warp[c]
                if warp >= 0 and grid.warp_total[warp] > 0:
                    work.shrinking[warp, column] -= slope / grid.warp_total[warp]
                if warp >= 0 and work.log_row[c] >= 0:
                    work.log_slopes[work.log_row[c], column] += shift
                for i in range(work.links_from[c], work.links_from[c + 1]):
                    p, weight = grid.links[i, 2], memory.bin_weight[grid.links[i, 1]]
                    weight *= memory.cell_scale[c] / nudged(x[p])
                    work.half[work.row[p], column] += weight * slope


@inner
def _add_warps(grid: Grid, memory: Intermediates, work: HessianTables) -> None:
    """Renormalisations count as factors, and logarithmic templates are curved."""
    for warp in range(grid.warped.shape[0]):
        block = grid.warped[warp, 0]
        add_multiple(1.0, work.shrinking[warp], work.scaling[block])
        for c in range(grid.blocks[block, 0], grid.blocks[block, 0] + grid.blocks[block, 2]):
            if work.log_row[c] >= 0:
                _add_outer(work, memory.cell_weight[c], work.log_slopes[work.log_row[c]])


@inner
def _add_links(
    grid: Grid, memory: Intermediates, x: Floats, work: HessianTables, within: Floats
) -> None:
    """The products of per-bin factors with scalar ones, and with each other."""
    shared = work.row.size - within.shape[0]
    for i in range(grid.links.shape[0]):
        c, b, p = grid.links[i, 0], grid.links[i, 1], grid.links[i, 2]
        weight = memory.bin_weight[b] * memory.cell_scale[c] * memory.template[c] / nudged(x[p])
        add_multiple(weight, work.scaling[work.block[c]], work.half[work.row[p]])
        for j in range(work.links_from[c], i):
            q, first = grid.links[j, 2], shared + work.locals_from[b]
            low, high = min(work.row[p], work.row[q]), max(work.row[p], work.row[q])
            if low < shared:
                work.half[high, low] += weight / nudged(x[q])
            else:
                within[high - shared, low - first] += weight / nudged(x[q])
                within[low - shared, high - first] += weight / nudged(x[q])


@inner
def _add_bins(
    grid: Grid, memory: Intermediates, metric: Metric, work: HessianTables, within: Floats
) -> None:
    """Jᵀ·diag(n/ν²)·J."""
    slopes, shared = work.vector, metric.shared.size
    fill(slopes, 0.0)
    for b in range(grid.bins):
        expected, first, last = memory.expected[b], work.locals_from[b], work.locals_from[b + 1]
        if memory.observed[b] == 0 or expected < grid.bin_floor[b]:
            continue
        weight = memory.observed[b] / (expected * expected)
        for i in range(shared):
            slopes[i] = metric.jacobian[i, b]
        _add_outer(work, weight, slopes)
        for i in range(first, last):
            add_multiple(weight * metric.local_slope[i], slopes, work.half[shared + i])
            for j in range(first, last):
                within[i, j - first] += weight * metric.local_slope[i] * metric.local_slope[j]


@kernel
def assemble(
    likelihood: State,
    state: Templates,
    metric: Metric,
    work: HessianTables,
    data: Floats,
    x: Floats,
    matrix: Floats,
    within: Floats,
) -> None:
    """`matrix` gets every parameter's row among the shared ones. `within` starts as zeros."""
    grid, memory, half, shared = state.grid, state.memory, work.half, metric.shared.size
    use_data(likelihood, data)
    evaluate(likelihood, x, memory.bend, 0.0)
    linearise_templates(likelihood, x, 0.0, metric)
    for i in range(work.scratch.shape[0]):
        fill(work.scratch[i], 0.0)
    _add_scalar_pairs(state, work)
    _add_pools(grid, memory, x, work)
    _sum_shifts(state, x, work)
    _add_warps(grid, memory, work)
    for block in range(grid.blocks.shape[0]):
        for column in range(shared if state.shapes.parameter.size else 0):
            if work.shifting[block, column] != 0:
                add_multiple(work.shifting[block, column], work.scaling[block], half[column])
    _add_links(grid, memory, x, work, within)
    _add_bins(grid, memory, metric, work, within)
    _flush(work)
    for i in range(shared):
        for j in range(i, shared):
            matrix[i, j] = matrix[j, i] = work.outer[i, j] + half[i, j] + half[j, i]
    add_common_hessian(likelihood, x, grid.column, matrix, memory.curvature)
    for i in range(shared):
        matrix[i, i] += memory.curvature[metric.shared[i]]
    for i in range(metric.local.size):
        copy(half[shared + i, :shared], matrix[shared + i])
        within[i, i - work.locals_from[metric.local_row[i]]] += memory.curvature[metric.local[i]]
