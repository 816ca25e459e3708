"""The two rules that exclude a signal, CLs and CLs+b, and the limits that the formulas give."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from muhat.core.arrays import Floats
from muhat.fitting.profile import restarting
from muhat.frequentist.calculators.asymptotic import Asymptotics
from muhat.toys.weighted import Distribution

# In units of the median limit: CLs+b is not followed closer to zero than this.
NEAR_ZERO = 0.02


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The observed limit, then one for each quantile. Zero means that every signal is excluded."""

    calculation: str
    values: Floats
    errors: Floats | None = None
    gaps: tuple[tuple[float, float], ...] = ()  # excluded stretches below the observed limit
    toys: int = 0
    failed: int = 0
    seed: int | None = None
    # Rows of (μ, the observed CLs or CLs+b), and of (μ, the same at each quantile).
    curve: Floats | None = None
    expected_curves: Floats | None = None
    trace: Callable[[Floats], Floats] | None = None
    notes: tuple[str, ...] = ()
    reason: str | None = None


class Tails(NamedTuple):
    """With an entry for the observed statistic, then one for each quantile of the background."""

    clsb: Floats
    clb: Floats

    @property
    def cls(self) -> Floats:
        """NaN where no outcome was as extreme."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.minimum(self.clsb / self.clb, 1.0)


def tails_of(
    distribution: Distribution,
    threshold: float,
    levels: Sequence[float],
    allowance: Callable[[float], float],
) -> Tails:
    """By (replica, entry), for weights under the signal and under the background.

    A level's statistic is the most background-like at which CLb has reached it, less `allowance`.
    """
    quantiles = [distribution.quantile(level, hypothesis=1) for level in levels]
    thresholds = [np.array(threshold), *(each - allowance(float(each[0])) for each in quantiles)]
    return Tails(*np.transpose([distribution.tails(each) for each in thresholds]))


class Rule(NamedTuple):
    """A signal is excluded where CLs (if `modified`) or CLs+b is below 1 − `cl`."""

    modified: bool
    cl: float

    def probability(self, tails: Tails) -> Floats:
        return tails.cls if self.modified else tails.clsb

    def excess(self, probability: Floats) -> Floats:
        """Positive where excluded, in standard deviations, which are nearly linear in μ."""
        share = 0.5 if self.modified else 1.0
        clipped = np.clip(np.nan_to_num(probability), 1e-15, 1 - 1e-9)
        return np.asarray(ndtri(share * (1 - self.cl)) - ndtri(share * clipped))


def asymptotic_clsb(calculator: Asymptotics, cl: float, levels: Sequence[float]) -> Floats:
    """The classical limits: observed, and at quantiles of the background."""
    z, observed, background = float(ndtri(cl)), calculator.observed, calculator.background

    def excess(value: float) -> float:
        roots = calculator.root_statistic(value)[0], background.root_statistic(value)[0]
        return calculator.deficit(*roots) - z

    def compute() -> Floats:
        reaches = [z + float(ndtri(level)) for level in levels]
        band = [background.crossing(reach) if reach > 0 else 0.0 for reach in reaches]
        # With the estimate at its bound the statistic's distribution changes, and the limit falls.
        upper = observed.crossing(z)
        if observed.estimate > 0 or math.isinf(upper):
            return np.array([upper, *band])
        lower = 1e-3 * max(upper, observed.scale)
        if upper <= lower or excess(lower) >= 0:
            return np.array([0.0, *band])
        return np.array([brentq(excess, lower, 1.01 * upper, xtol=1e-7 * upper), *band])

    return restarting(compute, observed.basins)
