import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from workspaces import EXAMPLE, random_workspace, trap

import muhat
from muhat.studies.batch_errors import profile_intervals


def gaussian(estimate):
    """An estimate with an error of 1."""
    return muhat.counting(observed=1e6 + 1e3 * estimate, background=1e6, efficiency=1e3)


def test_a_gaussian_estimate_is_linear_with_unit_pulls():
    result = muhat.linearity(gaussian(1), [0, 1, 5], toys=4000, seed=1)
    none, one, five = result.points
    assert five.band == pytest.approx([3, 4, 5, 6, 7], abs=0.12)
    assert (five.pull_mean, five.pull_width) == pytest.approx((0, 1), abs=0.05)
    assert five.errors == pytest.approx((1, 1), rel=0.01)
    assert (none.at_bound, one.at_bound, five.coverage) == pytest.approx(
        (0.5, 0.159, 0.683), abs=0.025
    )


@pytest.mark.parametrize("estimate", [-1.0, 0.5, 1.5, 3.0])
def test_the_belt_gives_feldman_and_cousins_table(estimate):
    model, injected = gaussian(estimate), np.arange(0, 5.3, 0.25)
    result = muhat.linearity(model, injected, cl=0.9, bounded=False, toys=4000, seed=2)
    table = muhat.gaussian_interval(estimate, cl=0.9)
    assert (result.low, result.high) == pytest.approx((table.low, table.high), abs=0.1)


def test_a_belt_of_bounded_estimates_covers():
    result = muhat.linearity(gaussian(0), np.arange(0, 6, 0.25), toys=2000, seed=3)
    noise = np.random.default_rng(1).normal(size=1500)
    for true in (0.1, 0.6, 1.3, 2.9):
        ends = np.array([result.interval(x) for x in np.maximum(true + noise, 0)])
        covered = ((ends[:, 0] <= true) & (true <= ends[:, 1])).mean()
        # The estimates at zero are one outcome, so the belt overcovers where it accepts them.
        assert covered > 0.683 if true < 1 else covered == pytest.approx(0.683, abs=0.045)
    assert result.low == 0 and result.interval(9)[1] == math.inf


def test_pulls_use_the_error_that_points_to_the_truth():
    model = muhat.counting(observed=4, background=1)
    (point,) = muhat.linearity(model, [3], toys=400, seed=1).points
    for count, end in ((2, "high"), (8, "low")):
        found = muhat.interval(muhat.counting(observed=count, background=1), method="profile")
        pull = (found.estimate - 3) / abs(getattr(found, end) - found.estimate)
        own = point.pulls[np.abs(point.estimates - found.estimate) < 0.01]
        assert len(own) and own == pytest.approx(pull, rel=2e-3)
    assert point.at_bound == pytest.approx(stats.poisson.cdf(1, 4), abs=0.04)


def test_the_bayesian_estimate_of_a_count_is_its_excess():
    model = muhat.counting(observed=30, background=20)
    result = muhat.linearity(model, [0, 20], method="bayes", toys=300, seed=1)
    assert result.estimate == pytest.approx(10, abs=0.05)
    assert result.points[0].at_bound == pytest.approx(stats.poisson.cdf(20, 20), abs=0.09)
    assert result.points[1].band[2] == pytest.approx(20, abs=1.5)
    assert result.points[1].pull_width == pytest.approx(1, abs=0.13)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_a_model_with_other_data_has_the_toys_likelihood(seed):
    model = muhat.load(random_workspace(seed, (1, 2, 4)))
    x = model.parameters.start
    data = model.draw(x[None], np.random.default_rng(seed), auxiliary=True)[0]
    toy = model.with_data(data)
    assert toy.nll() == pytest.approx(model.evaluate(x, data)[0] + model.constant(data))


@pytest.mark.parametrize(
    ("source", "scale"), [(EXAMPLE, 0.01), (trap("event_in_zero_background_bin"), 5.0)]
)
def test_batched_errors_equal_the_profile_interval_of_each_toy(source, scale):
    model = muhat.load(source)
    starts = np.tile(model.parameters.vector({"mu": 0.6}), (12, 1))
    datasets = model.draw(starts, np.random.default_rng(1), auxiliary=True)
    index = model.parameters.index("mu")
    rows = profile_intervals(model, index, model.region(), starts, datasets, 1, scale)
    for row, data in zip(rows, datasets, strict=True):
        alone = muhat.interval(model.with_data(data), method="profile")
        assert row == pytest.approx([alone.low, alone.high, alone.estimate], abs=1e-3)


@pytest.mark.parametrize(("method", "kind"), [("profile", "interval"), ("bayes", "limit")])
def test_coverage_of_a_count_is_the_exact_sum(method, kind):
    def covers(n):
        toy = muhat.counting(observed=n, background=1)
        if kind == "limit":
            return muhat.limit(toy, method=method).observed >= 3.7
        found = muhat.interval(toy, method=method)
        return found.low <= 3.7 <= found.high

    exact = sum(stats.poisson.pmf(n, 4.7) for n in range(20) if covers(n))
    model = muhat.counting(observed=2, background=1)
    (point,) = muhat.coverage(model, 3.7, method=method, kind=kind, toys=4000, seed=1).points
    assert point.coverage == pytest.approx(exact, abs=3 * point.mc_error)
    assert point.coverage + point.below + point.above == pytest.approx(1)


def test_ignoring_a_systematic_is_caught():
    model = muhat.counting(observed=1100, background=(1000, 50))

    def careless(toy):
        return muhat.interval(
            muhat.edit(toy, fix=[n for n in toy.parameters if n != "mu"]), method="profile"
        )

    right, wrong = (
        muhat.coverage(model, 300, method=method, toys=200, seed=1).points[0]
        for method in ("profile", careless)
    )
    assert wrong.undercovers and not right.undercovers


def test_refusals_are_counted():
    def choosy(toy):
        if toy.data[0] == 0:
            raise muhat.InferenceError("No events.")
        return 0, toy.data[0]

    result = muhat.coverage(muhat.counting(observed=1, background=0.5), 0.5, method=choosy, seed=1)
    assert result.points[0].failed == pytest.approx(1000 / math.e, abs=50)
    assert result.points[0].coverage == 1 and "no result" in result.warnings[-1]


def test_coverage_of_a_least_squares_fit():
    x = np.arange(6.0)
    model = muhat.least_squares(x, 2 * x, np.ones(6), lambda x, a: a * x, start={"a": 1})
    (point,) = muhat.coverage(model, 3, poi="a", toys=100, seed=1).points
    assert point.coverage == pytest.approx(0.683, abs=3 * point.mc_error)


def test_commands(cli):
    found = cli("linearity", EXAMPLE, "--toys", 50, "--seed", 1, "--json").json
    assert len(found["points"]) == 11 and found["low"] < found["estimate"] < found["high"] < 2
    run = cli("coverage", EXAMPLE, "--true", 1, "--method", "cls-asymptotic", "--toys", 25)
    assert "Coverage of the 95% limit" in run.out
    assert "must lie in" in cli("linearity", EXAMPLE, "--injected", -1).err
    assert cli("coverage", EXAMPLE, "--method", "none").status == 2
