"""Steps of the expression graph, each of which runs over a chunk of points.

A *place* in the memory is a row, with a number for each point, or a cell: the lanes of one
number that all points share. Cells lie before `base`, and so have negative places.
"""

import math

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.kernels import formulas as code
from muhat.kernels.backend.calls import call_for_count
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.backend.simd import LANES, load, spread, store, total
from muhat.kernels.backend.simd_functions import (
    NEGLIGIBLE,
    Lanes,
    exp,
    if_less,
    if_zero,
    larger,
    log,
    sqrt,
)

OPERATIONS = (*code.OPERATIONS, "multiply-add", "share", "largest", "positive", "expm1", "call")
_MULTIPLY_ADD, _SHARE, _LARGEST, _POSITIVE, _EXPM1, CALL = range(len(OPERATIONS))[-6:]
_LARGEST_POWER = 709.0


class Program(Record):
    memory: Floats
    base: int
    # (operation, result, three operands), or (CALL, kernel, record) for a fused step, whose
    # kernel takes the record and the number of points
    steps: Ints


@inner
def read(memory: Floats, base: int, place: int, at: int) -> Lanes:
    return load(memory, base + place + (at & ~(place >> 63)))


@inner
def whole_lanes(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@inner
def repeat_last(row: Floats, count: int) -> None:
    """Fill the lanes after the last point with copies of it."""
    for i in range(count, whole_lanes(count)):
        row[i] = row[count - 1]


@inner
def _exp(x: Lanes) -> Lanes:
    most = spread(_LARGEST_POWER)
    return if_less(most, x, spread(math.inf), exp(x, 1 - _LARGEST_POWER))


@inner
def _log(x: Lanes) -> Lanes:
    beyond = if_zero(x, spread(-math.inf), if_less(x, spread(0.0), spread(math.nan), x))
    return if_less(spread(0.0), x, if_less(x, spread(math.inf), log(x), x), beyond)


@inner
def _expm1(x: Lanes) -> Lanes:
    series = spread(1.0)
    for order in range(9, 1, -1):
        series = 1.0 + series * x * (1 / order)
    return if_less(x * x, spread(1e-2), series * x, _exp(x) - 1.0)


@inner
def _one_by_one(memory: Floats, base: int, step: Ints, first: int, last: int) -> None:
    for i in range(first, last):
        a = memory[base + step[2] + (i if step[2] >= 0 else 0)]
        b = memory[base + step[3] + (i if step[3] >= 0 else 0)]
        memory[base + step[1] + i] = code.apply(step[0], a, b, 0.0)


@inner
def _run_rarer(memory: Floats, base: int, step: Ints, count: int) -> None:
    operation, zero, one = step[0], spread(0.0), spread(1.0)
    for at in range(0, count, LANES):
        a, b = read(memory, base, step[2], at), read(memory, base, step[3], at)
        if operation == code.WHERE:
            value = if_zero(a, read(memory, base, step[4], at), b)
        elif operation == code.LESS:
            value = if_less(a, b, one, zero)
        elif operation == code.AT_MOST:
            value = if_less(a, b, one, if_zero(a - b, one, zero))
        elif operation == code.DIVIDE:
            value = a / b
        elif operation == code.SQRT:
            value = sqrt(a)
        elif operation == _POSITIVE:
            value = if_less(zero, a, a, spread(math.nan))
        elif operation == code.EXP:
            value = _exp(a)
        elif operation == code.LOG:
            value = _log(a)
        elif operation == _EXPM1:
            value = _expm1(a)
        elif operation == code.POWER and total(if_less(zero, a, zero, one)) == 0:
            value = _exp(b * _log(a))
        else:
            _one_by_one(memory, base, step, at, min(at + LANES, count))
            if at + LANES > count:
                repeat_last(memory[base + step[1] :], count)
            continue
        store(memory, base + step[1] + at, value)


@kernel
def run(program: Program, count: int) -> int:
    """The commonest operations have a loop each, which tests nothing."""
    memory, base, zero = program.memory, program.base, spread(0.0)
    for i in range(program.steps.shape[0]):
        step = program.steps[np.uint64(i)]
        operation, to, a, b, c = step[0], base + step[1], step[2], step[3], step[4]
        if operation == code.MULTIPLY:
            for at in range(0, count, LANES):
                store(memory, to + at, read(memory, base, a, at) * read(memory, base, b, at))
        elif operation == code.CHAIN:
            for at in range(0, count, LANES):
                first = read(memory, base, a, at)
                store(memory, to + at, if_zero(first, zero, first * read(memory, base, b, at)))
        elif operation == _MULTIPLY_ADD:
            for at in range(0, count, LANES):
                product = read(memory, base, a, at) * read(memory, base, b, at)
                store(memory, to + at, product + read(memory, base, c, at))
        elif operation == code.ADD:
            for at in range(0, count, LANES):
                store(memory, to + at, read(memory, base, a, at) + read(memory, base, b, at))
        elif operation == code.SUBTRACT:
            for at in range(0, count, LANES):
                store(memory, to + at, read(memory, base, a, at) - read(memory, base, b, at))
        elif operation == _LARGEST:
            for at in range(0, count, LANES):
                store(memory, to + at, larger(read(memory, base, a, at), read(memory, base, b, at)))
        elif operation == _SHARE:
            for at in range(0, count, LANES):
                power = read(memory, base, a, at) - read(memory, base, b, at)
                store(memory, to + at, exp(power, NEGLIGIBLE))
        elif operation == CALL:
            call_for_count(step[1], step[2], (count,))
        else:
            _run_rarer(memory, base, step, count)
    return 0
