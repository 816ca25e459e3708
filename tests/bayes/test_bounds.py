"""Written bounds hold, and a range of one point is a constant."""

import pytest
from scipy import stats

import muhat

TOTAL = stats.gamma(15)


def card(tmp_path, *lines, observed=14):
    path = tmp_path / "card.txt"
    head = f"bin sr\nobservation {observed}\nbin sr sr\nprocess s b\nprocess 0 1\nrate 3 10\n"
    path.write_text(head + "".join(f"{line}\n" for line in lines))
    return muhat.load(path)


@pytest.mark.parametrize("method", ["cls", "cls-asymptotic", "bayes", "bayes-sampler"])
def test_a_range_of_one_point_is_a_constant(tmp_path, method):
    model = card(tmp_path, "k rateParam sr b 1.2 [1.2,1.2]")
    known = muhat.counting(observed=14, background=12, efficiency=3)
    found, right = (muhat.limit(m, method=method, seed=1).observed for m in (model, known))
    assert found == pytest.approx(right, rel=1e-4)
    assert muhat.fit(model).errors["k"] == 0


def with_strength_in(lower, upper):
    builder = muhat.Builder()
    builder.channel("SR", observed=[14], samples={"s": [3], "b": [10]})
    builder.factor("mu", samples="s")
    builder.parameter("mu", bounds=(lower, upper))
    builder.rate("tiny", error=1e-4, samples="b")
    return builder.build()


def quantile(share, lower, upper):
    """Of the flat-prior posterior of `with_strength_in`: 10 + 3 mu follows a gamma distribution."""
    low, high = TOTAL.cdf([10 + 3 * lower, 10 + 3 * upper])
    return (TOTAL.ppf(low + share * (high - low)) - 10) / 3


@pytest.mark.parametrize("method", ["bayes", "bayes-sampler"])
@pytest.mark.parametrize("prior", [None, "uniform:-50:50", "flat:-inf:inf"])
@pytest.mark.parametrize(("lower", "upper"), [(0, 1), (2, 50), (-1, 2)])
def test_a_limit_keeps_to_written_bounds_and_says_so(method, prior, lower, upper):
    found = muhat.limit(with_strength_in(lower, upper), method=method, prior=prior, seed=1)
    right = quantile(0.95, max(lower, 0), upper)
    assert found.observed == pytest.approx(right, abs=4 * found.mc_error + 1e-5)
    (note,) = found.warnings
    assert f"mu's bound of {min(upper, 2)}" in note


def test_every_other_result_keeps_to_written_bounds():
    model = with_strength_in(0, 1)
    found = muhat.interval(model, method="bayes")
    assert [found.low, found.high] == pytest.approx([quantile(1 - found.cl, 0, 1), 1], abs=1e-4)
    assert muhat.posterior(model, seed=1).samples().max() <= 1
    assert muhat.profile_vs_marginal(model, range=(0, 5)).values.max() == 1
    limits = muhat.prior_sensitivity(model, cutoffs=[0.5, 30]).cutoff_limits
    assert limits == pytest.approx([quantile(0.95, 0, end) for end in (0.5, 1)], rel=1e-4)
    factor = muhat.bayes_factor(model, prior="uniform:0:10")
    right = (TOTAL.cdf(13) - TOTAL.cdf(10)) / 3 / TOTAL.pdf(10)
    assert [factor.value, factor.best] == pytest.approx([right, 1], rel=1e-4)


def test_a_nuisance_keeps_to_its_bounds_under_any_prior_and_says_so(tmp_path):
    model = card(tmp_path, "k rateParam sr b 1 [0.8,1.1]")
    flat, wider = (
        muhat.limit(model, method="bayes", priors=priors) for priors in ({}, {"k": "uniform:0:5"})
    )
    assert wider.observed == pytest.approx(flat.observed, rel=1e-5)
    assert "k at 0.8 and 1.1" in flat.warnings[0]
    with pytest.raises(muhat.InputError, match=r"k: .*no weight within the bounds"):
        muhat.limit(model, method="bayes", priors={"k": "uniform:2:5"})
    assert not muhat.limit(card(tmp_path, "n lnN - 1.2"), method="bayes").warnings


@pytest.mark.parametrize(("lower", "upper"), [(1, 1), (-2, 0)])
def test_bounds_that_leave_no_room_for_a_limit(lower, upper):
    with pytest.raises(muhat.InputError, match="leave 'mu' no range"):
        muhat.limit(with_strength_in(lower, upper), method="bayes")
