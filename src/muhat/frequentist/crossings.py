"""The limits that a pool of toys gives: where CLs, or CLs+b, last falls through 1 − cl."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from muhat.core.arrays import Floats
from muhat.frequentist.pool import Pool
from muhat.frequentist.rules import Rule

OBSERVED, EXPECTED = slice(1), slice(1, None)  # rows of a pool's tails
# An error of `Rule.excess` above this means that hardly any toy reached the tail.
_LARGEST_ERROR = 0.5
DECIDED = 2.0  # in errors


def crossings(pool: Pool, rule: Rule) -> tuple[Floats, Floats]:
    """The observed limit and those of the pool's levels, and their errors.

    An error comes from shifting the curve by its own, so it sees a bump that nearly crosses.
    """
    values, (excess, error) = pool.plan.values, _excess(pool, rule)
    shift = DECIDED * np.fmin(error, _LARGEST_ERROR)
    limits, high, low = (
        np.array([_crossing(values, curve) for curve in excess + sign * shift])
        for sign in (0, -1, 1)
    )
    return limits, np.abs(high - low) / (2 * DECIDED)


def curves(pool: Pool, rule: Rule, rows: slice) -> Floats:
    return np.vstack([pool.plan.values, rule.probability(pool.tails)[0, rows]]).T


def allowed_values(pool: Pool, rule: Rule, errors: float = 0.0) -> Floats:
    """The tested values that the observed data allow, or would within a number of `errors`."""
    (excess, *_), (error, *_) = _excess(pool, rule)
    return np.asarray(pool.plan.values[(excess < errors * error) & (error < _LARGEST_ERROR)])


def excluded_values(pool: Pool, rule: Rule) -> Floats:
    """Those that they clearly exclude."""
    (excess, *_), (error, *_) = _excess(pool, rule)
    return np.asarray(pool.plan.values[(excess > 2 * DECIDED * error) & (error > 0)])


def _excess(pool: Pool, rule: Rule) -> tuple[Floats, Floats]:
    return pool.estimate(lambda tails: rule.excess(rule.probability(tails)))


def _crossing(values: Floats, excess: Floats) -> float:
    """Where a curve last rises through zero; beyond its ends, a straight line's guess at it."""
    allowed = np.flatnonzero(excess < 0)
    if len(allowed) and (last := int(allowed[-1])) < len(values) - 1:
        near = slice(max(last - 1, 0), last + 3)
        fine = np.linspace(values[last], values[last + 1], 33)
        return float(np.interp(0, PchipInterpolator(values[near], excess[near])(fine), fine))
    end, inner = (-1, -2) if len(allowed) else (0, 1)
    slope = (excess[end] - excess[inner]) / (values[end] - values[inner])
    reach = 2 * (values[-1] - values[0])
    step = min(abs(excess[end]) / slope, reach) if slope > 0 else reach
    return float(values[end] + (step if end else -step))
