"""The end of a confidence interval: the farthest value whose p-value exceeds α.

The p-value may be noisy, and at low counts it jumps and need not fall steadily. So it is found
on a whole window of values at once, and the window closes in on those still undecided.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.toys.weighted import spread

_DECIDED = 2.5  # standard deviations between a p-value and α
_MAX_ROUNDS, _MAX_WIDENINGS = 40, 14


class End(NamedTuple):
    distance: float
    error: float


class Windows(NamedTuple):
    """`points` in a window; toys in the first round and at most; the relative error to reach."""

    points: int
    first_toys: int
    most_toys: int
    precision: float


def farthest_accepted(
    p_values: Callable[[Floats, int], Floats],
    alpha: float,
    guess: float,
    room: float,
    plan: Windows,
) -> End:
    """`p_values(distances, toys)` tests values at those distances, up to `room`, from the fit.

    It gives a row for each replica of the toys, or a single row if it is exact.
    """
    near, far, toys, widenings = 0.4 * guess, min(1.6 * guess, room), plan.first_toys, 0
    for _ in range(_MAX_ROUNDS):
        distances = np.linspace(near, far, plan.points)
        replicas = p_values(distances, toys)
        found, margins = replicas[0], _DECIDED * spread(replicas)
        accepted = np.flatnonzero(found - margins > alpha)
        possible = np.flatnonzero(found + margins > alpha)
        width = far - near
        if found[-1] > alpha and far < room:
            if (widenings := widenings + 1) > _MAX_WIDENINGS:
                return End(room, 0.0)
            near = distances[max(accepted, default=0)]
            far = min(far + widenings * 1.5 * width, room)
        elif not (found > alpha).any() and near > 0:
            near, far = max(near - 1.5 * width, 0.0), distances[max(possible, default=0) :][:2][-1]
        else:
            end = _crossing(distances, replicas, alpha)
            shortfall = end.error / (plan.precision * max(end.distance, 1e-3 * guess))
            step = distances[1] - distances[0]
            inner = distances[accepted[-1]] if len(accepted) else max(near - step, 0.0)
            outer = np.append(distances, min(far + step, room))[max(possible, default=0) + 1]
            closes = outer - inner < 0.6 * width
            # A first window is too coarse to show whether the p-value jumps inside a step.
            fine = step < 5 * plan.precision * end.distance or not closes
            hopeless = not closes and toys == plan.most_toys
            if (shortfall <= 1 and fine) or end == (room, 0) or hopeless:
                return end
            # A window that stays as it is keeps its toys.
            near, far = (inner, outer) if closes or inner < near or outer > far else (near, far)
            toys = min(math.ceil(toys * min(max(1.2 * shortfall**2, 1.0), 5)), plan.most_toys)
    return _crossing(distances, replicas, alpha)


def _crossing(distances: Floats, replicas: Floats, alpha: float) -> End:
    """Its error is the spread over the replicas, plus that of interpolating a jump."""
    found, places = replicas[0], _places(replicas, alpha)
    falls, cell = np.diff(found), int(places[0])
    jump = 0.0
    if cell < len(falls) and found[cell] > alpha:
        beside = np.concatenate([falls[max(cell - 1, 0) : cell], falls[cell + 1 : cell + 2]])
        jump = min(abs(1 - beside.mean() / falls[cell]), 1.0)
    error = math.hypot(float(spread(places)), jump / math.sqrt(12)) * (distances[1] - distances[0])
    return End(float(np.interp(places[0], np.arange(len(distances)), distances)), float(error))


def _places(curves: Floats, alpha: float) -> Floats:
    """Where each row last falls through α, in steps from its start."""
    above, last = curves > alpha, curves.shape[1] - 1
    cells = last - above[:, ::-1].argmax(axis=1)
    rows = np.arange(len(curves))
    inside, outside = curves[rows, cells], curves[rows, np.minimum(cells + 1, last)]
    shares = (inside - alpha) / np.where(inside > outside, inside - outside, np.inf)
    return np.where(above.any(axis=1), cells + shares, 0.0)
