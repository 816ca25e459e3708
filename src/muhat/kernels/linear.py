"""Linear algebra for matrices of tens of rows, where a call to LAPACK costs more than the work.

The rows of every matrix are padded to whole lanes.
"""

import math
from typing import Any

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner
from muhat.kernels.backend.simd import LANES, load, spread, store, total

ROWS_IN_CACHE = 64


@inner
def fill(target: Floats, value: float) -> None:
    for i in range(target.size):
        target[i] = value


@inner
def copy(source: Floats, target: Floats) -> None:
    for i in range(source.size):
        target[i] = source[i]


@inner
def dot(a: Floats, b: Floats) -> float:
    whole = a.size - a.size % LANES
    sums = spread(0.0)
    for i in range(0, whole, LANES):
        sums += load(a, i) * load(b, i)
    result: float = total(sums)
    for i in range(whole, a.size):
        result += a[i] * b[i]
    return result


@inner
def add_multiple(factor: float, source: Floats, target: Floats) -> None:
    whole = source.size - source.size % LANES
    for i in range(0, whole, LANES):
        store(target, i, load(target, i) + factor * load(source, i))
    for i in range(whole, source.size):
        target[i] += factor * source[i]


@inner
def combination(weights: Floats, matrix: Floats, first: int, last: int, column: int) -> Any:
    """The lanes from `column` of Σ weights[k]·matrix[k], for k from `first` up to `last`."""
    width, whole = matrix.shape[1], last - max(last - first, 0) % 4
    a, b, c, d = spread(0.0), spread(0.0), spread(0.0), spread(0.0)
    for k in range(first, whole, 4):
        at = k * width + column
        a += weights[k] * load(matrix, at)
        b += weights[k + 1] * load(matrix, at + width)
        c += weights[k + 2] * load(matrix, at + 2 * width)
        d += weights[k + 3] * load(matrix, at + 3 * width)
    for k in range(whole, last):
        a += weights[k] * load(matrix, k * width + column)
    return (a + b) + (c + d)


@inner
def add_product(left: Floats, right: Floats, target: Floats) -> None:
    """Add the upper triangle of leftᵀ·right to `target`."""
    rows, width = left.shape
    for first in range(0, rows, ROWS_IN_CACHE):
        for i in range(0, width, 4):
            for j in range(i - i % LANES, width, LANES):
                at = i * width + j
                a, b = load(target, at), load(target, at + width)
                c, d = load(target, at + 2 * width), load(target, at + 3 * width)
                for k in range(first, min(first + ROWS_IN_CACHE, rows)):
                    row = load(right, k * width + j)
                    a += left[k, i] * row
                    b += left[k, i + 1] * row
                    c += left[k, i + 2] * row
                    d += left[k, i + 3] * row
                store(target, at, a)
                store(target, at + width, b)
                store(target, at + 2 * width, c)
                store(target, at + 3 * width, d)


@inner
def cholesky(matrix: Floats, inverse_diagonal: Floats, least_pivot: float) -> None:
    """Factorise 1 + matrix as UᵀU, leaving U above the diagonal and zeros just left of that."""
    width = matrix.shape[1]
    for i in range(inverse_diagonal.size):
        first = i - i % LANES
        for j in range(first, width, LANES):
            at = i * width + j
            store(matrix, at, load(matrix, at) - combination(matrix[:, i], matrix, 0, i, j))
        inverse_diagonal[i] = scale = 1 / math.sqrt(max(1 + matrix[i, i], least_pivot))
        for j in range(first, width, LANES):
            store(matrix, i * width + j, load(matrix, i * width + j) * scale)
        for j in range(first, i + 1):
            matrix[i, j] = 0.0


@inner
def solve_cholesky(upper: Floats, inverse_diagonal: Floats, vector: Floats) -> None:
    """Replace the (padded) vector by (UᵀU)⁻¹·vector."""
    width = upper.shape[1]
    for i in range(inverse_diagonal.size):
        value = vector[i] * inverse_diagonal[i]
        for j in range(i - i % LANES, width, LANES):
            store(vector, j, load(vector, j) - value * load(upper, i * width + j))
    for i in range(inverse_diagonal.size - 1, -1, -1):
        later = i - i % LANES + LANES
        sums = spread(0.0)
        for j in range(later, width, LANES):
            sums += load(vector, j) * load(upper, i * width + j)
        value = vector[i] * inverse_diagonal[i] - total(sums)
        for j in range(later - 1, i, -1):
            value -= vector[j] * upper[i, j]
        vector[i] = value * inverse_diagonal[i]
