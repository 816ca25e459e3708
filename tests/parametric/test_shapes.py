"""The built-in shapes against SciPy, quadrature and finite differences."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import muhat
from muhat import Shape


def double_ball(x, m, s, a, n, b, k):
    z = (x - m) / s
    low, high = stats.crystalball(a, n), stats.crystalball(b, k)
    return np.where(z < 0, low.pdf(z) / low.pdf(0), high.pdf(-z) / high.pdf(0))


STEPS = stats.rv_histogram(([1, 5, 2.0], [-1, 2, 2.5, 12]), density=False)
CASES = {
    "gaussian": (Shape("gaussian", mean="m", sigma="s"), {"m": 4, "s": 0.9}, stats.norm.pdf),
    "tail only": (Shape("gaussian", mean="m", sigma="s"), {"m": -25, "s": 2.5}, stats.norm.pdf),
    "crystal ball": (
        Shape("crystal_ball", mean="m", sigma="s", alpha="a", n="n"),
        {"m": 7, "s": 0.6, "a": 1.2, "n": 2.5},
        lambda x, m, s, a, n: stats.crystalball.pdf(x, a, n, m, s),
    ),
    "two tails": (
        Shape("crystal_ball", mean="m", sigma="s", alpha="a", n="n", alpha_high="b", n_high="k"),
        {"m": 5, "s": 0.2, "a": 0.7, "n": 30, "b": 2, "k": 1.5},
        double_ball,
    ),
    "breit-wigner": (
        Shape("Breit-Wigner", mean="m", width="2*h"),
        {"m": 3, "h": 0.05},
        lambda x, m, h: stats.cauchy.pdf(x, m, h),
    ),
    "voigt": (
        Shape("voigt", mean="m", sigma="s", width="w"),
        {"m": 6, "s": 0.3, "w": 0.2},
        lambda x, m, s, w: special.voigt_profile(x - m, s, w / 2),
    ),
    "narrow voigt": (
        Shape("voigt", mean="m", sigma="s", width="w"),
        {"m": 6, "s": 0.01, "w": 0.5},
        lambda x, m, s, w: special.voigt_profile(x - m, s, w / 2),
    ),
    "exponential": (Shape("exponential", slope="k"), {"k": -1.5}, lambda x, k: np.exp(k * x)),
    "flat exponential": (Shape("exponential", slope="k"), {"k": 0}, lambda x, k: np.exp(k * x)),
    "chebyshev": (
        Shape("chebyshev", coefficients=["a", 0.1, "b"]),
        {"a": -0.5, "b": 0.2},
        lambda x, a, b: np.polynomial.chebyshev.chebval(x / 5 - 1, [1, a, 0.1, b]),
    ),
    "bernstein": (
        Shape("bernstein", coefficients=[1, "a", "b"]),
        {"a": 3, "b": 0.4},
        lambda x, a, b: (10 - x) ** 2 + 2 * a * x * (10 - x) + b * x**2,
    ),
    "histogram": (
        [
            Shape("histogram", contents=[1, 5, 2], edges=[-1, 2, 2.5, 12], fraction="f"),
            Shape("uniform"),
        ],
        {"f": 0.7},
        lambda x, f: f * STEPS.pdf(x) / (STEPS.cdf(10) - STEPS.cdf(0)) + (1 - f) / 10,
    ),
}
EVENTS = np.random.default_rng(1).uniform(0, 10, 300)


def area(function, low, high):
    cuts = np.unique(np.clip([low, 2, 2.5, 3, 4.86, 5.4, 6, 6.28, high], low, high))
    pieces = pairwise(cuts)
    return sum(integrate.quad(function, a, b, epsabs=0, epsrel=1e-12)[0] for a, b in pieces)


def numerical_gradient(model, x):
    steps = 1e-6 * np.eye(len(x))
    values = model.evaluate_each(np.vstack([x + steps, x - steps]), model.data[None])[0]
    return (values[: len(x)] - values[len(x) :]) / 2e-6


@pytest.mark.parametrize("name", CASES)
def test_likelihood_and_gradient(name):
    shape, values, function = CASES[name]

    def density(x):
        return function(x, *values.values())

    model = muhat.unbinned(EVENTS, shape, values, range=(0, 10))
    expected = -np.log(density(EVENTS) / area(density, 0, 10)).sum()
    assert model.nll() == pytest.approx(expected, abs=1e-7)
    edges, counts = np.array([0, 0.3, 2.9, 3.05, 6, 10]), np.array([3, 0, 7, 12, 5])
    histogram = muhat.binned(counts, shape, values, edges=edges)
    shares = np.array([area(density, a, b) for a, b in pairwise(edges)])
    logs = counts @ np.log(shares / shares.sum()) - special.gammaln(counts + 1).sum()
    assert histogram.nll() == pytest.approx(-logs - math.lgamma(28), abs=1e-8)
    for each in (model, histogram):
        x = each.parameters.start
        gradient = each.evaluate(x, each.data)[1]
        assert gradient == pytest.approx(numerical_gradient(each, x), rel=2e-6, abs=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_asimov_data_and_toys_follow_the_shape(name):
    shape, values, function = CASES[name]
    model = muhat.unbinned(EVENTS, shape, values, range=(0, 10))
    x = model.parameters.start
    gradient = model.evaluate(x, asimov := model.asimov(x))[1]
    assert np.abs(gradient / np.sqrt(model.hessian(x, asimov).dense().diagonal())).max() < 1e-5
    toys = model.draw(np.tile(x, (100, 1)), np.random.default_rng(2), auxiliary=True)
    grid = np.linspace(0, 10, 100_001)
    cumulative = integrate.cumulative_trapezoid(function(grid, *values.values()), grid, initial=0)
    shares = np.interp(toys[:, -len(EVENTS) :].ravel(), grid, cumulative / cumulative[-1])
    assert stats.kstest(shares, "uniform").pvalue > 1e-3


@given(st.floats(-300, 300), st.floats(1e-3, 100), st.floats(-9, 9))
def test_a_gaussian_anywhere_and_in_any_units(mean, sigma, power):
    unit, ends = 10.0**power, ((0 - mean) / sigma, (10 - mean) / sigma)
    start = {"m": mean * unit, "s": sigma * unit}
    model = muhat.unbinned(EVENTS * unit, CASES["gaussian"][0], start, range=(0, 10 * unit))
    expected = -stats.truncnorm.logpdf(EVENTS, *ends, mean, sigma).sum() + 300 * math.log(unit)
    assert model.nll() == pytest.approx(expected, rel=1e-9, abs=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "crystal ball", "breit-wigner", "voigt"])
def test_an_infinite_range(name):
    shape, values, function = CASES[name]
    model = muhat.unbinned(EVENTS, shape, values, range=(None, None))
    assert model.nll() == pytest.approx(-np.log(function(EVENTS, *values.values())).sum(), abs=1e-7)


@given(st.sampled_from(["two tails", "voigt", "breit-wigner", "gaussian"]), st.integers(0, 10**6))
def test_the_bins_add_up_to_the_range_at_extreme_values(name, seed):
    shape, values, _ = CASES[name]
    model = muhat.binned(np.ones(7), shape, values, edges=np.linspace(0, 10, 8))
    generator = np.random.default_rng(seed)
    x = 10 ** generator.uniform(-4, [{"n": 16, "k": 16}.get(key, 2) for key in values])
    rounding = 1e-15 * (x[0] / x[1]) ** 2  # of the exponent, far out in a tail
    assert model.flat_yields(x)[1].sum() / 7 == pytest.approx(1, abs=1e-8 + rounding)


@pytest.mark.parametrize("background", ["exponential", "chebyshev", "bernstein"])
@pytest.mark.parametrize("peak", ["two tails", "voigt"])
def test_start_values_are_guessed_well_enough(peak, background):
    generator = np.random.default_rng(4)
    line = 4 + 0.2 * generator.normal(size=4000) + 0.1 * generator.standard_cauchy(4000)
    events = np.append(line, generator.exponential(8, 3000))
    inputs = {"exponential": {"slope": "c"}}.get(background, {"coefficients": ["c", 0.05]})
    signal = CASES[peak][0]
    shapes = [
        signal.changed(events="S"),
        Shape(background, events="B", **inputs),
    ]
    fit = muhat.fit(muhat.unbinned(events, shapes, range=(0, 10)))
    assert [fit.values["m"], fit.values["s"]] == pytest.approx([4, 0.22], abs=0.06)


def test_a_far_outlier_keeps_its_likelihood():
    events = np.append(np.random.default_rng(3).normal(size=20_000), 100.0)
    fit = muhat.fit(muhat.unbinned(events, CASES["gaussian"][0], range=(None, None)))
    assert fit.values.vector == pytest.approx([events.mean(), events.std()], abs=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Shape("gauss"), "Did you mean gaussian"),
        (lambda: Shape("gaussian", mean=1), "needs sigma"),
        (lambda: Shape("gaussian", mean=1, sigma=-1), "must be positive"),
        (lambda: Shape("crystal_ball", mean=1, sigma=1), "needs alpha and n"),
        (lambda: Shape("exponential", slope="__import__('os')"), "no function"),
        (lambda: Shape("histogram", contents=[1, -1], edges=[0, 1, 2]), "Bin 1 is negative"),
        (lambda: Shape("chebyshev", coefficients=[0] * 16), "at most 15"),
        (lambda: [Shape("uniform", events="b"), Shape("uniform")], "every shape"),
        (lambda: Shape("exponential", slope="-1/tau"), "needs a start value"),
        (lambda: Shape("histogram", contents=[1], edges=[0, 5], events="n"), "every shape is zero"),
    ],
)
def test_bad_shapes(make, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.unbinned(EVENTS, make(), range=(0, 10))
