"""Bounded quasi-Newton descent to the nearest minimum.

The model's metric gives the first guess at the Hessian, and L-BFGS updates learn the rest, so
one factorisation serves several steps and a step costs little more than a gradient.
"""

import math

import numpy as np

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner
from muhat.kernels.likelihood import State, evaluate
from muhat.kernels.linear import copy, dot
from muhat.kernels.minimiser.metric import Metric, new_factors
from muhat.kernels.minimiser.steps import (
    Descent,
    find_direction,
    line_search,
    remember,
    renew_metric,
    resume,
    stride,
    wants_release,
)

MEMORY = 40
MAX_STEPS = 1000
_TURN, _ROUND, _MAX_STALLS, _TRUSTED_PAIRS = 30, 90, 4, 10
_STIFF, _LEAST_GAIN = 1e3, 1e-7
_OUTDATING_GAIN = 0.3  # after a step that gains more, the metric no longer fits
_CRAWLS, _LEAST_STRIDE = 4, 1e-3  # strides follow so many short steps, if this much is to be gained
_DEAR_SIZE = 100  # from here on a factorisation costs several steps
# Walls and kinks start soft, and are sharpened for as long as the minimum lies on one.
FIRST_SOFTNESS, LAST_SOFTNESS, SHARPENING = 3e-2, 1e-9, 3e-3
_LEAST_SOFTNESS = 3e-15
# When rounding stops all progress, a point predicted to be this close is accepted.
STALLED_DISTANCE = 1e-4


def new_descent(metric: Metric, rows: int) -> Descent:
    size, factorised = len(metric.diagonal), min(rows, len(metric.shared))
    patience = min(factorised // 32, 12) if factorised >= _DEAR_SIZE else 0
    gradient, direction, trial, trial_gradient, start = np.zeros((5, size))
    steps, changes = np.zeros((2, MEMORY, size))
    curvatures, projections = np.zeros((2, MEMORY))
    return Descent(
        metric, new_factors(metric, rows), patience, np.zeros(size, dtype=bool),
        gradient, direction, trial, trial_gradient, start,
        steps, changes, curvatures, projections, np.zeros(2, dtype=np.int64),
    )  # fmt: skip


@inner
def _next_damping(damping: float, length: float, overreached: bool) -> float:
    if overreached:
        return (1 + damping) / math.sqrt(length)
    return damping if length < 1 else 0.2 * damping if damping > 1 else 0.0


@inner
def _settle(
    state: State,
    work: Descent,
    x: Floats,
    lower: Floats,
    upper: Floats,
    tolerance: float,
    softness: float,
    warm: bool,
) -> tuple[float, bool, bool]:
    """Descend at one softness. Returns the value, whether it converged, and `evaluate`'s flag.

    If `warm`, it starts with the factorisation that is in `work`.
    """
    gradient = work.gradient
    value, soft = evaluate(state, x, gradient, softness)
    renew, age, stale, pairs, damping = not warm, 0, False, 0, 0.0  # of the metric
    crawls, reach = 0, 1.0  # of strides
    stalls, kinked, last_round = 0, False, math.inf  # of the decision to stop
    for iteration in range(MAX_STEPS if value < math.inf else 0):
        fresh = renew
        age, stale = (0, False) if fresh else (age + 1, stale)
        if fresh:
            renew_metric(state, work, x, softness, damping)
        pairs = find_direction(work, x, lower, upper, fresh, pairs)
        distance = -0.5 * dot(gradient, work.direction)
        if crawls >= _CRAWLS and distance > _LEAST_STRIDE:
            reach = stride(state, work, x, value, lower, upper, softness, min(2 * reach, 1.0))
            value, soft = evaluate(state, x, gradient, softness)
            reach, crawls = (reach, crawls) if reach > 0 else (0.1, 0)
            damping, renew = 0.2 * damping if damping > 1 and reach == 1 else damping, True
            continue
        length, learnt, crawls = 0.0, False, crawls % _CRAWLS
        if distance >= tolerance:
            length, reached, reached_soft = line_search(
                state, work, x, value, lower, upper, softness
            )
            # A step that fails against a kink still teaches which way the kink runs.
            learnt = reached < math.inf and dot(work.trial_gradient, work.direction) > -distance
            pairs = remember(work, x, pairs) if length > 0 or learnt else pairs
            # A short step means a kink, which wants the remembered steps, or on stiff data a curved
            # valley, which wants a new metric. A long descent takes turns.
            valley = work.factors.stiffness[0] > _STIFF and iteration // _TURN % 3 != 2
            kinked |= learnt and length < 0.01 and value - reached < STALLED_DISTANCE
            if length > 0:
                copy(work.trial, x)
                copy(work.trial_gradient, gradient)
                outdating = value - reached > _OUTDATING_GAIN
                stale |= outdating
                renew = outdating and age >= work.patience
                renew |= reached_soft != soft or (valley and length < 0.3)
                renew |= damping > 0 and length >= 1
                crawls += valley and fresh and length < 0.3
                overreached = valley and fresh and length < 0.1 and distance > 1
                damping = _next_damping(damping, length, overreached)
                value, soft = reached, reached_soft
            else:
                evaluate(state, x, gradient, softness)
                renew = False
        close, moving = abs(distance) < tolerance, length > 0 or learnt
        if moving and pairs < MEMORY and iteration % _ROUND < _ROUND - 1:
            continue
        renew = True
        if moving or kinked:
            # On kinks the prediction is unreliable, so stop only when a whole round gains nothing.
            if last_round - value < max(10 * tolerance, _LEAST_GAIN):
                if damping == 0:
                    return value, True, soft
                damping = 0.0
            last_round = value
        elif close and damping > 0 and stalls < _MAX_STALLS:
            damping = 0.0
        elif close and damping == 0 and pairs <= _TRUSTED_PAIRS:
            trusted = not stale or tolerance >= STALLED_DISTANCE
            if fresh or (trusted and not wants_release(x, gradient, lower, upper, work.held)):
                return value, True, soft
        elif fresh:
            near = abs(distance) * (1 + damping) < STALLED_DISTANCE
            if near or stalls == _MAX_STALLS:
                return value, near, soft
            damping, stalls = 100 * (1 + damping), stalls + 1
    return value, False, soft


@inner
def descend(
    state: State,
    work: Descent,
    x: Floats,
    lower: Floats,
    upper: Floats,
    tolerance: float,
    nearby: bool,
) -> tuple[float, bool]:
    """Move x down until the minimum is predicted within `tolerance`. Equal bounds fix a parameter.

    `nearby` says that the last descent was on the same data, so that its metric may serve.
    Returns the value and whether it converged. x is the point last evaluated.
    """
    for p in range(x.size):
        x[p] = work.start[p] = min(max(x[p], lower[p]), upper[p])
    warm = nearby and work.patience > 0 and resume(work, x, lower, upper)
    softness, returned = FIRST_SOFTNESS, False
    while softness > _LEAST_SOFTNESS:
        work.counts[0] += 1
        value, converged, soft = _settle(state, work, x, lower, upper, tolerance, softness, warm)
        warm = False
        # A soft wall can let the descent out of a basin that the hard one closes.
        if softness < FIRST_SOFTNESS and not returned:
            if evaluate(state, work.start, work.trial_gradient, softness)[0] < value - 1e-3:
                copy(work.start, x)
                returned = True
                continue
            evaluate(state, x, work.gradient, softness)
        if not soft or value == math.inf or LAST_SOFTNESS < softness <= tolerance:
            return value, converged
        if softness > LAST_SOFTNESS:
            softness = max(softness * SHARPENING, LAST_SOFTNESS)
        elif evaluate(state, x, work.trial_gradient, 0.0)[0] < math.inf:
            evaluate(state, x, work.gradient, softness)
            return value, converged
        else:
            softness *= 0.1
    return math.inf, False
