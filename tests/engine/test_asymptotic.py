"""Asymptotic tests and limits: closed forms, pyhf, and inputs that mislead other tools."""

import json
import math

import numpy as np
import pyhf
import pytest
from scipy import optimize, stats
from workspaces import EXAMPLE, TRAPS, modifier, one_channel, trap

import muhat
from muhat.frequentist.calculators import gaussian

VALUES = json.loads((TRAPS / "values.json").read_text())


def limit(document, **options):
    return muhat.limit(muhat.load(document), method="cls-asymptotic", **options)


def hypotest(model, value, **options):
    return muhat.hypotest(model, value, method="cls-asymptotic", **options)


@pytest.mark.parametrize("name", VALUES)
def test_traps(name):
    model, wanted = muhat.load(TRAPS / name), VALUES[name]
    found = muhat.limit(model, method="cls-asymptotic")
    assert muhat.fit(model).values["mu"] == pytest.approx(wanted["mu_hat"], rel=1e-4, abs=1e-9)
    assert found.observed == pytest.approx(wanted["cls_upper_limit_95"], rel=1e-4)
    assert found.expected[2] == pytest.approx(wanted["expected_cls_upper_limit_95"], rel=1e-4)


def test_the_level_is_honoured():
    assert limit(trap("zero_observed_no_nuisance"), cl=0.9).observed == pytest.approx(
        1.60481, rel=1e-5
    )
    with pytest.raises(muhat.InputError, match="between 0 and 1"):
        limit(trap("zero_observed_no_nuisance"), cl=95)


def test_a_lifted_bound_is_mentioned():
    assert "upper bound of 10" in limit(trap("limit_beyond_poi_bound")).warnings[0]


@pytest.mark.parametrize("verb", [muhat.fit, muhat.limit, muhat.significance, muhat.interval])
def test_an_empty_signal_gives_no_result(verb):
    with pytest.raises(muhat.InferenceError, match="no sensitivity to 'mu'"):
        verb(muhat.load(trap("zero_signal")))


def test_an_event_over_no_background_is_named_and_infinitely_significant():
    model = muhat.load(trap("event_in_zero_background_bin"))
    assert "'SR', bin 1" in model.warnings[0]
    assert model.nll({"mu": 0}) == muhat.significance(model, method="asymptotic").z == math.inf


def test_a_signal_that_a_free_factor_absorbs_has_no_limit():
    free = {"name": "k", "bounds": [[-math.inf, math.inf]]}
    with pytest.raises(muhat.InferenceError, match="No finite limit"):
        limit(one_channel([30], [5], [20], modifier("k", "normfactor"), parameters=[free]))


@pytest.mark.parametrize("unit", [1e-9, 1e-6, 1e-3, 1e3, 1e6, 1e9])
def test_limits_do_not_depend_on_the_signals_units(unit):
    def in_events(unit):
        rate = modifier("a", "normsys", {"lo": 0.8, "hi": 1.3})
        found = limit(one_channel([52, 9], [4 * unit, 3 * unit], [45, 7], rate))
        return unit * np.array([found.observed, *found.expected])

    assert in_events(unit) == pytest.approx(in_events(1), rel=1e-5)


@pytest.mark.parametrize("background", [1e6, 1e9])
def test_huge_counts_give_the_gaussian_limit(background):
    error = background * 1e-3
    found = limit(
        one_channel([background], [1], [background], modifier("stat", "staterror", [error]))
    )
    width = math.hypot(error, math.sqrt(background))
    band = [width * (k + stats.norm.isf(0.05 * stats.norm.cdf(k))) for k in range(-2, 3)]
    assert [found.observed, *found.expected] == pytest.approx([band[2], *band], rel=1e-3)


def test_a_negative_signal_has_a_limit_short_of_the_wall():
    def root(mu):
        return math.sqrt(2 * (-30 * mu - 3 * math.log(1 - 10 * mu)))

    wanted = optimize.brentq(lambda mu: root(mu) - stats.norm.isf(0.025), 1e-3, 0.0999)
    assert limit(one_channel([3], [-30], [3])).observed == pytest.approx(wanted, rel=1e-4)


def test_tiny_counts():
    assert limit(one_channel([0], [1e-6], [1e-6])).observed == pytest.approx(1.92073e6, rel=1e-4)


@pytest.mark.parametrize("observed", [80, 97, 118])
@pytest.mark.parametrize("statistic", ["qtilde", "q", "t", "ttilde"])
def test_p_values_of_a_gaussian_measurement(observed, statistic):
    """With so many events the estimate is Gaussian, and its tails can be integrated directly."""
    model = muhat.load(one_channel([1e10 + (observed - 100) * 1e4], [1e5], [1e10]))
    tested, bounded = 1.2, statistic.endswith("tilde")

    def value(estimate):
        squared = (estimate - tested) ** 2 - bounded * np.minimum(estimate, 0) ** 2
        return squared * ((estimate <= tested) | statistic.startswith("t"))

    estimates = stats.norm(tested).ppf((np.arange(400_000) + 0.5) / 400_000)
    seen = value((observed - 100) / 10)
    found = hypotest(model, tested, statistic=statistic)
    assert found.observed_statistic == pytest.approx(seen, abs=1e-3)
    # The formulas put half of the atom at zero in the tail.
    assert found.p_value == pytest.approx(
        (value(estimates) >= seen).mean() if seen else 0.5, abs=1e-4
    )


@pytest.fixture(scope="module")
def in_pyhf():
    workspace = pyhf.Workspace(json.loads(EXAMPLE.read_text()))
    model = workspace.model()
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    yield workspace.data(model), model
    pyhf.set_backend("numpy")


def test_cls_and_its_band_equal_pyhfs(in_pyhf):
    cls, tails, band = pyhf.infer.hypotest(
        0.9, *in_pyhf, return_tail_probs=True, return_expected_set=True
    )
    found = hypotest(muhat.load(EXAMPLE), 0.9)
    assert [found.cls, found.clsb, found.clb, *found.expected] == pytest.approx(
        np.array([cls, *tails, *band]), rel=1e-3
    )


def test_significances_equal_pyhfs(in_pyhf):
    observed, expected = pyhf.infer.hypotest(0, *in_pyhf, test_stat="q0", return_expected=True)
    found = muhat.significance(muhat.load(EXAMPLE), method="asymptotic")
    assert [found.z, found.expected] == pytest.approx(
        stats.norm.isf([observed, expected]), abs=1e-3
    )
    assert hypotest(muhat.load(EXAMPLE), 0, statistic="q0").p_value == pytest.approx(
        observed, rel=1e-3
    )


def test_pre_fit_asimov_data_ignore_the_observation():
    def band(observed, asimov):
        stat = modifier("stat", "staterror", [8])
        return limit(one_channel([observed], [5], [40], stat), asimov=asimov).expected

    assert band(70, "pre-fit") == pytest.approx(band(40, "post-fit"), rel=1e-5)
    assert band(70, "post-fit")[2] > 1.05 * band(70, "pre-fit")[2]


def test_a_profile_interval_equals_the_roots_of_the_deviance():
    def deviance(mu):
        return 2 * (2 * mu + 3 - 12 + 12 * math.log(12 / (2 * mu + 3)))

    model = muhat.load(one_channel([12], [2], [3]))
    found = muhat.interval(model, method="profile", cl=0.9)
    ends = [
        optimize.brentq(lambda mu: deviance(mu) - stats.chi2.ppf(0.9, 1), 4.5, end)
        for end in (0, 30)
    ]
    assert [found.low, found.high] == pytest.approx(ends, rel=1e-5)
    scan = muhat.likelihood_scan(model, [1, 4.5, 20])
    assert scan.twice_delta_nll == pytest.approx([deviance(mu) for mu in (1, 4.5, 20)], abs=1e-6)


def test_a_profile_interval_breaks_into_segments():
    found = muhat.interval(muhat.load(trap("same_sign_systematic")), poi="scale")
    (low, inner), (other_inner, high) = found.segments
    assert (low, inner) == pytest.approx((-high, -other_inner), abs=1e-4)
    scan = muhat.likelihood_scan(
        muhat.load(trap("same_sign_systematic")), [inner, high], poi="scale"
    )
    assert scan.twice_delta_nll == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize("z", [-1e3, -37, -30.1, -29.9, -5, -0.3, 0, 2, 9])
def test_gaussian_tails_equal_scipys(z):
    assert gaussian.log_below(z) == pytest.approx(stats.norm.logcdf(z), rel=1e-12)
    if z <= 2:
        assert gaussian.quantile_of_log(stats.norm.logcdf(z)) == pytest.approx(z, rel=1e-11)
