import numpy as np
import pytest
from few_bins import binned
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import xlogy
from textbook import CASES, each

import muhat
from muhat.frequentist.inversion import Windows, farthest_accepted

UNIFIED = {"method": "feldman-cousins"}


@each("fc.poisson.")
def test_a_known_background_gives_the_papers_tables(case):
    model = muhat.counting(observed=case.inputs["n"], background=case.inputs["b"], luminosity=4)
    found = muhat.interval(model, cl=case.inputs["cl"], **UNIFIED)
    assert (4 * found.low, 4 * found.high) == (case.approx("lower"), case.approx("upper_monotone"))


@each("fc.gaussian.cl")
def test_the_asymptotic_construction_gives_the_gaussian_table(case):
    for x, wanted in zip(case.inputs["x"], case.expected["interval"], strict=True):
        model = muhat.counting(observed=10**10 + round(10**5 * x), background=1e10, luminosity=1e5)
        found = muhat.interval(model, method="feldman-cousins-asymptotic", cl=case.inputs["cl"])
        assert [found.low, found.high] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("x", [-2.0, 0.5, 2.0, 4.0])
def test_toys_give_the_gaussian_table(x):
    sigma = np.hypot(1e4, 2e4)
    model = muhat.counting(
        observed=round(1e8 + x * sigma), background=(1e8, 2e4), constraint="gaussian"
    )
    found, wanted = (
        muhat.interval(model, cl=0.9, seed=1, **UNIFIED),
        muhat.gaussian_interval(x, cl=0.9),
    )
    assert found.low / sigma == pytest.approx(wanted.low, abs=3.5 * found.low_error / sigma)
    assert found.high / sigma == pytest.approx(wanted.high, abs=3.5 * found.high_error / sigma)
    assert found.high_error <= 0.02 * (found.high - found.estimate)


@pytest.mark.parametrize(("count", "background"), [(7, 3), (2, 0), (1, 2)])
def test_bins_of_equal_purity_act_as_one_count(count, background):
    """The plain construction has jumps here, which sums and toys must both find."""
    model = binned([count - 1, 1], [0.75 * background, 0.25 * background], mu=[0.75, 0.25])
    raw = muhat.poisson_interval(count, background=background, cl=0.9, method="feldman-cousins-raw")
    summed = muhat.interval(model, cl=0.9, **UNIFIED)
    assert summed.toys == 0
    assert (summed.low, summed.high) == pytest.approx((raw.low, raw.high), abs=0.01)
    toys = muhat.interval(model, cl=0.9, toys=4000, seed=1, **UNIFIED)
    assert toys.low == pytest.approx(raw.low, abs=3.5 * toys.low_error)
    assert toys.high == pytest.approx(raw.high, abs=3.5 * toys.high_error)


def sideband_p_value(signal, n_on, n_off, tau, events):
    """The profile construction by brute force, with the closed form of the conditional fit.

    The threshold is that of so many `events` nearer to the tested signal.
    """

    def fit(s, on, off):
        half = (on + off) / (2 * (1 + tau)) - s / 2
        b = half + np.sqrt(half**2 + off * s / (1 + tau))
        return b, s + (1 + tau) * b - xlogy(on, s + b) - xlogy(off, b)

    def statistic(on, off):
        return fit(signal, on, off)[1] - fit(np.maximum(on - off / tau, 0), on, off)[1]

    on, off, b = np.arange(80.0)[:, None], np.arange(80.0), fit(signal, n_on, n_off)[0]
    table = stats.poisson.pmf(on, signal + b) * stats.poisson.pmf(off, tau * b)
    threshold = min(statistic(n_on + move, n_off) for move in (-events, 0, events))
    return table[statistic(on, off) >= threshold - 5e-5].sum()


@pytest.mark.parametrize("counts", [(9, 4, 2.0), (1, 6, 3.0)])
def test_a_sideband_matches_a_brute_force_construction(counts):
    signals = np.arange(0, 16, 0.02)
    inner, outer = (
        signals[[sideband_p_value(s, *counts, events) > 0.1 for s in signals]]
        for events in (0.45, 0.55)
    )
    model = muhat.counting(observed=counts[0], sideband=counts[1:])
    found = muhat.interval(model, cl=0.9, **UNIFIED)
    assert outer[0] - 0.025 <= found.low <= inner[0] + 0.025
    assert inner[-1] - 0.025 <= found.high <= outer[-1] + 0.025


def test_the_errors_describe_the_spread_between_seeds():
    model = muhat.counting(observed=10, background=(5, 1), constraint="lognormal")
    found = [muhat.interval(model, precision=0.05, seed=seed, **UNIFIED) for seed in range(25)]
    spreads = np.std([(r.low, r.high) for r in found], axis=0, ddof=1)
    ratios = spreads / np.mean([(r.low_error, r.high_error) for r in found], axis=0)
    assert ((ratios > 0.6) & (ratios < 1.5)).all()


def test_a_nuisance_parameter_keeps_its_own_bounds():
    model = binned([900, 1000], [1000, 1000], mu=[0, 50], error=0.1)
    found = muhat.interval(model, poi="norm", seed=1, **UNIFIED)
    assert found.statistic == "t"
    assert found.low < found.estimate < found.high < 0


def test_two_minima_give_two_segments():
    builder = muhat.Builder(poi="c")
    builder.channel("bins", observed=[500], samples={"signal": [100], "background": [100]})
    builder.formula("(c - 3)**2", samples="signal")
    builder.parameter("c", start=4.5, bounds=(0, 10))
    model = builder.build()
    found = muhat.interval(model, toys=1500, seed=1, **UNIFIED)
    assert np.array(found.segments) == pytest.approx(
        np.array(muhat.interval(model).segments), abs=0.01
    )
    assert len(found.segments) == 2


def test_a_seed_fixes_the_interval(cli, tmp_path):
    model = binned([9, 14], [2, 8], mu=[3, 2], error=0.2)
    muhat.save(model, path := tmp_path / "model.json")
    options = ("--method", "feldman-cousins", "--toys", 1500, "--seed", 4, "--workers", 2, "--json")
    wanted = muhat.interval(model, toys=1500, seed=4, workers=1, **UNIFIED).to_dict()
    assert cli("interval", path, *options).json == wanted


@given(st.floats(0.01, 100), st.floats(0.01, 100), st.booleans())
def test_the_search_finds_an_end_from_any_guess(end, guess, jumps):
    def p_values(distances, _):
        values = np.where(distances < end, 0.3, 0.05) if jumps else 0.1 ** (distances / end)
        return values[None]

    found = farthest_accepted(p_values, 0.1, guess, np.inf, Windows(9, 1, 1, 1e-3))
    assert found.distance == pytest.approx(end, rel=4e-3)


@settings(max_examples=10)
@given(st.floats(0.05, 0.8), st.floats(0.4, 0.99))
def test_a_profile_region_is_the_ellipse_of_a_linear_model(overlap, cl):
    design = 1e4 * np.array([[1, overlap], [overlap, 1], [0.2, 0.1]])
    observed = 1e8 + design @ [100, 120]
    model = binned(observed, [1e8] * 3, a=design[:, 0], b=design[:, 1])
    found, fisher = muhat.confidence_region(model, cl=cl), design.T / observed @ design
    (outline,) = found.contours
    distances = np.einsum("ij,jk,ik->i", outline - [100, 120], fisher, outline - [100, 120])
    assert distances == pytest.approx(stats.chi2.ppf(cl, 2), rel=0.06)
    assert found.contains(100, 120)
    assert not found.contains(found.extents[0][1], found.extents[1][1])


def test_a_unified_region_has_the_p_values_of_two_independent_counts():
    model = binned([1, 6], [2, 2], a=[1, 0], b=[0, 1])
    found = muhat.confidence_region(model, cl=0.9, points=9, toys=1000, seed=1, **UNIFIED)
    counts = np.arange(60.0)

    def statistic(n, signal):
        best = np.maximum(n, 2)
        return signal + 2 - best - xlogy(n, (signal + 2) / best)

    for i, j in np.ndindex(9, 9):
        a, b = found.axes[0][i], found.axes[1][j]
        table = np.outer(stats.poisson.pmf(counts, a + 2), stats.poisson.pmf(counts, b + 2))
        totals = statistic(counts, a)[:, None] + statistic(counts, b)
        p_value = table[totals >= statistic(1, a) + statistic(6, b) - 5e-5].sum()
        if abs(p_value - 0.1) > 3.5 * found.mc_error:
            assert (found.p_values[i, j] > 0.1) == (p_value > 0.1)
        elif 0 < i < 8 and 0 < j < 8:
            assert found.p_values[i, j] == pytest.approx(p_value, abs=4 * found.mc_error)


def test_the_region_command_says_when_its_grid_cuts_the_region(cli, tmp_path):
    muhat.save(binned([20, 30], [2, 2], a=[1, 0], b=[0, 1]), path := tmp_path / "model.json")
    found = cli("confidence-region", path, "--range", "a=10,20", "--json").json
    assert found["extents"][0][1] == 20
    assert found["warnings"] == ["The region goes on above the grid's range of a."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pois": ("a", "a")}, "different"),
        ({"pois": ("a",)}, "two parameters"),
        ({"points": 2}, "points"),
        ({"ranges": {"a": (3, 1)}}, "in order"),
        ({"ranges": {"c": (0, 1)}}, "'c'"),
        ({"ranges": {"a": (100, 101)}}, "No point"),
    ],
)
def test_a_bad_region_is_refused(options, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.confidence_region(binned([20, 30], [2, 2], a=[1, 0], b=[0, 1]), **options)


def test_zero_events_give_the_lectures_limits():
    case = CASES["deck.zero_events"]
    limits = [muhat.limit(muhat.counting(observed=0, background=b)) for b in case.inputs["b"]]
    assert [limit.observed for limit in limits] == case.approx("upper")
    assert muhat.limit(muhat.counting(observed=0, background=3.1), method="clsb").empty
