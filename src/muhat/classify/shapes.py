"""Whether two weighted samples have the same shape.

A Kolmogorov-Smirnov test with effective sizes is wrong when the weights depend on the variable.
These χ² tests use each bin's own sum of squared weights, in bins large enough to be Gaussian.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtrc

from muhat.core.arrays import Flags, Floats
from muhat.core.result import UNEXPORTED

# The p-values are asymptotic, so flagging at half of 1% keeps false alarms safely under 1%.
LEVEL = 0.005
_MOST_BINS = 10


@dataclass(frozen=True)
class ShapeTest:
    """`shares` and `errors` have a row for the reference and one for the tested sample."""

    name: str
    chi2: float
    dof: int
    p_value: float
    edges: Floats = field(metadata=UNEXPORTED)
    shares: Floats = field(metadata=UNEXPORTED)
    errors: Floats = field(metadata=UNEXPORTED)


def overall_p_value(p_values: Iterable[float]) -> float:
    """Bonferroni's bound for the smallest; NaN if there were too few events for any test."""
    values = [p_value for p_value in p_values if not np.isnan(p_value)]
    return min(1.0, len(values) * min(values)) if values else np.nan


def split_test(name: str, values: Floats, weights: Floats, held_out: Flags) -> ShapeTest:
    """Whether `held_out` is a random part f of the events: its sums vary by f(1 − f)·Σw²."""
    share = held_out.mean()

    def enough(sums: Floats, squares: Floats) -> bool:
        return bool(
            sums.sum() > 0 and min(share, 1 - share) * sums.sum() ** 2 >= 10 * squares.sum()
        )

    edges, sums, squares = _binned(values, weights, held_out, enough)
    variance = share * (1 - share) * squares.sum(axis=0)
    return _compared(name, sums[1], sums.sum(axis=0), variance, edges, sums, squares)


def data_test(name: str, simulated: Floats, weights: Floats, data: Floats) -> ShapeTest:
    """Counts n against sums m ± √v of the same total. Under one shape, n − m varies by m + nv/m."""

    def enough(sums: Floats, squares: Floats) -> bool:
        return bool(sums.sum() >= 20 and sums[0] > np.sqrt(30 * squares[0]))

    scale = data.size / weights.sum()
    is_data = np.arange(simulated.size + data.size) >= simulated.size
    pooled = (
        np.concatenate([simulated, data]),
        np.concatenate([scale * weights, np.ones(data.size)]),
    )
    edges, sums, squares = _binned(*pooled, is_data, enough)
    variance = sums[0] + sums[1] * squares[0] / sums[0]
    return _compared(name, sums[1], sums[0], variance, edges, sums, squares)


def _binned(
    values: Floats, weights: Floats, second: Flags, enough: Callable[[Floats, Floats], bool]
) -> tuple[Floats, Floats, Floats]:
    """Edges at quantiles, merged until each bin has `enough`; and both samples' Σw and Σw²."""
    levels = np.concatenate([[0, 0.01], np.arange(1, _MOST_BINS) / _MOST_BINS, [0.99]])
    ordered = np.sort(values)
    marks = ordered[(levels * values.size).astype(int)]
    # A value that many events share gets a bin of its own.
    common, repeats = np.unique(marks, return_counts=True)
    after = np.searchsorted(ordered, common[repeats > 1], side="right")
    lows = np.union1d(common, ordered[after[after < values.size]])
    cells = second * lows.size + np.searchsorted(lows, values, side="right") - 1
    sums, squares = (
        np.bincount(cells, w, 2 * lows.size).reshape(2, -1) for w in (weights, weights**2)
    )
    starts = [0]
    for end in range(1, lows.size):
        parts = slice(starts[-1], end), slice(end, None)
        if all(enough(sums[:, part].sum(axis=1), squares[:, part].sum(axis=1)) for part in parts):
            starts.append(end)
    edges = np.append(lows[starts], ordered[-1])
    return edges, np.add.reduceat(sums, starts, axis=1), np.add.reduceat(squares, starts, axis=1)


def _compared(
    name: str,
    seen: Floats,
    shape: Floats,
    variance: Floats,
    edges: Floats,
    sums: Floats,
    squares: Floats,
) -> ShapeTest:
    """χ² of `seen` against the best multiple of `shape`."""
    dof, chi2, totals = seen.size - 1, 0.0, sums.sum(axis=1, keepdims=True)
    if dof:
        scale = (seen * shape / variance).sum() / (shape**2 / variance).sum()
        chi2 = float(((seen - scale * shape) ** 2 / variance).sum())
    totals = np.where(totals > 0, totals, np.nan)
    p_value = float(chdtrc(dof, chi2)) if dof else np.nan
    return ShapeTest(name, chi2, dof, p_value, edges, sums / totals, np.sqrt(squares) / totals)
