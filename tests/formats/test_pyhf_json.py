"""pyhf workspaces: agreement with pyhf, patches, and errors that name the place."""

import copy
import json
import math

import numpy as np
import pyhf
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from workspaces import MU, modifier, one_channel, random_workspace, sample, trap, workspace

import muhat


def in_pyhf(document, **options):
    space = pyhf.Workspace(document)
    model = space.model(**options)
    return model, space.data(model)


def assert_same_likelihood(document, seed=0):
    ours, (theirs, data) = muhat.load(document, literal=True), in_pyhf(document)
    config, random = theirs.config, np.random.default_rng(seed)
    order = [i for name in config.par_order for i in np.r_[ours.parameters.where(name)]]
    start, bounds = ours.parameters.start, np.array([ours.parameters.lower, ours.parameters.upper])
    strength = ours.parameters.index("mu")
    bounds[:, strength] = ours.parameters.flat[strength].file_range
    assert sorted(order) == list(range(len(start)))
    assert start[order] == pytest.approx(config.suggested_init())
    assert ours.parameters.fixed[order].tolist() == config.suggested_fixed()
    assert bounds.T[order] == pytest.approx(np.array(config.suggested_bounds()))
    x = start + random.uniform(-1, 1, len(start)) * np.where(start == 0, 1.5, 0.2)
    if (theirs.expected_actualdata(x[order]) >= 0).all():
        wanted = -theirs.logpdf(x[order], data)[0]
        assert ours.nll(ours.parameters.named(x)) == pytest.approx(wanted, rel=1e-9, abs=1e-6)


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_random_models_have_pyhfs_likelihood(seed):
    assert_same_likelihood(random_workspace(seed, decades=(-1, 0, 1, 2, 4)), seed)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_our_minimum_is_never_higher_than_pyhfs(seed):
    document = random_workspace(seed, decades=(0, 1, 2))
    model, data = in_pyhf(document)
    try:
        theirs = pyhf.infer.mle.fit(data, model)
    except pyhf.exceptions.FailedMinimization:
        assume(False)
    ours = muhat.load(document, literal=True)
    values = {name: theirs[model.config.par_slice(name)] for name in model.config.par_order}
    assert muhat.fit(ours).nll < ours.nll(values) + 1e-4


def with_everything():
    stat, lumi = modifier("stat", "staterror", [1, 2]), modifier("lumi", "lumi")
    rate, free = modifier("a", "normsys", {"lo": 0.9, "hi": 1.2}), modifier("free", "shapefactor")
    shape = modifier("a", "histosys", {"lo_data": [18, 31], "hi_data": [23, 29]})
    own = modifier("own", "shapesys", [2, 0])
    channels = {
        "SR": (
            [25, 40],
            [sample("s", [3, 4], MU, lumi), sample("b", [20, 30], stat, rate, shape, free)],
        ),
        "CR": ([60, 50], [sample("b", [50, 40], stat, free), sample("c", [9, 8], own, rate)]),
    }
    overrides = [
        {"name": "lumi", "auxdata": [1.1], "sigmas": [0.05], "inits": [1.1], "bounds": [[0.5, 2]]},
        {"name": "a", "auxdata": [0.3], "inits": [0.1], "bounds": [[-3, 3]], "fixed": True},
        {"name": "stat", "sigmas": [0.1, 0.2, 0.3, 0.4], "auxdata": [1, 1.1, 0.9, 1]},
        {"name": "own", "factors": [5, 6], "auxdata": [4, 7], "fixed": False},
        {"name": "unused", "inits": [2]},
    ]
    return workspace(channels, overrides)


def test_all_modifiers_and_overrides_equal_pyhfs():
    assert_same_likelihood(with_everything())


def test_a_negative_sample_keeps_its_uncertainty():
    parameters = muhat.load(trap("negative_sample_staterror")).parameters
    assert parameters.widths[-1] == pytest.approx(12 / 30) and not parameters.fixed[-1]


def test_observations_are_matched_by_name():
    document = with_everything()
    swapped = document | {"observations": document["observations"][::-1]}
    assert muhat.load(swapped).nll() == muhat.load(document).nll()


def test_measurements_are_chosen_by_name():
    document = one_channel([9], [2], [5])
    other = {"poi": "mu", "parameters": [{"name": "mu", "inits": [3]}]}
    document["measurements"].append({"name": "other", "config": other})
    assert muhat.load(document, measurement="other").nll() == muhat.load(document).nll({"mu": 3})
    with pytest.raises(muhat.InputError, match=r"no measurement 'x'. Choose from: m, other"):
        muhat.load(document, measurement="x")


def changed(path, value):
    document = part = with_everything()
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return document


B = ("channels", 0, "samples", 1)
OVERRIDES = ("measurements", 0, "config", "parameters")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (trap("data_in_bin_with_no_prediction"), "channel 'SR', bin 1: Events were observed"),
        (trap("normsys_lo_zero"), "'fakes'.*'fake_rate'.*positive.*linear"),
        (trap("duplicate_sample_name"), "sample name 'bkg' is used 2 times"),
        (changed(("channels", 1, "name"), "SR"), "channel name 'SR' is used 2 times"),
        (changed(("observations", 1, "name"), "SR"), "observation name 'SR' is used 2 times"),
        (changed(("observations", 1, "name"), "cr"), "channel 'CR'.*no observation"),
        (changed(("observations", 0, "data"), [1, -2]), "'SR'.*observed count is -2.0 in bin 1"),
        (changed((*B, "data"), [1, 2, 3]), "'SR'.*'b'.*3 bin.*has 2"),
        (changed((*B, "data"), [1, math.nan]), "'SR'.*'b'.*nan in bin 1"),
        (changed((*B, "data"), [1, "2"]), r"channel 'SR', sample 'b', data\[1\]"),
        (changed((*B, "modifiers", 0, "data"), [1]), "'b'.*staterror 'stat' has 1 bin"),
        (changed((*B, "modifiers", 0, "data"), [1, -1]), "'b'.*'stat' is -1.0 in bin 1"),
        (changed((*B, "modifiers", 0, "type"), "statError"), "sample 'b', modifier 'stat'"),
        (changed((*B, "modifiers", 1, "data"), {"lo": -1, "hi": 2}), "'b'.*'a'.*positive"),
        (
            changed((*B, "modifiers", 1, "data"), {"lo": 1}),
            "modifier 'a', data, hi: Field required",
        ),
        (changed((*B, "modifiers", 2, "data", "hi_data"), [1]), "'b'.*up variation 'a' has 1 bin"),
        (changed((*B, "modifiers", 2, "data", "lo_data"), [1, math.inf]), "'a' is inf in bin 1"),
        (
            changed((*B, "modifiers", 3), modifier("a", "normsys", {"lo": 1, "hi": 1})),
            "'a' is listed more",
        ),
        (changed((*B, "modifiers", 3), modifier("a", "normfactor")), "'a' is used for both"),
        (
            changed((*B, "modifiers", 3), modifier("own", "shapesys", [1, 1])),
            "'own' already belongs",
        ),
        (changed((*OVERRIDES, 0), {"name": "lumi"}), "'lumi'.*must give its auxdata"),
        (changed((*OVERRIDES, 1, "sigmas"), [2]), "'a'.*does not take 'sigmas'"),
        (changed((*OVERRIDES, 2, "sigmas"), [2]), "'stat'.*1 item.* for 4"),
        (changed((*OVERRIDES, 4), {"name": "mu", "inits": [-2]}), "'mu'.*outside the bounds"),
        (
            changed((*OVERRIDES, 4), {"name": "mu", "inits": [6], "bounds": [[5, 1]]}),
            "'mu'.*not in order",
        ),
        (changed(("measurements", 0, "config", "poi"), "stat"), "'stat' has 4 components"),
        (changed(("version",), "2.0.0"), "version"),
    ],
)
def test_bad_input_is_refused_by_name(document, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.load(document)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"channels":\n [1,]}', "model.json: line 2"),
        ('{"name": "SR", "data": 1, "data": 2}', "'data' appears twice in one object of 'SR'"),
        ("[" * 100_000, "nests too deeply"),
        ("[]", "model.json: the workspace"),
    ],
    ids=["syntax", "repeated key", "nesting", "list"],
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "model.json").write_text(text)
    with pytest.raises(muhat.InputError, match=message):
        muhat.load(tmp_path / "model.json")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = json.dumps(with_everything(), indent=1).replace("\n", "\r\n")
    (tmp_path / "MODEL.JSON").write_bytes(text.encode("utf-8-sig"))
    assert muhat.load(tmp_path / "MODEL.JSON").nll() == muhat.load(with_everything()).nll()


def test_long_templates_read_the_same_from_a_file(tmp_path):
    change = {"lo_data": [4] * 50, "hi_data": np.linspace(5, 7, 50).tolist()}
    document = one_channel([6] * 50, [1] * 50, [5] * 50, modifier("a", "histosys", change))
    (tmp_path / "w.json").write_text(json.dumps(document))
    assert muhat.load(tmp_path / "w.json").nll({"a": 0.4}) == muhat.load(document).nll({"a": 0.4})


def signal_patch(size):
    return [{"op": "add", "path": "/channels/0/samples/0", "value": sample("signal", [size], MU)}]


BACKGROUND = workspace({"SR": ([9], [sample("background", [5])])})
PATCHSET = {
    "metadata": {
        "description": "",
        "digests": {"sha256": pyhf.utils.digest(BACKGROUND)},
        "labels": ["m1", "m2"],
        "references": {},
    },
    "patches": [
        {"metadata": {"name": f"m{size}", "values": [100 * size, 50]}, "patch": signal_patch(size)}
        for size in (2, 3)
    ],
    "version": "1.0.0",
}


@pytest.mark.parametrize("patch", ["m3", (300, 50), "300,50", ["m3"]])
def test_a_patch_is_chosen_by_name_or_values(patch):
    before = copy.deepcopy(BACKGROUND)
    patched = muhat.load(BACKGROUND, patchset=PATCHSET, patch=patch)
    assert patched.nll() == muhat.load(one_channel([9], [3], [5])).nll()
    assert before == BACKGROUND


def test_a_patchset_for_another_workspace_is_refused_unless_asked():
    other = workspace({"SR": ([10], [sample("background", [5])])})
    with pytest.raises(muhat.InputError, match=r"digest differs.*ignore_digest"):
        muhat.load(other, patchset=PATCHSET, patch="m2")
    model = muhat.load(other, patchset=PATCHSET, patch="m2", ignore_digest=True)
    assert "digest" in muhat.fit(model).warnings[0]


def test_patch_files_apply_in_order_from_the_command_line(tmp_path, cli):
    more = [{"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 8}]
    for name, content in {
        "w": BACKGROUND,
        "a": signal_patch(2),
        "b": more,
        "set": PATCHSET,
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    fit = ("fit", tmp_path / "w.json", "--json")
    both = cli(*fit, "--patch", tmp_path / "a.json", "--patch", tmp_path / "b.json")
    assert both.json["values"]["mu"] == pytest.approx(0.5)
    assert cli(*fit, "--patchset", tmp_path / "set.json", "--patch", "m2").json["values"][
        "mu"
    ] == pytest.approx(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patchset": PATCHSET}, "Choose a patch, such as 'm2'"),
        ({"patchset": PATCHSET, "patch": "m4"}, "no patch 'm4'"),
        ({"patchset": BACKGROUND, "patch": "m2"}, "not a pyhf patchset"),
        ({"patch": [{"op": "remove", "path": "/channels/7"}]}, "Operation 0 .path /channels/7"),
        ({"mass": 125}, "'mass' does not apply to a workspace"),
    ],
)
def test_bad_patches_are_refused(options, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.load(BACKGROUND, **options)


def test_a_background_workspace_can_be_fitted_but_has_no_limit():
    model = muhat.load(BACKGROUND)
    assert "signal patch" in muhat.fit(model).warnings[0]
    with pytest.raises(muhat.InputError, match=r"'mu' acts on no sample|no parameter of interest"):
        muhat.limit(model)
