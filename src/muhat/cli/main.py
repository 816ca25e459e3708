"""The entry point: run a command, and turn errors into exit statuses."""

import gc
import sys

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
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1 if isinstance(error, InferenceError) else 2)


def run() -> None:
    """`main` for a process of its own, where collecting garbage often is only a delay."""
    gc.set_threshold(1_000_000)
    try:
        main()
    finally:
        gc.freeze()
