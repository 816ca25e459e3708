"""sWeights against their textbook form, and the fit that follows against repeated experiments."""

import pickle

import numpy as np
import pytest
from scipy import stats

import muhat
from muhat import Shape

MASS = [
    Shape("gaussian", mean="m", sigma="w", events="s"),
    Shape("exponential", slope="k", events="b"),
]
START = {"m": 5, "w": 1, "k": -0.2, "s": 1000, "b": 2000}
DECAY = Shape("exponential", slope="-1/tau")


def experiment(random):
    s, b = random.poisson([1000, 2000])
    masses = np.append(random.normal(5, 1, s), -5 * np.log1p(random.random(b) * np.expm1(-2)))
    return masses, np.append(random.exponential(1, s), random.uniform(2, 6, b))


def test_the_weights_are_pivk_and_le_diberders():
    masses = np.append(experiment(np.random.default_rng(1))[0], 11)
    fit = muhat.fit(muhat.unbinned(masses, MASS, START, range=(0, 10)))
    s, b, m, w, k = fit.values.vector
    inside = masses[(masses > 0) & (masses < 10)]
    shapes = np.array(
        [
            stats.truncnorm.pdf(inside, -m / w, (10 - m) / w, m, w),
            k * np.exp(k * inside) / np.expm1(10 * k),
        ]
    )
    covariance = muhat.fit(fit.model, fixed={"m": m, "w": w, "k": k}).covariance[:2, :2]
    found = muhat.sweights(fit)
    weights = np.array([found["s"], found["b"]])
    assert weights[:, weights.any(axis=0)] == pytest.approx(
        covariance @ shapes / ([s, b] @ shapes), abs=1e-4
    )
    assert weights.sum(axis=1) == pytest.approx([s, b], rel=1e-6)
    assert not weights[:, -1].any()


def test_the_fit_that_follows_has_unit_pulls():
    """With the weights taken as known, it has not."""
    random, pulls = np.random.default_rng(2), []
    for _ in range(250):
        masses, times = experiment(random)
        weights = muhat.sweights(muhat.unbinned(masses, MASS, START, range=(0, 10)))["s"]
        for each in (weights, np.asarray(weights)):
            shape, start = DECAY.changed(events="n"), {"tau": 1, "n": 1000}
            fit = muhat.fit(muhat.unbinned(times, shape, start, range=(0, 6), weights=each))
            pulls.append((fit.values.vector - [-1000 * np.expm1(-6), 1]) / fit.errors.vector)
    assert np.std(pulls[::2], axis=0) == pytest.approx([1, 1], abs=0.12)
    assert np.std(pulls[1::2], axis=0)[0] > 1.2


def test_the_errors_survive_cuts_factors_and_files(tmp_path):
    masses, times = experiment(np.random.default_rng(3))
    weights = muhat.sweights(muhat.unbinned(masses, MASS, START, range=(0, 10)))["s"]

    def model(times, weights):
        return muhat.unbinned(times, DECAY, {"tau": 1}, range=(0, 5), weights=weights)

    muhat.save(model(times, weights), tmp_path / "model.json")
    early = times < 5.5
    same = [
        model(times, 3 * weights),
        model(times[early], weights[early] / 2),
        model(times, pickle.loads(pickle.dumps(weights))),
        muhat.load(tmp_path / "model.json"),
    ]
    expected = muhat.fit(model(times, weights)).errors["tau"]
    assert [muhat.fit(each).errors["tau"] for each in same] == pytest.approx(
        [expected] * 4, rel=1e-4
    )
    interval = muhat.interval(model(times, weights), cl=0.2)
    assert interval.high - interval.low == pytest.approx(
        2 * stats.norm.ppf(0.6) * expected, rel=0.01
    )


def test_shapes_that_are_alike_have_no_sweights():
    twins = [Shape("uniform", events="a"), Shape("uniform", events=3)]
    with pytest.raises(muhat.InferenceError, match="cannot tell"):
        muhat.sweights(muhat.unbinned(np.arange(10.0), twins, range=(0, 10)))
