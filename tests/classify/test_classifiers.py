"""Classifiers against closed forms and scikit-learn, and their checks against their levels."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import muhat
from muhat.classify.performance import area
from muhat.classify.shapes import data_test, split_test

SHIFT = np.array([1.5, 0.5, 0.0])
BEST_AUC = stats.norm.cdf(np.linalg.norm(SHIFT) / 2**0.5)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def gaussians(count, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, count)
    return random.normal(size=(count, 3)) + y[:, None] * SHIFT, y


def train(x, y, method="fisher", seed=1, **options):
    return muhat.train_classifier(x, label=y, method=method, seed=seed, **options)


@pytest.mark.parametrize(
    "method", ["fisher", "likelihood", "tree", "adaboost", "bdt", "perceptron", "mlp", LinearSVC()]
)
def test_each_method_nears_the_best_possible(method):
    settings = {"n_estimators": 20} if method == "adaboost" else {}
    result = train(*gaussians(4000), method, folds=2, settings=settings)
    assert result.auc == pytest.approx(BEST_AUC, abs=0.025)
    assert [item.variable for item in result.ranking] == ["x0", "x1", "x2"]
    assert (result.rounds is not None) == (method in ("adaboost", "bdt"))


def test_fishers_weights_match_the_closed_form():
    x, y = gaussians(3000)
    x = x @ [[1, 300, 0], [0, 1000, 0], [1, 0, 1e-3]] * (1 + y[:, None])
    weights = np.random.default_rng(1).integers(1, 4, y.size)
    result, found = train(x, y, weight=weights), []
    for fold in range(5):
        repeats = weights * (result.events.folds != fold)
        rows, labels = np.repeat(x, repeats, axis=0), np.repeat(y, repeats)
        b, s = rows[labels == 0], rows[labels == 1]
        within = np.cov(b.T, bias=True) + np.cov(s.T, bias=True)
        found.append(np.linalg.solve(within, s.mean(axis=0) - b.mean(axis=0)))
    assert list(result.fisher_weights.values()) == pytest.approx(np.mean(found, axis=0), rel=1e-4)
    peer = LinearDiscriminantAnalysis(solver="lsqr", priors=[0.5, 0.5]).fit(rows, labels)
    last = result.events.folds == 4
    assert result.scores[last] == pytest.approx(peer.predict_proba(x[last])[:, 1], abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.floats(0.1, 10)), max_size=40))
def test_auc_with_ties_and_weights(rows):
    scores, signal, weights = map(
        np.array, zip(*rows, (2, True, 1.0), (3, False, 1.0), strict=True)
    )
    expected = roc_auc_score(signal, scores, sample_weight=weights)
    assert area(scores, signal, weights)[0] == pytest.approx(expected)


def test_auc_error_is_its_spread():
    weights = np.random.default_rng(0).exponential(size=500)
    found = np.array(
        [area(x[:, 0], y == 1, weights) for x, y in (gaussians(500, i) for i in range(400))]
    )
    assert found[:, 1].mean() == pytest.approx(found[:, 0].std(), rel=0.1)


def test_no_event_is_scored_by_a_model_that_saw_it():
    x, _ = gaussians(1000)
    noise, memory = np.random.default_rng(5).integers(0, 2, 1000), KNeighborsClassifier(1)
    result = train(x, noise, memory)
    assert result.auc == pytest.approx(0.5, abs=0.06)
    assert (result.score(x) == result.scores).all()
    assert (result.score(x[::-3]) == result.scores[::-3]).all()
    twice = np.tile(x, (2, 1)), np.tile(noise, 2), memory
    assert train(*twice).auc > 0.8
    assert train(*twice, event=np.tile(np.arange(1000), 2)).auc == pytest.approx(0.5, abs=0.06)


def test_overtraining_flags_an_unpruned_tree_and_seldom_fisher():
    assert train(*gaussians(2000), "tree", settings={"min_samples_leaf": 1}).overtrained
    samples = (gaussians(2000, seed) for seed in range(100))
    p = np.array(
        [train(x, y, weight=np.exp(x[:, 0] / 2), folds=3).overtraining_p_value for x, y in samples]
    )
    assert (p < 0.01).sum() <= 3
    assert (p < 0.2).sum() <= 28


def test_learning_by_heart_is_flagged_in_a_sample_too_small_for_bins():
    result = train(*gaussians(400), "tree", settings={"min_samples_leaf": 1})
    assert not any(test.dof for test in result.overtraining)
    assert result.overtrained and result.train_auc == pytest.approx(1)


def test_shape_tests_are_uniform_with_weights_that_depend_on_the_variable():
    random, split, data = np.random.default_rng(2), [], []
    for _ in range(400):
        x = random.normal(size=5000)
        weights = np.exp(0.7 * x) * random.choice([1, -1], x.size, p=[0.9, 0.1])
        split.append(split_test("", x, abs(weights), random.random(x.size) < 0.2).p_value)
        data.append(data_test("", x, weights, random.normal(0.7, 1, 1500)).p_value)
    assert min(stats.kstest(p, "uniform").pvalue for p in (split, data)) > 0.01


def test_disagreement_names_the_variable():
    result, data = train(*gaussians(10_000)), np.random.default_rng(3).normal(size=(2000, 3))
    assert not muhat.compare_with_data(result, data).disagrees
    shifted = muhat.compare_with_data(result, data + np.array([0, 0, 0.25]))
    assert shifted.disagrees
    assert shifted.tests[0].name == "x2"


def test_negative_weights_stay_in_the_yields_and_cuts():
    x, y = gaussians(5000)
    weights = np.where(np.arange(5000) % 7, 0.1, -0.1)
    result = train(x, y, weight=weights)
    best = result.best_cut
    s, b = (weights[(result.scores >= best.cut) & (y == k)] for k in (1, 0))
    assert result.yields == pytest.approx({"1": weights[y == 1].sum(), "0": weights[y == 0].sum()})
    assert (best.signal, best.purity) == pytest.approx((s.sum(), s.sum() / (s.sum() + b.sum())))
    peer = muhat.sensitivity(signal=s.sum(), background=b.sum(), background_error=np.linalg.norm(b))
    assert best.significance == pytest.approx(peer.z_poisson_aux)
    assert "negative" in result.warnings[-1]


def test_several_backgrounds_give_the_likelihood_ratio_to_their_sum():
    random = np.random.default_rng(0)
    y, centres = random.integers(0, 3, 30_000), np.array([[0, 0], [2, 0], [0, 2]])
    x = random.normal(size=(y.size, 2)) + centres[y]
    result = train(x, np.array(["s", "a", "b"])[y], signal="s", yields={"a": 90, "b": 10})
    s, a, b = (stats.multivariate_normal(centre).pdf(x) for centre in centres)
    assert np.sqrt(np.mean((result.scores - s / (s + 0.9 * a + 0.1 * b)) ** 2)) < 0.01
    assert result.confusion.argmax(axis=1).tolist() == [0, 1, 2]


def test_chosen_bins_beat_the_best_cut_on_an_independent_sample():
    options = {"yields": {1: 20, 0: 1000}}
    result = train(*gaussians(40_000), **options)
    chosen = muhat.model_from_scores(result)
    assert (chosen.background**2 >= 25 * chosen.background_error**2).all()
    assert (chosen.signal.sum(), chosen.background.sum()) == pytest.approx((20, 1000))
    x, y = gaussians(40_000, seed=9)
    fresh = train(result.score(x), y, "scores", **options)
    binned = muhat.model_from_scores(fresh, edges=chosen.edges).expected[2]
    cuts = (muhat.model_from_scores(fresh, edges=[0, cut, 1]) for cut in np.arange(0.6, 0.98, 0.02))
    assert binned < 0.95 * min(cut.expected[2] for cut in cuts)


def test_systematics_follow_the_varied_weights_and_samples():
    x, y = gaussians(6000)
    table = {"a": x[:, 0], "b": x[:, 1], "y": y, "up": np.where(y, 1, 1.2)}
    result = train(table, "y", ignore="up", yields={1: 20, 0: 500})
    moved = table | {"a": x[:, 0] + 0.1}
    made = muhat.model_from_scores(
        result, data=table, varied_weights={"w": "up"}, varied_samples={"shift": moved}, max_bins=3
    )
    cuts = made.edges[1:-1]
    shifted = np.bincount(np.digitize(result.score(moved)[y == 0], cuts)) * 500 / (y == 0).sum()

    def expected(**values):
        return made.model.asimov(made.model.parameters.vector({"mu": 0} | values))[: cuts.size + 1]

    assert expected(w=1) == pytest.approx(1.2 * made.background)
    assert expected(shift=1) == pytest.approx(shifted)
    assert made.observed.sum() == 6000
    with pytest.raises(muhat.InputError, match="trained on 'up'"):
        muhat.model_from_scores(train(table, "y"), varied_weights={"w": "up"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": np.zeros(200)}, "2 to 50 classes"),
        ({"label": ["a", "b"] * 100}, "which class is the signal"),
        ({"label": ["a", "A"] * 100, "signal": "a"}, "only in case"),
        ({"label": [0] * 198 + [1, 1]}, "too few events"),
        ({"label": [0, 1]}, "200 events, and 2"),
        ({"weight": -np.ones(200)}, "not positive"),
        ({"weight": np.full(200, np.nan)}, "row 1"),
        ({"method": "forest"}, "Choose from"),
        ({"method": "tree", "settings": {"max_depth": -1}}, "training failed"),
        ({"folds": 1}, "from 2"),
    ],
)
def test_bad_input(options, message):
    x, y = gaussians(200)
    with pytest.raises(muhat.InputError, match=message):
        muhat.train_classifier(x, **{"label": y} | options)


def test_without_scikit_learn_one_line_says_what_to_install():
    code = (
        "import sys; sys.modules['sklearn'] = None; from muhat.cli.main import main; "
        "main(['classify', 'events.csv', '--label', 'y'])"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 2
    assert run.stderr == 'Error: A classifier needs the extra "ml": pip install "muhat[ml]"\n'
