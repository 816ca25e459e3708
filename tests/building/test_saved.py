import contextlib
import json
from pathlib import Path

import pytest
from built_models import everything, search, spelled, started
from hypothesis import given, settings
from hypothesis import strategies as st

import muhat
from muhat.core.errors import InputError
from muhat.formats.load import load
from muhat.formats.saved import save
from muhat.model.conventions import literal

VERSION_1 = Path(__file__).with_name("saved_version_1.json")
RELEASED = Path(__file__).parent.parent / "data" / "released"  # written by muhat 0.1.0


def round_trip(model, path):
    save(model, path)
    assert spelled(load(path).description) == spelled(model.description)


def test_every_field_round_trips(tmp_path):
    round_trip(everything(), tmp_path / "model.json")


def test_version_1_always_opens():
    opened = load(VERSION_1, literal=True).description
    assert spelled(opened) == spelled(literal(everything().description))


def test_version_1_keeps_its_likelihood_and_its_lifted_bound(tmp_path):
    """The numbers are those of the version that wrote the file, whose bounds on μ are [0, 1]."""
    model = load(RELEASED / "saved.json")
    assert model.yields({"a": -3})["SR"]["background"] == pytest.approx(-7)
    assert model.nll({"a": -3, "mu": 5}) == pytest.approx(10.172752406797994, rel=1e-12)
    assert muhat.limit(model, method="cls-asymptotic").observed == pytest.approx(5.6339, rel=1e-3)
    assert model.parameters.definitions["a"][1:3] == (-5, 5)
    round_trip(model, tmp_path / "model.json")


def test_the_default_limit_of_version_1_follows_no_negative_sample():
    """After a deficit, the fit would rather turn the background negative than drop the signal."""
    document = json.loads((RELEASED / "saved.json").read_text())
    document["channels"][0]["observed"] = [1.0]
    workspace = json.loads((RELEASED / "workspace.json").read_text())
    workspace["observations"][0]["data"] = [1.0]
    saved, floored, as_saved = (
        muhat.limit(model, seed=1, expected=False, precision=0.03)
        for model in (load(document), load(workspace), load(document, literal=True))
    )
    assert saved.observed == pytest.approx(floored.observed, rel=0.1)
    assert as_saved.observed > saved.observed + 5 * saved.mc_error
    assert "format 1" in saved.warnings[-1]
    assert "format 1" not in "".join(as_saved.warnings)


@pytest.mark.parametrize("literally", [False, True])
def test_floors_and_lifted_ranges_round_trip(tmp_path, literally):
    round_trip(load(RELEASED / "workspace.json", literal=literally), tmp_path / "model.json")
    wanted = load(RELEASED / "workspace.json", literal=True).description
    assert spelled(load(tmp_path / "model.json", literal=True).description) == spelled(wanted)


def test_a_written_bound_on_the_signal_stays_one(tmp_path):
    save(muhat.edit(search(), bounds={"mu": (0, 0.1)}), tmp_path / "model.json")
    assert muhat.fit(load(tmp_path / "model.json")).values["mu"] == pytest.approx(0.1)


@given(name=st.text(min_size=1), start=st.floats(allow_nan=False, allow_infinity=False))
def test_any_name_and_number_round_trips(tmp_path, name, start):
    builder = started()
    builder.factor(f"_{name}", samples="top")
    builder.parameter(f"_{name}", start=start, bounds=(None, None))
    round_trip(builder.build(), tmp_path / "model.json")


@pytest.mark.parametrize("name", ["atlas-sbottom-A-1300_205_60", "atlas-3L-eRJR-250_50"])
def test_published_models_round_trip(corpus, tmp_path, name):
    round_trip(load(corpus / f"data/histfactory/{name}.json"), tmp_path / "model.json")


def test_refusals(tmp_path):
    document = json.loads(VERSION_1.read_text())
    with pytest.raises(InputError, match="version 3"):
        load(document | {"muhat_format": 3})
    document["channels"][0]["samples"][1]["rate"] = []
    with pytest.raises(InputError, match=r"channels.0.samples.1.rate: This key is not known"):
        load(document)
    with pytest.raises(InputError, match=r"must end in .json"):
        save(everything(), tmp_path / "model.txt")


@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, "x", "nan", "inf", -1, 0, 10**30, [], [[]], {}, True]))
def test_damage_gives_only_input_errors(data, junk):
    node = document = json.loads(VERSION_1.read_text())
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (node[key] and isinstance(node[key], dict | list) and data.draw(st.integers(0, 5))):
            break
        node = node[key]
    node[key] = junk
    with contextlib.suppress(InputError):
        assert load(document).description.channels
