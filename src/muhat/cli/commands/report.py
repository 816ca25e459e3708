"""The report and the calculator page."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import muhat
from muhat.cli import options
from muhat.cli.options import LoadedModel, repeatable
from muhat.cli.output import Shown

_SECTIONS = "check, fit, yields, impacts, goodness, limits or significance"


def report(
    model: LoadedModel,
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", help="An .html file.")] = Path(
        "report.html"
    ),
    title: Annotated[str | None, typer.Option(help="Default: the model file's name.")] = None,
    method: Annotated[list[str], repeatable("A method of limit.")] = ["cls", "bayes"],
    cl: options.Level = 0.95,
    poi: options.Poi = None,
    prior: options.Prior = None,
    skip: Annotated[list[str] | None, repeatable(f"Leave out {_SECTIONS}.")] = None,
    precision: options.Precision = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
) -> Shown:
    """Write the checks, results and plots as one HTML page."""
    from muhat.toys.seeds import chosen_seed

    seed = chosen_seed(seed)
    return muhat.write_report(
        model, output, title=title or Path(context.params["model"]).name, poi=poi, cl=cl,
        methods=method, prior=prior, skip=skip or (), precision=precision,
        seed=seed, workers=workers, command=_command_line(context, {"seed": seed}),
    )  # fmt: skip


def _command_line(context: typer.Context, chosen: dict[str, Any]) -> str:
    """The running command, with the `chosen` values in place of those left to chance."""
    words, values = context.command_path.split(), context.params | chosen
    for parameter in context.command.params:
        value, flag = values[parameter.name or ""], parameter.opts[0]
        value = list(value) if isinstance(value, tuple) else value
        if not flag.startswith("-"):
            words.insert(len(context.command_path.split()), str(value))
        elif value is True:
            words.append(flag)
        elif value is not None and value != parameter.default:
            for item in value if isinstance(value, list) else [value]:
                words += [flag, str(item)]
    return shlex.join(words)


def calculator(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8765,
) -> None:
    """Serve `count` as a web page, to this computer only."""
    from muhat.report.calculator import LOOPBACK, create_server

    with create_server(port) as server, suppress(KeyboardInterrupt):
        typer.echo(f"The calculator is at http://{LOOPBACK}:{server.port}/ (Ctrl-C stops it).")
        server.serve_forever()
