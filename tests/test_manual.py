"""The manual's Python runs, and the commands and options that it shows exist."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main

import muhat
from muhat.cli.app import build_app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?P<skip><!-- not run: .+? -->\n+)?"
    r'```(?P<language>\w*)(?: title="(?P<file>[^"]+)")?\n(?P<text>(?s:.*?))^```',
    re.MULTILINE,
)
COMMAND = re.compile(r"(?:^(?:\$ )?|bin/|=\")muhat ([a-z-][^#\n|&]*)", re.MULTILINE)
OPTION = re.compile(r"(?<![^\s`])--?[a-zA-Z][\w-]*")
MUHAT = typer.main.get_command(build_app())


def pages(wanted=""):
    chosen = [page for page in PAGES if wanted in page.read_text(encoding="utf-8")]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def write_readers_events():
    """The labelled events and the data that the page on classifiers expects its reader to have."""
    generator = np.random.default_rng(1)
    for name, signal, background in [("events.csv", 1000, 1000), ("data.csv", 0, 1500)]:
        labels = np.repeat(["g", "h"], [signal, background])
        table = pd.DataFrame({axis: generator.normal(labels == "g") for axis in "xy"})
        (table.assign(**{"class": labels}) if signal else table).to_csv(name, index=False)


@pages("```python")
def test_python_blocks_run(page, tmp_path, monkeypatch):
    """In order, in one namespace. A block with a title is a file that the reader saves."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    write_readers_events()
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, names = page.read_text(encoding="utf-8"), {"muhat": muhat, "__name__": "manual"}
    for block in BLOCK.finditer(text):
        if block["file"]:
            Path(block["file"]).write_text(block["text"], encoding="utf-8")
        elif block["language"] == "python":
            # Blank lines make a traceback give the page's line numbers.
            padding = "\n" * text.count("\n", 0, block.start("text"))
            code = compile(padding + block["text"], str(page), "exec")
            if not block["skip"]:
                exec(code, names)


def command_lines(text):
    """What follows `muhat`, in shell blocks and in inline code."""
    shell = [b["text"] for b in BLOCK.finditer(text) if b["language"] in ("", "sh", "console")]
    prose = BLOCK.sub("", text)
    inline = [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose)]
    # A table whose last column is headed `muhat ...` leaves that word out of its cells.
    for table in re.findall(r"`muhat \.\.\.` \|\n((?:\|.*\n)+)", prose):
        for row in table.splitlines():
            inline += [f"muhat {code}" for code in re.findall(r"`([^`]+)`", row.split("|")[-2])]
    return COMMAND.findall("\n".join(shell + inline).replace("\\\n", " "))


def unknown_words(line):
    command, words = MUHAT, line.split()
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        name = words.pop(0)
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
    return [flag for flag in OPTION.findall(" ".join(words)) if flag not in known | {"--help"}]


@pages()
def test_commands_and_options_exist(page):
    lines = command_lines(page.read_text(encoding="utf-8"))
    assert {line: words for line in lines if (words := unknown_words(line))} == {}


def all_options(command):
    for option in command.params:
        yield from option.opts + option.secondary_opts
    for child in getattr(command, "commands", {}).values():
        yield from all_options(child)


@pages()
def test_options_named_alone_exist(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    if page.name == "combine-users.md":
        prose = re.sub(r"^\|[^|]*", "", prose, flags=re.MULTILINE)  # Combine's own column
    # The paragraphs on scripts name the scripts' options.
    parts = [part for part in prose.split("\n\n") if not re.search(r"\w\.py\b", part)]
    named = set(re.findall(r"`(--[a-z][\w-]*)", "\n".join(parts)))
    assert named - {"--help", *all_options(MUHAT)} == set()


def test_a_wrong_command_or_option_is_caught():
    text = "`muhat limits a`\n```console\n$ muhat asymmetric add 1 --json --schema x\n```\n"
    assert sorted(map(unknown_words, command_lines(text))) == [["--schema"], ["limits"]]


def test_the_table_of_classes_is_current():
    script = runpy.run_path(str(ROOT / "validation" / "class_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^::: muhat\.(\w+)$", text, re.MULTILINE)) == set(muhat.__all__)
