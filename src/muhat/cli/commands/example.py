"""Writing out the example files."""

import os
from pathlib import Path
from typing import Annotated

import typer

import muhat
from muhat.core.errors import InputError
from muhat.core.files import replacing


def example(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path("examples"),
) -> None:
    """Write the example models and scripts to a folder.

    Existing files are kept.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: Cannot make the folder: {error.strerror}.") from None
    for source in _example_files():
        target = folder / source.name
        if os.path.lexists(target):
            typer.echo(f"Kept  {target}, which already exists")
            continue
        with replacing(target) as scratch:
            scratch.write_bytes(source.read_bytes())
        typer.echo(f"Wrote {target}")


def _example_files() -> list[Path]:
    """A wheel has them inside the package, and a checkout beside src/."""
    package = Path(muhat.__file__).parent
    inside = package / "examples"
    folder = inside if inside.is_dir() else package.parent.parent / "examples"
    return sorted(path for path in folder.iterdir() if path.is_file())
