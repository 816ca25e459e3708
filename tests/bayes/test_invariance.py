"""What must not change a Bayesian result."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import muhat

BINS = st.lists(
    st.tuples(st.integers(0, 30), st.floats(0.2, 10), st.floats(0.1, 20)), min_size=1, max_size=3
)
METHODS = st.sampled_from(["bayes", "bayes-sampler"])


def search(bins, error=0.0, control=0.0):
    observed, signal, background = np.transpose(bins)
    builder = muhat.Builder()
    builder.channel("SR", observed=observed, samples={"s": signal, "b": background})
    if control:
        builder.channel("CR", observed=[control], samples={"control": [control]})
    builder.factor("mu", samples="s")
    if error:
        builder.rate("norm", error=error, samples="b")
    return builder


def assert_same_limit(model, plain, method):
    found = muhat.limit(model, method=method, precision=0.03, seed=1)
    right = muhat.limit(plain, method="bayes").observed
    assert found.observed == pytest.approx(right, abs=4.5 * found.mc_error + 1e-3 * right)
    assert found.warnings == model.warnings


@settings(max_examples=30)
@given(
    BINS, METHODS, st.sampled_from([1e-4, 1e-6, 1e-9]), st.sampled_from("sb"),
    st.sampled_from(["lognormal", "gaussian", "gamma", "uniform", "shape", "bins", "control"]),
)  # fmt: skip
def test_a_vanishing_uncertainty_changes_nothing(bins, method, size, sample, kind):
    builder, yields = search(bins), np.transpose(bins)[1 + (sample == "b")]
    if kind == "shape":
        builder.shape("x", down=yields * (1 - size), up=yields * (1 + 2 * size), samples=sample)
    elif kind == "bins":
        builder.bin_by_bin("x", errors=size * yields, samples=sample)
    elif kind == "control":
        builder = search(bins, control=min(size**-2, 1e12))
        builder.factor("x", samples=[sample, "control"])
    else:
        builder.rate("x", error=size, samples=sample, constraint=kind)
    assert_same_limit(builder.build(), search(bins).build(), method)


def unrelated(kind, count):
    if kind == "unbinned":
        events = np.random.default_rng(count).normal(size=count + 20)
        return muhat.unbinned(events, "exp(-(x - m)**2 / 2)", {"m": 0.1}, range=(-8, 8))
    if kind == "points":
        return muhat.least_squares([0, 1, 2], [count, 1, 3], 0.5, "a + 0*x", start={"a": 1})
    builder = muhat.Builder(poi="k")
    builder.channel("other", observed=[count], samples={"z": [count / 2 + 1]})
    builder.factor("k", samples="z")
    if kind == "ridge":
        builder.rate("z_norm", error=0.2, samples="z")
    return builder.build()


@settings(max_examples=8)
@given(BINS, METHODS, st.sampled_from(["binned", "ridge"]), st.sampled_from([0, 3, 1000, 10**8]))
def test_an_unrelated_binned_channel_changes_nothing(bins, method, kind, count):
    plain = search(bins, 0.2).build()
    joined = muhat.combine([plain, unrelated(kind, count)], separate_pois=True)
    assert_same_limit(joined, plain, method)


@pytest.mark.parametrize("kind", ["unbinned", "points"])
@settings(max_examples=3)
@given(BINS, st.integers(0, 50))
@example(bins=[(14, 1.0, 0.5), (20, 1.0, 1.0)], count=0)
def test_an_unrelated_channel_of_another_kind_changes_nothing(kind, bins, count):
    builder = search(bins)
    builder.parameter("mu", bounds=(-0.005, None))
    plain = builder.build()
    joined = muhat.combine([plain, unrelated(kind, count)], separate_pois=True)
    assert_same_limit(joined, plain, "bayes")
    found, right = (muhat.interval(m, method="bayes", seed=1) for m in (joined, plain))
    # The grid leaves out negative signals, and nothing that has any probability.
    assert found.density.edges[0] >= 0
    assert right.density.cdf(found.density.edges[0]) < 1e-6
    assert found.high == pytest.approx(right.high, abs=4.5 * found.mc_error + 1e-3 * right.high)
