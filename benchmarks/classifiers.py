"""What `train_classifier` adds to scikit-learn's own fits and predictions on a million events.

The boosted trees have two folds and 50 rounds, to be quick. More of either makes the share smaller.
"""

from timing import best_time, header, row, use_one_core

use_one_core()

import numpy as np
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import muhat
from muhat.classify.estimators import METHODS

EVENTS = 1_000_000
random = np.random.default_rng(1)
y = random.integers(0, 2, EVENTS)
x = random.normal(size=(EVENTS, 10)) * (1 + 0.1 * y[:, None]) + 0.3 * y[:, None]
weights = random.uniform(0.5, 1.5, EVENTS)


def compare(method, peer, folds, settings, **fit):
    def theirs():
        for fold in range(folds):
            rows = np.arange(EVENTS) % folds != fold
            peer.fit(x[rows], y[rows], **{name: values[rows] for name, values in fit.items()})
            peer.predict_proba(x[~rows])

    def ours():
        options = {"settings": settings, "folds": folds, "weight": fit.get("sample_weight")}
        muhat.train_classifier(x, label=y, method=method, seed=1, **options)

    peer_time, own_time = best_time(theirs), best_time(ours)
    row(
        method if isinstance(method, str) else type(method).__name__,
        folds,
        peer_time,
        own_time,
        f"{own_time / peer_time - 1:+.0%}",
    )


muhat.train_classifier(x[:1000], label=y[:1000], method="fisher")
header("method", "folds", "scikit-learn (s)", "muhat (s)", "added")
compare("fisher", LinearDiscriminantAnalysis(), 5, {})
compare(LinearDiscriminantAnalysis(), LinearDiscriminantAnalysis(), 5, {})
rounds = {"max_iter": 50, "early_stopping": False}
compare("bdt", clone(METHODS["bdt"]).set_params(**rounds), 2, rounds, sample_weight=weights)
