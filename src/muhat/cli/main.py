"""The entry point: run a command, and turn errors into exit statuses."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from muhat.cli.app import build_app
from muhat.cli.contents import MODULES
from muhat.core.errors import InferenceError, InputError


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    invoked = [name for name in MODULES if name.split()[:1] == arguments[:1]]
    try:
        build_app(invoked or MODULES)(arguments, prog_name="muhat")
    except (InputError, InferenceError, OSError) as error:  # OSError: a full disk behind the output
        with suppress(OSError):
            typer.echo(f"Error: {error}", err=True)
        sys.exit(1 if isinstance(error, InferenceError) else 2)


def run() -> None:
    """`main` for a process of its own, where collecting garbage often is only a delay."""
    gc.set_threshold(1_000_000)
    # Tables hold symbols such as σ, which the encoding of a redirected stream may lack.
    for name in ("stdout", "stderr"):
        stream: Any = getattr(sys, name) or Path(os.devnull).open("w")  # noqa: SIM115 (None if closed)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        setattr(sys, name, stream)
    try:
        main()
    finally:
        gc.freeze()
