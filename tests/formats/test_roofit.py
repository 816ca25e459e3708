"""RooWorkspaces, and datacards that use them, against ROOT's and Combine's own values.

validation/make_workspaces.py wrote the files of tests/data/roofit.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import muhat

DATA = Path(__file__).parent.parent / "data" / "roofit"
ROOT = json.loads((DATA / "root.json").read_text())
*KNOWN, UNKNOWN = ROOT["classes"]
OPTIONS = {"bins": {"keywords": {"KIND": "peak"}}, "maps": {"poi_map": ROOT["maps"]}}


def assert_changes(model, changes, tolerance=1e-6):
    for point, change in changes:
        assert model.nll(point) - model.nll() == pytest.approx(change, abs=tolerance, rel=1e-6)


def of_class(name, **options):
    return muhat.load(DATA / "classes.root", distribution=name, data="events", **options)


@pytest.mark.parametrize("name", KNOWN, ids=lambda name: ROOT["classes"][name]["model"][:30])
def test_a_class_has_roots_likelihood(name):
    assert_changes(of_class(name), ROOT["classes"][name]["changes"])


@pytest.mark.parametrize("name", ROOT["cards"])
def test_a_card_and_its_workspace_have_combines_likelihood(name):
    card = muhat.load(DATA / f"{name}.txt", literal=True, **OPTIONS.get(name, {}))
    workspace = muhat.load(DATA / f"{name}.root", literal=True)
    for model in (card, workspace):
        assert_changes(model, ROOT["cards"][name], 1e-5)  # Combine keeps templates as floats
    assert card.description.pois == workspace.description.pois


def test_the_envelope_charges_half_a_unit_for_each_parameter():
    model = muhat.load(DATA / "envelope.txt")
    penalties = model.description.parameters["index"].penalties
    assert np.diff(penalties).tolist() == [0, 0.5]
    each = [muhat.fit(model, fixed={"index": k}).nll for k in range(3)]
    assert muhat.fit(model).nll == pytest.approx(min(each), abs=1e-5)


def test_an_unknown_class_is_named_and_can_be_supplied(cli):
    arguments = (
        "fit",
        DATA / "classes.root",
        "--distribution",
        UNKNOWN,
        "--data",
        "events",
        "--json",
    )
    run = cli(*arguments)
    assert run.status and f"RooBukinPdf {UNKNOWN!r}" in run.err and "Xp, sigp" in run.err
    formula = "TMath::Gaus(x, Xp, sigp)"
    events = (
        of_class(UNKNOWN, classes={"RooBukinPdf": formula}).description.other_channels[0].events
    )
    shape = muhat.Shape("gaussian", mean="m", sigma="s")
    plain = muhat.fit(muhat.unbinned(events[0], shape, {"m": 125, "s": 9}, range=(100, 160)))
    run = cli(*arguments, "--class", f"RooBukinPdf={formula}")
    assert run.json["nll"] == pytest.approx(plain.nll, abs=1e-5)


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("classes.root", {}, "more than one .* Choose with"),
        ("classes.root", {"distribution": "m999", "data": "events"}, "'m999'"),
        ("classes.root:other", {}, "'other'"),
        ("classes.root", {"distribution": "m0", "data": "nothing"}, "'nothing'"),
        ("bins.txt", {}, r"\$KIND.*--keyword KIND="),
        ("bins.txt", {"keywords": {"KIND": "dip"}}, "channel 'a'.*'dip'"),
    ],
)
def test_what_is_missing_is_named(file, options, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.load(DATA / file, **options)


def test_a_table_of_shapes_as_a_spreadsheet_saves_it(tmp_path):
    shutil.copy(DATA / "table.txt", tmp_path)
    text = (DATA / "shapes.csv").read_text().replace(",", ";").replace("\n", "\r\n")
    (tmp_path / "shapes.csv").write_bytes(f"\ufeff{text};;;;;\r\n".encode())
    assert muhat.load(tmp_path / "table.txt").nll() == muhat.load(DATA / "table.txt").nll()


@pytest.mark.parametrize(
    "command",
    [
        "fit",
        "limit --method cls-asymptotic",
        "limit --method bayes --precision 0.05 --seed 1",
        "significance --method toys --toys 200 --seed 1",
        "interval",
        "goodness-of-fit --toys 100 --seed 1",
        "impacts",
        "yields",
        "check",
    ],
)
def test_methods_agree_between_a_card_and_its_workspace(cli, command):
    name, *options = command.split()
    card, space = (
        cli(name, DATA / f"functions.{end}", *options, "--json") for end in ("txt", "root")
    )
    assert (card.status, space.status) == (0, 0)
    for key in {"nll", "observed", "z", "p_value", "upper"} & card.json.keys():
        if isinstance(card.json[key], float):
            assert space.json[key] == pytest.approx(
                card.json[key], rel=0.2 if "seed" in command else 1e-3
            )


def references(corpus, name):
    return json.loads((corpus / "reference" / f"{name}.json").read_text())


def test_the_fits_of_the_corpus(corpus):
    for name, reference in references(corpus, "roofit").items():
        model = muhat.load(corpus / "data" / "roofit" / name, literal=True)
        fit = muhat.fit(model)
        assert (model.poi, (~model.parameters.fixed).sum()) == (reference["poi"], reference["free"])
        assert model.nll() - fit.nll == pytest.approx(reference["nll_start_minus_min"], abs=0.01)
        for parameter, (value, error) in reference["fit"].items():
            assert fit.values[parameter] == pytest.approx(value, abs=0.05 * error), name
            assert fit.errors[parameter] == pytest.approx(error, rel=0.05), name


def test_the_cards_of_the_corpus(corpus):
    for name, reference in references(corpus, "workspace-cards").items():
        options = {"mass": reference["mass"], "poi_map": reference.get("poi_map"), "literal": True}
        model = muhat.load(corpus / "data" / "workspace-cards" / name, **options)
        if "point" in reference:
            assert_changes(model, [(reference["point"], reference["delta_nll"])], 0.01)
        if name.startswith(("paper", "tutorial", "hww")):
            limit = muhat.limit(model, method="cls-asymptotic")
            assert limit.observed == pytest.approx(reference["cls_observed"], rel=0.01)
            assert limit.expected[2] == pytest.approx(reference["cls_expected_median"], rel=0.01)
