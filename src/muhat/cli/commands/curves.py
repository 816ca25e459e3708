"""Error bands of fitted curves, and the choice among nested models."""

from pathlib import Path
from typing import Annotated

import typer

import muhat
from muhat.cli.options import Decimal, Literal, LoadedModel
from muhat.cli.output import Shown
from muhat.core.errors import InputError

Size = Annotated[float, typer.Option(help="The size of the tests.")]
_MAX_POINTS = 100_000


def band(
    model: LoadedModel,
    range: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Default: past the data.")
    ] = None,
    points: Annotated[int, typer.Option(min=1, max=_MAX_POINTS, help="The number of values.")] = 21,
    part: Annotated[int, typer.Option(help="The data set of a joint model, from 0.")] = 0,
) -> Shown:
    """Tabulate a fitted curve and its error."""
    import numpy as np

    from muhat.fitting.curves import CurveFit

    if not isinstance(fit := muhat.fit(model), CurveFit):
        raise InputError("An error band needs a least-squares model.")
    low, high = range or fit.band(part=part).x[[0, -1]]
    return fit.band(np.linspace(low, high, points), part=part)


def compare_nested(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help="The simplest first.")],
    size: Size = 0.05,
    literal: Literal = False,
) -> Shown:
    """Test whether the data need a larger nested model."""
    loaded = {str(path): muhat.load(path, literal=literal) for path in models}
    return muhat.compare_nested(loaded, size=size)


def polynomial_degree(
    table: Annotated[str, typer.Argument(help="CSV, Parquet, or FILE.root:TREE.")],
    x: Annotated[str, typer.Option(help="A column's name.")] = "x",
    y: Annotated[str, typer.Option(help="A column's name.")] = "y",
    yerr: Annotated[str, typer.Option(help="A column's name.")] = "yerr",
    max_degree: Annotated[int, typer.Option(help="The highest to try.")] = 6,
    size: Size = 0.05,
    decimal: Decimal = None,
) -> Shown:
    """Find the polynomial degree that points support."""
    columns = muhat.read_table(table, [x, y, yerr], decimal=decimal)
    points = columns[x], columns[y], columns[yerr]
    return muhat.polynomial_degree(*points, max_degree=max_degree, size=size)
