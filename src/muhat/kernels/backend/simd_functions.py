"""Choices, exponentials and logarithms of lanes, accurate to a few units in the last place."""

import math
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from muhat.kernels.backend.jit import inner
from muhat.kernels.backend.simd import LANES, spread

Lanes = Any
# Smaller shares of a sum count as 0, which keeps slow subnormal numbers out of their products.
NEGLIGIBLE = -300.0

_BITS = ir.VectorType(ir.IntType(64), LANES)
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits
_ROUNDER_BITS, _ONE_BITS, _ROOT_HALF_BITS = 0x4338 << 48, 0x3FF << 52, 0x3FE6A09E667F3BCD
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E = 1 / math.log(2)
_EXP = tuple(1 / math.factorial(k) for k in range(14))


def _bits(value: int) -> Any:
    return ir.Constant(_BITS, [value] * LANES)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b. A NaN gives `otherwise`."""

    def generate(_: Any, builder: Any, __: Any, lanes: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", lanes[0], lanes[1]), lanes[2], lanes[3])

    return a(a, b, then, otherwise), generate


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2^k from k + _ROUNDER."""

    def generate(_: Any, builder: Any, __: Any, lanes: Any) -> Any:
        shifted = builder.shl(builder.bitcast(lanes[0], _BITS), _bits(52))
        return builder.bitcast(builder.add(shifted, _bits(_ONE_BITS)), lanes[0].type)

    return rounded(rounded), generate


@intrinsic
def _nearest_exponent(_: Any, value: Any) -> Any:
    """k + _ROUNDER, where value/2^k lies between √½ and √2."""

    def generate(_: Any, builder: Any, __: Any, lanes: Any) -> Any:
        above = builder.sub(builder.bitcast(lanes[0], _BITS), _bits(_ROOT_HALF_BITS))
        exponent = builder.ashr(above, _bits(52))
        return builder.bitcast(builder.add(exponent, _bits(_ROUNDER_BITS)), lanes[0].type)

    return value(value), generate


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(lanes[0].type, [lanes[0].type])
        root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
        return builder.call(root, lanes)

    return value(value), generate


@intrinsic
def if_zero(_: Any, a: Any, then: Any, otherwise: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, lanes: Any) -> Any:
        zero = builder.fcmp_ordered("==", lanes[0], ir.Constant(lanes[0].type, None))
        return builder.select(zero, lanes[1], lanes[2])

    return a(a, then, otherwise), generate


@inner
def larger(a: Lanes, b: Lanes) -> Lanes:
    return if_less(a, b, b, a)


@inner
def exp(x: Lanes, cutoff: float) -> Lanes:
    """For x up to 709. It is 0 below the cutoff, which is −708 or more."""
    least = spread(cutoff)
    held = larger(x, least)
    rounded = held * _LOG2_E + _ROUNDER
    k = rounded - _ROUNDER
    r = held - k * _LN2_HIGH - k * _LN2_LOW
    square = r * r
    series = _EXP[12] + _EXP[13] * r
    for order in (10, 8, 6, 4, 2, 0):
        series = series * square + (_EXP[order] + _EXP[order + 1] * r)
    return if_less(x, least, spread(0.0), series * _power_of_two(rounded))


@inner
def log(x: Lanes) -> Lanes:
    """ln x = k·ln 2 + 2·artanh((m − 1)/(m + 1)) for x = m·2^k; −infinity unless x > 0."""
    k = _nearest_exponent(x) - _ROUNDER
    m = x * _power_of_two(_ROUNDER - k)
    s = (m - 1.0) / (m + 1.0)
    square = s * s
    fourth = square * square
    series = 2 / 17 + 2 / 19 * square
    for order in (13, 9, 5, 1):
        series = series * fourth + (2 / order + 2 / (order + 2) * square)
    result = k * _LN2_HIGH + (series * s + k * _LN2_LOW)
    return if_less(spread(0.0), x, result, spread(-math.inf))
