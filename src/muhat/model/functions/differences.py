"""Derivatives of a user's function, with steps that suit its units and respect its bounds."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import TypeVar

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.parameters import Parameter, Parameters

T = TypeVar("T")

_ATTEMPTS = 6
# In standard deviations.
_CURVATURE_STEP = 3e-3
_OVER_NOISE = 1000.0  # a rise this many times the noise gives a curvature to 0.3%
# A function whose relative noise is above this is not computed in double precision.
NOISY = 1e-11


class Differences:
    """A step depends only on the point and on `sizes`, so results repeat on any thread."""

    def __init__(self, parameters: Parameters) -> None:
        self._lower, self._upper = parameters.lower.tolist(), parameters.upper.tolist()
        self._steps, self._taken = [0.0] * len(parameters), np.zeros(len(parameters))
        self._learning = True
        self.noise = 0.0  # of the function, in a measure that its term chooses

    @staticmethod
    def in_errors(size: int, noise: float) -> "Differences":
        """For the −ln L of parameters that are about 0 ± 1."""
        differences = Differences(Parameters({str(k): Parameter(0.0) for k in range(size)}))
        differences.noise, differences._learning = noise, False
        differences._steps = [math.sqrt(min(_OVER_NOISE * noise, 2.0))] * size
        return differences

    def settle(self) -> None:
        """Keep the steps found so far as the first guesses from now on."""
        self._learning = False

    def has_effect(self, k: int) -> bool:
        """Whether some step in this parameter changed the function at the start."""
        return self._steps[k] > 0

    def scatter(self, function: Callable[[Floats], Floats], x: Floats, stride: float) -> Floats:
        """The noise of each of a function's values, over `stride` times the steps just learnt."""
        return scatter(function, x, stride * self._taken, np.array([self._lower, self._upper]))

    def _suits(self, ratio: float, x: Floats, k: int, step: float, wide: float) -> bool:
        """Whether a step will do, whose effect is `ratio` times the wanted one."""
        # Only at the start is a parameter without an effect followed far: its unit may be huge.
        reach = max((0.3 if self.noise else 1e-3) * (abs(x[k]) + 1), 30 * self._steps[k])
        wide = 3 if self.noise else wide
        return 1 / wide < ratio < wide or (ratio < 1 and step > reach and not self._learning)

    def _tried(self, function: Callable[[Floats], T], moved: Floats, far: bool) -> T | None:
        """None if the function fails at a point that only the search for a unit would try."""
        try:
            return function(moved)
        except (ArithmeticError, ValueError):
            if self._learning and far:
                return None
            raise

    def _learn(self, k: int, taken: float, ratio: float, power: int) -> None:
        if self._learning and 1e-2 < ratio < 1e2:
            self._steps[k] = self._taken[k] = abs(taken) / ratio ** (1 / power)
        elif self._learning:
            self._taken[k] = abs(taken) if 1 < ratio < math.inf else 0.0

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
            ahead = sign * self._inwards(x, k, step)
            moved[k] = x[k] + ahead
            if (found := self._tried(function, moved, step > 1e-3 * (abs(x[k]) + 1))) is None:
                break
            taken, change = ahead, found
            size = math.sqrt(change.dot(change) / max(len(change), 1))
            if not size < math.inf:
                step, sign = (step, -1.0) if sign > 0 else (step * 1e-3, 1.0)
                continue
            if self._suits(size / wanted, x, k, step, 100):
                break
            step *= min(wanted / (size or 1e-300), 1e4)
        self._learn(k, taken, size / wanted, 1)
        return taken, change

    def parabolas(self, function: Callable[[Floats], float], x: Floats, value: float) -> Floats:
        """For each parameter two offsets, the rises there, then the slope and the curvature."""
        # Large values round coarsely, and need longer steps.
        wanted = max(_CURVATURE_STEP**2, 1e-10 * abs(value))
        if self.noise:
            wanted = max(_CURVATURE_STEP**2, 1e-13 * abs(value), min(_OVER_NOISE * self.noise, 2.0))
        return np.array([self._parabola(function, x, value, k, wanted) for k in range(len(x))]).T

    def _parabola(
        self, function: Callable[[Floats], float], x: Floats, value: float, k: int, wanted: float
    ) -> tuple[float, ...]:
        step, moved = self._first_step(x, k, 1e-4), x.copy()

        def rise(offset: float) -> float:
            moved[k] = x[k] + offset
            found = self._tried(function, moved, step > 1e-3 * (abs(x[k]) + 1))
            return math.inf if found is None else found - value

        for _ in range(_ATTEMPTS * (1 + self._learning)):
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
            elif self._suits(size / wanted, x, k, step, 100):
                break
            else:
                step *= min(math.sqrt(wanted / (size or 1e-300)), 1e2)
        self._learn(k, a, size / wanted, 2)
        return a, b, at_a, at_b, at_a / a - curvature * a / 2, curvature


def scatter(
    function: Callable[[Floats], Floats], x: Floats, steps: Floats, bounds: Floats
) -> Floats:
    """The noise of each of a function's values: what sixth differences leave along a short line.

    Noise is everywhere, unlike a kink, so the quietest of three stretches counts.
    """
    above, below = bounds[1] - x, x - bounds[0]
    steps = steps * (1.5 + np.cos(np.arange(len(x)))) * np.where(above >= below, 0.5, -0.5)
    room = np.maximum(above, below) / 30
    found: list[Floats] = []
    for attempt in range(6):
        places = 9 * len(found) + np.arange(9)
        values = np.array(
            [function(point) for point in x + np.outer(places, steps.clip(-room, room))]
        )
        if (values == values[0]).all() and attempt < 3:
            steps = steps * 30  # they may be shorter than the function's last digit
            continue
        # Independent errors of 1 leave sixth differences of √924.
        noise = np.nan_to_num(
            np.sqrt((np.diff(values, 6, axis=0) ** 2).mean(axis=0) / 924), posinf=0
        )
        found.append(noise)
        if len(found) == 3 or noise.max() < NOISY / 100 * min(np.abs(values).max(), 1e6):
            break
    least: Floats = np.min(found, axis=0)
    return least * (2 if len(found) == 3 else 1)  # the least of three is about half the truth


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
