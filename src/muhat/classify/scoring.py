"""The trained models of all folds, as one function from events to scores."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from muhat.classify.estimators import outputs
from muhat.classify.events import (
    ColumnLayout,
    EventSource,
    LabelledEvents,
    class_named,
    distinct,
    folds_of,
    read_sample,
)
from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError


@dataclass(frozen=True)
class Scorer:
    """`models[k]` never saw fold k. `scales` turn each class's weights into expected events."""

    models: tuple[Any, ...]
    layout: ColumnLayout
    classes: tuple[str, ...]
    scales: Floats
    shares: Floats  # each background's part of their total
    seed: int
    simulated: LabelledEvents

    def combined(self, found: Floats) -> Floats:
        """p_s / (p_s + Σ share·p_b), which rises with the likelihood ratio to all background."""
        if found.shape[1] <= 2:
            return found[:, 0]
        return found[:, 0] / np.maximum(found[:, 0] + found[:, 1:] @ self.shares, 1e-300)

    def by_model(self, fold: int, x: Any) -> Floats:
        return self.combined(outputs(self.models[fold], x))

    def held_out(self, x: Any, folds: Ints) -> Floats:
        """Each event's outputs from the model that did not train on it."""
        rows = {k: np.flatnonzero(folds == k) for k in range(len(self.models))}
        parts = [outputs(self.models[k], x[part]) for k, part in rows.items() if part.size]
        found = np.empty((len(x), parts[0].shape[1]))
        found[np.concatenate(list(rows.values()))] = np.concatenate(parts)
        return found

    def scores(self, events: LabelledEvents) -> Floats:
        return self.combined(self.held_out(events.x, events.folds))

    def events(self, sample: EventSource) -> LabelledEvents:
        """A sample with its folds and, if it has labels, its classes and scaled weights."""
        classes, weights = np.zeros(len(sample.x), dtype=np.int64), sample.weights
        if sample.labels is not None:
            codes, found = distinct("label", sample.labels)
            classes = np.array([class_named(name, self.classes) for name in found])[codes]
            weights = weights * self.scales[classes]
        if sample.x.shape[1:] != (shape := self.simulated.x.shape[1:]):
            raise InputError(f"An event must have the shape {shape}, not {sample.x.shape[1:]}.")
        folds = folds_of(sample, len(self.models), self.seed)
        if sample.ids is None:
            # Pseudo-data drawn from the simulation must keep their folds, or they would be known.
            known = pd.Series(self.simulated.folds, _fingerprints(self.simulated.x))
            known = known[~known.index.duplicated(keep=False)]
            rows = known.index.get_indexer(_fingerprints(sample.x))
            folds[rows >= 0] = known.to_numpy()[rows[rows >= 0]]
        return LabelledEvents(sample.x, classes, weights, folds)

    def unlabelled(self, source: Any, event: Any = None) -> LabelledEvents:
        layout = dataclasses.replace(self.layout, label=None, weight=None, event=event)
        return self.events(read_sample(source, layout))


def _fingerprints(x: Any) -> Any:
    """A number for each event, equal for events that are equal in single precision."""
    with np.errstate(over="ignore"):
        bits = np.ascontiguousarray(x, dtype=np.float32).reshape(len(x), -1).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", bits, factors)
