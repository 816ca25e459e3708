"""Goodness of fit, the power of a test, and regions for two parameters."""

from functools import partial
from typing import Annotated

import typer

import muhat
from muhat.cli import options
from muhat.cli.options import LoadedModel, Running, methods, repeatable
from muhat.cli.output import Shown, compare
from muhat.cli.parsing import assignments
from muhat.core.levels import ONE_SIGMA

Hypothesis = Annotated[
    list[str], repeatable("The value of the parameter of interest, or another.", "[NAME=]VALUE")
]


def goodness_of_fit(
    model: LoadedModel,
    *,
    method: options.FormulaOrToys = ["auto"],
    fixed: options.Fixed,
    toys: options.Toys = None,
    precision: options.Precision = None,
    running: Running,
) -> Shown:
    """Test how well the best fit describes the data."""
    compute = partial(
        muhat.goodness_of_fit, model, fixed=fixed, toys=toys, precision=precision, **running
    )
    return compare(method, compute)


def power(
    model: LoadedModel,
    *,
    null: Hypothesis = ["0"],
    alternative: Hypothesis = ["1"],
    size: options.Size = None,
    z: options.SizeAsZ = None,
    poi: options.Poi = None,
    toys: Annotated[int, typer.Option(help="The number of toys for each hypothesis.")] = 10_000,
    running: Running,
) -> Shown:
    """Find the size and power of a test of two hypotheses."""

    def values(texts: list[str]) -> dict[str, list[float]]:
        return assignments([t if "=" in t else f"{poi or model.poi}={t}" for t in texts])

    return muhat.power(
        model, null=values(null), alternative=values(alternative), size=size, z=z, toys=toys,
        **running,
    )  # fmt: skip


def confidence_region(
    model: LoadedModel,
    *,
    pois: Annotated[
        tuple[str, str] | None, typer.Option(metavar="X Y", help="Default: the model's two.")
    ] = None,
    method: Annotated[list[str], methods("auto, profile or feldman-cousins.")] = ["auto"],
    cl: Annotated[list[float], repeatable("The confidence level.", "FLOAT")] = [ONE_SIGMA],
    range: Annotated[
        list[str] | None, repeatable("Of the grid. Default: around the region.", "NAME=LOW,HIGH")
    ] = None,
    points: Annotated[int | None, typer.Option(help="Along each side of the grid.")] = None,
    toys: options.Toys = None,
    running: Running,
) -> Shown:
    """Find the joint confidence region of two parameters."""
    compute = partial(
        muhat.confidence_region, model, pois, ranges=assignments(range), points=points, toys=toys,
        **running,
    )  # fmt: skip
    # The widest region comes first, since a plot shades the grid of the first.
    return compare(method, compute, cl=sorted(set(cl), reverse=True))
