import numpy as np
import pytest
from few_bins import binned
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import xlogy
from textbook import CASES

import muhat


def sideband_p_value(n_on, n_off, tau, fewer=0.0):
    """The sum over both counts, at the background fitted without signal, with Li and Ma's q0.

    The threshold is that of `fewer` events in the signal region.
    """

    def q0(on, off):
        fitted = np.maximum(on + off, 1e-9) / (1 + tau)
        ratio = xlogy(on, on / fitted) + xlogy(off, off / (tau * fitted))
        return 2 * ratio * (on * tau > off)

    on, off = np.arange(200.0)[:, None], np.arange(400.0)
    background = (n_on + n_off) / (1 + tau)
    table = stats.poisson.pmf(on, background) * stats.poisson.pmf(off, tau * background)
    return table[q0(on, off) >= q0(n_on - fewer, n_off) - 1e-9].sum()


@given(st.integers(1, 60), st.floats(0.01, 30))
def test_a_known_background_is_exact_by_default(excess, background):
    count = int(background) + excess
    found = muhat.significance(muhat.counting(observed=count, background=background))
    assert found.method == "exact"
    wanted = min(stats.poisson.sf(count - 1, background), 0.5)
    assert found.p_value == pytest.approx(wanted, rel=1e-7)


@pytest.mark.parametrize("method", ["auto", "asymptotic", "toys"])
def test_no_excess_has_one_p_value(method):
    found = muhat.significance(binned([1, 2], [3, 2], mu=[2, 1], error=0.1), method=method, seed=1)
    assert (found.z, found.p_value) == (0, 0.5)


@pytest.mark.parametrize(("count", "background"), [(1, 2e-7), (16, 3), (155, 100), (7, 3)])
def test_weighted_toys_reach_five_sigma(count, background):
    model = muhat.counting(observed=count, background=background)
    found = muhat.significance(model, method="toys", toys=10_000, seed=1, signal=5)
    assert found.p_error < 0.05 * found.p_value
    wanted = stats.poisson.sf(count - 1, background)
    assert found.p_value == pytest.approx(wanted, abs=3.5 * found.p_error)
    assert found.z == pytest.approx(stats.norm.isf(wanted), abs=3.5 * found.mc_error)


def test_a_p_value_that_underflows_keeps_its_significance():
    model = muhat.counting(observed=3000, background=100)
    found = muhat.significance(model, method="toys", toys=20_000, seed=1)
    assert found.z == pytest.approx(muhat.significance(model).z, abs=0.005)
    assert found.z > 100


@pytest.mark.parametrize("counts", [(4, 5, 5.0), (19, 40, 10.0), (3, 0, 2.0)])
def test_a_sideband_matches_the_sum_over_both_counts(counts):
    model = muhat.counting(observed=counts[0], sideband=counts[1:])
    wanted = sideband_p_value(*counts)
    toys = muhat.significance(model, method="toys", toys=5000, seed=2)
    assert toys.p_value == pytest.approx(wanted, abs=3.5 * toys.p_error)
    # The default keeps the ties, which here is worth half an event.
    default = muhat.significance(model)
    assert default.method == "exact"
    assert sideband_p_value(*counts, 0.4) <= default.p_value * (1 + 1e-6)
    assert default.p_value <= sideband_p_value(*counts, 0.6) * (1 + 1e-6)


def test_the_errors_describe_the_spread_between_seeds():
    model = binned([9, 14], [2, 8], mu=[3, 2], error=0.2)
    found = [muhat.significance(model, toys=500, seed=seed) for seed in range(30)]
    spread = np.std([result.z for result in found], ddof=1)
    assert 0.65 < spread / np.mean([result.mc_error for result in found]) < 1.4


def test_the_hybrid_p_value_averages_over_the_priors():
    model = muhat.counting(
        observed=10, background=(5, 1), efficiency=(1, 0.1), constraint="gaussian"
    )
    case = CASES["cls.hybrid"]
    toys = muhat.significance(model, ensemble="hybrid", toys=10_000, seed=1)
    assert toys.ensemble == "prior-predictive"
    assert toys.p_value == pytest.approx(case.expected["p_background"], abs=3.5 * toys.p_error)
    assert muhat.significance(model, ensemble="hybrid").p_value == case.approx("p_background")
    assert muhat.limit(model, ensemble="hybrid").observed == case.approx("upper")


def test_the_hybrid_sideband_significance_is_z_gamma():
    found = muhat.significance(muhat.counting(observed=4, sideband=(5, 5)), ensemble="hybrid")
    assert found.z == CASES["onoff.non4"].approx("z_gamma")


def test_the_formula_is_chosen_only_at_large_counts():
    many = muhat.significance(binned([5200, 9100], [5000, 9000], mu=[100, 30], error=0.01))
    assert (many.method, many.toys) == ("asymptotic", 0)
    slight_excess = binned([3, 2], [2.9, 2], mu=[2, 1], error=0.1)
    assert muhat.significance(slight_excess, seed=1).method == "toys"


@pytest.mark.parametrize("options", [{}, {"method": "toys", "toys": 4000, "seed": 1}])
def test_the_expected_significance_is_that_of_the_median_count(options):
    found = muhat.significance(muhat.counting(observed=1, background=3), signal=5, **options)
    assert (found.z, found.p_value) == (0, 0.5)
    wanted = muhat.sensitivity(signal=5, background=3).z_exact
    assert found.expected == pytest.approx(wanted, abs=0.06)


def test_a_seed_fixes_the_result_for_any_number_of_threads_and_a_store(tmp_path):
    model = binned([9, 14], [2, 8], mu=[3, 2], error=0.2)
    first = muhat.significance(model, toys=2500, seed=3, workers=1, store=tmp_path / "toys")
    for options in ({"seed": 3, "workers": 2}, {"store": tmp_path / "toys"}):
        assert muhat.significance(model, toys=2500, **options).to_json() == first.to_json()


def test_an_overwhelming_excess_is_left_to_the_formula():
    found = muhat.significance(binned([90, 60], [2, 8], mu=[3, 2], error=0.2))
    assert (found.method, found.toys) == ("asymptotic", 0)
    assert "not checked" in found.warnings[0]


def test_too_few_toys_are_refused():
    with pytest.raises(muhat.InferenceError, match="more toys"):
        muhat.significance(muhat.counting(observed=155, background=100), toys=5, seed=1)


@settings(max_examples=8)
@given(st.floats(0.5, 20), st.floats(0.5, 30), st.sampled_from([1.0, 3.0, 5.0]))
def test_size_and_power_are_those_of_a_cut_on_the_count(signal, background, z):
    model = muhat.counting(observed=int(background), background=background)
    found = muhat.power(model, alternative=signal, z=z, toys=4000, seed=1)
    cut = round((found.critical_value / 2 + signal) / np.log1p(signal / background))
    size, power = stats.poisson.sf(cut - 1, [background, background + signal])
    assert found.size == pytest.approx(size, abs=4 * found.size_error)
    assert found.power == pytest.approx(power, abs=4 * found.mc_error + 1e-9)
    assert found.size <= stats.norm.sf(z) < 1.2 * stats.poisson.sf(cut - 2, background)


def test_a_nuisance_costs_the_power_that_a_gaussian_model_predicts():
    model = muhat.counting(observed=10**6, background=(10**6, 1000), constraint="gaussian")
    found = muhat.power(model, alternative={"mu": 3000}, toys=4000, seed=1)
    separation = 3000 / np.hypot(1000, 1000)
    wanted = stats.norm.cdf(separation - stats.norm.isf(0.05))
    assert found.power == pytest.approx(wanted, abs=3.5 * found.mc_error)
    tails = (found.p_value, found.p_alternative)
    assert tails == pytest.approx((0.5, stats.norm.sf(separation)), rel=0.1)
    assert not found.rejected


def test_two_signals_are_told_apart_by_name(cli, tmp_path):
    muhat.save(binned([9, 1], [1, 1], a=[6, 1], b=[1, 6]), path := tmp_path / "model.json")
    null, alternative = ("--null", "a=0", "--null", "b=1"), ("--alternative", 1)
    options = (*null, *alternative, "--alternative", "b=0", "--toys", 3000, "--seed", 1)
    found = cli("power", path, *options, "--json").json
    cut = round(found["critical_value"] / (2 * np.log(7 / 2)))
    assert found["rejected"]
    assert found["size"] == pytest.approx(stats.skellam.sf(cut - 1, 2, 7), rel=0.1)
    assert found["power"] == pytest.approx(stats.skellam.sf(cut - 1, 7, 2), abs=0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alternative": 0}, "the same"),
        ({"size": 0.1, "z": 2}, "not both"),
        ({"size": 0}, "size"),
        ({"null": "none"}, "hypothesis"),
        ({"null": {"nu": 1}}, "'nu'"),
        ({"toys": 0}, "toys"),
    ],
)
def test_a_bad_test_is_refused(options, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.power(muhat.counting(observed=3, background=2), **options)
