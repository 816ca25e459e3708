"""The built-in shapes, before normalisation.

A shape is g = rows[0]·exp(exponent), and its slope in argument k is rows[k + 1]·exp(exponent).
The exponent is kept apart so that an event far out in a tail keeps its likelihood.
"""

import math
from typing import NamedTuple

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner
from muhat.kernels.backend.simd import LANES, load, spread, store
from muhat.kernels.backend.simd_functions import Lanes, if_less, larger, log
from muhat.kernels.parametric import state as kinds

_INVERSE_ROOT_PI = 1 / math.sqrt(math.pi)


class Component(NamedTuple):
    kind: int
    arguments: Floats
    table: Floats
    low: float
    high: float


@inner
def _gaussian(shape: Component, x: Lanes, rows: Floats, at: int) -> Lanes:
    width, inverse = rows.shape[1], 1 / shape.arguments[1]
    z = (x - shape.arguments[0]) * inverse
    store(rows, at, spread(1.0))
    store(rows, at + width, z * inverse)
    store(rows, at + 2 * width, z * z * inverse)
    return -0.5 * z * z


@inner
def _crystal_ball(shape: Component, x: Lanes, rows: Floats, at: int) -> Lanes:
    """exp(−z²/2), continued at a distance t beyond α by exp(−α²/2)·(1 + α·t/n)^−n."""
    given, width, zero = shape.arguments, rows.shape[1], spread(0.0)
    z = (x - given[0]) * (1 / given[1])
    alpha = if_less(z, zero, spread(given[2]), spread(given[4]))
    n = if_less(z, zero, spread(given[3]), spread(given[5]))
    size = larger(z, 0.0 - z)
    beyond, core = larger(size - alpha, zero), if_less(size, alpha, size, alpha)
    excess = alpha * beyond / n
    base = 1.0 + excess
    inverse = 1.0 / base
    # What the sum rounded away matters, since a huge n multiplies it.
    logarithm = log(base) + (excess - (base - 1.0)) * inverse
    fall = core * inverse * (1 / given[1])
    by_alpha, by_n = (alpha - beyond) * inverse - alpha, excess * inverse - logarithm
    store(rows, at, spread(1.0))
    store(rows, at + width, if_less(z, zero, 0.0 - fall, fall))
    store(rows, at + 2 * width, fall * size)
    store(rows, at + 3 * width, if_less(z, zero, by_alpha, zero))
    store(rows, at + 4 * width, if_less(z, zero, by_n, zero))
    store(rows, at + 5 * width, if_less(z, zero, zero, by_alpha))
    store(rows, at + 6 * width, if_less(z, zero, zero, by_n))
    return -0.5 * core * core - n * logarithm


@inner
def _breit_wigner(shape: Component, x: Lanes, rows: Floats, at: int) -> None:
    width, inverse = rows.shape[1], 2 / shape.arguments[1]
    z = (x - shape.arguments[0]) * inverse
    value = 1.0 / (1.0 + z * z)
    fall = z * value * value * inverse
    store(rows, at, value)
    store(rows, at + width, 2.0 * fall)
    store(rows, at + 2 * width, z * fall)


@inner
def _times(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> tuple[Lanes, Lanes]:
    """(a + ib)·(c + id)."""
    return a * c - b * d, a * d + b * c


@inner
def _faddeeva(table: Floats, u: Lanes, v: Lanes) -> tuple[Lanes, Lanes]:
    """w(u + iv) for v ≥ 0, by Weideman's series in (L + iz)/(L − iz). The table is L, then it."""
    length = table[0]
    norm = 1.0 / ((length + v) * (length + v) + u * u)
    a, b = (length + v) * norm, u * norm  # 1/(L − iz)
    c, d = _times(length - v, u, a, b)
    real, imaginary = spread(0.0), spread(0.0)
    for k in range(1, table.size):
        real, imaginary = table[k] - imaginary * d + real * c, real * d + imaginary * c
    real, imaginary = _times(real, imaginary, a, b)
    return _times(2.0 * real + _INVERSE_ROOT_PI, 2.0 * imaginary, a, b)


@inner
def _voigt(shape: Component, x: Lanes, rows: Floats, at: int) -> None:
    """Re w(z) with z = (x − mean + i·width/2)/(σ√2)."""
    width, sigma = rows.shape[1], shape.arguments[1]
    inverse = 1 / (sigma * math.sqrt(2))
    u, v = (x - shape.arguments[0]) * inverse, spread(0.5 * shape.arguments[2] * inverse)
    real, imaginary = _faddeeva(shape.table, u, v)
    a, b = _times(u, v, real, imaginary)
    # w′ = 2i/√π − 2·z·w cancels far out, where its series in 1/z² takes over.
    size, far = u * u + v * v, spread(1e4)
    norm = 1.0 / (size * size + 1e-300)
    c, d = (u * u - v * v) * norm, -2.0 * u * v * norm
    e, f = _times(1.5 + 3.75 * c, 3.75 * d, c, d)
    e, f = _times(1.0 + e, f, c, d)
    slope = if_less(size, far, -2.0 * a, _INVERSE_ROOT_PI * f)
    across = if_less(size, far, 2.0 * (_INVERSE_ROOT_PI - b), -_INVERSE_ROOT_PI * e)
    store(rows, at, larger(real, spread(0.0)))
    store(rows, at + width, slope * -inverse)
    store(rows, at + 2 * width, (v * across - u * slope) * (1 / sigma))
    store(rows, at + 3 * width, across * (-0.5 * inverse))


@inner
def _exponential(shape: Component, x: Lanes, rows: Floats, at: int) -> Lanes:
    distance = x - (shape.low if shape.low > -math.inf else shape.high)
    store(rows, at, spread(1.0))
    store(rows, at + rows.shape[1], distance)
    return distance * shape.arguments[0]


@inner
def _chebyshev(shape: Component, x: Lanes, rows: Floats, at: int) -> None:
    """1 + Σ c_k·T_k(t), with t from −1 to 1 over the range."""
    t = (x - shape.low) * (2 / (shape.high - shape.low)) - 1.0
    value, before, term = spread(1.0), spread(1.0), t
    for k in range(shape.arguments.size):
        store(rows, at + (k + 1) * rows.shape[1], term)
        value += shape.arguments[k] * term
        before, term = term, 2.0 * t * term - before
    store(rows, at, value)


@inner
def _bernstein(shape: Component, x: Lanes, rows: Floats, at: int) -> None:
    """Σ c_k·C(n, k)·t^k·(1 − t)^(n − k), with t from 0 to 1. The table holds the C(n, k)."""
    t, width = (x - shape.low) * (1 / (shape.high - shape.low)), rows.shape[1]
    power = spread(1.0)
    for k in range(shape.arguments.size):
        store(rows, at + (k + 1) * width, shape.table[k] * power)
        power = power * t
    power, value = spread(1.0), spread(0.0)
    for k in range(shape.arguments.size, 0, -1):
        term = load(rows, at + k * width) * power
        store(rows, at + k * width, term)
        value += shape.arguments[k - 1] * term
        power = power * (1.0 - t)
    store(rows, at, value)


@inner
def bin_of(table: Floats, x: float) -> int:
    """A histogram's table is its edges, then its heights."""
    first, last = 0, table.size // 2
    while last - first > 1:
        middle = (first + last) // 2
        first, last = (first, middle) if x < table[middle] else (middle, last)
    return first


@inner
def fill_shape(shape: Component, points: Floats, size: int, rows: Floats, exponent: Floats) -> None:
    """The shape and its slopes at the first `size` points, a whole number of lanes."""
    kind = shape.kind
    for at in range(0, size, LANES):
        x, power = load(points, at), spread(0.0)
        if kind == kinds.GAUSSIAN:
            power = _gaussian(shape, x, rows, at)
        elif kind == kinds.EXPONENTIAL:
            power = _exponential(shape, x, rows, at)
        elif kind == kinds.CRYSTAL_BALL:
            power = _crystal_ball(shape, x, rows, at)
        elif kind == kinds.BREIT_WIGNER:
            _breit_wigner(shape, x, rows, at)
        elif kind == kinds.VOIGT:
            _voigt(shape, x, rows, at)
        elif kind == kinds.CHEBYSHEV:
            _chebyshev(shape, x, rows, at)
        elif kind == kinds.BERNSTEIN:
            _bernstein(shape, x, rows, at)
        else:
            for i in range(at, at + LANES):
                rows[0, i] = shape.table[shape.table.size // 2 + 1 + bin_of(shape.table, points[i])]
        store(exponent, at, power)


@inner
def is_defined(shape: Component) -> bool:
    """Whether a peak's widths and tail parameters are positive."""
    defined = True
    for k in range(1, shape.arguments.size if shape.kind < kinds.EXPONENTIAL else 0):
        value = shape.arguments[k]
        defined &= value > 0 or (value == 0 and shape.kind == kinds.VOIGT and k == 2)
    return defined


@inner
def may_be_negative(shape: Component) -> bool:
    swing, least = 0.0, 0.0
    for k in range(shape.arguments.size):
        swing, least = swing + abs(shape.arguments[k]), min(least, shape.arguments[k])
    return (
        swing > 1 if shape.kind == kinds.CHEBYSHEV else shape.kind == kinds.BERNSTEIN and least < 0
    )
