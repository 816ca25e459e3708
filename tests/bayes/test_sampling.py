"""The sampler against quadrature and closed forms, on posteriors that are hard in some way."""

import json
import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import muhat
from muhat.bayes.diagnostics import effective_size, r_hat
from muhat.bayes.interval import bayes_interval
from muhat.bayes.limit import bayes_limit


def both_limits(model, **options):
    exact = bayes_limit(model, cl=0.95, calculation="quadrature", **options)
    sampled = bayes_limit(model, cl=0.95, calculation="sampler", seed=2, **options)
    assert abs(sampled.observed - exact.observed) < 4 * sampled.mc_error + 2e-4 * exact.observed
    return exact.observed


def gaussian_bins(size, observed, error=30.0):
    """Nearly Gaussian bins, each with its own background parameter; and the error on mu."""
    builder = muhat.Builder()
    background = np.full(size, 1e6)
    builder.channel(
        "SR", observed=background + observed, samples={"s": [100] * size, "b": background}
    )
    builder.factor("mu", samples="s")
    builder.bin_by_bin("b_error", samples="b", errors=[100 * error] * size)
    return builder.build(), math.hypot(10, error) / math.sqrt(size)


@settings(max_examples=12)
@given(
    st.integers(0, 60), st.floats(0.2, 40), st.floats(0.03, 0.6), st.floats(0.02, 0.2),
    st.sampled_from(["gamma", "gaussian", "lognormal"]), st.sampled_from([1e-6, 1, 1e6]),
)  # fmt: skip
def test_sampler_agrees_with_quadrature_in_any_units(n, b, b_error, error, constraint, unit):
    def model(unit):
        return muhat.counting(
            observed=n, background=(b, b * b_error), efficiency=(unit, unit * error),
            constraint=constraint,
        )  # fmt: skip

    plain = bayes_limit(model(1), cl=0.95).observed
    assert both_limits(model(unit)) * unit == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        ("sqrt", lambda s: s**-0.5),
        ("log:0.01:100", lambda s: (s > 0.01) / s),
        ("gaussian:3:0.01", stats.norm(3, 0.01).pdf),
        ("gaussian:80:2", stats.norm(80, 2).pdf),
        ("gaussian:-5:1", stats.norm(-5, 1).pdf),
        ("gamma:2:3", stats.gamma(4 / 9, scale=4.5).pdf),
        ("uniform:40:90", lambda s: 1.0 * (40 < s < 90)),
        (stats.halfcauchy(0, 2), stats.halfcauchy(0, 2).pdf),
        (lambda s: math.exp(-s / 3), lambda s: math.exp(-s / 3)),
        (lambda s: 1 / (1 + s), lambda s: 1 / (1 + s)),
        (lambda s: 1.0 if 2 < s < 6 else 0.0, lambda s: 1.0 * (2 < s < 6)),
    ],
)
def test_priors_against_direct_integration(prior, density):
    # A gamma background gives a negative binomial number of background events.
    counts = np.arange(11)
    weights = stats.nbinom.pmf(10 - counts, 25, 5 / 6) / [math.factorial(k) for k in counts]

    def mass(end):
        edges = np.clip([0, 0.01, 2, 2.9, 3, 3.1, 6, 40, 60, 75, 90, 100, 150], 0, end)
        return sum(
            integrate.quad(
                lambda s: weights @ s**counts * math.exp(-s) * density(s), a, b, epsabs=0
            )[0]
            for a, b in pairwise(edges)
            if b > a
        )

    limit = both_limits(muhat.counting(observed=10, background=(5, 1)), prior=prior)
    assert mass(limit) / mass(150) == pytest.approx(0.95, abs=1e-4)


@pytest.mark.parametrize("prior", ["uniform:1:20", "gaussian:15:0.05", "log:0.1:30", "flat"])
def test_a_prior_replaces_a_constraint(prior):
    builder = muhat.Builder()
    builder.channel("SR", observed=[10], samples={"s": [1], "b": [1]})
    builder.factor("mu", samples="s")
    builder.factor("background", samples="b")
    free = both_limits(builder.build(), priors={"background": prior})
    constrained = muhat.counting(observed=10, background=(5, 0.1), constraint="gaussian")
    assert both_limits(constrained, priors={"background": prior}) == pytest.approx(free, rel=1e-5)


def test_the_error_covers_the_grid_where_there_is_no_noise():
    model = muhat.counting(observed=0, background=(3, 1))
    found = bayes_limit(model, cl=0.95, calculation="sampler", seed=1)
    assert abs(found.observed + math.log(0.05)) < 3 * found.mc_error < 1e-3


def test_many_parameters_against_a_gaussian():
    model, sigma = gaussian_bins(30, 200)
    found = muhat.limit(model, method="bayes", precision=0.004, seed=1)
    exact = stats.truncnorm(-2 / sigma, np.inf, 2, sigma).ppf(0.95)
    assert found.calculation == "sampler"
    assert abs(found.observed - exact) < 4 * found.mc_error < 0.016 * exact
    assert found.to_json() == muhat.limit(model, method="bayes", precision=0.004, seed=1).to_json()


@pytest.mark.parametrize("sigmas", [1, 5, 8])
def test_bayes_factor_where_no_chain_visits_zero(sigmas):
    sigma = gaussian_bins(10, 0)[1]
    model, _ = gaussian_bins(10, round(100 * sigmas * sigma))
    found = muhat.bayes_factor(model, prior="uniform:0:400", precision=0.05, seed=1)
    grid, excess = np.linspace(0, 400, 40001), round(100 * sigmas * sigma)
    logs = 10 * stats.norm.logpdf(excess, 100 * grid, np.sqrt(1e7 + 0.1 * excess))
    exact = math.log(np.trapezoid(np.exp(logs - logs[0]), grid) / 400)
    assert abs(found.log_value - exact) < 4 * found.mc_error / found.value + 0.01
    error = found.upper_bound_error / found.upper_bound
    assert abs(found.log_upper_bound - (logs.max() - logs[0])) < 4 * error + 0.01


def coupling_model():
    builder = muhat.Builder(poi="c")
    builder.channel("SR", observed=[400], samples={"s": [100], "b": [100]})
    builder.parameter("c", start=1, bounds=(-5, 5))
    builder.formula("c**2 + 0.5*c", samples="s")
    builder.rate("norm", error=0.1, samples="b")
    return builder.build()


def test_an_interval_breaks_into_segments():
    exact = muhat.interval(coupling_model(), method="bayes")
    sampled = bayes_interval(coupling_model(), cl=exact.cl, calculation="sampler", seed=1)
    assert len(exact.segments) == 2
    assert np.mean(exact.segments) == pytest.approx(-0.25, abs=1e-4)  # the parabola's axis
    assert np.ravel(sampled.segments) == pytest.approx(np.ravel(exact.segments), abs=0.01)
    assert sampled.density.cdf(0) == pytest.approx(0.5, abs=0.03)


def test_chains_weigh_the_modes_of_a_same_sign_systematic():
    builder = muhat.Builder()
    builder.channel("SR", observed=[14], samples={"s": [3], "b": [8]})
    builder.channel("CR", observed=[1300], samples={"b": [1000]})
    builder.factor("mu", samples="s")
    builder.rate("scale", down=1.12, up=1.3, samples="b")
    model = builder.build()
    weight = float(muhat.interval(model, method="bayes", poi="scale").density.cdf(0))
    found = muhat.posterior(model, calculation="sampler", seed=1)
    assert 0.2 < weight < 0.8
    assert (found.samples("scale") < 0).mean() == pytest.approx(weight, abs=0.03)
    assert found.parameter("scale").density.cdf(0) == pytest.approx(weight, abs=0.02)


def test_a_smooth_density_where_nuisances_fix_the_signal():
    model = muhat.counting(observed=10**8, background=(9 * 10**7, 10**6), constraint="gaussian")
    found = bayes_interval(model, cl=0.6827, calculation="sampler", seed=1)
    assert len(found.segments) == 1
    assert [found.low, found.high] == pytest.approx([9e6, 11e6], abs=4 * found.mc_error)
    assert found.estimate == pytest.approx(1e7, abs=4 * found.estimate_error)
    default = muhat.interval(model, method="bayes", seed=1)
    assert default.low == pytest.approx(9e6, abs=4 * default.mc_error + 1e3)


def test_a_prior_may_allow_negative_values():
    model, sigma = gaussian_bins(4, -1000)
    for prior in ("uniform:-200:200", "flat:-inf:inf"):
        found = muhat.interval(model, method="bayes", prior=prior, central=True, seed=1)
        assert [found.low, found.high] == pytest.approx(
            [-10 - sigma, -10 + sigma], abs=4 * found.mc_error
        )
    assert muhat.interval(model, method="bayes", seed=1).is_upper_limit
    limit = muhat.limit(model, method="bayes", prior="uniform:-200:200", seed=1)
    assert limit.density.edges[0] == 0


def test_a_straight_line_has_the_posterior_of_its_fit():
    x = np.arange(8.0)
    y = 1 - 2 * x + np.sin(3 * x)
    model = muhat.least_squares(x, y, 0.5, lambda x, a, b: a + b * x, start={"a": 0, "b": 1})
    (slope, _), covariance = np.polyfit(x, y, 1, w=np.full(8, 2.0), cov="unscaled")
    ends = slope + np.array([-1, 1]) * math.sqrt(covariance[0, 0])
    for calculation in (None, "sampler"):
        found = bayes_interval(
            model, cl=0.682689, poi="b", calculation=calculation, precision=0.03, seed=1
        )
        assert [found.low, found.high] == pytest.approx(ends, abs=4 * found.mc_error + 1e-5)


@pytest.mark.parametrize("samples", [("s",), ("b", "b")])
def test_an_improper_posterior_is_refused(samples):
    builder = muhat.Builder()
    builder.channel("SR", observed=[14, 30], samples={"s": [5, 1], "b": [8, 30]})
    builder.factor("mu", samples="s")
    for number, sample in enumerate(samples):
        builder.factor(f"k{number}", samples=sample)
    with pytest.raises(muhat.InferenceError, match=r"improper.*'k\d'"):
        muhat.limit(builder.build(), method="bayes", prior="uniform:0:10", seed=1)
    priors = {f"k{number}": "gamma:1:0.3" for number in range(len(samples))}
    assert both_limits(builder.build(), prior="uniform:0:10", priors=priors) > 0


def test_a_prior_that_falls_cures_a_heavy_tail_only_if_it_falls_fast_enough():
    model = muhat.counting(observed=3, background=1, efficiency=(1, 0.3), constraint="gaussian")
    assert both_limits(model, prior=lambda s: 1 / (1 + s)) > 0
    for calculation in ("quadrature", "sampler"):
        with pytest.raises(muhat.InferenceError, match="cutoff-sensitive"):
            bayes_limit(model, cl=0.95, prior=lambda s: s**0.1, calculation=calculation, seed=1)


def test_diagnostics_on_chains_with_known_correlation():
    noise = np.random.default_rng(1).normal(size=(4, 20000))
    chains = np.array([np.convolve(row, np.ones(10), "valid") for row in noise])
    assert effective_size(chains) == pytest.approx(chains.size / 10, rel=0.1)
    assert r_hat(chains) < 1.005
    assert r_hat(chains + np.array([[0], [0], [0], [3]])) > 1.05


def entries(path):
    content = json.loads(path.read_text())
    return content.items() if isinstance(content, dict) else ((e["file"], e) for e in content)


@pytest.mark.parametrize(("name", "options"), [("histfactory", ()), ("combine", ("mass",))])
def test_reference_limits(corpus, name, options):
    cases = [
        (f, e) for f, e in entries(corpus / "reference" / f"{name}.json") if "bayes_upper" in e
    ]
    assert len(cases) == 3
    for file, entry in cases:
        given = {option: entry.get(option) for option in options}
        model = muhat.load(corpus / "data" / name / file, literal=True, **given)
        reference = entry["bayes_upper"]
        found = muhat.limit(
            model, method="bayes", prior=reference["prior"], precision=0.004, seed=1
        )
        error = math.hypot(found.mc_error, reference["mc_error"])
        assert abs(found.observed - reference["value"]) < 3 * error, file


@pytest.mark.parametrize(
    "name",
    ["limit_beyond_poi_bound", "huge_signal_tiny_limit", "same_sign_systematic",
     "negative_sample_staterror", "event_in_zero_background_bin", "zero_observed_no_nuisance"],
)  # fmt: skip
def test_traps(corpus, name):
    assert both_limits(muhat.load(corpus / "traps" / f"{name}.json")) > 0


def test_seeds_agree_on_public_models_with_floors_and_long_tails(corpus):
    folder = corpus / "data"
    for model in (
        muhat.load(folder / "histfactory" / "atlas-stau-combined-200_1.json"),
        muhat.load(folder / "histfactory" / "atlas-sbottom-B-1400_550_60.json"),
        muhat.load(folder / "combine" / "cms-tZq" / "datacard_ee.txt", mass=125),
    ):
        first, second = (muhat.limit(model, method="bayes", seed=seed) for seed in (1, 2))
        error = math.hypot(first.mc_error, second.mc_error)
        assert abs(first.observed - second.observed) < 4 * error < 0.06 * first.observed
