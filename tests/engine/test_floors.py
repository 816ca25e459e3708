"""A process cannot give negative events: against pyhf's clipping, and through every change."""

import json

import numpy as np
import pyhf
import pytest
from cards import card_text
from hypothesis import assume, given
from hypothesis import strategies as st
from workspaces import MU, modifier, one_channel, random_workspace, sample, workspace

import muhat

SHAPE = modifier("a", "histosys", {"lo_data": [1], "hi_data": [9]})
FALLING = one_channel([7], [2], [5], SHAPE)  # The background is 5 + 4a.


def as_pyhf_clips(document, points):
    """Compare at points of ±3σ, and return the least yield that the literal reading has there."""
    ours, literal = muhat.load(document), muhat.load(document, literal=True)
    space, parameters, least = pyhf.Workspace(document), ours.parameters, 0.0
    theirs = space.model(clip_sample_data=0.0)
    order = [i for name in theirs.config.par_order for i in np.r_[parameters.where(name)]]
    for shifts in np.random.default_rng(1).uniform(-1, 1, (points, len(parameters))):
        x = parameters.start + shifts * np.where(parameters.start == 0, 3, 0.2)
        values, wanted = parameters.named(x), theirs.expected_actualdata(x[order])
        found = ours.expected(values)
        assert np.concatenate([found[name] for name in theirs.config.channels]) == pytest.approx(
            wanted, rel=1e-8, abs=1e-6
        )
        if wanted.min() > 1e-3:
            nll = -theirs.logpdf(x[order], space.data(theirs))[0]
            assert ours.nll(values) == pytest.approx(nll, rel=1e-7)
        samples = (part for channel in literal.yields(values).values() for part in channel.values())
        least = min(least, *map(np.min, samples))
    return least


@given(st.integers(0, 10**6))
def test_random_models_have_pyhfs_clipped_likelihood(seed):
    assume(as_pyhf_clips(random_workspace(seed, decades=(-1, 0, 1, 2)), points=3) < 0)


def without_negative_templates(document):
    """pyhf's clipping would also remove these, which are negative by construction."""
    for part in (part for channel in document["channels"] for part in channel["samples"]):
        part["data"] = np.abs(part["data"]).tolist()
        for shape in (m["data"] for m in part["modifiers"] if m["type"] == "histosys"):
            shape.update({side: np.abs(values).tolist() for side, values in shape.items()})
    return document


@pytest.mark.parametrize("name", ["atlas-stau-combined-200_1", "atlas-3L-eRJR-250_50"])
def test_published_models_have_pyhfs_clipped_likelihood(corpus, name):
    document = json.loads((corpus / f"data/histfactory/{name}.json").read_text())
    assert as_pyhf_clips(without_negative_templates(document), points=20) < -1


def test_a_huge_rate_does_not_turn_its_sample_negative():
    rate = modifier("a", "normsys", {"lo": 0.01, "hi": 100})
    parts = [sample("s", [1], MU), sample("x", [2], rate), sample("b", [50])]
    document = workspace({"SR": ([45], parts)}, [{"name": "a", "bounds": [[-5, 5]]}])
    assert as_pyhf_clips(document, points=40) < -1
    model = muhat.load(document)
    assert "does not floor" in muhat.to_pyhf(model).warnings[0]
    # On the floor only the constraint depends on a.
    x, a = model.parameters.vector({"a": -0.3}), model.parameters.index("a")
    assert model.evaluate(x, model.data)[1][a] == pytest.approx(-0.3)
    assert model.hessian(x, model.data).dense()[a, a] == pytest.approx(1)


def test_what_is_negative_by_construction_stays():
    shape = modifier("a", "histosys", {"lo_data": [-4, -1, 1], "hi_data": [0, 5, 3]})
    parts = [sample("s", [1] * 3, MU), sample("x", [-2, 2, 2], shape), sample("b", [50] * 3)]
    model = muhat.load(workspace({"SR": ([50] * 3, parts)}))
    assert model.yields({"a": -3})["SR"]["x"] == pytest.approx([-8, -7, 0])


@pytest.mark.parametrize(("row", "least"), [("", 0), ("[-3,3]", None)])
def test_a_gaussian_factor_stops_at_zero_unless_its_range_is_written(tmp_path, row, least):
    columns = [("SR", "sig", 1), ("SR", "fakes", 100), ("SR", "top", 100)]
    rows = ["k rateParam SR fakes 1", f"k param 1 0.5 {row}"]
    (card := tmp_path / "card.txt").write_text(card_text({"SR": 50}, columns, rows))
    # The stationary point of ν − 50·ln ν + 2(k − 1)², with ν = 100(1 + k).
    unbounded = max(np.roots([4, 100, 46]))
    found = [muhat.fit(muhat.load(card, literal=flag)).values["k"] for flag in (False, True)]
    assert found == pytest.approx([unbounded if least is None else least, unbounded], abs=1e-4)
    muhat.save(muhat.load(card), saved := tmp_path / "saved.json")
    assert muhat.fit(muhat.load(saved, literal=True)).values["k"] == pytest.approx(found[1])


def reading(model):
    """The least yield at a = −3, and the lower bound of a."""
    yields = (part for channel in model.yields({"a": -3}).values() for part in channel.values())
    return min(map(np.min, yields)), model.parameters.definitions["a"].lower


READINGS = {False: (0, -np.inf), True: (pytest.approx(-7), -5)}


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        "edit w.json --observed SR=8 --rename mu=r",
        "combine x=w.json y=w.json",
        "morph 1=w.json 2=w.json --mass 1.5",
        "convert w.json --to muhat",
        "convert joint.yaml --to muhat",
    ],
)
def test_commands_carry_either_reading_through(cli, tmp_path, monkeypatch, words, literal):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.json").write_text(json.dumps(FALLING))
    (tmp_path / "joint.yaml").write_text("kind: joint\nmodels: {x: w.json, y: w.json}")
    assert cli(*words.split(), "-o", "out.json", *["--literal"] * literal).status == 0
    assert reading(muhat.load("out.json")) == READINGS[literal]
    assert reading(muhat.load("out.json", literal=True)) == READINGS[True]


@pytest.mark.parametrize("literal", [False, True])
def test_scans_read_their_files_either_way(cli, tmp_path, literal):
    (file := tmp_path / "1.json").write_text(json.dumps(FALLING))
    metadata = {"digests": {"sha256": pyhf.utils.digest(FALLING)}, "labels": ["m"]}
    patches = [{"metadata": {"name": "one", "values": [1]}, "patch": []}]
    for found in (
        muhat.hypotheses(
            FALLING, patchset={"metadata": metadata, "patches": patches}, literal=literal
        ),
        muhat.hypotheses(tmp_path / "$MASS.json", [1], literal=literal),
        muhat.hypotheses({1: file, 2: FALLING}, [1.5], literal=literal),
    ):
        assert reading(found.points[0].model()) == READINGS[literal]
    wanted = muhat.limit(muhat.load(file, literal=literal), method="cls-asymptotic").observed
    run = cli("scan", f"1={file}", "--method", "cls-asymptotic", "--json", *["--literal"] * literal)
    assert run.json["points"][0]["limits"]["cls-asymptotic"]["observed"] == pytest.approx(wanted)


def test_literal_is_refused_for_models_that_are_already_made():
    with pytest.raises(muhat.InputError, match="literal applies to files"):
        muhat.scan(lambda mass: muhat.load(FALLING), [1, 2], literal=True)


def test_a_shared_pull_keeps_its_file_range(tmp_path):
    models = {}
    for label, width in (("x", 0.1), ("y", 0.2)):
        rows = ["k rateParam SR b 1", f"k param 1 {width}"]
        text = card_text({"SR": 9}, [("SR", "sig", 1), ("SR", "b", 8)], rows)
        (tmp_path / label).write_text(text)
        models[label] = muhat.load(tmp_path / label)
    pull = muhat.combine(models).parameters.definitions["k"]
    assert (pull.lower, pull.upper, *pull.file_range) == pytest.approx((-5, np.inf, -4, 4))
