"""Each command's options have the names and defaults of the Python function behind it."""

import inspect
from pathlib import Path

import pytest
import typer.main

import muhat
from muhat.cli import commands
from muhat.cli.app import build_app, summary
from muhat.cli.contents import MODULES
from muhat.cli.parsing import numbers, pairs

# Where it is not the function of the command's name. The first function's defaults count.
BEHIND = {
    "asymmetric add": "add_asymmetric",
    "asymmetric average": "average_asymmetric",
    "asymmetric prior": "asymmetric_prior",
    "band": "",
    "calculator": "",
    "classify": "train_classifier model_from_scores",
    "convert": "to_pyhf",
    "count": "counting limit",
    "example": "",
    "look-elsewhere": "look_elsewhere hypotheses",
    "report": "write_report",
    "scan": "scan hypotheses limit",
    "scan-posterior": "scan_posterior hypotheses scan",
    "simulate-tracks": "simulate_tracks Detector",
    "tracks": "fit_tracks read_hits Detector",
}
# An option that may be repeated is the singular of its argument. These differ in more than that.
RENAMED = {"scheduler": "executor", "class": "classes", "axis": "axes"}
RENAMED_IN = {"simulate-tracks": {"planes": "z"}}
SHOWING = {"json", "plot", "export", "output"}
ONLY_OPTIONS = {
    "band": "range points part",
    "calculator": "port",
    "classify": "scores save",
    "combine": "mass literal",
    "compare-nested": "literal",
    "convert": "to",
    "count": "tau",
    "coverage": "statistic prior priors precision",
    "density": "observable fixed",
    "edit": "post_fit",
    "integral": "fixed",
    "sweights": "fixed",
    "look-elsewhere": "mass",
    "morph": "literal",
    "polynomial-degree": "x y yerr decimal",
    "posterior": "parameter region predictive arviz",
    "scan": "mass",
    "scan-posterior": "mass signal_prior priors poi precision",
}
ONLY_ARGUMENTS = {"coverage": "options", "likelihood-scan": "values", "report": "command"}
OTHER_DEFAULTS = {
    "asymmetric prior": "scheme",  # all of them
    "classify": "method",  # none, if --scores is given
    "count": "cl",  # that of a limit or of an interval
}


def options_of(name):
    command = typer.main.get_command(build_app([name]))
    for word in name.split():
        command = command.commands[word]
    flagged = (option for option in command.params if option.opts[0].startswith("--"))
    return {option.opts[0][2:].replace("-", "_"): option for option in flagged}


def functions_of(name):
    return BEHIND.get(name, name.replace("-", "_")).split()


def arguments_of(functions):
    found = {}
    for function in functions:
        found = dict(inspect.signature(getattr(muhat, function)).parameters) | found
    return found


def argument_for(name, flag, option, arguments):
    renamed = (RENAMED | RENAMED_IN.get(name, {})).get(flag, flag)
    spellings = [renamed, f"{renamed}s"] if option.multiple else [renamed]
    return next((arguments[each] for each in spellings if each in arguments), None)


def comparable(default):
    """A default as a list of values, whether it is typed or given in Python."""
    values = default if isinstance(default, list | tuple) else [] if default is None else [default]
    return [float(v) if isinstance(v, str) and v[0].isdigit() else v for v in values]


@pytest.mark.parametrize("name", MODULES)
def test_options_agree_with_the_function(name):
    options, functions = options_of(name), functions_of(name)
    arguments = arguments_of(functions + ["load"] * ("poi_per_signal" in options))
    arguments = arguments_of(["edit"] * ("validation" in options)) | arguments
    matched = {flag: argument_for(name, flag, o, arguments) for flag, o in options.items()}
    alone = {flag for flag, argument in matched.items() if argument is None}
    assert alone - SHOWING <= set(ONLY_OPTIONS.get(name, "").split())
    for flag, argument in matched.items():
        optional = argument is not None and argument.default is not argument.empty
        if optional and flag != OTHER_DEFAULTS.get(name):
            assert comparable(options[flag].default) == comparable(argument.default), flag

    offered = {argument.name for argument in matched.values() if argument}
    for argument in arguments_of(functions if len(functions) == 1 else []).values():
        if argument.default is not argument.empty and argument.name != "count":
            assert argument.name in {*offered, ONLY_ARGUMENTS.get(name)}


def test_help_lists_every_command_with_its_whole_summary(cli):
    lines = [" ".join(line.split()) for line in cli("--help").out.splitlines()]
    assert lines.index("Start here:") < lines.index("Checks of an analysis:")
    for name in MODULES:
        assert f"{name} {summary(name)}" in lines
    files = {path.stem for path in Path(commands.__file__).parent.glob("[a-z]*.py")}
    assert files == set(MODULES.values())


def test_every_option_has_help():
    assert [(n, f) for n in MODULES for f, option in options_of(n).items() if not option.help] == []


def test_lists_of_numbers():
    assert numbers("0.1:0.3:0.1, 7 -2") == [0.1, 0.2, 0.3, 7, -2]
    for text in ("", "1:2", "3:1:1", "1:2:0", "0:1:1e-9", "nan", "a"):
        with pytest.raises(muhat.InputError, match="Expected numbers"):
            numbers(text)


def test_a_name_is_given_once():
    assert pairs([" a = b=c "], "") == {"a": "b=c"}
    with pytest.raises(muhat.InputError, match="'mu' is given twice"):
        pairs(["mu=0", "mu=1"], "")
