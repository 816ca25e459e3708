"""The default CLs where counts are large, against a Gaussian model written in plain NumPy."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm
from workspaces import modifier, one_channel, random_workspace

import muhat
from muhat.frequentist.calculators.chooser import Unsuitable
from muhat.frequentist.calculators.problem import Problem
from muhat.frequentist.calculators.validity import approximate_tests
from muhat.frequentist.statistics import QTILDE

BACKGROUND, SIGMA, EFFICIENCY = 1e8, 1e4, 0.18


def approximation(model):
    """What stands in for toys, if anything does."""
    try:
        return approximate_tests(Problem(model, None, QTILDE, keep_ties=True))
    except Unsuitable:
        return None


def uncertain_signal(excess):
    """μ is in units of the count's standard deviation, and so is the excess."""
    return muhat.counting(
        observed=BACKGROUND + excess * SIGMA,
        background=BACKGROUND,
        efficiency=(SIGMA, EFFICIENCY * SIGMA),
        constraint="gaussian",
    )


def plain_cls(mu, excess, sigmas):
    """CLs at a quantile of the background, summed over x ~ N(μ·e, 1) and a ~ N(e, EFFICIENCY)."""
    line = np.linspace(-7, 7, 701)
    x, a = np.meshgrid(line, 1 + EFFICIENCY * line[::4])
    spread = 1 + (mu * EFFICIENCY) ** 2
    q = np.where(x < mu * a, (x - mu * a) ** 2 / spread - np.minimum(x, 0) ** 2, 0)
    order = np.argsort(-q, axis=None)

    def tail(signal, efficiency):
        density = norm.pdf(x, signal * efficiency) * norm.pdf(a, efficiency, EFFICIENCY)
        return np.cumsum(density.ravel()[order]) / density.sum()

    fitted = 1 + mu * EFFICIENCY**2 * (excess - mu) / spread
    return np.interp(norm.cdf(sigmas), tail(0, 1), tail(mu, fitted)) / norm.cdf(sigmas)


@pytest.mark.parametrize("excess", [0, 1.5])
def test_the_band_is_right_with_an_uncertain_signal(excess):
    model = uncertain_signal(excess)
    wanted = [
        brentq(lambda mu, k=k: plain_cls(mu, excess, k) - 0.05, 0.8, 4, xtol=3e-3)
        for k in (-2, -1, 0)
    ]
    found = muhat.limit(model)
    assert (found.method, found.toys) == ("cls-saddlepoint", 0)
    assert found.expected[:3] == pytest.approx(wanted, rel=0.02)
    assert muhat.limit(model, method="cls-asymptotic").expected[0] < 0.97 * wanted[0]


def test_tests_and_curves_agree_with_the_corrected_limit():
    found = muhat.limit(model := uncertain_signal(1))
    assert found.method == "cls-saddlepoint"
    assert muhat.hypotest(model, found.observed).cls == pytest.approx(0.05, rel=0.02)
    assert muhat.hypotest(model, found.expected[0]).expected[0] == pytest.approx(0.05, rel=0.02)
    curves = found.trace(np.linspace(0.05, 8, 30))
    assert len(curves) == 30 and (np.diff(curves[:, 1:], axis=0) < 0.01).all()


def test_a_one_sided_variation_needs_toys_at_any_count():
    """Both variations raise the background, so the statistic is far from linear in the data."""
    shape = modifier(
        "shape", "histosys", {"hi_data": [10_400, 10_000], "lo_data": [10_300, 10_000]}
    )
    model = muhat.load(one_channel([10_000] * 2, [100, 20], [10_000] * 2, shape))
    found, formulas = muhat.limit(model, seed=1), muhat.limit(model, method="cls-asymptotic")
    assert found.method == "cls-toys"
    assert abs(found.expected[4] / formulas.expected[4] - 1) > 0.03


@pytest.mark.filterwarnings("error")
def test_fits_that_rule_each_other_out_have_no_saddle_point():
    model = muhat.load(random_workspace(158))
    assert approximation(model) is None


def test_least_squares_with_an_uncertain_signal_are_not_left_to_the_formulas():
    def holds(error):
        model = muhat.least_squares(
            [0, 1], [1.5, 1], [1, error], "(1 - x) * mu * e + x * e", {"mu": 1, "e": 1}
        )
        return not approximation(model).corrected

    assert holds(0.02) and not holds(0.18)


def test_a_measured_signal_keeps_the_formulas(corpus):
    found = muhat.limit(muhat.load(corpus / "data/histfactory/agc-cms-opendata-ttbar-ml.json"))
    assert found.method == "cls-asymptotic"
    assert "rule out the absence of signal" in found.warnings[-1]


def test_published_models_whose_band_the_formulas_miss(corpus):
    for name, kept in (("ttZ-3l", False), ("2L0J-simplified-300_100", True)):
        model = muhat.load(corpus / f"data/histfactory/atlas-{name}.json")
        assert bool(approximation(model)) == kept
