"""From scores to a binned model, with simulation statistics and systematics."""

import dataclasses
import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from muhat.classify.binning import best_edges
from muhat.classify.events import LabelledEvents, class_named, numbers, read_sample
from muhat.classify.performance import MIN_EVENTS, CutYields, histograms
from muhat.classify.records import Classifier
from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.core.records import BAND_HEADER, band_cells
from muhat.core.result import UNEXPORTED, Result, Table, number, with_error
from muhat.methods.limit import limit
from muhat.model.building.arrays import require_same_rows
from muhat.model.building.builder import Builder
from muhat.model.building.histograms import Template
from muhat.model.model import Model

MAX_BINS = 50


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ScoreModel(Result):
    """`model` and its bins. The outer bins also take any score beyond them."""

    edges: Floats
    signal: Floats
    background: Floats
    background_error: Floats
    observed: Floats | None
    expected: tuple[float, ...] | None
    model: Model = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        rows = [
            (
                number(self.edges[i], 6),
                number(self.signal[i], 4),
                with_error(self.background[i], self.background_error[i]),
                number((self.background[i] / (self.background_error[i] or np.nan)) ** 2, 4),
                number(None if self.observed is None else self.observed[i], 9),
            )
            for i in range(self.signal.size)
        ]
        header = ("score from", "signal", "background", "effective events", "observed")
        title = "Expected 95% upper limit on mu (cls-asymptotic)"
        return [Table("Bins", header, rows), Table(title, BAND_HEADER, [band_cells(self.expected)])]


class _Scored(NamedTuple):
    scores: Floats
    events: LabelledEvents


def model_from_scores(
    classifier: Classifier,
    *,
    data: Any = None,
    varied_weights: Mapping[str, Any] | None = None,
    varied_samples: Mapping[str, Any] | None = None,
    rates: Mapping[str, float | Mapping[Any, float]] | None = None,
    edges: Sequence[float] | None = None,
    min_events: float = MIN_EVENTS,
    max_bins: int = 10,
) -> ScoreModel:
    """A model of the out-of-fold scores, in the bins that give the best expected limit on `mu`.

    data: the observed events, which play no part in the choice. The default is the background.
    varied_weights, varied_samples: for each systematic a tuple (down, up), or one to be mirrored.
    rates: for each systematic a relative error on all classes, or {class: error}.
    min_events: the effective simulated background events, (Σw)²/Σw², that each bin must keep.
    """
    if not (min_events >= 1 and max_bins in range(1, MAX_BINS + 1)):
        raise InputError(f"min_events must be 1 or more, and max_bins from 1 to {MAX_BINS}.")
    nominal = _Scored(classifier.scores, classifier.events)
    shapes = _variations(classifier, varied_weights or {}, varied_samples or {})
    notes = _leak_warnings(classifier, shapes)

    @cache
    def expected(lows: tuple[float, ...]) -> tuple[float, ...]:
        model = _built(classifier, np.array(lows), shapes, rates or {}, None)
        return limit(model, method="cls-asymptotic").expected or ()

    if edges is None:
        lows = best_edges(
            *nominal,
            lambda lows: expected(tuple(lows))[2],
            min_events=min_events,
            max_bins=int(max_bins),
            refine=bool(shapes or rates),
        )
    else:
        lows = numbers("edges", edges)
        if lows.ndim != 1 or lows.size < 2 or (np.diff(lows) <= 0).any():
            raise InputError("edges must be two or more increasing numbers.")
        lows = lows[:-1]
    seen = None
    if data is not None:
        seen = np.bincount(_bins(classifier.score(data), lows), minlength=lows.size).astype(float)
    tails = CutYields(np.maximum(nominal.scores, lows[0]), nominal.events, lows)
    s, b, variance, enough = tails.between(
        np.arange(lows.size), np.arange(lows.size) + 1, min_events
    )
    conditions = {
        "No data were given, so the model's observed counts are the expected background.": seen
        is None,
        f"Some bins have fewer than {min_events:g} effective background events.": not enough.all(),
        "Some bins expect under 3 background events, where asymptotic limits are too strong. "
        "Take the limit from the model with the method cls.": b.min() < 3,
    }
    return ScoreModel(
        method=classifier.method,
        seed=classifier.seed,
        edges=_edges(classifier, lows) if edges is None else np.array(edges, dtype=float),
        signal=s,
        background=b,
        background_error=np.sqrt(variance),
        observed=seen,
        expected=expected(tuple(lows)),
        model=_built(classifier, lows, shapes, rates or {}, seen),
        warnings=(*notes, *(note for note, applies in conditions.items() if applies)),
    )


def _variations(
    classifier: Classifier, weights: Mapping[str, Any], samples: Mapping[str, Any]
) -> dict[str, list[_Scored]]:
    found: dict[str, list[_Scored]] = {}
    for given, vary in ((weights, _reweighted), (samples, _resampled)):
        for name, sides in given.items():
            with located(f"systematic {name!r}"):
                paired = isinstance(sides, tuple | list) and not any(
                    isinstance(side, Real) for side in sides
                )
                sides = sides if paired else (sides,)
                if name in found or len(sides) not in (1, 2):
                    raise InputError("Give it once, as (down, up) or as one variation.")
                found[name] = [vary(classifier, side) for side in sides]
    return found


def _reweighted(classifier: Classifier, weight: Any) -> _Scored:
    scorer, events = classifier.scorer, classifier.events
    if isinstance(weight, str):
        if weight.casefold() in map(str.casefold, classifier.variables):
            raise InputError(
                f"The classifier was trained on {weight!r}. Train with it in `ignore`."
            )
        layout = dataclasses.replace(
            scorer.layout, variables=[weight], label=None, weight=None, event=None
        )
        weight = read_sample(classifier.source, layout).x[:, 0]
    require_same_rows({"the events": classifier.source, "weight": weight})
    weights = numbers("weight", weight)
    if weights.shape != events.weights.shape:
        raise InputError(f"There are {events.weights.size} events, and {weights.size} weights.")
    return _Scored(
        classifier.scores, events._replace(weights=weights * scorer.scales[events.classes])
    )


def _resampled(classifier: Classifier, source: Any) -> _Scored:
    events = classifier.scorer.events(read_sample(source, classifier.scorer.layout))
    return _Scored(classifier.scorer.scores(events), events)


def _leak_warnings(classifier: Classifier, shapes: dict[str, list[_Scored]]) -> list[str]:
    if classifier.scorer.layout.event is not None or classifier.method == "scores":
        return []
    return [
        f"The sample of {name!r} has other rows than the nominal one. If they share events, name "
        "the column that identifies them (event), or models will score events that they trained on."
        for name, sides in shapes.items()
        if not all(np.array_equal(side.events.classes, classifier.events.classes) for side in sides)
    ]


def _bins(scores: Floats, lows: Floats) -> Any:
    return np.searchsorted(lows[1:], scores, side="right")


def _edges(classifier: Classifier, lows: Floats) -> Floats:
    top = classifier.scores.max()
    return np.append(lows, top if top > lows[-1] else lows[-1] + 0.01 * (np.ptp(lows) or 1))


def _built(
    classifier: Classifier,
    lows: Floats,
    shapes: dict[str, list[_Scored]],
    rates: Mapping[str, Any],
    seen: Floats | None,
) -> Model:
    names, builder = classifier.classes, Builder(poi="mu")

    def filled(scores: Floats, events: LabelledEvents, power: int = 1) -> Floats:
        bins = _bins(scores, lows)
        return histograms(bins, lows.size, events.classes, events.weights**power, len(names))

    yields, variances = (filled(classifier.scores, classifier.events, power) for power in (1, 2))
    builder.channel(
        "score",
        observed=yields[1:].sum(axis=0) if seen is None else seen,
        samples={name: Template(yields[k], np.sqrt(variances[k])) for k, name in enumerate(names)},
        edges=_edges(classifier, lows),
    )
    builder.factor("mu", samples=glob.escape(names[0]))
    for name, sides in shapes.items():
        # A class that a varied sample lacks is not varied.
        present = [np.bincount(side.events.classes, minlength=len(names)) > 0 for side in sides]
        varied = [
            np.where(has[:, None], filled(*side), yields)
            for side, has in zip(sides, present, strict=True)
        ]
        for k in np.flatnonzero((np.array(varied) != yields).any(axis=(0, 2))):
            down = varied[0][k] if len(varied) == 2 else None
            builder.shape(name, down=down, up=varied[-1][k], samples=glob.escape(names[k]))
    for name, errors in rates.items():
        for kind, error in (
            errors if isinstance(errors, Mapping) else dict.fromkeys(names, errors)
        ).items():
            builder.rate(name, error=error, samples=glob.escape(names[class_named(kind, names)]))
    return builder.build()
