"""`muhat asymmetric prior|add|average`."""

from functools import partial
from typing import Annotated

import typer

import muhat
from muhat.cli.options import methods
from muhat.cli.output import Shown, compare

Values = Annotated[list[str], typer.Argument(help="Two or more values, each like 10+2-1.")]


def prior(
    value: Annotated[str, typer.Argument(help="A yield and its errors, like 10+2-1 or 10+2+3.")],
    scheme: Annotated[
        list[str] | None, methods("pyhf, combine, linear, quadratic or bridge. Default: all.")
    ] = None,
) -> Shown:
    """Show the prior that each interpolation implies."""
    from muhat.model.description import SCHEMES

    return compare(scheme or SCHEMES, lambda method: muhat.asymmetric_prior(value, scheme=method))


def add(
    values: Values, scheme: Annotated[list[str], methods("linear or quadratic.")] = ["linear"]
) -> Shown:
    """Add independent quantities, or systematic errors."""
    return compare(scheme, lambda method: muhat.add_asymmetric(values, scheme=method))


def average(
    values: Values,
    method: Annotated[list[str], methods("linear-variance or linear-sigma.")] = ["linear-variance"],
) -> Shown:
    """Average independent measurements of one quantity."""
    return compare(method, partial(muhat.average_asymmetric, values))
