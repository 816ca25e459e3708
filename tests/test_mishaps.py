"""Ctrl-C, a full disk, odd streams and trouble with the cache, met by a real process."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import muhat

resource = pytest.importorskip("resource")

SEARCH = str(Path(__file__).parent.parent / "examples" / "search.json")
# A short run first, so that the signal meets the calculation and not the compiler.
INTERRUPTED = """
import os, signal, sys, threading
import muhat
from muhat.cli.main import main

signal.signal(signal.SIGINT, signal.default_int_handler)
muhat.limit(muhat.load(sys.argv[2]), method=sys.argv[4], precision=0.2, expected=False, seed=1)
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    "long_run",
    [("cls-toys", "--toys", "5000000"), ("bayes", "--precision", "0.0002")],
    ids=["toys", "sampling"],
)
def test_ctrl_c_stops_a_run_quietly(long_run, tmp_path):
    words = ["limit", SEARCH, "--method", *long_run, "--seed", "1", "--plot", tmp_path / "a.png"]
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, *words], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 128 + signal.SIGINT, done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["convert", SEARCH, "--to", "muhat", "-o"], "model.json"),
        (["fit", SEARCH, "--plot"], "fit.png"),
        (["fit", SEARCH, "--export"], "fit.csv"),
    ],
    ids=["model", "plot", "table"],
)
def test_a_write_that_runs_out_of_room_keeps_the_old_file(cli, tmp_path, words, name):
    target = tmp_path / name
    assert cli(*words, target).status == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = subprocess.run(
        [sys.executable, "-B", "-m", "muhat", *words, target],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert done.returncode == 2, done.stderr
    assert f"{name}: Cannot write the file" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


# The track fit has the kernel that compiles soonest.
FIRST_RUN = """
import muhat
detector = muhat.Detector([0, 1, 2], resolution=0.1)
print(muhat.fit_tracks([[0.0, 1.0, 2.1]], detector).chi2[0])
"""
CHI2 = pytest.approx((0.1 / 0.1) ** 2 / 6)  # three points miss a line by their second difference


def first_run(**variables):
    return subprocess.Popen(
        [sys.executable, "-c", FIRST_RUN],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def notices(process):
    """Standard error, after a check of the result."""
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert float(out) == CHI2
    return err


def test_an_install_with_no_writable_cache_runs(tmp_path):
    # A file in each folder's place stops root too, as permissions would not.
    package = tmp_path / "muhat"
    shutil.copytree(
        Path(muhat.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = package / "kernels" / "__pycache__"
    blocked.touch()
    assert "MUHAT_CACHE_DIR" in notices(first_run(PYTHONPATH=tmp_path, MUHAT_CACHE_DIR=blocked))


def command(*words, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run([sys.executable, "-m", "muhat", *words], **streams | options)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
@pytest.mark.parametrize(
    ("words", "status", "symbol"),
    [
        (["limit", SEARCH, "--method", "cls-asymptotic"], 0, "σ"),
        (["likelihood-scan", "--help"], 0, "±3σ"),
        (["fit", "μ.json"], 2, "μ.json"),
        (["sigma", "--σ"], 2, "--σ"),
        (["fit", os.fsdecode(b"\xe9.json")], 2, r"\udce9.json"),
    ],
    ids=["table", "help", "error", "usage", "name that is no text"],
)
def test_output_is_utf_8_on_any_stream(encoding, words, status, symbol):
    done = command(*words, env=os.environ | {"PYTHONIOENCODING": encoding})
    assert done.returncode == status, done.stderr
    assert symbol in (done.stderr if status else done.stdout).decode()


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def test_a_closed_pipe_ends_a_command_quietly_with_its_files_written(closed_pipe, tmp_path):
    done = command("sigma", "--z", "3", "--export", tmp_path / "z.csv", stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (1, b"")
    assert "0.0013" in (tmp_path / "z.csv").read_text()
    assert command("fit", "absent.json", stderr=closed_pipe).returncode == 2


def test_a_command_runs_without_an_output_stream():
    done = command("sigma", "--z", "3", preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (0, b"")


def test_an_output_is_written_through_a_link_and_never_over_a_folder(cli, tmp_path):
    (tmp_path / "real.json").write_text("old")
    (tmp_path / "link.json").symlink_to("real.json")
    assert cli("convert", SEARCH, "-o", tmp_path / "link.json").status == 0
    assert (tmp_path / "link.json").is_symlink()
    assert muhat.load(tmp_path / "real.json").poi == "mu"
    (tmp_path / "folder.json").mkdir()
    assert "is a folder" in cli("convert", SEARCH, "-o", tmp_path / "folder.json").err


def test_a_replaced_file_keeps_its_permissions_and_a_bad_folder_is_named(tmp_path):
    model, target = muhat.load(SEARCH), tmp_path / "model.json"
    target.touch(mode=0o600)
    muhat.save(model, file=target)
    assert target.stat().st_mode & 0o777 == 0o600
    with pytest.raises(muhat.InputError, match="Cannot write the file"):
        muhat.save(model, target / "inside.json")


def test_too_many_toys_are_refused_at_once(cli):
    run = cli("limit", SEARCH, "--method", "cls-toys", "--toys", 10**9)
    assert run.status == 2 and run.err.startswith("Error: 1,000,000,000 toys")
