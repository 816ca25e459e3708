"""Where a binned likelihood may have another minimum.

The Poisson terms are convex in the bins' totals ν. So with their slopes w frozen at a minimum,
w·ν(θ) + constraints is a lower bound on −ln L that touches it there. If that bound is convex,
the minimum is the only one. Otherwise its dips show where to look, and they take no fit to find.
"""

import math

from muhat.core.arrays import Flags, Floats
from muhat.core.fits import Effort
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.simd import LANES, load, spread, total
from muhat.kernels.constraints import Constraints, poisson_weight
from muhat.kernels.formulas import Formulas, find_slopes, run_formulas
from muhat.kernels.linear import add_multiple, fill
from muhat.kernels.probes import Probes, begin_probe
from muhat.kernels.templates.effects import bend
from muhat.kernels.templates.growth import add_growth_probes
from muhat.kernels.templates.jacobian import add_levers
from muhat.kernels.templates.state import (
    LINEAR,
    SCAN_FIRST,
    SCAN_POINTS,
    SCAN_STEP,
    SMOOTH,
    Grid,
    Intermediates,
    Knobs,
    Nonlinearity,
    Scalars,
    Templates,
)

# Blind starts are all used once the bound may lose this many constraints' worth of curvature.
_FULL_DOUBT = 3.0
# With fewer parameters than this they cost so little that more are used, whatever the doubt.
_CHEAP = 32


@inner
def _add_probe(probes: Probes, count: int, parameter: int, value: float) -> int:
    if count == probes.held.size or not abs(value) < math.inf:
        return count
    begin_probe(probes, count, True, parameter)
    probes.points[count, parameter] = value
    return count + 1


@inner
def _sum_bends(shapes: Knobs, rates: Knobs, memory: Intermediates) -> None:
    """For each parameter, the weight of the even parts of its effects."""
    fill(memory.bend, 0.0)
    for k in range(shapes.parameter.size):
        memory.bend[shapes.parameter[k]] += memory.shape_bend[k]
    for k in range(rates.parameter.size):
        sums = spread(0.0)
        for tile in range(rates.tiles[k], rates.tiles[k + 1]):
            even = load(rates.coefficients, LANES * tile)
            sums += load(memory.block_weight, rates.at[tile]) * even
        memory.bend[rates.parameter[k]] += total(sums)


@inner
def _on_curve(
    bends: Nonlinearity, memory: Intermediates, i: int, alpha: float
) -> tuple[float, float, float]:
    """A tabulated effect's weight, and its value and slope at α from the nearest three points."""
    target, b, curve = bends.strong[i, 0], bends.strong[i, 1], bends.curves[bends.strong[i, 2]]
    place = min(max((alpha - SCAN_FIRST) / SCAN_STEP, 0.0), SCAN_POINTS - 1.0)
    j = min(max(int(place + 0.5), 1), SCAN_POINTS - 2)
    slope, second = (curve[j + 1] - curve[j - 1]) / 2, curve[j + 1] + curve[j - 1] - 2 * curve[j]
    value = curve[j] + (place - j) * (slope + (place - j) * second / 2)
    if b < 0:
        weight = memory.block_weight[target] / value
    else:
        weight = memory.bin_weight[b] * memory.cell_scale[target]
    return weight, value, (slope + (place - j) * second) / SCAN_STEP


@inner
def _softening(bends: Nonlinearity, memory: Intermediates, p: int, alpha: float) -> float:
    """The most curvature that a parameter's effects can take from the bound."""
    weight = memory.bend[p]
    if bends.scheme[p] == LINEAR and weight < -0.01:
        return bends.precision[p] - 4 * weight
    # width·t″ stays within [−1.25, 3.75] for the smooth scheme, and below 8 for the others.
    sharpest = 3.75 if bends.scheme[p] == SMOOTH else 8.0
    taken = max(-sharpest * weight, 1.25 * weight) / bends.width[p]
    for i in range(bends.strong_from[p], bends.strong_from[p + 1]):
        weight, row = _on_curve(bends, memory, i, alpha)[0], bends.strong[i, 2]
        taken += max(-weight * bends.sharpest[row, 0], -weight * bends.sharpest[row, 1], 0.0)
    return taken


@inner
def _scan_bend(bends: Nonlinearity, memory: Intermediates, p: int, alpha: float) -> None:
    """memory.scan = w·ν along one parameter, less its tangent at α."""
    scheme, width, scan = bends.scheme[p], bends.width[p], memory.scan
    t, t1, _ = bend(scheme, width, alpha, 1e-6)
    offset, tilt = memory.bend[p] * t, memory.bend[p] * t1
    fill(scan, 0.0)
    for i in range(bends.strong_from[p], bends.strong_from[p + 1]):
        weight, value, slope = _on_curve(bends, memory, i, alpha)
        add_multiple(weight, bends.curves[bends.strong[i, 2]], scan)
        offset += weight * value
        tilt += weight * slope
    for i in range(SCAN_POINTS):
        position = SCAN_FIRST + SCAN_STEP * i
        even = memory.bend[p] * bend(scheme, width, position, 0.0)[0]
        scan[i] += even - offset - (position - alpha) * tilt


@inner
def _best_dip(
    scan: Floats,
    alpha: float,
    side: int,
    precision: float,
    pull: float,
    value: float,
    margin: float,
) -> float:
    """The most promising move to one side of α, or NaN. `pull` is the constraint's slope.

    The true −ln L exceeds the bound by about k·(w·Δν)², where k ≳ 1/(4·value) because it cannot
    fall below zero. The place to try is the one that stays lower than here for the largest k or,
    failing that, the bound's lowest dip under `margin`.
    """
    nearest = min(max(round((alpha - SCAN_FIRST) / SCAN_STEP), 0), SCAN_POINTS - 1)
    least_stiffness = 1 / (16 * value + 4)
    peak, highest, score, rising = math.nan, least_stiffness, math.inf, False
    dip, lowest, bound, falling = math.nan, margin, -math.inf, False
    move = 0.0
    for i in range(nearest + side, SCAN_POINTS if side > 0 else -1, side):
        last_move, last_score, last_bound = move, score, bound
        move = SCAN_FIRST + SCAN_STEP * i - alpha
        bound, change = scan[i] + 0.5 * precision * move * move, scan[i] - pull * move
        if i == nearest + 2 * side and bound < 0 and abs(pull) < 0.05:
            return 0.5 * side  # a saddle
        score = -bound / (change * change + 0.01)
        if rising and score <= last_score > highest:
            peak, highest = last_move, last_score
        if falling and bound >= last_bound < lowest:
            dip, lowest = last_move, last_bound
        rising, falling = score > last_score, bound < last_bound
    if rising and score > highest:
        return move
    return dip if math.isnan(peak) else peak


@inner
def _formula_mirror(
    grid: Grid, scalars: Scalars, formulas: Formulas, memory: Intermediates, p: int
) -> tuple[float, bool]:
    """The move of p at which ν + move·ν′ + ½·move²·ν″ returns nearest to ν, if it comes near.

    The flag is set at a saddle, where ν′ = 0 and either direction leads down.
    """
    first, second = memory.along[0], memory.along[1]
    fill(first, 0.0)
    fill(second, 0.0)
    for i in range(scalars.uses.shape[0]):
        block, f = scalars.uses[i, 0], scalars.uses[i, 1]
        register, value = scalars.register[f], memory.scalar_value[f]
        for k in range(formulas.slopes_from[register], formulas.slopes_from[register + 1]):
            if formulas.parameter[k] == p:
                add_levers(grid.blocks, block, formulas.first[k] / value, memory.lever, first)
                add_levers(grid.blocks, block, formulas.second[k] / value, memory.lever, second)
    slopes, mixed, curves, pull = 0.0, 0.0, 0.0, 0.0
    for b in range(grid.bins):
        weight = poisson_weight(max(memory.observed[b], 1.0), max(memory.expected[b], 1.0), 0.0)
        slopes += weight * first[b] * first[b]
        mixed += weight * first[b] * second[b]
        curves += weight * second[b] * second[b]
        pull += memory.bin_weight[b] * second[b]
    if pull < -slopes:
        return math.sqrt(-2 * pull / curves), True
    return (-2 * mixed / curves if mixed * mixed > 0.6 * slopes * curves else math.nan), False


@inner
def _turns_back(
    scalars: Scalars, formulas: Formulas, memory: Intermediates, x: Floats, p: int, move: float
) -> bool:
    """Whether some factor's slope in p has changed its sign after the move. Most only level off,
    as κ^θ does. It leaves the formulas' values at another point.
    """
    start, turned = x[p], False
    x[p] = start + move
    run_formulas(formulas, x)
    for f in range(scalars.register.size):
        memory.scalar_moved[f] = formulas.values[scalars.register[f]]
    x[p] = start + 1.001 * move
    run_formulas(formulas, x)
    x[p] = start
    for f in range(scalars.register.size):
        register = scalars.register[f]
        change = formulas.values[register] - memory.scalar_moved[f]
        for k in range(formulas.slopes_from[register], formulas.slopes_from[register + 1]):
            if formulas.parameter[k] == p and abs(change) > 1e-13 * abs(memory.scalar_moved[f]):
                turned |= formulas.first[k] * move * change < 0
    return turned


@inner
def _scatter(
    bends: Nonlinearity, constraints: Constraints, attempt: int, x: Floats, point: Floats
) -> None:
    """A blind start: the effects' mirror image, zero, their auxiliary data, then around those."""
    auxiliary = constraints.auxiliary
    for p in constraints.gaussian:
        point[p] = auxiliary[p]
    for p in bends.interpolated:
        # Squaring makes neighbouring attempts and parameters unrelated; the result is in ±2.
        noise = 4 * ((((p + 1) * 0.7548776662 + attempt * 5.698402910) ** 2 * 97) % 1) - 2
        if attempt < 2:
            point[p] = -x[p] if attempt == 0 else 0.0
        else:
            point[p] = auxiliary[p] + (noise if attempt > 2 else 0.0)
    for i in range(constraints.poisson.size):
        p = constraints.poisson[i]
        point[p] = max(auxiliary[p], 0.5) / constraints.poisson_rate[i]


@kernel
def suggest(
    state: Templates, x: Floats, value: float, skip: Flags, effort: Effort, probes: Probes
) -> int:
    memory, bends, scalars = state.memory, state.bends, state.scalars
    _sum_bends(state.shapes, bends.weak, memory)
    count, doubt = 0, 0.0
    for p in range(x.size):
        precision = bends.precision[p]
        softening = 0.0 if skip[p] else _softening(bends, memory, p, x[p])
        doubt += min(softening / precision, 1.0) if softening > 0 else 0.0
        if softening > 0.5 * precision:
            _scan_bend(bends, memory, p, x[p])
            pull = precision * (x[p] - state.constraints.auxiliary[p])
            for side in range(-1, 2, 2):
                move = _best_dip(memory.scan, x[p], side, precision, pull, value, effort.margin)
                count = _add_probe(probes, count, p, x[p] + move)
    if scalars.curved.size:
        find_slopes(state.formulas)
    for p in scalars.curved:
        if not skip[p]:
            move, saddle = _formula_mirror(state.grid, scalars, state.formulas, memory, p)
            if saddle or (
                abs(move) < math.inf and _turns_back(scalars, state.formulas, memory, x, p, move)
            ):
                count = _add_probe(probes, count, p, x[p] + move)
            count = _add_probe(probes, count, p, x[p] - move if saddle else math.nan)
    if scalars.curved.size:
        run_formulas(state.formulas, x)
    thorough = effort.restarts > 0
    count = add_growth_probes(state.grid, bends, memory, x, value, skip, thorough, probes, count)
    share = max(min(doubt / _FULL_DOUBT, 1.0), min((_CHEAP / (x.size + 1)) ** 2, 5.0))
    restarts = min(int(share * effort.restarts), probes.held.size - count)
    restarts = min(restarts, 4 * bends.interpolated.size)
    for attempt in range(restarts):
        begin_probe(probes, count + attempt, False, -1)
        _scatter(bends, state.constraints, attempt, x, probes.points[count + attempt])
    return count + restarts
