"""A shape's integral and its slopes, over Gauss-Legendre panels that follow the shape.

The panels march outwards from the highest point, each as wide as the shape is smooth there, until
the rest is negligible. That serves any interval, infinite ones too, to about 1e-12.
"""

import math

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner
from muhat.kernels.backend.simd import LANES, load, spread, store, total
from muhat.kernels.backend.simd_functions import exp
from muhat.kernels.parametric import state as kinds
from muhat.kernels.parametric.shapes import Component, bin_of, fill_shape
from muhat.kernels.parametric.state import MAX_PANELS, Quadrature

_NEGLIGIBLE = 1e-14


@inner
def highest_point(shape: Component, low: float, high: float) -> float:
    if shape.kind < kinds.EXPONENTIAL:
        return min(max(shape.arguments[0], low), high)
    return high if shape.kind == kinds.EXPONENTIAL and shape.arguments[0] > 0 else low


@inner
def panel_width(shape: Component, x: float, direction: float) -> float:
    kind, given = shape.kind, shape.arguments
    if kind == kinds.HISTOGRAM:
        return shape.table[bin_of(shape.table, x) + 1] - x
    if kind > kinds.EXPONENTIAL:
        return math.inf
    if kind == kinds.EXPONENTIAL:
        return 3.5 / abs(given[0])
    distance = abs(x - given[0])
    if kind == kinds.BREIT_WIGNER:
        return max(0.3 * given[1], 0.7 * distance)
    if kind == kinds.VOIGT:
        return max(1.2 * given[1], 0.3 * given[2], 0.5 * distance)
    z = distance / given[1]
    width = min(1.6, 7 / z)
    if kind == kinds.CRYSTAL_BALL:
        alpha, n = (given[2], given[3]) if direction < 0 else (given[4], given[5])
        to_tail, from_pole = alpha - z, n / alpha + z - alpha
        width = min(width, to_tail) if to_tail > 1e-7 else from_pole * min(0.6, 2.5 / n)
    return width * given[1]


@inner
def _gaussian_integral(shape: Component, sums: Floats) -> bool:
    mean, sigma = shape.arguments[0], shape.arguments[1]
    a, b = max((shape.low - mean) / sigma, -12.0), min((shape.high - mean) / sigma, 12.0)
    if not (a < 2 and b > -2 and b - a > 0.5):
        return False
    at_a, at_b = math.exp(-0.5 * a * a), math.exp(-0.5 * b * b)
    area = math.sqrt(math.pi / 2) * (math.erf(b / math.sqrt(2)) - math.erf(a / math.sqrt(2)))
    sums[0, 0], sums[1, 0], sums[2, 0] = sigma * area, at_a - at_b, area + a * at_a - b * at_b
    return True


@inner
def _exponential_integral(shape: Component, sums: Floats) -> bool:
    length = shape.high - shape.low
    power = shape.arguments[0] * length
    if not 0.05 < abs(power) < 100:
        return False
    growth = math.expm1(power)
    sums[0, 0] = length * growth / power
    sums[1, 0] = length * (length * (growth + 1) - sums[0, 0]) / power
    return True


@inner
def integrate_range(shape: Component, work: Quadrature) -> float:
    """As `integrate`, but quicker where a closed form is free of cancellation."""
    if shape.kind == kinds.GAUSSIAN and _gaussian_integral(shape, work.sums):
        return 0.0
    if shape.kind == kinds.EXPONENTIAL and _exponential_integral(shape, work.sums):
        return 0.0
    return integrate(shape, shape.low, shape.high, work)[0]


@inner
def integrate(shape: Component, low: float, high: float, work: Quadrature) -> tuple[float, int]:
    """Leaves the integral and its slopes in sums[:, 0], in units of exp(the first result).

    That is NaN if the integral diverges. The second result counts the edges in `trail`.
    """
    slots, start = shape.arguments.size + 1, highest_point(shape, low, high)
    reference, edges, so_far = math.nan, 1, 0.0
    for k in range(slots):
        store(work.sums, k * LANES, spread(0.0))
    work.trail[0] = start
    for direction in (-1.0, 1.0):
        here, end, panels = start, low if direction < 0 else high, 0
        while here != end:
            there = min(max(here + direction * panel_width(shape, here, direction), low), high)
            half, panels = 0.5 * abs(there - here), panels + 1
            if not 0 < half < math.inf or (panels > MAX_PANELS and shape.kind != kinds.HISTOGRAM):
                return math.nan, edges
            store(work.nodes, 0, 0.5 * (here + there) + half * load(work.rule, 0))
            fill_shape(shape, work.nodes, LANES, work.rows, work.exponent)
            reference = work.exponent[0] if edges == 1 else reference
            weights = exp(load(work.exponent, 0) - reference) * (half * load(work.rule, LANES))
            for at in range(0, slots * LANES, LANES):
                store(work.sums, at, load(work.sums, at) + weights * load(work.rows, at))
            part = total(weights * load(work.rows, 0))
            work.trail[edges] = here = there
            edges, so_far = edges + 1, so_far + part
            # A sliver of a panel, just before a tail begins, says nothing about the rest.
            sliver = half < 1e-6 * abs(here - start)
            if shape.kind <= kinds.EXPONENTIAL and part < _NEGLIGIBLE * so_far and not sliver:
                break
    for k in range(slots):
        work.sums[k, 0] = total(load(work.sums, k * LANES))
    return reference, edges
