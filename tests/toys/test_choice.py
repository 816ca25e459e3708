"""What the defaults choose, what they say about it, and what must not change their answer."""

import pickle

import numpy as np
import pytest
from few_bins import binned
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import poisson

import muhat
from muhat.frequentist.calculators.toy_curves import ExclusionCurve, decided

QUICK = {"seed": 1, "workers": 1}
VERBS = (muhat.limit, muhat.hypotest, muhat.significance, muhat.interval, muhat.goodness_of_fit)
FEW = binned([4, 1, 2], [1.5, 1, 2], mu=[2, 1, 0.2], error=0.2)
MANY = binned([5200, 9100, 3000], [5000, 9000, 3000], mu=[50, 30, 1], error=0.01)


@pytest.mark.parametrize("verb", VERBS)
def test_a_default_says_why_it_chose(verb):
    few, many = verb(FEW, **QUICK), verb(MANY, **QUICK)
    assert few.toys and "toys are drawn" in few.reason
    assert not many.toys and "counts are large" in many.reason
    assert few.reason in repr(few) and few.to_dict()["reason"] == few.reason
    assert repr(pickle.loads(pickle.dumps(few))) == repr(few)


def test_the_command_prints_the_reason(cli, tmp_path):
    muhat.save(FEW, path := tmp_path / "few.json")
    assert "Why feldman-cousins: Too few events" in cli("interval", path, "--seed", 1).out
    assert "Why" not in cli("interval", path, "--method", "profile").out


def test_a_region_uses_the_profile_only_where_it_covers():
    def region(scale):
        model = binned([3 * scale, scale], [scale, scale / 2], a=[1, 0], b=[0, 1])
        return muhat.confidence_region(model, points=7, **QUICK)

    assert (region(1).method, region(2000).method) == ("feldman-cousins", "profile")


def test_the_steps_of_one_count_keep_the_profile_away_until_they_are_blurred():
    def method(**background):
        return muhat.interval(muhat.counting(observed=200, **background), **QUICK).method

    assert (method(background=50), method(background=(50, 3))) == ("feldman-cousins", "profile")


def peak(signal, **options):
    generator = np.random.default_rng(0)
    falling = 100 + generator.exponential(40, 40_000)
    events = np.r_[generator.normal(125, 2, signal), falling[falling < 160]][:20_000]
    shapes = [
        muhat.Shape("gaussian", mean=125, sigma="width", events="signal"),
        muhat.Shape("exponential", slope="k", events="n"),
    ]
    return muhat.unbinned(
        events, shapes, range=(100, 160), constraints={"width": (1.8, 0.2)}, **options
    )


@pytest.mark.parametrize("signal", [0, 500])
def test_many_events_get_no_toys_without_bins(signal):
    model = peak(signal)
    found, formulas = muhat.limit(model), muhat.limit(model, method="cls-asymptotic")
    assert found.observed == pytest.approx(formulas.observed, rel=0.03)
    assert not (found.toys or muhat.significance(model).toys or muhat.interval(model).toys)


def test_a_full_histogram_under_a_shape_gets_no_toys():
    edges = np.linspace(0, 3, 21)
    counts = np.histogram(np.random.default_rng(0).exponential(2, 50_000), edges)[0]
    model = muhat.binned(counts, [muhat.Shape("exponential", slope="k", events="n")], edges=edges)
    found, toys = muhat.goodness_of_fit(model), muhat.goodness_of_fit(model, toys=4000, **QUICK)
    assert found.method == "asymptotic"
    assert found.p_value == pytest.approx(toys.p_value, abs=4 * toys.mc_error)


def test_a_huge_count_has_a_limit_above_it():
    found = muhat.limit(muhat.counting(observed=10**10, background=1))
    assert (found.observed - 1e10) / 1e5 == pytest.approx(1.645, abs=0.01)
    assert found.expected == muhat.limit(muhat.counting(observed=1, background=1)).expected


def unrelated(kind, count):
    if kind == "binned":
        return binned([count, 3], [2, 4], other=[1, 2], error=0.3)
    if kind == "least squares":
        return muhat.least_squares([0, 1, 2], [1, count, 2], 1, "p + q*x", {"p": 0, "q": 0})
    shape = muhat.Shape("gaussian", mean="z", sigma=1)
    return muhat.unbinned(np.linspace(-1, 1, count + 2), [shape], {"z": 0.0}, range=(-9, 9))


@settings(max_examples=15)
@given(
    st.sampled_from(["binned", "least squares", "unbinned"]),
    st.integers(0, 6),
    st.sampled_from(VERBS[:4]),
    st.sampled_from([0.7, (0.7, 0.2)]),
)
def test_an_unrelated_channel_changes_nothing(kind, count, verb, background):
    alone = muhat.counting(observed=count, background=background, constraint="lognormal")
    joined = muhat.combine([alone, unrelated(kind, count)], separate_pois=True)
    first, second = verb(alone, **QUICK), verb(joined, poi=joined.pois[0], **QUICK)
    assert second.tables()[0].rows == first.tables()[0].rows


def blind(observed, scale):
    builder = muhat.Builder()
    samples = {"s": [2, 3], "b": [6 * scale, 2 * scale]}
    builder.channel("SR", observed=[observed * scale, 2 * scale], samples=samples)
    builder.factor("mu", samples="s")
    builder.rate("bkg", error=0.4 / scale**0.5, samples="b")
    return builder.build()


@pytest.mark.parametrize(("scale", "method"), [(1, "cls"), (1, "cls-toys"), (400, "cls")])
def test_a_blind_band_does_not_depend_on_the_data(scale, method):
    options = {"asimov": "pre-fit", "method": method, **QUICK}
    for verb in (muhat.limit, muhat.hypotest):
        low, high = (verb(blind(n, scale), **options).expected for n in (6, 7 if scale > 1 else 18))
        assert low == pytest.approx(high, rel=1e-6)


def test_a_blind_band_does_not_rest_on_guessed_start_values():
    def median(asimov, **stated):
        model = peak(0, start=stated)
        return muhat.limit(model, method="cls-asymptotic", asimov=asimov).expected[2]

    assert median("pre-fit") == pytest.approx(median("post-fit"), rel=0.02)
    assert median("pre-fit", n=5000) == pytest.approx(median("post-fit") / 2, rel=0.05)


def fraction(observed, upper):
    builder = muhat.Builder(poi="f")
    builder.channel("SR", observed=[observed, 1], samples={"s": [4, 1], "b": [1, 1]})
    builder.factor("f", samples="s")
    builder.rate("x", error=0.2, samples="b")
    builder.parameter("f", start=0.1, bounds=(0, upper))
    return builder.build()


@settings(max_examples=8)
@given(st.integers(0, 8), st.sampled_from([0.5, 1.0, 2.0]))
def test_a_written_bound_holds_with_toys(observed, upper):
    free = muhat.limit(fraction(observed, None), **QUICK)
    found = muhat.limit(fraction(observed, upper), **QUICK)
    assert found.observed == pytest.approx(min(free.observed, upper), rel=0.04)
    assert found.expected == pytest.approx(np.minimum(free.expected, upper), rel=0.1)
    assert found.observed < upper or any("bound" in warning for warning in found.warnings)
    interval = muhat.interval(fraction(observed, upper), **QUICK)
    assert interval.high < upper or (interval.high == upper and interval.warnings)


def test_a_coefficient_may_be_negative_in_the_default_interval():
    builder = muhat.Builder(poi="c")
    builder.channel("SR", observed=[2], samples={"b": [8]})
    builder.formula("1 + c", samples="b")
    builder.parameter("c", start=0, bounds=(-1, 5))
    found, table = muhat.interval(builder.build(), **QUICK), muhat.poisson_interval(2, cl=0.6827)
    assert 8 * (1 + np.array([found.low, found.high])) == pytest.approx(
        [table.low, table.high], rel=0.05
    )


def test_a_p_value_that_toys_do_not_fix_is_shown_as_a_bound():
    found = muhat.hypotest(
        muhat.counting(observed=3, background=3), 9, toys=20, method="toys", seed=1
    )
    shown = found.tables()[0].rows[0][2]
    assert shown.startswith("< ") and float(shown[2:]) > poisson.cdf(3, 12) / poisson.cdf(3, 3) / 2


def test_replicas_in_two_groups_give_the_weaker_limit():
    noise = np.random.default_rng(0).normal(1, 0.01, 65)
    limit, error = decided(noise * np.where(np.arange(65) % 4 == 1, 300, 60))
    assert limit == pytest.approx(300, rel=0.01) and error == pytest.approx(3, rel=0.5)
    assert decided(60 * noise)[0] == 60 * noise[0]


def test_a_curve_gives_its_last_crossing_and_its_gaps():
    values = np.linspace(0.5, 10, 39)
    excess = -np.sin(values) + np.random.default_rng(0).normal(0, 0.003, (65, 1))
    curve = ExclusionCurve(values, excess, np.full(39, 0.05))
    assert curve.limits()[0] == pytest.approx(3 * np.pi, rel=2e-3)
    assert curve.gaps(3 * np.pi) == [pytest.approx((np.pi, 2 * np.pi), rel=0.01)]


def test_floors_keep_the_band_of_a_published_search_physical(corpus):
    found = muhat.limit(muhat.load(corpus / "data/histfactory/atlas-3L-eRJR-250_50.json"), **QUICK)
    assert found.expected[4] == pytest.approx(0.81, rel=0.07)
