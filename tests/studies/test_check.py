import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from textbook import CASES

import muhat
from muhat.core.parameters import Gaussian, Parameter, Poisson
from muhat.model.description import Channel, Description, HistoSys, NormSys, Sample
from muhat.model.model import Model
from muhat.studies.check import check

EXAMPLE = Path(__file__).parents[2] / "examples" / "search.json"


def floats(*values):
    return np.array(values, dtype=float)


def model_of(*backgrounds, signal=1.0, observed=0.0, **parameters):
    size = backgrounds[0].nominal.size
    samples = (Sample("signal", np.full(size, signal), factors=("mu",)), *backgrounds)
    for sample in backgrounds:
        for effect in (*sample.rates, *sample.shapes):
            parameters[effect.parameter] = Parameter(0.0, constraint=Gaussian())
    channel = Channel("SR", np.full(size, observed), samples)
    return Model(Description((channel,), {"mu": Parameter(1.0), **parameters}, ("mu",)))


def spots(*backgrounds, **options):
    findings = check(model_of(*backgrounds, **options)).findings
    return [(found.kind, found.sample, found.parameter, found.bins) for found in findings]


def test_the_example_is_clean_and_summed_up(cli):
    result = cli("check", EXAMPLE, "--json").json
    assert (result["findings"], result["warnings"]) == ([], [])
    assert result["parameters"] == {"free": 3, "Gaussian": 34}
    last = result["channels"][-1]
    assert (last["name"], last["bins"], last["samples"]) == ("SR_2b", 8, 4)
    assert (last["signal"], last["background"]) == pytest.approx((27, 705), abs=0.01)


def test_rates_are_classified_and_ranked():
    rates = NormSys("fine", 0.8, 1.3), NormSys("both_up", 1.3, 1.2), NormSys("only_up", 1, 1.5)
    result = check(
        model_of(Sample("b", floats(99), rates=(*rates, NormSys("tiny", 1.0001, 1.0002))))
    )
    assert [(f.kind, f.parameter) for f in result.findings] == [
        ("one-sided", "only_up"),
        ("same-sign", "both_up"),
    ]
    assert [f.size for f in result.findings] == pytest.approx([4.95, 1.98])


def test_shapes_are_judged_bin_by_bin_and_together_with_their_rate():
    nominal = floats(10, 10, 10)
    shape = HistoSys("jes", floats(9, 11, 11), floats(11, 12, 9))
    assert spots(Sample("b", nominal, shapes=(shape,))) == [("same-sign", "b", "jes", (1,))]
    assert spots(Sample("b", nominal, shapes=(shape,), rates=(NormSys("jes", 0.7, 1.3),))) == []


def test_empty_and_negative_bins():
    shape = HistoSys("jes", floats(-1, 0, 7), floats(9, 0, 9))
    assert set(
        spots(Sample("b", floats(4, 0, 8), shapes=(shape,)), Sample("c", floats(0, 0, -2)))
    ) == {
        ("empty", None, None, (1,)),
        ("negative", "c", None, (2,)),
        ("negative-variation", "b", "jes", (0,)),
    }


@pytest.mark.parametrize(
    ("options", "kind", "unfloored"),
    [
        ({}, "negative-variation", 1),
        ({"floor": 0.0}, "floored", 0),
        ({"non_negative": False}, "negative-variation", 2),
    ],
)
def test_floors_are_reported_as_the_likelihood_has_them(options, kind, unfloored):
    shape = HistoSys("jes", floats(-1, 5), floats(9, 11))
    model = model_of(Sample("b", floats(4, 8), shapes=(shape,), **options))
    result = check(model)
    assert [(found.kind, found.bins) for found in result.findings] == [(kind, (0,))]
    assert (result.morphed_bins, result.unfloored_bins) == (2, unfloored)
    assert (model.yields({"jes": -4})["SR"]["b"] < 0).sum() == unfloored


def test_a_floored_bin_counts_as_empty_and_a_small_one_does_not():
    assert spots(Sample("b", floats(1e6, 0, 1e-4), floor=1e-9)) == [("empty", None, None, (1,))]


def test_fine_bins_bring_the_bias_of_a_flat_prior():
    case = CASES["deck.flat_prior_bias"]
    for bins, mean in zip(case.inputs["bins"], case.expected["summed_posterior_mean"], strict=True):
        counts = np.bincount(np.arange(10) % bins, minlength=bins).astype(float)
        sample = Sample("b", 0.5 * counts, errors=0.5 * np.sqrt(counts) * (1 + 1e-9))
        (found,) = [f for f in check(model_of(sample)).findings if f.kind == "few-simulated"]
        assert f"bias +{0.5 * (mean - 10):g} events" in found.detail


def test_a_placeholder_yield_counts_as_no_simulated_event():
    sample = Sample("b", floats(400, 2e-6), errors=floats(40, 1.4e-6))
    found = {f.kind: f for f in check(model_of(sample)).findings}
    assert found["few-simulated"].detail == "fewest 0; bias +4 events (+1%)"
    assert found["empty"].bins == (1,)


def test_a_small_control_sample_is_found():
    sideband = Parameter(3.0, 0.0, constraint=Poisson(2, 1))
    (found,) = check(model_of(Sample("b", floats(1.2), factors=("n",)), n=sideband)).findings
    assert found.detail == "2 control events; bias +1.2 events (+50%)"


def noise_is_found(ratios, relative_error):
    nominal = np.full(len(ratios), 100.0)
    shape = HistoSys("s", nominal * (1 - ratios), nominal * (1 + ratios))
    sample = Sample("b", nominal, shapes=(shape,), errors=nominal * relative_error)
    return any(kind == "noise" for kind, *_ in spots(sample))


def test_noise_is_told_from_real_effects():
    random = np.random.default_rng(1)
    x = np.linspace(-1, 1, 15)
    draws = random.normal(0, 0.05 * 2**0.5, (100, 15))
    assert sum(noise_is_found(draw, 0.05) for draw in draws) >= 85
    assert not any(noise_is_found(0.1 * effect, 0.05) for effect in (x, x**2, np.sin(3 * x)))
    assert not noise_is_found(0.2 * (-1.0) ** np.arange(15), 0.01)


def test_a_signal_without_events_is_named():
    (warning,) = check(model_of(Sample("b", floats(5)), signal=0.0)).warnings[-1:]
    assert "'mu' changes no yield" in warning


@given(
    st.lists(st.tuples(*[st.sampled_from([-2, 0, 1e-6, 1, 30, 1e9])] * 4), min_size=1, max_size=8)
)
def test_any_templates_give_finite_ranked_findings(bins):
    nominal, down, up, errors = np.array(bins, dtype=float).T.copy()
    sample = Sample("b", nominal, shapes=(HistoSys("s", down, up),), errors=np.abs(errors))
    result = check(model_of(sample, signal=3.0))
    sizes = [found["size"] for found in json.loads(result.to_json())["findings"]]
    assert sizes == sorted(sizes, reverse=True)
    assert np.isfinite(sizes).all()
    assert "nan" not in repr(result)


@pytest.mark.parametrize("name", ["atlas-1Lbb-700_250", "agc-cms-opendata-ttbar-ml"])
def test_large_models_fit_on_a_few_screens(corpus, name):
    result = check(muhat.load(corpus / "data" / "histfactory" / f"{name}.json"))
    assert len(result.findings) > 100
    assert repr(result).count("\n") < 100


def test_the_command_groups_findings_by_parameter(cli, tmp_path):
    workspace = json.loads(EXAMPLE.read_text())
    for channel in workspace["channels"]:
        channel["samples"][1]["modifiers"][0]["data"] = {"hi": 1.2, "lo": 1.3}
    path = tmp_path / "same_sign.json"
    path.write_text(json.dumps(workspace))
    out = cli("check", path).out
    assert "Same-sign variations (4)" in out
    assert out.count("b_tagging") == 1
    assert "3 more" in out
    assert cli("check", path, "--top", 0).status == 2
