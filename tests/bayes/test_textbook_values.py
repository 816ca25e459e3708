"""The textbook's Bayesian numbers: by quadrature to their tolerance, and by the sampler."""

import math

import numpy as np
import pytest
from scipy import stats
from textbook import CASES, each

import muhat
from muhat.bayes.factor import bayes_factor
from muhat.bayes.integrate import integrate
from muhat.bayes.interval import bayes_interval, interval_goal
from muhat.bayes.limit import bayes_limit
from muhat.bayes.problem import pose


def d0(constraint="gaussian"):
    return muhat.counting(
        observed=10, background=(5, 1), efficiency=(1, 0.1), constraint=constraint
    )


def check_limit(model, case, value, *, sample=True, **options):
    options["cl"] = case.inputs["cl"]
    exact = bayes_limit(model, **options)
    assert (exact.calculation, exact.mc_error) == ("quadrature", 0)
    assert exact.observed == case.near(value)
    if sample and len(model.parameters) > 1:
        sampled = bayes_limit(model, calculation="sampler", seed=1, **options)
        assert sampled.calculation == "sampler"
        assert sampled.mc_error <= options.get("precision", 0.01) * sampled.observed
        assert abs(sampled.observed - value) < 4 * sampled.mc_error


@each("bayes.flat")
def test_known_background(case):
    for (n, b), value in zip(case.inputs["n_b"], case.expected["upper"], strict=True):
        check_limit(muhat.counting(observed=n, background=b), case, value)


def test_zero_events():
    case = CASES["deck.zero_events"]
    for b, value in zip(case.inputs["b"], case.expected["upper"], strict=True):
        check_limit(muhat.counting(observed=0, background=b), case, value, prior="uniform:0:100")


def test_shortest_intervals():
    case = CASES["bayes.hpd"]
    for (n, b), ends in zip(case.inputs["n_b"], case.expected["interval"], strict=True):
        found = muhat.interval(muhat.counting(observed=n, background=b), method="bayes", cl=0.68)
        assert [found.low, found.high] == case.near(ends)
        assert found.estimate == pytest.approx(max(n - b, 0), abs=1e-5)
        assert found.is_upper_limit == (ends[0] == 0)


def test_d0_cutoffs():
    case = CASES["deck.d0_cutoff"]
    for cutoff, value in zip(case.inputs["cutoff"], case.expected["upper"], strict=True):
        check_limit(d0(), case, value, prior=f"uniform:0:{cutoff}", sample=cutoff in (15, 100))
    check_limit(d0(), case, CASES["deck.d0_calculator"].expected["upper"])


def test_d0_prior_shapes():
    case = CASES["deck.d0_prior_shapes"]
    check_limit(d0("gamma"), case, case.expected["gamma_mean_sd"])
    check_limit(d0("lognormal"), case, case.expected["lognormal_median_kappa"])

    def lognormal(mean, sd):
        variance = math.log1p((sd / mean) ** 2)
        return stats.lognorm(math.sqrt(variance), scale=mean * math.exp(-variance / 2))

    shapes = {
        "gamma_mean_sd": lambda mean, sd: f"gamma:{mean}:{sd}",
        "gamma_mode": lambda mean, sd: stats.gamma((mean / sd) ** 2 + 1, scale=sd**2 / mean),
        "lognormal_mean_sd": lognormal,
        "lognormal_median_kappa": lambda mean, sd: f"lognormal:{mean}:{sd}",
    }
    for name, shape in shapes.items():
        priors = {"background": shape(5, 1), "efficiency": shape(1, 0.1)}
        check_limit(d0(), case, case.expected[name], priors=priors)


@each("heinrich")
def test_gamma_priors(case):
    given = case.inputs
    for n, value in zip(given["n"], case.expected["upper"], strict=True):
        model = muhat.counting(
            observed=n, background=(given["b"], given["b_sd"]), efficiency=(1, given["eff_sd"])
        )
        check_limit(model, case, value, sample=n in (0, 3, 20))


@each("demortier")
def test_cutoffs_on_a_heavy_tail(case):
    given = {"observed": 3, "background": 1, "efficiency": (1, case.inputs["eff_sd"])}
    model = muhat.counting(**given, constraint="gaussian")
    for cutoff, value in zip(case.inputs["cutoff"], case.expected["upper"], strict=True):
        prior = f"uniform:0:{cutoff}"
        check_limit(model, case, value, prior=prior, precision=0.03, sample=cutoff <= 100)
    check_limit(muhat.counting(**given), case, case.expected["gamma_prior_upper"])


@pytest.mark.parametrize("calculation", ["quadrature", "sampler"])
@pytest.mark.parametrize("error", [0.1, 0.2, 0.3, 0.4])
def test_only_cutoff_sensitive_limits_are_refused(error, calculation):
    model = muhat.counting(observed=3, background=1, efficiency=(1, error), constraint="gaussian")
    if error > 0.25:
        with pytest.raises(muhat.InferenceError, match=r"cutoff-sensitive.*proper prior"):
            bayes_limit(model, cl=0.95, calculation=calculation, seed=1)
    else:
        found = bayes_limit(model, cl=0.95, calculation=calculation, seed=1)
        value = CASES[f"demortier.eff_sd{error}"].expected["upper"][5]
        assert abs(found.observed - value) < 4 * found.mc_error + 1e-4 * value


def test_sampler_follows_a_heavy_tail_under_a_wide_prior():
    model = muhat.counting(observed=3, background=1, efficiency=(1, 0.3), constraint="gaussian")
    found = bayes_limit(
        model, cl=0.95, prior="uniform:0:1e4", calculation="sampler", precision=0.03, seed=1
    )
    value = CASES["demortier.eff_sd0.3"].expected["upper"][5]
    assert abs(found.observed - value) < 4 * found.mc_error


def test_combine_counting_card(tmp_path):
    card = tmp_path / "card.txt"
    card.write_text(
        "imax 1\njmax 2\nkmax 3\nbin a\nobservation 0\nbin a a a\nprocess s ww tt\n"
        "process 0 1 2\nrate 1.47 0.64 0.22\nlumi lnN 1.11 1.11 1.11\nxs lnN 1.2 - -\n"
        "nww gmN 4 - 0.16 -\n"
    )
    case = CASES["combine.counting_bayes"]
    check_limit(muhat.load(card), case, case.expected["upper"], prior="uniform:0:20")


@each("bayes_factor.n")
def test_bayes_factors(case):
    model = muhat.counting(observed=case.inputs["n"], background=case.inputs["b"])
    for end, value in zip(case.inputs["s_max"], case.expected["b10_uniform"], strict=True):
        found = bayes_factor(model, prior=f"uniform:0:{end}")
        assert found.value == case.near(value)
        assert found.upper_bound == case.approx("b_max")


def test_d0_bayes_factor():
    case = CASES["bayes_factor.d0"]
    found = bayes_factor(d0(), prior="uniform:0:20")
    assert found.value == case.approx("b10_uniform")
    assert found.upper_bound == case.approx("b_max")
    assert found.best == case.approx("s_mode")
    sampled = bayes_factor(d0(), prior="uniform:0:20", calculation="sampler", seed=1)
    assert abs(sampled.value - found.value) < 4 * sampled.mc_error
    assert abs(sampled.upper_bound - found.upper_bound) < 4 * sampled.upper_bound_error


@pytest.mark.parametrize("scheme", ["piecewise_linear", "quadratic"])
def test_same_sign_errors(scheme):
    case = CASES["deck.same_sign_errors"]
    builder = muhat.Builder(poi="theta")
    builder.channel("bin", observed=[12], samples={"all": [10]})
    builder.rate("theta", down=1.3, up=1.2, constraint="gaussian", scheme=scheme.split("_")[-1])
    problem = pose(builder.build(), "theta")
    curve = integrate(problem, interval_goal(0.68, False, 0.01), None, 1).curve()
    found = math.exp(curve.log_integral), curve.density.mean(), curve.density.sd()
    names = "marginal_likelihood", "posterior_mean", "posterior_sd"
    assert list(found) == case.near([case.expected[scheme][name] for name in names])
    assert curve.density.mode() == case.near(case.expected[scheme]["local_maxima"][0])


def test_flat_priors_add_one_event_to_each_bin():
    case = CASES["deck.flat_prior_bias"]
    for bins, total in zip(
        case.inputs["bins"], case.expected["summed_posterior_mean"], strict=True
    ):
        counts, repeats = np.unique(
            np.bincount(np.arange(10) % bins, minlength=bins), return_counts=True
        )
        results = [bayes_interval(muhat.counting(observed=int(n)), cl=0.68) for n in counts]
        assert repeats @ [result.density.mean() for result in results] == case.near(total)


def test_median_and_mean_expected_limit():
    case = CASES["deck.mean_upper_limit"]
    model = muhat.counting(observed=0, background=3.1)
    found = muhat.limit(model, method="bayes", expected=True, toys=2000, seed=1, workers=1)
    assert found.expected[2] == case.approx("bayes_flat_median")
    error = found.toy_limits.std() / math.sqrt(2000)
    assert abs(found.toy_limits.mean() - case.expected["bayes_flat_mean"]) < 4 * error
