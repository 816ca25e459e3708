"""Derivatives of a user's function, with steps that suit its units and respect its bounds."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.parameters import Parameters

_ATTEMPTS = 6
# In standard deviations.
_CURVATURE_STEP = 3e-3


class Differences:
    """A step depends only on the point and on `sizes`, so results repeat on any thread."""

    def __init__(self, parameters: Parameters) -> None:
        self._lower, self._upper = parameters.lower.tolist(), parameters.upper.tolist()
        self._steps = [0.0] * len(parameters)
        self._learning = True

    def settle(self) -> None:
        """Keep the steps found so far as the first guesses from now on."""
        self._learning = False

    def _first_step(self, x: Floats, k: int, share: float) -> float:
        return (
            max(self._steps[k], 1e-2 * share * abs(x[k]))
            if self._steps[k]
            else share * (abs(x[k]) or 1.0)
        )

    def _inwards(self, x: Floats, k: int, step: float) -> float:
        """A step that floats hold exactly, two of which stay within the bounds."""
        above, below = self._upper[k] - x[k], x[k] - self._lower[k]
        step = max(step, 1e-12 * abs(x[k]))
        if above < 2 * step and max(above, below) > 0:
            step = -min(step, below / 2) if below > above else above / 2
        return float((x[k] + step) - x[k]) or step

    def changes(
        self, function: Callable[[Floats], Floats], x: Floats, k: int, wanted: float
    ) -> tuple[float, Floats]:
        """A step in x[k], and `function` there, a vector of changes of rms size about `wanted`."""
        step, moved, sign = self._first_step(x, k, 1e-7), x.copy(), 1.0
        for _ in range(_ATTEMPTS):
            taken = sign * self._inwards(x, k, step)
            moved[k] = x[k] + taken
            change = function(moved)
            size = math.sqrt(change.dot(change) / max(len(change), 1))
            if not size < math.inf:
                step, sign = (step, -1.0) if sign > 0 else (step * 1e-3, 1.0)
                continue
            if wanted / 100 < size < 100 * wanted or (
                size < wanted and step > 1e-3 * (abs(x[k]) + 1)
            ):
                break
            step *= min(wanted / (size or 1e-300), 1e4)
        if self._learning and wanted / 100 < size < 100 * wanted:
            self._steps[k] = abs(taken) * wanted / size
        return taken, change

    def parabolas(self, function: Callable[[Floats], float], x: Floats, value: float) -> Floats:
        """For each parameter two offsets, the rises there, then the slope and the curvature."""
        # Large values round coarsely, and need longer steps.
        wanted = max(_CURVATURE_STEP**2, 1e-10 * abs(value))
        return np.array([self._parabola(function, x, value, k, wanted) for k in range(len(x))]).T

    def _parabola(
        self, function: Callable[[Floats], float], x: Floats, value: float, k: int, wanted: float
    ) -> tuple[float, ...]:
        step, moved = self._first_step(x, k, 1e-4), x.copy()

        def rise(offset: float) -> float:
            moved[k] = x[k] + offset
            return function(moved) - value

        for _ in range(_ATTEMPTS):
            a = self._inwards(x, k, step)
            b = -a if self._lower[k] <= x[k] - a <= self._upper[k] else 2 * a
            at_a, at_b = rise(a), rise(b)
            if b == -a and math.isfinite(at_a) != math.isfinite(at_b):
                a, at_a = (a, at_a) if math.isfinite(at_a) else (b, at_b)
                b, at_b = 2 * a, rise(2 * a)
            curvature = 2 * (at_b / b - at_a / a) / (b - a)
            size = abs(curvature) * a * a
            if not size < math.inf:
                step *= 1e-2
            elif wanted / 300 < size < 100 * wanted or (
                size < wanted and step > 1e-3 * (abs(x[k]) + 1)
            ):
                break
            else:
                step *= min(math.sqrt(wanted / (size or 1e-300)), 1e2)
        if self._learning and wanted / 300 < size < 100 * wanted:
            self._steps[k] = abs(a) * math.sqrt(wanted / size)
        return a, b, at_a, at_b, at_a / a - curvature * a / 2, curvature


def cross_derivatives(
    function: Callable[[Floats], float], x: Floats, value: float, parabolas: Floats, *, exact: bool
) -> Floats:
    """The Hessian around its diagonal. `exact` doubles the calls to cancel the leading error."""
    offsets, rises, hessian = parabolas[:2], parabolas[2:4], np.diag(parabolas[5])
    for i, j in combinations(range(len(x)), 2):
        found = []
        for side in range(1 + exact):
            moved, (a, b) = x.copy(), offsets[side, [i, j]]
            moved[i], moved[j] = x[i] + a, x[j] + b
            found.append((function(moved) - value - rises[side, i] - rises[side, j]) / (a * b))
        finite = [entry for entry in found if math.isfinite(entry)]
        hessian[i, j] = hessian[j, i] = sum(finite) / max(len(finite), 1)
    return hessian


def hessian_from_gradients(
    gradient: Callable[[Floats], Floats], x: Floats, here: Floats, steps: Floats, upper: Floats
) -> Floats:
    """`here` is the gradient at x. A step goes backwards from a bound or an undefined point."""
    ahead = x + np.where(x + steps > upper, -steps, steps)
    steps, points = ahead - x, x + np.diag(ahead - x)
    rows = (np.array([gradient(point) for point in points]) - here) / steps[:, None]
    if not np.isfinite(rows).all():
        for k in np.flatnonzero(~np.isfinite(rows).all(axis=1)):
            points[k, k] = x[k] - steps[k]
            rows[k] = (gradient(points[k]) - here) / (points[k, k] - x[k])
    return (rows + rows.T) / 2


def made_positive(hessian: Floats) -> Floats:
    """The same axes, with each curvature's size."""
    scale = np.sqrt(np.abs(hessian.diagonal()))
    scale = np.outer(*[np.where(scale > 0, scale, 1.0)] * 2)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian / scale))
    return (vectors * np.abs(values)) @ vectors.T * scale
