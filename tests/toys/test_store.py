"""Toy stores that are damaged, and those of format 2."""

import io
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from workspaces import modifier, one_channel

import muhat
from muhat.toys.blocks import Job, Runner
from muhat.toys.store import Store, origin_of

# Written by muhat 0.1.0: a workspace, its saved form, and shard 1/2 of the test below.
RELEASED = Path(__file__).parent.parent / "data" / "released"
TEST = {"value": 3, "method": "cls-toys", "toys": 1000, "seed": 1}
MODEL = muhat.load(one_channel([7], [2], [5]))
JOB = Job(("normal",), lambda generator, size: generator.normal(size=(size, 2)), 5)


def run(store, count=10, model=MODEL):
    with Runner(model, store=store, seed=None if store.exists() else 1, workers=1) as runner:
        return runner.run(JOB, count)


def change(store, query, *values):
    with closing(sqlite3.connect(store)) as database, database:
        return database.execute(query, values).fetchall()


def without_checksums(store):
    for table in ("origin", "blocks"):
        change(store, f"ALTER TABLE {table} DROP COLUMN checksum")
    change(store, "PRAGMA user_version = 2")


@pytest.fixture
def store(tmp_path):
    run(tmp_path / "toys")
    return tmp_path / "toys"


def test_no_flipped_bit_changes_the_toys_in_silence(store):
    right, sound, refused = run(store), store.read_bytes(), 0
    places = np.flatnonzero(np.frombuffer(sound, np.uint8)).tolist()
    for place in places:
        damaged = bytearray(sound)
        damaged[place] ^= 1 << place % 8
        store.write_bytes(damaged)
        try:
            assert np.array_equal(run(store), right), place
        except muhat.InputError as error:
            assert str(error).startswith(str(store))
            refused += 1
    assert refused > len(places) / 2


@pytest.mark.parametrize("lost", [1, 100, 4096, 5000, 12000])
def test_a_truncated_store_is_refused(tmp_path, lost):
    run(store := tmp_path / "toys", 200)
    store.write_bytes(store.read_bytes()[:-lost])
    with pytest.raises(muhat.InputError, match="toys: The toy store is damaged"):
        run(store, 200)
    with pytest.raises(muhat.InputError, match="toys: The toy store is damaged"):
        muhat.merge([store], output=tmp_path / "all")
    assert list(tmp_path.iterdir()) == [store]


@pytest.mark.parametrize("old", [False, True], ids=["format 3", "format 2"])
@pytest.mark.parametrize(
    "rows", [np.ones((4, 2)), np.ones((5, 3)), np.ones(5), np.ones(()), np.ones((5, 2), int)]
)
def test_a_block_of_the_wrong_shape_is_refused(store, rows, old):
    if old:
        without_checksums(store)
    change(store, "DELETE FROM blocks WHERE block = 0")
    with closing(Store(store)) as opened:
        opened.put(JOB.name, 0, rows)
    with pytest.raises(muhat.InputError, match="damaged"):
        run(store)
    with pytest.raises(muhat.InputError, match="damaged"):
        muhat.merge([store], output=store)


def test_a_block_in_anothers_place_is_refused(store):
    change(store, "UPDATE blocks SET block = 2 WHERE block = 0")
    with pytest.raises(muhat.InputError, match="block 2 fails its checksum"):
        run(store, 15)


def test_a_broken_array_without_a_checksum_gives_only_input_errors(store):
    without_checksums(store)
    np.save(packed := io.BytesIO(), np.ones((5, 2)))
    for place in range(80):
        for byte in b"\x00(9'":
            damaged = bytearray(packed.getvalue())
            damaged[place] = byte
            change(store, "UPDATE blocks SET rows = ? WHERE block = 0", bytes(damaged))
            with suppress(muhat.InputError):
                assert run(store).shape == (10, 2)


class Counting(ThreadPoolExecutor):
    blocks = 0

    def submit(self, *arguments):
        self.blocks += 1
        return super().submit(*arguments)


def resumed(model, store):
    """The test's result, and the number of blocks that it had to run."""
    with Counting(1) as executor:
        return muhat.hypotest(model, store=store, executor=executor, **TEST), executor.blocks


@pytest.fixture
def released(tmp_path):
    return Path(shutil.copy(RELEASED / "shard.toys", tmp_path / "old.toys"))


@pytest.mark.parametrize(("name", "literal"), [("workspace.json", True), ("saved.json", False)])
def test_a_store_of_format_2_resumes(released, name, literal):
    model = muhat.load(RELEASED / name, literal=literal)
    whole = muhat.hypotest(model, workers=1, **TEST)
    for missing in (1, 0):
        result, blocks = resumed(model, released)
        assert (result.cls, blocks) == (pytest.approx(whole.cls, rel=1e-3), missing)
    assert change(released, "PRAGMA user_version") == [(2,)]


def test_a_store_of_format_2_merges_with_a_new_one(released, tmp_path):
    model = muhat.load(RELEASED / "workspace.json", literal=True)
    muhat.hypotest(model, shard="2/2", store=tmp_path / "new.toys", workers=1, **TEST)
    merged = muhat.merge([released, tmp_path / "new.toys"], output=tmp_path / "all.toys")
    assert (merged.toys, resumed(model, merged.store)[1]) == (2000, 0)
    assert change(merged.store, "PRAGMA user_version") == [(3,)]
    assert released.read_bytes() == (RELEASED / "shard.toys").read_bytes()


def test_a_merge_onto_itself_adds_checksums(released):
    assert muhat.merge([released], output=released).toys == 1000
    assert change(released, "PRAGMA user_version") == [(3,)]
    assert resumed(muhat.load(RELEASED / "saved.json"), released)[1] == 1


def test_a_store_for_the_literal_reading_asks_for_it(cli, released):
    options = [word for name, value in TEST.items() for word in (f"--{name}", value)]
    words = "hypotest", RELEASED / "workspace.json", *options, "--store", released
    refusal = cli(*words)
    assert refusal.status == 2 and "To resume, load it with literal=True (--literal)" in refusal.err
    assert cli(*words, "--literal").status == 0


def test_a_store_for_other_data_does_not_ask_for_the_literal_reading(released):
    document = json.loads((RELEASED / "workspace.json").read_text())
    document["observations"][0]["data"] = [8]
    with pytest.raises(muhat.InputError, match=r"another model or other data\.$"):
        resumed(muhat.load(document), released)


def test_a_store_that_ignored_a_written_bound_says_so(tmp_path):
    run(tmp_path / "toys")
    with pytest.raises(muhat.InputError, match="remove the upper bound"):
        run(tmp_path / "toys", model=muhat.edit(MODEL, bounds={"mu": (0, 10)}))


def test_floors_alone_make_another_model():
    shape = modifier("a", "histosys", {"lo_data": [3], "hi_data": [7]})
    document = one_channel([7], [2], [5], shape, parameters=[{"name": "a", "bounds": [[-5, 5]]}])
    peak = muhat.unbinned([0.5], muhat.Shape("uniform", events="mu"), range=(0, 1))
    models = [muhat.load(document, literal=literal) for literal in (False, True)]
    for floored, literal in (models, [muhat.combine([model, peak]) for model in models]):
        assert not origin_of(floored, 1).same_model(origin_of(literal, 1))
