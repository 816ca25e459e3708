"""Posteriors that barely exist under a flat prior, or not at all."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats
from workspaces import MU, modifier, sample, workspace

import muhat

METHODS = pytest.mark.parametrize("method", ["bayes-quadrature", "bayes-sampler"])


def counting(constraint, error):
    """A model, and its efficiency's prior as values with weights."""
    values = np.exp(np.linspace(-120, 12, 20001))
    priors = {
        "gamma": stats.gamma(error**-2, scale=error**2),
        "gaussian": stats.norm(1, error),
        "lognormal": stats.lognorm(math.log1p(error)),
    }
    model = muhat.counting(observed=3, background=1, efficiency=(1, error), constraint=constraint)
    return model, values, values * priors[constraint].pdf(values)


def floored(error):
    """As `counting`, for a signal that is zero wherever a variation would make it negative."""
    shape = modifier("efficiency", "histosys", {"lo_data": [1 - error], "hi_data": [1 + error]})
    samples = [sample("s", [1], MU, shape), sample("b", [1])]
    pulls = np.linspace(-9, 9, 20001)
    model = muhat.load(workspace({"SR": ([3], samples)}))
    return model, np.maximum(1 + error * pulls, 1e-30), stats.norm.pdf(pulls)


def limit_and_shift(efficiencies, weights):
    """The limit at a cutoff of 1,000 times itself, and its change from one of 10 times."""

    def mass(end):
        exact = special.gammaincc(4, 1) - special.gammaincc(4, 1 + efficiencies * end)
        tiny = end * stats.poisson.pmf(3, 1)
        return weights @ np.where(efficiencies * end > 1e-7, exact / efficiencies, tiny)

    def limit(cutoff):
        wanted = 0.95 * mass(cutoff)
        return optimize.brentq(lambda end: mass(end) - wanted, 0, cutoff, rtol=1e-7)

    near = limit(10 * limit(10 * limit(10 * limit(100))))
    return limit(1000 * near), limit(1000 * near) / near - 1


@METHODS
@pytest.mark.parametrize(
    ("kind", "error"),
    [("gamma", 0.5), ("gamma", 0.7), ("gamma", 1), ("gamma", 3), ("gaussian", 1), ("lognormal", 1),
     ("lognormal", 20), ("floor", 0.18), ("floor", 0.25), ("floor", 0.5)],
)  # fmt: skip
def test_a_limit_is_given_only_if_the_cutoff_does_not_matter(method, kind, error):
    model, *prior = floored(error) if kind == "floor" else counting(kind, error)
    right, shift = limit_and_shift(*prior)
    if shift > 0.01:
        with pytest.raises(muhat.InferenceError, match=r"'efficiency' can remove.*proper prior"):
            muhat.limit(model, method=method, seed=1)
    else:
        found = muhat.limit(model, method=method, precision=0.02, seed=1)
        assert found.observed == pytest.approx(right, abs=4 * found.mc_error + 1e-4 * right)


@METHODS
@pytest.mark.parametrize("model", [counting("gamma", 1)[0], floored(0.4)[0]])
def test_an_improper_posterior_has_no_interval_either(method, model):
    with pytest.raises(muhat.InferenceError, match="cutoff-sensitive"):
        muhat.interval(model, method=method, seed=1)
    with pytest.raises(muhat.InferenceError, match="cutoff-sensitive"):
        muhat.posterior(model, calculation=method.removeprefix("bayes-"), seed=1)


@pytest.mark.parametrize("calculation", ["quadrature", "sampler"])
@pytest.mark.parametrize("case", [counting("gamma", 1.5), floored(0.4)])
def test_a_proper_prior_gives_a_bayes_factor_on_any_tail(calculation, case):
    model, efficiencies, weights = case
    strengths = np.arange(0.125, 100, 0.25)
    likelihoods = stats.poisson.pmf(3, 1 + np.outer(strengths, efficiencies[::20])) @ weights[::20]
    right = likelihoods.mean() / weights[::20].sum() / stats.poisson.pmf(3, 1)
    found = muhat.bayes_factor(model, prior="uniform:0:100", calculation=calculation, seed=1)
    assert found.value == pytest.approx(right, abs=4 * found.mc_error + 1e-3 * right)


def test_a_free_factor_that_absorbs_the_signal_is_named():
    builder = muhat.Builder()
    builder.channel("SR", observed=[14, 30], samples={"s": [4, 15], "b": [8, 30]})
    builder.factor("mu", samples="s")
    builder.factor("k", samples="b")
    builder.rate("lumi", error=0.2, samples="s")
    builder.parameter("k", bounds=(None, None))
    with pytest.raises(muhat.InferenceError, match="because 'k' can remove or absorb"):
        muhat.limit(builder.build(), method="bayes", seed=1)


def test_the_factor_of_an_empty_bin_does_not_make_a_posterior_improper():
    samples = [sample("s", [1, 0], MU), sample("b", [1, 1])]
    idle = sample("absent", [0, 0], modifier("k", "shapefactor", None))
    found, right = (
        muhat.limit(muhat.load(workspace({"SR": ([3, 1], used)})), method="bayes").observed
        for used in ([*samples, idle], samples)
    )
    assert found == pytest.approx(right, rel=1e-9)
    idle["modifiers"].append(modifier("a", "histosys", {"lo_data": [2, 2], "hi_data": [0, 0]}))
    with pytest.raises(muhat.InferenceError, match="do not confine 'k"):
        muhat.limit(muhat.load(workspace({"SR": ([3, 1], [*samples, idle])})), method="bayes")


def test_moments_that_do_not_exist_are_not_given():
    """Without background the posterior is beta-prime(n + 1, a − 1), with a = 1/error²."""
    light = muhat.posterior(muhat.counting(observed=3, efficiency=(1, 1 / 3)), seed=1)
    exact = stats.betaprime(4, 8, scale=9)
    assert [light.mean, light.sd] == pytest.approx([exact.mean(), exact.std()], rel=1e-3)
    heavy = muhat.posterior(counting("gaussian", 0.22)[0], seed=1)
    assert math.isnan(heavy.sd) and any("too heavy" in note for note in heavy.warnings)


def test_no_figure_has_an_error_over_a_tenth():
    model = muhat.counting(observed=220, background=(100, 20), efficiency=(1, 0.1))
    options = {"prior": "uniform:0:300", "calculation": "sampler", "precision": 0.9, "seed": 1}
    factor = muhat.bayes_factor(model, **options)
    assert factor.mc_error <= 0.1 * factor.value
    assert factor.upper_bound_error <= 0.1 * factor.upper_bound
    model = muhat.counting(observed=3, background=(5, 4))
    found = muhat.limit(model, method="bayes", expected=True, toys=10, seed=1, workers=1)
    rough = np.divide(found.expected_errors, found.expected) > 0.1
    assert rough.any() and "more toys" in found.warnings[0]
    assert [cell == "-" for cell in found.tables()[0].rows[0][2:7]] == rough.tolist()
