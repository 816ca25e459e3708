"""A channel's −ln L as a sum over its events, bins or points, with its slopes and curvature.

The program's results are f and e, and then *slope rows*. The derivative of f·exp(e) in an input is
exp(e) times a combination of those rows, whose coefficients are the same for all points.
"""

import math
from typing import NamedTuple

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.calls import call_for_count
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.backend.simd import LANES, load, spread, store, total
from muhat.kernels.backend.simd_functions import NEGLIGIBLE, exp, if_less, if_zero, larger, log
from muhat.kernels.formulas import chain
from muhat.kernels.likelihood import CURVATURE, LAST_CURVATURE
from muhat.kernels.linear import add_multiple, copy, dot, fill
from muhat.kernels.losses import loss
from muhat.kernels.parametric.program import repeat_last, whole_lanes

# A sample is this header, then its weights if it has any, then its events by observable. Bins are
# weights.
COUNT, WEIGHTED, OFFSET, HEADER = range(4)
# Added to a density, so that an event which nothing explains is a limit from above, not an error.
_TINY = 1e-30
# The density may dip this far below zero, in events over the whole range.
_SLACK = 1e-3
# After a curvature was asked for, so many evaluations prepare the next one in passing.
_EAGERNESS = 3


class Stages(NamedTuple):
    """A graph as two programs: for its cells, and then for its rows."""

    memory: Floats
    base: int
    chunk: int
    run: int  # the addresses of the interpreter and of the two programs
    cells: int
    rows: int
    inputs: Ints  # places
    columns: Ints
    results: Ints


class Slopes(NamedTuple):
    entries: Ints  # (slope row, input, the coefficient's cell); row −1 stands for the number 1
    sums: Floats  # of each slope row, with the weights of the gradient
    outer: Floats  # of the products of two, with those of the curvature
    half: Floats  # (input, slope row)
    state: Ints  # whether `outer` is up to date, and the eagerness left


class EventSum(Record):
    stages: Stages
    slopes: Slopes
    bins: Floats  # the columns of a histogram, or none
    expected: int  # cells: the yield, which is 0 if the channel is not extended,
    least: Ints  # (input, a little curvature for a yield that has no event near it),
    doubt: int  # and whether the density may be negative
    was_negative: Floats  # one number, which a user's function sets
    guards: Floats  # the columns of points at which it is then kept from being so
    followers: Ints  # (column, guard, cell) for the guards that move with a peak
    guard_scale: float  # turns a density there into events
    scratch: Floats  # (3, chunk): the weights of the gradient and of the curvature; a product


class PointSum(Record):
    stages: Stages
    slopes: Slopes
    columns: Floats
    errors: Floats
    colouring: Floats  # the Cholesky factor of the points' correlation, or empty
    loss: int
    scale: float
    gathered: Floats  # (the residual and the slope rows, point)
    weights: Floats


class Rows(Record):
    stages: Stages
    columns: Floats
    entries: Ints  # (input, input or −1) of the derivatives that are the results after the value
    sums: Floats


class Query(Record):
    stages: Stages


@inner
def _run_cells(stages: Stages, inputs: Floats) -> None:
    for k in range(inputs.size):
        store(stages.memory, stages.base + stages.inputs[k], spread(inputs[k]))
    call_for_count(stages.run, stages.cells, (1,))


@inner
def _run_rows(stages: Stages, columns: Floats, length: int, first: int) -> int:
    """On the chunk from `first`, of columns that lie end to end. Returns its number of points."""
    count = min(length - first, stages.chunk)
    for k in range(stages.columns.size):
        row, start = stages.memory[stages.base + stages.columns[k] :], k * length + first
        for at in range(0, count - LANES + 1, LANES):
            store(row, at, load(columns, start + at))
        for i in range(count - count % LANES, count):
            row[i] = columns[start + i]
        repeat_last(row, count)
    call_for_count(stages.run, stages.rows, (count,))
    return count


@inner
def _cell(stages: Stages, place: int) -> float:
    return stages.memory[stages.base + place]


@inner
def _start(stages: Stages, result: int) -> int:
    """Where a result's row begins in the memory."""
    first: int = stages.base + stages.results[result]
    return first


@inner
def _clear(slopes: Slopes) -> None:
    fill(slopes.sums, 0.0)
    for i in range(slopes.outer.shape[0]):
        fill(slopes.outer[i], 0.0)


@inner
def _give_slopes(stages: Stages, slopes: Slopes, gradient: Floats) -> None:
    fill(gradient, 0.0)
    for i in range(slopes.entries.shape[0]):
        row, k, cell = slopes.entries[i, 0], slopes.entries[i, 1], slopes.entries[i, 2]
        gradient[k] += chain(slopes.sums[row] if row >= 0 else 1.0, _cell(stages, cell))


@inner
def _give_curvature(stages: Stages, slopes: Slopes, curvature: Floats) -> None:
    entries, half, outer = slopes.entries, slopes.half, slopes.outer
    for i in range(outer.shape[0]):
        for j in range(i):
            outer[j, i] = outer[i, j]
    for k in range(half.shape[0]):
        fill(half[k], 0.0)
        fill(curvature[k, : half.shape[0]], 0.0)
    for i in range(entries.shape[0]):
        if entries[i, 0] >= 0:
            add_multiple(_cell(stages, entries[i, 2]), outer[entries[i, 0]], half[entries[i, 1]])
    for i in range(entries.shape[0]):
        for k in range(half.shape[0] if entries[i, 0] >= 0 else 0):
            curvature[entries[i, 1], k] += _cell(stages, entries[i, 2]) * half[k, entries[i, 0]]


@inner
def _accumulate(events: EventSum, count: int, curved: bool) -> None:
    """Add the chunk's slope rows with the weights in the scratch."""
    stages, slopes, size = events.stages, events.slopes, whole_lanes(count)
    weights, stiffness, product = (
        events.scratch[0, :size],
        events.scratch[1],
        events.scratch[2, :size],
    )
    for i in range(slopes.sums.size):
        row = stages.memory[_start(stages, 2 + i) :]
        slopes.sums[i] -= dot(weights, row)
        if curved:
            for at in range(0, size, LANES):
                store(product, at, load(row, at) * load(stiffness, at))
            for j in range(i + 1):
                slopes.outer[i, j] += dot(product, stages.memory[_start(stages, 2 + j) :])


@inner
def _sum_logarithms(events: EventSum, count: int) -> float:
    """Σ w·ln ρ over the chunk. Turns the weights w into w/f and |w|/f²."""
    stages = events.stages
    factors, powers = stages.memory[_start(stages, 0) :], stages.memory[_start(stages, 1) :]
    weights, stiffness, sums, zero = events.scratch[0], events.scratch[1], spread(0.0), spread(0.0)
    for at in range(0, count, LANES):
        weight = load(weights, at)
        factor = if_zero(weight, spread(1.0), load(factors, at) + _TINY)
        sums += if_zero(weight, zero, weight * (load(powers, at) + log(factor)))
        inverse = 1.0 / factor
        store(weights, at, weight * inverse)
        store(stiffness, at, larger(weight, zero - weight) * inverse * inverse)
    found: float = total(sums)
    return found


@inner
def _sum_sample(events: EventSum, sample: Floats, curved: bool) -> float:
    length, row = int(sample[COUNT]), events.scratch[0]
    weights = sample[HEADER : HEADER + length * int(sample[WEIGHTED])]
    columns = events.bins if events.bins.size else sample[HEADER + weights.size :]
    value, lost = sample[OFFSET], 0.0
    for first in range(0, length, events.stages.chunk):
        count = _run_rows(events.stages, columns, length, first)
        if weights.size:
            copy(weights[first : first + count], row)
        else:
            fill(row[:count], 1.0)
        fill(row[count : whole_lanes(count)], 0.0)
        # Kahan's sum keeps the last digits of millions of events.
        part = -_sum_logarithms(events, count) - lost
        value, lost = value + part, ((value + part) - value) - part
        _accumulate(events, count, curved)
    return value


@inner
def _wall(events: EventSum, softness: float, curved: bool) -> float:
    """The price of a negative density where there is no event to forbid it."""
    stages, guards, zero = events.stages, events.guards, spread(0.0)
    length, price = guards.size // stages.columns.size, 0.0
    for i in range(events.followers.shape[0]):
        at = events.followers[i, 0] * length + events.followers[i, 1]
        guards[at] = _cell(stages, events.followers[i, 2])
    for first in range(0, length, stages.chunk):
        count, squares = _run_rows(stages, guards, length, first), spread(0.0)
        factors, powers = stages.memory[_start(stages, 0) :], stages.memory[_start(stages, 1) :]
        for at in range(0, count, LANES):
            scale = exp(load(powers, at), NEGLIGIBLE) * events.guard_scale
            scale = if_less(load(factors, at), zero, scale, zero)
            depth = if_zero(scale, zero, zero - load(factors, at) * scale)
            squares += depth * depth if softness else if_less(spread(_SLACK), depth, depth, zero)
            store(events.scratch[0], at, scale * depth / softness)
            store(events.scratch[1], at, scale * scale / softness)
        if total(squares) > 0:
            price += 0.5 * total(squares) / softness
            if softness > 0:
                _accumulate(events, count, curved)
    return price


@kernel
def events_nll(
    events: EventSum,
    request: int,
    inputs: Floats,
    sample: Floats,
    softness: float,
    gradient: Floats,
    curvature: Floats,
) -> tuple[float, bool]:
    """ν − Σ w·ln ρ(x). For a histogram, w is a bin's count and ρ the integral over the bin.

    The curvature is Σ |w|·s·sᵀ over the scores s = ∂ln ρ/∂θ. It estimates the Hessian, and is
    never negative.
    """
    stages, slopes, state = events.stages, events.slopes, events.slopes.state
    value, price = 0.0, 0.0
    if request != LAST_CURVATURE or not state[0]:
        curved = request >= CURVATURE or state[1] > 0
        state[0], state[1] = curved, state[1] - 1
        events.was_negative[0] = 0.0
        _run_cells(stages, inputs)
        _clear(slopes)
        value = _sum_sample(events, sample, curved) + _cell(stages, events.expected)
        if _cell(stages, events.doubt) + events.was_negative[0] != 0 and softness < math.inf:
            price = _wall(events, softness, curved)
        _give_slopes(stages, slopes, gradient)
    if request >= CURVATURE:
        state[1] = _EAGERNESS if request == LAST_CURVATURE else 0
        _give_curvature(stages, slopes, curvature)
        for i in range(events.least.shape[0]):
            curvature[events.least[i, 0], events.least[i, 0]] += _cell(stages, events.least[i, 1])
    return (value + price if abs(value) < math.inf else math.inf), price > 0 and softness > 0


@kernel
def squares_nll(
    points: PointSum,
    request: int,
    inputs: Floats,
    data: Floats,
    softness: float,
    gradient: Floats,
    curvature: Floats,
) -> tuple[float, bool]:
    """Σ loss(residual), with Gauss and Newton's curvature."""
    stages, slopes, gathered, value = points.stages, points.slopes, points.gathered, 0.0
    if request != LAST_CURVATURE:
        _run_cells(stages, inputs)
        for first in range(0, points.errors.size, stages.chunk):
            count = _run_rows(stages, points.columns, points.errors.size, first)
            for k in range(gathered.shape[0]):
                row = stages.memory[_start(stages, k + 1 if k else 0) :]
                for i in range(count):
                    gathered[k, first + i] = (
                        row[i] - (0 if k else data[first + i])
                    ) / points.errors[first + i]
        for i in range(points.colouring.shape[0]):
            for row in gathered:
                row[i] = (row[i] - dot(points.colouring[i, :i], row[:i])) / points.colouring[i, i]
        for i in range(points.errors.size):
            term, weight, _ = loss(points.loss, gathered[0, i])
            value, points.weights[i] = value + points.scale * term, points.scale * weight
    for j in range(slopes.sums.size):
        for k in range(j + 2 if request >= CURVATURE else 1):
            product = 0.0
            for i in range(points.errors.size):
                product += gathered[j + 1, i] * points.weights[i] * gathered[k, i]
            if k:
                slopes.outer[j, k - 1] = product
            else:
                slopes.sums[j] = product
    _give_slopes(stages, slopes, gradient)
    if request >= CURVATURE:
        _give_curvature(stages, slopes, curvature)
    return value, False


@kernel
def rows_nll(
    rows: Rows,
    request: int,
    inputs: Floats,
    data: Floats,
    softness: float,
    gradient: Floats,
    curvature: Floats,
) -> tuple[float, bool]:
    """A formula that is summed over a table. The curvature is its Hessian."""
    stages, sums = rows.stages, rows.sums
    if request != LAST_CURVATURE:
        length = rows.columns.size // stages.columns.size if stages.columns.size else 1
        _run_cells(stages, inputs)
        fill(sums, 0.0)
        for first in range(0, length, stages.chunk):
            count = _run_rows(stages, rows.columns, length, first)
            for k in range(sums.size):
                for term in stages.memory[_start(stages, k) :][:count]:
                    sums[k] += term
    fill(gradient, 0.0)
    for k in range(inputs.size):
        fill(curvature[k, : inputs.size], 0.0)
    for i in range(rows.entries.shape[0]):
        if rows.entries[i, 1] < 0:
            gradient[rows.entries[i, 0]] = sums[i + 1]
        else:
            curvature[rows.entries[i, 0], rows.entries[i, 1]] = sums[i + 1]
    return sums[0], False


@kernel
def results_at(query: Query, inputs: Floats, columns: Floats, results: Floats) -> None:
    """Every result (rows) at each point."""
    stages, length = query.stages, results.shape[1]
    _run_cells(stages, inputs)
    for first in range(0, length, stages.chunk):
        count = _run_rows(stages, columns, length, first)
        for k in range(results.shape[0]):
            copy(stages.memory[_start(stages, k) :][:count], results[k, first:])
