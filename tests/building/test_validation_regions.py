"""Validation regions are predicted, and never fitted."""

import numpy as np
import pytest
from cards import card_text
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import muhat
from muhat.plot.drawing import as_svg, figure_of

YAML = """
channels:
  CR: {observed: [120], samples: {top: [100]}}
  VR: {observed: [41, 20], samples: {top: [20, 10]}}
  SR: {observed: [7], samples: {top: [5], signal: [4]}}
factors:
  - {name: mu, samples: signal}
  - {name: k, samples: top}
rates:
  - {name: transfer, channels: VR, error: 0.2}
validation: V*
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("validation") / "model.yaml").write_text(YAML)
    return path


@given(st.lists(st.integers(0, 500), min_size=2, max_size=2))
def test_their_data_change_no_fitted_number(path, counts):
    model = muhat.load(path)
    other = muhat.edit(model, observed={"VR": counts})
    assert muhat.fit(other).to_json() == muhat.fit(model).to_json()
    after = (muhat.yields(m)["VR"].post_fit.total for m in (model, other))
    assert len({(total.value, total.error) for total in after}) == 1


def test_the_prediction_has_the_fits_error_and_its_own(path):
    model = muhat.load(path)
    region = muhat.yields(model)["VR"]
    mean, error = region.post_fit.total.value, region.post_fit.total.error
    assert mean == pytest.approx(30 * 1.2, rel=1e-4)
    assert error == pytest.approx(mean * np.hypot(120**-0.5, np.log(1.2)), rel=1e-2)
    prior = stats.gamma((mean / error) ** 2, scale=error**2 / mean)
    tail = integrate.quad(
        lambda b: prior.pdf(b) * (stats.poisson.sf(61, b) + stats.poisson.pmf(61, b) / 2), 0, 200
    )
    assert region.significance == pytest.approx(stats.norm.isf(tail[0]), abs=1e-4)
    without = muhat.edit(model, mask="VR")
    limits = [muhat.limit(m, method="cls-asymptotic").observed for m in (model, without)]
    assert limits[0] == pytest.approx(limits[1], rel=1e-4)


def test_an_exact_prediction_gives_the_poisson_tail(path):
    model = muhat.edit(muhat.load(path), fix={"k": 3, "transfer": 0})
    tail = stats.poisson.cdf([40, 19], [60, 30]) + stats.poisson.pmf([41, 20], [60, 30]) / 2
    assert muhat.yields(model)["VR"].bin_significances == pytest.approx(
        stats.norm.ppf(tail), abs=1e-4
    )


def test_they_survive_saving_editing_and_combining(path, tmp_path, cli):
    assert cli("edit", path, "--rename", "transfer=t", "-o", tmp_path / "a.json").status == 0
    joint = muhat.combine({"a": muhat.load(tmp_path / "a.json"), "b": muhat.load(path)})
    assert [channel.name for channel in joint.description.validation] == ["a_VR", "b_VR"]
    result = muhat.yields(joint)
    assert result["a_VR"].significance == pytest.approx(result["b_VR"].significance)
    assert b"a_VR (validation)" in as_svg(figure_of([result]))


def test_any_command_takes_the_changes(path, cli):
    run = cli("yields", path, "--validation", "SR")
    assert "Yields in SR (validation, not fitted)" in run.out
    assert "'mu' acts only in validation regions" in run.out
    assert (
        cli("fit", path, "--fix", "k=1", "--bounds", "mu=0,0.2", "--json").json["values"]["mu"]
        == 0.2
    )
    assert "no channels to fit" in cli("fit", path, "--validation", "*").err
    assert "--cl is given 2 times" in cli("limit", path, "--cl", "0.9", "--cl", "0.95").err


def test_several_intervals_and_several_levels(path, cli):
    model = muhat.load(path)
    both = muhat.interval(model, poi=["mu", "k"], method="profile")
    assert both["k"].segments == muhat.interval(model, poi="k", method="profile").segments
    run = cli("interval", path, "--poi", "mu", "--poi", "k", "--method", "profile", "--json")
    assert [entry["high"] for entry in run.json["intervals"]] == [both["mu"].high, both["k"].high]
    options = "--pois", "mu", "k", "--method", "profile", "--points", 9, "--json"
    run = cli("confidence-region", path, *options, "--cl", 0.68, "--cl", 0.95)
    assert [entry["cl"] for entry in run.json] == [0.95, 0.68]


def test_a_control_region_needs_no_parameter_of_interest(path):
    card = path.with_name("card.txt")
    card.write_text(card_text({"a": 80}, [("a", "top", 100)], ["k rateParam a top 1"]))
    joint = muhat.combine([muhat.load(card), muhat.load(path)])
    assert joint.pois == ("mu",)
    assert muhat.fit(joint).values["k"] == pytest.approx(1.0, rel=1e-4)
