"""CLs from saddle points, which is right where the formulas' single width of the estimate is not.

The formulas fail most after a deficit, if the signal is uncertain: q̃ then changes with the
signal's auxiliary data, which the background's toys and the signal's spread differently.
"""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from muhat.core.arrays import Floats
from muhat.core.records import BAND
from muhat.fitting.profile import restarting
from muhat.frequentist.calculators.problem import Problem
from muhat.frequentist.calculators.saddle_points import (
    Fits,
    NoSaddle,
    Saddle,
    Saddles,
    settled_mean,
)
from muhat.frequentist.exclusion import Tails

# The observed data, and those this many standard deviations above the background's median.
ROWS: tuple[float | None, ...] = (None, *BAND)
# A shift of a limit that leaves room for the steps of a count within 5%.
MOST_SHIFT = 0.03
# Below this root of the statistic the two fits nearly agree, and the formulas are kept.
_LEAST_ROOT = 0.2
_CERTAIN = 4.0  # an excess of this many standard deviations makes CLb one
_MOST_STEPS, _LARGEST_STEP, _LAST_STEP = 8, 0.3, 0.025  # in ln μ


class _Test(NamedTuple):
    """CLs+b and CLb are Φ(−z) of the `depths`. A depth without a saddle is the formulas'."""

    depths: tuple[float, float]
    saddles: tuple[Saddle | None, Saddle | None] = (None, None)

    @property
    def log_cls(self) -> float:
        return float(log_ndtr(-self.depths[0]) - log_ndtr(-self.depths[1]))


class Corrected:
    """For signals up to about `largest`. `limit` and `tails` may raise NoSaddle."""

    def __init__(self, problem: Problem, largest: float) -> None:
        self._calculator, self._saddles = problem.asymptotics, Saddles(problem, largest)
        self._null = problem.truth(0.0)

    def limit(self, row: float | None, cl: float, value: float) -> tuple[float, float, float]:
        """A row's limit, the relative shift of it that bending suggests, and that shift's margin.

        From the formulas' `value`, by Newton's method for ln CLs against ln μ with their slope.
        """
        for _ in range(_MOST_STEPS):
            here, beyond = (self._formulas(row, value, step).log_cls for step in (0.0, 1e-4))
            if not (slope := (beyond - here) / 1e-4) < 0:
                break
            test = self._test(row, value)
            step = (math.log1p(-cl) - test.log_cls) / slope
            value *= math.exp(min(max(step, -_LARGEST_STEP), _LARGEST_STEP))
            if abs(step) < _LAST_STEP:
                return value, *settled_mean(partial(self._bends, row, test, slope), MOST_SHIFT)
        raise NoSaddle

    def tails(self, value: float) -> Tails:
        depths = np.array([self._test(row, value).depths for row in ROWS])
        return Tails(*np.exp(log_ndtr(-depths.T)))

    def trace(self, values: Floats) -> Floats:
        """Rows of (μ, the observed CLs, its band), for the values that have saddle points."""
        rows = []
        for value in values.tolist():
            with suppress(NoSaddle):
                rows.append([value, *self.tails(value).cls])
        return np.reshape(rows, (-1, 1 + len(ROWS)))

    def _bends(self, row: float | None, test: _Test, slope: float, copies: int) -> Floats:
        """The relative shift of the limit that each noisy copy of the saddle points suggests."""
        signal, background = (
            self._saddles.bends(saddle, copies) if saddle else np.zeros(1)
            for saddle in test.saddles
        )
        # The background's bending changes CLb of the observed data, but moves a quantile.
        rates = _hazard(test.depths[0]), _hazard(test.depths[1 if row is None else 0])
        return (rates[0] * signal - rates[1] * background) / -slope

    def _formulas(self, row: float | None, value: float, step: float = 0.0) -> _Test:
        """At `value` times 1 + `step`, to first order."""
        calculator = self._calculator
        root, slope = restarting(lambda: calculator.background.root_statistic(value))
        separation = root + step * value * slope
        if row is not None:
            return _Test((separation - row, -row))
        root, slope = restarting(lambda: calculator.root_statistic(value))
        deficit = calculator.deficit(root + step * value * slope, separation)
        return _Test((deficit, deficit - separation))

    def _test(self, row: float | None, value: float) -> _Test:
        formulas, calculator = self._formulas(row, value), self._calculator
        signal_depth, depth = formulas.depths
        if min(signal_depth, signal_depth - depth) < _LEAST_ROOT:
            return formulas
        truth, background = restarting(lambda: calculator.observed.at(value)), None
        if row is None:
            best = calculator.observed.best
            statistic, fits = 2 * (truth.value - best.value), Fits(best.x, truth.x)
            if depth > -_CERTAIN:
                background = self._saddles.reaching(self._null, statistic, fits)
        else:
            held = restarting(lambda: calculator.background.at(value)).x
            background = self._saddles.at_depth(self._null, -row, Fits(self._null, held))
            statistic, fits = background.statistic, background.slope.fits
        signal = self._saddles.reaching(truth.x, statistic, fits)
        return _Test((signal.z, background.z if background else depth), (signal, background))


def _hazard(z: float) -> float:
    """−d ln Φ(−z)/dz."""
    return math.exp(-z * z / 2 - log_ndtr(-z)) / math.sqrt(2 * math.pi)
