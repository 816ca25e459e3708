"""How well scores separate weighted events: AUC, curves against the cut, ranking and rounds."""

from dataclasses import dataclass

import numpy as np

from muhat.classify.estimators import staged_outputs
from muhat.classify.events import LabelledEvents
from muhat.classify.scoring import Scorer
from muhat.core.arrays import Flags, Floats, Ints
from muhat.exact.on_off import z_profile

MIN_EVENTS = 25.0  # effective simulated background events behind a cut or a bin


@dataclass(frozen=True)
class Cuts:
    """What passes score ≥ cut: arrays for a curve, or numbers for one cut."""

    cut: Floats
    signal: Floats
    background: Floats
    background_error: Floats
    efficiency: Floats
    background_efficiency: Floats
    purity: Floats
    significance: Floats


@dataclass(frozen=True)
class Importance:
    variable: str
    auc_loss: float
    auc_alone: float


@dataclass(frozen=True)
class Rounds:
    rounds: Ints
    train_auc: Floats
    test_auc: Floats


def area(scores: Floats, signal: Flags, weights: Floats) -> tuple[float, float]:
    """The AUC, P(signal scores higher) with ties as half, and its error by DeLong's method."""
    order = np.argsort(scores)
    scores, signal, weights = scores[order], signal[order], weights[order]
    starts = np.flatnonzero(np.concatenate([[True], scores[1:] != scores[:-1]]))
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = [part / part.sum() for part in (weights * signal, weights * ~signal)]
    s, b, s2, b2 = (np.add.reduceat(w**power, starts) for power in (1, 2) for w in shares)
    beaten, beating = np.cumsum(b) - b / 2, 1 - np.cumsum(s) + s / 2
    auc = float(s @ beaten)
    return auc, float(np.sqrt(s2 @ (beaten - auc) ** 2 + b2 @ (beating - auc) ** 2))


def candidate_cuts(scores: Floats, signal: Flags, count: int) -> Floats:
    """Cuts from the lowest score up: even in the signal, and geometric in the background's tail."""
    signals, backgrounds = np.sort(scores[signal]), np.sort(scores[~signal])
    even = signals[np.linspace(0, signals.size, count, endpoint=False).astype(int)]
    tail = backgrounds[-np.geomspace(1, backgrounds.size, count).round().astype(int)]
    return np.unique(np.concatenate([even, tail]))


def histograms(bins: Ints, count: int, classes: Ints, weights: Floats, kinds: int) -> Floats:
    """The sums of weights, by class and bin."""
    sums = np.bincount(classes * count + bins, weights, kinds * count)
    return sums.astype(float).reshape(kinds, count)


class CutYields:
    """Yields and variances of each class at or above each cut, and a last column of zeros."""

    def __init__(self, scores: Floats, events: LabelledEvents, cuts: Floats) -> None:
        bins, counts = np.searchsorted(cuts, scores, side="right") - 1, np.bincount(events.classes)
        self.yields, self.variances = (
            histograms(bins, cuts.size + 1, events.classes, weights, counts.size)[:, ::-1].cumsum(
                axis=1
            )[:, ::-1]
            for weights in (events.weights, events.weights**2)
        )
        self._one_event = self.variances[:, 0] / counts

    def between(
        self, low: Ints, high: Ints, min_events: float
    ) -> tuple[Floats, Floats, Floats, Flags]:
        """Signal, background and its variance from cut `low` to `high`, and whether to trust them.

        A background that has run out of events there still adds the variance of one.
        """
        signal, *others = (row[low] - row[high] for row in self.yields)
        pairs = zip(self.variances[1:], self._one_event[1:], strict=True)
        variance = np.zeros(signal.shape)
        for row, one in pairs:
            part = row[low] - row[high]
            variance += np.where(part > 0, part, one)
        background = np.sum(others, axis=0)
        enough = (background > 0) & (background**2 >= min_events * variance * (1 - 1e-9))
        return signal, background, variance, enough & (signal >= 0)


def cut_curves(scores: Floats, events: LabelledEvents) -> Cuts:
    """The significance is NaN where too little simulated background passes."""
    cuts = candidate_cuts(scores, events.classes == 0, 200)
    ends = np.arange(cuts.size), np.full(cuts.size, -1)
    s, b, variance, enough = CutYields(scores, events, cuts).between(*ends, MIN_EVENTS)
    z = np.full(cuts.size, np.nan)
    for i in np.flatnonzero(enough):
        z[i] = z_profile(s[i] + b[i], b[i] ** 2 / variance[i], b[i] / variance[i])
    purity = np.divide(s, s + b, out=np.full(cuts.size, np.nan), where=s + b > 0)
    return Cuts(cuts, s, b, np.sqrt(variance), s / s[0], b / b[0], purity, z)


def best_cut(curves: Cuts) -> Cuts | None:
    if np.isnan(curves.significance).all():
        return None
    return Cuts(*(column[np.nanargmax(curves.significance)] for column in vars(curves).values()))


def ranking(
    scorer: Scorer, test: LabelledEvents, random: np.random.Generator
) -> tuple[Importance, ...]:
    """The AUC that the first fold's model loses when one variable is shuffled among `test`."""

    def auc(scores: Floats) -> float:
        return area(scores, test.classes == 0, test.weights)[0]

    whole, found, x = auc(scorer.by_model(0, test.x)), [], test.x.copy()
    for i, name in enumerate(scorer.layout.variables or ()):
        x[:, i] = random.permutation(test.x[:, i])
        alone = auc(test.x[:, i])
        found.append(Importance(name, whole - auc(scorer.by_model(0, x)), max(alone, 1 - alone)))
        x[:, i] = test.x[:, i]
    return tuple(sorted(found, key=lambda item: -item.auc_loss))


def boosting_rounds(scorer: Scorer, train: LabelledEvents, test: LabelledEvents) -> Rounds | None:
    """The first fold's AUC as trees are added: at each of the first 20 rounds, then every fifth."""
    rows = []
    stages = (staged_outputs(scorer.models[0], events.x) for events in (train, test))
    for count, pair in enumerate(zip(*stages, strict=True), 1):
        if count <= 20 or count % 5 == 0:
            parts = zip(map(scorer.combined, pair), (train, test), strict=True)
            rows.append((count, *(area(s, e.classes == 0, e.weights)[0] for s, e in parts)))
    return Rounds(*map(np.array, zip(*rows, strict=True))) if rows else None
