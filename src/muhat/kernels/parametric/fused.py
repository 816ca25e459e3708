"""Fused steps: functions that give their value and their slopes in one pass."""

import math

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.backend.simd import LANES, spread, store
from muhat.kernels.backend.simd_functions import NEGLIGIBLE, Lanes, exp, if_less, larger, log
from muhat.kernels.parametric.program import read, whole_lanes

_INVERSE_ROOT_PI = 1 / math.sqrt(math.pi)


def _faddeeva_series(terms: int) -> tuple[float, tuple[float, ...]]:
    """L and the coefficients, highest first, of Weideman (SIAM J. Numer. Anal. 31, 1497).

    They are the cosine coefficients of (L² + t²)·exp(−t²) in θ, where t = L·tan(θ/2).
    """
    length, count = math.sqrt(terms / math.sqrt(2)), 8 * terms
    angles = np.pi * (np.arange(count) + 0.5) / count
    t = length * np.tan(angles / 2)
    cosines = np.cos(np.outer(np.arange(terms, 0, -1), angles))
    return length, tuple((cosines @ ((length**2 + t**2) * np.exp(-(t**2))) / count).tolist())


_LENGTH, _SERIES = _faddeeva_series(36)
_SERIES_BY_FOUR = np.reshape(_SERIES, (-1, 4))


class Fused(Record):
    memory: Floats
    base: int
    operands: Ints
    results: Ints
    table: Floats


@inner
def _operand(step: Fused, number: int, at: int) -> Lanes:
    return read(step.memory, step.base, step.operands[number], at)


@inner
def _give(step: Fused, number: int, at: int, value: Lanes) -> None:
    store(step.memory, step.base + step.results[number] + at, value)


@inner
def _log1p(x: Lanes) -> Lanes:
    """The second term restores what the sum rounded away."""
    base = 1.0 + x
    return log(base) + (x - (base - 1.0)) / base


@kernel
def crystal_ball(step: Fused, count: int) -> int:
    """From (|z|, α, n): the logarithm of the shape, and its slope in each.

    The shape is exp(−z²/2), continued at a distance t beyond α by exp(−α²/2)·(1 + α·t/n)^−n.
    """
    zero = spread(0.0)
    for at in range(0, count, LANES):
        size, alpha, n = _operand(step, 0, at), _operand(step, 1, at), _operand(step, 2, at)
        beyond, core = larger(size - alpha, zero), if_less(size, alpha, size, alpha)
        excess = alpha * beyond / n
        inverse, logarithm = 1.0 / (1.0 + excess), _log1p(excess)
        _give(step, 0, at, -0.5 * core * core - n * logarithm)
        _give(step, 1, at, zero - core * inverse)
        _give(step, 2, at, (alpha - beyond) * inverse - alpha)
        _give(step, 3, at, excess * inverse - logarithm)
    return 0


@inner
def _times(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> tuple[Lanes, Lanes]:
    """(a + ib)·(c + id)."""
    return a * c - b * d, a * d + b * c


@kernel
def voigt(step: Fused, count: int) -> int:
    """From (u, v ≥ 0): the real part of the Faddeeva function w(u + iv), and its slope in each."""
    for at in range(0, count, LANES):
        u, v = _operand(step, 0, at), _operand(step, 1, at)
        norm = 1.0 / ((_LENGTH + v) * (_LENGTH + v) + u * u)
        a, b = (_LENGTH + v) * norm, u * norm  # 1/(L − iz)
        c, d = _times(_LENGTH - v, u, a, b)
        real, imaginary = spread(0.0), spread(0.0)
        for term in _SERIES:
            real, imaginary = term - imaginary * d + real * c, real * d + imaginary * c
        real, imaginary = _times(real, imaginary, a, b)
        real, imaginary = _times(2.0 * real + _INVERSE_ROOT_PI, 2.0 * imaginary, a, b)
        a, b = _times(u, v, real, imaginary)
        # w′ = 2i/√π − 2·z·w cancels far out, where its series in 1/z² takes over.
        size, far = u * u + v * v, spread(1e4)
        norm = 1.0 / (size * size + 1e-300)
        c, d = (u * u - v * v) * norm, -2.0 * u * v * norm
        e, f = _times(1.5 + 3.75 * c, 3.75 * d, c, d)
        e, f = _times(1.0 + e, f, c, d)
        _give(step, 0, at, larger(real, spread(0.0)))
        _give(step, 1, at, if_less(size, far, -2.0 * a, _INVERSE_ROOT_PI * f))
        _give(step, 2, at, if_less(size, far, 2.0 * (b - _INVERSE_ROOT_PI), _INVERSE_ROOT_PI * e))
    return 0


@inner
def _half_erfcx(y: Lanes) -> Lanes:
    """½·exp(y²)·erfc(y) = ½·w(iy), for y ≥ 0. Four sums side by side hide each other's latency."""
    inverse = 1.0 / (_LENGTH + y)
    z = (_LENGTH - y) * inverse
    square = z * z
    fourth = square * square
    a, b, c, d = spread(0.0), spread(0.0), spread(0.0), spread(0.0)
    for k in range(_SERIES_BY_FOUR.shape[0]):
        a, b = a * fourth + _SERIES_BY_FOUR[k, 0], b * fourth + _SERIES_BY_FOUR[k, 1]
        c, d = c * fourth + _SERIES_BY_FOUR[k, 2], d * fourth + _SERIES_BY_FOUR[k, 3]
    return (((a * z + b) * square + (c * z + d)) * inverse + 0.5 * _INVERSE_ROOT_PI) * inverse


@kernel
def normal_cdf(step: Fused, count: int) -> int:
    """From u: f and e with Φ(u) = f·exp(e), and the density φ(u)·exp(−e)."""
    zero, one = spread(0.0), spread(1.0)
    for at in range(0, count, LANES):
        u = _operand(step, 0, at)
        _give(step, 0, at, _half_erfcx(larger(u, zero - u) * math.sqrt(0.5)))
    for at in range(0, count, LANES):
        u, tail = _operand(step, 0, at), read(step.memory, step.base, step.results[0], at)
        power = -0.5 * u * u
        gaussian = exp(power, NEGLIGIBLE)
        _give(step, 0, at, if_less(u, zero, tail, 1.0 - tail * gaussian))
        _give(step, 1, at, if_less(u, zero, power, zero))
        _give(step, 2, at, if_less(u, zero, one, gaussian) * (1 / math.sqrt(2 * math.pi)))
    return 0


@inner
def bin_of(edges: Floats, x: float) -> int:
    """The outermost bins reach on for ever. Equal bins need no search."""
    first, last = 0, edges.size - 1
    share = (x - edges[0]) / (edges[last] - edges[0])
    guess = int(share * last) if 0 <= share < 1 else 0
    if edges[guess] <= x < edges[guess + 1]:
        return guess
    while last - first > 1:
        middle = (first + last) // 2
        first, last = (first, middle) if x < edges[middle] else (middle, last)
    return first


@kernel
def find_bins(step: Fused, count: int) -> int:
    """From x: the number of its bin among the table's edges."""
    given, found = step.base + step.operands[0], step.base + step.results[0]
    for i in range(whole_lanes(count)):
        step.memory[found + i] = bin_of(step.table[0], step.memory[given + i])
    return 0


@kernel
def polynomial_pieces(step: Fused, count: int) -> int:
    """From (bin, x): a polynomial and its slope. A bin's row is the origin, then coefficients."""
    memory, base, table = step.memory, step.base, step.table
    for i in range(whole_lanes(count)):
        row = table[int(memory[base + step.operands[0] + i])]
        distance, value, slope = memory[base + step.operands[1] + i] - row[0], row[1], 0.0
        for k in range(2, row.size):
            value, slope = value * distance + row[k], slope * distance + value
        memory[base + step.results[0] + i], memory[base + step.results[1] + i] = value, slope
    return 0
