"""The binned likelihood: a pass forward to the bins' totals, and one back for the gradient."""

import math

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.simd import LANES, load, spread, store
from muhat.kernels.constraints import deviance
from muhat.kernels.formulas import Formulas
from muhat.kernels.linear import dot, fill
from muhat.kernels.minimiser.descent import LAST_SOFTNESS
from muhat.kernels.templates.effects import (
    add_rate_gradient,
    add_shift_gradient,
    add_shifts,
    apply_rates,
)
from muhat.kernels.templates.state import NUDGE, TINY, Grid, Intermediates, Scalars, Templates

_NEARLY_EMPTY = 0.1
ROUNDING = 1e-10  # samples that cancel may leave a total this far below zero


@inner
def nudged(value: float) -> float:
    return NUDGE if abs(value) < NUDGE else value


@inner
def wall(observed: float, floor: float, softness: float) -> float:
    """The total below which a (nearly) empty bin's term is a parabola of curvature 1/softness.

    That is where the Poisson term becomes as stiff. From the last softness on, the wall gets no
    stiffer but is set further back, until ν ≥ 0.
    """
    if softness == 0 or observed > _NEARLY_EMPTY or floor >= 0:
        return -math.inf
    setback = 1e-7 * LAST_SOFTNESS / softness if softness <= LAST_SOFTNESS else 0.0
    return max(math.sqrt(observed * softness), setback)


@inner
def _warp_templates(grid: Grid, template: Floats, slope: Floats) -> bool:
    """Exponentiate, floor and renormalise the templates that ask for it.

    Returns whether a renormalisation changed anything.
    """
    renormalised = False
    for i in range(grid.warped.shape[0]):
        block, logarithmic = grid.warped[i, 0], grid.warped[i, 1]
        wanted = grid.warp_total[i]
        cells = range(grid.blocks[block, 0], grid.blocks[block, 0] + grid.blocks[block, 2])
        found = 0.0
        for c in cells:
            value = math.exp(template[c]) if logarithmic else template[c]
            floor = grid.cell_floor[c]
            slope[c] = 0.0 if value < floor else value if logarithmic else 1.0
            template[c] = value = max(value, floor)
            found += value
        if wanted > 0:
            ratio = wanted / found
            renormalised |= abs(ratio - 1) > 1e-9
            for c in cells:
                template[c] *= ratio
                slope[c] *= ratio
    return renormalised


@inner
def _sum_yields(
    grid: Grid, scalars: Scalars, formulas: Formulas, memory: Intermediates, x: Floats
) -> None:
    """expected = Σ (scalar factors)·(per-bin factors)·template + pools."""
    factor, scale, expected = memory.block_factor, memory.cell_scale, memory.expected
    for f in range(scalars.register.size):
        memory.scalar_value[f] = nudged(formulas.values[scalars.register[f]])
    for i in range(scalars.uses.shape[0]):
        factor[scalars.uses[i, 0]] *= memory.scalar_value[scalars.uses[i, 1]]
    for block in range(grid.blocks.shape[0]):
        if memory.block_exponent[block] != 0:
            factor[block] *= math.exp(memory.block_exponent[block])
        first, value = grid.blocks[block, 0], factor[block]
        scale[first] = value
        for c in range(first + 1, first + grid.blocks[block, 2]):
            scale[c] = value
    for i in range(grid.links.shape[0]):
        scale[grid.links[i, 0]] *= nudged(x[grid.links[i, 2]])
    for b in range(0, expected.size, LANES):
        sums = spread(TINY)
        for c in range(b, scale.size, expected.size):
            sums += load(scale, c) * load(memory.template, c)
        store(expected, b, sums)
    for i in range(grid.pools.shape[0]):
        variance = 0.0
        for m in range(grid.pools[i, 2], grid.pools[i, 3]):
            error = factor[grid.members[m, 0]] * grid.member_error[m]
            variance += error * error
        memory.pool_width[i] = width = max(math.sqrt(variance), 1e-150)
        expected[grid.pools[i, 1]] += x[grid.pools[i, 0]] * width


@inner
def _poisson_terms(grid: Grid, memory: Intermediates, softness: float) -> tuple[float, bool]:
    """The deviance. If softness > 0, an empty bin's total may go negative, at a steep price."""
    value, soft = 0.0, False
    for b in range(grid.bins):
        observed, expected, floor = memory.observed[b], memory.expected[b], grid.bin_floor[b]
        edge = wall(observed, floor, softness)
        # Below its floor a bin with events is a plateau, on which a descent would be lost.
        if expected < floor and (softness == 0 or observed == 0 or expected >= 0):
            term, weight = deviance(observed, floor)[0], 0.0
        elif expected < edge:
            term, weight = deviance(observed, edge)
            push = (expected - edge) / max(softness, LAST_SOFTNESS)
            term += (expected - edge) * (weight + 0.5 * push)
            weight, soft = weight + push, True
        elif -ROUNDING < expected <= 0 and observed <= _NEARLY_EMPTY:
            term, weight = deviance(observed, TINY)[0], 1.0
        else:
            term, weight = deviance(observed, expected)
        value += term
        memory.bin_weight[b] = weight
    return value, soft


@inner
def _pass_back(
    grid: Grid,
    scalars: Scalars,
    formulas: Formulas,
    memory: Intermediates,
    x: Floats,
    gradient: Floats,
) -> None:
    """From the bins' weights to the cells', blocks' and formulas', adding the per-bin gradient."""
    template, weight, block_weight = memory.template, memory.cell_weight, memory.block_weight
    width = memory.expected.size
    for b in range(0, width, LANES):
        for c in range(b, weight.size, width):
            store(weight, c, load(memory.bin_weight, b) * load(memory.cell_scale, c))
    for block in range(grid.blocks.shape[0]):
        first, size = grid.blocks[block, 0], grid.blocks[block, 2]
        if size == 1:
            block_weight[block] = weight[first] * template[first]
        else:
            block_weight[block] = dot(weight[first : first + size], template[first : first + size])
    for i in range(grid.links.shape[0]):
        c, p = grid.links[i, 0], grid.links[i, 2]
        gradient[p] += weight[c] * template[c] / nudged(x[p])
    for i in range(grid.warped.shape[0]):
        block, wanted = grid.warped[i, 0], grid.warp_total[i]
        mean = block_weight[block] / wanted if wanted > 0 else 0.0
        for c in range(grid.blocks[block, 0], grid.blocks[block, 0] + grid.blocks[block, 2]):
            weight[c] = (weight[c] - mean) * memory.template_slope[c]
    for i in range(grid.pools.shape[0]):
        p, bin_weight = grid.pools[i, 0], memory.bin_weight[grid.pools[i, 1]]
        gradient[p] += bin_weight * memory.pool_width[i]
        share = bin_weight * x[p] / memory.pool_width[i]
        for m in range(grid.pools[i, 2], grid.pools[i, 3]):
            error = memory.block_factor[grid.members[m, 0]] * grid.member_error[m]
            block_weight[grid.members[m, 0]] += share * error * error
    fill(memory.scalar_weight, 0.0)
    for i in range(scalars.uses.shape[0]):
        memory.scalar_weight[scalars.uses[i, 1]] += block_weight[scalars.uses[i, 0]]
    for f in range(scalars.register.size):
        memory.scalar_weight[f] /= memory.scalar_value[f]
        formulas.weights[scalars.register[f]] += memory.scalar_weight[f]


@kernel
def evaluate(state: Templates, x: Floats, gradient: Floats, softness: float) -> tuple[float, bool]:
    """The deviance. Its slopes are added to `gradient` and to the formulas' weights."""
    grid, memory = state.grid, state.memory
    for c in range(0, memory.template.size, LANES):
        store(memory.template, c, load(grid.base, c))
    for block in range(0, memory.block_factor.size, LANES):
        store(memory.block_factor, block, spread(1.0))
        store(memory.block_exponent, block, spread(0.0))
    soft = add_shifts(state.shapes, x, softness, memory.template)
    memory.renormalised[0] = _warp_templates(grid, memory.template, memory.template_slope)
    soft |= apply_rates(
        state.rates, x, softness, memory.block_factor, memory.block_exponent, memory.rate_slope
    )
    _sum_yields(grid, state.scalars, state.formulas, memory, x)
    value, on_wall = _poisson_terms(grid, memory, softness)
    _pass_back(grid, state.scalars, state.formulas, memory, x, gradient)
    add_shift_gradient(state.shapes, x, softness, memory.cell_weight, memory.shape_bend, gradient)
    add_rate_gradient(state.rates, memory.rate_slope, memory.block_weight, gradient)
    return value, soft or on_wall
