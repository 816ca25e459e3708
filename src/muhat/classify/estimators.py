"""The methods by name, and how any estimator is trained and asked for scores."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError, missing_extra, require_choice

try:
    from sklearn import base, ensemble, linear_model, neural_network, pipeline, preprocessing, tree
    from sklearn.utils.validation import has_fit_parameter

    from muhat.classify.densities import Fisher, Likelihood
except ImportError:
    raise missing_extra("A classifier", "ml") from None

METHODS = {
    "fisher": Fisher(),
    "likelihood": Likelihood(),
    "tree": tree.DecisionTreeClassifier(criterion="gini", min_samples_leaf=40),
    "adaboost": ensemble.AdaBoostClassifier(
        tree.DecisionTreeClassifier(max_depth=3), n_estimators=200, learning_rate=0.5
    ),
    # Small, strongly damped trees: scikit-learn's defaults learn a few thousand events by heart.
    "bdt": ensemble.HistGradientBoostingClassifier(
        learning_rate=0.15,
        max_iter=300,
        max_leaf_nodes=12,
        min_samples_leaf=30,
        l2_regularization=100,
        max_features=0.5,
        early_stopping=True,
    ),
    "perceptron": linear_model.LogisticRegression(max_iter=1000),
    "mlp": neural_network.MLPClassifier(
        (32, 32), learning_rate_init=0.005, early_stopping=True, n_iter_no_change=15, max_iter=500
    ),
}
_NEED_SCALING = ("perceptron", "mlp")


def estimator_for(method: Any, settings: Mapping[str, Any], seed: int) -> Any:
    """An untrained copy, with the settings, and with the seed wherever it has none."""
    if isinstance(method, str):
        require_choice("method", method, METHODS)
    elif isinstance(method, type) or not hasattr(method, "fit"):
        raise InputError("A method is a name, or an estimator with scikit-learn's interface.")
    estimator = base.clone(METHODS[method] if isinstance(method, str) else method, safe=False)
    known = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for name in settings:
        require_choice("setting", name, known)
    unseeded = [name for name in known if name.endswith("random_state") and known[name] is None]
    if changes := dict.fromkeys(unseeded, seed % 2**31) | dict(settings):
        estimator.set_params(**changes)
    if isinstance(method, str) and method in _NEED_SCALING:
        return pipeline.make_pipeline(preprocessing.StandardScaler(), estimator)
    return estimator


def weight_argument(estimator: Any) -> str | None:
    """The keyword by which `fit` takes weights."""
    if isinstance(estimator, pipeline.Pipeline):
        name, last = estimator.steps[-1]
        return (inner := weight_argument(last)) and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def trained(estimator: Any, x: Any, classes: Ints, weights: Floats) -> Any:
    """A copy that is trained with every class at the same total weight, and a mean weight of 1."""
    totals = np.bincount(classes, weights)
    balanced = weights * (len(classes) / totals.size / totals)[classes]
    keyword, model = weight_argument(estimator), base.clone(estimator, safe=False)
    try:
        # Estimators take the higher of two labels as the positive one.
        model.fit(x, totals.size - 1 - classes, **({keyword: balanced} if keyword else {}))
    except (TypeError, ValueError) as error:
        raise InputError(f"The training failed: {error}") from error
    return model


def outputs(model: Any, x: Any) -> Floats:
    """Each class's probability, signal first; or one column that is higher for signal."""
    if model is None:
        return np.asarray(x, dtype=float)
    for name in ("predict_proba", "decision_function", "predict"):
        if hasattr(model, name):
            found = np.asarray(getattr(model, name)(x), dtype=float).reshape(len(x), -1)
            if not np.isfinite(found).all():
                raise InputError("The estimator gave scores that are not finite.")
            return found[:, ::-1] if name == "predict_proba" else found[:, -1:]
    raise InputError("The estimator needs predict_proba, decision_function or predict.")


def staged_outputs(model: Any, x: Any) -> Iterator[Floats]:
    """`outputs` after each round of boosting, if there are any."""
    if hasattr(model, "staged_predict_proba"):
        yield from (stage[:, ::-1] for stage in model.staged_predict_proba(x))
