"""CLs+b and CLb from weighted outcomes, be they toys or the terms of an exact sum."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.frequentist.batch import TIE
from muhat.frequentist.records import Histograms

GROUPS = 32  # for the jackknife
_TALLY_BINS, _SHOWN_BINS = 1000, 60


class Tails(NamedTuple):
    """One entry for the observed statistic, then one for each quantile of the background."""

    clsb: Floats
    clb: Floats

    @property
    def cls(self) -> Floats:
        """NaN where no outcome was as extreme."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.minimum(self.clsb / self.clb, 1.0)


class Outcomes:
    """Values of the statistic, with the probability of each under signal and under background."""

    def __init__(self, values: Floats, signal: Floats, background: Floats) -> None:
        order = np.argsort(-values, kind="stable")
        self.values, self.signal, self.background = values[order], signal[order], background[order]

    def tails(self, observed: float, levels: Sequence[float]) -> Tails:
        """P(statistic ≥ q), ties included.

        The q of a level is the most background-like at which CLb has reached it.
        """
        rising, sums = -self.values, np.zeros((2, len(self.values) + 1))
        np.cumsum([self.signal, self.background], axis=1, out=sums[:, 1:])
        total = sums[:, -1:]
        # Weights add up to 1 only on average, so a probability near 1 comes from the other tail.
        wanted = [level if level <= 0.5 else total[1, 0] - (1 - level) for level in levels]
        places = np.minimum(np.searchsorted(sums[1, 1:], wanted), len(rising) - 1)
        edges = np.append(-observed, rising[places])
        direct = sums[:, np.searchsorted(rising, edges + TIE, side="right")]
        large = (direct[0] > 0.5) | np.array([[False], [True]]) & (direct[1] > 0.9)
        return Tails(*np.clip(np.where(large, 1 - (total - direct), direct), 0, 1))

    def edges(self, observed: float) -> Floats:
        """Bins to show, which span the observed value and all but 0.1% at each end."""
        weights = np.cumsum(self.signal + self.background)
        ends = self.values[np.searchsorted(weights, weights[-1] * np.array([1e-3, 1 - 1e-3]))]
        span = np.append(ends, observed)
        return np.histogram_bin_edges(span[np.isfinite(span)], _SHOWN_BINS)

    def histograms(self, edges: Floats) -> Histograms:
        """The end bins take what lies beyond them."""
        inside, weights = np.clip(self.values, edges[0], edges[-1]), (self.signal, self.background)
        return Histograms(edges, *(np.histogram(inside, edges, weights=w)[0] for w in weights))


class Tally:
    """The summed weights of any number of toys, in narrow bins of the statistic.

    The `first` toys place the bins: each starts at one of their values, and holds its ties. So
    does the observed value, whose tails are therefore those of the toys themselves.
    """

    def __init__(self, first: Outcomes, observed: float) -> None:
        self.shown = first.edges(observed)
        marks = np.append(first.values[:: -(-len(first.values) // _TALLY_BINS)], self.shown)
        marks = marks[(marks > observed) | (marks < observed - TIE)]
        self._values = np.unique([-np.inf, observed, *marks])
        self._sums = np.zeros((2, GROUPS, len(self._values)))
        self._counts = np.zeros(GROUPS)

    def add(self, values: Floats, weights: Floats, groups: Ints) -> None:
        """`weights` has a row for the signal and one for the background."""
        bins = np.searchsorted(self._values - TIE, values, side="right") - 1
        for sums, row in zip(self._sums, weights, strict=True):
            np.add.at(sums, (groups, bins), row)
        self._counts += np.bincount(groups, minlength=GROUPS)

    def replicas(self, scale: float) -> list[Outcomes]:
        """All toys, and then all but each group in turn, with their weights times `scale`."""
        whole, toys = self._sums.sum(axis=1), self._counts.sum()
        others = [
            np.maximum(whole - self._sums[:, group], 0) * toys / max(toys - count, 1)
            for group, count in enumerate(self._counts)
        ]
        return [Outcomes(self._values, *(scale * sums)) for sums in (whole, *others)]
