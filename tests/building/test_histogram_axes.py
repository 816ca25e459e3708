"""Histograms whose axes, labels, masks or variances could be misread."""

import awkward as ak
import hist
import numpy as np
import pandas as pd
import pytest
import uproot
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import muhat
from muhat import Builder, InputError, Template

FLAVOURS = ["ee", "em", "mm"]


def labelled(contents, *, growth=True, name=""):
    """Each entry is one weighted event, so a bin's error equals its content."""
    axis = hist.axis.StrCategory(list(contents), growth=growth, name=name)
    histogram = hist.Hist(axis, storage=hist.storage.Weight())
    histogram.view().value = list(contents.values())
    histogram.view().variance = np.square(list(contents.values()))
    return histogram


def filled(values, *axes):
    histogram = hist.Hist(*axes)
    histogram.view()[...] = values
    return histogram


def started(observed, b, mass=None, **options):
    builder = Builder(mass=mass)
    builder.channel("SR", observed=observed, samples={"b": b}, **options)
    builder.factor("mu", samples="b")
    return builder


def channel(observed, b, **options):
    return started(observed, b, **options).build().description.channels[0]


def test_growing_categories_give_the_right_strength():
    builder = Builder()
    samples = {"s": labelled({"ee": 10, "mm": 1}), "b": labelled({"mm": 100, "ee": 20})}
    builder.channel("SR", observed=labelled({"ee": 30, "mm": 101}), samples=samples)
    builder.factor("mu", samples="s")
    assert muhat.fit(builder.build()).values["mu"] == pytest.approx(1, abs=1e-3)


CONTENTS = st.permutations(FLAVOURS).flatmap(
    lambda order: st.lists(st.integers(1, 50), min_size=2, max_size=3).map(
        lambda values: dict(zip(order, values, strict=False))
    )
)


@settings(max_examples=40, deadline=None)
@given(data=CONTENTS, b=CONTENTS, up=CONTENTS)
def test_every_bin_goes_to_its_label(data, b, up):
    builder = Builder()
    samples = {"b": labelled(b), "flat": pd.Series(1.0, index=FLAVOURS)}
    builder.channel("SR", observed=labelled(data), samples=samples)
    builder.factor("mu", samples="b")
    builder.shape("x", up=labelled(up), down=labelled(b), samples="b")
    found = builder.build().description.channels[0]
    sample, order = found.samples[0], list({**data, **b, **dict.fromkeys(FLAVOURS)})
    arrays = found.observed, sample.nominal, sample.errors, sample.shapes[0].up
    for array, contents in zip(arrays, (data, b, b, up), strict=True):
        assert array.tolist() == [contents.get(label, 0) for label in order]


X, Y = hist.axis.Regular(2, 0, 2, name="x"), hist.axis.Regular(2, 0, 2, name="y")
SQUARE = np.array([[1, 2], [3, 4]])


def integers(values, start, **options):
    return filled(values, hist.axis.Integer(start, start + len(values), **options))


def cut(events):
    return pd.cut(pd.Series(events), [0, 1, 2, 4]).value_counts()


@pytest.mark.parametrize(
    ("observed", "b", "wanted"),
    [
        (filled(SQUARE, X, Y), filled(SQUARE.T, Y, X), [1, 2, 3, 4]),
        (
            filled(SQUARE, X, hist.axis.IntCategory([11, 13], name="id")),
            filled([[2, 4], [1, 3]], hist.axis.IntCategory([13, 11], name="id"), X),
            [1, 2, 3, 4],
        ),
        (filled([0, 2, 3], hist.axis.Integer(0, 3)), integers([2, 3], 1, growth=True), [0, 2, 3]),
        (filled([1, 2], hist.axis.Boolean()), pd.Series({True: 2, False: 1}), [1, 2]),
        (integers([1, 2], 0), (np.array([1, 2]), np.array([-0.5, 0.5, 1.5])), [1, 2]),
        (pd.Series({"a": 1, "b": 2}), pd.Series({"b": 2, "a": 1}), [1, 2]),
        (pd.Series({"a": 1, "b": 2}), pd.DataFrame({"n": {"b": 2, "a": 1}}), [1, 2]),
        (
            pd.DataFrame(SQUARE, index=["a", "b"], columns=["c", "d"]),
            pd.DataFrame(SQUARE[::-1, ::-1], index=["b", "a"], columns=["d", "c"]),
            [1, 2, 3, 4],
        ),
        (filled(SQUARE, X, Y), xr.DataArray(SQUARE.T, dims=["y", "x"]), [1, 2, 3, 4]),
        (cut([0.5, 3, 3, 3, 1.5, 1.5]), (np.array([1, 2, 3]), np.array([0, 1, 2, 4])), [1, 2, 3]),
        (filled(SQUARE, X, Y), [1, 2, 3, 4], [1, 2, 3, 4]),
        (labelled({"mm": 1, "ee": 2}), pd.Series([1, 2]), [1, 2]),
    ],
)
def test_forms_that_can_be_matched(observed, b, wanted):
    found = channel(observed, b)
    assert found.observed.tolist() == found.samples[0].nominal.tolist() == wanted


@pytest.mark.parametrize(
    ("observed", "b", "message"),
    [
        (labelled({"a": 1, "b": 2}), labelled({"a": 1}, growth=False), "'b': It has no bin 'b'"),
        (integers([1, 2], 0), integers([1, 2], 1), "observed: It has no bin '2'"),
        (integers([1, 2], 2), filled([1, 2], X), "'b': The labels '2', '3' do not fit"),
        (labelled({"a": 1, "b": 2}), filled([1, 2], X), "'b': The labels 'a', 'b' do not fit"),
        (labelled({"data": 1}), labelled({"top": 2}), "No two histograms share a label"),
        (filled(SQUARE, X, Y), filled(SQUARE, X, hist.axis.Regular(2, 0, 3)), "'b': The bin edges"),
        (np.ones((2, 3)), np.ones((3, 2)), r"'b': It has 3 bin\(s\) where the others have 2"),
        (filled(SQUARE, X, Y), integers([1, 2, 3, 4], 0), r"'b': It has \[4\] bins along"),
        (pd.Series([0, 1, 1]).value_counts(), [1, 2], "'b': Bins without labels"),
        (cut([0.5, 3, 3, 1.5]), [1, 1, 2], "'b': Bins without labels"),
        (pd.Series({"a": 1, "b": 2}), pd.Series([1, 2], ["a", "a"]), "'b': .*one is repeated"),
        ([1, 2], hist.Hist(X, storage=hist.storage.Mean()), "'b': A profile"),
        ([1, 2], hist.Hist(X, storage=hist.storage.WeightedMean()), "'b': A profile"),
        ([1, 2], hist.Hist(X).fill([0.5, 1.5], weight=0.3), "'b': The variance of bin 0"),
        ([1, 2], 0.5 * hist.Hist(X).fill([0.5, 1.5]), "'b': The variance of bin 0"),
        ([1, 2], pd.Series([1, None], dtype="Int64"), "'b': The bin contents must be numbers"),
        ([1, 2], ak.Array([1, None]), "'b': The bin contents must be numbers"),
    ],
)
def test_forms_that_are_refused(observed, b, message):
    with pytest.raises(InputError, match=f"channel 'SR': .*{message}"):
        channel(observed, b)


def test_positions_mean_nothing_once_the_orders_differ():
    builder = started(labelled({"a": 1, "b": 2}), labelled({"b": 4, "a": 3}))
    for step in (
        lambda: builder.shape("x", up=[5, 4], samples="b"),
        lambda: builder.bin_by_bin("x", errors=[1, 2], samples="b"),
        lambda: builder.bin_by_bin("x", covariance=np.eye(2), samples="b"),
        lambda: started(labelled({"a": 1, "b": 2}), labelled({"b": 4, "a": 3}), edges=[0, 1, 2]),
    ):
        with pytest.raises(InputError, match="Bins without labels"):
            step()
    with pytest.raises(InputError, match="'x' up: It has entries in 'c'"):
        builder.shape("x", up=labelled({"c": 1, "a": 3, "b": 4}), samples="b")
    with pytest.raises(InputError, match="Its axes need names"):
        started(filled(SQUARE, X, Y), filled(SQUARE, Y, X)).shape("x", up=SQUARE, samples="b")


def test_errors_and_matrices_follow_their_labels():
    errors = pd.Series({"b": 2.0, "a": 0.3})
    nominal = pd.Series({"a": 3, "b": 4})
    assert channel([1, 2], Template(nominal, errors)).samples[0].errors.tolist() == [0.3, 2]
    matrix = pd.DataFrame([[0.1, 4], [0.09, 0.1]], index=["b", "a"], columns=["a", "b"])
    for options in ({"errors": errors}, {"covariance": matrix}):
        builder = started([1, 2], nominal)
        builder.bin_by_bin("x", samples="b", **options)
        parameters = builder.build().parameters
        assert parameters.widths[parameters.where("x")] == pytest.approx([0.1, 0.5])
    builder = started([1, 2], nominal)
    builder.formula("a * b", samples="b")
    for name in "ab":
        builder.parameter(name, start=1)
    builder.correlate(["a", "b"], covariance=matrix)
    parameters = builder.build().parameters
    assert [parameters.widths[parameters.index(name)] for name in "ab"] == pytest.approx([0.3, 2])


def test_masses_are_matched_before_they_are_morphed():
    by_mass = {1: integers([4, 0], 0, growth=True), 3: integers([4], 2, growth=True)}
    assert muhat.morph_template(by_mass, mass=2).values == pytest.approx([0, 4, 0])
    assert channel(integers([0, 1, 0], 0), by_mass, mass=2).samples[0].nominal[1] == 4


def test_doubts_are_reported():
    assert "'y' is taken for the channel's 'x'" in "".join(
        started(filled([1, 2], X), filled([1, 2], Y)).build().warnings
    )
    assert "squared weights" in started([1, 2], filled([1.5, 2], X)).build().warnings[0]
    assert not started([1, 2], filled([1, 2], X)).build().description.warnings


def test_faulty_variances_are_refused_where_they_count(tmp_path):
    for variance in (np.nan, -1.0):
        faulty = hist.Hist(X, storage=hist.storage.Weight())
        faulty[...] = [[3, 1], [4, variance]]
        with uproot.recreate(tmp_path / "h.root") as file:
            file["h"] = faulty
        with uproot.open(tmp_path / "h.root") as file:
            for source in (faulty, file["h"]):
                with pytest.raises(InputError, match="sample 'b': The variance of bin 1"):
                    channel([1, 2], source)
                assert channel(source, source, statistics="none").observed.tolist() == [3, 4]


MASKED = np.ma.array([1.0, 2.0], mask=[False, True])
FLAT = muhat.Shape("uniform", events="n")


@pytest.mark.parametrize(
    "step",
    [
        lambda: started(MASKED, [1, 2]),
        lambda: started([1, 2], MASKED),
        lambda: started([1, 2, 3, 4], [MASKED, MASKED]),
        lambda: started([1, 2], Template([1, 2], MASKED)),
        lambda: started([1], [1], edges=MASKED),
        lambda: started([1, 2], {1: MASKED}, mass=1),
        lambda: started([1, 2], [1, 2]).shape("x", up=MASKED, samples="b"),
        lambda: started([1, 2], [1, 2]).bin_by_bin("x", errors=MASKED, samples="b"),
        lambda: started([1, 2], [1, 2]).bin_by_bin("x", covariance=[MASKED] * 2, samples="b"),
        lambda: muhat.edit(started([1, 2], [1, 2]).build(), observed={"SR": MASKED}),
        lambda: muhat.binned(MASKED, FLAT, edges=[0, 1, 2]),
        lambda: muhat.binned((MASKED, np.arange(3)), FLAT),
        lambda: muhat.binned([1, 2], FLAT, edges=[0, 1, 2], variances=MASKED),
        lambda: muhat.unbinned(list(MASKED), FLAT, range=(0, 3)),
        lambda: muhat.train_classifier({"x": MASKED}, label=[0, 1]),
        lambda: muhat.train_classifier([[1], [2]], label=MASKED),
        lambda: muhat.train_classifier([[1], [2]], label=[0, 1], weight=MASKED),
    ],
)
def test_masks_are_refused(step):
    with pytest.raises(InputError, match="masked entries, from number 1"):
        step()


def test_a_mask_that_hides_nothing_is_fine():
    assert channel(np.ma.array([1, 2], mask=False), [1, 2]).observed.tolist() == [1, 2]


def test_events_with_another_index_are_refused():
    events = pd.DataFrame({"x": [0.0, 1.0, 2.0, 3.0], "y": [0, 0, 1, 1]})
    with pytest.raises(InputError, match="The index of column 'x' differs from that of label"):
        muhat.train_classifier(events[["x"]], label=events["y"][::-1])


def test_counts_sorted_by_size_are_not_taken_for_bins():
    with pytest.raises(InputError, match="out of order"):
        muhat.binned(pd.Series([0, 1, 1]).value_counts(), FLAT, edges=[0, 1, 2])
    model = muhat.binned(cut([0.5, 3, 3, 1.5]), FLAT)
    assert model.nll({"n": 4}) == muhat.binned([1, 1, 2], FLAT, edges=[0, 1, 2, 4]).nll({"n": 4})


def test_new_data_need_a_known_order():
    model = started([1, 2], [1, 2]).build()
    with pytest.raises(InputError, match="channel 'SR': The model's bins have no labels"):
        muhat.edit(model, observed={"SR": labelled({"b": 1, "a": 2})})
    edited = muhat.edit(model, observed={"SR": integers([3, 4], 0)})
    assert edited.description.channels[0].observed.tolist() == [3, 4]


def yaml_channel(tmp_path, histograms, b="h.root:b"):
    with uproot.recreate(tmp_path / "h.root") as file:
        for name, histogram in histograms.items():
            file[name] = histogram
    text = f"channels:\n  SR: {{observed: h.root:data, samples: {{b: {b}}}}}\n"
    (tmp_path / "model.yaml").write_text(text + "factors: {name: mu, samples: b}")
    return muhat.load(tmp_path / "model.yaml").description.channels[0]


def test_labels_in_root_files_are_matched(tmp_path):
    histograms = {"data": labelled({"ee": 1, "em": 0, "mm": 3}), "b": labelled({"mm": 6, "ee": 4})}
    sample = yaml_channel(tmp_path, histograms, "{histogram: h.root:b, scale: 0.5}").samples[0]
    assert sample.nominal.tolist() == sample.errors.tolist() == [2, 0, 3]
    with uproot.open(tmp_path / "h.root") as file:
        assert channel(file["data"], file["b"]).samples[0].nominal.tolist() == [4, 0, 6]


def test_root_files_with_other_axes_or_variances_are_refused(tmp_path):
    wide = hist.axis.Regular(2, 0, 3)
    with pytest.raises(InputError, match="line 2: channel 'SR': sample 'b': The bin edges"):
        yaml_channel(tmp_path, {"data": filled(SQUARE, X, wide), "b": filled(SQUARE, wide, X)})
    histograms = {"data": labelled({"a": 1, "b": 2}), "b": labelled({"a": 1, "b": 2})}
    histograms["b"].view().variance = [1, np.nan]
    with pytest.raises(InputError, match="line 2: channel 'SR': sample 'b': The variance of bin 1"):
        yaml_channel(tmp_path, histograms)
    sample = yaml_channel(tmp_path, histograms, "{histogram: h.root:b, errors: [1, 3]}").samples[0]
    assert sample.errors.tolist() == [1, 3]


def test_new_data_are_matched_to_the_models_labels(tmp_path):
    builder = started(labelled({"a": 1, "b": 2}), labelled({"b": 2, "a": 1}))
    muhat.save(builder.build(), tmp_path / "saved.json")
    for model in (builder.build(), muhat.load(tmp_path / "saved.json")):
        for data, wanted in [({"b": 7, "a": 5}, [5, 7]), ({"b": 7}, [0, 7])]:
            edited = muhat.edit(model, observed={"SR": labelled(data)})
            assert edited.description.channels[0].observed.tolist() == wanted
        with pytest.raises(InputError, match="channel 'SR': It has entries in 'c'"):
            muhat.edit(model, observed={"SR": labelled({"a": 1, "c": 2})})


def test_new_data_on_several_axes(tmp_path):
    muhat.save(started(filled(SQUARE, X, Y), SQUARE).build(), tmp_path / "saved.json")
    data = {"SR": filled(2 * SQUARE.T, Y, X)}
    edited = muhat.edit(muhat.load(tmp_path / "saved.json"), observed=data)
    assert edited.description.channels[0].observed.tolist() == [2, 4, 6, 8]
    with pytest.raises(InputError, match="Give a flat array"):
        muhat.edit(started([1] * 4, [1] * 4).build(), observed=data)


def test_fixed_labels_go_by_position_into_a_model_without_any():
    data = {"SR": labelled({"b": 3, "a": 4}, growth=False)}
    edited = muhat.edit(started([1, 2], [1, 2]).build(), observed=data).description
    assert edited.channels[0].observed.tolist() == [3, 4]
    assert "their own order" in edited.warnings[0]


def test_a_fitted_histogram_keeps_its_variances_and_edges():
    weighted = hist.Hist(X).fill([0.5, 1.5], weight=3)
    with pytest.raises(InputError, match="The variance of bin 0 is missing"):
        muhat.binned(weighted, FLAT)
    assert muhat.fit(muhat.binned(weighted, FLAT, variances=[9, 9])).errors["n"] == pytest.approx(
        np.sqrt(18), rel=1e-3
    )
    with pytest.raises(InputError, match="The bin edges"):
        muhat.binned(filled([1, 2], X), FLAT, edges=[0, 1, 3])


def test_columns_with_another_index_are_refused():
    column = pd.Series([1.0, 2.0, 3.0])
    with pytest.raises(InputError, match="The index of weights differs from that of events"):
        muhat.unbinned(column, FLAT, range=(0, 4), weights=column[::-1])
    with pytest.raises(InputError, match="The index of y differs from that of x"):
        muhat.least_squares(column, column[::-1], 1.0, "a * x", {"a": 1})
    with pytest.raises(InputError, match="resolution must be finite"):
        muhat.Detector([0, 1], resolution=MASKED)
