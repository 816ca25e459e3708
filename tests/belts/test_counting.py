import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from textbook import CASES, each

import muhat

D0 = {"observed": 10, "background": (5, 1), "efficiency": (1, 0.1)}
D0_OPTIONS = ("--observed", 10, "--background", "5+-1", "--efficiency", "1+-0.1")
CONSTRAINTS = ("gamma", "gaussian", "lognormal")


@pytest.mark.parametrize(
    ("constraint", "shape"),
    [
        ("gamma", "gamma_mean_sd"),
        ("gaussian", "truncated_gaussian"),
        ("lognormal", "lognormal_median_kappa"),
    ],
)
def test_each_constraint_gives_the_bayesian_limit_of_its_prior(constraint, shape):
    model = muhat.counting(**D0, constraint=constraint)
    found = muhat.limit(model, method="bayes", precision=0.001, seed=1)
    wanted = CASES["deck.d0_prior_shapes"].expected[shape]
    assert found.observed == pytest.approx(wanted, abs=3 * found.mc_error + 1e-3)


def test_gamma_errors_are_poisson_auxiliary_counts():
    values = {"mu": 3.0, "efficiency": 0.9, "background": 5.5}
    terms = stats.poisson.logpmf([10, 100, 25], [3 * 0.9 + 5.5, 100 * 0.9, 5 * 5.5])
    assert muhat.counting(**D0).nll(values) == pytest.approx(-terms.sum())


@each("onoff.non")
def test_the_profile_significances_of_a_sideband(case):
    n_on, n_off, tau, b, error = (case.inputs[k] for k in ("n_on", "n_off", "tau", "b_hat", "b_sd"))
    models = {
        "z_pl": muhat.counting(observed=n_on, sideband=(n_off, tau)),
        "z_pl_gaussian": muhat.counting(
            observed=n_on, background=(b, error), constraint="gaussian"
        ),
    }
    for name, model in models.items():
        assert muhat.significance(model, method="asymptotic").z == case.approx(name)


def test_one_event_is_a_discovery_but_a_poor_measurement():
    case = CASES["deck.one_event_discovery"]
    model = muhat.counting(observed=1, background=2e-7)
    found, fit = muhat.significance(model), muhat.fit(model)
    assert (found.p_value, found.z) == (case.approx("p"), case.approx("z_one_sided"))
    assert found.z_asymptotic == case.approx("z_asymptotic")
    assert (fit.values["mu"], fit.errors["mu"]) == pytest.approx((1, 1), rel=1e-5)


def test_the_profile_interval_of_one_event():
    interval = muhat.interval(muhat.counting(observed=1, background=2e-7), method="profile")
    wanted = CASES["deck.one_event_discovery"].expected["likelihood_interval"]
    assert [interval.low, interval.high] == pytest.approx(wanted, rel=1e-5)


@given(st.floats(-6, 12), st.floats(-6, 0), st.sampled_from(CONSTRAINTS))
def test_results_are_in_events_over_efficiency_and_luminosity(log_lumi, log_eff, constraint):
    def high(efficiency, luminosity):
        model = muhat.counting(
            observed=10,
            background=(5, 1),
            efficiency=(efficiency, 0.1 * efficiency),
            luminosity=(luminosity, 0.03 * luminosity),
            constraint=constraint,
        )
        return muhat.interval(model).high * efficiency * luminosity

    assert high(10**log_eff, 10**log_lumi) == pytest.approx(high(1, 1), rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observed": 2.5}, "whole number"),
        ({"observed": -1}, "whole number"),
        ({"background": (0, 1)}, "sideband"),
        ({"background": (5, -1)}, "background: -1"),
        ({"background": np.nan}, "background: nan"),
        ({"background": "5+-1"}, "value, error"),
        ({"efficiency": (0, 0.1)}, "above 0"),
        ({"luminosity": (1, 2, 3)}, "luminosity"),
        ({"sideband": (3, 2)}, "either"),
        ({"sideband": 3, "background": None}, "count, tau"),
        ({"sideband": (3, 0), "background": None}, "tau"),
        ({"constraint": "flat"}, "gamma, gaussian, lognormal"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.counting(**D0 | changes)


@pytest.mark.parametrize("text", ["5+-1", "5±1", " 5 +/- 1", "5+-20%", "5e+0+-1e-0"])
def test_an_error_may_be_written_in_several_ways(cli, text):
    run = cli("count", "--observed", 10, "--background", text, "--method", "profile", "--json")
    assert run.json["high"] == muhat.interval(muhat.counting(observed=10, background=(5, 1))).high


def test_the_command_compares_limits_intervals_and_the_significance(cli):
    methods = ("cls-asymptotic", "profile", "significance", "significance-asymptotic")
    options = [word for method in methods for word in ("--method", method)]
    limit, interval, chosen, formula = cli("count", *D0_OPTIONS, *options, "--json").json
    assert (limit["cl"], interval["cl"]) == pytest.approx((0.95, 0.6827), abs=1e-4)
    assert interval["estimate"] == pytest.approx(5, rel=1e-4)
    assert chosen["z_asymptotic"] == formula["z"]


def test_the_command_takes_a_sideband(cli):
    options = ("--observed", 4, "--sideband", 5, "--tau", 5, "--method", "significance-asymptotic")
    assert cli("count", *options, "--json").json["z"] == CASES["onoff.non4"].approx("z_pl")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--background", "5+-1+-2"), "Write the background as"),
        (("--efficiency", "high"), "Write the efficiency as"),
        (("--background", "0+-1"), "sideband"),
        (("--sideband", 3), "--tau"),
        (("--method", "cls", "--method", "magic"), "no method 'magic'"),
    ],
)
def test_the_command_refuses_bad_options(cli, options, message):
    run = cli("count", "--observed", 3, *options)
    assert (run.status, run.out) == (2, "")
    assert message in run.err
