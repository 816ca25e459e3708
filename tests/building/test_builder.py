import hist
import numpy as np
import pytest
import uproot
from built_models import started
from scipy import stats

from muhat.core.errors import InputError
from muhat.core.parameters import Gaussian, Poisson
from muhat.fitting.fit import fit
from muhat.model.building.builder import Builder
from muhat.model.building.histograms import Template


def poisson(observed, means):
    return -stats.poisson.logpmf(observed, means).sum()


def test_likelihood_is_the_closed_form():
    builder = started()
    builder.factor("k", samples="top")
    builder.rate("lumi", error=0.1, samples="signal")
    builder.rate("eff", error=0.2, samples="top", channels="SR", constraint="gaussian")
    builder.rate("side", error=0.25, samples="top", channels="CR", constraint="gamma")
    builder.shape("jes", up=[11, 3.5], samples="top", channels="SR")
    builder.bin_by_bin("fakes", errors=[1, 2], samples="top", channels="SR")
    at = dict(mu=1.3, k=0.9, lumi=1.5, eff=-0.4, side=1.1, jes=0.6, fakes=[1.05, 0.8])  # noqa: C408
    top = 0.9 * (1 - 0.08) * np.array([10.6 * 1.05, 3.7 * 0.8])
    wanted = poisson([14, 9], 1.3 * 1.1**1.5 * np.array([2, 5]) + top) + poisson(105, 99)
    wanted += poisson(16, 16 * 1.1) - stats.norm.logpdf([1.5, -0.4, 0.6]).sum()
    wanted -= stats.norm.logpdf(1, [1.05, 0.8], [0.1, 0.5]).sum()
    assert builder.build().nll(at) == pytest.approx(wanted, abs=1e-10)


@pytest.mark.parametrize(
    ("scheme", "theta", "factor"),
    [
        ("linear", 0.5, 1.15),
        ("linear", -2, 0.8),
        ("quadratic", 2, 1 + 0.4 + 0.4),
        ("pyhf", 2, 1.3**2),
        ("combine", -0.6, 0.9**0.6),
    ],
)
def test_each_rate_has_its_own_scheme(scheme, theta, factor):
    builder = started()
    builder.rate("x", down=0.9, up=1.3, samples="top", scheme=scheme)
    assert builder.build().expected({"x": theta})["CR"] == pytest.approx([100 * factor])


def test_combine_shapes_separate_the_total():
    builder = started()
    builder.shape("x", down=[9, 3], up=[13, 4], samples="top", channels="SR", scheme="combine")
    model = builder.build()
    assert model.yields({"x": 1})["SR"]["top"] == pytest.approx([13, 4])
    assert model.yields({"x": 2})["SR"]["top"].sum() == pytest.approx(14 * (17 / 14) ** 2)


@pytest.mark.parametrize("scheme", ["linear", "quadratic"])
def test_a_gaussian_rate_stops_where_a_yield_would_turn_negative(scheme):
    builder = started()
    builder.rate("x", error=0.2, samples="signal", constraint="gaussian", scheme=scheme)
    builder.rate("x", error=0.5, samples="top", constraint="gaussian", scheme=scheme)
    assert builder.build().description.parameters["x"].lower == pytest.approx(-2)


def test_a_uniform_rate_adds_no_term():
    builder = started()
    builder.rate("x", down=0.5, up=1.5, samples="top", channels="CR", constraint="uniform")
    wanted = poisson([14, 9, 105], [12, 9, 120])
    assert builder.build().nll({"x": 0.4}) == pytest.approx(wanted)


def test_a_control_region_fixes_the_background():
    builder = Builder()
    builder.channel("SR", observed=20, samples={"signal": 4, "top": 10})
    builder.channel("CR", observed=120, samples={"top": 100})
    builder.factor("mu", samples="signal")
    builder.factor("k", samples="top")
    values = fit(builder.build()).values
    assert (values["mu"], values["k"]) == pytest.approx((2, 1.2), abs=1e-4)


def test_per_bin_factors_are_shared_by_channels():
    builder = Builder()
    builder.channel("SR", observed=[5, 5], samples={"signal": [1, 1], "qcd": [0.1, 0.2]})
    builder.channel("CR", observed=[50, 20], samples={"qcd": [1, 1]})
    builder.factor("mu", samples="signal")
    builder.factor("qcd", samples="qcd", per_bin=True)
    expected = builder.build().expected({"mu": 0, "qcd": [50, 20]})
    assert [*expected["SR"], *expected["CR"]] == pytest.approx([5, 4, 50, 20])


def test_simplified_likelihood_follows_the_order_of_its_channels():
    covariance = np.array([[25, 2, -1], [2, 4, 0.5], [-1, 0.5, 1]])
    builder = started()
    builder.bin_by_bin("b", covariance=covariance, samples="top", channels=["CR", "SR"])
    nominal, factors = np.array([100, 10, 4]), np.array([1.02, 0.9, 1.2])
    wanted = poisson([105, 14, 9], nominal * factors + [0, 2, 5])
    wanted -= stats.multivariate_normal.logpdf(nominal * factors, nominal, covariance)
    assert builder.build().nll({"b": factors}) == pytest.approx(wanted - np.log(nominal).sum())


def test_formulas_with_correlated_inputs_and_two_parameters_of_interest():
    builder = Builder(poi=["kv", "kf"])
    builder.channel("SR", observed=[9, 30], samples={"vbf": [5, 1], "ggh": [1, 20]})
    builder.formula("kv^2 * a", samples="vbf")
    builder.formula("(1.26*kv - 0.26*kf)^2 * b", samples="ggh")
    for name in ("kv", "kf", "a", "b"):
        builder.parameter(name, start=1)
    covariance = [[0.04, 0.01], [0.01, 0.09]]
    builder.correlate(["a", "b"], covariance=covariance)
    model = builder.build()
    means = 1.2**2 * 0.9 * np.array([5, 1]) + (1.512 - 0.13) ** 2 * 1.1 * np.array([1, 20])
    wanted = poisson([9, 30], means) - stats.multivariate_normal.logpdf(
        [0.9, 1.1], [1, 1], covariance
    )
    assert model.pois == ("kv", "kf")
    assert model.nll({"kv": 1.2, "kf": 0.5, "a": 0.9, "b": 1.1}) == pytest.approx(wanted)


def weighted(values, variances, edges=(0, 1, 3)):
    histogram = hist.Hist(hist.axis.Variable(edges), storage=hist.storage.Weight())
    histogram[...] = np.column_stack([values, variances])
    return histogram


def with_histograms(statistics="gaussian", **samples):
    builder = Builder()
    builder.channel("SR", observed=[9, 4], samples=samples, statistics=statistics)
    builder.factor("mu", samples="signal")
    return builder.build().description


def test_histograms_keep_edges_and_variances(tmp_path):
    with uproot.recreate(tmp_path / "h.root") as file:
        file["w"] = weighted([4, 2], [0.16, 0.09])
    with uproot.open(tmp_path / "h.root") as file:
        samples = {"top": weighted([6, 3], [0.09, 0.16]), "w": file["w"]}
        description = with_histograms(signal=weighted([1, 2], [0.01, 0]), **samples)
    assert description.channels[0].edges.tolist() == [0, 1, 3]
    shared, own = description.parameters["stat_SR"], description.parameters["stat_SR_signal"]
    assert [part.constraint for part in shared] == [Gaussian(1, 0.05), Gaussian(1, 0.1)]
    assert (own[0].constraint, own[1].fixed) == (Gaussian(1, 0.1), True)


def test_statistics_options():
    samples = {"signal": [1, 2], "top": weighted([6, 3], [4, 1])}
    parts = with_histograms("per-sample", **samples).parameters["stat_SR_top"]
    assert [part.constraint for part in parts] == [pytest.approx(Poisson(9, 9))] * 2
    assert list(with_histograms("none", **samples).parameters) == ["mu"]


def test_a_bin_whose_weights_cancel_keeps_its_error():
    builder = Builder()
    builder.channel("SR", observed=3, samples={"signal": 2, "top": Template([0], errors=[0.5])})
    builder.factor("mu", samples="signal")
    assert builder.build().expected({"stat_SR_bin0": 1})["SR"] == pytest.approx([2.5])


def test_other_histogram_forms():
    square = hist.Hist.new.Reg(2, 0, 2).Reg(2, 0, 2).Double().fill([0.5, 0.5], [1.5, 1.5])
    builder = Builder()
    builder.channel("A", observed=square, samples={"signal": [[1, 2], [3, 4]]})
    builder.channel("B", observed=np.histogram([1, 3], [0, 2, 4]), samples={"signal": [1, 1]})
    builder.factor("mu", samples="signal")
    first, second = builder.build().description.channels
    assert (first.observed.tolist(), second.edges.tolist()) == ([0, 2, 0, 0], [0, 2, 4])


def test_a_model_does_not_follow_later_changes():
    yields = np.array([2.0])
    builder = Builder()
    builder.channel("SR", observed=3, samples={"signal": yields})
    builder.factor("mu", samples="signal")
    model = builder.build()
    yields[0] = 9
    builder.rate("lumi", error=0.1)
    assert model.description.channels[0].samples[0].nominal == [2]
    assert list(model.parameters) == ["mu"]


def test_different_binnings_are_refused():
    with pytest.raises(InputError, match=r"'SR': sample 'top'.*edges"):
        with_histograms(signal=weighted([1, 2], [0, 0]), top=weighted([1, 2], [0, 0], (0, 2, 3)))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda b: b.rate("x", error=0.1, samples=["top", "tpo"]), "no sample 'tpo'"),
        (lambda b: b.rate("x", down=-0.1, up=0.1), "factors, such as"),
        (lambda b: b.rate("x", error=0.1, up=1.1), "either"),
        (lambda b: b.rate("x", error=0.1, scheme="cubic"), "cubic"),
        (lambda b: b.rate("mu", error=0.1), "cannot be one parameter"),
        (lambda b: [b.rate("x", error=0.1), b.rate("x", error=0.2)], "already acts"),
        (lambda b: b.shape("x", up=[1, 2], samples="top"), "one sample in one channel"),
        (lambda b: b.shape("x", up=[1], samples="signal"), "1 bin"),
        (lambda b: b.shape("x", up=["a", 1], samples="signal"), "must be numbers"),
        (lambda b: b.formula("mu * kk", samples="top"), "'kk'. Declare"),
        (lambda b: b.parameter("typo", start=1), "'typo': No factor"),
        (lambda b: b.channel("late", observed=1, samples={"top": 1}), "Add all channels before"),
        (lambda b: b.bin_by_bin("x", covariance=[[1, 2], [2, 1]], samples="signal"), "definite"),
        (lambda b: [b.rate("x", error=0.1), b.correlate("x", covariance=[[0.01]])], "width"),
    ],
)
def test_mistakes_are_named(step, message):
    builder = started()
    with pytest.raises(InputError, match=message):
        step(builder)
        builder.build()


def test_a_refused_step_changes_nothing():
    builder = started()
    builder.rate("x", error=0.1, samples="top", channels="CR")
    with pytest.raises(InputError, match="already acts"):
        builder.rate("x", error=0.2)
    assert builder.build().expected({"x": 1})["SR"] == pytest.approx([12, 9])


@pytest.mark.parametrize("error", [0.1, 2, 2.1, 50])
def test_a_lognormal_rate_is_lognormal_at_any_size(error):
    builder = started()
    builder.rate("x", error=error)
    model, pulls = builder.build(), np.linspace(-2, 2, 41)
    found = [model.expected({"x": pull})["CR"][0] for pull in pulls]
    assert found == pytest.approx(100 * (1 + error) ** pulls, rel=1.5e-4)
