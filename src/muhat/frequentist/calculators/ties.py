"""Keep the toys that tie with the data in the tail, where few events make the statistic discrete.

Toys redraw the data that measure the nuisances, which smears each value of a discrete statistic.
The toys are drawn around the observed measurements, so the observed value always sits in the
middle of its smear, and half of its ties drop out of the tail however small the uncertainty. That
is a mid-p value, which undercovers. The cure is to lower the threshold by the whole smear, but by
no more than half an event is worth. validation/coverage_low_counts.py checks the constants.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.model.model import Model

_WHOLE_SMEAR = 3.0  # in standard deviations
_HARMONICS = np.arange(1, 4)
_SAMPLED_BINS = 32
_LEAST_MEAN = 1e-12


class Ties(NamedTuple):
    """All in units of the statistic, apart from `lumpiness`.

    smear: its standard deviation through the data that measure the nuisances.
    step: its change for one event.
    lumpiness: 1 if it takes evenly spaced values; near 0 if unlike bins fill in the steps.
    """

    smear: float = 0.0
    step: float = 0.0
    lumpiness: float = 0.0

    @property
    def allowance(self) -> float:
        """How far the threshold is lowered."""
        return min(_WHOLE_SMEAR * self.smear, self.lumpiness * self.step / 2)

    @property
    def ripple(self) -> float:
        """How far the smeared steps can move a threshold from that of a smooth distribution."""
        blur = min(math.pi * self.smear / self.step, 10.0) if self.step else 0.0
        return self.lumpiness * self.step / 2 * math.exp(-2 * blur**2)


def ties_of(model: Model, data: Floats, free: Floats, held: Floats, tested: Sequence[int]) -> Ties:
    """For 2 ln L(free)/L(held), where the fit `held` fixes the `tested` parameters."""
    unprofiled = held.copy()
    unprofiled[list(tested)] = free[list(tested)]
    points = np.array([free, held, unprofiled])
    heights = model.evaluate_each(points, data[None])[0]
    cells = model.cells(points)
    try:
        means = np.array([cells.asimov(x)[cells.is_count] for x in points])
    except InferenceError:  # a custom likelihood need not say what it expects
        return Ties()
    at_free, at_held, at_unprofiled = np.maximum(means, _LEAST_MEAN)
    signal = np.abs(at_held - at_unprofiled)
    # Half an event is shared out like the signal, and the statistic's slope is taken half way.
    quarter, gap = signal / max(4 * signal.sum(), _LEAST_MEAN), at_held - at_free
    midway = at_free + np.sign(gap) * np.minimum(quarter, np.abs(gap) / 2)
    if not free[list(tested)].any():  # the estimate stays at zero until the data pass the fit
        midway = np.maximum(at_free, np.minimum(quarter, at_held / 2))
    return ties_from(
        2 * (heights[2] - heights[0]),
        cells.placed(data)[cells.is_count],
        signal,
        2 * np.log(at_held / midway),
        2 * np.log(at_held / at_unprofiled),
    )


def ties_from(pull: float, counts: Floats, shares: Floats, steps: Floats, direct: Floats) -> Ties:
    """`pull` is the part of the statistic that comes from moving the nuisances.

    One more event in a bin changes the statistic by its entry in `steps`, or in `direct` if the
    nuisances are held. Bins matter in proportion to their `shares`.
    """
    usable = shares * (direct != 0)
    if not usable.sum() > 0:
        return Ties()
    places = (np.arange(_SAMPLED_BINS) + 0.5) / _SAMPLED_BINS * usable.sum()
    bins, repeats = np.unique(np.searchsorted(np.cumsum(usable), places), return_counts=True)
    # The characteristic function of the counts' sum, at the frequencies of a bin's steps, is the
    # chance that the other bins keep the statistic on those steps. Its root leaves a margin.
    filled = counts > 0
    phases = 2 * np.pi * np.multiply.outer(_HARMONICS[:, None] / direct[bins], direct[filled])
    kept = np.sqrt(np.exp((np.cos(phases) - 1) @ counts[filled]).mean(axis=0))
    sizes = repeats * np.abs(steps[bins]) / _SAMPLED_BINS
    step = float(sizes.sum())
    smear = 2 * math.sqrt(max(pull, 0.0)) if pull < math.inf else math.inf
    return Ties(smear, step, float(sizes @ kept) / step if step else 0.0)
