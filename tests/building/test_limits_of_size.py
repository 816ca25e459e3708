"""Input past a limit is refused by name, in a process with caps on its memory and time."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import muhat

pytest.importorskip("resource")

SCRIPT = Path(__file__).with_name("oversized.py")


def test_input_past_each_limit_is_refused_at_once():
    cases = runpy.run_path(str(SCRIPT))["CASES"]
    done = subprocess.run([sys.executable, SCRIPT, "20"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    endings = {name: ending for name, ending, _ in map(json.loads, done.stdout.splitlines())}
    assert endings.keys() == cases.keys()
    assert not {
        name: ending
        for name, ending in endings.items()
        if not (ending.startswith("InputError") and cases[name][0] in ending and len(ending) < 300)
    }


def test_toys_of_too_many_events_are_refused():
    model = muhat.unbinned([0.5], muhat.Shape("uniform", events="n"), range=(0, 1))
    with pytest.raises(muhat.InferenceError, match="100,000,000 numbers"):
        model.draw(np.full((100, 1), 1e9), np.random.default_rng(1), auxiliary=True)


@pytest.mark.parametrize(
    ("file", "unneeded"),
    [
        ("card.txt", ["pydantic_core", "scipy.special"]),
        ("search.json", ["pydantic", "scipy.special"]),
    ],
)
def test_loading_imports_only_what_the_format_needs(tmp_path, file, unneeded):
    (tmp_path / "card.txt").write_text("bin a a\nprocess s b\nprocess 0 1\nrate 1 2\n")
    (tmp_path / "search.json").symlink_to(Path(__file__).parents[2] / "examples" / "search.json")
    code = "import sys, muhat; muhat.load(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / file], text=True)
    assert not set(unneeded).intersection(loaded.split())
