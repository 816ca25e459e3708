"""The command line's contract, and what a fresh process does and does not do."""

import dataclasses
import json
import subprocess
import sys

import pytest
from workspaces import EXAMPLE, MU, TRAPS, modifier, one_channel, sample, workspace

import muhat


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_the_main_job(cli):
    run = cli("limit", EXAMPLE, "--method", "cls", "--method", "bayes", "--seed", 1, "--json")
    cls, bayes = run.json
    assert run.status == 0
    assert cls["observed"] == pytest.approx(muhat.limit(muhat.load(EXAMPLE), seed=1).observed)
    assert (bayes["method"], bayes["seed"], bayes["version"]) == ("bayes", 1, muhat.__version__)
    assert bayes["observed"] == pytest.approx(cls["observed"], rel=0.05)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("fit --fixed mu=0.5", "fixed"),
        ("interval --cl 0.9", "90% interval for mu"),
        ("likelihood-scan --range 0 2 --points 3", "−2 Δln L"),
        ("hypotest --value 2 --statistic q", "Test of mu = 2"),
        ("significance --signal 2", "expected Z at 2"),
        ("limit --method cls-asymptotic --asimov pre-fit", "pre-fit"),
    ],
)
def test_commands_print_a_table_or_json(cli, command, shown):
    name, *options = command.split()
    assert shown in cli(name, EXAMPLE, *options).out
    assert cli(name, EXAMPLE, *options, "--json").json["version"] == muhat.__version__


def test_a_refusal_leaves_the_other_rows(cli, tmp_path):
    vanishing = modifier("efficiency", "histosys", {"lo_data": [0.55], "hi_data": [1.45]})
    samples = [sample("signal", [1], MU, vanishing), sample("background", [100])]
    (tmp_path / "w.json").write_text(json.dumps(workspace({"SR": ([100], samples)})))
    run = cli("limit", tmp_path / "w.json", "--method", "cls-asymptotic", "--method", "bayes")
    assert run.status == 1
    assert "cls-asymptotic" in run.out and "cutoff-sensitive" in run.out and "--prior" in run.out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["limit", "absent.json"], 2, "absent.json: Cannot read"),
        (["limit", EXAMPLE, "--method", "magic"], 2, "no limit method 'magic'"),
        (["fit", EXAMPLE, "--fixed", "mu"], 2, "NAME=NUMBER"),
        (["limit", TRAPS / "zero_signal.json"], 1, "no sensitivity"),
    ],
)
def test_errors_are_a_sentence_and_a_status(cli, arguments, status, message):
    run = cli(*arguments)
    assert (run.status, run.out) == (status, "")
    assert message in run.err and "Traceback" not in run.err


def test_names_stay_text(cli, tmp_path):
    name = "[bold]<b>x</b> :cat: $a_1"
    document = one_channel([9], [2], [5], modifier(name, "normsys", {"lo": 0.9, "hi": 1.1}))
    (tmp_path / "w.json").write_text(json.dumps(document))
    assert name in cli("fit", tmp_path / "w.json").out
    fit = muhat.fit(muhat.load(document))
    assert name in repr(fit) and "&lt;b&gt;x" in fit._repr_html_()


def test_results_are_frozen():
    fit = muhat.fit(muhat.load(EXAMPLE))
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.nll = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.values.vector[0] = 0


def test_help_imports_nothing_heavy():
    run = python(
        "import sys, atexit; from muhat.cli.main import main\n"
        "atexit.register(lambda: print(sorted({'numba', 'numpy'} & set(sys.modules))))\n"
        "main(['--help'])"
    )
    assert "limit" in run.stdout and run.stdout.endswith("[]\n")


def test_a_command_imports_only_its_own_module():
    run = python(
        "import sys, atexit; from muhat.cli.main import main\n"
        "wanted = ('muhat.cli.commands.', 'rich.console', 'matplotlib', 'pandas')\n"
        "atexit.register(lambda: print([m for m in sys.modules if m.startswith(wanted)]))\n"
        f"main(['limit', {str(EXAMPLE)!r}, '--method', 'cls-asymptotic'])"
    )
    assert run.stdout.endswith("['muhat.cli.commands.results']\n")


def test_a_table_is_folded_to_the_width_of_a_terminal(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    words = "limit", EXAMPLE, "--method", "cls-asymptotic"
    assert max(map(len, cli(*words).out.splitlines())) > 70
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert max(map(len, cli(*words).out.splitlines())) <= 70


def test_a_second_process_and_a_new_model_compile_nothing():
    def job(path):
        return (
            f"import muhat; model = muhat.load({str(path)!r}); muhat.fit(model)\n"
            "muhat.limit(model, method='cls-asymptotic'); muhat.limit(model, method='bayes')"
        )

    python(job(EXAMPLE))
    others = (TRAPS / "same_sign_systematic.json", EXAMPLE.with_name("resonance.yaml"))
    watched = "\n".join(map(job, others))
    run = python(
        "from numba.core import event\n"
        "compilations = event.RecordingListener(); event.register('numba:compile', compilations)\n"
        f"{watched}\nprint(len(compilations.buffer))"
    )
    assert (run.stdout, run.stderr) == ("0\n", "")


def test_new_shapes_compile_nothing():
    def job(*names):
        return "".join(f"muhat.fit(muhat.load({str(EXAMPLE.with_name(n))!r}))\n" for n in names)

    python("import muhat\n" + job("mass_peak.yaml"))
    run = python(
        "import muhat; from numba.core import event\n"
        "compilations = event.RecordingListener(); event.register('numba:compile', compilations)\n"
        f"{job('decays.yaml', 'decays_weighted.yaml')}print(len(compilations.buffer))"
    )
    assert (run.stdout, run.stderr) == ("0\n", "")


def test_compiling_is_announced(tmp_path, monkeypatch):
    monkeypatch.setenv("MUHAT_CACHE_DIR", str(tmp_path))
    code = (
        "import numpy as np; from muhat.kernels.covariance import inverse_root\n"
        "inverse_root(np.eye(8), np.arange(8), np.ones(8, bool), np.zeros((2, 8)))"
    )
    assert "compiling" in python(code).stderr
    assert python(code).stderr == ""
