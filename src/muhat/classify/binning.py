"""The bins of the score that give the best expected limit."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import brentq

from muhat.classify.events import LabelledEvents
from muhat.classify.performance import CutYields, candidate_cuts
from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InferenceError

_CANDIDATES = 25  # of each of the two kinds
_EXCLUDED = 1.959964**2  # the Asimov q at the median 95% CLs limit
_WORTHWHILE = 0.01  # a smaller gain in the limit is mostly noise of the simulation


def best_edges(
    scores: Floats,
    events: LabelledEvents,
    limit_of: Callable[[Floats], float],
    *,
    min_events: float,
    max_bins: int,
    refine: bool,
) -> Floats:
    """The lower edges of the fewest bins whose `limit_of` is within 1% of the best one found.

    Bins add up in q while only simulation statistics count, so dynamic programming finds the best
    edges for each number of them. With systematics, `refine` then moves one edge at a time.
    """
    cuts = candidate_cuts(scores, events.classes == 0, _CANDIDATES)
    low, high = np.indices((cuts.size + 1, cuts.size + 1))
    s, b, variance, allowed = CutYields(scores, events, cuts).between(low, high, min_events)
    allowed &= low < high
    if not allowed[0, -1]:
        raise InferenceError(
            f"The background has fewer than {min_events:g} effective simulated events in all. "
            "Simulate more, or lower min_events."
        )

    def gains(mu: float) -> Floats:
        table = np.full(allowed.shape, -np.inf)
        table[allowed] = _exclusion(mu * s[allowed], b[allowed], variance[allowed])
        return table

    def surplus(log_mu: float) -> float:
        return max(q for q, _ in _partitions(gains(np.exp(log_mu)), max_bins)) - _EXCLUDED

    # No binning excludes less than one event, and any excludes far more than the background.
    bracket = np.log(np.array([1, 100 * (1 + b[0, -1] + np.sqrt(variance[0, -1]))]) / s[0, -1])
    mu = np.exp(brentq(surplus, *bracket, xtol=0.01))
    options = [(limit_of(cuts[starts]), starts) for _, starts in _partitions(gains(mu), max_bins)]
    least = min(limit for limit, _ in options)
    limit, starts = next(pair for pair in options if pair[0] <= least * (1 + _WORTHWHILE))
    for step in (4, 2, 1) * refine:
        for i, shift in ((i, shift) for i in range(1, starts.size) for shift in (-step, step)):
            moved = np.clip(starts + shift * (np.arange(starts.size) == i), 0, cuts.size)
            if allowed[moved, np.append(moved[1:], cuts.size)].all():
                trial = limit_of(cuts[moved])
                if trial < limit * (1 - _WORTHWHILE / 4):
                    limit, starts = trial, moved
    return cuts[starts]


def _exclusion(s: Floats, b: Floats, variance: Floats) -> Floats:
    """A bin's q for data equal to b, with its background fitted under a Gaussian constraint."""
    half = (s + b - variance) / 2
    root = np.sqrt(half**2 + b * variance)
    fitted = np.where(half > 0, half + root, b * variance / (root + abs(half)))
    excess = fitted / b - 1
    return np.asarray(2 * b * (excess - np.log1p(excess)) + variance * (b / fitted - 1) ** 2)


def _partitions(gains: Floats, max_bins: int) -> Iterator[tuple[float, Ints]]:
    """For one bin, two bins...: the largest sum of gains[start, end], and those bins' starts."""
    best, paths = gains[0], np.zeros((len(gains), 1), dtype=np.int64)
    for _ in range(max_bins):
        if np.isfinite(best[-1]):
            yield float(best[-1]), paths[-1]
        totals = best[:, None] + gains
        last = totals.argmax(axis=0)
        best, paths = totals.max(axis=0), np.column_stack([paths[last], last])
