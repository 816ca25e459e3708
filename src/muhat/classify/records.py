"""The result of training a classifier."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muhat.classify.events import LabelledEvents
from muhat.classify.performance import Cuts, Importance, Rounds
from muhat.classify.scoring import Scorer
from muhat.classify.shapes import ShapeTest
from muhat.core.arrays import Floats
from muhat.core.result import UNEXPORTED, Result, Table, number, with_error


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Classifier(Result):
    """Every figure but `train_auc` is out of fold.

    The signal is first in `classes`, and scores highest.
    `confusion[i, j]` is the share of class i whose likeliest class is j.
    """

    classes: tuple[str, ...]
    variables: tuple[str, ...]
    yields: dict[str, float]
    folds: int
    auc: float
    auc_error: float
    best_cut: Cuts | None
    train_auc: float | None = None
    overtrained: bool = False
    overtraining_p_value: float | None = None
    overtraining: tuple[ShapeTest, ...] = ()
    ranking: tuple[Importance, ...] = ()
    fisher_weights: dict[str, float] | None = None
    confusion: Floats | None = None
    rounds: Rounds | None = None
    curves: Cuts
    scores: Floats = field(metadata=UNEXPORTED)
    events: LabelledEvents = field(metadata=UNEXPORTED)
    scorer: Scorer = field(metadata=UNEXPORTED)
    source: Any = field(metadata=UNEXPORTED)

    def score(self, events: Any, *, event: Any = None) -> Floats:
        """Scores of more events, each from one fold's model, so that they match the simulation's.

        The fold follows from the identifiers in `event`, an equal simulated event, or the row.
        """
        return self.scorer.scores(self.scorer.unlabelled(events, event))

    def columns(self) -> dict[str, Any]:
        """One row for each event, in the order of the input."""
        _, classes, weights, folds = self.events
        names = np.array(self.classes)[classes]
        return {"class": names, "weight": weights, "fold": folds, self.method: self.scores}

    def summary(self) -> Table:
        cells: tuple[str, ...] = ("-",) * 4
        if best := self.best_cut:
            figures = best.cut, best.efficiency, best.purity, best.significance
            cells = tuple(map(number, map(float, figures), (6, 3, 3, 3)))
        header = ("method", "AUC", "best cut", "efficiency", "purity", "Z", "training AUC")
        auc = with_error(self.auc, self.auc_error)
        row = (self.method, auc, *cells, number(self.train_auc, 4))
        return Table(f"{self.classes[0]} against {', '.join(self.classes[1:])}", header, [row])

    def tables(self) -> list[Table]:
        tables, weights = [self.summary()], self.fisher_weights
        if self.ranking:
            header = ("variable", "AUC lost if shuffled", "AUC alone") + ("weight",) * bool(weights)
            rows = [
                (item.variable, f"{item.auc_loss:.4f}", f"{item.auc_alone:.4f}")
                + ((number(weights[item.variable]),) if weights else ())
                for item in self.ranking
            ]
            tables.append(Table("Variables", header, rows))
        if self.confusion is not None and len(self.classes) > 2:
            pairs = zip(self.classes, self.confusion, strict=True)
            rows = [(name, *(f"{share:.3f}" for share in shares)) for name, shares in pairs]
            tables.append(Table("Likeliest class", ("true class", *self.classes), rows))
        return tables


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClassifierComparison(Result):
    """Several methods on the same events and folds."""

    classifiers: tuple[Classifier, ...]

    @property
    def best(self) -> Classifier:
        """The one with the largest AUC."""
        return max(self.classifiers, key=lambda classifier: classifier.auc)

    def tables(self) -> list[Table]:
        summaries = [classifier.summary() for classifier in self.classifiers]
        return [summaries[0]._replace(rows=[table.rows[0] for table in summaries])]
