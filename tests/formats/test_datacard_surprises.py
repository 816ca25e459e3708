"""A card gives Combine's number, with a warning where that is surprising, or it is refused."""

import gzip
import json
import math
import re
from pathlib import Path

import hist
import numpy as np
import pytest
import uproot
from cards import card_text, weighted, write_histograms

import muhat

CARDS = Path(__file__).parents[1] / "data" / "cards"
# Observed and median expected limits from Combine's AsymptoticLimits.
LIMITS = json.loads((CARDS / "limits.json").read_text())
WARNINGS = {
    "sub/lookup.txt": "line 4: .*working folder",
    "zoom.txt": "line 4: .*range on its axis",
    "int_div.txt": "line 11: .*3/2 is 1",
    "param_space.txt": "line 11: .*space",
    "neg_bin_padded.txt": "'b2' in channel 'a' are floored",
    "rate_order.txt": "line 11: .*defined by line 12",
    "rename_into.txt": "line 13: .*templates of 'A'",
    "param_outside.txt": "line 11: .*moved into the range",
}
SHAPES = ["* * h.root $PROCESS $PROCESS_$SYSTEMATIC"]
COLUMNS = [("a", "sig", 5), ("a", "bkg", 10), ("b", "sig", 1), ("b", "bkg", 30)]


def assert_warns(model, pattern):
    assert len(model.warnings) == bool(pattern), model.warnings
    assert all(re.search(pattern, warning) for warning in model.warnings), model.warnings


@pytest.mark.parametrize("name", LIMITS)
def test_combines_limits(monkeypatch, name):
    monkeypatch.chdir(CARDS)
    model = muhat.load(name, literal=True)
    limit = muhat.limit(model, method="cls-asymptotic")
    assert [limit.observed, limit.expected[2]] == pytest.approx(LIMITS[name], rel=5e-3)
    assert_warns(model, WARNINGS.get(name))


def test_a_file_beside_the_card_is_found_from_elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert_warns(beside := muhat.load(CARDS / "sub" / "lookup.txt"), None)
    monkeypatch.chdir(CARDS / "sub")
    assert_warns(model := muhat.load(CARDS / "sub" / "lookup.txt"), None)
    assert model.nll() == beside.nll()


@pytest.fixture
def counting(tmp_path):
    def load(rows, columns=COLUMNS, **options):
        (tmp_path / "card.txt").write_text(card_text({"a": 12, "b": 30}, columns, rows.split(";")))
        return muhat.load(tmp_path / "card.txt", **options)

    return load


@pytest.mark.parametrize(
    ("rows", "point", "background", "warning"),
    [
        (
            "A lnN - 1.2 - -;AB lnN - 1.3 - -;nuisance edit merge * * A A.*",
            {"A": 1},
            (13, 30),
            "'A' loses its entries",
        ),
        (
            "A lnN - 1.2 - -;nuisance edit split * * A A B 1.1 1.3",
            {"B": 1},
            (13, 30),
            "'A' loses its entries",
        ),
        (
            "A lnN - 1.2/1 - -;nuisance edit add bkg a A lnN 1/1.25 addq",
            {"A": 1},
            (8, 30),
            "turns what is added to it downwards",
        ),
        (
            "A lnN - 1.2 - -;nuisance edit rename * * A B;nuisance edit add bkg b A lnN 1.1;"
            "C lnN - 1.5 - -;nuisance edit rename * * C A",
            {"A": 1},
            (15, 33),
            None,
        ),
        ("k rateParam * bkg 2;k rateParam b sig 3", {}, (20, 60), "defined by line 10"),
        ("k rateParam b bkg 2*@0 r;k rateParam a bkg 3", {}, (30, 90), "defined by line 11"),
        ("k extArg 2;k extArg 3;f rateParam a bkg @0 k", {}, (30, 30), "replaces the 'k'"),
        ("k extArg 3;k rateParam a bkg 2*@0 r", {}, (30, 30), "hides the formula"),
        ("k param 1 0.5;k lnN - 1.5 - -", {}, (10, 30), "keeps its first constraint"),
        ("k lnU - 1 - -;k rateParam b bkg 1 [0,3]", {}, (10, 0), "is ignored"),
        ("k[nofloat] lnN - 1.5 - -", {"k": 1}, (15, 30), "'k' floats in every fit"),
    ],
)
def test_yields_of_surprising_cards(counting, rows, point, background, warning):
    """The yields are those of the workspace that Combine's own code builds from the card."""
    model = counting(rows)
    yields = model.yields(point)
    assert [yields[channel]["bkg"][0] for channel in "ab"] == pytest.approx(background)
    assert_warns(model, warning)


@pytest.mark.parametrize(
    ("rows", "default", "literal", "warning"),
    [
        ("k rateParam * bkg 1 [0,9];k param 1 0.1", (0, 9), (0.6, 1.4), None),
        ("k rateParam * bkg 1 [0.9,9];k param 1 0.1", (0, 9), (0.6, 1.4), "is ignored"),
        ("k rateParam * bkg 1 [0.9,9];k param 1 0.1 [0,2]", (0, 2), (0, 2), "is ignored"),
        ("k param 1 0.1 [0,2] remark", (-math.inf, math.inf), (0.6, 1.4), "words after it"),
        ("k rateParam * bkg 1 [0,1e30]", (0, math.inf), (0, math.inf), None),
        ("k rateParam * bkg 1.2 [1.2,1.2]", (1.2, 1.2), (1.2, 1.2), None),
    ],
)
def test_ranges_that_combine_ignores(counting, rows, default, literal, warning):
    for wanted, model in (default, counting(rows)), (literal, counting(rows, literal=True)):
        assert model.description.parameters["k"][1:3] == pytest.approx(wanted)
        assert_warns(model, warning)


def test_observations_above_their_names_follow_the_columns(tmp_path):
    text = card_text({"b": 30, "a": 12}, COLUMNS)
    text = text.replace("bin b a\nobservation 30 12", "observation 30 12\nbin b a")
    (tmp_path / "card.txt").write_text(text)
    model = muhat.load(tmp_path / "card.txt")
    assert [(c.name, *c.observed) for c in model.description.channels] == [("a", 30), ("b", 12)]
    assert_warns(model, "line 5: .*in the order a b")


def test_a_removed_column_still_truncates_a_gaussian(counting):
    model = counting("t trG - 0.5 -0.25 -", [*COLUMNS[:2], ("b", "sig", 0), COLUMNS[3]])
    assert model.description.parameters["t"][1:3] == (-2, 4)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "nuisance edit add bkg * A lnN 0.9/1.2;nuisance edit flip bkg a A p2n",
            "line 11: Combine flips all",
        ),
        (
            "k rateParam a bkg 1;f rateParam b bkg 2*@0 k;k param 1 0.1;nuisance edit rename k q",
            "line 13: Combine would rename only some",
        ),
        (
            "g rateParam a sig @0 r;f rateParam a bkg @0 g;f rateParam b bkg 2*@0 r",
            "line 11 and line 12: 'f' has different formulas",
        ),
        ("f rateParam a bkg @0*@1 r,r", "line 10: ROOT drops a repeated argument"),
        ("A param 1 1;nuisance edit freeze A;nuisance edit rename A B", "line 12: .*Freeze it"),
    ],
)
def test_what_combine_garbles_is_refused(counting, rows, message):
    with pytest.raises(muhat.InputError, match=message):
        counting(rows)


def test_a_name_that_combine_would_take_for_a_pattern_is_refused(counting):
    columns = [*COLUMNS[:3], ("b", "W+jets", 30)]
    with pytest.raises(muhat.InputError, match=r"line 11: .*'W\+jets' as regular expressions"):
        counting("A lnN - - - 1.2;nuisance edit merge * * B A", columns)


@pytest.fixture
def binned(tmp_path):
    def load(rows="", **changes):
        histograms = {"sig": [2.0, 5.0], "bkg": ([30.0, 20.0], 3), "data_obs": [33.0, 25.0]}
        for name, shift in {"A": 3, "B": 6}.items():
            histograms[f"bkg_{name}Up"] = [30.0 + shift, 20.0]
            histograms[f"bkg_{name}Down"] = [30.0 - shift, 20.0]
        write_histograms(tmp_path / "h.root", histograms | changes)
        columns = [("a", "sig", -1), ("a", "bkg", -1)]
        (tmp_path / "card.txt").write_text(card_text({"a": -1}, columns, rows.split(";"), SHAPES))
        return muhat.load(tmp_path / "card.txt")

    return load


def test_a_second_rename_looks_for_the_templates_of_the_second_name(binned):
    model = binned("A shape - 1;nuisance edit rename A B;nuisance edit rename B C")
    assert model.yields({"C": 1})["a"]["bkg"] == pytest.approx([36, 20])
    assert_warns(model, "line 13: .*must now be called 'B'")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A shape - 1;A shape - 0.5", "line 12: 'A' has two different entries"),
        ("A shape - 1;A param 1 1;a autoMCStats 5", "needs 'A' to start at 0"),
    ],
)
def test_shapes_that_cannot_be_read_as_combine_does_are_refused(binned, rows, message):
    with pytest.raises(muhat.InputError, match=message):
        binned(rows)


@pytest.mark.parametrize("fault", [np.nan, -1.0, np.inf])
def test_faulty_variances_are_refused_only_where_they_count(binned, fault):
    faulty = weighted([30, 20], [9, fault])
    with pytest.raises(muhat.InputError, match=r"process 'bkg': .*variances.*bin 1"):
        binned("a autoMCStats 10", bkg=faulty)
    for rows in ("", "a autoMCStats -1"):
        assert binned(rows, bkg=faulty).nll() == binned(rows).nll()
    faulty = weighted([33, 25], [33, fault])
    assert binned("a autoMCStats 10", data_obs=faulty).nll() == binned("a autoMCStats 10").nll()


def test_weighted_histograms_without_variances_get_a_warning(binned):
    edges = np.array([0.0, 10.0, 20.0])
    assert_warns(binned("a autoMCStats 0", bkg=without_sumw2([30.0, 20.0], edges)), None)
    assert_warns(binned(bkg=without_sumw2([30.5, 20.0], edges)), None)
    model = binned("a autoMCStats 0", bkg=without_sumw2([30.25, 20.0], edges))
    assert_warns(model, "'bkg' is weighted but has no Sumw2")
    assert model.expected({"r": 0, "prop_bina_bin0": 1})["a"][0] == pytest.approx(30.25 + 5.5)


def without_sumw2(values, edges):
    writing = uproot.writing.identify
    axis = writing.to_TAxis("xaxis", "", len(values), edges[0], edges[-1])
    return writing.to_TH1x("h", "", np.array([0, *values, 0.0]), 0, 0, 0, 0, 0, None, axis)


def test_axes_that_disagree_get_a_warning(binned):
    def labelled(*labels):
        histogram = hist.Hist.new.StrCat(labels).Double()
        histogram.view()[:] = 20
        return histogram

    shifted = hist.Hist.new.Var([0, 5, 20]).Double().fill([1, 9])
    assert_warns(binned(sig=shifted), "'bkg' and 'sig' differ in their edges or labels")
    assert_warns(binned("A shape - 1", bkg_AUp=shifted), "'bkg_AUp' and 'sig' differ")
    same = {name: labelled("ee", "mm") for name in ("sig", "bkg")}
    assert_warns(binned(**same, data_obs=labelled("ee", "mm")), None)
    assert_warns(binned(**same, data_obs=labelled("mm", "ee")), "'data_obs' and 'sig' differ")


def test_latin_1_in_comments_and_names(tmp_path):
    rows = ["# ±10% on µ", "é lnN - 1.1 - -", "è lnN - 1.2 - -  # ± 20%"]
    text = "Étude\n" + card_text({"a": 12, "b": 30}, COLUMNS, rows)
    (tmp_path / "card.txt").write_bytes(text.encode("latin-1"))
    assert set(muhat.load(tmp_path / "card.txt").parameters) == {"r", r"\xe9", r"\xe8"}


def test_damaged_or_oversized_gzip_files_are_refused(tmp_path, monkeypatch):
    packed = gzip.compress((CARDS / "kinds.txt").read_bytes())
    for content in (packed[:-20], packed[:30] + bytes(20) + packed[50:], b"imax 1"):
        (tmp_path / "card.gz").write_bytes(content)
        with pytest.raises(muhat.InputError, match=r"card\.gz: Cannot unpack"):
            muhat.load(tmp_path / "card.gz")
    monkeypatch.setattr("muhat.core.files.MAX_TEXT_BYTES", 10_000)
    (tmp_path / "card.gz").write_bytes(gzip.compress(bytes(10_001)))
    with pytest.raises(muhat.InputError, match="larger than the limit"):
        muhat.load(tmp_path / "card.gz")
