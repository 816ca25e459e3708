import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from iminuit import Minuit
from iminuit.cost import LeastSquares
from scipy import stats

import muhat

X = np.linspace(0, 10, 15)
START = {"a": 0, "b": 1}


def line(x, a, b):
    return a + b * x


@given(st.integers(0, 1000), st.floats(0, 0.95), st.integers(-9, 9), st.sampled_from([0, 2000]))
def test_generalised_least_squares_in_closed_form(seed, correlation, power, offset):
    generator, unit, x = np.random.default_rng(seed), 10.0**power, X + offset
    errors = unit * generator.uniform(0.1, 1, len(X))
    covariance = np.outer(errors, errors) * correlation ** np.abs(X - X[:, None])
    y = unit * (3 + X) + np.linalg.cholesky(covariance) @ generator.normal(size=len(X))
    design, precision = np.vander(x, 2, True), np.linalg.inv(covariance)
    expected = np.linalg.inv(design.T @ precision @ design)
    best = expected @ design.T @ precision @ y
    chi2 = (y - design @ best) @ precision @ (y - design @ best)
    fit = muhat.fit(muhat.least_squares(x, y, covariance, line, START))
    assert np.abs((fit.values.vector - best) / fit.errors.vector).max() < 1e-4
    assert fit.covariance == pytest.approx(expected, rel=1e-4, abs=0)
    assert [fit.chi2, fit.dof, fit.p_value] == pytest.approx(
        [chi2, 13, stats.chi2.sf(chi2, 13)], 1e-5
    )
    assert fit.nll == pytest.approx(-stats.multivariate_normal.logpdf(y, design @ best, covariance))
    far = np.vander(offset + np.array([-50.0, 5, 100]), 2, True)
    band = fit.band(far[:, 1])
    assert band.error == pytest.approx(np.sqrt(np.diag(far @ expected @ far.T)), rel=1e-4, abs=0)


def test_a_curved_fit_agrees_with_minuit_and_minos():
    def curve(x, a, tau, c):
        return a * np.exp(-x / tau) + c

    y = curve(X, 5, 3, 1) + np.random.default_rng(1).normal(0, 0.4, len(X))
    start = {"a": 1, "tau": 1, "c": 0}
    model, minuit = (
        muhat.least_squares(X, y, 0.4, curve, start),
        Minuit(LeastSquares(X, y, 0.4, curve), **start),
    )
    minuit.tol, minuit.strategy = 1e-4, 2
    minuit.migrad().hesse().minos()
    fit = muhat.fit(model)
    for name in start:
        value, error, found = (
            minuit.values[name],
            minuit.errors[name],
            muhat.interval(model, method="profile", poi=name),
        )
        ends = [value + minuit.merrors[name].lower, value + minuit.merrors[name].upper]
        ours = [fit.values[name], fit.errors[name], found.low, found.high]
        assert ours == pytest.approx([value, error, *ends], abs=0.01 * error)


def test_a_constraint_counts_as_a_point():
    model = muhat.least_squares([0, 1], [1, 2], 1, "a + 0*x", constraints={"a": (6, 1)})
    fit = muhat.fit(model)
    assert [fit.values["a"], fit.chi2, fit.dof] == pytest.approx([3, 14, 2])
    assert "does not describe" in fit.warnings[0]
    assert muhat.fit(model, fixed={"a": 3}).dof == 3


def test_several_coordinates():
    x = np.random.default_rng(2).normal(size=(2, 20))
    fit = muhat.fit(
        muhat.least_squares(x, 2 * x[0] - x[1], 1, lambda x, a, b: a * x[0] + b * x[1], START)
    )
    assert fit.band([[1, 2, 3], [1, 1, 1]]).y == pytest.approx([1, 3, 5])


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_a_robust_loss_lists_outliers_and_keeps_unit_pulls(loss):
    generator, x, pulls = np.random.default_rng(3), np.linspace(0, 10, 60), []
    for _ in range(400):
        y = generator.normal(1 + 2 * x)
        fit = muhat.fit(muhat.least_squares(x, y, 1, line, START, loss=loss))
        pulls.append((fit.values.vector - [1, 2]) / fit.errors.vector)
    assert np.std(pulls, axis=0) == pytest.approx([1, 1], abs=0.1)
    y[[7, 55]] += [-30, 80]
    fit = muhat.fit(muhat.least_squares(x, y, 1, line, START, loss=loss))
    assert [outlier.index for outlier in fit.outliers] == [7, 55]
    assert (fit.dof, fit.p_value) == (56, None)
    assert abs(fit.values["b"] - 2) < 3 * fit.errors["b"]
    plain = muhat.fit(muhat.least_squares(x, y, 1, line, START))
    assert abs(plain.values["b"] - 2) > 10 * plain.errors["b"]


def test_the_degree_of_a_polynomial():
    generator, chosen = np.random.default_rng(4), []
    for _ in range(60):
        y = generator.normal(0.05 * (X - 5) ** 3, 0.3)
        chosen.append((found := muhat.polynomial_degree(X + 2000, y, 0.3)).chosen)
    assert min(chosen) == 3  # although the quadratic term gains nothing
    assert stats.binomtest(60 - chosen.count(3), 60, 0.05, "greater").pvalue > 0.01
    for degree, candidate in enumerate(found.candidates):
        residuals = y - np.polynomial.Polynomial.fit(X, y, degree)(X)
        assert candidate.chi2 == pytest.approx(residuals @ residuals / 0.09)
    assert found.candidates[2].p_value == pytest.approx(stats.chi2.sf(found.candidates[2].gain, 1))


def test_models_that_are_not_nested_are_refused():
    straight = muhat.least_squares(X, X, 1, "b*x", {"b": 1})
    with pytest.raises(muhat.InputError, match="different data"):
        muhat.compare_nested([straight, muhat.least_squares(X, 2 * X, 1, line, START)])
    with pytest.raises(muhat.InferenceError, match="fits worse"):
        muhat.compare_nested([straight, muhat.least_squares(X, X, 1, "a + b*sin(x)", START)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"yerr": 0}, "must be positive"),
        ({"yerr": [1, 2]}, "15 numbers"),
        ({"yerr": np.ones((15, 15))}, "not positive definite"),
        ({"yerr": np.tri(15)}, "not symmetric"),
        ({"yerr": np.eye(15) + 1, "loss": "huber"}, "independent"),
        ({"x": X[1:]}, "x has the shape"),
        ({"function": "a + b*log(x)"}, "-inf at point 0"),
        ({"function": "a + b*t"}, "'t' in the formula"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.least_squares(
            **{"x": X, "y": X, "yerr": 1, "function": line, "start": START} | change
        )
