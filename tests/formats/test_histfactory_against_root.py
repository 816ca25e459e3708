"""Small configurations, and what the HistFactory of ROOT 6.40 builds from them.

For each one, the data file has ROOT's free parameters with their start values and ranges, and
its −ln L at five points minus that at the start, from `createNLL(obsData)`. Those that ROOT
refuses or garbles have the place that muhat's refusal must name.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import uproot
from cards import write_histograms

import muhat

CASES = json.loads((Path(__file__).parents[1] / "data" / "hist2workspace.json").read_text())
SHAPES = {1: (3,), 2: (2, 3), 3: (2, 3, 2)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    histograms = {
        "data": [12.0, 9, 6],
        "signal": [1.0, 2, 3],
        "top": ([10.0, 5, 2], [0.2, 1, 0.5]),
        "low": [9.0, 4, 0.5],
        "high": [12.0, 5.5, 3],
        "relative": [0.1, 0, 0.3],
        "other": [0.2, 0.25, 0.1],
        "negrel": [0.1, -0.2, 0.3],
        "neg": ([3.0, -1, 2], [1, 0.5, 0.5]),
        "neglow": [2.0, -2, 1],
        "neghigh": [4.0, -0.5, 3],
    }
    for axes in (2, 3):
        v = np.arange(1.0, np.prod(SHAPES[axes]) + 1).reshape(SHAPES[axes])
        parts = 3 * v + 1, v[::-1], (2 * v, v**2 / (20 * axes - 20) + 0.3), v / (10 * axes)
        histograms |= {f"{role}{axes}": part for role, part in zip("dstr", parts, strict=True)}
    path = tmp_path_factory.mktemp("xml")
    write_histograms(path / "h.root", histograms)
    with uproot.update(path / "h.root") as file:
        file["shifted"] = np.array([10.0, 5, 2]), np.array([10.0, 20, 30, 40])
        file["var"] = np.array([10.0, 5, 2]), np.array([0.0, 5, 12, 30])
        file["relunit"] = np.array([0.1, 0.2, 0.3]), np.arange(4.0)
    return path


def written(folder, case):
    for name, text in case["files"].items():
        (folder / name).write_text(text)
    return folder / "top.xml"


def label(name):
    stem, _, indices = name.partition("_bin_")
    if not indices:
        return name
    position = [int(index) for index in indices.split("_")]
    return f"{stem}[{np.ravel_multi_index(position, SHAPES[len(position)], order='F')}]"


@pytest.mark.parametrize("name", [name for name in CASES if "free" in CASES[name]])
def test_roots_likelihood(folder, name):
    case = CASES[name]
    model = muhat.load(written(folder, case), literal=True)
    wanted = {label(parameter): numbers for parameter, numbers in case["free"].items()}
    found = dict(zip(model.parameters.labels, model.parameters.flat, strict=True))
    assert {parameter for parameter in found if not found[parameter].fixed} == wanted.keys()
    for parameter, numbers in wanted.items():
        limits = found[parameter].file_range or found[parameter][1:3]
        assert (found[parameter].start, *limits) == pytest.approx(numbers)
    for values, rise in case["points"]:
        point = dict(zip(wanted, values, strict=True))
        assert model.nll(point) - model.nll({}) == pytest.approx(rise, abs=1e-5)
    if "warning" in case:
        assert case["warning"] in " ".join(model.warnings)
    else:
        assert not model.warnings


@pytest.mark.parametrize("name", [name for name in CASES if "refusal" in CASES[name]])
def test_refusals_name_the_line(folder, name):
    with pytest.raises(muhat.InputError, match=f"line 1, {CASES[name]['refusal']}"):
        muhat.load(written(folder, CASES[name]))
