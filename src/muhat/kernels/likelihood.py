"""The one likelihood, and the four primitives that the descent and the sampler ask of it.

−ln L = scale·(templates + Σ strength·other channels + constraints + penalty). The templates are
computed together. Any other channel is a function of its *inputs*, which are formulas of the
parameters, and its own part of the data.
"""

import math
from typing import NamedTuple

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.fits import Effort
from muhat.kernels.backend.calls import call_for_count, call_for_value, floats_at
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.backend.simd import LANES, spread, store
from muhat.kernels.constraints import (
    Constraints,
    add_constraint_curvature,
    add_constraints,
    add_correlations,
    linearise_constraints,
)
from muhat.kernels.formulas import (
    Formulas,
    add_formula_gradient,
    add_formula_hessian,
    find_slopes,
    run_formulas,
)
from muhat.kernels.linear import fill
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.probes import Probes, begin_probe

# What a channel is asked for: −ln L and its slopes; those and the curvature; or the curvature at
# the point last evaluated. Its kernel takes (record, request, inputs, data, softness, slopes,
# curvature), and returns the value and whether the softness mattered.
SLOPES, CURVATURE, LAST_CURVATURE = range(3)

# A pivot below this share of its diagonal entry is rounding.
_DEPENDENT = 1e-13
# A peak of fewer standard deviations may be a fluctuation, with a rival elsewhere. The second
# holds for fits without restarts, which begin at the truth or at a known minimum.
_CONVINCING, _CONVINCING_NEARBY = 6.0, 3.0


class TemplateCalls(NamedTuple):
    """Addresses, which are 0 in a model without templates."""

    record: int = 0
    evaluate: int = 0
    linearise: int = 0
    suggest: int = 0


class Channels(NamedTuple):
    """Those that are not templates. A discrete choice gives a channel several variants."""

    inputs_from: Ints  # channel c has the inputs inputs_from[c]:inputs_from[c + 1]
    registers: Ints  # each input's
    strides: Floats  # Σ stride·input is the variant's number
    variants_from: Ints
    variants: Ints  # the addresses (kernel, record)
    strengths: Floats
    first_row: int  # of the metric, which has one for each input
    inputs: Floats  # the rest is scratch
    slopes: Floats
    information: Floats  # the last curvature in each input
    curvature: Floats


class Peaks(NamedTuple):
    """The peaks that may fit better elsewhere."""

    members: Ints  # (the parameter that is its position, its size's input, its width's register)
    spans: Floats  # (lowest position, highest, what turns the width into a step)


class State(Record):
    """One thread's view of a model."""

    formulas: Formulas
    constraints: Constraints
    penalty: int  # a register
    scale: float
    counts: Floats  # those of the templates' bins
    rest: Ints  # the address and size of the other channels' data
    templates: TemplateCalls
    channels: Channels
    peaks: Peaks


@inner
def use_data(state: State, data: Floats) -> None:
    """Take this data set for the calls that follow. Events are not copied: they outlive the call.

    It holds the templates' counts, an auxiliary observation for each parameter, the size of each
    other channel's data, and then those data.
    """
    bins, size = state.counts.size, state.constraints.auxiliary.size
    for b in range(bins):
        state.counts[b] = data[b]
    for p in range(size):
        state.constraints.auxiliary[p] = data[bins + p]
    state.rest[0], state.rest[1] = data[bins + size :].ctypes.data, data.size - bins - size


@inner
def _ask(state: State, c: int, request: int, softness: float) -> tuple[float, bool]:
    channels, rest = state.channels, floats_at(state.rest[0], state.rest[1])
    first, last, start = (
        channels.inputs_from[c],
        channels.inputs_from[c + 1],
        channels.strengths.size,
    )
    for earlier in range(c):
        start += int(rest[earlier])
    variant = channels.variants_from[c]
    for i in range(first, last):
        channels.inputs[i] = value = state.formulas.values[channels.registers[i]]
        variant += int(channels.strides[i]) * round(value) if channels.strides[i] else 0
    if not channels.variants_from[c] <= variant < channels.variants_from[c + 1]:
        return math.inf, False
    data, slopes = rest[start : start + int(rest[c])], channels.slopes[first:last]
    arguments = request, channels.inputs[first:last], data, softness, slopes, channels.curvature
    found: tuple[float, bool] = call_for_value(
        channels.variants[variant, 0], channels.variants[variant, 1], arguments
    )
    return found


@inner
def evaluate_templates(
    state: State, x: Floats, gradient: Floats, softness: float
) -> tuple[float, bool]:
    """Only the formulas and the templates, with an unfinished gradient."""
    run_formulas(state.formulas, x)
    fill(gradient, 0.0)
    if state.templates.record == 0:
        return 0.0, False
    found: tuple[float, bool] = call_for_value(
        state.templates.evaluate, state.templates.record, (x, gradient, softness)
    )
    return found


@inner
def evaluate(state: State, x: Floats, gradient: Floats, softness: float) -> tuple[float, bool]:
    """−ln L without its constants, infinite where it is not defined; fills `gradient`.

    With `softness` > 0, walls and kinks are rounded over about that width. The flag says
    whether that changed anything at x.
    """
    formulas, channels = state.formulas, state.channels
    value, soft = evaluate_templates(state, x, gradient, softness)
    value += add_constraints(state.constraints, x, gradient) + formulas.values[state.penalty]
    for c in range(channels.strengths.size):
        own, own_soft = _ask(state, c, SLOPES, softness)
        value, soft = value + channels.strengths[c] * own, soft or own_soft
        for i in range(channels.inputs_from[c], channels.inputs_from[c + 1]):
            formulas.weights[channels.registers[i]] += channels.strengths[c] * channels.slopes[i]
    add_formula_gradient(formulas, gradient)
    for p in range(x.size if channels.strengths.size else 0):
        gradient[p] *= state.scale
        value = value if abs(gradient[p]) < math.inf else math.inf
    return (value * state.scale if abs(value) < math.inf else math.inf), soft


@inner
def _take_root(matrix: Floats, size: int) -> None:
    """Replace the lower triangle by its Cholesky factor. A negative pivot counts by its size."""
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            if j < i:
                matrix[i, j] = rest / matrix[j, j] if matrix[j, j] > 0 else 0.0
            else:
                usable = _DEPENDENT * abs(matrix[i, i]) < abs(rest) < math.inf
                matrix[i, i] = math.sqrt(abs(rest)) if usable else 0.0


@inner
def _add_channel_rows(state: State, c: int, softness: float, metric: Metric) -> None:
    """The root of the channel's curvature in its inputs, times their slopes in the parameters."""
    formulas, channels, root = state.formulas, state.channels, state.channels.curvature
    first, size = channels.inputs_from[c], channels.inputs_from[c + 1] - channels.inputs_from[c]
    _ask(state, c, LAST_CURVATURE, softness)
    for i in range(size):
        channels.information[first + i] = channels.strengths[c] * root[i, i]
    _take_root(root, size)
    for i in range(size):
        register, row = channels.registers[first + i], channels.first_row + first
        metric.weight[row + i] = channels.strengths[c]
        for k in range(formulas.slopes_from[register], formulas.slopes_from[register + 1]):
            slopes = metric.jacobian[metric.column[formulas.parameter[k]]]
            for j in range(i + 1):
                slopes[row + j] += root[i, j] * formulas.first[k]


@inner
def linearise_templates(state: State, x: Floats, softness: float, metric: Metric) -> None:
    """Only the formulas' slopes and the templates' rows."""
    for at in range(0, metric.jacobian.size, LANES):
        store(metric.jacobian, at, spread(0.0))
    fill(metric.diagonal, 0.0)
    find_slopes(state.formulas)
    if state.templates.record:
        call_for_count(state.templates.linearise, state.templates.record, (x, softness, metric))


@inner
def linearise(state: State, x: Floats, softness: float, metric: Metric) -> None:
    """Fill the metric at x, which must be the point last evaluated. Channels stack their rows."""
    linearise_templates(state, x, softness, metric)
    for c in range(state.channels.strengths.size):
        _add_channel_rows(state, c, softness, metric)
    linearise_constraints(state.constraints, x, softness, metric)
    if state.scale != 1:
        for row in range(metric.weight.size):
            metric.weight[row] *= state.scale
        for p in range(x.size):
            metric.diagonal[p] *= state.scale


@inner
def _is_doubtful(state: State, size_input: int, skip: Flags, enough: float) -> bool:
    """Whether a peak is weak by the last curvature, without being held at zero."""
    if size_input < 0:
        return False
    formulas, register = state.formulas, state.channels.registers[size_input]
    size, movable = formulas.values[register], False
    for k in range(formulas.slopes_from[register], formulas.slopes_from[register + 1]):
        movable |= not skip[formulas.parameter[k]]
    return size * size * state.channels.information[size_input] < enough and (movable or size != 0)


@inner
def suggest(
    state: State, x: Floats, value: float, skip: Flags, effort: Effort, probes: Probes
) -> int:
    """List starts that may lead below `value` + the effort's margin; return how many.

    x is a minimum and the point last evaluated. Parameters to `skip` get no probes of their own.
    The templates suggest theirs, and a weak peak is tried at other positions.
    """
    count, members, spans = 0, state.peaks.members, state.peaks.spans
    if state.templates.record:
        arguments = x, value, skip, effort, probes
        count = call_for_count(state.templates.suggest, state.templates.record, arguments)
    enough = (_CONVINCING if effort.restarts else _CONVINCING_NEARBY) ** 2
    room = (probes.held.size - count) // max(members.shape[0], 1)
    for i in range(members.shape[0]):
        p, low, high = members[i, 0], spans[i, 0], spans[i, 1]
        if skip[p] or not _is_doubtful(state, members[i, 1], skip, enough):
            continue
        step = spans[i, 2] * state.formulas.values[members[i, 2]]
        places = math.ceil(min((high - low) / step, room)) if step > 0 else 0
        for k in range(places):
            begin_probe(probes, count, True, p)
            probes.points[count, p] = low + (k + 0.5) * (high - low) / places
            count += 1
    return count


@inner
def add_common_hessian(
    state: State, x: Floats, column: Ints, matrix: Floats, diagonal: Floats
) -> None:
    """What belongs to no channel: the formulas' second derivatives, and the constraints."""
    add_formula_hessian(state.formulas, column, matrix)
    add_correlations(state.constraints, matrix)
    add_constraint_curvature(state.constraints, x, diagonal)


@kernel
def common_hessian(state: State, data: Floats, x: Floats, metric: Metric, matrix: Floats) -> None:
    """That alone, for a model without templates. `matrix` starts as zeros."""
    use_data(state, data)
    if state.formulas.pairs.shape[0]:
        evaluate(state, x, metric.diagonal, math.inf)
    else:
        run_formulas(state.formulas, x)
    linearise_templates(state, x, 0.0, metric)
    add_common_hessian(state, x, metric.column, matrix, metric.diagonal)
    for p in range(x.size):
        matrix[p, p] += metric.diagonal[p]
