"""The kernel cache under damage, races and full disks, on a kernel that compiles at once."""

import os
import resource
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import numpy as np
import pytest
from packaging.requirements import Requirement

from muhat.kernels.backend import cache
from muhat.kernels.backend.jit import kernel
from muhat.kernels.backend.records import Record


def twice(x):
    return x + x


def second(record):
    return record.values[1]


class Record(Record):
    values: np.ndarray


@pytest.fixture
def folders(tmp_path, monkeypatch):
    both = tmp_path / "user", tmp_path / "package"
    monkeypatch.setattr(cache, "_folders", lambda: both)
    cache._say_once.cache_clear()
    return both


def compilations(x=21):
    """How often a new dispatcher, like that of a new process, compiles for the right answer."""
    fresh = kernel(twice)
    assert fresh(x) == 2 * x
    return fresh.stats.cache_misses.total()


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: flipped(content, 0),
        lambda content: flipped(content, len(content) // 4),
    ],
    ids=["empty", "half written", "zeros", "checksum", "content"],
)
def test_a_damaged_file_is_rebuilt(folders, damage):
    assert compilations() == 1
    (file,) = folders[0].iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_the_code_of_another_signature_is_never_run(folders):
    assert [compilations(21), compilations(0.25)] == [1, 1]
    shutil.copy(*folders[0].iterdir())
    assert compilations(21) + compilations(0.25) == 1


def test_records_of_one_class_and_two_layouts_have_their_own_code(folders):
    records = Record(np.array([1.5, 2.5])), Record(np.array([3, 4]))
    assert str(numba.typeof(records[0])) != str(numba.typeof(records[1]))
    for misses in (2, 0):
        fresh = kernel(second)
        assert list(map(fresh, records)) == [2.5, 4]
        assert fresh.stats.cache_misses.total() == misses


def test_a_folder_that_is_lost_during_a_run_is_passed_over(folders, capsys):
    fresh = kernel(twice)
    assert fresh(1) == 2
    # A file in the folder's place stops root too, as permissions would not.
    shutil.rmtree(folders[0])
    folders[0].touch()
    assert fresh(0.5) == 1
    assert compilations(0.5) == 0
    assert "MUHAT_CACHE_DIR" not in capsys.readouterr().err
    shutil.rmtree(folders[1])
    folders[1].touch()
    assert compilations() == 1
    assert "MUHAT_CACHE_DIR" in capsys.readouterr().err


JOB = """
from muhat.kernels.backend.jit import kernel
twice = kernel(lambda x: x + x)
print(twice({0}), twice({1}))
"""


def job(folder, arguments=(21, 0.25), cpu="", **options):
    variables = {"MUHAT_CACHE_DIR": str(folder)} | ({"NUMBA_CPU_NAME": cpu} if cpu else {})
    return subprocess.Popen(
        [sys.executable, "-B", "-c", JOB.format(*arguments)],
        env={k: v for k, v in os.environ.items() if k != "NUMBA_CPU_NAME"} | variables,
        stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options,
    )  # fmt: skip


def notices(process):
    """Standard error, after a check of the result."""
    out, err = process.communicate()
    assert sorted(out.split()) == ["0.5", "42"], err
    return err


def test_jobs_on_different_cpus_race_on_one_folder(tmp_path):
    racing = [job(tmp_path), job(tmp_path, (0.25, 21)), job(tmp_path, cpu="generic")]
    assert "compiling" in "".join(map(notices, racing))
    assert len(list(tmp_path.glob("*/*"))) == 4
    assert [notices(job(tmp_path, cpu=cpu)) for cpu in ("", "generic")] == ["", ""]


def test_a_full_quota_does_not_stop_a_run(tmp_path):
    full = job(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert "is full" in notices(full)
    assert not list(tmp_path.glob("*/*"))


def test_numba_is_held_to_the_versions_whose_private_names_are_known():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (wanted,) = (r for r in map(Requirement, project["dependencies"]) if r.name == "numba")
    assert numba.__version__ in wanted.specifier
    assert "1000" not in wanted.specifier
