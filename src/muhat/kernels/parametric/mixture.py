"""−ln L = Σ yields − Σ w·ln ρ(x) of a sum of shapes, with its gradient and curvature.

For a histogram, w is a bin's count and ρ the integral over the bin. The curvature is
Σ w·s·sᵀ over the scores s = ∂ln ρ/∂θ, which estimates the Hessian and is never negative.
"""

import math

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.simd import LANES, load, spread, store, total
from muhat.kernels.backend.simd_functions import exp, if_less, larger, log
from muhat.kernels.linear import dot, fill
from muhat.kernels.parametric import state as layout
from muhat.kernels.parametric.integrals import highest_point, integrate, integrate_range
from muhat.kernels.parametric.shapes import Component, fill_shape, is_defined, may_be_negative
from muhat.kernels.parametric.state import CHUNK, TINY, Chunk, Mixture
from muhat.kernels.tape import run_tape

# The density may dip this far below zero, in events over the whole range.
_SLACK = 1e-3
# So many e-folds down a peak's tail, rounding spoils the normalisation and fakes a better fit.
_DEEPEST_TAIL = 1e13


@inner
def component(mixture: Mixture, c: int) -> Component:
    row = mixture.components[c]
    arguments, table = mixture.inputs[row[1] + 1 : row[2]], mixture.tables[row[3] : row[4]]
    return Component(row[0], arguments, table, mixture.low, mixture.high)


@inner
def _normalise(mixture: Mixture, x: Floats) -> bool:
    """Read the slots and integrate the components; return whether that was possible."""
    tape, sums = mixture.tape, mixture.quadrature.sums
    run_tape(tape, x, 0, tape.registers.size)
    for slot in range(mixture.inputs.size):
        mixture.inputs[slot] = tape.registers[mixture.registers[slot]]
    for c in range(mixture.components.shape[0]):
        shape = component(mixture, c)
        if not is_defined(shape):
            return False
        reference = integrate_range(shape, mixture.quadrature)
        if math.isnan(reference) or not sums[0, 0] > 0:
            return False
        if shape.kind < layout.EXPONENTIAL and reference < -_DEEPEST_TAIL:
            return False
        mixture.log_integrals[c] = reference + math.log(sums[0, 0])
        for k in range(shape.arguments.size + 1):
            mixture.log_slopes[mixture.components[c, 1] + k] = sums[k, 0] / sums[0, 0]
    return True


@inner
def _fill_points(mixture: Mixture, points: Floats, size: int) -> None:
    """Each component at these points, the last of which is repeated up to `size`."""
    chunk = mixture.chunk
    for i in range(points.size):
        chunk.points[i] = points[i]
    fill(chunk.points[points.size : size], points[-1])
    for c in range(mixture.components.shape[0]):
        rows = chunk.rows[mixture.components[c, 1] :]
        fill_shape(component(mixture, c), chunk.points, size, rows, chunk.exponents[c])


@inner
def _fill_bins(mixture: Mixture, first: int, size: int) -> None:
    """Each component's integrals over the bins from `first`. The last bin is repeated."""
    chunk, edges, work = mixture.chunk, mixture.edges, mixture.quadrature
    for c in range(mixture.components.shape[0]):
        shape, slot = component(mixture, c), mixture.components[c, 1]
        for i in range(size):
            if first + i + 1 < edges.size:
                chunk.exponents[c, i], _ = integrate(
                    shape, edges[first + i], edges[first + i + 1], work
                )
            else:
                chunk.exponents[c, i] = chunk.exponents[c, i - 1]
            for k in range(shape.arguments.size + 1):
                chunk.rows[slot + k, i] = work.sums[k, 0]


@inner
def _mix(mixture: Mixture, size: int, logarithmic: bool) -> float:
    """Turn the rows into slopes of ln ρ, and return Σ w·ln ρ; or into slopes of ρ, and keep ρ."""
    chunk, components, inputs = mixture.chunk, mixture.components, mixture.inputs
    exponents, rows, logs = chunk.exponents, chunk.rows, mixture.log_integrals
    sums, zero = spread(0.0), spread(0.0)
    for at in range(0, size, LANES):
        top = spread(-math.inf)
        for c in range(logs.size):
            top = larger(top, load(exponents, c * CHUNK + at) - logs[c])
        density = spread(TINY if logarithmic else 0.0)
        for c in range(logs.size):
            power, slot = load(exponents, c * CHUNK + at) - logs[c], components[c, 1]
            factor = exp(power - top if logarithmic else power)
            store(exponents, c * CHUNK + at, factor)
            density += inputs[slot] * factor * load(rows, slot * CHUNK + at)
        store(chunk.points, at, top)
        store(chunk.density, at, density)
    for at in range(0, size, LANES):
        inverse = spread(1.0)
        if logarithmic:
            weight = load(chunk.weights, at)
            density = if_less(zero, weight * weight, load(chunk.density, at), inverse)
            sums += weight * (load(chunk.points, at) + log(density))
            inverse = 1.0 / density
        for c in range(logs.size):
            slot, factor = components[c, 1], load(exponents, c * CHUNK + at) * inverse
            value = load(rows, slot * CHUNK + at)
            store(rows, slot * CHUNK + at, value * factor)
            for k in range(slot + 1, components[c, 2]):
                slope = load(rows, k * CHUNK + at) - value * mixture.log_slopes[k]
                store(rows, k * CHUNK + at, slope * (factor * inputs[slot]))
    result: float = total(sums)
    return result


@inner
def _add_outer(chunk: Chunk, varied: Ints, size: int, outer: Floats) -> None:
    for i in range(varied.size):
        for j in range(i + 1):
            sums, a, b = spread(0.0), varied[i] * CHUNK, varied[j] * CHUNK
            for at in range(0, size, LANES):
                sums += (
                    load(chunk.rows, a + at) * load(chunk.stiffness, at) * load(chunk.rows, b + at)
                )
            outer[varied[i], varied[j]] += total(sums)


@inner
def _accumulate(mixture: Mixture, size: int, curved: bool) -> None:
    chunk, varied = mixture.chunk, mixture.varied
    for i in range(varied.size):
        mixture.gradient[varied[i]] -= dot(chunk.weights[:size], chunk.rows[varied[i]])
    if curved:
        _add_outer(chunk, varied, size, mixture.outer)


@inner
def _whole_lanes(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@inner
def _sum_sample(mixture: Mixture, sample: Floats, curved: bool) -> float:
    chunk, count = mixture.chunk, int(sample[layout.COUNT])
    weights = sample[layout.HEADER : layout.HEADER + count * int(sample[layout.WEIGHTED])]
    events = sample[layout.HEADER + weights.size :]
    value, lost = sample[layout.OFFSET], 0.0
    for first in range(0, count, CHUNK):
        used = min(count - first, CHUNK)
        size = _whole_lanes(used)
        if weights.size:
            for i in range(used):
                chunk.weights[i], chunk.stiffness[i] = weights[first + i], abs(weights[first + i])
        elif first == 0:
            fill(chunk.weights[:used], 1.0)
            fill(chunk.stiffness[:used], 1.0)
        for i in range(used, size):
            chunk.weights[i] = chunk.stiffness[i] = 0.0
        if mixture.edges.size:
            _fill_bins(mixture, first, size)
        else:
            _fill_points(mixture, events[first : first + used], size)
        # Kahan's sum keeps the last digits of millions of events.
        part = -_mix(mixture, size, True) - lost
        value, lost = value + part, ((value + part) - value) - part
        _accumulate(mixture, size, curved)
    chunk.whole[0] = _whole_lanes(count) if count <= CHUNK else 0
    return value


@inner
def _wall(mixture: Mixture, softness: float, curved: bool) -> float:
    """The price of a negative density where there is no event to forbid it."""
    guards, chunk, needed, peaks = mixture.guards, mixture.chunk, False, 0
    fill(guards[guards.size - LANES :], guards[0])
    for c in range(mixture.components.shape[0]):
        shape, negative = component(mixture, c), mixture.inputs[mixture.components[c, 1]] < 0
        needed |= negative or may_be_negative(shape)
        if negative and shape.kind < layout.EXPONENTIAL and peaks < LANES:
            peaks += 1
            guards[guards.size - peaks] = highest_point(shape, mixture.low, mixture.high)
    if not needed:
        return 0.0
    _fill_points(mixture, guards, guards.size)
    chunk.whole[0] = 0
    _mix(mixture, guards.size, False)
    price, scale = 0.0, mixture.guard_scale
    for i in range(guards.size):
        depth = max(-chunk.density[i] * scale, 0.0)
        if softness == 0:
            price += math.inf if depth > _SLACK else 0.0
        else:
            price += 0.5 * depth * depth / softness
            chunk.weights[i] = scale * depth / softness
            chunk.stiffness[i] = scale * scale / softness if depth > 0 else 0.0
    if softness > 0 and price > 0:
        _accumulate(mixture, guards.size, curved)
    return price


@inner
def _clear_outer(mixture: Mixture) -> None:
    for slot in range(mixture.inputs.size):
        fill(mixture.outer[slot], 0.0)
    for c in range(mixture.components.shape[0] if mixture.extended else 0):
        # A yield with no event near it has no curvature, and would take an endless step.
        slot = mixture.components[c, 1]
        mixture.outer[slot, slot] = 1e-2 / max(mixture.inputs[slot], 1.0) ** 2


@inner
def _outer_to_parameters(mixture: Mixture, curvature: Floats) -> None:
    slopes, registers = mixture.slopes, mixture.tape.registers
    for p in range(curvature.shape[0]):
        fill(curvature[p], 0.0)
    for i in range(slopes.shape[0]):
        a, p, slope = slopes[i, 0], slopes[i, 1], registers[slopes[i, 2]]
        for j in range(slopes.shape[0]):
            product = mixture.outer[max(a, slopes[j, 0]), min(a, slopes[j, 0])]
            curvature[p, slopes[j, 1]] += slope * product * registers[slopes[j, 2]]


@inner
def curvature_from_chunk(mixture: Mixture, curvature: Floats) -> bool:
    """The curvature at the last point, if all its scores are still in the chunk."""
    if mixture.chunk.whole[0] == 0:
        return False
    _clear_outer(mixture)
    _add_outer(mixture.chunk, mixture.varied, mixture.chunk.whole[0], mixture.outer)
    _outer_to_parameters(mixture, curvature)
    return True


@inner
def mixture_nll(
    mixture: Mixture,
    sample: Floats,
    x: Floats,
    softness: float,
    gradient: Floats,
    curvature: Floats,
) -> tuple[float, bool]:
    """The value, and whether it includes a soft wall. An empty `curvature` is not computed."""
    curved = curvature.size > 0
    fill(gradient, 0.0)
    fill(mixture.gradient, 0.0)
    if not _normalise(mixture, x):
        return math.inf, False
    if curved:
        _clear_outer(mixture)
    value, price = _sum_sample(mixture, sample, curved), _wall(mixture, softness, curved)
    for c in range(mixture.components.shape[0] if mixture.extended else 0):
        value += mixture.inputs[mixture.components[c, 1]]
        mixture.gradient[mixture.components[c, 1]] += 1.0
    slopes, registers = mixture.slopes, mixture.tape.registers
    for i in range(slopes.shape[0]):
        gradient[slopes[i, 1]] += mixture.gradient[slopes[i, 0]] * registers[slopes[i, 2]]
    if curved:
        _outer_to_parameters(mixture, curvature)
    return (value + price if abs(value) < math.inf else math.inf), price > 0 and softness > 0


@kernel
def mixture_at(
    mixture: Mixture,
    sample: Floats,
    x: Floats,
    softness: float,
    gradient: Floats,
    curvature: Floats,
) -> tuple[float, bool]:
    return mixture_nll(mixture, sample, x, softness, gradient, curvature)


@kernel
def densities_at(mixture: Mixture, x: Floats, points: Floats, binned: bool, parts: Floats) -> bool:
    """parts[c] = component c's share of the density at the points, or of each bin."""
    if not _normalise(mixture, x):
        return False
    for first in range(0, parts.shape[1], CHUNK):
        used = min(parts.shape[1] - first, CHUNK)
        if binned:
            _fill_bins(mixture, first, _whole_lanes(used))
        else:
            _fill_points(mixture, points[first : first + used], _whole_lanes(used))
        _mix(mixture, _whole_lanes(used), False)
        for c in range(parts.shape[0]):
            slot = mixture.components[c, 1]
            for i in range(used):
                parts[c, first + i] = mixture.inputs[slot] * mixture.chunk.rows[slot, i]
    return True


@kernel
def trace_panels(mixture: Mixture, c: int) -> int:
    """Leave a component's panel edges at the last point in the trail; return how many."""
    return integrate(component(mixture, c), mixture.low, mixture.high, mixture.quadrature)[1]
