"""One step of the descent: its direction within the bounds, and its length."""

import math

from muhat.core.arrays import Flags, Floats, Ints
from muhat.kernels.backend.jit import inner
from muhat.kernels.backend.records import Record
from muhat.kernels.likelihood import State, evaluate, linearise
from muhat.kernels.linear import add_multiple, copy, dot
from muhat.kernels.minimiser.metric import Factors, Metric, damp, factorise, solve

_STRIDES, _CORRECTIONS = 3, 4


class Descent(Record):
    """Work space."""

    metric: Metric
    factors: Factors
    patience: int  # the steps for which a dear factorisation is kept; 0 if it is cheap
    held: Flags
    gradient: Floats
    direction: Floats
    trial: Floats
    trial_gradient: Floats
    start: Floats
    steps: Floats  # the remembered steps s,
    changes: Floats  # the changes y of the gradient over them,
    curvatures: Floats  # and s·y
    projections: Floats
    counts: Ints  # evaluations and linearisations so far


@inner
def _clear(held: Flags, vector: Floats) -> None:
    for p in range(vector.size):
        vector[p] = 0.0 if held[p] else vector[p]


@inner
def _newton_direction(work: Descent, gradient: Floats, pairs: int, direction: Floats) -> None:
    """direction = −H⁻¹·gradient, by the two loops of L-BFGS around the metric."""
    for p in range(direction.size):
        direction[p] = -gradient[p]
    for k in range(pairs - 1, -1, -1):
        work.projections[k] = dot(work.steps[k], direction) / work.curvatures[k]
        add_multiple(-work.projections[k], work.changes[k], direction)
    _clear(work.held, direction)
    solve(work.metric, work.factors, direction, direction)
    _clear(work.held, direction)
    for k in range(pairs):
        excess = work.projections[k] - dot(work.changes[k], direction) / work.curvatures[k]
        add_multiple(excess, work.steps[k], direction)


@inner
def _hold_outward(
    x: Floats, motion: Floats, sign: float, lower: Floats, upper: Floats, held: Flags
) -> int:
    """Hold the parameters that sign·motion would take out of bounds; return how many are new."""
    count = 0
    for p in range(x.size):
        moving = sign * motion[p]
        if not held[p] and (
            (x[p] <= lower[p] and moving <= 0) or (x[p] >= upper[p] and moving >= 0)
        ):
            held[p] = True
            count += 1
    return count


@inner
def _move(
    x: Floats, length: float, direction: Floats, lower: Floats, upper: Floats, moved: Floats
) -> None:
    for p in range(x.size):
        moved[p] = min(max(x[p] + length * direction[p], lower[p]), upper[p])


@inner
def _first_bound(x: Floats, direction: Floats, lower: Floats, upper: Floats) -> float:
    """A step length that is just enough to reach a bound."""
    length = math.inf
    for p in range(x.size):
        room = upper[p] - x[p] if direction[p] > 0 else x[p] - lower[p]
        if room < length * abs(direction[p]):
            length = room / abs(direction[p])
    return length * (1 + 1e-14)


@inner
def line_search(
    state: State,
    work: Descent,
    x: Floats,
    value: float,
    lower: Floats,
    upper: Floats,
    softness: float,
) -> tuple[float, float, bool]:
    """Find a weak Wolfe step, which also steps across kinks. Leaves it evaluated in `trial`.

    Returns the step's length (0 if there is none), the value there, and `evaluate`'s flag.
    """
    direction, trial, trial_gradient = work.direction, work.trial, work.trial_gradient
    slope = dot(work.gradient, direction)
    bound = _first_bound(x, direction, lower, upper)
    short, long, length, reached = 0.0, math.inf, 1.0, value
    for attempt in range(60):
        _move(x, length, direction, lower, upper, trial)
        reached, soft = evaluate(state, trial, trial_gradient, softness)
        work.counts[0] += 1
        # A step to a very near bound gains less than rounding, but frees the next one.
        wanted = 1e-4 * min(length, bound) * slope + (1e-12 if length == bound else 0.0)
        if reached - value <= wanted:
            flattened = dot(trial_gradient, direction) >= 0.9 * slope
            if flattened or length >= bound or length == short or attempt >= 40:
                return length, reached, soft
            short = length
            length = min(4 * length, bound) if long == math.inf else 0.5 * (short + long)
            continue
        long = length
        if short > 0:
            length = 0.5 * (short + long) if attempt < 30 else short
        else:
            parabola = -0.5 * slope * length / (reached - value - slope * length)
            length *= min(max(parabola, 0.1), 0.5) if reached < math.inf else 0.3
            if bound < long and (length < bound or attempt >= 2):
                length = bound
            elif -slope * length < 1e-15 * abs(value):
                break
    return 0.0, reached, False


@inner
def remember(work: Descent, x: Floats, pairs: int) -> int:
    """Keep the step to the trial point if it saw positive curvature; return the number kept."""
    step, change = work.steps[pairs], work.changes[pairs]
    for p in range(x.size):
        step[p] = work.trial[p] - x[p]
        change[p] = work.trial_gradient[p] - work.gradient[p]
    work.curvatures[pairs] = dot(step, change)
    return pairs + (work.curvatures[pairs] > 0)


@inner
def wants_release(x: Floats, gradient: Floats, lower: Floats, upper: Floats, held: Flags) -> bool:
    for p in range(x.size):
        if held[p] and (
            x[p] < upper[p] if gradient[p] < 0 else gradient[p] > 0 and x[p] > lower[p]
        ):
            return True
    return False


@inner
def find_direction(
    work: Descent, x: Floats, lower: Floats, upper: Floats, fresh: bool, pairs: int
) -> int:
    """Find a direction that leaves no bound outwards; return how many pairs are remembered.

    A dear factorisation is kept when more parameters are held; later steps learn the difference.
    """
    if fresh:
        for p in range(x.size):
            work.held[p] = False
    changed = _hold_outward(x, work.gradient, -1.0, lower, upper, work.held) > 0 or fresh
    while True:
        if changed and (fresh or work.patience == 0):
            factorise(work.metric, work.held, work.factors)
        pairs = 0 if changed else pairs
        _newton_direction(work, work.gradient, pairs, work.direction)
        changed = _hold_outward(x, work.direction, 1.0, lower, upper, work.held) > 0
        if not changed:
            return pairs


@inner
def resume(work: Descent, x: Floats, lower: Floats, upper: Floats) -> bool:
    """Take over the last descent's factorisation, unless it lacks a parameter that is now free."""
    for p in range(x.size):
        work.held[p] = work.factors.scale[p] == 0
        if work.held[p] and lower[p] < x[p] < upper[p]:
            return False
    return True


@inner
def renew_metric(state: State, work: Descent, x: Floats, softness: float, damping: float) -> None:
    linearise(state, x, softness, work.metric)
    work.counts[1] += 1
    if damping > 0:
        damp(work.metric, x, damping)


@inner
def stride(
    state: State,
    work: Descent,
    x: Floats,
    value: float,
    lower: Floats,
    upper: Floats,
    softness: float,
    length: float,
) -> float:
    """Follow a narrow, curved valley: step up its side, then drop straight back to its floor.

    Returns the length that led down, which is at most `length`; or 0, with x as it was.
    """
    origin, heading = work.trial, work.trial_gradient
    copy(x, origin)
    copy(work.direction, heading)
    slope, damping = dot(work.gradient, heading), math.sqrt(work.factors.stiffness[0])
    for _ in range(_STRIDES):
        _move(origin, length, heading, lower, upper, x)
        reached, drop = math.inf, math.inf
        for correction in range(_CORRECTIONS + 1):
            last = reached
            reached, _ = evaluate(state, x, work.gradient, softness)
            work.counts[0] += 1
            if not reached < last or correction == _CORRECTIONS or drop < -0.1 * length * slope:
                break
            renew_metric(state, work, x, softness, damping)
            find_direction(work, x, lower, upper, True, 0)
            drop = -0.5 * dot(work.gradient, work.direction)
            _move(x, 1.0, work.direction, lower, upper, x)
        if reached < value + 1e-2 * length * slope:
            return length
        length *= 0.25
    copy(origin, x)
    return 0.0
