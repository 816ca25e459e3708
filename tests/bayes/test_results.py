"""Posteriors, expected bands, studies of priors, and their commands."""

import math
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from textbook import CASES

import muhat
from muhat.bayes.density import density_from
from muhat.bayes.expected import band_of, plan, truth_for
from muhat.bayes.limit import bayes_limit, limit_goal
from muhat.bayes.problem import pose
from muhat.core.records import BAND


def search():
    builder = muhat.Builder()
    builder.channel("SR", observed=[14, 9], samples={"signal": [2, 5], "top": [10, 4]})
    builder.channel("CR", observed=[105], samples={"top": [100]})
    builder.factor("mu", samples="signal")
    builder.factor("k_top", samples="top")
    builder.rate("lumi", error=0.1, samples="signal")
    builder.shape("jes", down=[9, 4.2], up=[11.5, 3.9], samples="top", channels="SR")
    builder.bin_by_bin("stat", errors=[1, 0.5], samples="top", channels="SR")
    return builder.build()


@pytest.fixture(scope="module")
def posterior():
    return muhat.posterior(search(), seed=1)


@given(st.floats(1.5, 30), st.floats(0.1, 0.99))
def test_shortest_interval_of_a_gamma_density(shape, level):
    edges, gamma = np.linspace(0, 120, 20001), stats.gamma(shape)
    density, _ = density_from(edges, gamma.logpdf((edges[1:] + edges[:-1]) / 2))
    ((low, high),) = density.shortest(level)
    assert gamma.cdf(high) - gamma.cdf(low) == pytest.approx(level, abs=1e-4)
    assert low < 0.05 or gamma.pdf(low) == pytest.approx(gamma.pdf(high), rel=2e-3)
    assert density.mode() == pytest.approx(shape - 1, abs=1e-4)


def test_a_flat_density_has_a_shortest_interval():
    density, _ = density_from(np.linspace(2, 4, 1001), np.zeros(1000))
    assert density.shortest(0.5) == (pytest.approx((2, 3)),)


def test_density_and_draws_agree(posterior):
    draws = posterior.samples()
    assert draws.shape == (4, posterior.diagnostics.draws // 4)
    assert posterior.samples("stat").shape == (*draws.shape, 2)
    assert stats.kstest(draws.ravel()[::4], posterior.density.cdf).pvalue > 0.001
    assert np.trapezoid(posterior.heights, posterior.values) == pytest.approx(1, abs=0.01)


def test_a_nuisance_beside_its_prior():
    # With no event seen, a gamma prior of rate 5 becomes one of rate 6.
    found = muhat.posterior(muhat.counting(observed=0, background=(5, 1)), seed=1)
    background = found.parameter("background")
    assert background.prior == pytest.approx(
        stats.gamma(25, scale=1 / 5).pdf(background.values), abs=1e-3
    )
    assert background.posterior == pytest.approx(
        stats.gamma(25, scale=1 / 6).pdf(background.values), abs=2e-3
    )
    moments = found.nuisances["background"]
    assert [moments.prior_mean, moments.prior_sd] == pytest.approx([5, 1], abs=0.01)
    assert [moments.mean, moments.sd] == pytest.approx([25 / 6, 5 / 6], abs=0.06)
    (bin,) = found.predictive().channels.values()
    assert bin.mean == pytest.approx([25 / 6 + 1], abs=0.1)
    assert bin.sd == pytest.approx([math.hypot(5 / 6, 1)], abs=0.1)


def test_regions_hold_their_share_of_other_draws(posterior):
    region = posterior.region("mu", "jes")
    other = muhat.posterior(search(), seed=2)
    for level in region.levels:
        inside = region.contains(other.samples("mu"), other.samples("jes"), level)
        assert inside.mean() == pytest.approx(level, abs=0.04)
    assert region.extents[1][0][0] == 0


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_export_to_arviz(posterior, tmp_path):
    arviz = pytest.importorskip("arviz")
    posterior.save_draws(tmp_path / "draws.nc")
    read = arviz.from_netcdf(tmp_path / "draws.nc").posterior
    assert np.array_equal(read["stat"], posterior.samples("stat"))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_draws_are_saved_whatever_their_names(tmp_path):
    arviz = pytest.importorskip("arviz")
    names = {"e/mu": "e_mu_", "e_mu": "e_mu", "chain": "chain_", "draw": "draw_", ".": "_",
             "stat_dim_0": "stat_dim_0_", "a\0b": "a_b", "θ [1]": "θ [1]"}  # fmt: skip
    builder = muhat.Builder()
    builder.channel("SR", observed=[14, 9], samples={"signal": [2, 5], "top": [10, 4]})
    builder.factor("mu", samples="signal")
    builder.bin_by_bin("stat", errors=[1, 0.5], samples="top")
    for name in names:
        builder.rate(name, error=0.05, samples="top")
    found = muhat.posterior(builder.build(), seed=1)
    found.save_draws(tmp_path / "draws.nc")
    read = arviz.from_netcdf(tmp_path / "draws.nc").posterior
    for name, saved in {**names, "stat": "stat"}.items():
        assert np.array_equal(read[saved], found.samples(name))


def test_missing_arviz_says_what_to_install(posterior, monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(muhat.InputError, match=r"muhat\[arviz\]"):
        posterior.to_arviz()


def test_short_chains_give_the_limits_of_quadrature():
    builder = muhat.Builder()
    builder.channel("SR", observed=[30, 9], samples={"signal": [2, 5], "top": [30, 8]})
    builder.factor("mu", samples="signal")
    builder.rate("norm", error=0.3, samples="top")
    problem, goal = pose(builder.build(), None), limit_goal(0.95, 0.04)
    truth, _ = truth_for(problem, 1.0, 0.0)
    exact, sampled = (
        plan(problem, goal, truth, calculation)(np.random.default_rng(1), 100)
        for calculation in ("quadrature", "sampler")
    )
    ratios = sampled[:, 1] / exact[:, 1]
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / 10 < 0.014
    assert ratios.std() == pytest.approx(np.sqrt(np.mean(sampled[:, -1] ** 2)), rel=0.3)


def test_pseudo_experiments_vary_the_systematics():
    model = muhat.counting(observed=100, background=(100, 30))
    found = muhat.limit(model, method="bayes", expected=True, toys=150, seed=1, workers=1)
    counts = stats.nbinom(100 / 9, 0.1).ppf(stats.norm.cdf([-1, 0, 1]))
    limits = [
        muhat.limit(muhat.counting(observed=n, background=(100, 30)), method="bayes").observed
        for n in counts
    ]
    assert (
        np.abs(np.subtract(found.expected[1:4], limits)) < 4 * np.array(found.expected_errors[1:4])
    ).all()


def test_inner_noise_does_not_widen_the_band():
    true, noise = np.random.default_rng(1).normal(size=(2, 200_000))
    band, _ = band_of(np.exp(0.3 * true + 0.2 * noise), np.full(len(true), 0.2))
    assert band == pytest.approx(np.exp(0.3 * np.array(BAND)), rel=0.01)


def test_band_is_the_same_however_it_is_run(tmp_path):
    options = {"method": "bayes", "expected": True, "toys": 50, "prior": "gamma:1:1"}
    first = muhat.limit(search(), seed=3, workers=1, store=tmp_path / "toys", **options)
    assert any("background-only fit" in note and "k_top" in note for note in first.warnings)
    assert muhat.limit(search(), store=tmp_path / "toys", **options).to_json() == first.to_json()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert muhat.limit(search(), seed=3, executor=pool, **options).expected == first.expected
    options["prior"] = "gamma:1:0.5"
    assert muhat.limit(search(), store=tmp_path / "toys", **options).expected != first.expected


def test_expected_uncertainty():
    model = muhat.counting(observed=500, background=(400, 15), constraint="gaussian")
    found = muhat.interval(model, method="bayes", signal=225, toys=25, seed=1, workers=1)
    assert found.expected[2] == pytest.approx(math.hypot(25, 15), rel=0.02)
    assert found.toy_intervals[:, 2].mean() == pytest.approx(225, abs=20)


def test_prior_sensitivity_shows_demortiers_effect():
    case = CASES["demortier.eff_sd0.3"]
    model = muhat.counting(observed=3, background=1, efficiency=(1, 0.3), constraint="gaussian")
    found = muhat.prior_sensitivity(model, cutoffs=case.inputs["cutoff"])
    assert list(found.cutoff_limits) == case.approx("upper")
    flat, *others = found.limits
    assert flat.limit is None and "cutoff-sensitive" in flat.refusal
    limits = [row.limit for row in others[1:]]
    assert limits == sorted(limits, reverse=True)


def test_three_curves_against_direct_integration():
    model = muhat.counting(observed=10, background=(5, 2), efficiency=(1, 0.3))
    found = muhat.profile_vs_marginal(model, profiled=["eff*"], range=(0, 20), points=11, seed=1)
    b = np.linspace(1e-3, 25, 1000)
    efficiencies = np.linspace(1e-3, 4, 800)

    def terms(mu, efficiency, power):
        logs = stats.gamma.logpdf(b, 6.25 + 1 + power, scale=0.8) + stats.poisson.logpmf(
            10, mu * efficiency + b
        )
        return logs + stats.gamma.logpdf(efficiency, 1 / 0.09 + 1, scale=0.09)

    def heights(function):
        logs = np.array([function(mu) for mu in found.values])
        return 2 * (logs.max() - logs)

    def hybrid(mu):
        return -optimize.minimize_scalar(
            lambda e: -np.logaddexp.reduce(terms(mu, e, -1)), bounds=(0.01, 4)
        ).fun

    grid = efficiencies[:, None]
    assert found.profile == pytest.approx(heights(lambda mu: terms(mu, grid, 0).max()), abs=2e-3)
    marginal = heights(lambda mu: np.log(np.exp(terms(mu, grid, -1) - np.log(grid)).sum()))
    assert found.marginal == pytest.approx(marginal, abs=1e-4)
    assert (np.abs(found.hybrid - heights(hybrid)) < 4 * found.hybrid_errors + 0.01).all()
    assert found.hybrid_errors.max() < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "cauchy"}, "no prior 'cauchy'"),
        ({"prior": "uniform:0"}, "Write the prior as"),
        ({"prior": "uniform:5:1"}, "LOW < HIGH"),
        ({"prior": "uniform:0:nan"}, "LOW < HIGH"),
        ({"prior": "log:0:1"}, "0 < LOW"),
        ({"prior": "gaussian:1:0"}, "positive width"),
        ({"prior": "uniform:-5:-1"}, "no weight"),
        ({"prior": stats.poisson(3)}, "continuous"),
        ({"prior": stats.norm}, "frozen"),
        ({"prior": lambda s: 1 / s}, "at zero"),
        ({"prior": lambda s: 1 - s}, "negative"),
        ({"prior": lambda s: 0 * s}, "no weight"),
        ({"priors": {"jess": "flat"}}, "no parameter 'jess'"),
        ({"priors": {"jes": "gamma:1"}}, "jes: Write"),
        ({"priors": {"mu": "flat"}, "prior": "sqrt"}, "two priors"),
        ({"signal": -1}, "0 or more"),
        ({"expected": True, "toys": 0}, "toys"),
        ({"calculation": "quadrature"}, "at most 3"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(muhat.InputError, match=message):
        bayes_limit(search(), cl=0.95, **options)


def test_bayes_factor_needs_a_proper_prior_and_a_possible_null():
    with pytest.raises(muhat.InputError, match="proper prior"):
        muhat.bayes_factor(search())
    with pytest.raises(muhat.InferenceError, match="infinite"):
        muhat.bayes_factor(muhat.counting(observed=1), prior="uniform:0:5")


def test_bayes_factor_under_a_prior_that_leaves_out_the_null():
    model = muhat.counting(observed=10, background=(5, 1))
    whole, lower, upper = (
        muhat.bayes_factor(model, prior=f"uniform:{r}") for r in ("0:20", "0:10", "10:20")
    )
    assert (lower.value + upper.value) / 2 == pytest.approx(whole.value, rel=1e-6)
    sampled = muhat.bayes_factor(model, prior="uniform:10:20", calculation="sampler", seed=1)
    assert abs(sampled.value - upper.value) < 4 * sampled.mc_error
    assert upper.upper_bound == pytest.approx(whole.upper_bound, rel=1e-6)


def test_a_prior_that_cuts_the_posterior_is_pointed_out():
    model = muhat.counting(observed=10, background=5)
    assert "prior ends" in muhat.limit(model, method="bayes", prior="uniform:0:12").warnings[0]
    assert not muhat.limit(model, method="bayes", prior="uniform:0:40").warnings


def test_commands(cli, tmp_path, posterior):
    muhat.save(search(), path := tmp_path / "model.json")
    extras = "--parameter", "jes", "--region", "mu", "k_top", "--predictive"
    found = cli("posterior", path, "--seed", 1, *extras, "--json").json
    assert found["mode"] == posterior.mode
    assert {"region", "predictive", "parameters", "nuisances"} <= set(found)
    text = cli("posterior", path, "--seed", 1, *extras).out
    assert "credibility" in text and "confidence" not in text and "Density of jes" in text
    assert "upper bound" in cli("bayes-factor", path, "--prior", "uniform:0:10").out
    assert cli("bayes-factor", path).status == 2
    found = cli("prior-sensitivity", path, "--choice", "sqrt", "--cutoff", 2, "--json").json
    assert found["limits"][0]["prior"] == "sqrt" and found["cutoff_limits"][0] < 2
    assert "hybrid" in cli("profile-vs-marginal", path, "--profiled", "k_top", "--points", 7).out
    count = "--observed", 10, "--background", "5+-1", "--efficiency", "1+-0.1"
    found = cli("count", *count, "--constraint", "gaussian", "--method", "bayes", "--json").json
    assert found["observed"] == pytest.approx(12.666, abs=1e-3)
