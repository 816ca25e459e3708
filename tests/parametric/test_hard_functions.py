"""Users' functions that are noisy, single-precision, out of a float's range or badly scaled."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import curve_fit, minimize_scalar

import muhat
from muhat import Shape
from muhat.model.functions.wide import Wide

single = np.float32
X = np.linspace(0, 5, 50)
Y = 3 * np.exp(-X / 1.5) + np.random.default_rng(5).normal(0, 0.05, 50)
TIMES = np.random.default_rng(1).exponential(5, 2000)
TIMES = TIMES[TIMES < 40]
NORMAL = np.random.default_rng(6).normal(10, 2, 2000)


def decay(x, a, t):
    return a * np.exp(-x / t)


def normal_nll(m, s, events=NORMAL):
    return np.sum(((events - m) / s) ** 2 / 2 + np.log(s))


def assert_fits(model, values, errors):
    """The first parameters' fit, and the profile interval of the very first."""
    fit, count = muhat.fit(model), len(values)
    assert (fit.values.vector[:count] - values) / errors == pytest.approx(0, abs=0.03)
    assert fit.errors.vector[:count] / errors == pytest.approx(1, abs=0.02)
    interval = muhat.interval(model, method="profile")
    assert (interval.high - interval.low) / 2 / errors[0] == pytest.approx(1, abs=0.02)
    return fit


def decay_by_scipy():
    """With the errors of the exact Hessian. SciPy's own leave out the curve's bending."""
    a, t = values = curve_fit(decay, X, Y, [1, 1])[0]
    shape, rate = decay(X, 1, t), X / t**2
    slopes, residuals = np.array([shape, a * shape * rate]), Y - a * shape
    mixed, bent = residuals @ (shape * rate), residuals @ (a * shape * rate * (rate - 2 / t))
    hessian = (slopes @ slopes.T - [[0, mixed], [mixed, bent]]) / 0.05**2
    return values, np.sqrt(np.linalg.inv(hessian).diagonal())


def slope_in_closed_form():
    def nll(s):
        return len(TIMES) * math.log(math.expm1(40 * s) / s) - s * TIMES.sum()

    s = minimize_scalar(nll, bounds=(-1, -0.01), options={"xatol": 1e-9}).x
    return np.array([s]), np.array([len(TIMES) * (s**-2 - 400 / math.sinh(20 * s) ** 2)]) ** -0.5


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, t: decay(x, a, t).astype(single),
        lambda x, a, t: decay(single(x), single(a), single(t)).astype(float),
        lambda x, a, t: single(1000 + decay(x, a, t)) - 1000.0,
        lambda x, a, t: decay(x, a, t).round(5),
    ],
)
def test_curves_with_few_digits(function):
    assert_fits(muhat.least_squares(X, Y, 0.05, function, {"a": 0, "t": 1}), *decay_by_scipy())


def test_a_limit_in_single_precision():
    values, errors = decay_by_scipy()
    model = muhat.least_squares(
        X, Y, 0.05, lambda x, a, t: single(decay(x, a, t)), {"a": 1, "t": 1}
    )
    limit = muhat.limit(model, method="cls-asymptotic").observed
    assert limit == pytest.approx(values[0] + 1.645 * errors[0], abs=0.05 * errors[0])


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("scaled", [0, 1])
def test_a_curves_parameters_in_any_units(unit, scaled):
    units = np.where(np.arange(2) == scaled, unit, 1)
    model = muhat.least_squares(X * units[1], Y, 0.05, f"a/{units[0]}*exp(-x/t)", {"a": 1, "t": 1})
    assert_fits(model, *(part * units for part in decay_by_scipy()))


@pytest.mark.parametrize(
    ("first", "step", "degree"), [(1.7e9, 60, 1), (1.7e9, 86400, 2), (2000, 1, 2)]
)
def test_polynomials_in_large_x(first, step, degree):
    x = first + step * np.arange(30.0)
    centred = x - x.mean()
    y = np.polyval(np.ones(degree + 1), centred / centred.std())
    y += np.random.default_rng(1).normal(0, 0.1, 30)
    values, covariance = np.polyfit(centred, y, degree, w=np.full(30, 10.0), cov="unscaled")
    powers = range(degree, -1, -1)
    formula, start = "+".join(f"c{k}*pow(x,{k})" for k in powers), {f"c{k}": 0 for k in powers}
    model = muhat.least_squares(x, y, 0.1, formula, start)
    fit = assert_fits(model, values[:1], np.sqrt(covariance[0, :1]))
    assert fit.chi2 == pytest.approx(np.sum((np.polyval(values, centred) - y) ** 2) * 100, abs=0.01)
    slopes = np.vander(centred, degree + 1)
    band = np.sqrt((slopes @ covariance * slopes).sum(axis=1))
    assert fit.band(x).error == pytest.approx(band, rel=0.03)


def test_a_polynomial_beyond_double_precision_is_refused():
    x, y = 1.7e9 + 60 * np.arange(30), np.linspace(-2, 2, 30) ** 2
    with pytest.raises(muhat.InferenceError, match="a, b, c are so nearly collinear"):
        muhat.fit(muhat.least_squares(x, y, 0.1, "a + b*x + c*x*x", dict.fromkeys("abc", 0)))


@pytest.mark.parametrize("amplitude", ["(a+b)", "a*b"])
def test_a_degenerate_curve_keeps_its_other_errors(amplitude):
    start = dict.fromkeys("abt", 1)
    fit = muhat.fit(muhat.least_squares(X, Y, 0.05, f"{amplitude}*exp(-x/t)", start))
    assert fit.errors.vector == pytest.approx([np.inf, np.inf, decay_by_scipy()[1][1]], rel=0.02)
    assert "degenerate in a, b:" in fit.warnings[0]


@pytest.mark.parametrize("offset", [5000, -5000, 1.7e9])
@pytest.mark.parametrize("density", ["exp(s*x)", lambda x, s: 2 * np.exp(s * x / 2) ** 2])
def test_a_density_beyond_the_range_of_floats(offset, density):
    model = muhat.unbinned(offset + TIMES, density, {"s": -0.01}, range=(offset, offset + 40))
    assert_fits(model, *slope_in_closed_form())


@given(st.floats(-5000, 5000), st.floats(-5000, 5000))
@settings(max_examples=30)
def test_wide_numbers_add_and_multiply(a, b):
    one, other = np.exp(Wide.of([a])), np.exp(Wide.of([b]))
    found = (3 * one + np.sqrt(other)) / other**2
    assert found.log() == pytest.approx(np.logaddexp(a + math.log(3), b / 2) - 2 * b, abs=1e-9)


def test_a_likelihood_that_overflows_is_refused():
    def nll(s):
        return -np.log(np.exp(s * (TIMES - 5000)) * s / np.exp(-5000 * s) / np.expm1(40 * s)).sum()

    with pytest.raises(muhat.InferenceError, match="leaves the range of floats"):
        muhat.fit(muhat.custom(nll, {"s": -0.01}))


def test_a_density_in_single_precision():
    def density(x, s):
        return np.exp(single(s) * single(x))

    assert_fits(
        muhat.unbinned(TIMES, density, {"s": -0.01}, range=(0, 40)), *slope_in_closed_form()
    )


@pytest.mark.parametrize(
    "nll",
    [
        lambda m, s: normal_nll(single(m), single(s), single(NORMAL)),
        lambda m, s: normal_nll(m, s) + 1e12,
        lambda m, s: normal_nll(m, s) + 1e-3 * math.sin(1e9 * m + 3e9 * s),
    ],
)
def test_noisy_likelihoods(nll):
    errors = NORMAL.std() / np.sqrt([2000, 4000])
    assert_fits(muhat.custom(nll, {"m": 8, "s": 3}), [NORMAL.mean(), NORMAL.std()], errors)


def test_noise_that_hides_the_minimum_is_refused():
    noise = np.random.default_rng(1)
    with pytest.raises(muhat.InferenceError, match="numerical noise"):
        muhat.fit(muhat.custom(lambda m: normal_nll(m, 2) + noise.normal(0, 0.5), {"m": 8}))


def test_a_copy_of_a_model_fits_as_well():
    model = muhat.least_squares(1.7e9 + X, 2 * X, 0.1, "a + b*x", {"b": 0, "a": 0})
    assert muhat.fit(pickle.loads(pickle.dumps(model))).values["b"] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1, 1e9])
@pytest.mark.parametrize("kind", ["shape", "formula", "histogram"])
def test_a_weighted_yield_has_the_error_of_its_weights(scale, kind):
    weights = scale * np.random.default_rng(2).uniform(0.5, 1.5, len(TIMES))
    shape, options = Shape("exponential", slope="s", events="n"), {"poi": "n"}
    if kind == "histogram":
        counts, squares = (np.histogram(TIMES, 20, (0, 40), weights=weights**k) for k in (1, 2))
        model = muhat.binned(counts, shape, variances=squares[0], **options)
    else:
        options |= {
            "range": (0, 40),
            "weights": weights,
            "extended": None if kind == "shape" else "n",
        }
        model = muhat.unbinned(
            TIMES, shape if kind == "shape" else "exp(s*x)", {"s": -1}, **options
        )
    interval = muhat.interval(model, method="profile")
    found = np.array([muhat.fit(model).errors["n"], (interval.high - interval.low) / 2])
    assert found / np.linalg.norm(weights) == pytest.approx(1, rel=2e-3)
