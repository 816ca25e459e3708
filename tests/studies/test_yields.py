import math

import numpy as np
import pytest
from workspaces import EXAMPLE, modifier, one_channel

import muhat


def test_prior_errors_add_in_quadrature_and_are_correlated_between_bins():
    rate = modifier("rate", "normsys", {"lo": 0.9, "hi": 1.1})
    same_sign = modifier("odd", "histosys", {"lo_data": [102, 50], "hi_data": [102, 50]})
    stat = modifier("stat", "staterror", [3, 4])
    model = muhat.load(one_channel([105, 60], [5, 10], [100, 50], rate, same_sign, stat))
    before = muhat.yields(model)["SR"].pre_fit
    assert before["background"].bin_errors == pytest.approx(np.sqrt([100 + 4 + 9, 25 + 16]))
    assert before.background.error == pytest.approx(math.sqrt(225 + 4 + 9 + 16))
    assert (before.total.value, before.background.value) == pytest.approx((165, 150))
    assert [sample.is_signal for sample in before.samples] == [True, False]


def test_a_covariance_between_bins_is_kept():
    builder = muhat.Builder(poi="mu")
    builder.channel("SR", observed=[100, 100], samples={"s": [1, 5], "b": [100, 100]})
    builder.factor("mu", samples="s")
    builder.bin_by_bin("c", covariance=[[25, -10], [-10, 16]], samples="b")
    assert muhat.yields(builder.build())["SR"].pre_fit.total.error == pytest.approx(math.sqrt(21))


def test_a_saturated_fit_has_poisson_errors():
    rate = modifier("rate", "normsys", {"lo": 1 / 1.2, "hi": 1.2})
    after = muhat.yields(muhat.load(one_channel([144], [10], [100], rate)))["SR"].post_fit
    assert (after.total.value, after.total.error) == pytest.approx((144, 12), rel=1e-4)
    assert after["signal"].error == pytest.approx(math.hypot(12, after.background.error), rel=1e-4)


def test_samples_that_the_data_cannot_tell_apart_have_infinite_errors():
    model = muhat.load(one_channel([144], [10], [100], modifier("k", "normfactor")))
    after = muhat.yields(model)["SR"].post_fit
    assert after.total.error == pytest.approx(12, rel=1e-3)
    assert after["signal"].error == after["background"].error == math.inf


def test_post_fit_errors_match_draws_from_the_covariance():
    model = muhat.load(EXAMPLE)
    best = muhat.fit(model, fixed={"mu": 0})
    draws = np.random.default_rng(1).multivariate_normal(
        best.values.vector, 1e-4 * best.covariance, 4000
    )
    channels = muhat.yields(model, fixed={"mu": 0}).channels
    errors = np.concatenate([channel.post_fit.total.bin_errors for channel in channels])
    assert errors == pytest.approx(100 * model.bin_means(draws).std(axis=0), rel=0.05)
    assert channels[-1].post_fit["signal"].value == 0 < channels[-1].pre_fit["signal"].value


def test_candidates_weights_add_up_to_the_likelihood_ratio():
    model = muhat.load(one_channel([9, 1, 3, 0], [1, 2, 0, 0], [10, 0.5, 3, 0]))
    result = muhat.candidates(model, signal=2)
    assert [b.bin for b in result.bins] == [1, 0, 2, 3]
    assert result.bins[0].weight == pytest.approx(math.log(9))
    assert result.twice_log_ratio == pytest.approx(
        2 * (model.nll({"mu": 2}) - model.nll({"mu": 0}))
    )
    assert result.histogram.sum(axis=1) == pytest.approx([13, 6, 13.5])


def test_commands(cli):
    assert "total background 705 ± 56 694 ± 21" in " ".join(cli("yields", EXAMPLE).out.split())
    assert "Yields in SR_2b, bin 5" in cli("yields", EXAMPLE, "--by-bin").out
    held = cli("yields", EXAMPLE, "--fixed", "mu=0", "--json").json
    assert (
        held["fixed"] == {"mu": 0} and len(held["channels"][-1]["post_fit"]["total"]["bins"]) == 8
    )
    assert len(cli("candidates", EXAMPLE, "--post-fit", "--json").json["bins"]) == 24
    assert cli("candidates", EXAMPLE, "--signal", 0).status == 2
