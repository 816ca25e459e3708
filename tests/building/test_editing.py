import numpy as np
import pytest
import uproot
from built_models import everything, search, spelled, started
from scipy import stats

from muhat.core.errors import InputError
from muhat.fitting.fit import fit
from muhat.formats.load import load
from muhat.formats.saved import save
from muhat.model.combining import combine
from muhat.model.editing import edit

POINT = {"mu": 1.4, "lumi": 0.5, "jes": -0.7}
PULLS = -stats.norm.logpdf([0.5, -0.7]).sum()


def test_fixing_by_name_group_glob_and_component():
    model = search()
    before = spelled(model.description)
    assert fit(edit(model, fix={"jes": 1})).nll == pytest.approx(fit(model, fixed={"jes": 1}).nll)
    fixed = edit(model, fix=["detector", "stat_SR[1]"])
    assert fixed.parameters.fixed.tolist() == [False, True, True, False, True]
    assert edit(fixed, free="stat*").parameters.fixed.tolist() == [False, True, True, False, False]
    assert edit(model, fix={"stat_SR[1]": 1.2, "stat*": None}).parameters.start[-1] == 1.2
    assert spelled(model.description) == before


def test_dropping_removes_the_effect_and_the_constraint():
    dropped = edit(search(), drop="jes")
    assert "jes" not in dropped.parameters.slices
    assert dropped.nll({"lumi": 1}) == pytest.approx(
        search().nll({"lumi": 1}) + stats.norm.logpdf(0)
    )


def test_a_dropped_factor_keeps_its_nominal_value():
    builder = started()
    builder.factor("k", samples="top", channels="CR")
    builder.formula("-k^2 * -1", samples="top", channels="SR")
    builder.parameter("k", start=3)
    expected = edit(builder.build(), drop="k").expected({"mu": 0})
    assert [*expected["SR"], *expected["CR"]] == pytest.approx([90, 36, 300])


def test_dropping_one_of_a_correlated_set():
    (correlation,) = edit(everything(), drop=["x", "pool", "gamma"]).description.correlations
    assert (correlation.parameters, correlation.matrix.tolist()) == (("y",), [[1]])


def test_renaming_reaches_every_use():
    model = everything()
    names = {name: f"new {name}" for name in model.parameters} | {"x": "y", "y": "x"}
    point = {"mu": 2, "k": 0.9, "a b": 0.3, "u": 0.5, "x": 1, "y": -1, "pool": 1, "gamma": [1, 2]}
    renamed = edit(model, rename=names)
    assert renamed.nll({names[name]: value for name, value in point.items()}) == model.nll(point)
    assert renamed.pois == ("new mu", "new k")


def test_renaming_onto_one_name_correlates():
    merged = edit(search(), rename={"jes": "lumi"})
    wanted = search().nll({"lumi": 0.8, "jes": 0.8}) + stats.norm.logpdf(0.8)
    assert merged.nll({"lumi": 0.8}) == pytest.approx(wanted)


def test_masking_leaves_the_other_channels():
    builder = started()
    builder.factor("k", samples="top")
    builder.factor("only_CR", samples="top", channels="CR")
    model = builder.build()
    masked = edit(model, mask="C*")
    assert list(masked.parameters) == ["mu", "k"]
    assert masked.nll() == pytest.approx(-stats.poisson.logpmf([14, 9], [12, 9]).sum())
    blind = edit(model, mask="SR", fix="only_CR")
    assert fit(blind).values["k"] == pytest.approx(1.05, abs=1e-4)
    assert "masked" in blind.warnings[0]


def test_other_data():
    assert edit(search(), observed={"SR": [3, 4]}).nll() == search(observed=(3, 4)).nll()


def test_a_fit_to_asimov_data_returns_their_values():
    builder = started()
    builder.rate("lumi", error=0.1)
    builder.rate("side", error=0.3, samples="top", constraint="gamma")
    truth = {"mu": 2.0, "lumi": 0.7, "side": 1.2}
    assert dict(fit(edit(builder.build(), asimov=truth)).values) == pytest.approx(truth, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fix": "lumy"}, "no parameter 'lumy'"),
        ({"drop": "mu"}, "parameter of interest"),
        ({"drop": "stat_SR[0]"}, "Fix it instead"),
        ({"mask": "*"}, "no channels"),
        ({"observed": {"SR": [1]}}, "'SR'.*1 bin"),
        ({"rename": {"lumi": "mu"}}, "cannot be one parameter"),
        ({"bounds": {"mu": (2, 1)}}, "not in order"),
        ({"asimov": {"mu": -9}}, "Asimov"),
    ],
)
def test_refused_edits(changes, message):
    with pytest.raises(InputError, match=message):
        edit(search(), **changes)


def test_a_combination_counts_shared_constraints_once():
    first, second = search("A"), search("B", observed=(8, 3))
    wanted = first.nll(POINT) + second.nll(POINT) - PULLS
    assert combine([first, second]).nll(POINT) == pytest.approx(wanted)


def test_labels_keep_channels_and_their_statistics_apart():
    joint = combine({"a": search(), "b": search()})
    wanted = search().nll(POINT | {"stat_SR": [1.1, 0.9]}) + search().nll(POINT) - PULLS
    assert joint.nll(POINT | {"a_stat_SR": [1.1, 0.9]}) == pytest.approx(wanted)
    with pytest.raises(InputError, match="Several models have a channel 'SR'"):
        combine([search(), search()])


def test_different_parameters_of_interest_need_a_choice():
    models = [search("A"), search("B", poi="r")]
    assert combine(models, poi="s").pois == ("s",)
    assert combine(models, separate_pois=True).pois == ("mu", "r")
    with pytest.raises(InputError, match="mu and r"):
        combine(models)


def test_a_luminosity_factor_shares_its_pull_with_a_rate():
    builder = started()
    builder.factor("lumi", samples="top")
    builder.parameter("lumi", error=0.02)
    joint = combine([builder.build(), search("A")])
    expected = joint.expected({"lumi": 1, "mu": 0})
    assert [*expected["CR"], *expected["A"]] == pytest.approx([102, 10.5, 4.2])


def test_commands(cli, tmp_path):
    a, b, out = (tmp_path / name for name in ("a.json", "b.json", "out.json"))
    save(search(), a)
    save(search(poi="r"), b)
    run = cli("combine", f"a={a}", f"b={b}", "--poi", "mu", "-o", out, "--json")
    assert run.json["channels"] == ["a_SR", "b_SR"]
    with uproot.recreate(tmp_path / "data.root") as file:
        file["h"] = np.array([3.0, 4.0]), np.array([0.0, 1, 2])
    options = ["--mask", "a_*", "--fix", "jes=1", "--fix", "lumi", "--rename", "mu=s"]
    options += ["--bounds", "mu=-1,inf", "--observed", f"b_SR={tmp_path}/data.root:h"]
    assert cli("edit", out, *options, "-o", out).status == 0
    edited = load(out)
    assert edited.nll() == pytest.approx(search(observed=(3, 4)).nll({"jes": 1}))
    assert edited.description.parameters["s"][1:3] == (-1, np.inf)
    assert cli("edit", a, "--asimov", "mu=0", "--post-fit", "-o", out).status == 0
    wanted = search().expected(fit(search(), fixed={"mu": 0}).values)["SR"]
    assert load(out).description.channels[0].observed == pytest.approx(wanted)
    assert cli("edit", a, "--rename", "mu", "-o", out).status == 2


def test_a_datacard_combines_with_a_workspace(corpus):
    card = load(corpus / "data/combine/paper/datacard-2-template-analysis.txt")
    workspace = load(corpus / "data/histfactory/atlas-sbottom-B-1400_550_60.json")
    joint = combine([workspace, card], poi="s")
    centre, width = workspace.description.parameters["lumi"].constraint[:2]
    wanted = workspace.expected({workspace.poi: 0.7, "lumi": centre + 1.5 * width})
    wanted |= card.expected({"r": 0.7, "lumi": 1.5})
    for channel, counts in joint.expected({"s": 0.7, "lumi": 1.5}).items():
        assert counts == pytest.approx(wanted[channel])


@pytest.mark.parametrize("constraint", ["gaussian", "gamma"])
def test_freeing_gives_no_error_to_a_bin_without_one(constraint):
    builder = started()
    builder.bin_by_bin("b", errors=[1, 0], samples="top", channels="SR", constraint=constraint)
    held = edit(builder.build(), fix="b")
    assert edit(held, free="b").parameters.fixed.tolist() == [False, False, True]
    assert edit(held, free="b[1]").parameters.fixed.tolist() == [False, True, False]
