import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats
from workspaces import EXAMPLE, MU, modifier, random_workspace, sample, workspace

import muhat


def gaussian_count(observed=1_010_000):
    """μ̂ = (n − b·(1 + 0.002·a + 0.001·c)) / s, whatever a and c are."""
    builder = muhat.Builder(poi="mu")
    builder.channel("SR", observed=[observed], samples={"s": [1e4], "b": [1e6]})
    builder.factor("mu", samples="s")
    builder.rate("a", error=0.002, samples="b", constraint="gaussian")
    builder.rate("c", error=0.001, samples="b", constraint="gaussian")
    builder.group("theory", ["a"])
    return builder.build()


def counts(observed, background):
    builder = muhat.Builder(poi="mu")
    for name, n in observed.items():
        builder.channel(name, observed=[n], samples={"s": [background / 10], "b": [background]})
    builder.factor("mu", samples="s")
    return builder


@pytest.mark.parametrize("errors", ["hessian", "profile"])
def test_impacts_of_a_linear_model_are_its_error_propagation(errors):
    result = muhat.impacts(gaussian_count(), errors=errors)
    assert [p.name for p in result.parameters] == ["a", "c"]
    assert result["a"].post_fit == pytest.approx((0.2, -0.2), rel=3e-3)
    assert result["c"].pre_fit == pytest.approx((0.1, -0.1), rel=3e-3)
    assert (result["a"].pull, result["a"].constraint) == pytest.approx((0, 1), abs=2e-3)
    total = math.sqrt(0.0101 + 0.04 + 0.01)
    assert result.errors == pytest.approx((total, total), rel=2e-3)
    assert result.statistical == pytest.approx((0.1005, 0.1005), rel=2e-3)
    groups = {group.name: group.contribution[1] for group in result.groups}
    assert groups == pytest.approx({"systematic": math.sqrt(0.05), "theory": 0.2}, rel=3e-3)
    assert result.correlations[0] == ("mu", "a", pytest.approx(-0.2 / total, rel=2e-3))


def test_a_deficit_does_not_hide_the_impacts():
    model = gaussian_count(990_000)
    assert muhat.impacts(model).estimate == pytest.approx(-1, abs=1e-4)
    assert muhat.impacts(model)["a"].size == pytest.approx(0.2, rel=1e-3)
    assert muhat.impacts(model, signal=2).estimate == pytest.approx(2, abs=1e-4)
    bounded = muhat.impacts(model, bounded=True)
    assert bounded.estimate == 0 and "at a bound" in bounded.warnings[0]


def test_each_impact_equals_a_plain_fit_with_the_parameter_held():
    model = muhat.load(EXAMPLE)
    result, best = muhat.impacts(model, workers=2), muhat.fit(model)
    for impact in result.parameters[:6]:
        held = muhat.fit(model, fixed={impact.name: impact.value + best.errors[impact.name]})
        assert impact.post_fit[1] == pytest.approx(held.values["mu"] - best.values["mu"], abs=1e-4)
    order = [best.labels.index(label) for label in result.labels]
    assert result.correlation == pytest.approx(best.correlation[np.ix_(order, order)], abs=1e-5)
    assert math.isnan(result["norm_top"].pull) and np.isnan(result["norm_top"].pre_fit).all()


@pytest.mark.parametrize(
    ("bounds", "estimate"), [((0, None), -2), ((0, 1), 0), ((-1, None), -1), ((0.5, None), 0.5)]
)
def test_only_a_signal_strength_is_let_below_its_bound(bounds, estimate):
    builder = muhat.Builder(poi="f")
    builder.channel("SR", observed=[80], samples={"s": [10], "b": [100]})
    builder.factor("f", samples="s")
    builder.rate("x", error=0.05, samples="b")
    builder.parameter("f", start=0.7, bounds=bounds)
    result = muhat.impacts(builder.build(), workers=1)
    assert result.estimate == pytest.approx(estimate, abs=1e-4)
    assert result.estimate - result.errors[0] >= (bounds[0] if estimate != -2 else -np.inf) - 1e-9


@given(st.integers(0, 10**6))
@example(142993)  # The data do not bound μ from below.
def test_nasty_models_give_a_ranking_or_a_clear_refusal(seed):
    try:
        result = muhat.impacts(muhat.load(random_workspace(seed, (1, 2, 4))), signal=1, workers=1)
    except (muhat.InferenceError, muhat.InputError) as error:
        assert str(error).endswith((".", "?"))
        return
    sizes = [impact.size for impact in result.parameters]
    assert sizes == sorted(sizes, reverse=True)
    assert all(s <= 1.01 * t for s, t in zip(result.statistical, result.errors, strict=True))
    assert result.to_json()


def test_compatibility_of_counts_is_their_deviance_from_the_mean():
    observed = {"e": 1100, "m": 1180, "t": 1020}
    model = counts(observed, 1000).build()
    result, n = muhat.compatibility(model), np.array(list(observed.values()))
    deviance = 2 * (n * np.log(n / n.mean())).sum()
    assert (result.observed_statistic, result.dof) == (pytest.approx(deviance), 2)
    assert result.p_value == pytest.approx(stats.chi2.sf(deviance, 2))
    assert [c.estimate for c in result.channels] == pytest.approx([1, 1.8, 0.2], abs=1e-4)
    assert np.mean(result.channels[0].errors) == pytest.approx(math.sqrt(1100) / 100, rel=2e-3)
    grouped = muhat.compatibility(model, groups={"light": ["e", "m"]})
    assert (grouped.dof, grouped.channels[0].estimate) == (1, pytest.approx(1.4, abs=1e-4))


def test_few_events_get_toys_that_match_the_exact_sum():
    result = muhat.compatibility(counts({"e": 1, "m": 6}, 3).build(), toys=4000, seed=1)
    first, second = np.mgrid[:30, :30]
    mean = (first + second) / 2
    deviances = 2 * (stats.poisson.logpmf(first, first) + stats.poisson.logpmf(second, second))
    deviances -= 2 * (stats.poisson.logpmf(first, mean) + stats.poisson.logpmf(second, mean))
    chances = stats.poisson.pmf(first, 3.5) * stats.poisson.pmf(second, 3.5)
    exact = chances[deviances >= deviances[1, 6] - 1e-9].sum()
    assert result.p_value == pytest.approx(exact, abs=3.5 * result.mc_error)
    assert muhat.compatibility(counts({"e": 1, "m": 6}, 3).build()).method == "toys"


def test_a_channel_with_its_own_free_background_adds_no_freedom():
    builder = counts({"e": 1100, "m": 1180, "control": 900}, 1000)
    builder.factor("k", samples="b", channels="control")
    assert muhat.compatibility(builder.build()).dof == 1


def test_commands(cli):
    run = cli("impacts", EXAMPLE, "--group", "top=top_*,norm_top", "--channels", "--json")
    assert [group["name"] for group in run.json["groups"]] == ["systematic", "top"]
    assert run.json["compatibility"] == cli("compatibility", EXAMPLE, "--json").json
    assert "Impacts on mu: 3 of 36" in cli("impacts", EXAMPLE, "--top", 3).out
    assert "group 'x'" in cli("impacts", EXAMPLE, "--group", "x=nothing*").err
    assert "two or more" in cli("compatibility", EXAMPLE, "--group", "all=*").err
    assert cli("impacts", EXAMPLE, "--group", "top").status == 2


def test_an_error_ends_where_an_empty_bin_would_turn_negative():
    signal = sample("s", [5, 2], MU, modifier("stat", "staterror", [0.5, 0.2]))
    model = muhat.load(workspace({"SR": ([20, 0], [signal, sample("b", [20, 0])])}))
    found = muhat.impacts(model, workers=1)
    # Above zero, −ln L = 2μ + 5μ − 20·ln(1 + μ/4), but for the small errors of the simulation.
    assert (found.estimate, *found.errors) == pytest.approx((0, 0, 0.233), abs=0.005)
