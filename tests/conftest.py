import json
import os
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

from muhat.cli.main import main

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
# Hypothesis also draws the numbers that it finds in whichever of our modules are loaded. A test's
# examples would then change with every edit, and with the order in which the tests run.
providers.is_local_module_file = lambda path: False

# Tests run side by side, so threads inside libraries would only compete.
os.environ.setdefault("OMP_NUM_THREADS", "1")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def corpus():
    """The folder of public models and their reference values."""
    folder = Path(os.environ.get("MUHAT_CORPUS", ROOT.parent / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("The corpus is absent; set MUHAT_CORPUS.")
    return folder


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Run(stop.value.code or 0, *capsys.readouterr())

    return run
