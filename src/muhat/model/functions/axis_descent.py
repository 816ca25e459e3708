"""The last stretch of a descent, along principal axes that are found anew as it goes."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.fits import Effort, Region
from muhat.model.descent import descend
from muhat.model.functions.custom import custom
from muhat.model.functions.principal_axes import Axes, principal_axes

_MAX_ROUNDS = 8


class AxisMinimum(NamedTuple):
    x: Floats
    value: float
    converged: bool
    axes: Axes
    gradient: Floats | None = None  # at a smooth minimum


def descend_along_axes(
    nll: Callable[[Floats], float], x: Floats, region: Region, held: Flags, effort: Effort
) -> AxisMinimum:
    """The gradient in a `held` parameter is that of its profile, which no rounding of x spoils."""
    (free, bounds, _), value, near = region, nll(x), _within(x, region, 0.0)
    for _ in range(_MAX_ROUNDS):
        # A parameter near a bound keeps an axis of its own, on which that bound can be set.
        apart = held | near
        axes, own = principal_axes(nll, x, free & ~apart, apart), np.flatnonzero(apart)
        lengths = axes.basis[own, np.arange(len(own))]
        room = np.outer([-math.inf, math.inf], np.ones(len(axes.slopes)))
        room[:, : len(own)] = np.where(held[own], 0.0, (bounds[:, own] - x[own]) / lengths)
        moved = partial(_moved, x, axes.basis, np.where(apart, bounds, [[-math.inf], [math.inf]]))
        tolerance = max(effort.tolerance, 10 * axes.noise, 1e-9)
        # Newton's step sees through noise that a line search cannot.
        step = np.clip(-axes.slopes, *room)
        gain = -float(step @ (axes.slopes + step / 2))
        as_predicted = abs(value - nll(moved(step)) - gain) < tolerance + gain / 10
        if as_predicted and gain < min(100 * tolerance, 0.1):
            gradient = np.zeros(len(x))
            gradient[own] = (axes.slopes + step)[: len(own)] / lengths
            return AxisMinimum(moved(step), value - gain, True, axes, gradient)
        if not as_predicted:
            step = _descent(nll, moved, room, Effort(tolerance, -1.0, 0))
        last, value = value, nll(x := moved(step))
        near |= _within(x, region, np.linalg.norm(axes.basis, axis=1))
        if value > last - tolerance and (apart | ~near).all():
            return AxisMinimum(x, value, True, axes)  # on a kink or at a wall
    return AxisMinimum(x, value, False, axes)


def _within(x: Floats, region: Region, reach: Floats | float) -> Flags:
    """The free parameters that are this close to a bound."""
    close: Flags = np.minimum(x - region.bounds[0], region.bounds[1] - x) <= reach
    return region.free & close


def _moved(x: Floats, basis: Floats, bounds: Floats, step: Floats) -> Floats:
    """A step to a bound ends on it, whatever the rounding."""
    ahead = np.clip(x + basis @ step, *bounds)
    for bound in bounds:
        ahead = np.where(np.abs(ahead - bound) < 1e-14 * np.abs(ahead - x), bound, ahead)
    return ahead


def _descent(
    nll: Callable[[Floats], float], moved: Callable[[Floats], Floats], room: Floats, effort: Effort
) -> Floats:
    """The step to the nearest minimum, from an ordinary fit whose parameters are the axes."""
    step, free = np.zeros(room.shape[1]), room[0] < room[1]

    first = nll(moved(step))

    def value(*along: float) -> float:
        step[free] = along
        return nll(moved(step)) - first

    if bounds := {f"u{k}": tuple(ends) for k, ends in enumerate(room.T[free].tolist())}:
        model = custom(value, dict.fromkeys(bounds, 0.0), bounds=bounds)
        origin = model.parameters.start[None]
        step[free] = descend(
            model.assembly, origin, model.data[None], model.region(), effort
        ).points[0]
    return step
