import math
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from odd_names import CHANNEL, SAMPLE, odd_model
from scipy import stats

import muhat
from muhat.plot.drawing import figure_of
from muhat.plot.style import measurement


def labelled(ax, part):
    artists = [*ax.lines, *ax.collections, *ax.patches, *ax.containers]
    return next(artist for artist in artists if part in artist.get_label())


def area(filled):
    x, y = filled.get_paths()[0].vertices.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_a_stack_shows_the_yields_the_data_and_their_ratio():
    model = odd_model()
    fit = muhat.fit(model)
    upper, _, lower = figure_of([fit], channels=CHANNEL).axes
    yields, observed = model.yields(fit.values)[CHANNEL], np.array([510, 415, 330, 195])
    assert area(labelled(upper, "signal")) == pytest.approx(yields["signal"].sum())
    assert area(labelled(upper, "bkg")) == pytest.approx(yields[SAMPLE].sum())
    points, _, (bars,) = labelled(upper, "Data")
    assert points.get_ydata().tolist() == observed.tolist()
    low, high = np.array(bars.get_segments())[:, :, 1].T
    assert stats.poisson.sf(observed - 1, low) == pytest.approx(stats.norm.cdf(-1))
    assert stats.poisson.cdf(observed, high) == pytest.approx(stats.norm.cdf(-1))
    ratios = lower.containers[0][0].get_ydata().astype(float)
    assert ratios == pytest.approx(observed / sum(yields.values()))


def test_the_plot_of_a_fit_keeps_what_the_fit_held():
    model = muhat.counting(observed=30, background=4)
    upper = figure_of([muhat.fit(model, fixed={"mu": 2})]).axes[0]
    assert area(labelled(upper, "signal")) == pytest.approx(2)


def test_the_shaded_part_of_a_posterior_holds_the_credibility():
    limit = muhat.limit(muhat.counting(observed=0), method="bayes")
    (ax,) = figure_of([limit]).axes
    x, y = ax.lines[0].get_data()
    assert y == pytest.approx(np.exp(-x), abs=2e-3)
    assert area(labelled(ax, "credibility")) == pytest.approx(0.95, abs=1e-3)


def test_the_curves_of_one_count_are_the_poisson_sums():
    model = muhat.counting(observed=2, background=3, efficiency=0.5)
    limits = [muhat.limit(model, method=method) for method in ("cls", "bayes", "clsb")]
    (ax,) = figure_of(limits).axes
    for limit, divisor in zip(limits, [stats.poisson.cdf(2, 3)] * 2 + [1], strict=True):
        x, y = labelled(ax, f"({limit.method})").get_data()
        assert y == pytest.approx(stats.poisson.cdf(2, 3 + x / 2) / divisor, abs=1e-3)


@pytest.mark.parametrize("method", ["cls-asymptotic", "clsb-asymptotic"])
def test_asymptotic_curves_cross_the_level_at_the_limits(method):
    limit = muhat.limit(odd_model(), method=method, cl=0.9)
    (ax,) = figure_of([limit]).axes
    for name, value in ((method, limit.observed), ("Expected", limit.expected[2])):
        x, y = labelled(ax, name).get_data()
        assert np.exp(np.interp(value, x, np.log(y))) == pytest.approx(0.1, rel=0.01)


def test_the_distributions_from_formulas_are_those_of_toys():
    formula = muhat.hypotest(odd_model(), 1, method="cls-asymptotic").histograms
    toys = muhat.hypotest(odd_model(), 1, method="cls-toys", toys=4000, seed=1).histograms
    for name in ("tested", "background"):
        below = (
            np.interp([1, 3, 6], h.edges[1:], getattr(h, name).cumsum()) for h in (formula, toys)
        )
        assert next(below) == pytest.approx(next(below), abs=0.025)


def test_an_unbinned_curve_is_in_events_per_bin():
    events = np.random.default_rng(1).exponential(2, 400)
    model = muhat.unbinned(events, lambda x, t: np.exp(-x / t), {"t": 1}, range=(0, None))
    upper, _ = figure_of([muhat.fit(model)], bins=25).axes
    x, y = labelled(upper, "Fit").get_data()
    width = events.max() / 25
    assert y == pytest.approx(400 * width * stats.expon.pdf(x, scale=events.mean()), rel=1e-3)
    assert labelled(upper, "Data")[0].get_ydata().sum() == pytest.approx(400)


def test_an_unbinned_plot_has_bins_of_a_round_width():
    events = np.random.default_rng(1).uniform(100, 160, 470)
    model = muhat.unbinned(events, muhat.Shape("uniform", events="n"), range=(100, 160))
    assert figure_of([muhat.fit(model)]).axes[0].get_ylabel() == "Events / 3"


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.31046, 0.384), "0.31 ± 0.38"),
        ((-0.024824, 0.003), "−0.0248 ± 0.0030"),
        ((-0.001, 0.5), "0.00 ± 0.50"),
        ((42673.2, 220, 1234), "42670 +1230 −220"),
        ((3.21e-9, 4.4e-10), "(3.21 ± 0.44)e−9"),
        ((1.9027, 0), "1.90"),
        ((0.5, 0.5, math.inf), "0.50 +inf −0.50"),
    ],
)
def test_a_value_is_rounded_as_its_error(numbers, text):
    assert measurement(*numbers) == text


def test_a_free_factor_has_no_posterior_pull():
    builder = muhat.Builder()
    builder.channel("SR", observed=[12, 50], samples={"s": [3, 0], "b": [10, 50]})
    builder.factor("mu", samples="s")
    builder.factor("free", samples="b")
    builder.rate("rate", error=0.1, samples="s")
    model = muhat.edit(builder.build(), bounds={"free": (0, 10)})
    (ax,) = figure_of([muhat.posterior(model, seed=1)], "pulls").axes
    assert [text.get_text() for text in ax.get_yticklabels()] == ["rate"]


def test_least_squares_pulls_are_the_residuals_over_the_errors():
    x = np.arange(8.0)
    y = x + np.cos(3 * x)
    fit = muhat.fit(muhat.least_squares(x, y, 0.5, "a + b*x", {"a": 0, "b": 1}))
    pulls = figure_of([fit]).axes[1].containers[0][0].get_ydata().astype(float)
    assert pulls == pytest.approx((y - np.polyval(np.polyfit(x, y, 1), x)) / 0.5, abs=1e-5)


def test_a_joint_model_has_a_panel_for_each_part_and_a_custom_one_its_values():
    peak = muhat.Shape("gaussian", mean=5, sigma=1, events="mu")
    events = muhat.unbinned([4, 5, 5.5, 7], peak, range=(0, 10))
    fit = muhat.fit(muhat.combine([events, muhat.counting(observed=9, background=3)]))
    assert [ax.get_ylabel()[:6] for ax in figure_of([fit]).axes[:2]] == ["Events"] * 2
    own = muhat.fit(muhat.custom(lambda a: (a - 3) ** 2 / 2, {"a": 0}))
    assert figure_of([own]).axes[0].get_yticklabels()[0].get_text() == "a = 3.0 ± 1.0"


@pytest.fixture(scope="module")
def large():
    builder, generator = muhat.Builder(poi="mu"), np.random.default_rng(1)
    for c in range(40):
        samples = {f"background_{s}": generator.uniform(5, 50, 3) for s in range(12)}
        observed = generator.poisson(sum(samples.values()))
        name = f"signal_region_with_a_long_name_{c}"
        builder.channel(name, observed=observed, samples=samples | {"s": [1, 2, 3]})
    builder.factor("mu", samples="s")
    for p in range(300):
        name = f"JET_EffectiveNP_with_a_very_long_name_indeed_{p}"
        builder.rate(name, error=0.02, samples=f"background_{p % 12}", channels=f"*_{p % 40}")
    return muhat.fit(builder.build())


@pytest.mark.filterwarnings("error:Glyph", "error:constrained_layout", "error:Attempt")
@pytest.mark.parametrize(
    ("kind", "options", "count"), [("data", {}, 40), ("pulls", {"top": 300}, 300)]
)
def test_many_long_names_are_all_inside_and_apart(large, kind, options, count):
    figure = figure_of([large], kind, **options)
    figure.draw_without_rendering()
    found = 0
    for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
        names = [text for text in axis.get_ticklabels() if "_" in text.get_text()]
        found += len(names)
        for text in names:
            assert figure.bbox.count_contains(text.get_window_extent().corners()) == 4
        anchors = [text.get_transform().transform(text.get_position()) for text in names]
        for first, second in pairwise(anchors):
            slant = math.sin(math.radians(names[0].get_rotation() or 90))
            assert math.dist(first, second) * slant > names[0].get_size() * figure.dpi / 72
    assert found == count


def test_the_users_axes_are_used_and_their_figure_is_left_as_it_was():
    figure = Figure(figsize=(9, 4))
    left, right = figure.subplots(1, 2)
    place = left.get_position()
    assert muhat.fit(odd_model()).plot(right, channels=CHANNEL) is figure
    assert labelled(right, "Data") and not left.has_data()
    assert figure.get_size_inches().tolist() == [9, 4]
    assert left.get_position().bounds == place.bounds
    assert all(ax.get_position().x0 > place.x1 for ax in figure.axes[1:])


def test_the_users_labels_reach_the_inner_panels_and_no_other_axes():
    left, right = Figure().subplots(1, 2)
    figure = muhat.fit(odd_model()).plot(right, channels=CHANNEL, xlabel="$m$ [GeV]", ylabel="N")
    assert [ax.get_xlabel() for ax in figure.axes] == ["", "", "", "$m$ [GeV]"]
    assert (left.get_ylabel(), right.get_ylabel()) == ("", "N")


def test_only_a_figure_without_a_file_is_left_with_pyplot(tmp_path):
    belt, open_before = muhat.belt(sigma=1), plt.get_fignums()
    belt.plot(file=tmp_path / "belt.PDF")
    assert plt.get_fignums() == open_before
    assert (tmp_path / "belt.PDF").read_bytes().startswith(b"%PDF")
    assert belt.plot() is plt.gcf()
    plt.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "no kind of plot 'pie'"),
        ({"colour": "red"}, "no plot option 'colour'"),
        ({"channels": ["CR"]}, "no channel 'CR'"),
        ({"kind": "pulls", "top": 0}, "top must be"),
    ],
)
def test_a_mistake_is_named_and_spares_the_old_file(tmp_path, options, message):
    (file := tmp_path / "old.png").write_text("old")
    with pytest.raises(muhat.InputError, match=message):
        muhat.fit(odd_model()).plot(file=file, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
