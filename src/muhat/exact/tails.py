"""The probability of n or more events, in logarithms, for a known or an uncertain mean.

Each is an integral of a log-concave function. Both tails are integrated, so that each keeps its
relative accuracy however small it is. SciPy's incomplete gamma and beta functions underflow, and
the first loses digits beyond 4.5σ for a million events or more.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, xlogy

from muhat.core.arrays import Floats
from muhat.exact.normal import log_p_to_z

LogDensity = Callable[[Floats], Floats]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(96)
_NEGLIGIBLE = 45.0  # in the logarithm, below the peak


class PoissonTails(NamedTuple):
    """ln P(N < n) and ln P(N ≥ n)."""

    log_fewer: float
    log_at_least: float

    @property
    def z(self) -> float:
        """The one-sided significance of P(N ≥ n); negative for a deficit."""
        if self.log_at_least <= self.log_fewer:
            return log_p_to_z(self.log_at_least)
        return -log_p_to_z(self.log_fewer)


_CERTAIN = PoissonTails(-math.inf, 0.0)


def poisson_tails(count: float, mean: float) -> PoissonTails:
    """P(N ≥ n | m) = ∫₀ᵐ Gamma(t; n) dt."""
    if count == 0:
        return _CERTAIN
    density = _log_gamma_density(count)
    fewer = _log_integral(density, mean, _far_above(max(count, mean)))
    return _normalised(fewer, _log_integral(density, 0, mean))


def gamma_poisson_tails(count: float, shape: float, rate: float) -> PoissonTails:
    """The mean is Gamma(shape, rate): P(N ≥ n) = I_x(n, shape), with x = 1/(1 + rate)."""
    if count == 0:
        return _CERTAIN
    peak = math.log(count / shape)
    share = count / (count + shape)

    def density(log_odds: Floats) -> Floats:
        """The beta density of ln(x/(1 − x)), relative to its peak."""
        step = log_odds - peak
        softplus = np.logaddexp(math.log(shape / (count + shape)), math.log(share) + step)
        near = np.log1p(share * np.expm1(np.clip(step, -1, 1)))
        return count * step - (count + shape) * np.where(np.abs(step) < 1, near, softplus)

    cut = -math.log(rate)
    fewer = _log_integral(density, cut, max(cut, peak), max(cut, peak) + 60)
    return _normalised(fewer, _log_integral(density, min(cut, peak) - 60, min(cut, peak), cut))


def gaussian_poisson_tails(count: float, mean: float, width: float) -> PoissonTails:
    """The mean m is Gaussian, cut at zero: P(N ≥ n) = ∫ Gamma(t; n) P(m > t) dt."""
    if count == 0:
        return _CERTAIN
    density = _log_gamma_density(count)
    negative = log_ndtr(-mean / width)

    def fewer(t: Floats) -> Floats:
        below = log_ndtr((t - mean) / width)
        return density(t) + below + xlogy(1, -np.expm1(np.minimum(negative - below, 0)))

    def at_least(t: Floats) -> Floats:
        return density(t) + log_ndtr((mean - t) / width)

    step = (max(mean - 8 * width, 0), mean, mean + 8 * width)
    edges = (0, *step, _far_above(max(count, step[-1])))
    return _normalised(_log_integral(fewer, *edges), _log_integral(at_least, *edges))


def _log_gamma_density(shape: float) -> LogDensity:
    """ln Gamma(t; shape), relative to its value at t = shape so that large counts keep digits."""
    return lambda t: xlogy(shape - 1, t / shape) - (t - shape)


def _far_above(mean: float) -> float:
    return mean + 50 * math.sqrt(mean) + 50


def _normalised(fewer: float, at_least: float) -> PoissonTails:
    odds = at_least - fewer
    return PoissonTails(-float(np.logaddexp(0, odds)), -float(np.logaddexp(0, -odds)))


def _log_integral(log_density: LogDensity, *edges: float) -> float:
    """ln ∫ exp(log_density), for a concave function that is smooth between `edges`."""
    pieces = [_log_piece(log_density, low, high) for low, high in pairwise(edges) if low < high]
    return float(np.logaddexp.reduce([-math.inf, *pieces]))


def _log_piece(log_density: LogDensity, low: float, high: float) -> float:
    """Zoom in on the part that matters, and apply Gauss-Legendre quadrature there."""
    for _ in range(40):
        grid = np.linspace(low, high, 65)
        values = log_density(grid)
        first, last = np.flatnonzero(values >= values.max() - _NEGLIGIBLE)[[0, -1]]
        low, high = grid[max(first - 1, 0)], grid[min(last + 1, 64)]
        if last - first > 32:
            break
    half = (high - low) / 2
    values = log_density(low + half * (1 + _NODES))
    top = values.max()
    if top == -math.inf or half == 0:
        return -math.inf
    return float(top + math.log(half) + math.log(_WEIGHTS @ np.exp(values - top)))
