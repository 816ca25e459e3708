"""A damaged workspace, HS3 file or formula either gives a model or is refused in plain words."""

import contextlib
import copy
import json
import struct
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

import muhat
from muhat.core.formula import parse
from muhat.formats import root_objects
from muhat.formats.tformula import translate

DATA = Path(__file__).parent.parent / "data" / "roofit"


@pytest.fixture(scope="module")
def unpacked():
    """A file whose workspace is stored again at its end without compression, and where it starts.

    Damage to compressed bytes never gets past the checksum.
    """
    raw = bytearray((DATA / "envelope.root").read_bytes())
    with uproot.open(DATA / "envelope.root") as file:
        key = file.key("w")
        record = key.get_uncompressed_chunk_cursor()[0].raw_data.tobytes()
    old = bytes(raw[key.fSeekKey : key.fSeekKey + key.fKeylen])
    new = struct.pack(">i", key.fKeylen + len(record)) + old[4:18] + struct.pack(">i", len(raw))
    whole = raw.replace(old, new + old[22:]) + new + old[22:] + record
    whole[12:16] = struct.pack(">i", len(whole))
    return bytes(whole), len(whole) - len(record)


def test_damage_inside_a_workspace(unpacked, tmp_path):
    (whole, start), file, random = unpacked, tmp_path / "a.root", np.random.default_rng(1)
    file.write_bytes(whole)
    assert muhat.load(file).nll() == muhat.load(DATA / "envelope.root").nll()
    refused = 0
    for _ in range(150):
        damaged = np.frombuffer(whole, "u1").copy()
        places = random.integers(start, len(whole), random.choice([1, 10, 100]))
        damaged[places] = random.choice([0, 1, 64, 127, 128, 255], len(places))
        file.write_bytes(damaged.tobytes())
        try:
            muhat.load(file)
        except muhat.InputError as error:
            refused += str(error).startswith(str(file))
    assert refused > 50


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.9])
def test_a_truncated_workspace(tmp_path, share):
    whole = (DATA / "envelope.root").read_bytes()
    (tmp_path / "a.root").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(muhat.InputError, match=r"a\.root"):
        muhat.load(tmp_path / "a.root")


def test_a_huge_record_is_refused_unread(monkeypatch):
    monkeypatch.setattr(root_objects, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(muhat.InputError, match="limit"):
        muhat.load(DATA / "envelope.root")


def with_functions(functions):
    axes = [{"name": "x", "min": 0, "max": 1}]
    return {
        "distributions": [{"name": "d", "type": "exponential_dist", "x": "x", "c": "f0"}],
        "functions": functions,
        "data": [{"name": "events", "type": "unbinned", "axes": axes, "entries": [[0.3]]}],
        "parameter_points": [{"name": "default_values", "parameters": [{"name": "a", "value": 1}]}],
    }


def chain(length, last):
    names = [*(f"f{k}" for k in range(length)), last]
    return [{"name": a, "type": "sum", "summands": [b, b]} for a, b in pairwise(names)]


def test_cycles_and_deep_chains_are_refused_and_shared_parts_stay_shared():
    with pytest.raises(muhat.InputError, match="depends on itself"):
        muhat.load(with_functions(chain(3, "f0")))
    with pytest.raises(muhat.InputError, match="limit of 120"):
        muhat.load(with_functions(chain(5000, "a")))
    model = muhat.load(with_functions(chain(60, "a")))  # 2⁶⁰ terms, if written out
    assert model.nll({"a": 2.0**-60}) == pytest.approx(0.3 + np.log(1 - np.exp(-1)))


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize("name", ["envelope.txt", "table.txt", "search"])
def test_damage_inside_hs3(name):
    from built_models import search

    model = search() if name == "search" else muhat.load(DATA / name)
    document, random = (
        json.loads(json.dumps(muhat.to_hs3(model).workspace)),
        np.random.default_rng(2),
    )
    odd, refused = [None, -1, 0, 1e300, 10**12, "", "r", "a b", [], [[]], {}, True, ["r", 1]], 0
    for _ in range(200):
        found = list(places(damaged := copy.deepcopy(document)))
        holder, key = found[random.integers(len(found))]
        if random.random() < 0.2:
            del holder[key]
        else:
            holder[key] = odd[random.integers(len(odd))]
        try:
            muhat.load(damaged)
        except muhat.InputError:
            refused += 1
    assert refused > 50


WORDS = "a b 1 2 0 1. .5e3 1e999 07 ( ) ( ) , + - * / % ^ ** ? : ! < >= == && || "
WORDS += "pi exp( pow( TMath::Gaus( ` @ ; \\ é"


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map("".join))
def test_any_text_is_a_formula_or_is_refused(text):
    translated = "a"
    with contextlib.suppress(muhat.InputError):
        translated = translate(text, ("a", "b"))[0]
    assert {step.value for step in parse(translated) if step.kind == "name"} <= {"a", "b"}
