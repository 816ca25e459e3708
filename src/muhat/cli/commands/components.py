"""What follows a fit of shapes: densities, integrals and sWeights."""

from pathlib import Path
from typing import Annotated, Any

import typer

import muhat
from muhat.cli.options import Fixed, LoadedModel, repeatable
from muhat.cli.output import Shown
from muhat.cli.parsing import numbers, pairs, pieces

Channel = Annotated[str | None, typer.Option(help="Needed if several have shapes.")]
Window = Annotated[
    list[str] | None,
    repeatable("An observable's range, or its pieces with commas between.", "[NAME=]LOW:HIGH"),
]


def _by_observable(texts: list[str] | None, form: str, parse: Any) -> Any:
    """With one observable, its name may be left out."""
    if texts and len(texts) == 1 and "=" not in texts[0]:
        return parse(texts[0])
    return {name: parse(text) for name, text in pairs(texts, form).items()} or None


def density(
    model: LoadedModel,
    *,
    observable: Annotated[
        str | None, typer.Option(help="Tabulate across its range. Default: the first.")
    ] = None,
    at: Annotated[
        list[str] | None, repeatable("Or at these points, as in t=0:5:0.5.", "[NAME=]V1,V2,...")
    ] = None,
    range: Window = None,
    channel: Channel = None,
    fixed: Fixed,
) -> Shown:
    """Tabulate the fitted density of each component."""
    if at and observable:
        raise muhat.InputError("Give --observable or --at, not both.")
    points = observable or _by_observable(at, "NAME=V1,V2,...", numbers)
    window = _by_observable(range, "NAME=LOW:HIGH", pieces)
    return muhat.density(muhat.fit(model, fixed=fixed), points, range=window, channel=channel)


def integral(
    model: LoadedModel, *, range: Window = None, channel: Channel = None, fixed: Fixed
) -> Shown:
    """Count each component's fitted events in a range."""
    window = _by_observable(range, "NAME=LOW:HIGH", pieces)
    return muhat.integral(muhat.fit(model, fixed=fixed), window, channel=channel)


def sweights(
    model: LoadedModel,
    *,
    output: Annotated[Path | None, typer.Option(help="A CSV file, with a row per event.")] = None,
    channel: Channel = None,
    fixed: Fixed,
) -> Shown:
    """Find the weights that project out each component."""
    from muhat.formats.column_output import require_output, require_same_columns, write_columns

    require_output(output)
    result = muhat.sweights(muhat.fit(model, fixed=fixed), channel=channel)
    if output:
        require_same_columns(output, list(result.weights))
        write_columns(output, result.weights)
    return result
