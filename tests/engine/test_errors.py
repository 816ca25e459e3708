"""Errors where the Hessian fails: on kinks, at walls and bounds, and in degenerate fits."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq, minimize_scalar
from workspaces import MU, modifier, one_channel, sample, workspace

import muhat
from muhat.core.parameters import Gaussian, Parameter
from muhat.model.description import Channel, Description, HistoSys, NormSys, Sample
from muhat.model.model import Model

UNIT = Parameter(0, constraint=Gaussian())


def binned(observed, samples, parameters):
    channel = Channel("SR", np.array(observed, float), samples)
    return Model(Description((channel,), parameters, ()))


def half_width(profile, best, reach=3):
    """Of the interval within which a function rises by ½."""
    top = profile(best) + 0.5
    low, high = (brentq(lambda x: profile(x) - top, best, best + end) for end in (-reach, reach))
    return (high - low) / 2


def poisson(observed, expected):
    return expected - observed * math.log(expected)


def test_the_error_on_a_kink_is_the_profiles():
    samples = (Sample("b", np.array([10.0]), rates=(NormSys("a", 1.3, 1.2, "linear"),)),)
    fit = muhat.fit(binned([4], samples, {"a": UNIT}))
    right = half_width(lambda a: poisson(4, 10 + max(-3 * a, 2 * a)) + a * a / 2, 0)
    assert fit.errors["a"] == pytest.approx(right, rel=0.03)
    assert fit.covariance[0, 0] == pytest.approx(fit.errors["a"] ** 2)
    assert "come from their profiles" in fit.warnings[-1]


def test_a_floor_ties_two_parameters_together():
    shapes = tuple(HistoSys(name, np.array([-4.0]), np.array([12.0])) for name in "ab")
    samples = (Sample("a", np.array([4.0]), shapes=shapes, floor=0.0), Sample("b", np.array([9.0])))
    model = binned([2], samples, {"a": UNIT, "b": UNIT})

    def profile(a):
        def nll(b):
            return poisson(2, 9 + max(4 + 8 * (a + b), 0)) + (a * a + b * b) / 2

        return minimize_scalar(nll, bounds=(-5, 5), options={"xatol": 1e-9}).fun

    fit = muhat.fit(model)
    assert fit.errors.vector == pytest.approx(half_width(profile, -0.25), rel=0.04)
    assert -1 < fit.correlation[0, 1] < -0.3
    assert fit.best.covariance.matrix() == pytest.approx(fit.covariance)


def test_a_kink_leaves_the_errors_of_an_unrelated_channel_alone():
    kinked = (Sample("b", np.array([10.0]), rates=(NormSys("a", 1.3, 1.2, "linear"),)),)
    channels = (
        Channel("one", np.array([4.0]), kinked),
        Channel("two", np.array([2.0]), (Sample("s", np.array([1.0]), factors=("n",)),)),
    )
    fit = muhat.fit(Model(Description(channels, {"a": UNIT, "n": Parameter(1, 0)}, ())))
    assert fit.errors["n"] == pytest.approx(math.sqrt(2), rel=1e-4)


def test_an_empty_region_of_an_abcd_estimate(tmp_path):
    (card := tmp_path / "card.txt").write_text(
        "imax 4\njmax 1\nkmax *\nbin A B C D\nobservation 14 0 90 400\nbin A A B C D\n"
        "process s b b b b\nprocess 0 1 1 1 1\nrate 3 1 1 1 1\n"
        "ya rateParam A b (@0*@1/@2) yb,yc,yd\n"
        "yb rateParam B b 1\nyc rateParam C b 90\nyd rateParam D b 400\n"
    )
    model = muhat.load(card)
    fit = muhat.fit(model)
    expected = {"r": math.sqrt(14) / 3, "yb": 0.5, "yc": math.sqrt(90), "yd": 20}
    assert dict(fit.errors) == pytest.approx(expected, rel=0.03)
    assert "rests on a bound at yb" in fit.warnings[-1]
    assert np.linalg.eigvalsh(fit.correlation).min() > -1e-12


def test_a_real_card_with_floors_and_empty_bins(corpus):
    fit = muhat.fit(muhat.load(corpus / "faults/kinked_card_infinite_errors.json"))
    assert np.isfinite(fit.covariance).all()
    assert fit.errors["CMS_lumi"] == pytest.approx(0.88, abs=0.03)


def test_a_minimum_without_curvature_is_not_degenerate():
    fit = muhat.fit(muhat.custom(lambda c: c**4, {"c": 0.0}))
    assert fit.errors["c"] == pytest.approx(0.5**0.25, rel=0.03)


def test_a_fit_on_a_bound_says_so():
    assert (
        "rests on a bound at mu = 0"
        in muhat.fit(muhat.load(one_channel([0], [4], [3]))).warnings[-1]
    )


@settings(max_examples=30)
@given(st.floats(-0.5, 7), st.floats(0.3, 3), st.sampled_from(["sum", "product"]))
def test_degenerate_factors_are_named_at_any_count(power, ratio, kind):
    size, k = 10**power, modifier("k", "normfactor")
    if kind == "sum":
        samples = [sample("s", [size], MU), sample("b", [2 * size], k)]
    else:
        samples = [sample("s", [3 * size], MU, k)]
    other = [sample("c", [20], modifier("n", "normfactor"))]
    channels = {"SR": ([math.ceil(3 * size * ratio)], samples), "CR": ([25], other)}
    model = muhat.load(workspace(channels))
    fit = muhat.fit(model)
    assert dict(fit.errors) == pytest.approx({"mu": math.inf, "k": math.inf, "n": 0.25}, rel=0.03)
    (warning,) = (text for text in fit.warnings if "degenerate" in text)
    assert sorted(warning.split(":")[0].split(" in ")[1].split(", ")) == ["k", "mu"]
    for name, value, *_ in fit.tables()[0].rows:
        assert float(value) == pytest.approx(fit.values[name], abs=1e-3, rel=1e-3)


def test_a_degenerate_fit_still_knows_its_total_yield():
    free = modifier("sf", "shapefactor")
    model = muhat.load(one_channel([135, 70, 95], [20, 10, 1], [100, 50, 80], free))
    assert np.isinf(muhat.fit(model).errors.vector).all()
    (channel,) = muhat.yields(model).channels
    assert channel.post_fit.total.error == pytest.approx(math.sqrt(300), rel=1e-3)
    assert channel.post_fit.background.error == math.inf


def test_a_huge_error_rounds_no_value_to_nothing():
    fit = muhat.fit(muhat.custom(lambda a: ((a - 1.25) / 1e5) ** 2 / 2, {"a": 1.25}))
    assert fit.tables()[0].rows[0][:3] == ("a", "1.25", "1e+05")
