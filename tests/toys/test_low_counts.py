"""The defaults with few events: they keep their ties, cover, and tend to the exact results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import norm, poisson

import muhat
from muhat.frequentist.calculators.ties import ties_from

QUICK = {"seed": 1, "workers": 1}
# The count, signal and background of each bin.
BINS = st.lists(
    st.tuples(st.integers(0, 4), st.sampled_from([0.5, 1, 2]), st.sampled_from([0.1, 0.7, 2.5])),
    min_size=1,
    max_size=2,
)
KINDS = st.sampled_from(["signal", "background", "shape", "bins", "control"])


def search(bins, kind=None, size=1e-4):
    """A search with one uncertainty of this relative size, or a control region worth as much."""
    observed, signal, background = np.transpose(bins)
    builder = muhat.Builder()
    builder.channel("SR", observed=observed, samples={"signal": signal, "background": background})
    if kind == "control":
        builder.channel("CR", observed=[size**-2], samples={"background": [size**-2]})
        builder.factor("norm", samples="background")
    builder.factor("mu", samples="signal")
    if kind in ("signal", "background"):
        builder.rate("x", error=size, samples=kind)
    elif kind == "shape":
        builder.shape("x", up=background * (1 + size), samples="background")
    elif kind == "bins":
        builder.bin_by_bin("x", errors=size * background, samples="background")
    return builder.build()


def log_normal(observed, **uncertain):
    return muhat.counting(observed=observed, constraint="lognormal", **uncertain)


@settings(max_examples=12)
@given(BINS, KINDS)
def test_a_vanishing_uncertainty_leaves_the_limit(bins, kind):
    exact = muhat.limit(search(bins), expected=False)
    found = muhat.limit(search(bins, kind), expected=False, **QUICK)
    assert exact.method == "cls-exact"
    # With several bins CLs has small jumps, which the toys' curve smooths.
    assert found.observed == pytest.approx(exact.observed, rel=0.03)


@settings(max_examples=12)
@given(BINS, KINDS)
def test_a_vanishing_uncertainty_leaves_the_significance(bins, kind):
    exact, found = (muhat.significance(search(bins, k), **QUICK) for k in (None, kind))
    assert found.z == pytest.approx(exact.z, abs=4 * found.mc_error + 0.005)


@pytest.mark.parametrize(
    ("bins", "kind", "cl"),
    [
        ([(0, 1, 1e-9)], "signal", 0.95),
        ([(2, 1, 0.5)], "background", 0.6827),
        ([(0, 1, 3)], "control", 0.9),  # one that the paper lengthens
        ([(1, 1, 0.1), (3, 1, 2.5)], "bins", 0.9),
    ],
)
def test_a_vanishing_uncertainty_leaves_the_interval(bins, kind, cl):
    exact, found = (muhat.interval(search(bins, k), cl=cl, **QUICK) for k in (None, kind))
    assert exact.toys == 0 < found.toys
    assert (found.low, found.high) == pytest.approx((exact.low, exact.high), abs=0.03 * exact.high)


def test_a_vanishing_uncertainty_leaves_the_band_tests_and_goodness_of_fit():
    exact, blurred = (search([(1, 1, 0.7)], kind) for kind in (None, "background"))
    assert muhat.limit(blurred, **QUICK).expected == pytest.approx(
        muhat.limit(exact).expected, rel=0.05
    )
    test = muhat.hypotest(blurred, 4, precision=0.02, **QUICK)
    assert test.cls == pytest.approx(poisson.cdf(1, 4.7) / poisson.cdf(1, 0.7), rel=0.06)
    found = muhat.goodness_of_fit(search([(3, 1, 0.7)], "background"), fixed={"mu": 0}, **QUICK)
    assert found.p_value == pytest.approx(poisson.sf(2, 0.7), abs=4 * found.mc_error)


def test_the_named_toys_keep_their_convention_and_lose_half_the_ties():
    def cls(mu):
        return (poisson.cdf(0, mu + 0.1) + poisson.cdf(1, mu + 0.1)) / (
            poisson.cdf(0, 0.1) + poisson.cdf(1, 0.1)
        )

    found = muhat.limit(log_normal(1, background=(0.1, 0.01)), method="cls-toys", **QUICK)
    assert found.observed == pytest.approx(brentq(lambda mu: cls(mu) - 0.05, 1, 9), rel=0.03)
    assert found.reason is None


def test_an_uncertain_signal_never_strengthens_the_limit_of_no_events():
    assert muhat.limit(log_normal(0, efficiency=(1, 0.2)), **QUICK).observed > -np.log(0.05)


def test_the_default_limit_covers_where_the_convention_does_not():
    pulls = np.array([-1.0, 1.0])

    def least_coverage(method):
        models = [
            [log_normal(n, background=(b, b / 10)) for b in 0.1 * 1.1**pulls] for n in range(3)
        ]
        options = {"method": method, "expected": False, **QUICK}
        limits = np.array([[muhat.limit(m, **options).observed for m in row] for row in models])
        misses = [poisson.pmf(range(3), mu + 0.1) @ (limits < mu) for mu in np.arange(1, 6, 0.02)]
        return 1 - np.mean(misses, axis=1).max()

    assert least_coverage("cls") > 0.945 > least_coverage("cls-toys")


def test_the_default_interval_covers_where_the_profile_does_not():
    def least_coverage(method):
        found = [muhat.interval(log_normal(n, background=0.5), method=method) for n in range(20)]
        return min(
            poisson.pmf(range(20), mu + 0.5) @ [each.low <= mu <= each.high for each in found]
            for mu in np.arange(0.05, 5, 0.05)
        )

    assert least_coverage("auto") > 0.68 > 0.6 > least_coverage("profile")


def test_ties_hardly_move_the_limit_of_a_hundred_events():
    model, grid = log_normal(100, background=(100, 30)), np.linspace(38, 56, 5)
    options = {"grid": grid, "toys": 4000, "expected": False, **QUICK}
    kept, split = (muhat.limit(model, method=m, **options).observed for m in ("cls", "cls-toys"))
    assert 1 < kept / split < 1.015


@given(st.lists(st.integers(0, 9), min_size=2, max_size=5), st.floats(0.1, 9))
def test_bins_of_one_purity_have_the_ties_of_their_sum(counts, step):
    counts, steps = np.array(counts, dtype=float), np.full(len(counts), step)
    apart = ties_from(1.0, counts, np.ones(len(counts)), steps, steps)
    whole = ties_from(1.0, counts.sum(keepdims=True), np.ones(1), steps[:1], steps[:1])
    assert apart == pytest.approx(whole) and whole.lumpiness == pytest.approx(1)


def test_many_unlike_bins_have_no_ties():
    steps = np.sqrt(np.arange(2.0, 12))
    assert ties_from(1.0, np.full(10, 5.0), np.ones(10), steps, steps).allowance < 1e-3


def test_events_without_a_shape_are_a_count():
    flat = [muhat.Shape("chebyshev", coefficients=[0], events=name) for name in ("s", "b")]
    model = muhat.unbinned([0.3], flat, {"s": 1}, range=(0, 1), constraints={"b": (0.1, 1e-4)})
    found = muhat.limit(model, expected=False, precision=0.01, **QUICK)
    assert found.observed == pytest.approx(4.6495, abs=4 * found.mc_error)


def test_a_users_poisson_likelihood_is_known_to_have_few_events():
    def nll(data, mu):
        return mu + 0.5 - data[0] * np.log(mu + 0.5)

    pieces = {"data": [2], "bounds": {"mu": (0, None)}, "asimov": lambda mu: [mu + 0.5]}
    model = muhat.custom(nll, {"mu": 1}, **pieces)
    with pytest.raises(muhat.InferenceError, match="needs toys"):
        muhat.limit(model)


def test_the_toy_limit_has_no_bias_after_an_excess():
    """The reference sums over the count, and over the auxiliary measurement on a grid."""
    counts, measured = np.arange(45.0)[:, None, None], np.linspace(-5, 5, 121)[:, None]
    nuisance = np.linspace(-5, 5, 401)

    def profile(mu, n, a):
        mean = mu + 1.5**nuisance
        return 2 * (mean - n * np.log(mean)) + (nuisance - a) ** 2

    def statistic(mu, n, a):
        estimate = np.clip(n - 1.5**nuisance, 0, mu)
        return profile(mu, n, a).min(axis=-1) - profile(estimate, n, a).min(axis=-1)

    def tail(mu, true):
        fitted = nuisance[profile(true, 7, 0).argmin()]
        table = poisson.pmf(counts, true + 1.5**fitted) * norm.pdf(measured, fitted)
        return (
            table[..., 0][statistic(mu, counts, measured) >= statistic(mu, 7, 0)].sum()
            / table.sum()
        )

    wanted = brentq(lambda mu: tail(mu, mu) / tail(mu, 0) - 0.05, 10, 13, xtol=0.01)
    model = log_normal(7, background=(1, 0.5))
    found = [muhat.limit(model, method="cls-toys", seed=s, workers=1).observed for s in range(4)]
    assert np.mean(found) == pytest.approx(wanted, rel=0.015)
