"""Install muhat as users do, outside the checkout, and run the main job. Needs uv and git.

    python validation/install.py                     # a wheel, on this Python
    python validation/install.py wheel:3.11 git:3.13 lowest:3.11

`wheel` builds a wheel from the source archive. `git` installs the last commit from a local URL.
Both then check the line that each missing extra gives. `lowest` installs the lowest versions that
pyproject.toml allows, the extras' too, and runs tests that use each. After the colon comes a
version or an interpreter. Each environment compiles the kernels anew. The exit status is 1 if a
check fails.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SEARCH = "examples/search.json"
NEEDS_EXTRA = {
    "arviz": ["posterior", SEARCH, "--arviz", "draws.nc"],
    "calculator": ["calculator", "--port", "0"],
    "hepdata": ["limit", SEARCH, "--export", "limit.tar.gz"],
}
# Their libraries are imported before the arguments are looked at.
CALLS_NEEDING_EXTRA = {
    "dask": "from muhat.toys.executors import dask_executor\nwith dask_executor(''): pass",
    "ml": "import muhat; muhat.train_classifier({'x': range(99), 'y': [0, 1, 1] * 33}, label='y')",
}
TEST_TOOLS = ["hist", "hypothesis", "pyhf", "pytest"]
TESTS = [
    "tests/test_command_line.py",
    "tests/test_example.py",
    "tests/building/test_model_yaml.py",
    "tests/formats/test_root_files.py",
    "tests/terms/test_tables_and_files.py",
    "tests/test_options.py",
    "tests/plots",
    "tests/classify",
    "tests/report",
]
# Single tests, in files that take long.
NAMED_TESTS = {"tests/bayes": "arviz", "tests/toys": "dask"}


class Installation:
    """An empty environment, cache and working folder."""

    def __init__(self, folder, python):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        self.variables = os.environ | {"MUHAT_CACHE_DIR": str(folder / "cache")}
        self.variables.pop("PYTHONPATH", None)
        self.run("uv", "venv", "--python", python, "venv")

    def run(self, *command, status=0):
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        if done.returncode != status:
            shown = " ".join(map(str, command))
            raise SystemExit(f"{shown}: status {done.returncode}\n{done.stdout}{done.stderr}")
        return done

    def install(self, *arguments):
        self.run("uv", "pip", "install", "--python", self.bin / "python", *arguments)

    def muhat(self, *arguments, status=0):
        return self.run(self.bin / "muhat", *arguments, status=status)


def from_wheel(place):
    place.run("uv", "build", "--out-dir", "dist", ROOT)
    place.install(next((place.folder / "dist").glob("*.whl")))
    check_main_job(place)
    check_missing_extras(place)


def from_git(place):
    commit = place.run("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    place.install(f"git+{ROOT.as_uri()}@{commit}")
    check_main_job(place)
    check_missing_extras(place)


def with_lowest_versions(place):
    # As a requirements file, pyproject.toml makes the dependencies direct ones.
    extras = [f"--extra={extra}" for extra in NEEDS_EXTRA | CALLS_NEEDING_EXTRA]
    place.install("--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml", *extras)
    pins = place.folder / "pins.txt"
    pins.write_text(place.run("uv", "pip", "freeze", "--python", place.bin / "python").stdout)
    place.install("--constraint", pins, ROOT, *TEST_TOOLS)
    check_main_job(place)
    selections = [[ROOT / name for name in TESTS]]
    selections += [[ROOT / folder, "-k", word] for folder, word in NAMED_TESTS.items()]
    for selection in selections:
        done = place.run(place.bin / "pytest", "-p", "no:cacheprovider", *selection)
        print(f"  {done.stdout.splitlines()[-1]}")


def check_main_job(place):
    place.muhat("example")
    options = ["--method", "cls", "--method", "bayes", "--seed", "1", "--plot", "limit.png"]
    cls, bayes = json.loads(place.muhat("limit", SEARCH, *options, "--json").stdout)
    print(f"  CLs {cls['observed']:.4f}, Bayesian {bayes['observed']:.4f}")
    # With this many events, CLs and a flat prior nearly agree.
    if not abs(bayes["observed"] / cls["observed"] - 1) < 0.1:
        raise SystemExit("The two limits disagree.")
    if not (place.folder / "limit.png").read_bytes().startswith(b"\x89PNG"):
        raise SystemExit("The plot is not a PNG file.")


def check_missing_extras(place):
    errors = {extra: place.muhat(*words, status=2).stderr for extra, words in NEEDS_EXTRA.items()}
    for extra, code in CALLS_NEEDING_EXTRA.items():
        traceback = place.run(place.bin / "python", "-c", code, status=1).stderr
        errors[extra] = traceback.partition("InputError: ")[2]
    for extra, error in errors.items():
        print(f"  without {extra}: {error.strip()}")
        if len(error.splitlines()) != 1 or extra not in error:
            raise SystemExit(f"Expected one line that names the extra {extra}.")


CHECKS = {"wheel": from_wheel, "git": from_git, "lowest": with_lowest_versions}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", metavar="KIND[:PYTHON]", default=["wheel"])
    for check in parser.parse_args().checks:
        kind, _, python = check.partition(":")
        if kind not in CHECKS:
            parser.error(f"Choose from {', '.join(CHECKS)}, not {kind!r}.")
        print(check, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            CHECKS[kind](Installation(Path(folder), python or sys.executable))
