import json
from pathlib import Path

import numpy as np
import pytest
import uproot
from cards import weighted, write_histograms

from muhat import InputError
from muhat.formats.root_files import RootFiles


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "odd: name.root"
    grid = np.arange(6.0).reshape(2, 3)
    write_histograms(path, {"a/b/line": ([1.0, -2.0], [0.5, 3.0]), "grid": (grid, grid / 2)})
    return path


def test_values_variances_and_edges(path):
    with RootFiles() as files:
        line, grid = files.histogram(path, "/a/b//line"), files.histogram(path, "grid")
        assert files.has(path, "a/b/line;1")
        assert not any(files.has(path, name) for name in ("a/line", "c/line", "grid/line"))
    assert (list(line.values), list(line.variances)) == ([1, -2], [0.25, 9])
    assert list(line.edges) == [0, 10, 20]
    assert list(grid.values) == [0, 1, 2, 3, 4, 5]
    assert grid.edges is None


def test_uneven_edges_and_the_newest_cycle(tmp_path):
    with uproot.recreate(tmp_path / "h.root") as file:
        file["h"] = np.array([9.0, 9.0]), np.array([0.0, 1.0, 5.0])
        file["h"] = np.array([3.0, 4.0]), np.array([0.0, 1.0, 5.0])
    with RootFiles() as files:
        found = files.histogram(tmp_path / "h.root", "h")
    assert [list(part) for part in (*found[:2], found.edges)] == [[3, 4], [3, 4], [0, 1, 5]]


def test_faults_name_the_file(path, tmp_path):
    (tmp_path / "text.root").write_text("not ROOT")
    (tmp_path / "cut.root").write_bytes(path.read_bytes()[:700])
    for file, name, message in [
        (path, "grif", "no histogram 'grif'.*grid"),
        (path, "a", "is a TDirectory"),
        (tmp_path / "absent.root", "h", "no such file"),
        (tmp_path / "text.root", "h", "Cannot read it as a ROOT file"),
        (tmp_path / "cut.root", "grid", "Cannot read it as a ROOT file"),
    ]:
        with RootFiles() as files, pytest.raises(InputError, match=f"{file.name}: .*{message}"):
            files.histogram(file, name)


def test_the_short_cut_agrees_with_uproot_on_real_files(corpus):
    compared = 0
    for path in (corpus / "data").rglob("*.root"):
        with uproot.open(path) as file, RootFiles() as files:
            names = file.keys(filter_classname="TH1?")
            for name in names[:: max(1, len(names) // 15)]:
                found, stored = files.histogram(path, name), file[name]
                assert np.array_equal(found.values, stored.values(), equal_nan=True)
                # uproot reads a NaN variance as 0.
                assert np.array_equal(np.nan_to_num(found.variances), stored.variances())
                assert found.edges == pytest.approx(stored.axis().edges(), rel=1e-14)
                compared += 1
    assert compared > 100


UNUSUAL = Path(__file__).parents[1] / "data" / "cards" / "unusual.root"
AS_ROOT_READS = json.loads(UNUSUAL.with_suffix(".json").read_text())


@pytest.mark.parametrize("name", AS_ROOT_READS)
def test_buffers_and_zooms_are_read_as_root_reads_them(name):
    with RootFiles() as files:
        found, wanted = files.histogram(UNUSUAL, name), AS_ROOT_READS[name]
    assert found.values == pytest.approx(wanted["values"], abs=1e-5)
    assert np.sqrt(found.variances) == pytest.approx(wanted["errors"], abs=1e-5)
    assert (found.zoomed_total is not None) == name.startswith("zoomed")
    assert (found.zoomed_total or found.values.sum()) == pytest.approx(wanted["integral"], abs=1e-5)
    assert found.labels == ((("ee", "", "mm"),) if name == "labelled" else ())


@pytest.mark.parametrize("name", ["automatic", "growing"])
def test_a_buffer_that_would_change_the_bins_is_refused(name):
    with RootFiles() as files, pytest.raises(InputError, match=f"'{name}': .*BufferEmpty"):
        files.histogram(UNUSUAL, name)


@pytest.mark.parametrize("fault", [np.nan, -4.0])
@pytest.mark.parametrize("shape", [(6,), (2, 3), (1, 2, 3)])
def test_a_faulty_variance_is_never_read_as_a_number(tmp_path, shape, fault):
    variances = np.reshape([1, 2, 3, 4, fault, 6], shape)
    write_histograms(tmp_path / "h.root", {"h": weighted(np.ones(shape), variances)})
    with RootFiles() as files:
        found = files.histogram(tmp_path / "h.root", "h")
    assert np.array_equal(found.variances, [1, 2, 3, 4, np.nan, 6], equal_nan=True)
