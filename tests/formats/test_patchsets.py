"""Choosing a patch, in a workspace whose templates are long enough to be read as arrays."""

import json

import numpy as np
import pyhf
import pytest

import muhat

BINS = 40
VARIATION = {"lo_data": [9] * BINS, "hi_data": [11.5] * BINS}
BACKGROUND = {
    "name": "b",
    "data": [10.0] * BINS,
    "modifiers": [{"name": "x", "type": "histosys", "data": VARIATION}],
}
WORKSPACE = {
    "channels": [{"name": "c", "samples": [BACKGROUND]}],
    "observations": [{"name": "c", "data": [10.0] * BINS}],
    "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    "version": "1.0.0",
}
SIGNAL = {
    "name": "s",
    "data": [2.0] * BINS,
    "modifiers": [{"name": "mu", "type": "normfactor", "data": None}],
}
PATCHSET = {
    "metadata": {"digests": {"sha256": pyhf.utils.digest(WORKSPACE)}, "labels": ["m", "n"]},
    "patches": [
        {
            "metadata": {"name": "light", "values": [300, 0]},
            "patch": [{"op": "add", "path": "/channels/0/samples/1", "value": SIGNAL}],
        }
    ],
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "workspace.json").write_text(json.dumps(WORKSPACE))
    return tmp_path / "workspace.json"


@pytest.mark.parametrize("options", [{}, {"patch": []}, {"ignore_digest": True}])
def test_a_patchset_asks_for_a_patch(path, options):
    for source in (path, WORKSPACE):
        with pytest.raises(muhat.InputError, match="Choose a patch, such as 'light'"):
            muhat.load(source, patchset=PATCHSET, **options)


def test_an_empty_patchset_says_so(path):
    with pytest.raises(muhat.InputError, match="has no patches"):
        muhat.load(path, patchset=PATCHSET | {"patches": []})


@pytest.mark.parametrize("patch", ["light", "300,0", (300, 0), np.array([300, 0])])
def test_a_patch_by_name_or_values(path, patch):
    with_arrays = WORKSPACE | {"observations": [{"name": "c", "data": np.full(BINS, 10.0)}]}
    for source in (path, with_arrays):
        model = muhat.load(source, patchset=PATCHSET, patch=patch)
        assert model.expected({"x": 1})["c"] == pytest.approx([13.5] * BINS)
