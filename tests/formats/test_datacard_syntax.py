"""What the datacard reader accepts, refuses and warns about."""

import math

import numpy as np
import pytest
from cards import write_histograms
from hypothesis import given, settings
from hypothesis import strategies as st

import muhat
from muhat.core.parameters import Gaussian, Parameter, Poisson, Uniform

CARD = """\
imax 2 number of channels
jmax 2
kmax *
------------
bin          a    b
observation  12   30
------------
bin      a    a    a    b    b
process  sig  top  qcd  top  qcd
process  0    1    2    1    2
rate     3    6    2    20   8
------------
lumi  lnN  1.1  1.1  -        1.1  -
jes   lnN  -    1.2  0.8/1.3  0.9  -
"""
POINT = {"r": 1.7, "lumi": 0.4, "jes": -0.3}


@pytest.fixture
def load(tmp_path):
    def load_text(text, **options):
        (tmp_path / "card.txt").write_bytes(text.encode())
        return muhat.load(tmp_path / "card.txt", **options)

    return load_text


def rates(model):
    """{(nuisance, channel, process): (down, up)}"""
    return {
        (rate.parameter, channel.name, sample.name): (rate.down, rate.up)
        for channel in model.description.channels
        for sample in channel.samples
        for rate in sample.rates
    }


SAME_CARD = {
    "crlf and mark": "\ufeff" + CARD.replace("\n", "\r\n"),
    "tabs": CARD.replace("  ", "\t"),
    "title": "Rate and Process study: a shape analysis\nShapes are absent\n\n" + CARD,
    "comments": CARD.replace("\n", " # a 1.5 remark\n").replace("lumi ", "#x lnN 2\nlumi "),
    "indented": CARD.replace("\n", "\n   "),
    "no counts": CARD.split("\n", 3)[3],
    "kmax": CARD.replace("kmax *", "kmax 2"),
    "descriptions": CARD.replace("1.1  -\n", "1.1  -  10% on the luminosity\n"),
    "numbers first": CARD.replace("process  sig  top  qcd  top  qcd\n", "").replace(
        "rate ", "process sig top qcd top qcd\nrate "
    ),
    "other channel order": CARD.replace("a    b\nobservation  12   30", "b a\nObservation 30 12"),
    "one bin line": CARD.replace("bin          a    b\n", ""),
    "capitals": "\n".join(line[:1].upper() + line[1:] for line in CARD.split("\n")[:12])
    + "\n"
    + CARD.split("\n", 12)[12].replace("lnN", "LNN"),
    "zeros and ones": CARD.replace("1.1  -\n", "1.1  0\n").replace("0.9  -", "0.9  1.0"),
    "idle rows": CARD + "idle lnN - - -- 1 -\nlumi flatParam\nspare extArg 2\n=======",
    "fake shapes": "shapes * * FAKE\n" + CARD.replace("jes   lnN", "jes shape?"),
}


@pytest.mark.parametrize("name", SAME_CARD)
def test_cards_as_people_type_them(load, name):
    model = load(SAME_CARD[name])
    assert model.nll(POINT) == pytest.approx(load(CARD).nll(POINT), abs=1e-12)
    assert set(model.parameters) == set(POINT)
    assert not model.warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "no 'rate' line"),
        (CARD.replace("imax 2", "imax 3"), "line 1: imax is 3, but the card has 2"),
        (CARD.replace("jmax 2", "jmax 1"), "line 2: jmax"),
        (CARD.replace("kmax *", "kmax 3"), "line 3: kmax"),
        (CARD.replace("12   30", "12"), "line 6: There are 1 observation"),
        (CARD.replace("12   30", "12 -1"), "channel 'b'.*observed count"),
        (CARD.replace("20   8", "20"), "line 11: It has 4 column"),
        (CARD.replace("20   8", "20 8,5"), "line 11: A rate must be a number"),
        (CARD.replace("20   8", "20 -1"), "process 'qcd': A rate of -1"),
        (CARD.replace("20   8", "0 0"), "channel 'b': No process"),
        (CARD.replace("top  qcd\n", "top  top\n"), "two columns"),
        (CARD.replace("1    2\n", "0    2\n"), "both signal and background"),
        (CARD + "x lnN 1.1 - -", "line 15: It has 3 entries for 5"),
        (CARD + "x lnN -0.1 - - - -", "line 15: .*negative"),
        (CARD + "x lnN 0/1.2 - - - -", "line 15: .*positive"),
        (CARD + "x lognormal 1.1 - - - -", "line 15: There is no nuisance type"),
        (CARD + "x extArg f.root:w", "line 15: .*no such file"),
        ("shapes * * f.root w:$PROCESS\n" + CARD, "line 1: .*no such file"),
        ("shapes * * f.root $PROCESS$MASS\n" + CARD, "needs a mass"),
        ("shapes * * f.root $PROCESS\n" + CARD, "f.root: There is no such file"),
        ("shapes * a FAKE\n" + CARD, "No 'shapes' line covers 'top'"),
        (CARD + "lumi lnU - - 2 - -", "line 15: 'lumi' has another kind"),
        (CARD + "x gmN 4 - - 2 - -", "predicts 4 × 2 events, but the rate is 2"),
        (CARD + "x gmN 4 - - .5 - -\ny gmN 2 - - 1 - -", "line 16: This is a second gmN"),
        (CARD + "x param 0 0.1/0.2", r"-0.1/\+0.2"),
        (CARD + "x rateParam c top 1", "line 15: There is no channel 'c'"),
        (CARD + "x rateParam a top 7 [0,5]", "line 15: .*outside"),
        (CARD + "x rateParam a top @0*@1 lumi", "line 15: .*only 1 argument"),
        (CARD + "x rateParam a top @0 y", "line 15: There is no parameter 'y'"),
        (CARD + "x rateParam a top @0 y\ny rateParam b top @0 x", "depends on itself"),
        (CARD + "g group = lumi jez", "group 'g': There is no parameter 'jez'"),
        (CARD + "g group += lumi", "line 15: Define a group"),
        (CARD + "nuisance edit add top a jes lnN 1.1", "line 15: .*'overwrite'"),
        (CARD + "nuisance edit drop ( a jes", "not a regular expression"),
        (CARD + "nuisance edit rename jez x", "no constrained nuisance 'jez'"),
        (CARD + "nuisance edit freeze jez", "matches 'jez'"),
    ],
    ids=lambda value: value[-24:],
)
def test_faults_are_named(load, text, message):
    with pytest.raises(muhat.InputError, match=f"card.txt: .*{message}"):
        load(text)


def test_formulas_that_use_one_another_are_computed_once(load):
    doubling = [
        f"f{i} extArg 1" if i == 300 else f"f{i} rateParam a top (@0+@0)/2 f{i + 1}"
        for i in range(301)
    ]
    model = load(CARD + "\n".join(doubling))
    plain = load(CARD).yields()["a"]["top"]
    assert model.yields({"f300": 1.001})["a"]["top"] == pytest.approx(plain * 1.001**300)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x lnN 1.1 - - - -\n" + CARD, "line 1: it is above the 'rate' line"),
        (CARD + "x lnN 1.1 - - - - 1.2", "beyond the last column"),
        (CARD + "x shape 1 - - - -", "no effect"),
        (CARD + "x rateParam * top 1\nx rateParam a * 1", "twice"),
        (CARD + "lumi param 0 2", "keeps its first constraint"),
        (CARD + "nuisance edit drop top a jez", "does nothing"),
        (CARD + "nuisance edit rename * * jes lumi", "erases"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_combine_does_silently_gets_a_warning(load, text, message):
    assert any(message in warning for warning in load(text).warnings)


def test_parameters(load):
    rows = """
        7 lnU - - 2 - -
        side gmN 4 - - - - 2
        width param 1 -0.1/+0.2
        width rateParam a top 3 [0,9]
        scale rateParam * q* 1.5 [0, 5]
        scale rateParam b top 2
        fixed extArg 2 [const]
        loose extArg -1
        product rateParam a sig x[0]*@1*loose/MH fixed,width,loose,MH
        unused param 0 1 [-3,3]
        all group = lumi scale
        all group += theta7
        nuisance edit freeze j.s
    """
    model = load(CARD + rows, mass=125, literal=True)
    found = dict(model.description.parameters)
    side = found.pop("side")
    assert (side.start, side.constraint) == (5, Poisson(4, 1))
    assert side.lower < 0.01 and 35 < side.upper < 50
    assert found == {
        "r": Parameter(1, 0, file_range=(0, 20)),
        "lumi": Parameter(0, -7, 7, Gaussian()),
        "jes": Parameter(0, -7, 7, Gaussian(), fixed=True),
        "theta7": Parameter(0, -1, 1, Uniform()),
        "width": Parameter(1, 0.6, 1.8, Gaussian(1, 0.1, 0.2)),
        "unused": Parameter(0, -3, 3, Gaussian()),
        "scale": Parameter(1.5, 0, 5),
        "fixed": Parameter(2, fixed=True),
        "loose": Parameter(-1),
        "MH": Parameter(125, fixed=True),
    }
    assert model.description.groups == {"all": ("lumi", "scale", "theta7")}
    assert model.yields({"loose": 10})["a"]["sig"] == pytest.approx(3 * 2 * 10 / 125)


def test_one_parameter_of_interest_for_each_signal(load):
    model = load(CARD.replace("0    1    2    1    2", "0 -1 2 -1 2"), poi_per_signal=True)
    assert model.pois == ("r_sig", "r_top")
    expected = model.expected({"r_sig": 2, "r_top": 0.5})
    assert (expected["a"][0], expected["b"][0]) == pytest.approx((6 + 3 + 2, 10 + 8))


def test_a_card_without_data_or_signal(load):
    blind = load(CARD.replace("observation  12   30\n", ""))
    assert [channel.observed[0] for channel in blind.description.channels] == pytest.approx([8, 28])
    assert "expected background" in blind.warnings[0]
    assert load(CARD.replace("process  0", "process  3")).pois == ()


def kappa(value):
    return 1 / value, value


QUADRATURE = math.exp(math.hypot(math.log(1.1), math.log(1.2)))
A_SIG, A_TOP, A_QCD, B_TOP = ("a", "sig"), ("a", "top"), ("a", "qcd"), ("b", "top")


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        ("add q.* b new lnN 0.9/1.2", {("new", "b", "qcd"): (0.9, 1.2)}),
        ("add top a jes lnN 1.1 addq", {("jes", *A_TOP): kappa(QUADRATURE)}),
        ("add top a jes lnN 1.5 overwrite", {("jes", *A_TOP): kappa(1.5)}),
        ("drop top * j.*", {("jes", *A_TOP): None, ("jes", *B_TOP): None}),
        ("drop to * jes ifexists", {}),
        ("rename top b jes jer", {("jes", *B_TOP): None, ("jer", *B_TOP): kappa(0.9)}),
        ("merge top a lumi jes", {("jes", *A_TOP): None, ("lumi", *A_TOP): kappa(QUADRATURE)}),
        (
            "split top b jes u v 1.3 1.4",
            {("jes", *B_TOP): None, ("u", *B_TOP): kappa(1.3), ("v", *B_TOP): kappa(1.4)},
        ),
        (
            "changepdf lumi trG",
            {("lumi", *at): 1 + math.log(1.1) * np.array([-1, 1]) for at in (A_SIG, A_TOP, B_TOP)},
        ),
        ("flip * * jes n2p", {("jes", *B_TOP): kappa(1 / 0.9)}),
        ("flip qcd a jes p2n", {("jes", *A_QCD): (1 / 0.8, 1 / 1.3)}),
    ],
)
def test_edits(load, edit, changes):
    wanted = {key: to for key, to in (rates(load(CARD)) | changes).items() if to is not None}
    model = load(f"{CARD}nuisance edit {edit}")
    found = rates(model)
    assert found.keys() == wanted.keys()
    assert np.allclose([found[key] for key in wanted], list(wanted.values()))
    assert not model.warnings


def test_edits_of_whole_nuisances(load):
    rows = """
        k param 1 0.1
        k rateParam b qcd 1
        nuisance edit rename k scale
        nuisance edit rename jes lumi
        nuisance edit changepdf lu.* lnU
    """
    model = load(CARD + rows)
    assert model.description.parameters["lumi"].constraint == Uniform()
    assert set(model.parameters) == {"r", "lumi", "scale"}
    yields = model.yields({"lumi": 1, "scale": 1.25})["b"]
    assert (yields["top"][0], yields["qcd"][0]) == pytest.approx((20 * 1.1 * 0.9, 10))


FUZZED = [
    line.split()
    for line in f"""shapes * a h.root $PROCESS $PROCESS_$SYSTEMATIC
    shapes * b FAKE
    {CARD}
    s shape 1 - - - -
    t shapeN? - 1.1 - - 0.9/1.1
    g gmN 4 - - 0.5 - -
    m gmM - - - 0.2 -
    u unif -1 1 - - - 0.2 -
    v trG - - - -0.2 -
    p param 1 -0.1/+0.2 [0,2]
    k rateParam * top 1 [0,3]
    e extArg 2 [const]
    f rateParam a qcd @0/@1 k,e
    all group = lumi k
    a autoMCStats 10 1 1
    nuisance edit add top a jes lnN 1.1 addq
    nuisance edit rename sig a s z
    nuisance edit split top b jes x y 1.1 1.2
    nuisance edit merge top a lumi jes
    nuisance edit flip * * lumi p2n
    nuisance edit changepdf x lnU
    nuisance edit freeze e""".split("\n")
]
ODD_WORDS = "0 -1 1e-320 1e29 1e400 nan inf / 1/ [ [,] [inf,-inf] ( * ** ` @9 $MASS \0 ² ٣ ; . --"
WORDS = st.sampled_from(sorted({*ODD_WORDS.split(), *(word for line in FUZZED for word in line)}))
CHANGES = st.tuples(st.integers(0, len(FUZZED) - 1), st.integers(0, 9), st.integers(0, 2))


@pytest.fixture(scope="module")
def fuzz_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    histograms = {"sig": [1.0, 2.0], "top": [4.0, 2.0], "qcd": [0.0, 2.0], "data_obs": [7.0, 5.0]}
    histograms = {name: (values, 0.5) for name, values in histograms.items()}
    write_histograms(folder / "h.root", histograms | {"sig_sUp": [2, 2], "sig_sDown": [1, 1]})
    (folder / "card.txt").write_text("\n".join(map(" ".join, FUZZED)))
    assert math.isfinite(muhat.load(folder / "card.txt").nll())
    return folder


@settings(max_examples=500)
@given(st.lists(st.tuples(CHANGES, st.lists(WORDS | st.text(max_size=3), max_size=2)), max_size=3))
def test_a_damaged_card_raises_only_input_errors(fuzz_folder, changes):
    lines = [list(line) for line in FUZZED]
    for (line, start, removed), words in changes:
        lines[line][start : start + removed] = words
    path = fuzz_folder / "card.txt"
    path.write_text("\n".join(map(" ".join, lines)), encoding="utf-8")
    try:
        assert muhat.load(path).description.channels
    except muhat.InputError as error:
        assert str(error).startswith(str(path))
