"""Showing what a command returns: as tables or JSON, and in the files that were asked for."""

import json
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias

import typer

from muhat.cli.options import repeatable
from muhat.core.errors import InferenceError
from muhat.core.tables import Table, joined

if TYPE_CHECKING:
    from muhat.core.result import Result

Json = Annotated[bool, typer.Option("--json", help="Print the result's fields as JSON.")]
Plots = Annotated[
    list[str] | None, repeatable("Draw the result in a .png, .pdf or .svg file.", "[KIND=]FILE")
]
Exports = Annotated[
    list[Path] | None,
    repeatable("Write tables as .csv or .tex, or limits as .tar.gz for HEPData.", "FILE"),
]
_Writer = Callable[[list["Result"]], object]


class CommandOutput(NamedTuple):
    """What a command returns where one result does not say it all."""

    results: list["Result"]
    fields: Callable[[], Any]  # for --json
    refusals: Sequence[str] = ()
    failed: bool = False


Shown: TypeAlias = "Result | CommandOutput"


def compare(
    methods: Sequence[str], compute: Callable[..., "Result"], **more: Sequence[Any]
) -> Shown:
    """`compute(method=...)` for each, and for each value of any `more` arguments.

    A refusal fills its own row, and sets exit status 1.
    """
    names = (*more, "method")
    cases = [dict(zip(names, case, strict=True)) for case in product(*more.values(), methods)]
    if len(cases) == 1:
        return compute(**cases[0])
    results, entries, refusals = [], [], []
    for case in cases:
        varied = {name: case[name] for name in names if name == "method" or len(more[name]) > 1}
        try:
            results.append(compute(**case))
            entries.append(results[-1].to_dict)
        except InferenceError as error:
            entries.append(partial(dict, varied, error=str(error)))
            refusals.append(f"{', '.join(map(str, varied.values()))}: no result. {error}")
    return CommandOutput(results, lambda: [entry() for entry in entries], refusals, bool(refusals))


def showing(as_json: Json = False, export: Exports = None) -> Callable[[Shown], None]:
    return showing_and_plotting(as_json, None, export)


def showing_and_plotting(
    as_json: Json = False, plot: Plots = None, export: Exports = None
) -> Callable[[Shown], None]:
    writers = [*map(_plot_writer, plot or []), *map(_export_writer, export or [])]
    return partial(_show, as_json=as_json, writers=writers)


def _show(returned: Shown, as_json: bool, writers: list[_Writer]) -> None:
    outcome = (
        returned
        if isinstance(returned, CommandOutput)
        else CommandOutput([returned], returned.to_dict)
    )
    try:
        _print_outcome(outcome, as_json)
    finally:  # The files are still wanted if the reader of a pipe has left, as `head` does.
        for write in writers if outcome.results else []:
            write(outcome.results)
    if outcome.failed:
        raise typer.Exit(1)


def _print_outcome(outcome: CommandOutput, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(outcome.fields(), indent=2, allow_nan=False))
        return
    for table in joined([table for result in outcome.results for table in result.tables()]):
        _print(table)
    for note in dict.fromkeys(note for result in outcome.results for note in result.footnotes()):
        typer.secho(note, fg="yellow" if note.startswith("Warning") else None)
    for refusal in outcome.refusals:
        typer.echo(refusal)


def _print(table: Table) -> None:
    """Rich's own layout is slow to import and to run, so it serves only to fold wide tables."""
    from rich.cells import cell_len

    rows = [table.header, *table.rows] if table.header else table.rows
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    whole = sum(widths) + 3 * len(widths) - 1
    typer.secho(table.title, bold=True)
    if sys.stdout.isatty() and whole > shutil.get_terminal_size().columns:
        _print_folded(table)
        return
    lines = []
    for row in rows:
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        lines.append(f" {'   '.join(cells)}".rstrip())
    if table.header:
        lines.insert(1, "─" * whole)
    typer.echo("\n".join(lines))


def _print_folded(table: Table) -> None:
    import rich.box
    import rich.console
    import rich.table

    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_header=bool(table.header), show_edge=False, header_style=""
    )
    for heading in table.header or [""] * len(table.rows[0]):
        grid.add_column(heading, overflow="fold")
    for row in table.rows:
        grid.add_row(*row)
    # Users' names are text, never markup.
    rich.console.Console(markup=False, emoji=False, highlight=False).print(grid)


def _plot_writer(request: str) -> _Writer:
    from muhat.plot import drawing
    from muhat.report import exporting

    # A file's own name may hold "=", as in mass=125.png.
    kind, _, file = request.partition("=")
    if not drawing.is_kind(kind):
        kind, file = "", request
    drawing.require_format(file)
    exporting.require_folder(file)
    return partial(drawing.overlay, kind=kind or None, file=file)


def _export_writer(file: Path) -> _Writer:
    from muhat.report import exporting

    exporting.require_format(file)
    exporting.require_folder(file)
    return partial(exporting.export, file=file)
