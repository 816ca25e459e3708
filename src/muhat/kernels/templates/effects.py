"""Interpolated shape and rate effects, with their derivatives."""

import math

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.simd import LANES, load, spread, store, total
from muhat.kernels.backend.simd_functions import if_less, larger
from muhat.kernels.templates.state import (
    BRIDGE,
    FLOORED,
    LINEAR,
    POLYNOMIAL,
    QUADRATIC,
    SMOOTH,
    Knobs,
)

_LEAST_RATE = 1e-8
# A rate tile holds (odd, even), or (ln up, −ln down) and the polynomial's six coefficients.
RATE_COEFFICIENTS = 8


@inner
def bend(scheme: int, width: float, alpha: float, softness: float) -> tuple[float, float, float]:
    """t(α), t′ and t″, for an effect α·odd + t(α)·even, with t(0) = 0 and t(±width) = width."""
    size, sign, u = abs(alpha), math.copysign(1.0, alpha), alpha / width
    if scheme == QUADRATIC:
        return alpha * u, 2 * u, 2 / width
    if scheme == BRIDGE:
        damping = 1 / (1 + 3 * abs(u))
        slope = 4 * u * damping * (1 + damping)
        return 4 * alpha * u * damping, slope, 8 * damping * damping * damping / width
    if scheme == LINEAR:
        if size < softness:
            return 0.5 * (alpha * alpha / softness + softness), alpha / softness, 1 / softness
        return size, sign, 0.0
    if size >= width:
        return size, sign, 0.0
    v = u * u
    return (
        alpha * u * (15 + v * (3 * v - 10)) / 8,
        u * (30 + v * (18 * v - 40)) / 8,
        (30 + v * (90 * v - 120)) / (8 * width),
    )


@inner
def add_shifts(shapes: Knobs, x: Floats, softness: float, template: Floats) -> bool:
    """template += Σ α·odd + t(α)·even. Returns whether a kink was rounded."""
    soft = False
    for k in range(shapes.parameter.size):
        alpha = x[shapes.parameter[k]]
        t = bend(shapes.scheme[k], shapes.width[k], alpha, softness)[0]
        soft |= shapes.scheme[k] == LINEAR and abs(alpha) < softness
        for tile in range(shapes.tiles[k], shapes.tiles[k + 1]):
            odd = load(shapes.coefficients, 2 * LANES * tile)
            even = load(shapes.coefficients, 2 * LANES * tile + LANES)
            at = shapes.at[tile]
            store(template, at, load(template, at) + (alpha * odd + t * even))
    return soft


@inner
def add_shift_gradient(
    shapes: Knobs, x: Floats, softness: float, weight: Floats, bends: Floats, gradient: Floats
) -> None:
    for k in range(shapes.parameter.size):
        odd, even = spread(0.0), spread(0.0)
        for tile in range(shapes.tiles[k], shapes.tiles[k + 1]):
            weights = load(weight, shapes.at[tile])
            odd += weights * load(shapes.coefficients, 2 * LANES * tile)
            even += weights * load(shapes.coefficients, 2 * LANES * tile + LANES)
        p = shapes.parameter[k]
        bends[k] = total(even)
        slope = bend(shapes.scheme[k], shapes.width[k], x[p], softness)[1]
        gradient[p] += total(odd) + slope * bends[k]


@inner
def _additive_rate(
    scheme: int, odd: float, even: float, alpha: float, softness: float
) -> tuple[float, float, float]:
    """f, f′/f and f″/f for f = 1 + α·odd + t(α)·even, kept positive as mclimit does."""
    t, t1, t2 = bend(scheme, 1.0, alpha, softness)
    change, slope = alpha * odd + t * even, odd + t1 * even
    if scheme == BRIDGE and change < 0:
        return math.exp(change), slope, t2 * even + slope * slope
    if 1 + change < _LEAST_RATE:
        return _LEAST_RATE, 0.0, 0.0
    return 1 + change, slope / (1 + change), t2 * even / (1 + change)


@inner
def apply_rates(
    rates: Knobs, x: Floats, softness: float, factor: Floats, exponent: Floats, slope: Floats
) -> bool:
    """Multiply each block's factor·exp(exponent) by its rates, and keep each f′/f in `slope`."""
    soft = False
    table = rates.coefficients
    for k in range(rates.parameter.size):
        alpha, scheme = x[rates.parameter[k]], rates.scheme[k]
        tiles = range(rates.tiles[k], rates.tiles[k + 1])
        if scheme >= POLYNOMIAL and abs(alpha) < 1:
            for tile in tiles:
                first, at = RATE_COEFFICIENTS * LANES * tile, rates.at[tile]
                value, derivative = load(table, first + 7 * LANES), spread(0.0)
                for power in range(6, 1, -1):
                    derivative = derivative * alpha + value
                    value = value * alpha + load(table, first + power * LANES)
                derivative = derivative * alpha + value
                value = value * alpha + 1.0
                if scheme == FLOORED:
                    derivative = if_less(value, spread(_LEAST_RATE), spread(0.0), derivative)
                    value = larger(value, spread(_LEAST_RATE))
                store(factor, at, load(factor, at) * value)
                store(slope, LANES * tile, derivative / value)
        elif scheme >= POLYNOMIAL:
            for tile in tiles:
                logarithm = load(table, (RATE_COEFFICIENTS * tile + (alpha < 0)) * LANES)
                store(exponent, rates.at[tile], load(exponent, rates.at[tile]) + alpha * logarithm)
                store(slope, LANES * tile, logarithm)
        elif scheme == SMOOTH:
            t, t1, _ = bend(scheme, rates.width[k], alpha, softness)
            for tile in tiles:
                first, at = RATE_COEFFICIENTS * LANES * tile, rates.at[tile]
                odd, even = load(table, first), load(table, first + LANES)
                store(exponent, at, load(exponent, at) + (alpha * odd + t * even))
                store(slope, LANES * tile, odd + t1 * even)
        else:
            soft |= scheme == LINEAR and abs(alpha) < softness
            for tile in tiles:
                for lane in range(LANES):
                    parts = table[tile, 0, lane], table[tile, 1, lane]
                    f, f1, _ = _additive_rate(scheme, parts[0], parts[1], alpha, softness)
                    factor[rates.at[tile] + lane] *= f
                    slope[LANES * tile + lane] = f1
    return soft


@kernel
def tabulate_rates(
    rates: Knobs, points: Floats, factors: Floats, exponents: Floats, slope: Floats
) -> None:
    """`apply_rates` at each row of `points`."""
    for row in range(points.shape[0]):
        apply_rates(rates, points[row], 0.0, factors[row], exponents[row], slope)


@inner
def add_rate_gradient(rates: Knobs, slope: Floats, weight: Floats, gradient: Floats) -> None:
    for k in range(rates.parameter.size):
        sums = spread(0.0)
        for tile in range(rates.tiles[k], rates.tiles[k + 1]):
            sums += load(weight, rates.at[tile]) * load(slope, LANES * tile)
        gradient[rates.parameter[k]] += total(sums)


@inner
def add_rate_curvature(
    rates: Knobs, x: Floats, softness: float, slope: Floats, weight: Floats, curvature: Floats
) -> None:
    """curvature += Σ weight · f″/f."""
    table = rates.coefficients
    for k in range(rates.parameter.size):
        p, scheme = rates.parameter[k], rates.scheme[k]
        alpha = x[p]
        t2 = bend(scheme, rates.width[k], alpha, softness)[2] if scheme == SMOOTH else 0.0
        sums = spread(0.0)
        for tile in range(rates.tiles[k], rates.tiles[k + 1]):
            first, at = RATE_COEFFICIENTS * LANES * tile, rates.at[tile]
            if scheme >= POLYNOMIAL and abs(alpha) < 1:
                value, half_second = load(table, first + 7 * LANES), spread(0.0)
                derivative = spread(0.0)
                for power in range(6, 0, -1):
                    half_second = half_second * alpha + derivative
                    derivative = derivative * alpha + value
                    term = load(table, first + power * LANES) if power > 1 else spread(1.0)
                    value = value * alpha + term
                if scheme == FLOORED:
                    half_second = if_less(value, spread(_LEAST_RATE), spread(0.0), half_second)
                    value = larger(value, spread(_LEAST_RATE))
                sums += 2.0 * load(weight, at) * half_second / value
            elif scheme >= POLYNOMIAL or scheme == SMOOTH:
                slopes = load(slope, LANES * tile)
                sums += load(weight, at) * (slopes * slopes + t2 * load(table, first + LANES))
            else:
                for lane in range(LANES):
                    parts = table[tile, 0, lane], table[tile, 1, lane]
                    second = _additive_rate(scheme, parts[0], parts[1], alpha, softness)[2]
                    curvature[p] += weight[at + lane] * second
        curvature[p] += total(sums)
