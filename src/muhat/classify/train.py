"""Train classifiers by cross-fitting, and measure them."""

import dataclasses
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import ndtr

from muhat.classify import performance
from muhat.classify.estimators import estimator_for, trained, weight_argument
from muhat.classify.events import (
    ColumnLayout,
    EventSource,
    LabelledEvents,
    class_named,
    class_names,
    distinct,
    folds_of,
    read_sample,
)
from muhat.classify.records import Classifier, ClassifierComparison
from muhat.classify.scoring import Scorer
from muhat.classify.shapes import LEVEL, overall_p_value, split_test
from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError
from muhat.model.usage import listed
from muhat.toys.seeds import chosen_seed, generator_for

MAX_FOLDS = 100
# The checks score at most this many events of each class, and so cost little beside the training.
_CHECKED_EVENTS, _RANKED_EVENTS = 20_000, 5_000
# Any flexible model does better on its training events, and enough events make that significant.
# It starts to cost performance where 1 − AUC is about this many times smaller on them.
_OVERTRAINED = 4


def train_classifier(
    events: Any,
    *,
    label: Any,
    signal: Any = None,
    method: Any = "bdt",
    settings: Mapping[str, Any] | None = None,
    weight: Any = None,
    variables: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] = (),
    event: Any = None,
    yields: Mapping[Any, float] | None = None,
    folds: int = 5,
    decimal: str | None = None,
    seed: int | None = None,
) -> Classifier:
    """Train on a file, a table of columns or an array, and score each event out of fold.

    label, weight, event: a column's name, or an array. Events with one identifier share a fold.
    method: a name, an estimator with scikit-learn's interface, or "scores" if the only variable
        already is a score. `settings` are the estimator's parameters.
    variables: by default all other columns, but for those in `ignore`.
    yields: the expected events of some classes, in place of their sums of weights.
    """
    if not (isinstance(folds, Integral) and 2 <= folds <= MAX_FOLDS):
        raise InputError(f"folds must be a whole number from 2 to {MAX_FOLDS}, not {folds!r}.")
    seed, given = chosen_seed(seed), isinstance(method, str) and method == "scores"
    estimator = None if given else estimator_for(method, settings or {}, seed)
    chosen = None if variables is None else listed(variables)
    layout = ColumnLayout(chosen, label, weight, event, listed(ignore), decimal)
    sample = read_sample(events, layout)
    if given and (sample.x.shape[1:] != (1,) or settings):
        raise InputError("The method 'scores' takes one variable, and no settings.")
    classes, scales, simulated = _labelled(sample, signal, yields or {}, folds, seed)
    totals = np.bincount(simulated.classes, simulated.weights)
    models = (None,) * folds if given else _cross_fitted(estimator, simulated, classes, folds)
    layout = dataclasses.replace(layout, variables=sample.variables or None)
    scorer = Scorer(models, layout, classes, scales, totals[1:] / totals[1:].sum(), seed, simulated)
    outputs = scorer.held_out(simulated.x, simulated.folds)
    scores = np.ascontiguousarray(scorer.combined(outputs))
    auc, auc_error = performance.area(scores, simulated.classes == 0, simulated.weights)
    curves = performance.cut_curves(scores, simulated)
    result = Classifier(
        method=method if isinstance(method, str) else type(method).__name__,
        seed=seed,
        classes=classes,
        variables=sample.variables,
        yields=dict(zip(classes, totals.tolist(), strict=True)),
        folds=folds,
        auc=auc,
        auc_error=auc_error,
        best_cut=performance.best_cut(curves),
        curves=curves,
        scores=scores,
        events=simulated,
        scorer=scorer,
        source=events,
        **({} if given else _checks(scorer, simulated, outputs, auc)),
    )
    if result.method == "fisher" and len(classes) == 2:
        mean = np.mean([model.coef_[1] - model.coef_[0] for model in models], axis=0) / 2
        weights = dict(zip(sample.variables, mean.tolist(), strict=True))
        result = dataclasses.replace(result, fisher_weights=weights)
    return dataclasses.replace(result, warnings=_warnings(result, estimator))


def compare_classifiers(
    events: Any, *, methods: Sequence[Any], seed: int | None = None, **options: Any
) -> ClassifierComparison:
    """`train_classifier` for each method, with the same folds."""
    if isinstance(methods, str) or not len(methods):
        raise InputError("methods must be a list of names or estimators.")
    seed = chosen_seed(seed)
    classifiers = [train_classifier(events, method=m, seed=seed, **options) for m in methods]
    warnings = dict.fromkeys(note for classifier in classifiers for note in classifier.warnings)
    return ClassifierComparison(
        method="comparison",
        seed=seed,
        classifiers=tuple(classifiers),
        warnings=tuple(warnings),
    )


def _labelled(
    sample: EventSource, signal: Any, yields: Mapping[Any, float], folds: int, seed: int
) -> tuple[tuple[str, ...], Floats, LabelledEvents]:
    """The classes' names, the factors that bring them to `yields`, and the scaled events."""
    if sample.labels is None:
        raise InputError("Training needs a label for each event.")
    codes, found = distinct("label", sample.labels)
    names = class_names(found, signal)
    classes = np.array([names.index(name) for name in found])[codes]
    totals, scales = np.bincount(classes, sample.weights), np.ones(len(names))
    if totals.min() <= 0:
        raise InputError(f"class {names[totals.argmin()]!r}: The sum of weights is not positive.")
    for name, expected in yields.items():
        if not 0 < expected < np.inf:
            raise InputError(f"class {name!r}: The yield must be positive, not {expected}.")
        index = class_named(name, names)
        scales[index] = expected / totals[index]
    weights = sample.weights * scales[classes]
    return names, scales, LabelledEvents(sample.x, classes, weights, folds_of(sample, folds, seed))


def _cross_fitted(
    estimator: Any, events: LabelledEvents, names: tuple[str, ...], folds: int
) -> tuple[Any, ...]:
    models, usable = [], events.weights > 0
    for fold in range(folds):
        rows = np.flatnonzero(usable & (events.folds != fold))
        classes = events.classes[rows]
        counts = np.bincount(classes, minlength=len(names))
        if counts.min() < 5:
            raise InputError(
                f"class {names[counts.argmin()]!r}: There are too few events to train on."
            )
        models.append(
            trained(estimator, events.x.take(rows, axis=0), classes, events.weights[rows])
        )
    return tuple(models)


def _some(
    events: LabelledEvents, chosen: Flags, most: int, random: np.random.Generator
) -> LabelledEvents:
    """A random `most` of the chosen events of each class, which keep the class's total weight."""
    rows = np.flatnonzero(chosen)
    kept = np.minimum(1, most / np.maximum(np.bincount(events.classes[rows]), 1))
    rows = rows[random.random(rows.size) < kept[events.classes[rows]]]
    part = LabelledEvents._make(column[rows] for column in events)
    return part._replace(weights=part.weights / kept[part.classes])


def _overtraining(scorer: Scorer, events: LabelledEvents, auc: float) -> dict[str, Any]:
    """Whether the first model tells its training events from others, and by enough to matter."""
    scores, held_out = scorer.by_model(0, events.x), events.folds == 0
    if not held_out.any():
        raise InputError("A fold has no events. Use fewer folds.")
    members = ((name, events.classes == k) for k, name in enumerate(scorer.classes))
    tests = tuple(
        split_test(name, scores[m], events.weights[m], held_out[m]) for name, m in members
    )
    # A model that learns by heart can leave too few events astray for a bin; the AUC still tells.
    (train, train_error), (test, test_error) = (
        performance.area(scores[rows], events.classes[rows] == 0, events.weights[rows])
        for rows in (~held_out, held_out)
    )
    error = np.hypot(train_error, test_error)
    gap_p_value = float(ndtr((test - train) / error)) if error > 0 else np.nan
    p_value = overall_p_value([gap_p_value, *(each.p_value for each in tests)])
    return {
        "train_auc": train,
        "overtraining": tests,
        "overtraining_p_value": p_value,
        "overtrained": bool(p_value < LEVEL and _OVERTRAINED * (1 - train) < 1 - auc),
    }


def _checks(scorer: Scorer, events: LabelledEvents, outputs: Floats, auc: float) -> dict[str, Any]:
    """The first fold's overtraining test, ranking and rounds; and the confusion of classes."""
    random, kinds = generator_for(scorer.seed, "checks"), len(scorer.classes)
    found = _overtraining(scorer, _some(events, events.weights > 0, _CHECKED_EVENTS, random), auc)
    train, test = (
        _some(events, rows, _RANKED_EVENTS, random)
        for rows in (events.folds > 0, events.folds == 0)
    )
    found["rounds"] = performance.boosting_rounds(scorer, train, test)
    found["ranking"] = performance.ranking(scorer, test, random) if events.x.ndim == 2 else ()
    if outputs.shape[1] == kinds:
        sums = performance.histograms(
            outputs.argmax(axis=1), kinds, events.classes, events.weights, kinds
        )
        found["confusion"] = sums / sums.sum(axis=1, keepdims=True)
    return found


def _warnings(result: Classifier, estimator: Any) -> tuple[str, ...]:
    weights, name, notes = result.events.weights, result.method, []
    if result.overtrained:
        notes.append(
            f"{name} is overtrained: its AUC is {result.train_auc:.3f} on training events and "
            f"{result.auc:.3f} on others (p = {result.overtraining_p_value:.2g}). The figures here "
            "are out of fold and still hold, but a simpler model may do better."
        )
    if estimator is not None and (negative := int((weights < 0).sum())):
        notes.append(
            f"{negative:,} negative weights are left out of the training, and kept in all else."
        )
    if estimator is not None and not weight_argument(estimator) and np.ptp(weights) > 0:
        notes.append(f"{name} takes no weights, so it was trained without them.")
    if result.auc + 3 * result.auc_error < 0.5:
        notes.append(f"With {name}, the signal scores below the background. Reverse the score.")
    notes += [
        f"{item.variable!r} alone separates the classes. If it gives the label away, ignore it."
        for item in result.ranking
        if item.auc_alone > 0.9999
    ]
    if result.best_cut is None:
        notes.append("There is too little simulated background to choose a cut.")
    return tuple(notes)
