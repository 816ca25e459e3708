"""Fits against closed forms and Minuit, and on inputs that mislead other tools."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_likelihood import random_description
from workspaces import MU, modifier, one_channel, random_workspace, sample, trap, workspace

import muhat
from muhat.core.fits import Minima
from muhat.core.parameters import Gaussian, Parameter
from muhat.fitting.minimise import NEAREST, minimise, minuit_minimum
from muhat.model.description import Channel, Description, HistoSys, NormSys, Sample
from muhat.model.model import Model

UNIT = Parameter(0, -5, 5, Gaussian())


def one_bin(observed, samples, parameters, pois=()):
    return Model(
        Description((Channel("SR", np.array(observed, float), samples),), parameters, pois)
    )


def test_a_sideband_has_its_closed_form_estimate_and_covariance():
    k = modifier("k", "normfactor")
    channels = {
        "on": ([40], [sample("s", [5], MU), sample("b", [10], k)]),
        "off": ([90], [sample("b", [30], k)]),
    }
    fit = muhat.fit(muhat.load(workspace(channels)))
    assert dict(fit.values) == pytest.approx({"mu": 2, "k": 3})
    order = [fit.labels.index(name) for name in ("mu", "k")]
    assert fit.covariance[np.ix_(order, order)] == pytest.approx(np.array([[2, -0.2], [-0.2, 0.1]]))
    assert fit.correlation[0, 1] == pytest.approx(-math.sqrt(0.2))


def test_at_a_bound_the_error_is_the_distance_over_which_the_likelihood_falls():
    fit = muhat.fit(muhat.load(one_channel([0], [4], [3])))
    assert (fit.values["mu"], fit.at_bound) == (0, ("mu",))
    assert fit.errors["mu"] == pytest.approx(0.5 / 4)


def test_fixed_parameters_and_pulls():
    model = muhat.load(
        one_channel([30, 12], [5, 5], [20, 10], modifier("stat", "staterror", [2, 2]))
    )
    fit = muhat.fit(model, fixed={"mu": 0.5, "stat[1]": 1.2})
    assert (fit.values["mu"], fit.values["stat"][1], fit.errors["mu"]) == (0.5, 1.2, 0)
    assert fit.pulls["stat"] == pytest.approx((fit.values["stat"] - 1) / [0.1, 0.2])
    assert fit.nll == pytest.approx(model.nll(fit.values))
    assert json.loads(fit.to_json())["pulls"]["mu"] is None
    with pytest.raises(muhat.InputError, match="no parameter 'nu'"):
        muhat.fit(model, fixed={"nu": 1})


def test_degenerate_factors_get_no_finite_looking_error():
    fit = muhat.fit(muhat.load(one_channel([30], [5], [20], modifier("k", "normfactor"))))
    assert fit.errors["mu"] > 1e3


def test_a_saddle_is_left_and_both_minima_are_reported():
    fit = muhat.fit(muhat.load(trap("same_sign_systematic")))
    (other,) = fit.other_minima
    assert sorted([fit.values["scale"], other.values["scale"]]) == pytest.approx(
        [-0.9556, 0.9556], abs=1e-4
    )
    assert other.nll == pytest.approx(fit.nll)
    assert "scale" in fit.warnings[0]


def test_a_saddle_between_two_factors_is_left():
    samples = (Sample("b", np.array([10.0])), Sample("s", np.array([5.0]), factors=("x", "y")))
    fit = muhat.fit(one_bin([30], samples, {"x": UNIT, "y": UNIT}))
    # With x = y, the product p minimises 10 + 5p − 30·ln(10 + 5p) + p.
    assert fit.values["x"] * fit.values["y"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("scheme", "peaks"), [("linear", [-0.3014420, 0.2749172]), ("quadratic", [-0.3191113])]
)
def test_the_lectures_same_sign_errors(scheme, peaks):
    samples = (Sample("b", np.array([10.0]), rates=(NormSys("a", 1.3, 1.2, scheme),)),)
    fit = muhat.fit(one_bin([12], samples, {"a": UNIT}))
    found = [fit.values["a"], *(other.values["a"] for other in fit.other_minima)]
    assert found == pytest.approx(peaks, abs=1e-5)


def test_a_minimum_on_a_kink():
    samples = (Sample("b", np.array([10.0]), rates=(NormSys("a", 1.3, 1.2, "linear"),)),)
    fit = muhat.fit(one_bin([4], samples, {"a": Parameter(0.7, -5, 5, Gaussian(0.3))}))
    assert fit.values["a"] == pytest.approx(0, abs=1e-7)


def test_a_minimum_on_the_floor_of_a_sample():
    shape = HistoSys("a", np.array([-4.0]), np.array([12.0]))
    samples = (
        Sample("a", np.array([4.0]), shapes=(shape,), floor=0.0),
        Sample("b", np.array([9.0])),
    )
    assert muhat.fit(one_bin([2], samples, {"a": UNIT})).values["a"] == pytest.approx(
        -0.5, abs=1e-4
    )


def test_a_minimum_on_the_wall_keeps_the_total_non_negative():
    change = {"lo_data": [-3.0], "hi_data": [7.0]}
    model = muhat.load(one_channel([0], [1], [2], modifier("a", "histosys", change)))
    fit = muhat.fit(model, fixed={"mu": 0})
    assert fit.values["a"] == pytest.approx(-0.4, abs=1e-6)
    assert model.expected(fit.values)["SR"][0] >= 0
    assert "'SR', bin 0" in fit.warnings[0]


def test_a_sample_that_the_fit_turns_negative_is_named():
    change = modifier("a", "histosys", {"lo_data": [-19.0], "hi_data": [21.0]})
    samples = [sample("s", [1], MU), sample("small", [1], change), sample("large", [100])]
    fit = muhat.fit(muhat.load(workspace({"SR": ([80], samples)})))
    assert "'small' negative" in fit.warnings[0]


def test_a_start_with_a_negative_total_is_recovered():
    fit = muhat.fit(muhat.load(one_channel([4], [-30], [10])))
    assert fit.values["mu"] == pytest.approx(0.2)


def test_a_fit_that_no_descent_finishes_goes_to_minuit(monkeypatch):
    model = muhat.load(one_channel([30], [5], [20]))

    def only_confirms(starts, datasets, region, effort):
        values, gradients = model.evaluate_each(starts, datasets)
        return Minima(starts.copy(), values, np.abs(gradients[:, 0]) < 1e-3, gradients, [])

    monkeypatch.setattr(model, "descend", only_confirms)
    assert minimise(model, model.parameters.start, model.data, model.region()).x == pytest.approx(
        [2], abs=1e-2
    )


def test_minuit_keeps_bounds_beside_a_held_parameter():
    model = muhat.load(one_channel([10], [5], [20], modifier("k", "normfactor")))
    region = model.region().fixing(model.parameters.index("k"))
    x, _ = minuit_minimum(model, model.parameters.start, model.data, region)
    assert dict(model.parameters.named(x)) == pytest.approx({"k": 1, "mu": 0}, abs=1e-4)


@pytest.mark.parametrize(
    "seed", [606, 694, 709, 849, 1252, 1760, 2312, 2421, 2812, 3353, 10138, 11493, 40904, 42525]
)
def test_minima_that_only_a_start_of_every_parameter_reaches(seed):
    model, random = muhat.load(random_workspace(seed)), np.random.default_rng(1)
    widths = np.nan_to_num(model.parameters.widths, nan=0.5) * model.region().free
    starts = model.parameters.start + widths * random.normal(size=(100, len(widths)))
    restarts = model.descend(starts, np.tile(model.data, (100, 1)), model.region(), NEAREST)
    assert muhat.fit(model).best.minimum.value < restarts.values.min() + 1e-3


@pytest.mark.parametrize("seed", [206, 1728, 1749, 1788, 2151])
def test_no_restart_shows_a_median_limit_to_be_too_strong(seed):
    model, random = muhat.load(random_workspace(seed)), np.random.default_rng(1)
    median = muhat.limit(model, method="cls-asymptotic").expected[2]
    data = model.asimov(muhat.fit(model, fixed={"mu": 0}).values.vector)
    region = model.region().fixing(model.parameters.index("mu"))
    widths = np.nan_to_num(model.parameters.widths, nan=0.5) * region.free
    starts = model.parameters.vector({"mu": median}) + widths * random.normal(
        size=(300, len(widths))
    )
    restarts = model.descend(starts, np.tile(data, (300, 1)), region, NEAREST)
    assert 2 * restarts.values.min() == pytest.approx(3.8415, abs=0.01)


@pytest.mark.parametrize(
    ("seed", "literal", "least"),
    [
        (194, False, 0.98),
        (1194, False, 0.98),
        (1555, False, 0.98),
        (2592, True, 0.85),
        (2592, False, 0.6),
    ],
)
def test_descents_follow_curved_valleys_at_huge_counts(seed, literal, least):
    # Rounding decides which descents arrive, so the share is binomial. For 2592 it is 96% within
    # the file's bounds and 76% without. Descents that take no strides reach 46% and 0%.
    model, random = muhat.load(random_workspace(seed), literal=literal), np.random.default_rng(1)
    starts = model.parameters.start * random.uniform(0.5, 1.5, (200, len(model.parameters)))
    starts[:, model.parameters.index("mu")] = 7
    region = model.region().fixing(model.parameters.index("mu"))
    minima = model.descend(starts, np.tile(model.data, (200, 1)), region, NEAREST)
    assert minima.converged.mean() > least
    assert muhat.limit(model, method="cls-asymptotic").observed > 0


def test_a_poor_fit_finds_the_minimum_that_switches_a_bins_signal_off():
    model = muhat.load(random_workspace(20897))
    found = muhat.fit(model)
    start = model.parameters.vector({"mu": 3, "stat2": 1e-3, "own01[1]": 0.2})
    lowest = minuit_minimum(model, start, model.data, model.region())[1]
    assert found.best.minimum.value < lowest + 1e-3 < 47


def test_an_impossible_fit_says_why():
    with pytest.raises(muhat.InferenceError, match="at mu = 1 found no point with a positive"):
        muhat.fit(muhat.load(one_channel([4], [-30], [10])), fixed={"mu": 1})


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.booleans())
def test_minuit_never_finds_a_lower_minimum(seed, every_effect):
    model = Model(random_description(seed)) if every_effect else muhat.load(random_workspace(seed))
    fit, region = muhat.fit(model), model.region()
    ours = fit.nll - model.constant(model.data)
    assert ours < minuit_minimum(model, np.array(fit.values.vector), model.data, region)[1] + 1e-3
    assert model.bin_means(fit.values.vector[None])[0].min() >= 0
